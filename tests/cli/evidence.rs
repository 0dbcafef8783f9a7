//! No evidence is dropped: whatever is added to a text, and in whatever order.

use std::fs;

use gpu_topo::{Report, Severity, Snapshot, Topology};
use proptest::prelude::*;
use proptest::sample::subsequence;

use crate::support::*;

const TREE: &str = "\
-[0000:00]-+-01.0-[01]----00.0  NVIDIA Corporation GA100 [A100 SXM4 80GB]
           \\-02.0-[02]----00.0  NVIDIA Corporation GA100 [A100 SXM4 80GB]
";
const LIST: &str = "\
01:00.0 3D controller [0302]: NVIDIA Corporation GA100 [10de:20b2] (rev a1)
02:00.0 3D controller [0302]: NVIDIA Corporation GA100 [10de:20b2] (rev a1)
";

/// `nvidia-smi nvlink --status`, with so many of twelve links up on each GPU.
fn links(up: [usize; 2]) -> String {
    let mut text = String::new();
    for (gpu, up) in up.into_iter().enumerate() {
        text += &format!("GPU {gpu}: NVIDIA A100-SXM4-80GB (UUID: GPU-blanked)\n");
        for link in 0..12 {
            text +=
                &format!("\t Link {link}: {}\n", if link < up { "25 GB/s" } else { "<inactive>" });
        }
    }
    text
}

fn query(states: [&str; 2]) -> String {
    let gpu = |(n, state)| {
        format!(
            "GPU 00000000:0{n}:00.0\n    Fabric\n        State : {state}\n        CliqueId : 4 [Deprecated]\n"
        )
    };
    let gpus: String = (1..).zip(states).map(gpu).collect();
    format!("==============NVSMI LOG==============\n\nAttached GPUs : 2\n{gpus}\n")
}

fn healthy() -> Vec<String> {
    vec![TREE.into(), links([12, 12]), query(["Completed"; 2])]
}

fn troubles() -> Vec<String> {
    let lines = [
        "pcieport 0000:00:01.0: PCIe Bus Error: severity=Uncorrected (Fatal)\n",
        "NVRM: Xid (PCI:0000:02:00): 74, pid=1, NVLink: fatal error\n",
        "NVRM: Xid (PCI:0000:02:00): 145, RLW_RXPIPE Fatal XC0\nNVRM: Xid (PCI:0000:02:00): 145, RLW_REMAP Nonfatal XC0\n",
        "NVRM: Xid (PCI:0000:01:00):\n74, pid=0, NVLink: fatal error\n",
        "NVRM: Xid (PCI:0000:01:00): 45, pid=1, caused by previous Xid 149\nNVRM: Xid (PCI:xxxx): 79, gone\n",
        "Unable to determine the device handle for GPU 0000:01:00.0: Unknown Error\n",
    ];
    let outputs = [
        links([8, 12]),
        links([12, 6]),
        query(["Not Started", "Completed"]),
        query(["Completed", "Not Started"]),
    ];
    lines.map(String::from).into_iter().chain(outputs).collect()
}

/// The list of functions and these texts, each in a file or all in one.
fn check(texts: &[String], in_one: bool) -> Report {
    let mut texts = [&[LIST.to_owned()], texts].concat();
    if in_one {
        texts = vec![texts.join("\n")];
    }
    let rig = Rig::new("");
    let paths: Vec<_> = (0..texts.len()).map(|n| rig.path(n.to_string())).collect();
    paths.iter().zip(texts).for_each(|(path, text)| fs::write(path, text).unwrap());
    Report::new(&Topology::new(&Snapshot::import(&paths).unwrap()).unwrap())
}

/// How bad the status is, from 0 for a pass to 2 for a failure.
fn gravity(report: &Report, least: Severity) -> u8 {
    let fails = report.findings().iter().any(|finding| finding.severity() >= least);
    if fails { 2 } else { u8::from(!report.is_complete()) }
}

#[test]
fn the_healthy_texts_pass_together_and_twice() {
    for in_one in [false, true] {
        assert_eq!(gravity(&check(&[healthy(), healthy()].concat(), in_one), Severity::Warning), 0);
    }
}

#[test]
fn two_machines_in_one_text_are_no_pass() {
    let matrix =
        |label| format!("GPU0 GPU1 CPU Affinity\nGPU0 X {label} 0-7\nGPU1 {label} X 0-7\n\n");
    let moved = TREE.replace("[02]", "[03]");
    for (first, second) in [(TREE.to_owned(), moved), (matrix("NV12"), matrix("NV8"))] {
        topo("check -").fed(format!("{first}\n{first}"), 0);
        topo("check -").fed(format!("{first}\n{second}"), 3).says("not a pass");
    }
}

#[test]
fn two_readings_in_one_text_are_no_pass_in_either_order() {
    let table =
        |cell| format!("$ nvidia-smi topo -p2p r\nGPU0 GPU1\nGPU0 X {cell}\nGPU1 {cell} X\n\n");
    let link = |width| {
        let first = LIST.lines().next().unwrap();
        format!(
            "{first}\n\tControl: I/O-\n\tCapabilities: [68] Express (v2) Endpoint, MSI 00\n\
             \t\tLnkCap:\tPort #0, Speed 16GT/s, Width x16\n\t\tLnkSta:\tSpeed 16GT/s, Width x{width}\n\
             \tKernel driver in use: nvidia\n\n"
        )
    };
    for (good, bad) in [(table("OK"), table("CNS")), (link(16), link(4))] {
        topo("check -").fed(good.repeat(2), 0);
        topo("check -").fed(format!("{good}{bad}"), 3);
        topo("check -").fed(format!("{bad}{good}"), 3);
    }
}

#[test]
fn a_lost_gpu_that_may_be_listed_gets_no_number() {
    let text = links([12, 12]) + troubles()[5].as_str();
    assert!(!topo("check -").fed(text, 1).says("has lost 0000:01:00.0").out.contains("GPU2"));
}

#[test]
fn a_bug_report_past_the_limit_is_read_in_part() {
    let rule = "_".repeat(44);
    let flood = format!("{}\n", "flood ".repeat(700)).repeat(16_100);
    let report = format!(
        "Start of NVIDIA bug report log file.\n{rule}\n/usr/bin/lspci\n{LIST}\n{rule}\n{flood}"
    );
    topo("check -").fed(report, 3).says("not a pass");
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn more_trouble_never_gives_a_better_status(
        sound in subsequence(healthy(), 0..=3),
        troubles in subsequence(troubles(), 1..=4).prop_shuffle(),
        in_one: bool,
    ) {
        let texts = [sound, troubles].concat();
        let (before, after) = (check(&texts[..texts.len() - 1], in_one), check(&texts, in_one));
        prop_assert!(gravity(&after, Severity::Warning) > 0);
        for least in [Severity::Fault, Severity::Warning] {
            prop_assert!(gravity(&after, least) >= gravity(&before, least));
        }
    }

    #[test]
    fn the_order_of_sources_never_changes_the_answer(
        texts in subsequence([healthy(), troubles()].concat(), 2..=5).prop_shuffle(),
    ) {
        let mut sorted = texts.clone();
        sorted.sort();
        let answer = |texts| {
            let report = check(texts, false);
            let findings = report.findings().iter().map(|one| (one.summary().to_owned(), one.evidence().to_vec()));
            (report.is_complete(), findings.collect::<Vec<_>>())
        };
        prop_assert_eq!(answer(&texts), answer(&sorted));
    }
}
