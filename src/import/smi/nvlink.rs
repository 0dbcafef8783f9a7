//! Reads `nvidia-smi nvlink` with `--status`, `--errorcounters`, `--remotelinkinfo` or
//! `--pcibusid`, and `nvidia-smi -L`.
//!
//! ```text
//! GPU 0: NVIDIA RTX A6000 (UUID: GPU-…)
//!      Link 0: 14.062 GB/s
//!      Link 1: <inactive>
//!      Link 0: Remote Device 00000000:41:00.0: Link 0
//! ```

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::import::{build, parts};
use crate::snapshot::{
    Bundle, BusId, Count, Counter, Fact, FunctionId, Gpu, LinkState, Remote, Snapshot, Source,
};
use crate::util::words;

const UUID: &str = " (UUID: ";
const FIRST_LINK: &str = "Link 0: ";

type FarEnd = (Remote, Option<FunctionId>);

/// What a line below a GPU's heading is.
#[derive(Clone, Copy)]
enum Line {
    Link,
    /// The line starts like a link's line, but has no state or address.
    StartOfLink,
    /// Such as `...`, with which people shorten what they paste.
    Ellipsis,
    Other,
}

struct Listed {
    gpu: Gpu,
    /// `None` until a line describes one of the GPU's links.
    links: Option<Links>,
    /// Whether an ellipsis follows one of its links.
    has_ellipsis: bool,
    /// Whether the text lists it again, with another identity or with a link in another state.
    is_disputed: bool,
    /// The highest count of any of its links.
    errors: BTreeMap<Counter, u64>,
}

/// One GPU's links. `states` and `ends` come from different commands, which can number the links
/// differently.
#[derive(Default)]
struct Links {
    states: BTreeMap<u32, LinkState>,
    ends: BTreeMap<u32, FarEnd>,
    are_all_down: bool,
}

pub(in crate::import) fn read(text: &str) -> Option<Snapshot> {
    if !text.contains(UUID) && !text.contains(FIRST_LINK) {
        return None;
    }
    let mut listed: BTreeMap<u32, Listed> = BTreeMap::new();
    let (mut current, mut last_line) = (None, Line::Other);
    let mut lines =
        text.lines().flat_map(unfolded).filter(|line| !line.trim().is_empty()).peekable();
    while let Some(line) = lines.next() {
        let is_above_links = lines.peek().is_some_and(|next| next.contains(FIRST_LINK));
        if let Some((number, gpu)) = heading(line, is_above_links) {
            let uuid = gpu.uuid.clone();
            let new = Listed {
                gpu,
                links: None,
                has_ellipsis: false,
                is_disputed: false,
                errors: BTreeMap::new(),
            };
            let first = listed.entry(number).or_insert(new);
            first.is_disputed |=
                first.gpu.uuid.known().zip(uuid.known()).is_some_and(|(a, b)| a != b);
            (current, last_line) = (Some(number), Line::Other);
        } else if let Some(gpu) = current.and_then(|number| listed.get_mut(&number)) {
            let line = gpu.add(line);
            gpu.has_ellipsis |= matches!((last_line, line), (Line::Link, Line::Ellipsis));
            last_line = line;
        }
    }
    let last = current?;

    let mut cut = shortened(&listed, matches!(last_line, Line::Link).then_some(last));
    if matches!(last_line, Line::StartOfLink) && !text.ends_with('\n') {
        cut.insert(last);
    }
    let mut snapshot = build::blank(Source::SmiNvlink);
    if !cut.is_empty() {
        let gpus = words::gpus(cut.iter().map(|&number| number as usize));
        snapshot
            .origin
            .doubts
            .push(format!("the output of `nvidia-smi nvlink` is cut off in {gpus}"));
    }
    let disputed = listed
        .iter()
        .filter(|(_, gpu)| gpu.is_disputed || gpu.links.as_ref().is_some_and(Links::are_disputed));
    let disputed = disputed.map(|(&number, _)| number as usize).collect_vec();
    if !disputed.is_empty() {
        snapshot.origin.doubts.push(format!(
            "nvidia-smi lists {} twice with different values (the text may be from different \
             machines or times)",
            words::gpus(disputed)
        ));
    }
    // Discard these GPUs' links, because missing lines would look like links that are down.
    for number in cut {
        listed.entry(number).and_modify(|gpu| gpu.links = None);
    }
    let counts = listed.iter().flat_map(|(&number, gpu)| {
        gpu.errors.iter().map(move |(&counter, &before)| Count {
            function: FunctionId::Gpu(number),
            counter,
            before,
            after: None,
        })
    });
    snapshot.counters =
        Fact::if_stated(Some(counts.collect_vec()).filter(|counts| !counts.is_empty()));
    snapshot.gpus = Fact::Known(listed.into_values().map(Listed::into_gpu).collect());
    Some(snapshot)
}

/// The GPUs whose lines stop at an ellipsis or at the end of the text, unless comparing with
/// another GPU of the same model shows that no line is missing.
fn shortened(listed: &BTreeMap<u32, Listed>, at_the_end: Option<u32>) -> BTreeSet<u32> {
    let trusted = listed.values().filter(|gpu| !gpu.has_ellipsis);
    let whole = trusted.map(|gpu| (gpu.model(), gpu.count())).into_grouping_map().max();
    let mut numbers = BTreeSet::new();
    for (&number, gpu) in listed {
        let is_whole = whole.get(&gpu.model()).is_some_and(|&count| gpu.count() >= count);
        if !is_whole && (gpu.has_ellipsis || at_the_end == Some(number)) {
            numbers.insert(number);
        }
    }
    numbers
}

/// Splits lines that were joined by pasting into a web form. Each starts like `GPU 0:` or `Link
/// 0:`.
fn unfolded(line: &str) -> impl Iterator<Item = &str> {
    let starts_line = |&start: &usize| {
        let rest = line[start..].strip_prefix(" GPU ").or(line[start..].strip_prefix(" Link "));
        rest.is_some_and(|rest| {
            let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            after.len() < rest.len() && after.starts_with(": ")
        })
    };
    let starts = line.match_indices(' ').map(|(start, _)| start).filter(starts_line);
    let bounds = [0].into_iter().chain(starts).chain([line.len()]);
    bounds.tuple_windows().map(|(start, end)| &line[start..end])
}

/// Parses `GPU 0: NVIDIA H100 (UUID: GPU-…)`. People delete the UUID, but other programs also print
/// such lines without one. So a line without a UUID is accepted only if links follow it.
fn heading(line: &str, is_above_links: bool) -> Option<(u32, Gpu)> {
    let (before, uuid) = line.split_once(UUID).or(is_above_links.then_some((line, "")))?;
    let mut mentions = before.split("GPU ").skip(1).filter_map(|rest| rest.split_once(": "));
    let (number, name) = mentions.find_map(|(number, name)| Some((number.parse().ok()?, name)))?;
    let uuid = super::uuid(uuid.split(')').next()?);
    Some((
        number,
        Gpu { name: Fact::Known(name.trim().into()), uuid, ..parts::numbered_gpu(number) },
    ))
}

/// Parses `Replay Errors: 0`. The counter is returned only if the probe also reads it from NVML.
/// The last name for each counter is the one that Blackwell uses.
fn count_of(value: &str) -> Option<(Option<Counter>, u64)> {
    let (name, count) = value.split_once(": ")?;
    let counter = match name {
        "Replay Errors" | "CRC Errors" | "Data CRC Errors" | "Flit CRC Errors" | "Rx Errors" => {
            Some(Counter::NvlinkReplays)
        }
        "Recovery Errors" | "Total link recovery events" => Some(Counter::NvlinkRecoveries),
        _ => None,
    };
    Some((counter, count.trim().parse().ok()?))
}

impl Listed {
    fn add(&mut self, line: &str) -> Line {
        if line.contains("all links are inActive") {
            self.links().are_all_down = true;
            return Line::Other;
        }
        let Some((_, rest)) = line.split_once("Link ") else {
            if ["...", "…", "snip"].iter().any(|mark| line.contains(mark)) {
                return Line::Ellipsis;
            }
            return if "Link".starts_with(line.trim()) { Line::StartOfLink } else { Line::Other };
        };
        let (number, value) = rest.split_once(':').unwrap_or((rest, ""));
        let Some(number) = number.parse().ok().filter(|&number| number < Bundle::MAX_LINKS) else {
            return if rest.is_empty() { Line::StartOfLink } else { Line::Other };
        };
        let value = value.trim().trim_start_matches("Remote Device ");
        if let Some((counter, count)) = count_of(value) {
            if let Some(counter) = counter {
                self.errors
                    .entry(counter)
                    .and_modify(|most| *most = count.max(*most))
                    .or_insert(count);
            }
            return Line::Other;
        }
        let first = value.split(' ').next().unwrap_or(value).trim_end_matches(':');
        if let Some(rate) = value.strip_suffix(" GB/s").and_then(|rate| rate.parse::<f64>().ok()) {
            let rate = (rate * 1e3).round() as u32;
            let slowest = self.gpu.nvlink_mb_per_s.get().map_or(rate, |other| other.min(rate));
            self.gpu.nvlink_mb_per_s = Fact::Known(slowest);
            self.set(number, LinkState::Up);
        } else if value.starts_with("<inactive>") {
            self.set(number, LinkState::Down);
        } else if value.to_ascii_lowercase().contains("sleep") {
            self.set(number, LinkState::Asleep);
        } else if let Ok(address) = first.parse::<BusId>() {
            self.links().ends.insert(number, (Remote::Unknown, Some(address.into())));
        } else if first.eq_ignore_ascii_case("FFFFFFFF:FF:FF.0") {
            // A switch that a VM hides, or one in another tray.
            self.links().ends.insert(number, (Remote::Switch, None));
        } else {
            return Line::StartOfLink;
        }
        Line::Link
    }

    /// A link that was down at any time counts as down.
    fn set(&mut self, link: u32, state: LinkState) {
        let first = *self.links().states.entry(link).or_insert(state);
        if (first == LinkState::Down) != (state == LinkState::Down) {
            self.links().states.insert(link, LinkState::Down);
            self.is_disputed = true;
        }
    }

    fn model(&self) -> Option<&String> {
        self.gpu.name.known()
    }

    /// How many links the GPU's lines list, up or down.
    fn count(&self) -> usize {
        self.links.as_ref().map_or(0, |links| links.states.len().max(links.ends.len()))
    }

    fn links(&mut self) -> &mut Links {
        self.links.get_or_insert_default()
    }

    fn into_gpu(self) -> Gpu {
        Gpu { nvlinks: Fact::if_stated(self.links.map(Links::into_bundles)), ..self.gpu }
    }
}

impl Links {
    fn are_disputed(&self) -> bool {
        self.are_all_down && self.states.values().any(|&state| state != LinkState::Down)
    }

    fn into_bundles(self) -> Vec<Bundle> {
        let Self { mut states, mut ends, are_all_down: _ } = self;
        // `--remotelinkinfo` can number the active links from 0, where `--status` numbers them all.
        let active = states.iter().filter(|(_, state)| **state != LinkState::Down);
        if active.clone().count() == ends.len() {
            ends = active.map(|(&number, _)| number).zip(ends.into_values()).collect();
        }
        for &number in ends.keys() {
            states.entry(number).or_insert(LinkState::Up);
        }
        let mut bundles = Vec::new();
        for (number, state) in states {
            let end = ends.get(&number).copied().unwrap_or((Remote::NotStated, None));
            Bundle::add_link(&mut bundles, number, state, end);
        }
        bundles
    }
}
