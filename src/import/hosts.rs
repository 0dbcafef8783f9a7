//! Splits a text by host, using the host name that syslog, pdsh or clush puts on each line.

use std::collections::BTreeMap;

use super::parts::mentions;
use crate::util::pattern::Pattern;

/// `Dec 29 03:00:00 node1 kernel: `, or the same with an ISO date.
static SYSLOG: Pattern = Pattern::new(
    r"^ (?: \w{3} \ [\ \d]\d \ [\d:.]{8,} | \d{4}-\d\d-\d\dT\S+ ) \ ([\w.-]+) \ kernel:\x20",
);

/// Matches `node1: `. A host name must contain a lower-case letter or a digit, so `NVRM: ` does not
/// match.
static PDSH: Pattern = Pattern::new(r"^ ([\w.-]* [a-z\d] [\w.-]*) : (?: \x20 | $ )");

/// A row of `lspci -x`, whose offset would pass for a host name: `a0: 10 00 02 00`.
static HEX_ROW: Pattern = Pattern::new(r"^ [\da-f]{1,2} 0: (\ [\da-f]{2}){4}");

/// Each host's lines, without pdsh's prefix. Lines that name no host are under `None`.
pub(super) fn split(text: &str) -> BTreeMap<Option<&str>, String> {
    // Ordinary output has some lines that start with a word and a colon, but not most.
    let sample = || text.lines().filter(|line| !line.trim().is_empty()).take(200);
    let names_a_host = |line: &&str| PDSH.is_in(line) && !HEX_ROW.is_in(line);
    let is_pdsh = 5 * sample().filter(names_a_host).count() > 3 * sample().count();
    let mut hosts: BTreeMap<Option<&str>, String> = BTreeMap::new();
    if !is_pdsh && mentions(text, " kernel: ").next().is_none() {
        return hosts;
    }
    for line in text.lines() {
        let (host, line) = match is_pdsh.then(|| PDSH.group(line)).flatten() {
            Some(host) => (Some(host), line.get(host.len() + 2..).unwrap_or_default()),
            // A machine is called localhost until it has got its name.
            None => (SYSLOG.group(line).filter(|host| !host.starts_with("localhost")), line),
        };
        hosts.entry(host).or_default().extend([line, "\n"]);
    }
    hosts
}

/// Whether syslog wrote the text. If all lines have the same name, only syslog's format makes it
/// certain that this is a host name.
pub(super) fn is_syslog(text: &str) -> bool {
    text.lines().next().is_some_and(|line| SYSLOG.is_in(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offsets_of_a_hex_dump_are_not_hosts() {
        let dump = "00: de 10 30 23\n10: 0c 00 00 00\na0: 10 00 02 00\n100: 02 00 01 25\n";
        assert!(split(dump).is_empty());

        let from_pdsh = String::from_iter(dump.lines().map(|row| format!("a10: {row}\n")));
        assert_eq!(split(&from_pdsh), [(Some("a10"), dump.into())].into());
    }
}
