//! Reads the lines that `-v`, `-vv` and `-x` put below a function.
//!
//! The indentation may have been lost in pasting, so each line is recognised by its key alone.

use super::{Entry, names};
use crate::import::{build, parts};
use crate::snapshot::{Acs, BROADCOM, Cause, Fact, Function, Hex, Link, LinkEnd};

/// The flags of `ACSCap` and `ACSCtl`, from bit 0 up.
const ACS_FLAGS: [&str; 7] =
    ["SrcValid", "TransBlk", "ReqRedir", "CmpltRedir", "UpstreamFwd", "EgressCtrl", "DirectTrans"];

pub(super) struct Details {
    entry: Entry,
    max: Option<Link>,
    current: Option<Link>,
    acs_capability: Option<Hex>,
    /// The sizes of its memory regions, in MiB. The second is what NVIDIA calls BAR1.
    regions: Vec<Option<u64>>,
    has_capabilities: bool,
    names_acs: bool,
    /// Whether a line has been seen that `lspci` prints only after the capabilities.
    is_past_capabilities: bool,
    /// Whether a blank line followed the last key. Anything after it is unrelated text.
    ended_with_blank: bool,
}

impl Details {
    pub(super) fn new(function: Function, is_dead: bool) -> Self {
        Self {
            entry: Entry { function, is_dead, ..Entry::default() },
            max: None,
            current: None,
            acs_capability: None,
            regions: Vec::new(),
            has_capabilities: false,
            names_acs: false,
            is_past_capabilities: false,
            ended_with_blank: false,
        }
    }

    /// Reads a line, and says whether the function ends with it.
    pub(super) fn add(&mut self, line: &str) -> bool {
        if line.is_empty() {
            self.ended_with_blank = true;
            // Some pastes have a blank line after every line.
            return self.is_past_capabilities;
        }
        if let Some(row) = line.strip_prefix("00: ") {
            self.add_ids(row);
        } else if line.contains("Memory at ") && !self.has_capabilities {
            if self.regions.is_empty() && line.contains("Region 1") {
                self.regions.push(None);
            }
            self.regions.push(size_in_mib(line));
        } else if line.contains("Unknown header type 7f") {
            self.entry.is_dead = true;
        } else {
            for (colon, _) in line.match_indices(':') {
                if self.add_value(&line[..colon], line[colon + 1..].trim_start()) {
                    self.entry.is_verbose = true;
                    self.ended_with_blank = false;
                    break;
                }
            }
            self.entry.is_linked |= line.contains("DLActive+");
        }
        false
    }

    /// Like `add`, for a line that may be cut off. Its last word is trusted only if it is known to
    /// be complete.
    pub(super) fn add_unfinished(&mut self, line: &str) -> bool {
        self.is_past_capabilities |= line.contains("Kernel ");
        line.ends_with("Kernel driver in use: nvidia") && self.add(line)
    }

    /// Reads a value. Returns whether `before`, the text before the colon, ends in a known key.
    fn add_value(&mut self, before: &str, value: &str) -> bool {
        let function = &mut self.entry.function;
        match before.rsplit([' ', '\t']).next().unwrap_or(before) {
            "Control" | "Latency" => {}
            "Subsystem" => self.add_subsystem(value),
            "Flags" => {
                if let Some(node) = word_after(value, "NUMA node ") {
                    function.numa_node = Fact::if_stated(node.parse().ok());
                }
            }
            "node" if before.ends_with("NUMA node") => {
                function.numa_node = Fact::if_stated(value.parse().ok())
            }
            "Bus" => {
                let bus = |key: &str| u8::from_str_radix(word_after(value, key)?, 16).ok();
                self.entry.buses = self.entry.buses.or(bus("secondary=").zip(bus("subordinate=")));
            }
            "Capabilities" if value.contains("access denied") => {
                function.acs = Fact::unreadable(Cause::Permission, "lspci was not run as root");
                self.is_past_capabilities = true;
            }
            "Capabilities" => {
                self.has_capabilities = true;
                if let Some((_, subsystem)) = value.split_once("Subsystem: ") {
                    self.add_subsystem(subsystem);
                }
                self.names_acs |= value.contains("Access Control Services");
            }
            "LnkCap" => self.max = self.max.or(link(value)),
            "LnkSta" => self.current = self.current.or(link(value)),
            "ACSCap" => self.acs_capability = acs_word(value),
            "ACSCtl" => {
                let words = self.acs_capability.zip(acs_word(value));
                function.acs =
                    Fact::if_stated(words.map(|(capability, control)| Acs { capability, control }));
            }
            "use" if before.ends_with("Kernel driver in use") => {
                function.driver =
                    Fact::if_stated(value.split_whitespace().next().map(String::from));
                self.is_past_capabilities = true;
            }
            "modules" if before.ends_with("Kernel modules") => {
                // The driver's line would have come before this one, so no driver is bound. `lspci
                // -F` prints neither line.
                if function.driver.is_not_collected() {
                    function.driver = Fact::Absent;
                }
                self.is_past_capabilities = true;
            }
            _ => return false,
        }
        true
    }

    fn add_subsystem(&mut self, name: &str) {
        let (function, ids) = (&mut self.entry.function, names::ids(name));
        if function.vendor.get() == Some(BROADCOM) && function.is_bridge() {
            function.subsystem = ids.vendor.get().zip(ids.device.get());
        }
    }

    /// The first row of configuration space has the ids that `lspci` without `-n` leaves out.
    fn add_ids(&mut self, row: &str) {
        self.is_past_capabilities = true;
        let bytes: Vec<u32> =
            row.split_whitespace().map_while(build::hex).map(|Hex(byte)| byte & 0xff).collect();
        let function = &mut self.entry.function;
        match bytes[..] {
            [0xff, 0xff, 0xff, 0xff, ..] => {}
            [v0, v1, d0, d1, _, _, _, _, _, _, subclass, class, _, _, _, _] => {
                function.vendor = Fact::Known(Hex(v1 << 8 | v0));
                function.device = Fact::Known(Hex(d1 << 8 | d0));
                function.class = Fact::Known(parts::class(Hex(class << 8 | subclass)));
            }
            _ => {}
        }
    }

    /// Whether the entry must have had more lines, given that the text ends here.
    pub(super) fn stops_short(&self) -> bool {
        self.entry.is_verbose && !self.is_past_capabilities && !self.ended_with_blank
    }

    /// Finishes the entry. Only a complete entry (`is_whole`) can show that a capability is
    /// missing.
    pub(super) fn finish(mut self, is_whole: bool) -> Entry {
        let function = &mut self.entry.function;
        if let Some((max, current)) = self.max.zip(self.current) {
            function.link = Fact::Known(LinkEnd { max, current, loaded: None });
        }
        let is_whole = is_whole || self.is_past_capabilities || self.ended_with_blank;
        if is_whole && self.has_capabilities && !self.names_acs {
            function.acs = Fact::Absent;
        }
        if function.is_gpu() {
            function.bar1_mib = Fact::if_stated(self.regions.get(1).copied().flatten());
        }
        self.entry
    }
}

/// The word that follows a key, without its comma.
fn word_after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.split_once(key)?.1.split([' ', ',']).next()
}

/// Parses `Speed 2.5GT/s (downgraded), Width x16`.
fn link(text: &str) -> Option<Link> {
    let rate = word_after(text, "Speed ")?.strip_suffix("GT/s")?.parse().ok()?;
    Link::from_rate(rate, word_after(text, "Width x")?.parse().ok()?)
}

/// Parses `SrcValid+ TransBlk- …`. Every flag must be present.
fn acs_word(text: &str) -> Option<Hex> {
    let mut word = 0;
    for (bit, flag) in ACS_FLAGS.iter().enumerate() {
        word |= u32::from(text.split_once(flag)?.1.starts_with('+')) << bit;
    }
    Some(Hex(word))
}

/// Parses `[size=256M]`.
fn size_in_mib(line: &str) -> Option<u64> {
    let size = line.split_once("[size=")?.1.split_once(']')?.0;
    let (number, shift) = [('M', 0), ('G', 10), ('T', 20)]
        .into_iter()
        .find_map(|(unit, shift)| Some((size.strip_suffix(unit)?, shift)))?;
    Some(u64::from(number.parse::<u32>().ok()?) << shift)
}
