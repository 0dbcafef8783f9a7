//! A summary of the job in a log, whether the job failed or not.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;

use super::Log;
use super::nodes::Setup;
use crate::snapshot::{Carrier, Snapshot};
use crate::util::words;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Overview {
    pub(crate) nccl_versions: BTreeSet<String>,
    pub(crate) ranks: Option<u32>,
    pub(crate) hosts: BTreeSet<String>,
    /// Each variable that NCCL says it has read, with its values.
    pub(crate) variables: BTreeMap<String, BTreeSet<String>>,
    /// The transports that carried the data, within a node and between nodes.
    pub(crate) within_nodes: BTreeSet<&'static str>,
    pub(crate) between_nodes: BTreeSet<String>,
}

impl Overview {
    pub(crate) fn of(log: &Log<'_>, snapshot: &Snapshot) -> Self {
        let run = log.run;
        let mut overview = Self {
            ranks: run.size.or(run
                .timings
                .iter()
                .map(|timing| timing.ranks)
                .max()
                .filter(|&ranks| ranks > 0)),
            hosts: run.ranks.iter().filter_map(|rank| rank.host.clone()).collect(),
            ..Self::default()
        };
        for Setup { facts, .. } in Setup::in_log(run) {
            overview.nccl_versions.extend(facts.version.clone());
            for (name, value) in facts.variables.iter().filter(|(name, _)| *name != "NCCL_HOSTID") {
                overview.variables.entry(name.clone()).or_default().insert(value.clone());
            }
            overview.within_nodes.extend(facts.connections.iter().filter_map(|one| {
                match one.via.split('/').next() {
                    Some("P2P") if one.via != "P2P/MNNVL" => Some("peer access (NVLink or PCIe)"),
                    Some("SHM") => Some("host memory"),
                    _ => None,
                }
            }));
            let uses_network = overview.hosts.len() > 1
                || facts.connections.iter().any(|one| one.via.starts_with("NET"));
            let over = facts
                .nic
                .as_ref()
                .map(|nic| format!(" over {}", nic.replace('+', ", ")))
                .unwrap_or_default();
            let direct = facts
                .connections
                .iter()
                .any(|one| one.via.ends_with("GDRDMA"))
                .then_some(Carrier::GpudirectRdma);
            overview.between_nodes.extend(
                facts
                    .carrier
                    .into_iter()
                    .chain(direct)
                    .filter(|_| uses_network)
                    .map(|carrier| format!("{carrier}{over}")),
            );
        }
        if overview.nccl_versions.is_empty() {
            overview.nccl_versions.extend(snapshot.nccl.version.known().cloned());
        }
        overview
    }

    pub(crate) fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if !self.nccl_versions.is_empty() {
            sentences.push(format!("It used NCCL {}.", words::list(&self.nccl_versions)));
        }
        sentences.extend(
            self.ranks.map(|ranks| format!("It had {}.", words::count(ranks as usize, "rank"))),
        );
        if !self.hosts.is_empty() {
            sentences.push(format!(
                "The log names {}: {}.",
                words::count(self.hosts.len(), "node"),
                words::some(&self.hosts, 4)
            ));
        }
        if !self.within_nodes.is_empty() {
            sentences.push(format!(
                "Within a node, its transport was {}.",
                words::list(&self.within_nodes)
            ));
        }
        if !self.between_nodes.is_empty() {
            sentences.push(format!(
                "Between nodes, its transport was {}.",
                words::some(&self.between_nodes, 3)
            ));
        }
        if !self.variables.is_empty() {
            let variables = self
                .variables
                .iter()
                .map(|(name, values)| format!("{name}={}", values.iter().take(3).join(" or ")));
            sentences.push(format!("It ran with {}.", words::some(variables, 16)));
        }
        sentences
    }
}
