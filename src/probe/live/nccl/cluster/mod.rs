//! NCCL between machines: one round of all nodes, and then rounds of pairs.
//!
//! Every node learns the same results, so each works out the same pairs for the next round.

mod launcher;
mod meeting;
mod round;

use std::collections::BTreeMap;
use std::io;

use itertools::Itertools;
pub(crate) use meeting::Meeting;
use round::Node;

use super::Ranks;
use crate::answers::fleet::{Crossings, MOST_ROUNDS};
use crate::probe::Probe;
use crate::probe::live::LiveTest;
use crate::probe::live::workers::Workers;
use crate::snapshot::{Cluster, NcclSetting, Round};
use crate::topology::Topology;

/// This node's part. It waits along with the others even if it has not `passed` its own check. The
/// meeting is lost if the folder fails, or the others have left this node out.
pub(crate) fn test(
    probe: &Probe,
    test: &LiveTest,
    topology: &Topology<'_>,
    passed: bool,
    meeting: &mut Meeting,
) -> (Cluster, io::Result<()>) {
    let mut workers = Workers::new(probe, test);
    workers.visible_devices =
        topology.cuda().known().and_then(|cuda| cuda.visible_devices.known().cloned());
    let own_run = topology.nccl_test().known().filter(|own| passed && own.runs[0].passed());
    let ranks = own_run.map(|own| {
        let gpus = topology.gpus().iter().filter(|gpu| own.ranks.contains(&gpu.id));
        Ranks::new(&mut workers, own.library.clone(), topology, gpus, test)
    });
    if ranks.is_none() {
        meeting.cluster.stayed_out = Some("it did not pass its own check".into());
    }
    let mut setting = NcclSetting::new();
    if !meeting.hosts.values().all_unique() {
        // NCCL would take nodes of one name for one machine.
        setting.insert("NCCL_HOSTID".into(), format!("topo-node-{}", meeting.node()));
    }
    let result = play(&mut Node {
        meeting,
        ranks,
        setting,
        deadline: probe.deadline,
        gpus: BTreeMap::new(),
    });
    if let Err(error) = &result {
        meeting.cluster.stayed_out.get_or_insert(error.to_string());
    }
    (meeting.cluster.clone(), result)
}

fn play(node: &mut Node<'_, '_, '_>) -> io::Result<()> {
    node.get_ready()?;
    if node.gpus.len() < 2 {
        return Ok(());
    }
    node.round("all", &[node.gpus.keys().copied().collect()], false)?;
    let mut history: BTreeMap<u32, Vec<Round>> = BTreeMap::new();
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
