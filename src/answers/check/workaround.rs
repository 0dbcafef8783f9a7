//! What NCCL will do on a checked machine, and how to run in spite of a finding.

use itertools::Itertools;

use super::rules::Case;
use super::{Finding, Remedy};
use crate::answers::nccl::{Advice, Change, Job, PathType, Totals, VLLM_ADVICE};
use crate::answers::pick::index;
use crate::snapshot::FunctionId;
use crate::topology::{Device, Topology};
use crate::util::words;

/// What the report says of a job on all the checked GPUs.
#[derive(Clone, Debug, Default)]
pub(crate) struct NcclForecast {
    pub(crate) totals: Totals,
    /// How many failing pairs NCCL will or may use.
    pub(crate) exposed: usize,
    /// What to set, if the job is in trouble without it.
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
            needed: if advice.is_needed { advice.remedies.into_iter().next() } else { None },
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

/// Adds the way to run a job on the checked GPUs without one of them.
pub(super) fn leave_out(case: &Case<'_>, finding: Finding, id: FunctionId) -> Finding {
    let topology = case.topology;
    let others = || topology.selected_gpus().filter(|gpu| gpu.id != id && topology.is_running(gpu));
    let indices: Result<Vec<usize>, String> = others().map(|gpu| index(topology, gpu)).collect();
    let text = format!("Run the job without {}.", case.name(&[id].into()));
    let finding = finding.advise(Remedy::Workaround, text);
    // A text without addresses has only the numbers that its own tool gave the GPUs.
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

/// Adds the narrowest settings that keep NCCL off the routes of a finding.
pub(super) fn advise(case: &Case<'_>, mut finding: Finding) -> Finding {
    let job = job_on(case.topology);

    if let Some((text, change)) = between_gpus(&job, &finding) {
        let breaks_vllm = case.report.nccl.breaks_vllm;
        finding = finding
            .advise(Remedy::Workaround, text)
            .run_in_job(format!("export {change}"), breaks_vllm);
    }
    if let Some(level) = towards_nics(&job, &finding) {
        const THROUGH_HOST: &str = "Send the data of these NICs through host memory. That is slower, and leaves peer \
        access between GPUs alone.";
        finding = finding
            .advise(Remedy::Workaround, THROUGH_HOST)
            .run(format!("export NCCL_NET_GDR_LEVEL={level}"));
    }
    finding
}

/// A pair that passed its test needs no workaround, whatever the finding says of it.
fn between_gpus(job: &Job<'_>, finding: &Finding) -> Option<(String, Change)> {
    let checked = job.topology();
    let concerned = job.pairs.iter().filter(|pair| finding.pairs.contains(&pair.ids()));
    let suspects = concerned.filter(|pair| !checked.pair_passed(pair.from, pair.to)).collect_vec();
    if suspects.iter().any(|pair| checked.is_faulty_pair(pair.from, pair.to)) {
        let remedy = Advice::new(job, checked).remedies.into_iter().next()?;
        return Some((format!("Keep NCCL off every failing pair. {}", remedy.cost()), remedy));
    }
    let level = job.level_avoiding(suspects.iter().map(|pair| (pair.from, pair.to)))?;
    // Nothing was seen to fail or to work, so this is no occasion to go beyond the default.
    let change = Change::to_level(job, checked, level.min(PathType::Pxb));
    if suspects.iter().any(|pair| pair.may_be_direct()) {
        return Some((format!("Keep NCCL off these pairs. {}", change.cost()), change));
    }
    Some((
        "NCCL does not use these pairs as it is set, and this keeps it so in any job.".into(),
        change,
    ))
}

/// No setting of peer access changes the way to a NIC.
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

    /// The summary without vLLM's own all-reduce.
    pub(crate) fn of_nccl(&self) -> String {
        let mut sentences = Vec::new();
        if !self.beyond_help.is_empty() {
            let gpus = words::gpus(self.beyond_help.iter().copied());
            sentences.push(format!("No setting of NCCL's helps a job on {gpus}."));
        } else if !self.totals.is_unknown() || self.needed.is_none() {
            sentences.push(self.totals.summary());
        }
        if let Some(change) = &self.needed {
            sentences.push(match self.exposed {
                0 => format!("With {change} it starts."),
                _ => format!("Unless you set {change}, a job can meet the failure."),
            });
        }
        if let Some(change) = &self.to_measure {
            sentences.push(format!(
                "{change} would give peer access to {} that passed, which is worth measuring.",
                change.gained
            ));
        }

        sentences.join(" ")
    }
}
