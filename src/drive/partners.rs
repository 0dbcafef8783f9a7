//! Tests NCCL between machines: one round with all nodes, rounds with pairs of nodes, and then a
//! search for a setting that works around a failure.
//!
//! Every node sees the same results, so each computes the same next round.

use std::collections::BTreeMap;
use std::{env, io, thread};

use itertools::Itertools;

use super::settings::slowest_start;
use crate::answers::check::job::nodes::MUST_AGREE;
use crate::answers::fleet::{Candidates, MOST_ROUNDS, NodeFacts, RailTests, works_between_nodes};
use crate::answers::nccl::{NcclTest, setting};
use crate::probe::cluster::{Meeting, Node, Pairing, interfaces};
use crate::probe::{self, LiveTest, Probe, Ranks};
use crate::snapshot::{Carrier, Ending, NcclSetting, Rank, Run, Snapshot};
use crate::topology::Topology;

/// The most settings to try. Each attempt can take a whole timeout.
const MOST_TRIES: usize = 8;

/// Each node's own record of one round.
type Round = BTreeMap<u32, Run>;

/// Runs this node's part of the cluster test, and adds it to the snapshot. A node whose hardware is
/// not `healthy` runs no NCCL, and only waits with the others. It fails if the shared folder cannot
/// be used, or if the other nodes have left this one out.
pub(crate) fn test(
    probe: &Probe,
    test: &LiveTest,
    snapshot: &mut Snapshot,
    healthy: bool,
    meeting: &mut Meeting,
) -> io::Result<()> {
    let topology = Topology::of_any(snapshot);
    let own = NcclTest::of(&topology);
    let passed = own
        .known()
        .and_then(|own| Some((own, own.best()?)))
        .filter(|(_, run)| healthy && works_between_nodes(&run.setting));
    let ranks = passed.map(|(own, run)| {
        let gpus = topology
            .gpus()
            .iter()
            .filter(|gpu| run.ranks.iter().any(|rank| rank.gpu == Some(gpu.id)));
        Ranks::new(probe, test, &topology, own.library.clone(), gpus)
    });
    let node_facts = passed.map(|(own, run)| node_facts(&topology, own, run, meeting));
    meeting.cluster.setup = node_facts.as_ref().map(|own| own.setup.clone()).unwrap_or_default();
    meeting.cluster.stayed_out =
        ranks.is_none().then(|| "it did not pass its own single-node check".into());
    meeting.cluster.cpus = thread::available_parallelism().ok().map(|count| count.get() as u32);

    let mut node = Node::new(meeting, ranks, probe.deadline);
    node.get_ready(slowest_start(&snapshot.runs).unwrap_or_default())?;
    let all = node.meeting.agree("known", &node_facts)?;
    node.meeting.cluster.was_started_twice =
        node.meeting.duplicate_ranks().contains(&node.meeting.node());
    node.gpus.retain(|rank, _| all.contains_key(rank));
    run_rounds(&mut node, &all.values().flatten().collect_vec())?;
    snapshot.runs.append(&mut node.runs);
    snapshot.cluster = Some(node.meeting.record());
    Ok(())
}

/// What this node shares with the others, taken from its single-node `run` and its environment.
fn node_facts(topology: &Topology<'_>, own: &NcclTest, run: &Run, meeting: &Meeting) -> NodeFacts {
    let logged = &run.ranks[0];
    let is_kept = |name: &&str| !run.setting.contains_key(*name);
    let value = |name: &str| {
        Some((name.into(), env::var(name).ok().or(logged.variables.get(name).cloned())?))
    };
    let setup = Rank {
        version: Some(own.library.release()),
        variables: MUST_AGREE
            .into_iter()
            .chain(["NCCL_CROSS_NIC"])
            .filter(is_kept)
            .filter_map(value)
            .collect(),
        network: logged.network.clone(),
        interfaces: interfaces(&logged.interfaces),
        ..Rank::default()
    };
    let nics = topology.nics().filter(|nic| topology.is_up(nic)).collect_vec();
    let fastest = nics.iter().max_set_by_key(|nic| topology.port(nic).get());
    NodeFacts {
        name: meeting.cluster.name.clone().unwrap_or_default(),
        setup,
        needed: run.setting.clone(),
        own_variables: probe::own_variables(),
        has_other_nics: fastest.len() < nics.len(),
        fastest_nics: fastest.into_iter().filter_map(|nic| nic.description.clone()).collect(),
    }
}

fn run_rounds(node: &mut Node<'_, '_>, node_facts: &[&NodeFacts]) -> io::Result<()> {
    let candidates = Candidates::new(node_facts.into());
    let mut setting = candidates.base.clone();
    node.has_short_timeout = candidates.versions_differ || candidates.setup_workaround.is_some();
    let present = node.gpus.len();
    let mut all = together(node, "all", &setting)?;
    if node.gpus.len() < present
        || ranks(&all).any(|rank| matches!(rank.ending, Ending::Skipped(_)))
    {
        // A node or a worker was killed. That says nothing about the others, so run again.
        all = together(node, "all-again", &setting)?;
    }
    if !has_passed(&all) && candidates.versions_differ {
        return Ok(());
    }
    if let Some(workaround) = candidates.setup_workaround.as_ref().filter(|_| !has_passed(&all)) {
        let retried = together(node, "workaround", workaround)?;
        if has_passed(&retried) {
            (setting, all) = (workaround.clone(), retried);
        }
    }
    node.has_short_timeout = !has_passed(&all);

    // Within an NVLink domain the pairs would never use the NICs, so turn off NVLink between nodes.
    let has_nics = node_facts.iter().all(|node| !node.fastest_nics.is_empty());
    let by_nvlink =
        has_passed(&all) && ranks(&all).any(|rank| rank.carrier == Some(Carrier::Nvlink));
    let of_pairs =
        setting::with(&setting, (by_nvlink && has_nics).then_some(("NCCL_MNNVL_ENABLE", "0")));
    let history = in_pairs(node, &of_pairs)?;
    let failed =
        all.values().chain(history.values().flatten()).filter(|run| !run.passed()).collect_vec();
    let stays_on_rails = node_facts
        .iter()
        .any(|node| node.setup.variables.get("NCCL_CROSS_NIC").is_some_and(|value| value == "0"));
    if failed.is_empty() && !stays_on_rails && has_nics && node.gpus.values().all(|&gpus| gpus > 1)
    {
        let teams = node
            .gpus
            .keys()
            .copied()
            .array_windows()
            .step_by(2)
            .map(|pair: [u32; 2]| pair.into())
            .collect_vec();
        node.has_short_timeout = true;
        node.round("across", &teams, Pairing::Across, &of_pairs)?;
    }
    if has_passed(&all) {
        return Ok(());
    }
    for (number, candidate) in candidates.after(&failed).iter().take(MOST_TRIES).enumerate() {
        if has_passed(&together(node, &format!("try{number}"), candidate)?) {
            // An intermittent failure would make any setting look like a workaround, so run once
            // more without it.
            return together(node, "confirm", &setting).map(drop);
        }
    }
    Ok(())
}

fn together(node: &mut Node<'_, '_>, name: &str, setting: &NcclSetting) -> io::Result<Round> {
    if node.gpus.len() < 2 {
        return Ok(Round::new());
    }
    node.round(name, &[node.gpus.keys().copied().collect()], Pairing::All, setting)
}

fn in_pairs(node: &mut Node<'_, '_>, setting: &NcclSetting) -> io::Result<BTreeMap<u32, Vec<Run>>> {
    let mut history: BTreeMap<u32, Vec<Run>> = BTreeMap::new();
    for round in 0..MOST_ROUNDS {
        let missing = node.meeting.cluster.missing.keys().copied().collect();
        let pairs = RailTests::new(&history, &missing)
            .next_pairs(&node.gpus.keys().copied().collect_vec(), round);
        if pairs.is_empty() {
            break;
        }
        let teams = pairs.into_iter().map(Vec::from).collect_vec();
        for (rank, result) in
            node.round(&format!("pairs{round}"), &teams, Pairing::Counterparts, setting)?
        {
            history.entry(rank).or_default().push(result);
        }
    }
    Ok(history)
}

fn ranks(round: &Round) -> impl Iterator<Item = &Rank> {
    round.values().flat_map(|run| &run.ranks)
}

fn has_passed(round: &Round) -> bool {
    !round.is_empty() && round.values().all(Run::passed)
}
