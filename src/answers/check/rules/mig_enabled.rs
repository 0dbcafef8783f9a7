//! The rule `mig-enabled`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "mig-enabled",
    severity: Severity::Note,
    tests: &[Test::Host(mig)],
    summary: "A GPU is split into MIG instances.",
    meaning: "Multi-Instance GPU (MIG) divides one GPU into several small GPUs, called instances. \
              They have no peer access, and the GPU's NVLinks are off.",
    why: "A job that needs several whole GPUs cannot use this one.",
    fix: "To use the whole GPU, turn MIG off with `sudo nvidia-smi -i N -mig 0`, where N is the \
          GPU's number.",
    without_root: "Ask for whole GPUs when you submit the job.",
};

fn mig(case: &Case<'_>) -> Option<Finding> {
    let gpus = non_empty(case.gpus().filter(|gpu| case.topology.state(gpu).is_in_mig()))?;
    let summary = format!(
        "MIG is enabled on {}. MIG instances have no peer access, and those of one GPU share its \
         PCI address.",
        names(&gpus)
    );
    Some(Finding::new(Code::MigEnabled, summary).on(gpus))
}
