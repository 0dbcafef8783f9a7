//! What `topo nccl` predicts, and which settings and files it obeys.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// Four GPUs: two on a switch and one beside it in node 0, and one in node 1.
pub(crate) const SPREAD: &str = "package 0 cpus=0-7
package 1 cpus=8-15
node 0 cpus=0-7
node 1 cpus=8-15
root 0000:00 node=0
  0000:00:01.0 root-port
    0000:01:00.0 upstream
      0000:02:00.0 downstream
        0000:03:00.0 gpu
      0000:02:01.0 downstream
        0000:04:00.0 gpu
      0000:02:02.0 downstream
        0000:05:00.0 nic rdma=mlx5_0
  0000:00:02.0 root-port
    0000:06:00.0 gpu
root 0000:80 node=1
  0000:80:01.0 root-port
    0000:81:00.0 gpu
";

pub(crate) fn spread(extra: &str) -> Rig {
    Rig::new(&format!("{SPREAD}{extra}\n"))
}

/// What becomes of the first GPU's pairs.
fn first_row(json: &Value) -> Vec<String> {
    let row = items(&json["pairs"]).filter(|pair| pair["from"] == json["pairs"][0]["from"]);
    row.map(|pair| format!("{} {}", text(&pair["path"]), text(&pair["transport"]))).collect()
}

#[test]
fn by_default_peer_access_ends_at_the_cpu_except_for_two_gpus_on_amd() {
    let row = |rig: &Rig, flags| {
        first_row(&rig.live(&format!("nccl --format json {flags}")).gives(0).json())
    };
    let (intel, amd) = (spread(""), spread("set cpu-vendor=AuthenticAMD"));
    assert_eq!(row(&intel, ""), ["PIX peer", "PHB host", "SYS host"]);
    assert_eq!(row(&amd, ""), row(&intel, ""));
    assert_eq!(row(&intel, "-i 0,3"), ["SYS host"]);
    assert_eq!(row(&amd, "-i 0,3"), ["SYS peer"]);
    amd.live("nccl")
        .gives(0)
        .says("Before version 2.23")
        .says("prediction based on the rules of NCCL 2.23 to");
    amd.live("nccl")
        .env("CUDA_VISIBLE_DEVICES", "3,0")
        .gives(0)
        .says("peer access in both directions");
    amd.live("nccl -i 9").gives(2);
}

#[test]
fn the_environment_beats_nccl_conf_and_the_report_says_which_decided() {
    let rig = spread("");
    fs::write(rig.path(".nccl.conf"), "# ours\nNCCL_P2P_LEVEL=PHB\nNCCL_P2P_LEVEL=LOC\n").unwrap();
    let nccl = || {
        let mut command = rig.live("nccl");
        command.env("HOME", rig.path(""));
        command
    };
    nccl().gives(0).says("allowed by NCCL_P2P_LEVEL=PHB").says("/.nccl.conf").says("for 6 of 12");
    nccl().env("NCCL_P2P_LEVEL", "SYS").gives(0).says("from the environment").says("for all 12");
    nccl().env("NCCL_P2P_DISABLE", "1").gives(0).says("host memory for all 12").says("overrides");
    nccl().env("NCCL_CONF_FILE", "nowhere").gives(0).says("for 2 of 12");
    nccl()
        .env("NCCL_P2P_LEVEL", "sys")
        .gives(0)
        .says("NCCL ignores this value")
        .says("for 2 of 12");
    let run = nccl().env("NCCL_GRAPH_FILE", "\x1b[2Jrings.xml").gives(0);
    assert!(!run.says("rings.xml").out.contains('\x1b'));
}

#[test]
fn a_replay_gives_the_live_answer_and_this_machines_conf_stays_out_of_it() {
    let rig = spread("");
    fs::write(rig.path("topo.xml"), skeleton(&[&["03", "06"], &["04", "81"]])).unwrap();
    fs::write(rig.path("job.conf"), "NCCL_P2P_LEVEL=PHB\nNCCL_TOPO_FILE=topo.xml\n").unwrap();
    let live = |arguments: &str, status| {
        rig.live(arguments).env("NCCL_CONF_FILE", "job.conf").gives(status).out
    };
    let (answer, snapshot) = (live("nccl --format json", 1), live("snapshot", 0));

    fs::write(rig.path(".nccl.conf"), "NCCL_P2P_DISABLE=1\n").unwrap();
    let replay = || topo("nccl --from - --format json");
    assert_eq!(replay().env("HOME", rig.path("")).fed(&snapshot, 1).out, answer);
    let tried = replay().env("NCCL_P2P_LEVEL", "LOC").fed(&snapshot, 1).json();
    assert_eq!(tried["p2p_level"], json!({"level": "LOC", "set_by": "NCCL_P2P_LEVEL"}));
    rig.sysfs("nccl").env("HOME", rig.path("")).gives(0).says("assumes the defaults");
}

#[test]
fn an_anonymous_snapshot_keeps_no_folder_comment_or_guid() {
    let rig = spread("");
    fs::create_dir(rig.path("secret")).unwrap();
    let file = skeleton(&[&["03", "04", "06"], &["81"]])
        .replace("<cpu ", "<!-- secret --><cpu host_hash=\"secret\" ");
    fs::write(rig.path("secret/topo.xml"), file).unwrap();
    fs::write(rig.path("secret/conf"), "NCCL_TOPO_FILE=secret/topo.xml").unwrap();
    let snapshot =
        rig.live("snapshot --anonymous").env("NCCL_CONF_FILE", "secret/conf").gives(0).out;
    assert!(!snapshot.contains("secret"));
    topo("nccl --from -").fed(snapshot, 1).says("The topology file topo.xml does not match");
}

/// A topology file with one switch in each NUMA node, and GPUs on these buses below each.
fn skeleton(nodes: &[&[&str]]) -> String {
    let node = |(id, buses): (usize, &&[&str])| {
        let gpus: String = buses
            .iter()
            .map(|bus| format!("<pci busid=\"0000:{bus}:00.0\" class=\"0x030200\"/>"))
            .collect();
        format!(
            "<cpu numaid=\"{id}\"><pci busid=\"ffff:ff:0{id}.0\" class=\"0x060400\">{gpus}</pci></cpu>"
        )
    };
    format!(
        "<system version=\"1\">{}</system>",
        String::from_iter(nodes.iter().enumerate().map(node))
    )
}

#[test]
fn a_topology_file_is_obeyed_and_held_against_the_machine() {
    let with_file = |rig: &Rig, file: &str, arguments: &str, status| {
        fs::write(rig.path("topo.xml"), file).unwrap();
        rig.live(arguments).env("NCCL_TOPO_FILE", "topo.xml").gives(status)
    };
    let (metal, guest) = (spread(""), spread("set virtual=yes"));
    let regrouped = skeleton(&[&["03", "04", "06"], &["81"]]);
    let json = with_file(&guest, &regrouped, "nccl --format json", 0).json();
    assert_eq!(first_row(&json), ["PIX peer", "PIX peer", "SYS host"]);
    with_file(&metal, &regrouped, "nccl", 1)
        .says("GPU0 to GPU2 is PIX with the file, but PHB according to sysfs");

    let right = skeleton(&[&["03", "04"], &["81"]]);
    with_file(&metal, &right, "nccl -i 0,1,3", 0).says("The file does not list mlx5_0");
    with_file(&guest, &right, "nccl", 1).says("The file does not list GPU2");
    with_file(&metal, &skeleton(&[&["81", "99"]]), "nccl -i 3", 1)
        .says("put GPU3 in different NUMA nodes")
        .says("The file lists 0000:99:00.0");

    with_file(&metal, &right[..60], "nccl", 3).warns("the prediction ignores the topology file");
    assert!(!with_file(&metal, "a password", "snapshot", 0).out.contains("password"));
    metal.live("nccl").env("NCCL_TOPO_FILE", "nowhere.xml").gives(1).says("does not exist");
    metal.live("nccl").env("NCCL_TOPO_FILE", "/dev/zero").gives(3).warns("not a regular file");
}

#[test]
fn gpudirect_rdma_needs_a_short_path_and_the_kernels_support() {
    let json = spread("set peermem=1").live("nccl --format json").gives(0).json();
    let of = |id: &str| ["nic_path", "gpudirect_rdma_in_reach"].map(|key| &json["gpus"][id][key]);
    assert_eq!(of("0000:03:00.0"), [&json!("PIX"), &json!(true)]);
    assert_eq!(of("0000:81:00.0"), [&json!("SYS"), &json!(false)]);

    for (machine, words) in [
        ("set peermem=1 taint=POE", "GPU0 PIX yes mlx5_0"),
        ("set taint=POE kernel=6.8.0", "GPU0 PIX not available"),
        ("set taint=OE kernel=6.8.0", "available through DMA-BUF"),
        ("set taint=OE kernel=4.18.0-553.el8", "is unknown"),
        ("nvlink 0 3 links=4", "GPU3 PXN NIC close enough"),
    ] {
        spread(machine).live("nccl").gives(0).says(words);
    }
    let rig = spread("");
    rig.live("nccl").env("NCCL_NET_GDR_LEVEL", "PHB").gives(0).says("GPU2 PHB NIC close enough");
    rig.live("nccl").env("NCCL_IB_HCA", "^mlx5").gives(0).says("will use TCP");
}

#[test]
fn what_the_source_leaves_open_is_not_guessed() {
    let mut saved = spread("").live("snapshot").gives(0).json();
    let unknown = json!({"missing": "not-collected"});
    saved["numa"] = unknown.clone();
    saved["host"].as_object_mut().unwrap().remove("cpu");
    for function in saved["pci"].as_object_mut().unwrap().values_mut() {
        function["numa_node"] = unknown.clone();
    }
    let nccl = |flags: &str| topo(&format!("nccl --from - --format json {flags}"));
    let row =
        |level| first_row(&nccl("").env("NCCL_P2P_LEVEL", level).fed(saved.to_string(), 0).json());
    assert_eq!(row("PXB"), ["PIX peer", "PHB host", "PHB|SYS host"]);
    assert_eq!(row("PHB"), ["PIX peer", "PHB peer", "PHB|SYS unknown"]);
    nccl("-i 0,2").fed(saved.to_string(), 3).warns("whether the CPU is from AMD");
    spread("").sysfs("nccl").gives(0).says("Judging only by PCIe").warns("NVLink is unknown");
}

#[test]
fn a_matrix_without_node_numbers_still_gives_each_gpu_its_own_nic() {
    let matrix = "GPU0 GPU1 mlx5_0 mlx5_1 CPU Affinity\nGPU0 X SYS NODE SYS 0-63\n\
        GPU1 SYS X SYS NODE 64-127\nmlx5_0 NODE SYS X SYS\nmlx5_1 SYS NODE SYS X\n";
    let json = topo("nccl --from - --format json").fed(matrix, 3).json();
    let nics = ["GPU0", "GPU1"].map(|gpu| json["gpus"][gpu]["nics"].to_string());
    assert_eq!(nics, [r#"["mlx5_0"]"#, r#"["mlx5_1"]"#]);
}
