//! For transfers that ran at the same time: which link they shared, and how much bandwidth that
//! left for each.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Report;
use crate::snapshot::{FunctionId, Trial, Way};
use crate::topology::{Device, Hop, Topology};

/// One transfer that was timed alone, and again while the other GPUs did the same.
#[derive(Clone, Debug)]
pub(crate) struct Share {
    pub(crate) gpu: Arc<Device>,
    /// None for host memory.
    pub(crate) peer: Option<Device>,
    pub(crate) way: Way,
    pub(crate) alone: Option<f64>,
    pub(crate) together: Option<f64>,
    /// The GB/s that the route allows it while the others run.
    pub(crate) nominal: Option<f64>,
    /// The port of the link that sets that limit, and how many transfers cross it, if several do.
    pub(crate) bottleneck: Option<(FunctionId, usize)>,
}

/// A link in one direction. The two directions do not compete.
type DirectedLink<'a> = (Hop<'a>, bool);

pub(super) fn shares(topology: &Topology<'_>, report: &Report) -> Vec<Share> {
    let mut flows: Vec<(Share, Vec<DirectedLink<'_>>)> = Vec::new();
    let mut add =
        |gpu: &Arc<Device>, peer: Option<&Device>, trial: &Trial, nominal: Option<f64>| {
            for (&way, attempt) in &trial.together {
                let alone = trial.ways.get(&way).and_then(|attempt| attempt.gb_per_s);
                let share = Share {
                    gpu: Arc::clone(gpu),
                    peer: peer.cloned(),
                    way,
                    alone,
                    together: attempt.gb_per_s,
                    nominal,
                    bottleneck: None,
                };
                flows.push((
                    share,
                    if nominal.is_some() { links(topology, gpu, peer) } else { Vec::new() },
                ));
            }
        };
    for self_test in &report.self_tests {
        add(&self_test.gpu, None, self_test.host.trial(), self_test.nominal);
    }
    for pair in report.pairs().iter().filter(|pair| !pair.results.trial().together.is_empty()) {
        add(&Arc::new(pair.from().clone()), Some(pair.to()), pair.results.trial(), pair.nominal);
    }

    // Only transfers of the same round compete. Transfers to the host and to peers ran in separate
    // rounds, and so did each kind of transfer (`Way`).
    let key = |share: &Share, (hop, up): DirectedLink<'_>| {
        (share.peer.is_some(), share.way, hop.identity(), up)
    };
    let mut users: BTreeMap<(bool, Way, FunctionId, bool), usize> = BTreeMap::new();
    for (share, links) in &flows {
        links.iter().for_each(|&link| *users.entry(key(share, link)).or_default() += 1);
    }
    for (share, links) in &mut flows {
        for &link in links.iter() {
            let count = users[&key(share, link)];
            let portion = link.0.gb_per_s().map(|rate| rate / count as f64);
            if portion.is_some() && portion < share.nominal {
                (share.nominal, share.bottleneck) = (portion, Some((link.0.identity(), count)));
            }
        }
    }
    flows.sort_by_key(|(share, _)| (share.peer.is_some(), share.way));
    flows.into_iter().map(|(share, _)| share).collect()
}

fn links<'a>(
    topology: &'a Topology<'_>,
    gpu: &Device,
    peer: Option<&Device>,
) -> Vec<DirectedLink<'a>> {
    let above = topology.hops_above(gpu.id);
    let Some(peer) = peer else { return above.into_iter().map(|hop| (hop, true)).collect() };
    if topology.nvlink_route(gpu, peer).is_some() {
        return Vec::new();
    }
    let goes_up = |hop: Hop<'_>| above.iter().any(|own| own.function == hop.function);
    let hops = topology.route(gpu, peer).into_iter().flat_map(|route| route.hops());
    hops.map(|hop| (hop, goes_up(hop))).collect()
}
