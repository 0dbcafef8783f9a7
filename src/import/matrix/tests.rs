//! Invariants of the reader.

use proptest::prelude::*;

use super::*;
use crate::render;
use crate::snapshot::{Fact, IdSet, Label, Matrix, Row};

fn read(text: &str) -> Result<Paste, String> {
    Ok(read_output(text)?.remove(0))
}

fn any_matrix() -> impl Strategy<Value = Matrix> {
    let label =
        prop_oneof![prop::sample::select(Label::PCIE.to_vec()), (1..37u32).prop_map(Label::NvLink)];
    let labels = prop::collection::vec(prop::option::weighted(0.95, label), 144);
    let list = || prop::collection::btree_set(0..12u32, 0..6).prop_map(IdSet::from_iter);
    let gpus = prop::collection::vec((list(), list(), prop::option::of(0..40u32)), 1..9);
    // For each GPU: how many of its NVLinks are down, and whether the GPU before it is lost.
    let damage =
        prop::collection::vec((prop_oneof![Just(0), 0..37u32], prop::bool::weighted(0.1)), 12);
    (gpus, 0..5usize, labels, damage).prop_map(|(gpus, nics, labels, damage)| {
        let lost_up_to = |gpu: usize| damage[..=gpu].iter().filter(|(_, lost)| *lost).count();
        let gpus = gpus.into_iter().enumerate().map(|(index, (cpus, nodes, id))| Row {
            name: format!("GPU{}", index + lost_up_to(index)),
            cpus: Fact::Known(cpus),
            numa_nodes: Fact::Known(nodes),
            gpu_numa_id: id.into(),
            ..Row::default()
        });
        let nic = |n: usize| Row {
            name: format!("NIC{n}"),
            description: Some(format!("mlx5_{n}")),
            ..Row::default()
        };
        let named = |row: Row| Row { function: row.name.parse().ok(), ..row };
        let rows: Vec<Row> = gpus.chain((0..nics).map(nic)).map(named).collect();
        let cell = |a: usize, b: usize| match labels[a.min(b) * 12 + a.max(b)] {
            _ if a == b => None,
            Some(Label::NvLink(links)) if links <= damage[a].0 => Some(Label::Sys),
            Some(Label::NvLink(links)) => Some(Label::NvLink(links - damage[a].0)),
            label => label,
        };
        let labels =
            (0..rows.len()).map(|a| (0..rows.len()).map(|b| cell(a, b)).collect()).collect();
        Matrix { rows, labels, knows_nvlink: true }
    })
}

/// Pieces of a matrix and of markup, which reach deeper into the reader than random bytes do.
const PIECES: [&str; 30] = [
    "GPU0", "GPU1", "NIC0", "NIC0:", "mlx5_", "X", "PIX", "NV", "9", "-", ",", "N/A", "CPU",
    "NUMA", "OK", "=", " ", " ", "\t", "\n", "\r", "\\", "u", "[4m", "<", ">", "&", ";", "é",
    "Legend:",
];

proptest! {
    #![proptest_config(crate::util::testing::seeded(300))]

    #[test]
    fn reading_what_was_written_gives_the_matrix_back(matrix in any_matrix()) {
        let text = render::smi::matrix(&matrix, true);
        let logged: String = text.lines().map(|line| format!("12: 09:40:05 [rank0] {line}\n")).collect();
        let patch: String = text.lines().map(|line| format!("+\x1b[K{line}\n")).collect();
        let unmarked_utf16: String = text.replace('\n', "\r\n").chars().flat_map(|c| [c, '\0']).collect();
        for form in [patch, unmarked_utf16, text.replace(' ', "\u{fffd}"), text.replace('\t', "    "), serde_json::to_string(&text).unwrap(), logged, text] {
            assert_eq!(read(&form).unwrap().matrix, matrix, "{form}");
        }
    }

    #[test]
    fn a_cut_before_the_last_label_is_never_read(matrix in any_matrix(), cut: prop::sample::Index) {
        let text = render::smi::matrix(&matrix, true);
        let text = &text[..cut.index(text.rfind("\t X ").unwrap() + 2)];
        assert!(read(text).is_err(), "{text}");
    }

    #[test]
    fn no_input_causes_a_panic(bytes: Vec<u8>, pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..80)) {
        for text in [String::from_utf8_lossy(&bytes).into_owned(), pieces.concat()] {
            if let Ok(Paste { matrix, .. }) = read(&text) {
                assert!(matrix.labels.iter().all(|row| row.len() == matrix.rows.len()));
            }
        }
    }
}

#[test]
fn a_row_may_wrap_unless_the_lines_are_numbered() {
    let nodes =
        |text: &str| read(text).unwrap().matrix.rows[0].numa_nodes.known().map(IdSet::to_string);
    let reflowed = "#GPU0 GPU1 CPU NUMA GPU0 X SYS 0-7\n#3 GPU1 SYS X\n#8-15 4";
    assert_eq!(nodes(reflowed).as_deref(), Some("3"));
    assert_eq!(nodes("1 GPU0 CPU NUMA\n2 GPU0 X 0-7\n3\n4 Legend:"), None);
}

#[test]
fn an_empty_affinity_is_told_from_a_missing_one() {
    let cpus_and_nodes = |row: &str| {
        let paste =
            read(&format!("GPU0 CPU Affinity NUMA Affinity GPU NUMA ID\nGPU0{row}\n\nLegend:"))
                .unwrap();
        [&paste.matrix.rows[0].cpus, &paste.matrix.rows[0].numa_nodes]
            .map(|list| list.known().unwrap().to_string())
    };
    assert_eq!(cpus_and_nodes("\t X \t\t\t\tN/A"), ["", ""]);
    assert_eq!(cpus_and_nodes("     X              0-1             N/A"), ["", "0-1"]);
    assert_eq!(cpus_and_nodes(" X 1 N/A"), ["", "1"]);
    assert_eq!(cpus_and_nodes(" X 3-3 N/A N/A"), ["3", ""]);
}

#[test]
fn the_heading_says_which_columns_there_are() {
    let values = |heading: &str, tail: &str| {
        let text = format!("GPU0 GPU1 {heading}\nGPU0 X SYS {tail}\nGPU1 SYS X {tail}\n");
        let row = read(&text).unwrap().matrix.rows.remove(0);
        let list = |list: Fact<IdSet>| list.known().map_or("?".into(), IdSet::to_string);
        format!("{} {} {:?}", list(row.cpus), list(row.numa_nodes), row.gpu_numa_id)
    };
    assert_eq!(values("NUMA Affinity", "1"), "? 1 NotCollected");
    assert_eq!(values("NUMA Affinity GPU NUMA ID", "1 N/A"), "? 1 Absent");
    assert_eq!(values("CPU Affinity GPU NUMA ID", "0-7 2"), "0-7 ? Known(2)");
    assert_eq!(values("NUMA CPUs", "1 0-7"), "0-7 1 NotCollected");
    assert_eq!(values("CPU Aff", "0-7 1 2"), "0-7 1 Known(2)");
    assert_eq!(values("", "0-7 1"), "0-7 1 NotCollected");
}

#[test]
fn a_garbled_legend_gives_no_name() {
    let name = |entry: &str| {
        let rows = "GPU0 X SYS SYS\nNIC0 SYS X PIX\nNIC1 SYS PIX X";
        let text = format!("{rows}\nNIC Legend:\nNIC0: mlx5_1\nNIC1: {entry}");
        read(&text).unwrap().matrix.rows.remove(2).description
    };
    for garbled in ["NIC7  CPU Affinity", "C7 NIC8", "UMA ID", "finity", "mlx5_", "mlx5_1", "é3"] {
        assert_eq!(name(garbled), None, "{garbled}");
    }
    assert_eq!(name("mlx5_bond_0 and so on").as_deref(), Some("mlx5_bond_0"));
    assert_eq!(name("Storage\n").as_deref(), Some("Storage"));
}
