//! Reads the output of p2pBandwidthLatencyTest. That program times copies, but never checks the
//! data.

use itertools::Itertools;

use super::{INCOMPLETE_TABLE, Measurement, ordinal, table};
use crate::import::parts::{after, mentions};
use crate::snapshot::{Attempt, BusId, Delivery, Mechanism, Program, Snapshot, Source, Way};

const CLAIMS: &str = "P2P Connectivity Matrix";
const RATES: &str = "Unidirectional P2P=";

pub(in crate::import) fn read(text: &str) -> Option<Snapshot> {
    let marks = ["pciDomainID:", " Access Peer Device=", CLAIMS, RATES];
    let start = marks.iter().filter_map(|mark| mentions(text, mark).next()).min()?;
    let mut found = Measurement::new(Source::P2pBandwidthLatencyTest);
    for (gpu, name, address) in after(text, "Device: ").filter_map(device) {
        found.describe(gpu, name, Some(address));
    }
    for (from, to, access) in claims(text) {
        found.claim(from, to, access);
    }
    let titles = mentions(text, RATES).chain([text.len()]);
    for (start, end) in titles.tuple_windows() {
        add_rates(&mut found, &text[start + RATES.len()..end]);
    }
    if mentions(text, RATES).next().is_none()
        && mentions(text, "[P2P (Peer-to-Peer)").next().is_some()
    {
        found.doubt("ends before the bandwidth results: the program hung, or the text is cut off");
    }
    // The program prints each title before it measures, so even a table that topo does not use can
    // show a hang.
    for (title, end) in mentions(text, "P2P=").chain([text.len()]).tuple_windows() {
        let body = ["(GB/s)", "(us)"].iter().find_map(|unit| text[title..end].split_once(unit));
        let is_title = text[title..end].lines().next().is_some_and(|line| line.contains("Matrix"));
        if is_title && !table::read(body.map_or("", |(_, body)| body)).is_square() {
            found.doubt(INCOMPLETE_TABLE);
        }
    }
    found.note_errors(&text[start..]);
    found.into_snapshot(Some(Program::P2pBandwidthLatencyTest))
}

/// Parses `0, NVIDIA A30, pciBusID: 3b, pciDeviceID: 0, pciDomainID:0`.
fn device(line: &str) -> Option<(u32, &str, BusId)> {
    let (number, name, bus, device, domain) = line.split(',').next_tuple()?;
    let [bus, device, domain] =
        [bus, device, domain].map(|field| field.split_once("ID:")?.1.split_whitespace().next());
    Some((ordinal(number)?, name, format!("{}:{}:{}.0", domain?, bus?, device?).parse().ok()?))
}

/// Reads CUDA's claims from lines such as `Device=0 CAN Access Peer Device=1`, and from the matrix
/// of ones and zeros.
fn claims(text: &str) -> Vec<(u32, u32, bool)> {
    let mut claims = Vec::new();
    for (own, other) in after(text, "Device=").tuple_windows() {
        let Some((from, verb)) =
            own.strip_suffix(" Access Peer ").and_then(|own| own.split_once(' '))
        else {
            continue;
        };
        let to = other.split_whitespace().next();
        claims.extend(
            ordinal(from).zip(to.and_then(ordinal)).map(|(from, to)| (from, to, verb == "CAN")),
        );
    }
    let Some(start) = mentions(text, CLAIMS).next() else { return claims };
    let mut lines =
        text[start..].lines().skip(1).filter(|line| line.contains(|c: char| c.is_ascii_digit()));
    let size = lines
        .next()
        .and_then(|heading| ordinal(heading.split_whitespace().last()?))
        .map_or(0, |last| last + 1);
    for (from, line) in (0..size).zip(lines) {
        let words = line.split_whitespace().rev().take(size as usize + 1).collect_vec();
        let Some((number, cells)) = words.split_last() else { break };
        if cells.len() != size as usize
            || ordinal(number) != Some(from)
            || cells.iter().any(|cell| !matches!(*cell, "0" | "1"))
        {
            break;
        }
        claims.extend((0..).zip(cells.iter().rev()).map(|(to, &cell)| (from, to, cell == "1")));
    }
    claims
}

/// Reads a bandwidth table. For a pair without peer access, the `Enabled` table only measures
/// another copy through the host, so that cell is ignored.
fn add_rates(found: &mut Measurement, text: &str) {
    let (title, body) = text.split_once("(GB/s)").unwrap_or((text, ""));
    let (mechanism, way) = if title.starts_with("Disabled") {
        (Mechanism::ThroughHost, Way::CopyRead)
    } else if title.contains("Reads") {
        (Mechanism::InProcess, Way::CopyRead)
    } else {
        (Mechanism::InProcess, Way::CopyWrite)
    };
    let table = table::read(body.split("Matrix").next().unwrap_or(body));

    found.count(table.columns);
    for (from, to, gb_per_s) in table.pairs() {
        let is_refused = found.claims.get(&(from, to)).is_some_and(|claim| !claim.access);
        if mechanism == Mechanism::InProcess && is_refused {
            continue;
        }
        let attempt = Attempt { delivery: Delivery::Unchecked, gb_per_s };
        found.record(from, Some(to), mechanism, way, attempt);
    }
}
