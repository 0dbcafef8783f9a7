//! Chooses the settings to try when NCCL fails between the nodes of a cluster. Each try can cost a
//! timeout, so only settings that fit the evidence are chosen. Nothing here runs NCCL.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::answers::check::job::nodes::{Difference, Setup, WrongInterface};
use crate::answers::nccl::setting::{Switch, with};
use crate::snapshot::{Carrier, Message, NcclSetting, Rank, Run};

/// What a node knows before NCCL runs between the nodes.
#[derive(Serialize, Deserialize)]
pub(crate) struct NodeFacts {
    pub(crate) name: String,
    pub(crate) setup: Rank,
    /// The workaround that NCCL needed to pass on this node alone.
    pub(crate) needed: NcclSetting,
    /// The names of the NCCL variables that the user has set.
    pub(crate) own_variables: Vec<String>,
    /// The node's fastest RDMA NICs, and whether it also has slower ones.
    pub(crate) fastest_nics: Vec<String>,
    pub(crate) has_other_nics: bool,
}

pub(crate) struct Candidates<'a> {
    nodes: Vec<&'a NodeFacts>,
    /// The setting that every round uses, because some node cannot run NCCL without it.
    pub(crate) base: NcclSetting,
    /// A workaround for the problems found by comparing the nodes' setups: NCCL variables that
    /// differ, or a wrong network interface.
    pub(crate) setup_workaround: Option<NcclSetting>,
    /// Whether the nodes have different NCCL versions. No setting can make those work together.
    pub(crate) versions_differ: bool,
}

impl<'a> Candidates<'a> {
    pub(crate) fn new(nodes: Vec<&'a NodeFacts>) -> Self {
        let base: NcclSetting = nodes.iter().flat_map(|node| node.needed.clone()).collect();
        let setups = nodes
            .iter()
            .map(|node| Setup { name: node.name.clone(), facts: &node.setup, is_complete: true })
            .collect_vec();
        let differences = Difference::among(&setups);
        let variables =
            differences.iter().filter(|difference| difference.what.starts_with("NCCL_"));
        let mut workaround = base.clone();
        workaround.extend(variables.map(|difference| (difference.what.into(), None)));
        if let Some(wrong) = WrongInterface::among(&setups).filter(|wrong| !wrong.better.is_empty())
        {
            workaround.insert("NCCL_SOCKET_IFNAME".into(), Some(wrong.better.iter().join(",")));
        }
        let versions_differ =
            differences.iter().any(|difference| difference.what == Difference::VERSION_OF_NCCL);
        Self {
            nodes,
            setup_workaround: (workaround != base).then_some(workaround),
            base,
            versions_differ,
        }
    }

    /// The settings that the failed rounds suggest, the most likely first. Each differs from `base`
    /// in one variable, so a setting that passes is already minimal.
    pub(crate) fn after(&self, failed: &[&Run]) -> Vec<NcclSetting> {
        let ranks = || failed.iter().flat_map(|run| &run.ranks);
        let hints = ranks().filter_map(|rank| Message::among(&rank.log_lines)?.setting);
        let mut all = hints.map(|hint| with(&self.base, [hint])).collect_vec();

        let is_network_variable = |name: &&String| {
            ["_IB_", "_NET", "_SOCKET", "_NIC", "_OOB"].iter().any(|part| name.contains(part))
        };
        let own = self
            .nodes
            .iter()
            .flat_map(|node| &node.own_variables)
            .unique()
            .sorted_by_key(|name| !is_network_variable(name));
        all.extend(
            own.take(4)
                .map(|name| self.base.clone().into_iter().chain([(name.clone(), None)]).collect()),
        );

        let carriers: BTreeSet<Carrier> = ranks().filter_map(|rank| rank.carrier).collect();
        let logged = |words: &str| {
            ranks().flat_map(|rank| &rank.log_lines).any(|line| line.text.contains(words))
        };
        let uses_rdma = ranks()
            .any(|rank| rank.network.as_ref().is_some_and(|name| name != "Socket"))
            || carriers.contains(&Carrier::GpudirectRdma)
            || carriers.contains(&Carrier::HostMemory);
        let cannot_reach =
            logged("ibv_modify_qp") || logged("Got completion") || logged("Try selecting NICs");
        let nics = self
            .nodes
            .iter()
            .map(|node| &node.fastest_nics)
            .all_equal_value()
            .ok()
            .filter(|nics| !nics.is_empty());
        let nics = nics
            .filter(|_| self.nodes.iter().any(|node| node.has_other_nics))
            .map(|nics| format!("={}", nics.join(",")));
        let tries = [
            (carriers.contains(&Carrier::Nvlink), "NCCL_MNNVL_ENABLE", "0"),
            (uses_rdma && nics.is_some(), "NCCL_IB_HCA", nics.as_deref().unwrap_or_default()),
            // On a port with one IPv4 address, GID index 3 is the RoCE v2 entry, which is routable.
            (cannot_reach, "NCCL_IB_GID_INDEX", "3"),
            (uses_rdma, "NCCL_CROSS_NIC", "0"),
            (
                logged("dmabuf") || carriers.contains(&Carrier::GpudirectRdma),
                "NCCL_DMABUF_ENABLE",
                "0",
            ),
            (carriers.contains(&Carrier::GpudirectRdma), "NCCL_NET_GDR_LEVEL", "LOC"),
        ];
        all.extend(
            tries
                .into_iter()
                .filter(|(fits, ..)| *fits)
                .map(|(_, name, value)| with(&self.base, [(name, value)])),
        );
        all.extend(
            self.other_interfaces().map(|name| with(&self.base, [("NCCL_SOCKET_IFNAME", name)])),
        );
        all.into_iter()
            .filter(|setting| *setting != self.base && works_between_nodes(setting))
            .unique()
            .collect()
    }

    /// Up to two interfaces that NCCL has not chosen, and that exist on every node with a different
    /// IP address on each.
    fn other_interfaces(&self) -> impl Iterator<Item = &'a str> {
        let mut addresses: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for one in self
            .nodes
            .iter()
            .flat_map(|node| node.setup.interfaces.iter().skip(1))
            .filter(|one| !one.address.starts_with("fe80"))
        {
            addresses.entry(&one.name).or_default().insert(&one.address);
        }
        addresses
            .into_iter()
            .filter(|(_, all)| all.len() == self.nodes.len())
            .map(|(name, _)| name)
            .take(2)
    }
}

/// Whether a setting is acceptable for a job on several nodes: it neither breaks the job nor slows
/// it greatly.
pub(crate) fn works_between_nodes(setting: &NcclSetting) -> bool {
    Switch::among(setting).all(|switch| switch.real_fix.is_none())
}
