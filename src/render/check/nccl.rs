//! What `topo check` says of NCCL and of vLLM.

use serde_json::{Value, json};

use crate::answers::check::NcclForecast;
use crate::answers::nccl::{VLLM_ADVICE, VLLM_FLAG};
use crate::render::nccl::{summary, variables};
use crate::render::{Page, Tone};
use crate::util::words;

const WHAT_NEXT: &str = "run it with NCCL_DEBUG=INFO, and look at the size of /dev/shm in a \
    container, at NCCL_SOCKET_IFNAME between machines, and at whether every rank makes the same calls.";

/// `all_is_well` if every pair was tested and nothing was found.
pub(super) fn add(page: &mut Page, forecast: &NcclForecast, all_is_well: bool) {
    if forecast.totals.pairs == 0 {
        return;
    }
    page.gap().text(sentences(forecast).join(" "));
    if all_is_well {
        page.lead(Tone::Strong.of("If a job still hangs,"), WHAT_NEXT);
    }
}

fn sentences(forecast: &NcclForecast) -> Vec<String> {
    let mut sentences = vec![if forecast.beyond_help.is_empty() {
        summary(&forecast.totals)
    } else {
        let gpus = words::gpus(forecast.beyond_help.iter().copied());
        format!("No setting of NCCL's helps a job on {gpus}.")
    }];
    if let Some(change) = &forecast.needed {
        sentences.push(match forecast.exposed {
            0 => format!("With {change} it starts."),
            count => {
                format!("Unless you set {change}, it uses {}.", words::count(count, "failing pair"))
            }
        });
    }
    if let Some(change) = &forecast.to_measure {
        sentences.push(format!(
            "{change} would give peer access to {} that passed, which is worth measuring.",
            change.gained
        ));
    }
    if forecast.breaks_vllm {
        sentences.push(VLLM_ADVICE.into());
    }
    sentences
}

pub(super) fn json(forecast: &NcclForecast) -> Value {
    json!({
        "summary": sentences(forecast).join(" "),
        "set": forecast.needed.as_ref().map(variables),
        "to_measure": forecast.to_measure.as_ref().map(variables),
        "vllm_flag": forecast.breaks_vllm.then_some(VLLM_FLAG),
    })
}
