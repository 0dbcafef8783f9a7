//! Lines of the kernel's log, pasted alone or beside sources that tell more.

use crate::support::*;

const MATRIX: &str = "GPU0 GPU1 CPU Affinity\nGPU0 X PHB 0-7\nGPU1 PHB X 0-7\n\n";
const IOMMU_FAULT: &str = "0000:07:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x0003]\n";

#[track_caller]
fn strict(text: impl AsRef<[u8]>, status: i32) -> Run {
    topo("check --strict --from -").fed(text, status)
}

#[test]
fn the_drivers_name_before_an_address_makes_it_a_gpu() {
    strict(format!("nvidia {IOMMU_FAULT}"), 1).says("kernel-reports (GPU 0000:07:00.0)");
    strict(format!("xhci_hcd {IOMMU_FAULT}"), 2).warns("no NVIDIA GPU is named");
}

#[test]
fn an_error_that_cannot_be_placed_is_no_pass() {
    let port = "pcieport 0000:00:03.0: PCIe Bus Error: severity=Uncorrected (Fatal)\n";
    strict(format!("{MATRIX}{port}"), 3).says("not a pass").says("errors for 0000:00:03.0");
    strict(format!("{MATRIX}nvidia {IOMMU_FAULT}"), 3).says("errors for 0000:07:00.0");
}

#[test]
fn an_error_that_is_known_to_be_another_devices_is_left_out() {
    let list = "01:00.0 3D controller: NVIDIA Corporation GH100\n07:00.0 USB controller: Intel\n";
    strict(format!("{list}xhci_hcd {IOMMU_FAULT}"), 0);
}

#[test]
fn a_fatal_error_of_an_nvswitch_needs_no_other_source_to_place_it() {
    let line = "nvidia-nvswitch0: SXid (PCI:0000:c3:00.0): 24007, Fatal, Link 30\n";
    strict(format!("{MATRIX}{line}"), 1).says("0000:c3:00.0, SXid 24007");
    let alone = strict(line, 1);
    assert!(!alone.says("0000:c3:00.0, SXid 24007").out.contains("no error"));
}

#[test]
fn a_gpu_that_the_log_gives_up_on_is_not_passed_counted_or_picked() {
    for (line, code) in [
        ("NVRM: GPU 0000:07:00.0: RmInitAdapter failed! (0x62:0x40:2015)\n", "gpu-hidden"),
        ("NVRM: Xid (PCI:0000:07:00): 79, pid=0, GPU has fallen off the bus.\n", "gpu-lost"),
    ] {
        strict(line, 1).says(code);
        topo("check --expect gpus=1 --from -").fed(line, 1).says("0 usable GPUs, not 1");
        topo("pick 1 --from -").fed(line, 3).warns("GPU0 cannot be used");

        let query = |bus| {
            format!(
                "==NVSMI LOG==\nDriver Version : 580.1\nAttached GPUs : 1\nGPU 00000000:{bus}:00.0\n\
                 Product Name : NVIDIA Example\n{line}"
            )
        };
        strict(query("01"), 1).says(code);
        let since_reset = topo("check --expect gpus=1 --format json --from -").fed(query("07"), 0);
        assert!(!since_reset.findings().concat().contains(code));
    }
}

fn xid(code: u32, rest: &str) -> String {
    format!("NVRM: Xid (PCI:0000:07:00): {code}, pid=1, {rest}\n")
}

#[test]
fn a_job_that_an_xid_ended_counts_as_that_xid() {
    let cleanup = xid(45, "Ch 00000001 caused by previous Xid 149");
    strict(&cleanup, 1).says("a job was ended by Xid 149");
    strict(format!("msg=\"{}\"\n", cleanup.trim()), 1).says("ended by Xid 149");
    strict(xid(45, "caused by previous Xid 48"), 1).says("an uncorrected memory error (Xid 48)");
    strict(xid(13, "") + &xid(45, "Ch 00000001"), 0);
}

#[test]
fn an_applications_xid_need_not_be_placed() {
    strict(format!("{MATRIX}{}", xid(31, "")), 0);
    strict(format!("{MATRIX}{}", xid(48, "")), 1).says("errors for 0000:07:00.0");
}

#[test]
fn format_2_gets_the_events_that_its_lines_show() {
    let saved = std::fs::read_to_string("tests/fixtures/released/v2-every-result.json").unwrap();
    let mut snapshot: serde_json::Value = serde_json::from_str(&saved).unwrap();
    for (code, words, times, finding) in [
        (145, "RLW_REMAP Nonfatal", 1, "kernel-reports:note"),
        (145, "RLW_REMAP Nonfatal", 2, "kernel-reports:fault"),
        (45, "caused by previous Xid 145", 2, "kernel-reports:fault"),
    ] {
        let (function, line) = (snapshot["gpus"][0]["function"].clone(), xid(code, words));
        snapshot["kernel_log"] = serde_json::json!([{"function": function, "event": {"xid": code}, "times": times, "line": line}]);
        let findings = topo("check - --format json").fed(snapshot.to_string(), 1).findings();
        assert!(findings.contains(&finding.into()), "{findings:?}");
    }
}
