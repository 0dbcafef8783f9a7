//! The outputs of `nvidia-smi nvlink` and `nvidia-smi -L`.

use crate::support::*;

/// What `--status` prints for a GPU. Each `+` is a link that is up.
fn status(gpu: usize, name: &str, links: &str) -> String {
    let line = |(n, link)| {
        format!("\t Link {n}: {}\n", if link == '+' { "25 GB/s" } else { "<inactive>" })
    };
    heading(gpu, name) + &links.chars().enumerate().map(line).collect::<String>()
}

fn heading(gpu: usize, name: &str) -> String {
    format!("GPU {gpu}: {name} (UUID: GPU-0000000{gpu}-0000-0000-0000-000000000000)\n")
}

#[test]
fn far_ends_that_are_numbered_without_gaps_belong_to_the_active_links() {
    let (mut states, mut ends) = (String::new(), String::new());
    for (gpu, peer) in [(0, "02"), (1, "01")] {
        states += &status(gpu, "NVIDIA Example", "++--++");
        ends += &heading(gpu, "NVIDIA Example");
        ends.extend(
            (0..4).map(|n| format!("Link {n}: Remote Device 0000:{peer}:00.0: Link {n}\n")),
        );
    }
    for text in [format!("{states}{ends}"), format!("{ends}{states}"), ends.clone()] {
        topo("--from -").fed(text, 0).says("GPU0 X NV4");
    }
}

#[test]
fn lines_that_were_run_together_give_the_same_machine() {
    for links in ["", "++-+"] {
        let text: String = (0..3).map(|gpu| status(gpu, "NVIDIA Example", links)).collect();
        let folded = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let [whole, folded] =
            [text, folded].map(|text| topo("snapshot --from -").fed(text, 0).json());
        assert_eq!(items(&whole["gpus"]).count(), 3);
        assert_eq!(whole, folded);
    }
}

#[test]
fn the_name_of_a_product_tells_how_many_links_are_due() {
    const MODULE: &str = "NVIDIA A100-SXM4-80GB";
    let check = |name, all: &str, third: &str, result| {
        let gpus = (0..8).map(|gpu| status(gpu, name, if gpu == 2 { third } else { all }));
        topo("check --strict --from -").fed(gpus.collect::<String>(), result)
    };
    let (whole, short, dead) = ("++++++++++++", "++++++++++--", "------------");
    check(MODULE, whole, whole, 0);
    check(MODULE, whole, dead, 1).says("NVLinks are down on GPU2.").says("unless MIG is enabled");
    check(MODULE, short, short, 1).says("10 of 12 links are up. The links with the numbers 10-11 are down. A healthy A100 SXM4 80GB");
    check("NVIDIA A100 80GB PCIe", whole, dead, 0);
    check("NVIDIA A100-PCIE-40GB", short, short, 0);
    check("NVIDIA A100-SXM-64GB", short, short, 1).says("but that number is unconfirmed");
    check("NVIDIA Example", short, short, 0);
}

#[test]
fn links_that_an_ellipsis_stands_for_are_not_taken_for_down() {
    let gpu = |number, links| status(number, "NVIDIA RTX A6000", links);
    let check = |text: String, result| topo("check --strict --from -").fed(text + "Why?\n", result);
    for mark in ["...", "\t …", "[snip]"] {
        check(format!("{}{}{mark}\n", gpu(0, "++++"), gpu(1, "+")), 3).says("cut off in GPU1");
        check(format!("{}{mark}\n{}{mark}\n", gpu(0, "++"), gpu(1, "++")), 3).says("in GPU0-1");
        check(format!("{}{}{mark}\n", gpu(0, "++++"), gpu(1, "++++")), 0);
        check(format!("{}{}{mark}\n", gpu(0, "++++"), gpu(1, "++--")), 1).says("down on GPU1");
    }
}

#[test]
fn a_heading_needs_no_uuid_above_its_links() {
    let links = "\t Link 0: 25 GB/s\n\t Link 1: <inactive>\n";
    let text = format!("GPU 0: NVIDIA Example\n{links}GPU 1: NVIDIA Example\n{links}");
    let snapshot = topo("snapshot --from -").fed(text, 0).json();
    let with_uuids: String = (0..2).map(|gpu| status(gpu, "NVIDIA Example", "+-")).collect();
    let expected = topo("snapshot --from -").fed(with_uuids, 0).json();
    assert_eq!(snapshot["gpus"][1]["nvlinks"], expected["gpus"][1]["nvlinks"]);
    topo("--from -").fed("GPU 0: NVIDIA Example\nGPU 1: NVIDIA Example\n", 2);
}

#[test]
fn a_board_that_lacks_gpus_is_excused_only_as_a_vm_would_have_it_and_then_aloud() {
    let check = |gpus: usize, result| {
        let links = |gpu| if gpu == 3 { "+++-+-" } else { "++++++" };
        let text = (0..gpus).map(|gpu| status(gpu, "Tesla V100-SXM2-32GB", links(gpu)));
        topo("check --strict --from -").fed(text.collect::<String>(), result)
    };
    check(7, 1).says("NVLinks are down on GPU3.");
    check(4, 0).says("whether the inactive NVLinks of GPU3 have failed");
    assert!(!check(3, 0).out.contains("inactive"));
}

#[test]
fn a_gpu_that_is_shown_alone_is_not_alone_if_its_number_says_so() {
    let check = |gpu, result| {
        let dead = "NVML: Unable to retrieve NVLink information as all links are inActive\n";
        topo("check --strict --from -").fed(heading(gpu, "NVIDIA H200") + dead, result)
    };
    check(2, 1).says("NVLinks are down on GPU2.");
    check(0, 0);
}
