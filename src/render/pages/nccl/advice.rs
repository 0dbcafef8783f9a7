//! What to set.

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
            Tone::Bad.of(format!("No setting helps a job on {gpus}.")),
            "The fault is not one of peer access: `topo check` explains it, and `topo pick` chooses \
             GPUs without it.",
        );
    }
    if let Some(test) = NcclTest::of(prediction.checked).known() {
        let outcome = match test.best() {
            Some(_) if test.runs.len() == 1 => "passed as it was set.".into(),
            Some(run) if run.setting.is_empty() => "failed, and passed when run again.".into(),
            Some(run) => format!("passed only with {}.", setting::in_words(&run.setting)),
            None => "passed under no setting that was tried.".into(),
        };
        page.lead(Tone::Strong.of("In the check,"), format!("{} {outcome}", test.library));
    }
    if !advice.remedies.is_empty() {
        let (lead, rest) = match (advice.is_needed, advice.remedies.len()) {
            (true, 1) => ("Set this,", "the most permissive setting that avoids the trouble:"),
            (true, _) => {
                ("Set one of these.", "Each avoids every failing pair; the first permits most:")
            }
            (false, _) => (
                "As it is set, this job avoids the failing pairs.",
                "To keep it so on any of these GPUs, and with any release, the most permissive is:",
            ),
        };
        page.lead(Tone::Strong.of(lead), rest);
        for change in &advice.remedies {
            page.item(Tone::Strong.of(format!("{change}:")), change.cost());
        }
    }
    if let Some(change) = &advice.to_measure {
        page.lead(
            Tone::Strong.of("Worth measuring:"),
            "NCCL leaves pairs unused that passed the check.",
        );
        let caution =
            "Peer access through a CPU can be slower than host memory, so time your job both ways.";
        page.item(Tone::Strong.of(format!("{change}:")), format!("{} {caution}", change.cost()));
    }
    if advice.breaks_vllm {
        page.gap().text(VLLM_ADVICE);
    }
    if !prediction.is_tested() && prediction.job.pairs.iter().any(|pair| pair.is_direct()) {
        page.gap().text(
            "No data was tested. For advice on what to set, run `topo check --save FILE` and add \
             `--checked FILE` here.",
        );
    }
}
