//! Builds the switches for devices whose labels are all `PIX` or `PXB`.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{Builder, Conflict};
use crate::import::build::add_bridge;
use crate::snapshot::{Fact, Label, MAX_DEPTH, Parent};

impl Builder<'_> {
    /// The largest set of devices that `PIX` connects shares one switch. Each other set gets its
    /// own switch below that one.
    pub(super) fn add_switches(&mut self, devices: &[usize], port: Parent) -> Result<(), Conflict> {
        if let [only] = *devices {
            self.function(only).parent = Fact::Known(port);
            return Ok(());
        }
        let outer = add_bridge(&mut self.snapshot, port);
        let sets = self.labels.joined(devices, Label::Pix);
        for (index, set) in sets.iter().sorted_by_key(|set| Reverse(set.len())).enumerate() {
            let mut switch = outer;
            if index > 0 {
                let port = add_bridge(&mut self.snapshot, outer);
                switch = add_bridge(&mut self.snapshot, port);
            }
            let (mut neighbours, mut rest) = (Vec::new(), Vec::new());
            for &device in set {
                let fits = |&other: &usize| self.labels.of(device, other) != Some(Label::Pxb);
                if neighbours.iter().all(fits) {
                    neighbours.push(device)
                } else {
                    rest.push(device)
                }
            }
            self.attach(&neighbours, switch, &mut rest, MAX_DEPTH / 2);
            self.verify(set)?;
        }
        Ok(())
    }

    /// Gives each device a port on a bus. `PIX` is not transitive: a device in `rest` that is `PIX`
    /// to only some of the `devices` is placed one bridge below a port that those devices share.
    fn attach(&mut self, devices: &[usize], bus: Parent, rest: &mut Vec<usize>, depth_left: usize) {
        let mut ports: Vec<(Parent, Vec<usize>)> = Vec::new();
        for &device in devices {
            let is_near = |&other: &usize| self.labels.of(device, other) == Some(Label::Pix);
            let below = rest.iter().copied().filter(is_near).collect_vec();
            let shared = ports.iter().find(|(_, theirs)| !below.is_empty() && *theirs == below);
            let port = shared.map(|&(port, _)| port).unwrap_or_else(|| {
                let port = add_bridge(&mut self.snapshot, bus);
                ports.push((port, below));
                port
            });
            self.function(device).parent = Fact::Known(port);
        }
        for (_, below) in &mut ports {
            *below = rest.extract_if(.., |device| below.contains(device)).collect();
        }
        for (port, below) in ports.iter().filter(|(_, below)| !below.is_empty() && depth_left > 0) {
            self.attach(below, *port, rest, depth_left - 1);
        }
    }

    /// Checks the built tree against the labels. Two devices are `PIX` if each has at most one
    /// bridge below their lowest common bridge.
    fn verify(&self, set: &[usize]) -> Result<(), Conflict> {
        let above = |id| self.snapshot.pci[&id].parent.get().and_then(Parent::bridge);
        let bridges = |device: &usize| {
            let port = above(self.ids[device]);
            [port, port.and_then(above)]
        };
        let above_each = set.iter().map(|device| (*device, bridges(device))).collect_vec();
        for [(a, ours), (b, theirs)] in above_each.iter().array_combinations() {
            let is_pix = ours.iter().any(|bridge| bridge.is_some() && theirs.contains(bridge));
            if self.labels.of(*a, *b).is_some_and(|label| is_pix != (label == Label::Pix)) {
                let is_pxb = |&[&a, &b]: &[&usize; 2]| self.labels.of(a, b) == Some(Label::Pxb);
                let [&a, &b] = set.iter().array_combinations().find(is_pxb).unwrap_or([a, b]);
                return Err(self.labels.conflict(a, b, set, Label::Pix));
            }
        }
        Ok(())
    }
}
