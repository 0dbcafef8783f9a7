//! Finds the events in lines of the kernel's log, for the probe and for files alike.

use std::borrow::Cow;
use std::collections::HashMap;

use itertools::Itertools;

use crate::snapshot::{BusId, Event, Logged};
use crate::util::clean::unquoted;

/// The longest line that is kept.
const LONGEST: usize = 400;

/// Every relevant line contains one of these. They are rare and quick to search for, so they serve
/// as a filter before parsing.
pub(crate) const MARKS: [&str; 7] =
    ["NVRM", "Xid", "The NVIDIA GPU", "DMAR", "AMD-Vi", "Uncorrect", "AER: can"];

/// What the kernel or the journal writes when the machine boots.
const BOOT: [&str; 3] = ["Linux version ", "-- Boot ", "-- Reboot --"];

/// The events in some lines of a log, ordered by their last occurrence. An event that recurs after
/// the driver requests a reset, or withdraws that request, is therefore listed after it.
pub(crate) fn events<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<Logged> {
    let mut all: HashMap<(BusId, Event), (usize, Logged)> = HashMap::new();
    let (mut subject, mut count, mut count_at_boot) = (None, 0, 0);
    let mut lines = lines.into_iter().peekable();
    while let Some(line) = lines.next() {
        if !all.is_empty() && BOOT.iter().any(|mark| line.contains(mark)) {
            count_at_boot = count;
        }
        if !MARKS.iter().any(|mark| line.contains(mark)) {
            continue;
        }
        // Some of the driver's messages name their GPU two lines before they state the error.
        if let Some((_, rest)) = line.split_once("The NVIDIA GPU ") {
            subject = addresses(rest).next();
        }
        let line = unfolded(line, lines.peek().copied());
        let Some((function, event, line)) = parse(&line, subject) else { continue };
        let line = line.trim().chars().take(LONGEST).collect();
        let first = Logged { function, times: 0, line, rebooted: false };
        let (place, logged) = all.entry((function, event)).or_insert((0, first));
        count += 1;
        (*place, logged.times) = (count, logged.times.saturating_add(1));
    }
    let in_order = all.into_values().sorted_by_key(|&(place, _)| place);
    in_order.map(|(place, logged)| Logged { rebooted: place <= count_at_boot, ..logged }).collect()
}

/// Email and terminals wrap long lines. This joins an Xid line with the next line, if that changes
/// its meaning.
pub(crate) fn unfolded<'a>(line: &'a str, next: Option<&str>) -> Cow<'a, str> {
    let Some(next) = next.filter(|next| line.contains("Xid") && !next.contains("Xid (")) else {
        return line.into();
    };
    let meaning = |line: &str| parse(line, None).map(|(function, event, _)| (function, event));
    // Try joining without a space too, because a terminal wraps in the middle of a word.
    let mut joined = [" ", ""].map(|gap| [line.trim_end(), unquoted(next)].join(gap)).into_iter();
    let alone = meaning(line);
    let adds_to_it = |joined: &String| meaning(joined) != alone && xid(joined).is_some();
    joined.find(adds_to_it).map_or(line.into(), Cow::Owned)
}

/// Returns the PCI function, the event, and the line without its prefix. The prefixes of dmesg, the
/// journal and syslog differ, so the message is searched for anywhere in the line.
fn parse(line: &str, subject: Option<BusId>) -> Option<(BusId, Event, &str)> {
    let from = |marker: &str| line.find(marker).map(|start| &line[start..]);
    let (function, text) = if let Some(text) = from("SXid (").or_else(|| from("Xid (")) {
        (xid(text)?.0, text)
    } else if let Some(text) = from("NVRM") {
        (addresses(line).next().or(subject)?, text)
    } else if let Some(text) = from("DMAR: [DMA") {
        let (device, _) = text.split_once("device [")?.1.split_once(']')?;
        (device.replace("0x", "").parse().ok()?, text)
    } else if let Some(text) = from("AER: can't recover") {
        // The kernel says this of each function below a port that had an uncorrected error.
        (addresses(line).next()?, text)
    } else {
        // When a root port reports that it received an error, the last address in the line is the
        // device that sent it.
        let text = from("AMD-Vi: Event logged")
            .or_else(|| from("PCIe Bus Error: "))
            .or_else(|| from("AER: ").filter(|text| text.contains("received")))?;
        (addresses(line).last()?, text)
    };
    let event = Event::of(text);
    let is_stray = event.is_of_pcie() && text.starts_with("NVRM");
    (event != Event::Other && !is_stray).then_some((function, event, text))
}

/// Whether a line is one that [`events`] takes, or a part of such a message.
pub(crate) fn is_event(line: &str) -> bool {
    const PARTS: [&str; 4] =
        ["Xid (", "fallen off the bus", "PCI I/O region assigned", "probe routine failed"];
    parse(line, None).is_some() || PARTS.iter().any(|words| line.contains(words))
}

/// Reads `Xid (PCI:0000:41:00): 79,`. A GPU's address has no function, MIG adds words to it, and old
/// drivers write no `PCI:`.
pub(crate) fn xid(text: &str) -> Option<(BusId, u32)> {
    let (inside, rest) = text.split_once("Xid (")?.1.split_once("):")?;
    let address = inside.trim_start_matches("PCI:").split(" GPU-").next()?;
    let function = address.parse().or_else(|_| format!("{address}.0").parse()).ok()?;
    Some((function, rest.split_once(',')?.0.trim().parse().ok()?))
}

/// The PCI addresses in a line. A time stamp such as `10:11:12.0` is rejected because its "domain"
/// has only two digits. Backslashes separate words too, because `/dev/kmsg` writes a line break
/// within a message as `\x0a`.
fn addresses(line: &str) -> impl Iterator<Item = BusId> {
    let words = line.split([' ', '=', '[', ']', '(', ')', ',', '\\']);
    let words = words.map(|word| word.trim_start_matches("PCI:").trim_end_matches(':'));
    words
        .filter(|word| word.find(':') != Some(2) || word.len() == 7)
        .filter_map(|word| word.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_its_device_and_event() {
        let cases = [
            (
                "[ 9.1] DMAR: [DMA Write] Request device [41:00.0] fault addr c0139000",
                Event::IommuFault,
            ),
            (
                "DMAR: [DMA Read NO_PASID] Request device [0x41:0x00.0] fault addr 0x1",
                Event::IommuFault,
            ),
            (
                "nvidia 0000:41:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x0003]",
                Event::IommuFault,
            ),
            (
                "AMD-Vi: Event logged [IO_PAGE_FAULT device=0000:41:00.0 domain=0x000a]",
                Event::IommuFault,
            ),
            (
                "déc. 25 10:11:12 a kernel: NVRM: Xid (PCI:0000:41:00): 79, pid=0, GPU",
                Event::Xid(79),
            ),
            ("NVRM: Xid (PCI:0000:41:00 GPU-I:05): 94, pid=7194, Contained", Event::Xid(94)),
            (
                "NVRM: Xid (PCI:0000:41:00): 45, pid=1, Ch 00000008 caused by previous Xid 79",
                Event::AfterXid(79),
            ),
            ("NVRM: Xid (0000:41:00): 79, GPU has fallen off the bus.", Event::Xid(79)),
            ("NVRM: Xid (PCI:0000:41:00): 145, RLW_REMAP Nonfatal XC0", Event::NonfatalXid(145)),
            ("NVRM: Xid (PCI:0000:41:00): 145, RLW_RXPIPE Fatal XC0", Event::Xid(145)),
            (
                "nvidia-nvswitch0: SXid (PCI:0000:41:00.0): 20034, Fatal, Link 30",
                Event::SwitchXid(20034),
            ),
            (
                "10:11:12.0 NVRM: GPU 0000:41:00.0: RmInitAdapter failed! (0x26:0x56:1474)",
                Event::StartFailed,
            ),
            ("NVRM: GPU 0000:41:00.0: GPU has fallen off the bus.", Event::FellOffBus),
            (
                "pcieport 0000:41:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal)",
                Event::FatalAer,
            ),
            ("  NVRM: BAR0 is 0M @ 0x0 (PCI:0000:41:00.0)", Event::NoAddressSpace),
            (
                "pcieport 0000:40:01.1: AER: Uncorrected (Non-Fatal) error received: 0000:41:00.0",
                Event::UncorrectedAer,
            ),
            (
                "nvidia 0000:41:00.0: AER: can't recover (no error_detected callback)",
                Event::UncorrectedAer,
            ),
        ];
        for (line, event) in cases {
            let logged = events([line, line]);
            let read = logged.iter().map(|one| (one.function.to_string(), one.event(), one.times));
            assert_eq!(Vec::from_iter(read), [("0000:41:00.0".into(), event, 2)], "{line}");
            assert_eq!(Event::of(&event.bare_message(logged[0].function)), event);
        }
    }

    #[test]
    fn a_message_of_several_lines_is_about_the_gpu_in_its_first() {
        let message = "NVRM: The NVIDIA GPU 0000:41:00.0\n\
            NVRM: (PCI ID: 10de:26b5) installed in this system has\n\
            NVRM: fallen off the bus and is not responding to commands.";
        for text in [message.into(), message.replace('\n', "\\x0a")] {
            let logged = events(text.lines());
            let read = logged.iter().map(|one| (one.function.to_string(), one.event()));
            assert_eq!(Vec::from_iter(read), [("0000:41:00.0".into(), Event::FellOffBus)]);
        }
    }

    #[test]
    fn an_xid_that_is_folded_anywhere_after_its_mark_keeps_its_meaning() {
        let line = "NVRM: Xid (PCI:0000:41:00): 45, pid=1, Ch 00000008 caused by previous Xid 149";
        for fold in "NVRM: Xid".len()..line.len() - 3 {
            let (first, second) = line.split_at(fold);
            let read = events([first, second]).into_iter().map(|one| one.event());
            assert_eq!(Vec::from_iter(read), [Event::AfterXid(149)], "{first}");
        }
    }

    #[test]
    fn harmless_lines_give_nothing() {
        let lines = [
            "pcieport 0000:40:01.1: AER: enabled with IRQ 26",
            "pcieport 0000:40:01.1: PCIe Bus Error: severity=Corrected, type=Physical Layer",
            "pci 0000:41:00.0: 32.000 Gb/s available PCIe bandwidth, limited by 2.5 GT/s",
            "nvidia-nvswitch0: SXid (PCI:0000:41:00.0): 12028, Non-fatal, Link 32",
        ];
        assert_eq!(events(lines), []);
    }
}
