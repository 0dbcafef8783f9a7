//! Chooses the best-connected GPUs for a job.

mod answer;
mod links;
mod placement;
mod search;
mod visible;

use itertools::Itertools;
use links::{Ranking, is_local};
use search::Weights;
pub(crate) use {
    answer::{Optimality, Pick, Request},
    placement::Placement,
    visible::{Visibility, index},
};

use crate::Error;
use crate::answers::nccl::{Advice, Job, VLLM_ADVICE};
use crate::topology::{Device, Topology};

/// The best-connected GPUs for a job, in the order of their numbers, as `topo pick` chooses them.
/// It avoids what the snapshot shows to be faulty, slow or in use by a job. It does not look at
/// `CUDA_VISIBLE_DEVICES`: [`pick_among`] takes the GPUs to choose from.
///
/// ```
/// use gpu_topo::{Label, Snapshot, Topology};
///
/// // Its nearest pairs are broken, so the two come from different NUMA nodes.
/// let snapshot = Snapshot::example("seven-gpu-acs")?;
/// let topology = Topology::new(&snapshot)?;
/// let gpus = gpu_topo::pick(&topology, 2)?;
/// assert_eq!(topology.label(gpus[0], gpus[1]), Some(Label::Sys));
/// assert!(gpu_topo::pick(&topology, 3).is_err());
/// # Ok::<(), gpu_topo::Error>(())
/// ```
pub fn pick<'a>(topology: &'a Topology<'a>, count: usize) -> Result<Vec<&'a Device>, Error> {
    pick_among(topology, topology.gpus(), count)
}

/// Like [`pick`], but among only some of the machine's GPUs, such as those that a scheduler has
/// granted.
///
/// ```
/// use gpu_topo::{Snapshot, Topology};
///
/// let snapshot = Snapshot::example("cube-mesh")?;
/// let topology = Topology::new(&snapshot)?;
/// let gpus = gpu_topo::pick_among(&topology, &topology.gpus()[4..], 2)?;
/// assert_eq!([gpus[0].number(), gpus[1].number()], [4, 7]);
/// # Ok::<(), gpu_topo::Error>(())
/// ```
pub fn pick_among<'a>(
    topology: &'a Topology<'a>,
    candidates: impl IntoIterator<Item = &'a Device>,
    count: usize,
) -> Result<Vec<&'a Device>, Error> {
    topology.ensure_pairs_fit()?;
    if count == 0 {
        return Ok(Vec::new());
    }
    let candidates = Vec::from_iter(candidates);
    let offered = topology.gpus().iter().filter(|gpu| candidates.contains(gpu)).collect();
    let links = Ranking::new(topology, topology);
    let choice =
        links.candidates(offered, count, false).and_then(|gpus| choose(&links, &gpus, count));
    choice.map(|(chosen, _)| chosen).map_err(Error::Unavailable)
}

/// The best of the candidates, and whether the search went through all sets.
fn choose<'a>(
    links: &Ranking<'_>,
    gpus: &[&'a Device],
    count: usize,
) -> Result<(Vec<&'a Device>, bool), String> {
    let choice = search::best(&weights(links, gpus), count)
        .ok_or_else(|| no_healthy_set(links.topology, count, gpus, links.checked))?;
    let members = choice.members.iter().map(|&index| gpus[index]);
    Ok((members.sorted_by_key(|gpu| gpu.number).collect(), choice.exact))
}

fn weights(links: &Ranking<'_>, gpus: &[&Device]) -> Weights {
    let local = gpus.iter().map(|gpu| u64::from(is_local(links.topology, gpu))).collect_vec();
    let all = || 0..gpus.len();
    let local = &local;
    let row = |a: usize| all().map(move |b| links.weigh(gpus[a], gpus[b], local[a] + local[b]));
    all().map(|a| row(a).collect()).collect()
}

/// The error message if every set has a faulty pair, with advice on how to run the job anyway.
fn no_healthy_set(
    topology: &Topology<'_>,
    count: usize,
    gpus: &[&Device],
    checked: &Topology<'_>,
) -> String {
    let mut message =
        format!("no set of {count} GPUs was found in which every pair is free of faults");
    let job = Job::new(topology, gpus.to_vec());
    let advice = Advice::new(&job, checked);
    if let Some(change) = advice.candidates.first()
        && advice.beyond_help.is_empty()
    {
        message += &format!(
            ". To run the job anyway, set {change}, which avoids the peer access that fails, and \
             pick the GPUs without the results of the check. `topo nccl` shows what that setting \
             costs"
        );
        if advice.breaks_vllm {
            message += &format!(". {}", VLLM_ADVICE.trim_end_matches('.'));
        }
    }
    message
}
