//! Describes the run of the real NCCL that passed, and compares it with the model's prediction.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::answers::nccl::{Connection, Job, NcclTest, Transport, setting};
use crate::snapshot::{Fact, Run};
use crate::topology::{Device, Topology};
use crate::util::words;

pub(super) fn sentences(topology: &Topology<'_>, test: &Fact<NcclTest>) -> Vec<String> {
    let Some((test, run)) = test.known().and_then(|test| Some((test, test.best()?))) else {
        return Vec::new();
    };
    let gpus = topology
        .gpus()
        .iter()
        .filter(|gpu| run.ranks.iter().any(|rank| rank.gpu == Some(gpu.id)))
        .collect_vec();
    let setting = match (run.setting.is_empty(), test.runs.len()) {
        (true, 1) => String::new(),
        (true, _) => " when run again".into(),
        (false, _) => format!(" with {}", setting::in_words(&run.setting)),
    };
    let mut sentences = vec![format!(
        "{} passed all-reduce, all-gather and send/receive{setting}, using {} on {}.",
        test.library,
        words::count(run.ranks.len(), "rank"),
        words::gpus(gpus.iter().map(|gpu| gpu.number))
    )];
    let mut kinds: BTreeMap<&str, usize> = BTreeMap::new();
    run.connections().for_each(|one| *kinds.entry(&one.via).or_default() += 1);
    if !kinds.is_empty() {
        let kinds =
            kinds.iter().map(|(via, &count)| format!("{via} for {}", words::count(count, "pair")));
        sentences.push(format!("NCCL logged these transports: {}.", words::list(kinds)));
    }
    // A timing under the user's own variables is judged and reported separately, as a `BusRate`.
    let rate = run.bus_gb_per_s().filter(|_| run.timings.is_empty() || !run.setting.is_empty());
    sentences.extend(rate.map(|rate| format!("Its bus bandwidth was {rate:.1} GB/s.")));
    if run.setting.is_empty() {
        let job = Job::new(topology, gpus);
        sentences.extend(differences_from_prediction(&job, run));
        sentences.extend(warning_for_two_gpus(&job));
    }
    sentences
}

fn differences_from_prediction(job: &Job<'_>, run: &Run) -> Option<String> {
    let gpu = |rank: usize| run.ranks.get(rank)?.gpu;
    let used: BTreeMap<_, &str> = run
        .connections()
        .filter_map(|one| Some(((gpu(one.from)?, gpu(one.to)?), &*one.via)))
        .collect();
    let difference = |pair: &Connection<'_>| {
        let via = used.get(&pair.ids())?;
        let predicted = match pair.transport {
            Transport::Unknown => return None,
            _ if pair.may_use_network && via.starts_with("NET") => return None,
            Transport::Peer => "P2P",
            Transport::Host => "SHM",
            Transport::Network => "NET",
            Transport::Stops => "a refusal to start",
        };
        (!via.starts_with(predicted))
            .then(|| format!("{} to {} used {via} instead of {predicted}", pair.from, pair.to))
    };
    let all = job.pairs.iter().filter_map(difference).collect_vec();
    (!all.is_empty())
        .then(|| format!("That differs from what `topo nccl` predicts: {}.", words::some(all, 3)))
}

/// On an AMD CPU, NCCL uses peer access on any path in a job with only two GPUs. So a failing pair
/// that a larger job avoids can still break a smaller one.
fn warning_for_two_gpus(job: &Job<'_>) -> Option<String> {
    let topology = job.topology();
    let is_used = |from: &Device, to: &Device| {
        Job::new(topology, vec![from, to]).pairs.iter().any(|pair| pair.may_be_direct())
    };
    let mut avoided = job
        .pairs
        .iter()
        .filter(|pair| !pair.may_be_direct() && topology.is_faulty_pair(pair.from, pair.to));
    let pair = avoided.find(|pair| is_used(pair.from, pair.to))?;
    Some(format!(
        "A job that uses only {} and {} would still use peer access between them, which fails.",
        pair.from, pair.to
    ))
}
