//! Compares how NCCL is set up on the nodes of one run. The facts come from a log or from a cluster
//! test.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::snapshot::{Interface, Rank, Run};
use crate::util::words;

/// The variables that decide how data is split or which route it takes. They must have the same
/// value at both ends of a connection.
pub(crate) const MUST_AGREE: [&str; 19] = [
    "NCCL_ALGO",
    "NCCL_BUFFSIZE",
    "NCCL_COLLNET_ENABLE",
    "NCCL_CUMEM_ENABLE",
    "NCCL_IB_DISABLE",
    "NCCL_IB_QPS_PER_CONNECTION",
    "NCCL_LL128_BUFFSIZE",
    "NCCL_LL_BUFFSIZE",
    "NCCL_MAX_P2P_NCHANNELS",
    "NCCL_MIN_P2P_NCHANNELS",
    "NCCL_MNNVL_ENABLE",
    "NCCL_NCHANNELS_PER_NET_PEER",
    "NCCL_NET",
    "NCCL_NTHREADS",
    "NCCL_NVLS_ENABLE",
    "NCCL_P2P_NET_CHUNKSIZE",
    "NCCL_PROTO",
    "NCCL_RUNTIME_CONNECT",
    "NCCL_SOCKET_FAMILY",
];

/// The name prefixes of interfaces that only work within one host, such as the bridges of
/// containers and VMs. Loopback is checked separately.
const LOCAL: [&str; 9] =
    ["docker", "br-", "virbr", "veth", "cni", "lxcbr", "lxdbr", "podman", "kube-"];

/// One node's setup.
pub(crate) struct Setup<'a> {
    pub(crate) name: String,
    pub(crate) facts: &'a Rank,
    /// Whether a variable that it does not list is known to be unset.
    pub(crate) is_complete: bool,
}

/// A setting that must be the same on all nodes, but is not.
pub(crate) struct Difference {
    /// A variable's name, or a phrase.
    pub(crate) what: &'static str,
    /// Each value with the positions of its nodes, the most common first. `None` means that the
    /// variable is unset.
    pub(crate) values: Vec<(Option<String>, Vec<usize>)>,
}

/// The nodes on which NCCL chose a network interface that the other nodes cannot reach.
pub(crate) struct WrongInterface<'a> {
    pub(crate) nodes: Vec<usize>,
    pub(crate) chosen: &'a Interface,
    /// The names of the interfaces to use instead. On most clusters this is a single name.
    pub(crate) better: BTreeSet<&'a str>,
}

impl<'a> Setup<'a> {
    /// The setup of each host for which NCCL logged any details.
    pub(crate) fn in_log(run: &'a Run) -> Vec<Self> {
        let started: BTreeSet<&String> = run
            .ranks
            .iter()
            .filter(|rank| rank.has_started == Some(true))
            .filter_map(|rank| rank.host.as_ref())
            .collect();
        let described = run.ranks.iter().filter(|rank| {
            rank.version.is_some()
                || !rank.interfaces.is_empty()
                || rank.network.is_some()
                || !rank.variables.is_empty()
                || rank.carrier.is_some()
        });
        let setup = |facts: &'a Rank| {
            Some(Self {
                name: facts.host.clone()?,
                facts,
                is_complete: started.contains(facts.host.as_ref()?),
            })
        };
        described.filter_map(setup).unique_by(|setup| setup.name.clone()).collect()
    }
}

impl Difference {
    pub(crate) const VERSION_OF_NCCL: &str = "the NCCL version";

    pub(crate) fn among(nodes: &[Setup<'_>]) -> Vec<Self> {
        let of = |what: &'static str, value: &dyn Fn(&Setup<'_>) -> Option<Option<String>>| {
            let mut values: BTreeMap<Option<String>, Vec<usize>> = BTreeMap::new();
            for (position, node) in nodes.iter().enumerate() {
                value(node)
                    .into_iter()
                    .for_each(|value| values.entry(value).or_default().push(position));
            }
            let values = values
                .into_iter()
                .sorted_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()))
                .collect_vec();
            (values.len() > 1).then_some(Self { what, values })
        };
        let mut all =
            Vec::from_iter(of(Self::VERSION_OF_NCCL, &|node| node.facts.version.clone().map(Some)));
        for name in MUST_AGREE {
            // These two default to 0, and many container images set them to 0, which is no
            // difference.
            let is_default = |value: &&String| {
                *value == "0" && matches!(name, "NCCL_IB_DISABLE" | "NCCL_COLLNET_ENABLE")
            };
            all.extend(of(name, &|node| match node.facts.variables.get(name) {
                None if !node.is_complete => None,
                value => Some(value.filter(|value| !is_default(value)).cloned()),
            }));
        }
        let kind = |network: &String| Some(if network == "Socket" { "TCP" } else { "RDMA" }.into());
        all.extend(of("the network that NCCL chose", &|node| {
            node.facts.network.as_ref().map(kind)
        }));
        all
    }

    /// The nodes that differ from the majority. If two values are equally common, it returns all
    /// nodes.
    pub(crate) fn minority(&self) -> Vec<usize> {
        let has_majority = self.values[0].1.len() > self.values[1].1.len();
        self.values.iter().skip(has_majority.into()).flat_map(|(_, nodes)| nodes).copied().collect()
    }

    /// `NCCL_PROTO is LL on node2, and unset on node0 and node1`.
    pub(crate) fn in_words(&self, nodes: &[Setup<'_>]) -> String {
        let values = self.values.iter().rev().take(4).map(|(value, positions)| {
            let names = words::some(positions.iter().map(|&position| &nodes[position].name), 4);
            format!("{} on {names}", value.as_deref().unwrap_or("unset"))
        });
        format!("{} is {}", self.what, values.format(", and "))
    }
}

impl<'a> WrongInterface<'a> {
    pub(crate) fn among(nodes: &[Setup<'a>]) -> Option<Self> {
        // Processes that simulate several nodes on one machine can use any interface.
        if !nodes.iter().map(|node| &node.name).all_unique() {
            return None;
        }
        let addresses =
            nodes.iter().flat_map(|node| &node.facts.interfaces).map(|one| &one.address).counts();
        let is_local = |one: &Interface| {
            one.name == "lo"
                || LOCAL.iter().any(|start| one.name.starts_with(start))
                || addresses[&one.address] > 1
        };
        let chosen = |node: &Setup<'a>| node.facts.interfaces.first();
        let wrong = nodes.iter().positions(|node| chosen(node).is_some_and(is_local)).collect_vec();
        let usable = |node: &Setup<'a>| {
            node.facts
                .interfaces
                .iter()
                .filter(|one| !is_local(one) && !one.address.starts_with("fe80"))
                .map(|one| one.name.as_str())
                .collect_vec()
        };
        // An interface that every node has is most likely on a network that they share.
        let counts = nodes.iter().flat_map(usable).counts();
        let best = |node: &Setup<'a>| {
            usable(node).into_iter().min_by_key(|name| std::cmp::Reverse(counts[name]))
        };
        let better: Option<BTreeSet<&str>> = nodes.iter().map(best).collect();
        Some(Self {
            chosen: chosen(&nodes[*wrong.first()?])?,
            nodes: wrong,
            better: better.unwrap_or_default(),
        })
    }

    pub(crate) fn in_words(&self, nodes: &[Setup<'_>]) -> String {
        let names = words::some(self.nodes.iter().map(|&position| &nodes[position].name), 4);
        let Interface { name, address, .. } = self.chosen;
        let what = match name.as_str() {
            "lo" => "the loopback interface, which no other node can reach",
            _ if LOCAL.iter().any(|start| name.starts_with(start)) => {
                "a bridge for containers or VMs, which no other node can reach"
            }
            _ => "an interface whose IP address is also used by another node",
        };
        format!("On {names}, NCCL chose the network interface {name} ({address}). That is {what}.")
    }
}
