//! Machines from other tools' files. Those in `fixtures/imports` all describe one machine.

use std::fs;
use std::io::Write;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use serde_json::Value;

use crate::support::*;

fn fixture(name: &str) -> String {
    fs::read_to_string(repository("tests/fixtures/imports").join(name)).unwrap()
}

/// `topo` among the fixtures.
fn on_files(arguments: &str) -> Command {
    let mut command = topo(arguments);
    command.current_dir(repository("tests/fixtures/imports"));
    command
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The labels from the first GPU to the others.
fn first_row(json: &Value) -> String {
    let devices = json["devices"].as_object().unwrap();
    let gpus: Vec<&String> = devices.keys().filter(|&key| devices[key]["kind"] == "gpu").collect();
    let label = |other: &&String| match &json["labels"][gpus[0]][other] {
        Value::String(label) => label.clone(),
        _ => match json["possible_labels"][gpus[0]][other].as_array() {
            Some(labels) => labels.iter().map(text).collect::<Vec<_>>().join("|"),
            None => "?".into(),
        },
    };
    gpus[1..].iter().map(label).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_file_gives_the_labels_that_it_can_tell_and_no_more() {
    const ANY: &str = "PIX|PXB|PHB|NODE|SYS";
    let cases = [
        ("hwloc-1.xml", 0, "PIX NODE SYS"),
        ("hwloc-2.xml", 0, "PIX NODE SYS"),
        ("lspci-vvv.txt", 0, "PIX NODE SYS"),
        ("lspci-tv.txt", 3, "PIX NODE|SYS NODE|SYS"),
        ("nccl.xml", 3, "NV2 PHB|NODE SYS"),
        ("bug-report.log", 3, "PIX NODE SYS"),
        ("nvlink-status.txt", 3, &format!("? {ANY} {ANY}")),
        ("nvlink-remote.txt", 3, &format!("NV2 {ANY} {ANY}")),
        ("lspci-tv.txt matrix.txt", 0, "NV2 NODE SYS"),
        ("lspci-tv.txt nccl.xml", 0, "NV2 NODE SYS"),
        ("nvlink-status.txt nvlink-remote.txt hwloc-2.xml", 0, "NV2 NODE SYS"),
    ];
    for (files, status, row) in cases {
        assert_eq!(
            first_row(&on_files(&format!("{files} --format json")).gives(status).json()),
            row,
            "{files}"
        );
        let together: String = files.split(' ').map(fixture).collect();
        assert_eq!(
            first_row(&topo("- --format json").fed(together, status).json()),
            row,
            "{files}"
        );
    }
}

#[test]
fn every_command_works_on_every_file() {
    for file in [
        "hwloc-2.xml",
        "lspci-vvv.txt",
        "lspci-tv.txt",
        "nccl.xml",
        "matrix.txt",
        "nvlink-remote.txt",
    ] {
        let commands = [
            "tree",
            "graph",
            "path 0 1",
            "check",
            "pick 2",
            "snapshot",
            "diff hwloc-1.xml",
            "compare matrix.txt",
        ];
        for command in commands {
            let output = on_files(&format!("--from {file} {command}")).output().unwrap();
            let answered = matches!(output.status.code(), Some(0 | 3)) && !output.stdout.is_empty();
            assert!(answered, "{command} on {file}: {output:?}");
        }
    }
}

#[test]
fn files_count_on_both_sides_of_the_command() {
    on_files("--from lspci-tv.txt path 0 3 --from matrix.txt")
        .gives(0)
        .says("GPU0 to GPU3 is SYS")
        .says("0000:81:00.0");
    assert_eq!(on_files("tree nccl.xml").gives(0).out, on_files("nccl.xml tree").gives(0).out);
    on_files("chekc")
        .gives(2)
        .warns("chekc is neither a file nor a command; the commands are: check, tree");
}

#[test]
fn lspci_tells_acs_and_links() {
    let run = on_files("check --from lspci-vvv.txt --format json").gives(0);
    assert_eq!(run.findings(), ["acs-redirect:warning", "link-degraded:warning"]);
}

#[test]
fn a_bug_report_names_its_lost_gpu_with_the_xids_of_this_boot() {
    let run = on_files("check --from bug-report.log").gives(1);
    run.says("The driver has lost GPU2").says("Xid 62").says("Xid 79");
    assert!(!run.out.contains("74"), "{}", run.out);
}

#[test]
fn log_lines_are_evidence_beside_any_source_that_has_addresses() {
    let line =
        "Jan  5 09:00:00 a kernel: NVRM: Xid (PCI:0000:81:00): 79, pid=0, GPU has fallen off\n";
    on_files("check --from hwloc-2.xml --from -").fed(line, 1).says("The driver has lost GPU3");
    on_files("check --from matrix.txt --from -").fed(line, 1).says("no source says which GPU");
    topo("check --from -").fed(line, 1).says("The driver has lost GPU 0000:81:00.0");
}

#[test]
fn a_paste_alone_gives_findings() {
    let run = on_files("check --from matrix.txt --from p2p.txt --format json").gives(1);
    assert_eq!(run.findings(), ["nvlink-without-peer-access:fault"]);
    let one_short = "GPU0 X NV18 NV18\nGPU1 NV16 X NV16\nGPU2 NV18 NV18 X\n";
    topo("check --from - --strict").fed(one_short, 1).says("NVLinks are down on GPU1");
}

#[test]
fn a_check_ends_with_what_the_file_could_not_tell_and_one_command() {
    let run = on_files("check --from lspci-tv.txt").gives(0);
    run.says("GPU0 X PIX NODE|SYS").says("Could not determine:").says("the labels of 5 pairs");
    assert!(run.out.ends_with("sudo topo check --anonymous --save machine.json\n"), "{}", run.out);
}

#[test]
fn a_query_tells_mig_and_the_fabric() {
    let state = "State                             : ";
    let query =
        fixture("query.txt").replacen(&format!("{state}N/A"), &format!("{state}In Progress"), 1);
    let run = topo("- check --format json").fed(query, 1);
    assert_eq!(run.findings(), ["fabric-not-ready:fault", "mig-enabled:note"]);
}

#[test]
fn hwloc_counts_links_by_their_bandwidth() {
    let table = "<distances2hetero nbobjs=\"3\" name=\"NVLinkBandwidth\">\
        <indexes>PCIDev:21 PCIDev:14 </indexes><indexes>PCIDev:17 </indexes>\
        <u64values>1000000 100000 25000 100000 </u64values><u64values>1000000 0 25000 0 1000000 </u64values>\
        </distances2hetero></topology>";
    let xml = fixture("hwloc-2.xml").replace("</topology>", table);
    assert_eq!(first_row(&topo("- --format json").fed(&xml, 0).json()), "NV4 NV1 SYS");
    let blackwell = xml.replace("10de:2330", "10de:2901");
    topo("-").fed(blackwell, 3).warns("do not match a whole number of links");
}

#[test]
fn sources_that_contradict_each_other_say_so() {
    let matrix = fixture("matrix.txt").replace("NODE", "PHB");
    on_files("lspci-vvv.txt -")
        .fed(matrix, 3)
        .warns("the matrix has PHB for GPU0 to GPU2")
        .warns("topo shows NODE, from lspci");
    let moved = fixture("lspci-tv.txt").replace("+-01.0-[04]", "+-03.0-[04]");
    on_files("hwloc-2.xml -").fed(moved, 3).warns("the bridge above 0000:04:00.0").says("PIX..SYS");
    on_files("hwloc-2.xml -")
        .fed("GPU0 X PIX\nGPU1 PIX X\n", 3)
        .warns("has 2 GPUs and the other sources have 4");
}

#[test]
fn an_inferred_tree_invents_no_address_and_no_hidden_label() {
    for command in ["tree", "path 0 NIC0"] {
        let run = on_files(&format!("matrix.txt {command}")).gives(0);
        run.says("Inferred from a matrix");
        let is_id = |word: &str| {
            word.contains("00")
                || word.trim_end_matches(char::is_numeric) == "bridge" && word != "bridge"
                || word == "host0"
        };
        assert!(!run.out.split_whitespace().any(is_id), "{}", run.out);
    }
    let path = on_files("matrix.txt path 0 1 --format json").gives(0).json();
    assert_eq!((text(&path["label"]), &path["pcie"]), ("NV2", &Value::Null));
    let saved = on_files("matrix.txt snapshot").gives(0).out;
    assert_eq!(topo("- -mp").fed(saved, 3).cells()[0][..3], ["X", "?", "NODE"]);
}

#[test]
fn a_matrix_that_no_tree_has_names_its_cells() {
    let matrix = "GPU0 X PIX SYS\nGPU1 PIX X PHB\nGPU2 SYS PHB X\n";
    topo("- tree")
        .fed(matrix, 2)
        .warns("GPU0 to GPU1 is PIX and GPU1 to GPU2 is PHB, but GPU0 to GPU2 is SYS");
    topo("- -m").fed(matrix, 0);
}

#[test]
fn pix_need_not_be_transitive() {
    let matrix = "GPU0 X PIX PXB\nGPU1 PIX X PIX\nGPU2 PXB PIX X\n";
    let saved = topo("- snapshot").fed(matrix, 0).out;
    assert_eq!(topo("- -m").fed(saved, 0).out, topo("- -m").fed(matrix, 0).out);
}

#[test]
fn a_paste_cut_below_its_gpus_serves_the_views_that_need_no_more() {
    let whole = fixture("matrix.txt");
    let cut = &whole[..whole.find("NIC0\tPIX").unwrap()];
    topo("-").fed(cut, 0).says("NIC0 PIX PIX NODE SYS").warns("cut off after 4 of its 5 rows");
    topo("- tree").fed(cut, 0).says("NIC0").warns("cut off");
    assert_eq!(topo("- -m").fed(cut, 2).warns("cut off").out, "");
}

#[test]
fn both_matrices_of_one_machine_give_every_label() {
    let rig = Rig::named("nvswitch", "");
    let [with_nvlink, without] = ["-m", "-mp"].map(|flag| rig.live(flag).gives(0).out);
    let both = format!("{with_nvlink}{without}");
    assert_eq!(topo("- -mp").fed(&both, 0).out, without);
    assert_eq!(topo("- -m").fed(&both, 0).out, with_nvlink);
}

#[test]
fn gzip_may_have_many_members_and_a_cut_is_said() {
    let report = fixture("bug-report.log");
    let packed: Vec<u8> = report.as_bytes().chunks(300).flat_map(gzip).collect();
    assert_eq!(topo("- tree").fed(&packed, 3).out, topo("- tree").fed(&report, 3).out);
    topo("- tree").fed(&packed[..packed.len() / 2], 3).warns("the gzip file is cut off");
    let mut damaged = gzip(report.as_bytes());
    damaged[200] ^= 0x10;
    topo("- tree").fed(damaged, 2).warns("the gzip data is damaged");
}

#[test]
fn the_limit_holds_after_unpacking_and_junk_is_not_echoed() {
    topo("-")
        .fed(gzip(&vec![b'\n'; 1 << 20]).repeat(65), 2)
        .warns("it is larger than the limit of 64 MiB");
    let run = topo("-").fed(b"PK\x03\x04secret\xff\xfe", 2);
    assert!(!run.warns("binary data").err.contains("secret"));
}

#[test]
fn a_flattened_copy_of_sysfs_is_named_as_the_cause() {
    let rig = plain(1, "");
    let entry = rig.root().join("sys/bus/pci/devices");
    fs::remove_dir_all(&entry).unwrap();
    fs::create_dir_all(entry.join("0000:11:00.0")).unwrap();
    rig.sysfs("").gives(2).warns("folders in place of symbolic links");
}

/// The labels of a machine's GPUs, by bus id.
fn gpu_labels(mut command: Command, input: &[u8]) -> Vec<Value> {
    let json = command.fed(input, 0).json();
    let devices = json["devices"].as_object().unwrap();
    let gpus = || devices.keys().filter(|&key| devices[key]["kind"] == "gpu");
    gpus()
        .flat_map(|a| {
            gpus()
                .map(|b| (&**a, &**b, &json["labels"][&**a][b]))
                .map(|cell| serde_json::json!(cell))
                .collect::<Vec<_>>()
        })
        .collect()
}

fn keeps_its_labels(rig: &Rig, writer: &mut Command) {
    let written = writer.current_dir(rig.path("")).output().unwrap().stdout;
    assert_eq!(
        gpu_labels(topo("- --format json"), &written),
        gpu_labels(rig.sysfs("--format json"), b""),
        "{writer:?}"
    );
}

/// A random machine that has what lspci expects of every real one: a first slot, and interrupts.
fn random_rig(seed: u64) -> Rig {
    let machine = stand_in::random_machine(seed);
    let rig = Rig::new(&machine.replacen(
        "\n  0000:00:01.0",
        "\n  0000:00:00.0 other\n  0000:00:01.0",
        1,
    ));
    for function in fs::read_dir(rig.root().join("sys/bus/pci/devices")).unwrap() {
        fs::write(function.unwrap().path().join("irq"), "0\n").unwrap();
    }
    rig
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn what_lstopo_writes_keeps_its_labels(seed: u64, is_old: bool) {
        if has("lstopo-no-graphics") {
            let rig = random_rig(seed);
            let mut lstopo = Command::new("lstopo-no-graphics");
            lstopo.envs(rig.prepare_for_hwloc());
            lstopo.args(["--of", "xml", "--export-xml-flags", if is_old { "1" } else { "0" }]);
            keeps_its_labels(&rig, &mut lstopo);
        }
    }

    #[test]
    fn what_lspci_writes_keeps_its_labels(seed: u64, flags in "-(nn|n)?D?v{1,3}(xxxx)?") {
        if has("lspci") {
            let mut lspci = Command::new("lspci");
            lspci.args(["-A", "linux-sysfs", "-O", "sysfs.path=root/sys/bus/pci", &flags]);
            keeps_its_labels(&random_rig(seed), &mut lspci);
        }
    }

    #[test]
    fn the_tree_inferred_from_a_matrix_gives_that_matrix(seed: u64, down in 0..2) {
        let machine = stand_in::random_machine(seed);
        let damage = if down > 0 && machine.contains("nvswitch") { "gpu 1 down=2\n" } else { "" };
        let matrix = Rig::new(&(machine + damage)).live("-m").gives(0).out;
        let saved = topo("- snapshot").fed(&matrix, 0).out;
        assert_eq!(topo("- -m").fed(saved, 0).out, matrix);
    }
}
