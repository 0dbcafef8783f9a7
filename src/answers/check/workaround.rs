//! What NCCL will do on a checked machine, and the workarounds that let a job run despite a
//! finding.

use itertools::Itertools;

use super::rules::Case;
use super::{Finding, Remedy};
use crate::answers::nccl::{Advice, Change, Job, PathType, Totals, VLLM_ADVICE};
use crate::answers::pick::index;
use crate::snapshot::FunctionId;
use crate::topology::{Device, Topology};
use crate::util::words;

/// The prediction for a job that uses all the checked GPUs.
#[derive(Clone, Debug, Default)]
pub(crate) struct NcclForecast {
    pub(crate) totals: Totals,
    /// How many failing pairs NCCL will or may use.
    pub(crate) exposed: usize,
    /// The variables to set, if the job would use a failing pair or not start without them.
    pub(crate) needed: Option<Change>,
    pub(crate) to_measure: Option<Change>,
    pub(crate) breaks_vllm: bool,
    /// The numbers of the GPUs that no setting helps.
    pub(crate) beyond_help: Vec<usize>,
}

impl NcclForecast {
    pub(super) fn new(topology: &Topology<'_>) -> Self {
        let job = job_on(topology);
        let advice = Advice::new(&job, topology);
        Self {
            totals: job.totals(),
            exposed: advice.exposed.len(),
            needed: if advice.is_needed { advice.candidates.into_iter().next() } else { None },
            to_measure: advice.to_measure,
            breaks_vllm: advice.breaks_vllm,
            beyond_help: advice.beyond_help.iter().map(|gpu| gpu.number).collect(),
        }
    }
}

fn job_on<'a>(topology: &'a Topology<'a>) -> Job<'a> {
    Job::new(
        topology,
        topology.selected_gpus().filter(|gpu| !topology.is_for_a_guest(gpu.id)).collect(),
    )
}

/// Adds the workaround of running the job on the checked GPUs without the GPU `id`.
pub(super) fn leave_out(case: &Case<'_>, finding: Finding, id: FunctionId) -> Finding {
    let topology = case.topology;
    let others = || topology.selected_gpus().filter(|gpu| gpu.id != id && topology.is_running(gpu));
    let indices: Result<Vec<usize>, String> = others().map(|gpu| index(topology, gpu)).collect();
    let text = format!("Run the job without {}.", case.name(&[id].into()));
    let finding = finding.advise(Remedy::Workaround, text);
    // A text without PCI addresses has only the GPU numbers of the tool that printed it.
    let numbers = || others().map(|gpu| gpu.number).collect();
    let indices = if id.address().is_none() { Ok(numbers()) } else { indices };
    match indices {
        Ok(indices) => {
            let list = indices.iter().join(",");
            finding.run(format!("export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={list}"))
        }
        Err(_) => finding,
    }
}

/// Adds the least restrictive settings that stop NCCL from using the routes of a finding.
pub(super) fn advise(case: &Case<'_>, mut finding: Finding) -> Finding {
    let job = job_on(case.topology);

    if let Some((text, change)) = between_gpus(&job, &finding) {
        let breaks_vllm = case.report.nccl.breaks_vllm;
        finding = finding
            .advise(Remedy::Workaround, text)
            .run_in_job(format!("export {change}"), breaks_vllm);
    }
    if let Some(level) = towards_nics(&job, &finding) {
        const THROUGH_HOST: &str = "Turn off GPUDirect RDMA for these NICs, so that their data \
            goes through host memory. This is slower. It does not change peer access between \
            GPUs.";
        finding = finding
            .advise(Remedy::Workaround, THROUGH_HOST)
            .run(format!("export NCCL_NET_GDR_LEVEL={level}"));
    }
    finding
}

/// The workaround for the GPU pairs of a finding, with its description. A pair that passed its test
/// needs none, even if the finding lists it.
fn between_gpus(job: &Job<'_>, finding: &Finding) -> Option<(String, Change)> {
    let checked = job.topology();
    let concerned = job.pairs.iter().filter(|pair| finding.pairs.contains(&pair.ids()));
    let suspects = concerned.filter(|pair| !checked.pair_passed(pair.from, pair.to)).collect_vec();
    if suspects.iter().any(|pair| checked.is_faulty_pair(pair.from, pair.to)) {
        let remedy = Advice::new(job, checked).candidates.into_iter().next()?;
        return Some((
            format!("Stop NCCL from using peer access for the failing pairs. {}", remedy.cost()),
            remedy,
        ));
    }
    let level = job.level_avoiding(suspects.iter().map(|pair| (pair.from, pair.to)))?;
    // These pairs were not tested, so there is no reason to allow more than NCCL's default, `PXB`.
    let change = Change::to_level(job, checked, level.min(PathType::Pxb));
    if suspects.iter().any(|pair| pair.may_be_direct()) {
        return Some((
            format!("Stop NCCL from using peer access for these pairs. {}", change.cost()),
            change,
        ));
    }
    Some((
        "With its current settings, NCCL does not use peer access for these pairs. This setting \
         makes sure that it stays so in every job."
            .into(),
        change,
    ))
}

/// The `NCCL_NET_GDR_LEVEL` that avoids the finding's routes from GPUs to NICs. The settings for
/// peer access do not affect those routes.
fn towards_nics(job: &Job<'_>, finding: &Finding) -> Option<PathType> {
    let is_concerned = |device: &&Device| finding.devices.contains(&device.id);
    let gpus = job.gpus.iter().copied().filter(is_concerned);
    let nics = job.topology().nics().filter(is_concerned).collect_vec();
    job.gdr_level_avoiding(gpus.cartesian_product(nics))
}

impl NcclForecast {
    pub(crate) fn summary(&self) -> String {
        let of_nccl = self.of_nccl();
        if self.breaks_vllm { format!("{of_nccl} {VLLM_ADVICE}") } else { of_nccl }
    }

    /// The summary without the advice about vLLM's own all-reduce.
    pub(crate) fn of_nccl(&self) -> String {
        let mut sentences = Vec::new();
        if !self.beyond_help.is_empty() {
            let gpus = words::gpus(self.beyond_help.iter().copied());
            sentences.push(format!("No NCCL setting can make a job work on {gpus}."));
        } else if !self.totals.is_unknown() || self.needed.is_none() {
            sentences.push(self.totals.summary());
        }
        if let Some(change) = &self.needed {
            sentences.push(match self.exposed {
                0 => format!("Set {change} to let NCCL start."),
                _ => format!("Unless you set {change}, NCCL may use the peer access that fails."),
            });
        }
        if let Some(change) = &self.to_measure {
            sentences.push(format!(
                "With {change}, NCCL would also use peer access for {} that passed the test \
                 ({}). Measure whether that makes your job faster.",
                change.gained,
                change.gained.paths_in_words()
            ));
        }

        sentences.join(" ")
    }
}
