//! The graph as DOT.

mod dot;
mod figure;
mod layout;
mod syntax;

pub(super) use dot::dot_of;

use crate::answers::drawing::Drawing;
use crate::topology::Topology;

/// The DOT of `topo graph`, with its faults and warnings marked. Graphviz's `dot` draws it.
///
/// ```
/// use gpu_topo::{Snapshot, Topology};
///
/// let snapshot = Snapshot::example("cube-mesh")?;
/// assert!(gpu_topo::dot(&Topology::new(&snapshot)?).contains("NV2"));
/// # Ok::<(), gpu_topo::Error>(())
/// ```
pub fn dot(topology: &Topology<'_>) -> String {
    let modelled = topology.snapshot.modelled.then(|| "Modelled, not measured on hardware.".into());
    dot_of(&Drawing::new(topology, false, modelled))
}
