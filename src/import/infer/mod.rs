//! Turns a matrix into the simplest machine that has its labels.
//!
//! The labels are nested: NUMA nodes contain host bridges, which contain switches. So each level
//! splits its devices into the groups that closer labels connect. A pair that shows NVLink has no
//! PCIe label, so it neither connects nor separates groups.

mod labels;
mod switches;

use std::collections::BTreeMap;

use itertools::Itertools;
use labels::PcieLabels;

use super::build;
use crate::import::parts;
use crate::snapshot::{
    Fact, Function, FunctionId, Gpu, HostBridge, HostId, IdSet, Label, MAX_DEVICES, MatrixRow, Nic,
    NumaNode, Parent, Paste, Row, Snapshot, Source, UNNUMBERED_NODES,
};

/// Cells of a matrix that contradict each other, so that no machine could have them all.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the labels of this matrix contradict each other: {0}")]
pub(crate) struct Conflict(String);

/// Builds the machine. A device is identified by its row's index in the matrix.
struct Builder<'a> {
    rows: &'a [Row],
    labels: PcieLabels<'a>,
    /// The functions of the GPUs and NICs. A Data Direct row has none.
    ids: BTreeMap<usize, FunctionId>,
    snapshot: Snapshot,
}

/// If the labels contradict each other, the devices get no place in the tree, and only the cells
/// describe them.
pub(super) fn machine(mut paste: Paste) -> Snapshot {
    let matrix = &paste.matrix;
    let rows = matrix.rows.iter().enumerate();
    let ids = rows.filter_map(|(index, row)| Some((index, row.function?))).collect();
    let snapshot = build::blank(Source::SmiMatrix);
    let mut builder = Builder { rows: &matrix.rows, labels: PcieLabels(matrix), ids, snapshot };
    let bundles = labels::bundles(matrix, &builder.ids);
    builder.add_devices(bundles.clone().unwrap_or_default());
    let unplaced = builder.snapshot.clone();
    let mut snapshot = match bundles.and_then(|_| builder.add_nodes()) {
        Ok(()) => builder.snapshot,
        Err(conflict) => unplaced.doubting(paste.conflict.insert(conflict.to_string())),
    };
    if let Some(cut) = &paste.cut {
        snapshot.warnings.push(format!("{cut}, so the labels between its NICs are unknown"));
    }
    Snapshot { paste: Fact::Known(paste), ..snapshot }
}

impl Builder<'_> {
    fn add_devices(&mut self, mut nvlinks: labels::Bundles) {
        let (mut gpus, mut nics, mut rows) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (&device, &id) in &self.ids {
            let row = &self.rows[device];
            let mut function = Function::default();
            if let FunctionId::Gpu(number) = id {
                function = parts::bare_gpu();
                let nvlinks = Fact::if_stated(nvlinks.remove(&device));
                let numa_node = row.gpu_numa_id.clone();
                gpus.push(Gpu { nvlinks, numa_node, ..parts::numbered_gpu(number) });
            } else if let FunctionId::Nic(number) = id {
                let name = Fact::if_stated(row.description.clone());
                nics.push(Nic { number: Some(number), ..Nic::new(id, name) });
            }
            self.snapshot.pci.insert(id, function);

            let later = self.ids.range(device + 1..);
            let open = later.filter(|&(&other, _)| self.labels.of(device, other).is_none());
            let open = open.map(|(_, &id)| id).collect();
            let (cpus, numa_nodes) = (row.cpus.clone(), row.numa_nodes.clone());
            rows.insert(id, MatrixRow { cpus, numa_nodes, open });
        }

        let numbers: IdSet = gpus.iter().filter_map(|gpu| gpu.number.get()).collect();
        let last = numbers.ranges().last().map_or(0, |range| range.1);
        let missing = IdSet::from_iter(0..last.min(MAX_DEVICES as u32)).without(&numbers);
        if !missing.is_empty() {
            self.snapshot.origin.doubts.push(format!(
                "the matrix has no row for GPU{missing}; nvidia-smi leaves out a GPU that is lost"
            ));
        }

        self.snapshot.gpus = Fact::Known(gpus);
        // Without NIC rows, the NICs are unknown: nvidia-smi shows only Mellanox NICs, and people
        // often delete those rows.
        if !nics.is_empty() {
            self.snapshot.nics = Fact::Known(nics);
        }
        self.snapshot.origin.inferred = Some(rows);
    }

    fn add_nodes(&mut self) -> Result<(), Conflict> {
        let all = self.ids.keys().copied().collect_vec();
        let has_a_place = |&device: &usize| {
            self.affinity(device).is_some() || self.labels.has_label_to_any(device, &all)
        };
        let placed = all.iter().copied().filter(has_a_place).collect_vec();

        // NVLink can hide every label between two groups of one node.
        let mut nodes: Vec<Vec<usize>> = Vec::new();
        for group in self.labels.groups(&placed, Label::Node)? {
            match nodes.iter_mut().find(|node| self.may_share_a_node(node, &group)) {
                Some(node) => node.extend(group),
                None => nodes.push(group),
            }
        }

        let claims = nodes.iter().map(|node| self.number_of(node)).collect_vec();
        let mut numa = BTreeMap::new();
        for ((devices, claim), index) in nodes.iter().zip(&claims).zip(0..) {
            // Some drivers print SYS within a node.
            let is_alone = claims.iter().filter(|other| *other == claim).count() == 1;
            let id = match *claim {
                Some(id) if is_alone => id,
                _ => UNNUMBERED_NODES + index,
            };
            let lists = devices.iter().filter_map(|&device| self.rows[device].cpus.known());
            let cpus = lists.filter(|cpus| !cpus.is_empty()).all_equal_value().ok().cloned();
            numa.insert(
                id,
                NumaNode { cpus: Fact::if_stated(cpus), distances: Fact::NotCollected },
            );
            self.add_host_bridges(devices, id)?;
        }
        if !numa.is_empty() && placed.len() == all.len() {
            self.snapshot.numa = Fact::Known(numa);
        }
        Ok(())
    }

    /// The affinity that identifies a GPU's NUMA node: its NUMA list or, with older drivers, its
    /// CPU list.
    fn affinity(&self, device: usize) -> Option<&IdSet> {
        let row = &self.rows[device];
        match row.numa_nodes.known() {
            Some(nodes) => own_node(nodes).and(Some(nodes)),
            None => row.cpus.known().filter(|cpus| !cpus.is_empty()),
        }
    }

    fn may_share_a_node(&self, ours: &[usize], theirs: &[usize]) -> bool {
        let mut pairs = ours.iter().cartesian_product(theirs);
        let mut affinities = ours.iter().chain(theirs).filter_map(|&device| self.affinity(device));
        pairs.all(|(&a, &b)| self.labels.of(a, b).is_none()) && affinities.all_equal()
    }

    fn number_of(&self, node: &[usize]) -> Option<u32> {
        let lists = node.iter().filter_map(|&device| self.rows[device].numa_nodes.known());
        lists.map(own_node).all_equal_value().ok().flatten()
    }

    fn add_host_bridges(&mut self, devices: &[usize], node: u32) -> Result<(), Conflict> {
        for group in self.labels.groups(devices, Label::Phb)? {
            if devices.len() > 1 && !self.labels.has_label_to_any(group[0], devices) {
                // The device is in this NUMA node, but its place within the node is unknown.
                self.function(group[0]).numa_node = Fact::Known(node);
                continue;
            }
            let host = HostId::Unnamed(self.snapshot.host_bridges.len() as u32);
            let bridge = HostBridge { numa_node: Some(node), ..HostBridge::default() };
            self.snapshot.host_bridges.insert(host, bridge);
            for switched in self.labels.groups(&group, Label::Pxb)? {
                let port = build::add_bridge(&mut self.snapshot, Parent::Host(host));
                self.add_switches(&switched, port)?;
            }
        }
        Ok(())
    }

    fn function(&mut self, device: usize) -> &mut Function {
        self.snapshot.pci.entry(self.ids[&device]).or_default()
    }
}

/// The GPU's node in a NUMA Affinity value. In `0,2-17` it is 0, and the others are memory-only
/// nodes. A range such as `0-1` means that the node is unknown.
fn own_node(nodes: &IdSet) -> Option<u32> {
    let &(first, last) = nodes.ranges().first()?;
    (first == last && first < UNNUMBERED_NODES).then_some(first)
}
