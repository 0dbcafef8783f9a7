//! Reads nvbandwidth, as text or JSON. The row's GPU does the work, whichever way the arrow points.

use itertools::Itertools;
use serde_json::Value;

use super::table::{self, Table};
use super::{INCOMPLETE_TABLE, MOST_GPUS, Measurement, ordinal};
use crate::import::parts::{after, lines_from, mentions};
use crate::snapshot::{Attempt, Delivery, Fact, Mechanism, Program, Snapshot, Source, Way};

/// The tests in which one transfer runs alone, and whether that is to a peer.
const TESTS: [(&str, bool, Way); 8] = [
    ("host_to_device_memcpy_ce", false, Way::CopyRead),
    ("device_to_host_memcpy_ce", false, Way::CopyWrite),
    ("host_to_device_memcpy_sm", false, Way::KernelRead),
    ("device_to_host_memcpy_sm", false, Way::KernelWrite),
    ("device_to_device_memcpy_read_ce", true, Way::CopyRead),
    ("device_to_device_memcpy_write_ce", true, Way::CopyWrite),
    ("device_to_device_memcpy_read_sm", true, Way::KernelRead),
    ("device_to_device_memcpy_write_sm", true, Way::KernelWrite),
];

pub(in crate::import) fn read(text: &str) -> Option<Snapshot> {
    let start = ["nvbandwidth Version", "\"nvbandwidth\"", "_memcpy_"]
        .iter()
        .filter_map(|mark| mentions(text, mark).next())
        .min()?;
    let mut found = Measurement::new(Source::Nvbandwidth);
    let mut driver = read_text(&mut found, text);
    for (name, next) in mentions(text, "\"nvbandwidth\"").chain([text.len()]).tuple_windows() {
        if let Some(brace) = text[..name].trim_end().rfind('{') {
            let version = read_json(&mut found, &lines_from(&text[..next], brace).join("\n"));
            driver = driver.or(version);
        }
    }
    if found.gpus.is_empty() && found.doubts.is_empty() {
        return None;
    }
    found.note_errors(&text[start..]);

    // nvbandwidth does not name the pair that had wrong data, so no pair can count as verified.
    let has_failed = mentions(text, "Invalid value when checking").next().is_some();
    // Detects the flag that skips verification. nvbandwidth accepts several short flags in one
    // word, and any prefix of a long flag.
    let skips = |word: &str| match word.strip_prefix('-') {
        Some(long) if long.starts_with('-') => long.starts_with("-sk"),
        Some(short) => short.trim_start_matches(['v', 'd', 'm', 'j']).starts_with('s'),
        None => false,
    };
    let is_told_not_to = |command: &str| command.split_whitespace().any(skips);
    if has_failed || after(text, "nvbandwidth ").any(is_told_not_to) {
        found
            .trials
            .values_mut()
            .flatten()
            .flat_map(|trial| trial.ways.values_mut())
            .for_each(|attempt| attempt.delivery = Delivery::Unchecked);
    }
    if has_failed {
        found.doubts.clear();
    }
    let mut snapshot = found.into_snapshot(Some(Program::Nvbandwidth))?;
    snapshot.host.driver = Fact::if_stated(driver);
    Some(snapshot)
}

/// Reads the text format. Returns the driver's version, as `read_json` does.
fn read_text(found: &mut Measurement, text: &str) -> Option<String> {
    const RUNNING: &str = "Running ";
    let banner = mentions(text, "nvbandwidth Version").next().map_or("", |start| &text[start..]);
    let mut has_tests = false;
    for (start, end) in mentions(text, RUNNING).chain([text.len()]).tuple_windows() {
        let Some((name, output)) = text[start + RUNNING.len()..end].split_once('.') else {
            continue;
        };
        let is_test = name.contains('_') && !name.contains(char::is_whitespace);
        has_tests |= is_test;
        // Every test ends with the sum of its table, so even a test that topo does not use can show
        // a hang.
        let is_finished = ["SUM ", "Waiv"].iter().any(|mark| output.contains(mark));
        if is_test
            && !is_finished
            && !is_used(name)
            && (!banner.is_empty() || name.contains("_memcpy_"))
        {
            found.doubt(INCOMPLETE_TABLE);
        }
        if !output.contains("Waiv") {
            let output = output.split("SUM ").next().unwrap_or(output);
            add(found, name, || {
                table::read(output.split_once("(GB/s)").map_or("", |(_, body)| body))
            });
        }
    }
    if !banner.is_empty() && !has_tests {
        found.doubt("ends before its first test");
    }
    if !banner.is_empty() || !found.gpus.is_empty() {
        after(text, "Device ").for_each(|line| _ = describe(found, line));
    }
    // CUDA's own version has the same key, and is 12000 or 13.2.
    after(banner, "Driver Version: ")
        .filter_map(|line| line.split_whitespace().next())
        .find(|version| version.find('.') == Some(3))
        .map(String::from)
}

fn read_json(found: &mut Measurement, text: &str) -> Option<String> {
    let Some(Ok(document)) = serde_json::Deserializer::from_str(text).into_iter::<Value>().next()
    else {
        found.doubt("is JSON that is cut off or damaged");
        return None;
    };
    let run = &document["nvbandwidth"];
    let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
    list(&run["GPU Device list"])
        .iter()
        .filter_map(Value::as_str)
        .for_each(|line| _ = describe(found, line));
    for test in list(&run["testcases"]).iter().chain([run]) {
        if test.get("error").is_some() || test["status"] == "Error" {
            found.doubt("contains an error");
        }
        let (Some(name), Some("Passed")) = (test["name"].as_str(), test["status"].as_str()) else {
            continue;
        };
        let figure =
            |cell: &Value| cell.as_str()?.parse().ok().filter(|rate: &f64| rate.is_finite());
        let rows = list(&test["bandwidth_matrix"])
            .iter()
            .map(|row| list(row).iter().map(figure).collect_vec())
            .collect_vec();
        let columns = rows
            .iter()
            .map(Vec::len)
            .all_equal_value()
            .ok()
            .filter(|&count| count.max(rows.len()) <= MOST_GPUS as usize);
        add(found, name, || match columns {
            Some(columns) => Table { rows, columns },
            None => Table { rows: Vec::new(), columns: 0 },
        });
    }
    run["Driver Version"].as_str().map(String::from)
}

/// Parses `0: NVIDIA L40S (00000000:01:00)`. Early releases give no address, and recent ones add
/// the host name.
fn describe(found: &mut Measurement, line: &str) -> Option<()> {
    let (number, rest) = line.split_once(": ")?;
    let (name, place) = rest.split_once(" (").unwrap_or((rest, ""));
    let address = place.split_once(')').and_then(|(slot, _)| format!("{slot}.0").parse().ok());
    found.describe(ordinal(number)?, name, address);
    Some(())
}

fn is_used(name: &str) -> bool {
    TESTS.iter().any(|test| test.0 == name.trim_start_matches("multinode_"))
}
fn add(found: &mut Measurement, name: &str, table: impl FnOnce() -> Table) {
    let Some(&(_, to_peer, way)) =
        TESTS.iter().find(|test| test.0 == name.trim_start_matches("multinode_"))
    else {
        return;
    };
    let table = table();
    if table.rows.is_empty() || to_peer && !table.is_square() {
        found.doubt(INCOMPLETE_TABLE);
    }
    found.count(table.columns);
    let cells = if to_peer {
        table.pairs().map(|(from, to, rate)| (from, Some(to), rate)).collect_vec()
    } else {
        (0..)
            .zip(table.rows.first().into_iter().flatten())
            .map(|(gpu, &rate)| (gpu, None, rate))
            .collect()
    };
    for (from, to, rate) in cells {
        // nvbandwidth skips a pair that lacks peer access. Early releases show 0.00 for it.
        let gb_per_s = rate.filter(|&rate| rate > 0.0);
        if let Some(to) = to {
            found.claim(from, to, gb_per_s.is_some());
        }
        if gb_per_s.is_some() {
            let attempt = Attempt { delivery: Delivery::Ok, gb_per_s };
            found.record(from, to, Mechanism::InProcess, way, attempt);
        }
    }
}
