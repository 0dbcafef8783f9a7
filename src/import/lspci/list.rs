//! Splits a list into its functions, and works out the tree from the bus numbers of its bridges.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::details::Details;
use super::{Entries, Entry, names};
use crate::import::parts::after_words;
use crate::snapshot::{BusId, Fact, Function, HostId, Parent, RootBus};
use crate::util::clean::unquoted;

/// How many words a log or a prompt may put before an address.
const MAX_PREFIX: usize = 8;

pub(super) fn read(text: &str, doubts: &mut Vec<String>) -> Entries {
    let mut entries = Entries::new();
    let mut open: Option<(BusId, Details)> = None;
    // The number of prefix words on each line of the current function.
    let mut margin = 0;
    let (text, stops_at_heading) = without_last_heading(text);
    for whole in text.split_inclusive('\n').filter(|line| !is_later_hex_row(line)) {
        let line = unquoted(whole);
        if line.starts_with("```")
            && let Some((address, details)) = open.take()
        {
            // People drop the last blank line, so a Markdown fence does not show whether the entry
            // is complete.
            add(&mut entries, address, details.finish(false), doubts);
        }
        if is_path(line) {
            let doubt = "topo cannot read the paths that `lspci -P` prints; run lspci without -P";
            doubts.push(doubt.into());
            break;
        }
        let ended = if let Some((words, address, function)) = heading(line) {
            margin = words;
            open.replace((address, Details::new(function, line.contains("(rev ff)"))))
        } else if whole.ends_with('\n') {
            open.take_if(|(_, details)| details.add(after_words(line, margin)))
        } else {
            open.take_if(|(_, details)| details.add_unfinished(after_words(line, margin)))
        };
        if let Some((address, details)) = ended {
            add(&mut entries, address, details.finish(true), doubts);
        }
    }
    if let Some((address, details)) = open {
        // `lspci -k` without `-v` prints no blank lines, and its output may end at any line.
        let is_verbose = text.contains("Flags: ") || text.contains("Control: ");
        if is_verbose && details.stops_short() && !stops_at_heading {
            doubts.push(format!("the output of lspci is cut off at {address}"));
        }
        add(&mut entries, address, details.finish(false), doubts);
    }
    if stops_at_heading && let Some((last, _)) = entries.last_key_value() {
        doubts.push(format!("the output of lspci is cut off after {last}"));
    }
    entries
}

/// If the text stops in or just after a function's first line, removes that line and returns true.
fn without_last_heading(text: &str) -> (&str, bool) {
    let Some((before, last)) = text.trim_end().rsplit_once("\n\n") else { return (text, false) };
    let first_word = last.split(' ').next().unwrap_or(last);
    let is_address = first_word.chars().all(|c| c.is_ascii_hexdigit() || ":.".contains(c))
        && first_word.contains(':');
    let follows_details = before.lines().next_back().is_some_and(|line| line.starts_with('\t'));
    if is_address && follows_details && !last.contains('\n') {
        (&text[..before.len() + 2], true)
    } else {
        (text, false)
    }
}

/// Most of the output of `-xxxx` is rows such as `1f0: 00 00`. Only the first row is needed.
fn is_later_hex_row(line: &str) -> bool {
    matches!(line.as_bytes(), [first, b'0', b':', b' ', ..] if *first != b'0')
        || matches!(line.as_bytes(), [_, _, b'0', b':', b' ', ..])
}

/// The line that starts a function, with the number of words before its address.
fn heading(line: &str) -> Option<(usize, BusId, Function)> {
    let words = line.split_ascii_whitespace().take(MAX_PREFIX);
    let (index, address) =
        words.enumerate().find_map(|(index, word)| Some((index, address(word)?)))?;
    Some((index, address, names::listed(after_words(line, index + 1))?))
}

/// Whether a line starts a function by its path, as in `00:01.1/01:00.0 3D controller: …`.
fn is_path(line: &str) -> bool {
    let Some((first, rest)) = line.split_once(' ') else { return false };
    first.split_once('/').is_some_and(|(top, _)| address(top).is_some())
        && names::listed(rest).is_some()
}

/// Parses a PCI address. A time such as `10:11:12.0` is rejected, because a domain has at least
/// four digits.
fn address(word: &str) -> Option<BusId> {
    let word = word.trim_start_matches(['#', '`', '"']);
    let has_form = matches!(
        word.as_bytes(),
        [_, _, b':', _, _, b'.', _] | [_, _, _, _, .., b':', _, _, b':', _, _, b'.', _]
    );
    if has_form { word.parse().ok() } else { None }
}

/// Adds an entry. A function can be listed several times, as in a bug report, and the most detailed
/// entry is kept.
fn add(entries: &mut Entries, address: BusId, mut entry: Entry, doubts: &mut Vec<String>) {
    if let Some(mut other) = entries.remove(&address) {
        let ids = |entry: &Entry| entry.function.vendor.get().zip(entry.function.device.get());
        if ids(&entry).zip(ids(&other)).is_some_and(|(new, old)| new != old) {
            doubts.push(format!(
                "lspci lists two different devices at {address} (the text may be from two \
                 machines), and only the first is used"
            ));
            entries.insert(address, other);
            return;
        }
        let trouble = |entry: &Entry| {
            let redirects = entry.function.acs.get().map(|acs| acs.redirects());
            (entry.function.link.get().map(|end| Reverse(end.current.width)), redirects)
        };
        let ((width, acs), (old_width, old_acs)) = (trouble(&entry), trouble(&other));
        if width.zip(old_width).is_some_and(|(a, b)| a != b)
            || acs.zip(old_acs).is_some_and(|(a, b)| a != b)
        {
            doubts.push(format!(
                "lspci lists {address} twice with different values, and the worse entry is used"
            ));
        }
        let fullness =
            |entry: &Entry| (entry.is_verbose, entry.function.link.is_settled(), trouble(entry));
        if fullness(&other) >= fullness(&entry) {
            std::mem::swap(&mut entry, &mut other);
        }
        entry.is_dead |= other.is_dead;
        super::fill_ids(&mut entry.function, other.function);
    }
    entries.insert(address, entry);
}

pub(super) fn by_bus_numbers(entries: &mut Entries, doubts: &mut Vec<String>) {
    // Maps each bridge's first bus to the bridge and its last bus. An unconfigured bridge is left
    // out: its first bus is not greater than the bus that it is on.
    let mut bridges: BTreeMap<RootBus, (BusId, u8)> = BTreeMap::new();
    for (&id, entry) in &*entries {
        if let Some((first, last)) = entry.buses.filter(|&(first, _)| first > id.bus.number) {
            bridges.insert(RootBus { number: first, ..id.bus }, (id, last));
        }
    }
    let is_unfiltered = is_unfiltered(entries);
    for (id, entry) in entries.iter_mut() {
        let first_of_domain = RootBus { number: 0, ..id.bus };
        let mut earlier = bridges.range(first_of_domain..=id.bus).rev();
        let parent = match earlier.find(|(_, (_, last))| *last >= id.bus.number) {
            // Virtual functions spill over onto the buses after a bridge's first.
            Some((&first, &(bridge, _))) if first == id.bus || is_unfiltered => {
                Some(Parent::Bridge(bridge.into()))
            }
            None if is_unfiltered || entry.is_verbose && id.bus.number == 0 => {
                Some(Parent::Host(HostId::Bus(id.bus)))
            }
            _ => None,
        };
        entry.function.parent = Fact::if_stated(parent);
    }

    if is_unfiltered && let Some((last, _)) = entries.last_key_value() {
        let mut later = bridges.iter().filter(|(bus, _)| **bus > last.bus);
        if let Some((_, (port, _))) = later.find(|(_, (port, _))| entries[port].is_linked) {
            doubts.push(format!(
                "the output of lspci ends at {last}, before the devices below the port {port}"
            ));
        }
    }
}

/// Whether the list is unfiltered (no `-s`, `-d` or grep), so that a bus with no bridge above it
/// must be a root bus. An unfiltered list starts at the first slot, and gives the bus numbers of
/// all its bridges.
fn is_unfiltered(entries: &Entries) -> bool {
    let starts_at_first_slot = entries.first_key_value().is_some_and(|(id, entry)| {
        id.bus.number == 0 && entry.is_verbose && (id.device == 0 || !entry.function.is_bridge())
    });
    let mut bridges = entries.values().filter(|entry| entry.function.is_bridge());
    let all_verbose = entries.values().all(|entry| entry.is_verbose || entry.is_dead);
    starts_at_first_slot && all_verbose && bridges.all(|entry| entry.buses.is_some())
}
