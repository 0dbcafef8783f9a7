//! Files as people really save and paste them.

use std::fs;

use crate::support::*;

/// Each fixture is the same machine, in another state. Older forms lack the last columns.
#[test]
fn every_form_reads_as_the_same_matrix() {
    let expected = [
        ["X", "NV2", "SYS", "PIX", "0-11,24-35", "0", "", "N/A"],
        ["NV2", "X", "SYS", "PXB", "0-11,24-35", "0", "", "N/A"],
        ["SYS", "SYS", "X", "SYS", "12-23,36-47", "1", "", "N/A"],
        ["PIX", "PXB", "SYS", "X", "", "", "", ""],
    ];
    for path in fixtures("pastes", "txt") {
        let run = topo("-m --from").arg(&path).gives(0);
        let columns = if fs::read_to_string(&path).unwrap().contains("NUMA") { 8 } else { 5 };
        let cells = run.says("NIC0: mlx5_3").cells();
        let ours: Vec<&[&str]> = cells.iter().map(|row| &row[..columns]).collect();
        assert_eq!(ours, expected.each_ref().map(|row| &row[..columns]), "{}", path.display());
        assert_eq!(run.err.contains("holds 2 matrices"), path.ends_with("two-hosts.txt"));
    }
}

#[test]
fn what_is_no_whole_matrix_is_refused_with_its_cause_and_line() {
    let cases = [
        (
            "GPU0 GPU1 GPU2\nGPU0 X PIX SYS\nGPU1 PIX X SYS\n",
            "line 3: the matrix is cut off after 2 of its 3 rows",
        ),
        ("GPU0 GPU1\nGPU0 X PIX\nGPU1 PIX", "line 3: the matrix is cut off or not square"),
        (
            "GPU0 GPU1 NIC0\nGPU0 X PIX\nGPU1 PIX X\n",
            "line 2: the matrix is cut off: GPU0 has 2 labels for 3",
        ),
        ("GPU0 GPU1\nGPU0 X PIX\nGPU1 PIX X\nGPU2 SYS SYS\n", "line 4: the matrix is not square"),
        ("GPU1 PIX X SYS\nGPU2 SYS SYS X\n", "line 1: a row is missing"),
        ("\n\nGPU0 X PIX\nGPU1 PXB X\n", "line 4: the matrix is not symmetric"),
        (
            "GPU0 GPU1 CPU Affinity NUMA Affinity\nGPU0 X PIX 0-23 0\nGPU1 PIX X 0-2",
            "line 3: the row of GPU1 is cut off before its NUMA",
        ),
        (
            "GPU0 GPU1 CPU Affinity\nGPU0 X PIX 0-23\nGPU1 PIX X 0-\n",
            "line 3: \"0-\" cannot be a CPU Affinity",
        ),
        (
            "GPU0 GPU1 CPU Affinity\nGPU0 X PIX 0-23\nGPU1 PIX X 0-2",
            "line 3: the row of GPU1 is cut off in its last value",
        ),
        (
            " \tGPU0\tGPU1\t\n GPU0\tX\tOK\t\n GPU1\tOK\tX\t\n",
            "the input is the table of `topo -p2p`",
        ),
        (
            "\nFailed to initialize NVML: Unknown Error\n",
            "no GPU is named, because nvidia-smi could not start NVML: Unknown Error",
        ),
        (
            "\nnvidia-smi: command not found\n",
            "line 2: it does not hold a machine in any format that topo reads; the text begins \"nvidia",
        ),
    ];
    for (input, cause) in cases {
        assert_eq!(topo("--from - -m").fed(input, 2).warns(cause).out, "");
    }
}

#[test]
fn an_encoding_or_a_mail_changes_nothing() {
    for (command, question) in [("-m", "-m"), ("snapshot", "check")] {
        let clean = topo(&format!("--example nvswitch {command}")).gives(0).out;
        let crlf = clean.replace('\n', "\r\n");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{crlf}").encode_utf16().flat_map(bytes).collect()
        };
        let quoted: String = clean.lines().map(|line| format!("> > {line}\n")).collect();
        let forms: [Vec<u8>; 8] = [
            crlf.clone().into(),
            format!("\u{feff}{clean}").into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            clean.replace('\t', "    ").replace(' ', "\u{a0}").into(),
            clean.bytes().map(|byte| if byte == b' ' { 0xa0 } else { byte }).collect(),
            format!("On Monday, the admin wrote:\n{quoted}\nAny idea?\n").into(),
            format!("```\n{clean}```\n").into(),
        ];
        let answer = |input: &[u8]| topo(&format!("--from - {question}")).fed(input, 0).out;
        for (index, form) in forms.iter().enumerate() {
            assert_eq!(answer(form), answer(clean.as_bytes()), "{command}, form {index}");
        }
    }
}

#[test]
fn every_command_takes_a_file_alike_and_says_what_it_lacks() {
    let without_gpu1 = "GPU0 GPU2 CPU Affinity\nGPU0 X PIX 0-7\nGPU2 PIX X 0-7\n";
    for command in ["", "tree", "graph", "path 0 2", "pick 1", "nccl", "snapshot", "check"] {
        let runs =
            ["-", "--from -"].map(|file| topo(&format!("{command} {file}")).fed(without_gpu1, 3));
        assert_eq!(runs[0].out, runs[1].out, "{command}");
        assert!((runs[0].out.clone() + &runs[0].err).contains("no row for GPU1"), "{command}");
    }
    topo("-m -").fed(without_gpu1, 0).warns("no row for GPU1");
}

#[test]
fn a_snapshot_keeps_the_pasted_cells_even_where_no_tree_has_them() {
    let odd = "GPU0 X PIX SYS PXB\nGPU1 PIX X PIX SYS\nGPU2 SYS PIX X PHB\nDD0 PXB SYS PHB X\n";
    let saved = topo("snapshot -").fed(odd, 3).out;
    assert_eq!(topo("-m -").fed(&saved, 0).out, topo("-m -").fed(odd, 0).out);
    let run = topo("-").fed(&saved, 3);
    run.says("GPU0 X PIX SYS GPU1 PIX X PIX GPU2 SYS PIX X DD0 PXB SYS PHB")
        .warns("the labels of this matrix contradict each other");
}

#[test]
fn a_paste_serves_the_commands() {
    let paste =
        |command: &str| topo(&format!("--from tests/fixtures/pastes/escapes.txt {command}"));
    paste("").gives(0).says("NIC0 PIX PXB SYS");
    paste("-c 12").gives(0).says("are: 2");
    paste("-p -i 0,2").gives(0).says("SMP interconnect");
    paste("-p -i 0,1").gives(3).warns("PCIe label of GPU0 and GPU1 is unknown");
    paste("compare tests/fixtures/pastes/markdown.txt").gives(0);
    paste("tree").gives(0).says("Inferred from a matrix").says("GPU0 │ NV2 to GPU1 ├─ NIC0 mlx5_3");
}
