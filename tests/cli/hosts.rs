//! Texts with the lines of several hosts.

use crate::support::*;

const LOST: &str = "NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus.";
const APPLICATION: &str = "NVRM: Xid (PCI:0000:41:00): 43, pid=7, name=python3, Ch 00000008";

#[test]
fn each_host_of_a_text_is_judged_by_itself() {
    for prefix in [
        "HOST: [ 12.000000] ",
        "Dec 29 03:00:00 HOST kernel: ",
        "2026-12-29T03:00:00+00:00 HOST kernel: ",
    ] {
        let line = |host, message| format!("{}{message}\r\n", prefix.replace("HOST", host));
        let text = line("gpu-a", APPLICATION) + &line("gpu-b", LOST) + &line("gpu-a", APPLICATION);
        let json = topo("check - --format json").fed(&text, 1).json();
        assert_eq!(json["nodes"]["failed"], serde_json::json!(["gpu-b"]), "{prefix}");
        let lost = &json["findings"][0];
        assert_eq!(
            (crate::support::text(&lost["code"]), crate::support::text(&lost["hosts"][0])),
            ("gpu-lost", "gpu-b")
        );
        assert!(lost["evidence"].to_string().contains("fallen off") && lost["advice"].is_array());

        topo("snapshot -").fed(&text, 0).warns("the text is about gpu-a and gpu-b");
    }
}

#[test]
fn one_host_is_one_machine_whatever_it_was_called_while_booting() {
    let text = format!(
        "Dec 29 03:00:00 localhost kernel: {APPLICATION}\nDec 29 03:00:09 gpu-a kernel: {LOST}\n"
    );
    topo("check -").fed(&text, 1).says("The driver has lost");
    assert_eq!(topo("snapshot -").fed(&text, 0).json()["host"]["name"], "gpu-a");
}
