//! The report as a person reads it: its first sentence, its causes, its size, and its marks.

use std::fs;

use crate::support::*;

#[test]
fn the_healthy_examples_have_no_warning() {
    for name in ["cube-mesh", "two-io-hubs", "dual-gpu-board", "nvswitch", "one-h200"] {
        topo(&format!("check --strict --example {name}")).gives(0);
    }
}

#[test]
fn the_seven_gpu_report_answers_its_three_questions_on_one_screen() {
    let run = topo("check --example seven-gpu-acs").gives(1);
    run.says("broken for 18 of 42 ordered GPU pairs, on GPU0-6. CUDA says that it is supported and no call fails");
    run.says("0xffffffff, which is what a rejected PCIe read returns");
    run.says("exactly those that are connected through PCIe switches")
        .says("acs-redirect, the likely cause");
    let below_the_examples_name = run.out.lines().skip(2);
    assert!(below_the_examples_name.count() <= 48);
}

#[test]
fn the_other_three_machines_read_as_described() {
    let mesh = topo("check --example cube-mesh --format json").gives(0);
    for (_, pair) in mesh.pairs() {
        let expected = match text(&pair["label"]) {
            "NV2" => ("ok", Some(0), true),
            "NV1" => ("ok", Some(1), true),
            _ => ("unsupported", None, false),
        };
        assert_eq!(
            (
                text(&pair["verdict"]),
                pair["cuda"]["rank"].as_u64(),
                pair["cuda"]["atomics"] == true
            ),
            expected
        );
    }
    topo("check --example two-io-hubs")
        .gives(0)
        .says("GPU0 X PHB/ok SYS/no SYS/no")
        .says("topology not supported");
    topo("check --example dual-gpu-board")
        .gives(0)
        .says("GPU0 X PIX/ok PHB/no")
        .says("still work, through host memory");
}

#[test]
fn failures_are_tied_to_what_they_share() {
    let healthy =
        stand_in::description("seven-gpu-acs").lines().filter(|line| !line.starts_with("fault"));
    let healthy = healthy.collect::<Vec<_>>().join("\n").replace("acs=0x001d", "acs=0x0001");
    let cases = [
        (
            "fault 0-2 3-6 ones\nfault 3-6 0-2 ones",
            "cross between NUMA nodes",
            "iommu-translating, the likely cause",
        ),
        ("fault 4 0-6 ones\nfault 0-6 4 ones", "involve GPU4", "The cause is unknown"),
        (
            "fault 0-2 0-2 ones\nfault 3-6 3-6 ones\nset reader=user",
            "are connected through PCIe switches",
            "Run the check again as root",
        ),
        (
            "fault 1-2 0-6 drop\nfault 0-6 1-2 drop\nset iommu=identity",
            "switch at 0000:36:00.0",
            "Suspect the driver",
        ),
    ];
    for (faults, shared, cause) in cases {
        Rig::new(&format!("{healthy}\n{faults}")).live(CHECK).gives(1).says(shared).says(cause);
    }
}

/// In a description, `#! ARGUMENTS => STATUS MARKS` is a run. `+code` and `-code` are findings that
/// must and must not be given, and `=text` and `!text` are words that must and must not be printed.
#[test]
fn no_broken_machine_passes_and_no_healthy_one_is_accused() {
    for path in fixtures("health", "txt") {
        let description = fs::read_to_string(&path).unwrap();
        let rig = Rig::new(&description);
        for line in description.lines().filter_map(|line| line.strip_prefix("#! ")) {
            let (arguments, expected) = line.split_once(" => ").unwrap();
            let (statuses, marks) = expected.split_once(' ').unwrap_or((expected, ""));
            let is_live = arguments.starts_with("check") && !arguments.contains("--no-live");
            let arguments =
                if is_live { arguments.replacen("check", CHECK, 1) } else { arguments.into() };
            let output = rig.live(&arguments).output().unwrap();
            let text = String::from_utf8(output.stdout)
                .unwrap()
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ");
            let (status, place) =
                (output.status.code().unwrap(), format!("{}: {line}\n{text}", path.display()));
            assert!(statuses.contains(&status.to_string()), "{place}");

            let quoted = marks.split('\'').enumerate();
            let marks = quoted.flat_map(|(n, part)| {
                if n % 2 == 1 { vec![part] } else { part.split_whitespace().collect() }
            });
            for (sign, words) in marks.map(|mark| mark.split_at(1)) {
                assert_eq!(text.contains(words), "+=".contains(sign), "{sign}{words} in {place}");
            }
            if status != 0 {
                let verdict = text.split(". ").next().unwrap();
                assert!(!verdict.contains("works") && !verdict.contains("No fault"), "{place}");
            }
        }
    }
}

#[test]
fn the_first_sentence_is_the_verdict_and_names_the_gpus() {
    let cases = [
        (
            "gpu 3 down=0",
            "",
            0,
            "Peer access works for all 56 ordered GPU pairs. The check found 1 warning: nvlink-down (GPU3).",
        ),
        (
            "gpu 3 down=0",
            "--strict",
            1,
            "With --strict, the check fails because of 1 warning: nvlink-down (GPU3).",
        ),
        (
            "gpu 3 processes=1",
            "",
            3,
            "This is not a pass: GPU3 and 14 of 56 pairs could not be tested.",
        ),
        ("gpu 3 lost=yes", "--no-live", 1, "The driver has lost GPU3."),
        (
            "driver cuda-error=3",
            "--no-live",
            3,
            "CUDA did not start, so GPU0-7 could not be checked.",
        ),
    ];
    for (lines, flags, status, expected) in cases {
        let size = if flags == "--no-live" { "check" } else { CHECK };
        let json = Rig::named("nvswitch", lines)
            .live(&format!("{size} {flags} --format json"))
            .gives(status)
            .json();
        assert!(text(&json["summary"]).starts_with(expected), "{}", json["summary"]);
    }
}

#[test]
fn a_wrong_expectation_is_wrong_usage() {
    let cases = [
        ("gpu=4", "the keys are gpus"),
        ("gpus=four", "not a count"),
        ("gpus=-1", "not a count"),
        ("8", "such as"),
        ("gpus=1,gpus=2", "twice"),
    ];
    for (value, cause) in cases {
        topo(&format!("check --example nvswitch --expect {value}")).gives(2).warns(cause);
    }
}

#[test]
fn sixteen_healthy_gpus_fit_a_screen_and_an_outlier_is_marked() {
    let mut snapshot = Rig::new(&stand_in::large_machine(16, 0))
        .live(&format!("{CHECK} --save -"))
        .gives(0)
        .json();
    let run = topo("check --from -").fed(snapshot.to_string(), 0);
    assert!(run.says("Every pair of GPU0-15 has the label NV18").out.lines().count() < 12);

    let gpu = |number: usize| snapshot["gpus"][number]["function"].clone();
    let outlier = [gpu(0), gpu(2)];
    for record in snapshot["results"].as_array_mut().unwrap() {
        let rate = match [record["from"].clone(), record["to"].clone()] {
            [from, to] if from == to || record["mechanism"] != "in-process" => continue,
            [_, to] if to == "host" => 26.0,
            ends if ends == outlier => 230.0,
            _ => 380.0,
        };
        record["outcome"]["ways"]["copy-read"]["gb_per_s"] = rate.into();
    }
    let run = topo("check --from -").fed(snapshot.to_string(), 0);
    run.says("GPU0 X 380 230! 380").says("GPU0 reads GPU2 at 230.0 GB/s, but the route allows");
    assert!(run.out.lines().count() <= 40, "{}", run.out);
    assert!(
        topo("check --verbose --from -").fed(snapshot.to_string(), 0).out.lines().count() > 480
    );
}

#[test]
fn the_tree_and_the_picture_mark_what_a_finding_concerns() {
    let narrow = stand_in::description("nvswitch").replacen(
        "max=gen5x16 link=gen1x16 bar1",
        "max=gen5x16 link=gen1x4 bar1",
        1,
    );
    let rig = Rig::new(&format!("{narrow}gpu 2 lost=yes\ngpu 5 down=0-1\n"));
    let (tree, dot) = (rig.live("tree").gives(3).out, rig.live("graph").gives(3).out);
    for (gpu, code) in [("GPU0", "link-degraded"), ("GPU2", "gpu-lost"), ("GPU5", "nvlink-down")] {
        let marked = Vec::from_iter(tree.lines().filter(|line| line.contains(code)));
        assert!(matches!(marked[..], [line] if line.contains(gpu)), "{tree}");
        assert_eq!(
            dot.lines().filter(|line| line.contains(code) && line.contains("#c81e1e")).count(),
            1,
            "{code}"
        );
    }
    assert!(dot.lines().any(|line| line.contains("NV16") && line.contains("#c81e1e")));

    let dot = topo("graph --example seven-gpu-acs").gives(0).out;
    assert!(
        dot.contains("failed for 18 ordered pairs")
            && dot.contains("acs-redirect")
            && !dot.contains("BROKEN")
    );
}
