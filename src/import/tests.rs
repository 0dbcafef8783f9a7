//! Invariants of every reader, on files that all describe one machine.

use std::collections::BTreeSet;
use std::fs;

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::Index;

use super::reading::Reading;
use crate::answers::check::Report;
use crate::topology::{Device, Topology};
use crate::{Error, Snapshot};

const FILES: [&str; 11] = [
    "hwloc-1.xml",
    "hwloc-2.xml",
    "nccl.xml",
    "lspci-vvv.txt",
    "lspci-tv.txt",
    "bug-report.log",
    "query.txt",
    "matrix.txt",
    "p2p.txt",
    "nvlink-status.txt",
    "nvlink-remote.txt",
];

/// What other programs measured on that machine, or report of it.
const MEASURED: [&str; 8] = [
    "../measured/p2p-test.txt",
    "../measured/nvbandwidth.txt",
    "../measured/nvbandwidth.json",
    "../measured/simple-p2p.txt",
    "../measured/topology-query.txt",
    "../measured/query.xml",
    "../measured/nvlink-errors.txt",
    "../measured/environment.txt",
];

fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{}/tests/fixtures/imports/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn machine(text: &str) -> Result<Snapshot, Error> {
    Snapshot::import_text(text)
}

fn merged(texts: &[&str]) -> Result<Snapshot, Error> {
    let mut reading = Reading::default();
    texts.iter().try_for_each(|text| reading.add(text, "the text"))?;
    reading.machine()
}

/// Everything that a snapshot says for certain, as sentences.
fn claims(snapshot: &Snapshot) -> BTreeSet<String> {
    let topology = Topology::new(snapshot).unwrap();
    let mut claims = BTreeSet::new();
    for [a, b] in topology.gpus().iter().array_combinations() {
        let name = |gpu: &Device| gpu.id.to_string();
        claims.extend(
            topology.pcie_label(a, b).map(|label| format!("{} {} {label}", name(a), name(b))),
        );
    }
    for gpu in snapshot.gpus.items() {
        claims.extend(gpu.nvlinks_up().map(|up| format!("{:?} has {up} up", gpu.function)));
    }
    for (id, function) in &snapshot.pci {
        claims.extend(function.link.known().map(|link| format!("{id} {link:?}")));
        claims.extend(function.numa_node.known().map(|node| format!("{id} is in node {node}")));
        for fact in [function.acs.as_ref().map(|acs| format!("{acs:?}")), function.driver.clone()] {
            claims.extend(fact.is_settled().then(|| format!("{id} {fact:?}")));
        }
    }
    claims
}

#[test]
fn a_cut_file_claims_nothing_that_the_whole_does_not() {
    for name in FILES {
        let text = fixture(name);
        let whole = claims(&machine(&text).unwrap());
        // Nothing shows that lines are missing from the links of the first GPU.
        let start = text.find("GPU 1:").unwrap_or(0);
        for end in (start..text.len()).step_by(text.len() / 400 + 1) {
            if let Ok(cut) = machine(&text[..end]) {
                let wrong = claims(&cut).difference(&whole).cloned().collect_vec();
                assert!(wrong.is_empty(), "{name}, cut at {end}: {wrong:?}");
            }
        }
    }
}

#[test]
fn a_cut_measurement_gives_no_other_claim_rate_or_pass() {
    for name in &MEASURED[..5] {
        let text = fixture(name);
        let results = |snapshot: &Snapshot| {
            let mut results = BTreeSet::new();
            for pair in Topology::new(snapshot)
                .iter()
                .flat_map(|topology| Report::new(topology).pairs().to_vec())
            {
                let name = format!("{} {}", pair.from(), pair.to());
                results.extend(pair.claim.known().map(|claim| format!("{name} {}", claim.access)));
                results.extend(pair.rank().map(|rank| format!("{name} rank {rank}")));
                results
                    .extend((pair.verdict() == crate::Verdict::Ok).then(|| format!("{name} ok")));
                for (by, trial) in pair.results.trials() {
                    results.extend(
                        trial
                            .ways
                            .values()
                            .filter_map(|way| way.gb_per_s)
                            .map(|rate| format!("{name} {by:?} {rate}")),
                    );
                }
            }
            results
        };
        let whole = results(&machine(&text).unwrap());
        assert!(!whole.is_empty(), "{name}");
        for end in (0..text.len()).step_by(3) {
            if let Ok(cut) = machine(&text[..end]) {
                let wrong = results(&cut).difference(&whole).cloned().collect_vec();
                assert!(wrong.is_empty(), "{name}, cut at {end}: {wrong:?}");
            }
        }
    }
}

#[test]
fn a_file_that_lost_its_second_half_is_refused_or_doubted() {
    for name in FILES {
        let text = fixture(name);
        let end = text[..text.len() / 2].rfind('\n').unwrap() - 3;
        let is_noticed = machine(&text[..end]).map_or(true, |cut| !cut.origin.doubts.is_empty());
        assert!(is_noticed, "{name}");
    }
}

#[test]
fn lspci_cut_in_the_first_line_of_a_function_is_doubted() {
    let text = fixture("lspci-vvv.txt");
    let start = text.find("80:01.0").unwrap();
    for end in [start + 4, start + 30, start + text[start..].find('\n').unwrap() + 1] {
        let cut = machine(&text[..end]).unwrap();
        assert_eq!(cut.origin.doubts, ["the output of lspci is cut off after 0000:41:00.0"]);
    }
}

#[test]
fn each_format_survives_saving_and_pasting() {
    for name in FILES.into_iter().chain(MEASURED) {
        let text = fixture(name);
        let prefixed = |prefix: &str| text.lines().map(|line| format!("{prefix}{line}\n")).join("");
        let html = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let forms = [
            ("CRLF", text.replace('\n', "\r\n")),
            ("no last line break", text.trim_end().into()),
            ("spaces for tabs", text.replace('\t', "        ")),
            ("non-breaking spaces", text.replace(' ', "\u{a0}")),
            ("Latin-1", text.replace(' ', "\u{fffd}")),
            ("UTF-16 without a mark", text.chars().flat_map(|c| [c, '\0']).collect()),
            ("no indentation", text.lines().map(str::trim_start).join("\n") + "\n"),
            ("blank lines between", text.replace('\n', "\n\n")),
            ("mail", format!("On Monday, the admin wrote:\n{}\nAny idea?\n", prefixed("> > "))),
            ("Markdown", format!("It is slow:\n\n```\n{}```\n", prefixed("    "))),
            ("a log", prefixed("2026-01-05T09:40:05Z node7 | ")),
            ("syslog", text.replace('\t', "#011").replace('\n', "#012")),
            (
                "JSON in JSON",
                serde_json::json!(serde_json::json!(format!("\n{text}")).to_string()).to_string(),
            ),
            ("a patch", prefixed("+")),
            ("colour", prefixed("\x1b[0m\x1b[K")),
            ("JSON", serde_json::json!({ "stdout": format!("\n{text}") }).to_string()),
            ("HTML", format!("<pre>{}</pre>", html.replace('\n', "<br>").replace("  ", "&nbsp; "))),
        ];
        let clean = machine(&text).unwrap();
        for (form, text) in forms {
            let read = machine(&text).unwrap_or_else(|error| panic!("{name} as {form}: {error}"));
            assert!(read == clean, "{name} as {form}");
        }
    }
}

#[test]
fn sources_that_agree_merge_without_a_doubt_in_any_order() {
    for (first, second) in FILES.into_iter().cartesian_product(FILES).filter(|(a, b)| a != b) {
        let merged = merged(&[&fixture(first), &fixture(second)]).unwrap();
        assert_eq!(merged.origin.doubts, [""; 0], "{first} and {second}");
        assert_eq!(Topology::new(&merged).unwrap().gpus().len(), 4, "{first} and {second}");
    }
}

#[test]
fn xml_declares_no_entity_and_nests_within_bounds() {
    let cause = |text: String| machine(&text).unwrap_err().to_string();
    let entity = fixture("nccl.xml").replace("mlx5_0", "&name;");
    let declared = format!("<!DOCTYPE system [<!ENTITY name \"mlx5_0\">]>\n{entity}");
    assert!(cause(declared).contains("line 17: the NCCL topology is damaged: unknown entity"));
    for level in ["<pci>", "<pci a='/>'><!-- </pci> -->"] {
        let deep = format!("<system><cpu>{}</system>", level.repeat(100_000));
        assert!(cause(deep).contains("nests deeper than the limit"));
    }
}

/// Numbers and marks that take a reader to its edges.
const PIECES: [&str; 16] = [
    "",
    "0",
    "4294967295",
    "-1",
    "ff",
    "é",
    "\n",
    "\"",
    "[",
    "]",
    "-+-",
    "\\-",
    ":",
    "GPU1",
    "NV9",
    "PXB",
];

proptest! {
    #![proptest_config(crate::util::testing::seeded(300))]

    /// Two files in one text, with words replaced and lines moved.
    #[test]
    fn no_damage_causes_a_panic(
        names in prop::sample::subsequence(&FILES[..], 1..3),
        edits in prop::collection::vec((any::<Index>(), any::<Index>(), 0..PIECES.len() + 8), 1..6),
    ) {
        let mut text = names.into_iter().map(fixture).join("\n");
        for (at, from, piece) in edits {
            let marks = if piece < PIECES.len() + 4 { " \t\n\"=:[]-.x" } else { "\n" };
            let mut words = text.split_inclusive(|c| marks.contains(c)).collect_vec();
            let (at, other) = (at.index(words.len()), *from.get(&words));
            let mark = words[at].trim_start_matches(|c| !marks.contains(c));
            let new = PIECES.get(piece).map_or(other.into(), |piece| format!("{piece}{mark}"));
            words[at] = &new;
            text = words.concat();
        }
        if let Ok(snapshot) = machine(&text) {
            assert_eq!(Snapshot::from_json(&snapshot.to_json()).unwrap(), snapshot);
            if let Ok(topology) = Topology::new(&snapshot) {
                Report::new(&topology);
            }
        }
    }
}
