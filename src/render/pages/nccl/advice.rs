//! The NCCL settings that `topo nccl` recommends.

use crate::answers::nccl::{NcclTest, setting};
use crate::answers::nccl::{Prediction, VLLM_ADVICE};
use crate::render::pages::{Page, Tone};
use crate::util::words;

pub(super) fn describe(page: &mut Page, prediction: &Prediction<'_>) {
    let advice = &prediction.advice;
    page.gap();
    if !advice.beyond_help.is_empty() {
        let gpus = words::gpus(advice.beyond_help.iter().map(|gpu| gpu.number));
        page.lead(
            Tone::Bad.of(format!("No NCCL setting can help a job on {gpus}.")),
            "The fault is not in peer access. `topo check` explains it, and `topo pick` chooses \
             GPUs that avoid it.",
        );
    }
    if let Some(test) = NcclTest::of(prediction.checked).known() {
        let outcome = match test.best() {
            Some(_) if test.runs.len() == 1 => "passed without any change to its settings.".into(),
            Some(run) if run.setting.is_empty() => "failed, and passed when run again.".into(),
            Some(run) => format!("passed only with {}.", setting::in_words(&run.setting)),
            None => "failed with every setting that was tried.".into(),
        };
        page.lead(Tone::Strong.of("In the check,"), format!("{} {outcome}", test.library));
    }
    if !advice.candidates.is_empty() {
        let (lead, rest) = match (advice.is_needed, advice.candidates.len()) {
            (true, 1) => {
                ("Use this setting.", "It is the least restrictive one that avoids the problem:")
            }
            (true, _) => (
                "Use one of these settings.",
                "Each avoids every failing pair, and the first is the least restrictive:",
            ),
            (false, _) => (
                "With its current settings, this job avoids the failing pairs.",
                "To avoid them on any selection of these GPUs and with any NCCL version, the least \
                 restrictive setting is:",
            ),
        };
        page.lead(Tone::Strong.of(lead), rest);
        for change in &advice.candidates {
            page.item(Tone::Strong.of(format!("{change}:")), change.cost());
        }
    }
    if let Some(change) = &advice.to_measure {
        page.lead(
            Tone::Strong.of("Worth measuring:"),
            "some pairs passed the check, but NCCL does not use peer access for them.",
        );
        let caution = "Peer access through a CPU can be slower than host memory, so time your job \
            with and without this setting.";
        page.item(Tone::Strong.of(format!("{change}:")), format!("{} {caution}", change.cost()));
    }
    if advice.breaks_vllm {
        page.gap().text(VLLM_ADVICE);
    }
    if !prediction.is_tested() && prediction.job.pairs.iter().any(|pair| pair.is_direct()) {
        page.gap().text(
            "No data transfer was tested. To get recommended settings, run `topo check --save \
             FILE` and add `--checked FILE` to this command.",
        );
    }
}
