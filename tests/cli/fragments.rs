//! Lines that `grep` left, which tell of trouble but not whose it is.

use crate::support::*;

const MATRIX: &str = "GPU0 GPU1 CPU Affinity\nGPU0 X NV18 0-7\nGPU1 NV18 X 0-7\n\n";

fn fabric(state: &str, status: &str, summary: &str) -> String {
    format!(
        "    Fabric\n        State : {state}\n        Status : {status}\n        Health\n            \
         Summary : {summary}\n"
    )
}

fn acs(sign: char) -> String {
    format!("\t\tACSCtl:\tSrcValid{sign} TransBlk- ReqRedir{sign} CmpltRedir{sign}\n")
}

#[test]
fn a_fragment_with_trouble_is_never_passed_over() {
    let wrapped = "Unable to determine the device handle for GPU1:\n0000:06:00.0: Unknown Error\n";
    for (fragment, cause) in [
        (fabric("In Progress", "N/A", "N/A"), "the full output of `nvidia-smi -q`"),
        (
            fabric("Completed", "Insufficient Resources", "N/A"),
            "the full output of `nvidia-smi -q`",
        ),
        (fabric("Completed", "Success", "Unhealthy"), "the full output of `nvidia-smi -q`"),
        (acs('-') + &acs('+'), "the full output of `sudo lspci -vvv`"),
        (wrapped.into(), "nvidia-smi reports a lost GPU"),
    ] {
        topo("check --from -").fed(&fragment, 2).warns(cause);
        let text = format!("{MATRIX}{fragment}");
        let saved = topo("snapshot --from -").fed(&text, 0).out;
        for source in [text, saved] {
            topo("check --from -").fed(&source, 3).says("not a pass").says(cause);
            topo("-m --from -").fed(&source, 0);
        }
    }
}

#[test]
fn a_healthy_fragment_changes_nothing() {
    for fragment in [
        fabric("Completed", "Success", "Healthy"),
        fabric("N/A", "N/A", "N/A"),
        acs('-'),
        "Fabric Manager is installed.\nState : In Progress\n".into(),
    ] {
        topo("check --strict --from -").fed(format!("{MATRIX}{fragment}"), 0);
    }
}
