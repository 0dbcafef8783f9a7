//! Which settings to try when the nodes of a cluster cannot talk. The evidence chooses them, since
//! each try can cost a timeout. Nothing here runs NCCL.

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
    /// The setting without which NCCL failed on this node by itself.
    pub(crate) needed: NcclSetting,
    /// The names of the variables of NCCL that its user has set.
    pub(crate) own_variables: Vec<String>,
    /// Its fastest RDMA NICs, and whether it has slower ones too.
    pub(crate) fastest_nics: Vec<String>,
    pub(crate) has_other_nics: bool,
}

pub(crate) struct Candidates<'a> {
    nodes: Vec<&'a NodeFacts>,
    /// What every round has, since some node cannot run NCCL without it.
    pub(crate) base: NcclSetting,
    /// The setting that cures what comparing the nodes has shown.
    pub(crate) for_the_setup: Option<NcclSetting>,
    /// No setting can make different releases work together.
    pub(crate) releases_differ: bool,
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
        let releases_differ =
            differences.iter().any(|difference| difference.what == Difference::RELEASE);
        Self {
            nodes,
            for_the_setup: (workaround != base).then_some(workaround),
            base,
            releases_differ,
        }
    }

    /// The settings that the failed rounds speak for, the likeliest first. Each differs from the
    /// base in one variable, so one that passes needs no narrowing down.
    pub(crate) fn after(&self, failed: &[&Run]) -> Vec<NcclSetting> {
        let ranks = || failed.iter().flat_map(|run| &run.ranks);
        let hints = ranks().filter_map(|rank| Message::among(&rank.log_lines)?.setting);
        let mut all = hints.map(|hint| with(&self.base, [hint])).collect_vec();

        let is_of_the_network = |name: &&String| {
            ["_IB_", "_NET", "_SOCKET", "_NIC", "_OOB"].iter().any(|part| name.contains(part))
        };
        let own = self
            .nodes
            .iter()
            .flat_map(|node| &node.own_variables)
            .unique()
            .sorted_by_key(|name| !is_of_the_network(name));
        all.extend(
            own.take(4)
                .map(|name| self.base.clone().into_iter().chain([(name.clone(), None)]).collect()),
        );

        let carriers: BTreeSet<Carrier> = ranks().filter_map(|rank| rank.carrier).collect();
        let says = |words: &str| {
            ranks().flat_map(|rank| &rank.log_lines).any(|line| line.text.contains(words))
        };
        let uses_rdma = ranks()
            .any(|rank| rank.network.as_ref().is_some_and(|name| name != "Socket"))
            || carriers.contains(&Carrier::GpudirectRdma)
            || carriers.contains(&Carrier::HostMemory);
        let cannot_reach =
            says("ibv_modify_qp") || says("Got completion") || says("Try selecting NICs");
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
            // With one IPv4 address on a port, entry 3 is the one of RoCE v2, which can be routed.
            (cannot_reach, "NCCL_IB_GID_INDEX", "3"),
            (uses_rdma, "NCCL_CROSS_NIC", "0"),
            (
                says("dmabuf") || carriers.contains(&Carrier::GpudirectRdma),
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

    /// The interfaces that every node has with an address of its own, and that NCCL has not chosen.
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

/// Whether a job on several nodes can live with a setting.
pub(crate) fn works_between_nodes(setting: &NcclSetting) -> bool {
    Switch::among(setting).all(|switch| switch.real_fix.is_none())
}
