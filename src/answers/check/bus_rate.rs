//! Compares NCCL's bus bandwidth with what the links allow.
//!
//! Bus bandwidth is defined so that it can be compared with the rate of one GPU's links, in one
//! direction, whatever the number of ranks.

use itertools::Itertools;

use crate::snapshot::{Run, RunKind, Timing};
use crate::topology::{Attach, Device, Floors, Product, Topology};
use crate::util::words;

/// A collective that takes this long is limited by bandwidth, however small it is.
const LONG_SECONDS: f64 = 0.01;

/// With more ranks than this, healthy clusters vary too much at every message size that fits in a
/// GPU.
const MOST_RANKS: u32 = 256;

/// One timed collective, and what is expected of it.
#[derive(Clone, Debug)]
pub(crate) struct BusRate {
    pub(crate) timing: Timing,
    /// The message size at which the rate levels off. `gb_per_s` is the rate at that size.
    pub(crate) bytes: u64,
    pub(crate) gb_per_s: f64,
    pub(crate) links: Option<Links>,
    /// The fraction of the links' rate below which the run is slow, or why it cannot be judged.
    pub(crate) floor: Result<f64, &'static str>,
    pub(crate) is_of_a_cluster: bool,
    /// Whether the messages were large enough to reach the full rate.
    pub(crate) is_large: bool,
}

/// The links that limit a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Links {
    pub(crate) kind: LinkKind,
    pub(crate) gb_per_s: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub(crate) enum LinkKind {
    #[display("NVLink")]
    Nvlink,
    #[display("the PCIe route")]
    Pcie,
    #[display("the network")]
    Network,
}

impl BusRate {
    /// The rates of the runs under the user's own settings, without the rounds between two nodes.
    pub(crate) fn all(topology: &Topology<'_>) -> Vec<Self> {
        let runs = topology
            .snapshot
            .runs
            .iter()
            .filter(|run| run.setting.is_empty() && run.partner().is_none());
        runs.flat_map(|run| {
            run.timings.iter().filter_map(move |timing| Self::new(topology, run, timing))
        })
        .collect()
    }

    fn new(topology: &Topology<'_>, run: &Run, timing: &Timing) -> Option<Self> {
        let (bytes, gb_per_s) = timing.level()?;
        // One slow node slows down all the others, so a cluster's rate says nothing about a single
        // node.
        let is_of_a_cluster = run.kind == RunKind::Cluster;
        let links = match timing.nodes {
            0 => None,
            1 => within_a_node(topology, &gpus_of(topology, run, timing), timing),
            _ => between_nodes(topology, timing),
        };
        let large = if timing.nodes > 1 { Timing::large_for(timing.ranks) } else { Timing::LARGE };
        let is_large = bytes >= large
            || timing.nodes == 1
                && bytes as f64 > LONG_SECONDS * gb_per_s * 1e9
                && bytes >= 16 << 20;
        let floor = if timing.ranks == 2 { Floors::NCCL_OF_TWO } else { Floors::NCCL };
        let floor = match (links.map(|links| links.kind), timing.collective.as_deref()) {
            _ if timing.ranks == 1 => Err("a job with only one rank sends no data"),
            _ if timing.shares_gpus => Err("several ranks shared one GPU and had to take turns"),
            (None, _) if timing.nodes > 1 => Err("the speed of the network is not known"),
            (None, _) => Err("the GPUs' links are not known"),
            (Some(LinkKind::Pcie), _) => {
                Err("the rates of healthy machines vary too much over PCIe")
            }
            _ if timing.ranks > MOST_RANKS => {
                Err("there is no published reference rate for so many ranks")
            }
            _ if !is_large => Err("the messages were too small to reach the full rate"),
            (_, Some(Timing::ALL_REDUCE)) => Ok(floor),
            (_, Some("all_gather" | "reduce_scatter")) => Ok(floor * Floors::NCCL_HALF_RING),
            _ => Err("there is no published reference rate for this collective"),
        };
        Some(Self {
            timing: timing.clone(),
            bytes,
            gb_per_s,
            links,
            floor,
            is_of_a_cluster,
            is_large,
        })
    }

    pub(crate) fn share(&self) -> Option<f64> {
        self.links
            .map(|links| self.gb_per_s / links.gb_per_s)
            .filter(|_| !self.timing.shares_gpus && self.timing.ranks > 1)
    }

    pub(crate) fn is_slow(&self) -> bool {
        self.share().zip(self.floor.ok()).is_some_and(|(share, floor)| share < floor)
    }

    /// Whether it can be compared with the same collective on another node.
    pub(crate) fn is_comparable(&self) -> bool {
        self.timing.collective.as_deref() == Some(Timing::ALL_REDUCE)
            && self.timing.ranks > 1
            && !self.timing.shares_gpus
    }

    /// What was measured, and its share of the links' rate.
    pub(crate) fn in_words(&self) -> String {
        let Timing { collective, ranks, nodes, .. } = &self.timing;
        let name = collective.as_deref().unwrap_or("The collective");
        let on = match (*ranks as usize, *nodes as usize) {
            (0, _) => String::new(),
            (ranks, 0 | 1) => format!(" on {}", words::count(ranks, "rank")),
            (ranks, nodes) => format!(" on {ranks} ranks and {nodes} nodes"),
        };
        let mut text = format!(
            "{name}{on} had a bus bandwidth of {:.1} GB/s at {}",
            self.gb_per_s,
            words::bytes(self.bytes)
        );
        if let Some((bytes, best)) =
            self.timing.best().filter(|&(_, best)| best > self.gb_per_s + 0.05)
        {
            text += &format!(", and at best {best:.1} GB/s at {}", words::bytes(bytes));
        }
        if let Some((links, share)) = self.links.zip(self.share()) {
            text += &format!(
                ". That is {:.0}% of the {:.0} GB/s that {} allows",
                100.0 * share,
                links.gb_per_s,
                links.kind
            );
        }
        text + "."
    }

    /// Like `in_words`, followed by the verdict.
    pub(crate) fn judged_in_words(&self) -> String {
        let verdict = match self.floor {
            Ok(_) if self.is_slow() => "This is slow.".into(),
            Ok(_) => "This is normal.".into(),
            Err(reason) => format!("topo cannot say whether this is normal, because {reason}."),
        };
        let unchecked = if self.timing.wrong.is_none() { " The data was not checked." } else { "" };
        format!("{} {verdict}{unchecked}", self.in_words())
    }
}

/// The GPUs of a run on one node, as far as they are known. The output of nccl-tests cannot be
/// matched to the GPUs of another source. So its GPUs are known only if it used all of them, or if
/// all pairs have the same label.
fn gpus_of<'a>(topology: &'a Topology<'_>, run: &Run, timing: &Timing) -> Vec<&'a Device> {
    let gpus = topology.gpus();
    if run.kind != RunKind::Log {
        return gpus
            .iter()
            .filter(|gpu| run.ranks.iter().any(|rank| rank.gpu == Some(gpu.id)))
            .collect();
    }
    let are_alike =
        || gpus.iter().array_combinations().map(|[a, b]| topology.label(a, b)).all_equal();
    let count = timing.ranks as usize;
    if count == gpus.len() || count < gpus.len() && are_alike() {
        gpus.iter().take(count).collect()
    } else {
        Vec::new()
    }
}

fn within_a_node(topology: &Topology<'_>, gpus: &[&Device], timing: &Timing) -> Option<Links> {
    let named = timing.model.as_deref().and_then(Product::named);
    if gpus.len() < 2 || !topology.knows_nvlink() {
        // On a board without switches, a job on only some of the GPUs may not be able to use all
        // their links.
        let whole = named.filter(|product| {
            product.attach == Attach::Board && product.mesh <= Some(timing.ranks as usize)
        })?;
        return Some(Links {
            kind: LinkKind::Nvlink,
            gb_per_s: f64::from(whole.links) * whole.link_gb_per_s?,
        });
    }
    let links =
        |a: &Device, b: &Device| topology.nvlink_route(a, b).map_or(0, |route| route.links());
    let mut joined = vec![gpus[0]];
    while let Some(next) = gpus
        .iter()
        .find(|gpu| !joined.contains(gpu) && joined.iter().any(|other| links(gpu, other) > 0))
    {
        joined.push(next);
    }
    if joined.len() < gpus.len() {
        let apart = gpus.iter().array_combinations().filter(|[a, b]| links(a, b) == 0);
        let rates: Option<Vec<f64>> = apart.map(|[a, b]| topology.gb_per_s(a, b)).collect();
        return Some(Links {
            kind: LinkKind::Pcie,
            gb_per_s: rates?.into_iter().reduce(f64::min)?,
        });
    }
    let of_gpu = |gpu: &&Device| {
        let product = topology.product(gpu).or(named);
        // Through a switch, the same links lead to every peer.
        let to_peers: u32 =
            gpus.iter().filter(|peer| *peer != gpu).map(|peer| links(gpu, peer)).sum();
        let most = topology
            .nvlinks_up(gpu)
            .into_iter()
            .chain(product.map(|product| product.links))
            .min()?;
        let each = product
            .and_then(|product| product.link_gb_per_s)
            .or(topology.nvlink_mb_per_s(gpu).map(|rate| f64::from(rate) / 1e3))?;
        Some(f64::from(to_peers.min(most)) * each)
    };
    let rates: Option<Vec<f64>> = gpus.iter().map(of_gpu).collect();
    Some(Links { kind: LinkKind::Nvlink, gb_per_s: rates?.into_iter().reduce(f64::min)? })
}

/// The links that limit a run on several nodes, assuming that all nodes are like this one. Each GPU
/// can saturate one NIC, and NCCL uses the fastest NICs.
fn between_nodes(topology: &Topology<'_>, timing: &Timing) -> Option<Links> {
    let gpus = (timing.ranks / timing.nodes) as usize;
    let rates = topology
        .nics()
        .filter(|nic| topology.is_up(nic))
        .filter_map(|nic| topology.port(nic).get()?.gigabits);
    let fastest = rates.max_set();
    let network = fastest.iter().take(gpus).map(|&gigabits| f64::from(gigabits) / 8.0).sum::<f64>();
    let local = topology.selected_gpus().take(gpus).collect_vec();
    let inside = if gpus > 1 { within_a_node(topology, &local, timing) } else { None };
    match inside {
        _ if fastest.is_empty() || gpus == 0 => None,
        Some(inside) if inside.kind == LinkKind::Pcie || inside.gb_per_s < network => Some(inside),
        None if gpus > 1 => None,
        _ => Some(Links { kind: LinkKind::Network, gb_per_s: network }),
    }
}
