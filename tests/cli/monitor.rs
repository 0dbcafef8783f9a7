//! The line, the metrics and `-o FILE`.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::nodes::Nodes;
use crate::support::*;

const HOSTILE: &str = "a\"} 1\nfake{x=\"\\\u{1b}[2J$(reboot)";

/// The value of the one series that starts like this.
fn value(metrics: &str, series: &str) -> Option<f64> {
    let mut lines = metrics.lines().filter(|line| line.starts_with(series));
    let line = lines.next()?;
    assert_eq!(lines.next(), None);
    line.rsplit(' ').next()?.parse().ok()
}

fn verdict(metrics: &str) -> &str {
    let set = metrics.lines().filter_map(|line| line.strip_prefix("topo_check_verdict{verdict=\""));
    let [verdict] = Vec::from_iter(set.filter_map(|line| line.strip_suffix("\"} 1")))[..] else {
        panic!("not one verdict in {metrics}")
    };
    verdict
}

/// A snapshot with a degraded NIC, whose name and whose GPU's are hostile.
fn with_hostile_names() -> String {
    let nic = "0000:19:00.0 nic rdma=mlx5_0 max=gen5x16";
    let machine = stand_in::description("nvswitch").replace(nic, &format!("{nic} link=gen5x4"));
    let mut snapshot = Rig::new(&machine).live("snapshot").gives(0).json();
    snapshot["nics"][0]["name"] = json!(HOSTILE);
    snapshot["gpus"][0]["name"] = json!(HOSTILE);
    snapshot.to_string()
}

#[test]
fn the_line_names_the_worst_finding_and_its_devices() {
    let line = |rig: &Rig, flags: &str, status| {
        let out = rig.live(&format!("{flags} --format line")).gives(status).out;
        assert_eq!(out.lines().count(), 1);
        out
    };
    let (down, dead) = (Rig::named("nvswitch", "gpu 3 down=5"), plain(2, "driver init-error=18"));
    let cases = [
        (line(&plain(2, ""), CHECK, 0), "topo: passed: Peer access works"),
        (line(&plain(2, ""), "check --no-live", 0), "topo: untested: No fault was found, but"),
        (line(&plain(2, "gpu 1 lost=yes"), CHECK, 1), "topo: gpu-lost on GPU1: "),
        (line(&plain(2, "gpu 1 processes=1"), CHECK, 3), "topo: incomplete: This is not a pass"),
        (line(&dead, "check --no-live", 3), "topo: incomplete, with driver-failed on GPU0-1: "),
        (line(&down, "check --no-live", 0), "topo: untested, with nvlink-down on GPU3: "),
        (line(&down, "check --no-live --strict", 1), "topo: nvlink-down on GPU3: "),
        (line(&plain(0, ""), CHECK, 3), "topo: not-checked: "),
    ];
    for (line, start) in cases {
        assert!(line.starts_with(start), "{line}");
    }
    topo("check --example seven-gpu-acs --format line").gives(1).says(", likely from acs-redirect");
}

#[test]
fn the_metrics_hold_the_verdict_the_findings_the_links_and_the_rates() {
    let links = Rig::named("nvswitch", "gpu 3 down=5");
    let links = links.live("check --no-live --format prometheus").gives(0).out;
    let rates = cacheless(3, "gpu 0 host-gbps=24\npeers 2 1 gbps=18");
    let rates = rates.live(&format!("{CHECK} --bandwidth --format prometheus")).gives(0).out;
    assert_eq!([verdict(&links), verdict(&rates)], ["untested", "passed"]);
    assert!(links.lines().filter(|line| !line.starts_with('#')).count() < 200);
    let finding =
        r#"topo_finding{code="nvlink-down",severity="warning",devices="GPU3",fails="false""#;
    let expected = [
        (&links, finding, 1.0),
        (&links, r#"topo_nvlinks_up{device="GPU3"}"#, 17.0),
        (&links, r#"topo_pcie_lanes{device="mlx5_0"}"#, 16.0),
        (&rates, r#"topo_pairs{verdict="ok"}"#, 6.0),
        (&rates, r#"topo_host_bytes_per_second{device="GPU0",direction="read"}"#, 24e9),
        (&rates, r#"topo_slowest_peer_bytes_per_second{device="GPU2"}"#, 18e9),
    ];
    for (out, series, expected) in expected {
        let found = value(out, series).unwrap_or_else(|| panic!("no {series} in {out}"));
        assert!((found / expected - 1.0).abs() < 0.01, "{series} {found}");
    }
}

#[test]
fn an_old_file_keeps_its_own_time() {
    let mut snapshot = plain(1, "").live("snapshot").gives(0).json();
    snapshot["origin"]["taken"] = json!("2001-09-09T01:46:40Z");
    let out = topo("check --from - --format prometheus").fed(snapshot.to_string(), 0).out;
    assert_eq!(value(&out, "topo_check_timestamp_seconds"), Some(1e9));
}

#[test]
fn a_check_that_could_not_run_replaces_the_last_good_result() {
    let (good, bare) = (plain(1, ""), plain(0, ""));
    let file = good.path("result");
    for format in ["table", "markdown", "json", "junit", "line", "prometheus"] {
        let check = format!("{CHECK} --format {format} -o {}", file.display());
        let failures = [(bare.live(&check), 3), (good.bare(&format!("{check} --from gone")), 2)];
        for (mut failing, status) in failures {
            assert_eq!(good.live(&check).gives(0).out, "");
            let says_so = || {
                let text = fs::read_to_string(&file).unwrap();
                text.contains("could not run")
                    || text.contains("not-checked: ")
                    || text.contains("not-checked\"} 1")
            };
            assert!(!says_so());
            failing.gives(status);
            assert!(says_so(), "{format}");
        }
    }
    assert_eq!(bare.live("check --format json").gives(3).out, "");
}

#[test]
fn the_file_holds_what_stdout_would_and_a_failed_write_is_an_error() {
    let rig = plain(1, "");
    let check = "check --example seven-gpu-acs --format markdown";
    rig.bare(&format!("{check} -o report.md")).gives(1);
    assert_eq!(fs::read_to_string(rig.path("report.md")).unwrap(), rig.bare(check).gives(1).out);
    rig.bare(&format!("{check} -o gone/report.md")).gives(2).warns("gone/report.md");
    rig.bare(&format!("{check} -o /dev/full --save kept.json")).gives(1).warns("/dev/full");
    assert!(rig.path("kept.json").exists());
    rig.bare(&format!("{check} -o same --save same")).gives(2).warns("the same file");
}

#[test]
fn names_stay_text_in_the_line_and_in_labels() {
    let (rig, snapshot) = (plain(1, ""), with_hostile_names());
    rig.add_nodes([HOSTILE], &snapshot);
    for source in ["--from -", "fleet"] {
        let check = |format| rig.bare(&format!("check {source} --strict --format {format}"));
        let [line, metrics] = ["line", "prometheus"].map(|f| check(f).fed(&snapshot, 1).out);
        assert!(line.contains(r#"a"} 1\nfake{x="\\u{1b}[2J$(reboot)"#), "{line}");
        assert!(metrics.contains(r#"="a\"} 1\\nfake{x=\"\\\\u{1b}[2J$(reboot)""#), "{metrics}");
        assert!(metrics.lines().all(|line| line.starts_with("topo_") || line.starts_with("# ")));
    }
}

#[test]
fn promtool_accepts_the_metrics_and_the_rules_pass_their_tests() {
    if !has("promtool") {
        return;
    }
    let (rig, hostile) = (plain(2, "fault 0 1 ones"), with_hostile_names());
    rig.add_nodes([HOSTILE], &hostile);
    rig.add_nodes(["empty"], "");
    let metrics = [
        rig.live(&format!("{CHECK} --bandwidth --format prometheus")).gives(1),
        rig.bare("check --format prometheus --from -").fed(&hostile, 0),
        rig.bare("check --format prometheus --from gone").gives(2),
        rig.bare("check --format prometheus --strict fleet").gives(1),
    ];
    let promtool = |arguments: &str| {
        let mut command = Command::new("promtool");
        command.args(arguments.split(' ')).current_dir(repository("docs/recipes"));
        command
    };
    for run in &metrics {
        assert!(run.out.contains("# TYPE topo_"));
        promtool("check metrics").fed(&run.out, 0);
    }
    promtool("check rules alerts.yml").gives(0);
    promtool("test rules alerts.test.yml").gives(0);
}

/// The rules' own tests run on series that were written out, which could drift from the real ones.
#[test]
fn the_alert_rules_use_only_series_and_labels_that_are_written() {
    let out = plain(2, "gpu 1 lost=yes").live("check --no-live --format prometheus").gives(1).out;
    let rules = fs::read_to_string(repository("docs/recipes/alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let series = Vec::from_iter(words.filter(|word| word.starts_with("topo_")));
    assert!(!series.is_empty());
    for name in series {
        assert!(out.contains(&format!("# TYPE {name} gauge")), "{name}");
    }
    for label in ["fails=\"true\"", "allowed=\"false\"", "\"incomplete\"", "\"not-checked\""] {
        assert!(out.contains(label), "{label}");
    }
}
