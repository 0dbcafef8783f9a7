//! NCCL between machines: one round of all nodes, and then rounds of pairs.
//!
//! Every node learns the same results, so each works out the same pairs for the next round.

use std::collections::BTreeMap;
use std::io;

use itertools::Itertools;

use super::settings::slowest_start;
use crate::answers::fleet::{Crossings, MOST_ROUNDS};
use crate::answers::nccl::NcclTest;
use crate::probe::cluster::{Meeting, Node};
use crate::probe::{LiveTest, Probe, Ranks};
use crate::snapshot::{Run, Snapshot};
use crate::topology::Topology;

/// Adds this node's part to its snapshot. It waits along with the others even if it has not `passed`
/// its own check. It fails if the folder does, or the others have left this node out.
pub(crate) fn test(
    probe: &Probe,
    test: &LiveTest,
    snapshot: &mut Snapshot,
    passed: bool,
    meeting: &mut Meeting,
) -> io::Result<()> {
    let topology = Topology::of_any(snapshot);
    let own = NcclTest::of(&topology);
    let ranks = own.known().filter(|own| passed && own.runs[0].passed()).map(|own| {
        let took_part = |id| own.runs[0].ranks.iter().any(|rank| rank.gpu == Some(id));
        let gpus = topology.gpus().iter().filter(|gpu| took_part(gpu.id));
        Ranks::new(probe, test, &topology, own.library.clone(), gpus)
    });
    if ranks.is_none() {
        meeting.cluster.stayed_out = Some("it did not pass its own check".into());
    }
    let mut node = Node::new(meeting, ranks, probe.deadline);
    let own_start = slowest_start(&snapshot.runs).unwrap_or_default();
    let result = node.get_ready(own_start).and_then(|()| play(&mut node));
    snapshot.runs.append(&mut node.runs);
    if let Err(error) = &result {
        node.meeting.cluster.stayed_out.get_or_insert(error.to_string());
    }
    snapshot.cluster = Some(node.meeting.cluster.clone());
    result
}

fn play(node: &mut Node<'_, '_>) -> io::Result<()> {
    if node.gpus.len() < 2 {
        return Ok(());
    }
    node.round("all", &[node.gpus.keys().copied().collect()], false)?;
    let mut history: BTreeMap<u32, Vec<Run>> = BTreeMap::new();
    for round in 0..MOST_ROUNDS {
        let missing = node.meeting.cluster.missing.keys().copied().collect();
        let pairs = Crossings::new(&history, &missing)
            .next_pairs(&node.gpus.keys().copied().collect_vec(), round);
        if pairs.is_empty() {
            break;
        }
        let teams = pairs.into_iter().map(Vec::from).collect_vec();
        for (rank, result) in node.round(&format!("pairs{round}"), &teams, true)? {
            history.entry(rank).or_default().push(result);
        }
    }
    Ok(())
}
