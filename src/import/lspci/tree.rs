//! Reads the drawing of `lspci -t`.
//!
//! ```text
//! -+-[0000:00]-+-00.0  Host bridge
//!  |           \-01.0-[01-02]----00.0-[02]----00.0  GPU
//!  \-[0000:80]---01.0-[81]--
//! ```
//!
//! Pasting shifts columns, so column positions are not used. A fork `-+-` opens a list, each later
//! line adds to the innermost open list, and `\-` closes it. The number of `|` on a line equals the
//! number of enclosing lists, which reveals missing lines.

use std::collections::{BTreeMap, BTreeSet};

use super::{Entries, names};
use crate::import::build;
use crate::snapshot::{BusId, Fact, Function, HostId, MAX_DEPTH, Parent, RootBus};

/// The parent and the bus of a list's items. `None` is the top-level list of root buses.
type Bus = Option<(Parent, RootBus)>;

#[derive(Default)]
struct Reader {
    /// The lists that are open, from the outermost.
    open: Vec<Bus>,
    /// How many `|` a log has put before each line.
    margin: usize,
    is_damaged: bool,
    /// The functions of each drawing.
    trees: Vec<BTreeSet<BusId>>,
}

pub(super) fn read(text: &str, entries: &mut Entries, doubts: &mut Vec<String>) {
    let mut reader = Reader::default();
    if !text.contains("-[") {
        return;
    }
    for line in text.lines() {
        reader.add_line(line, entries);
    }
    if contradict_each_other(&reader.trees, entries) {
        doubts.push(
            "the lspci trees in the text differ (they may be from different machines or times)"
                .into(),
        );
    }
    if reader.is_damaged || !reader.open.is_empty() {
        doubts.push(
            "the lspci tree is cut off or has missing lines, so devices may be missing".into(),
        );
    }
}

/// Whether two drawings of one root bus contradict each other. `-d` draws only part of the tree,
/// but that part has all of the GPUs or none.
fn contradict_each_other(trees: &[BTreeSet<BusId>], entries: &Entries) -> bool {
    let gpus = |tree: &BTreeSet<BusId>| {
        tree.iter()
            .filter(|id| entries.get(id).is_some_and(|entry| entry.function.is_gpu()))
            .count()
    };
    let mut first_of_bus = BTreeMap::new();
    trees.iter().any(|tree| {
        let Some(top) = tree.first() else { return false };
        let first = *first_of_bus.entry(top.bus).or_insert(tree);
        let counts = [gpus(first), gpus(tree)];
        let is_nested = first.is_subset(tree) || tree.is_subset(first);
        !counts.contains(&0) && (!is_nested || counts[0] != counts[1])
    })
}

impl Reader {
    fn add_line(&mut self, line: &str, entries: &mut Entries) {
        let Some(start) = first_item(line) else { return };
        let (before, items) = line.split_at(start);
        let bars = before.matches('|').count();
        let is_root_bus = items.starts_with('[');
        let place = if is_root_bus && (before.ends_with("-+-") || self.open.is_empty()) {
            self.is_damaged |= !self.open.is_empty();
            self.open.clear();
            self.margin = bars;
            self.trees.push(BTreeSet::new());
            if before.ends_with("+-") {
                self.open.push(None);
            }
            None
        } else {
            let depth = bars.checked_sub(self.margin);
            if depth.map(|depth| depth + 1) != Some(self.open.len()) {
                self.is_damaged = true;
                // When earlier lines are missing, only a root bus can still be placed.
                let is_top = is_root_bus && depth == Some(0);
                self.open = if is_top { vec![None] } else { Vec::new() };
            }
            let Some(&place) = self.open.last() else { return };
            // Markdown takes the backslash away.
            if !before.ends_with("+-") {
                self.open.pop();
            }
            place
        };
        if self.add_items(items, place, entries).is_none() {
            self.is_damaged = true;
            self.open.clear();
        }
    }

    /// Adds the items of one line to the tree. Returns `None` if the line cannot be parsed.
    fn add_items(&mut self, mut text: &str, mut place: Bus, entries: &mut Entries) -> Option<()> {
        for _ in 0..2 * MAX_DEPTH {
            if let Some((bus, rest)) = bracketed(text) {
                let bus = bus.parse().ok()?;
                let parent = place.map_or(Parent::Host(HostId::Bus(bus)), |(parent, _)| parent);
                (place, text) = (Some((parent, bus)), rest);
            } else {
                let ((parent, bus), (slot, rest)) = (place?, text.split_at_checked(4)?);
                let id: BusId = format!("{bus}:{slot}").parse().ok()?;
                if let Some(tree) = self.trees.last_mut() {
                    tree.insert(id);
                }
                let Some((buses, rest)) = rest.strip_prefix('-').and_then(bracketed) else {
                    add(entries, id, parent, names::leaf(rest.trim(), id.function == 0));
                    return Some(());
                };
                let bridge = Function { class: Fact::Known(build::BRIDGE), ..Function::default() };
                add(entries, id, parent, bridge);
                // Older versions write `[0000:01-02]`.
                let first = buses.split('-').next()?.rsplit(':').next()?;
                let number = u8::from_str_radix(first, 16).ok()?;
                (place, text) =
                    (Some((Parent::Bridge(id.into()), RootBus { number, ..bus })), rest);
            }
            let next = text.trim_start_matches(['-', '+']);
            if text[..text.len() - next.len()].contains('+') {
                self.open.push(place);
            }
            if next.is_empty() || next.starts_with(char::is_whitespace) {
                return Some(());
            }
            text = next;
        }
        None
    }
}

/// Where the first bus or function of a line starts, if the line is part of a tree.
fn first_item(line: &str) -> Option<usize> {
    let bytes = line.as_bytes();
    memchr::memchr_iter(b'-', bytes).map(|dash| dash + 1).find(|&start| {
        let joins = matches!(
            bytes[..start - 1].last(),
            None | Some(b'+' | b'\\' | b' ' | b'\t' | b'#' | b'`')
        );
        joins
            && match bytes[start..] {
                [b'[', ..] => bracketed(&line[start..])
                    .is_some_and(|(bus, _)| bus.contains(':') && bus.parse::<RootBus>().is_ok()),
                [b'0' | b'1', slot, b'.', b'0'..=b'7', ref rest @ ..] => {
                    let is_drawn = line[..start].contains(['+', '\\', '|']) || start > 8;
                    slot.is_ascii_hexdigit()
                        && is_drawn
                        && matches!(rest, [] | [b' ' | b'-' | b'\t', ..])
                }
                _ => false,
            }
    })
}

/// Splits a text that starts with `[` into the part inside the brackets and the rest.
fn bracketed(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('[')?;
    let length = inside.bytes().take(16).position(|byte| byte == b']')?;
    Some((&inside[..length], &inside[length + 1..]))
}

/// Adds a function from the tree. Facts from a list take priority, so that a guess from the name
/// cannot turn another device into a GPU.
fn add(entries: &mut Entries, id: BusId, parent: Parent, drawn: Function) {
    let function = &mut entries.entry(id).or_default().function;
    function.parent = Fact::Known(parent);
    super::fill_ids(function, drawn);
}
