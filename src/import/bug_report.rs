//! Reads the log of `nvidia-bug-report.sh`.
//!
//! Most of the report is not needed. This module reads only the section titles, and passes the few
//! relevant sections to the readers of their formats.

use std::collections::BTreeMap;
use std::ops::Range;

use memchr::memmem;

use super::found::Found;
use super::parts::{self, lines_from};
use super::{build, log, lspci};
use crate::snapshot::{Cpu, Fact, FunctionId, Host, IdSet, NumaNode, Snapshot, Source};
use crate::util::clean::{clean, unquoted};

const START: &str = "Start of NVIDIA bug report log file";
const END: &str = "End of NVIDIA bug report log file";
const RULE: &str = "____________________________________________";

/// The byte range of the first report. If its last line is missing, the range extends to the end of
/// the text.
fn find(text: &str) -> Option<Range<usize>> {
    let start = memmem::find(text.as_bytes(), START.as_bytes())?;
    let length = memmem::find(&text.as_bytes()[start..], END.as_bytes());
    Some(start..length.map_or(text.len(), |length| start + length + END.len()))
}

/// Whether a file is a report.
pub(super) fn starts(bytes: &[u8]) -> bool {
    memmem::find(&bytes[..bytes.len().min(4096)], START.as_bytes()).is_some()
}

/// Whether the report's first line starts at the beginning of a line, which shows that it is not
/// quoted in a log or a mail.
pub(super) fn is_verbatim(text: &str) -> bool {
    memmem::find(text.as_bytes(), START.as_bytes())
        .is_some_and(|start| text[..start].ends_with('\n'))
}

/// A report contains logs that would mislead the other readers. So they get only its `nvidia-smi`
/// sections, and the text around the report.
pub(super) fn read(text: &str) -> Found {
    let Some(mut span) = find(text) else { return Found::default() };
    let (mut parts, smi) = if is_verbatim(text) {
        read_sections(&text[span.clone()])
    } else {
        read_sections(&itertools::join(lines_from(&text[..span.end], span.start), "\n"))
    };
    if find(&text[span.end..]).is_some() {
        parts[0].leave_unread(
            "the text contains several bug reports, and only the first was read".into(),
        );
        span.end = text.len();
    }
    Found { parts, error: None, taken: Some((span, format!("\n{smi}\n"))) }
}

/// Returns snapshots of the machine and of its kernel log, and the text of the `nvidia-smi`
/// sections.
fn read_sections(text: &str) -> (Vec<Snapshot>, String) {
    let (mut pci, mut smi, mut dmesg) = (String::new(), String::new(), String::new());
    // The sections that copy a file, by its path.
    let mut files: BTreeMap<String, String> = BTreeMap::new();
    let (mut journal, mut from) = (String::new(), 0);
    for to in memmem::find_iter(text.as_bytes(), RULE).chain([text.len()]) {
        let section = &text[from..to];
        from = to + RULE.len();
        let title = title(section);
        let program = title.split(' ').next().and_then(|path| path.rsplit('/').next());
        match (program, title.strip_prefix("*** ")) {
            (Some("lspci"), _) => pci += &clean(section),
            (Some("nvidia-smi"), _) => smi += section,
            (Some("dmesg:"), _) => dmesg += &clean(section),
            _ if title.starts_with("Scanning kernel log files") => journal = this_boot(section),
            (_, Some(path)) if is_wanted(path) => {
                files.insert(path.replace("/./", "/"), contents(&clean(section)));
            }
            _ => {}
        }
    }

    let mut machine = lspci::read(&pci).unwrap_or_else(|| build::blank(Source::BugReport));
    machine.origin.sources = Fact::Known(vec![Source::BugReport]);
    if !text.ends_with(END) {
        let doubt =
            "the bug report is cut off (this happens when nvidia-bug-report.sh hangs on a GPU)";
        machine.origin.doubts.push(doubt.into());
    }
    machine.host = host(text, &files);
    let preface = text.split(RULE).next().unwrap_or_default();
    machine.origin.local_time =
        parts::after(preface, "Date: ").next().map(|time| time.trim().into());
    add_gpus(&mut machine, &files);
    add_numa(&mut machine, &files, &dmesg);
    let mut events = log::events(&journal);
    log::extend(&mut events, log::events(&dmesg));
    let has_log = !dmesg.is_empty() || !events.is_empty();
    ([machine].into_iter().chain(has_log.then(|| log::machine(events))).collect(), smi)
}

/// The first line of a section that is not blank.
fn title(section: &str) -> String {
    let end = section.char_indices().nth(300).map_or(section.len(), |(end, _)| end);
    let start = clean(&section[..end]);
    start.lines().map(unquoted).find(|line| !line.is_empty()).unwrap_or_default().into()
}

/// The journal of the current boot, from a section that covers several boots. The journal still has
/// the first errors when a flood of later ones has pushed them out of dmesg.
fn this_boot(logs: &str) -> String {
    let start = memmem::find(logs.as_bytes(), b"journalctl -b -0:").unwrap_or(logs.len());
    let journal = &logs[start..];
    let end = memmem::find(journal.as_bytes(), b"journalctl -b -1:").unwrap_or(journal.len());
    clean(&journal[..end]).into()
}

fn is_wanted(path: &str) -> bool {
    let names = ["/local_cpulist", "/numa_node", "/information", "/version", "/proc/cpuinfo"];
    names.iter().any(|name| path.ends_with(name))
}

/// A copied file, without the lines that name it.
fn contents(section: &str) -> String {
    let lines = section.lines().map(unquoted).filter(|line| !line.starts_with("***"));
    itertools::join(lines, "\n").trim().into()
}

/// The values of a key in lines of `key: value`.
fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.filter(move |(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

fn host(text: &str, files: &BTreeMap<String, String>) -> Host {
    let file = |path: &str| files.get(path).map_or("", String::as_str);
    let preface = clean(text.split(RULE).next().unwrap_or_default());
    let uname = preface.lines().find_map(|line| unquoted(line).strip_prefix("uname: "));
    let uname: Vec<&str> = uname.unwrap_or_default().split_whitespace().collect();

    let of_cpu = |key: &'static str| values(file("/proc/cpuinfo"), key).next();
    let cpus: IdSet = values(file("/proc/cpuinfo"), "processor").flat_map(str::parse).collect();
    let is_version =
        |word: &&str| word.contains('.') && word.split('.').all(|part| part.parse::<u32>().is_ok());
    let driver = file("/proc/driver/nvidia/version").split_whitespace().find(is_version);
    Host {
        name: Fact::if_stated(uname.get(1).map(|&name| name.into())),
        kernel: Fact::if_stated(uname.get(2).map(|&release| release.into())),
        driver: Fact::if_stated(driver.map(String::from)),
        virtual_machine: Fact::if_stated(
            of_cpu("flags").map(|flags| flags.contains(" hypervisor")),
        ),
        // A report that is cut off may list only some of the CPUs.
        cpus: if cpus.is_empty() || !text.ends_with(END) {
            Fact::NotCollected
        } else {
            Fact::Known(cpus)
        },
        cpu: Cpu {
            architecture: Fact::if_stated(uname.iter().find_map(|word| build::architecture(word))),
            vendor: Fact::if_stated(of_cpu("vendor_id").map(String::from)),
            family: Fact::if_stated(of_cpu("cpu family").and_then(|number| number.parse().ok())),
            model: Fact::if_stated(of_cpu("model").and_then(|number| number.parse().ok())),
        },
        ..Host::default()
    }
}

/// The kernel module has a folder for each of its GPUs, even for one that NVML has lost.
fn add_gpus(machine: &mut Snapshot, files: &BTreeMap<String, String>) {
    for (path, information) in files {
        let folder = path.strip_prefix("/proc/driver/nvidia/gpus/");
        let Some(Ok(id)) = folder.and_then(|rest| rest.split('/').next()).map(str::parse) else {
            continue;
        };
        let function = machine.pci.entry(id).or_insert_with(parts::bare_gpu);
        function.driver = Fact::Known("nvidia".into());
        if let Some(model) = values(information, "Model").find(|&model| model != "Unknown") {
            function.model = Some(model.into());
        }
    }
}

fn add_numa(machine: &mut Snapshot, files: &BTreeMap<String, String>, dmesg: &str) {
    let mut nodes = BTreeMap::new();
    let gpus = machine.pci.iter().filter(|(_, function)| function.is_gpu());
    for id in gpus.map(|(&id, _)| id).collect::<Vec<FunctionId>>() {
        let file = |name: &str| files.get(&format!("/sys/bus/pci/devices/{id}/{name}"));
        let Some(node) = file("numa_node") else { continue };
        let node: Option<u32> = node.parse().ok();
        machine.pci.entry(id).and_modify(|function| function.numa_node = node.into());
        let Some(Ok(cpus)) = file("local_cpulist").map(|list| list.parse::<IdSet>()) else {
            continue;
        };
        if let Some(host) = parts::host_of(machine, id) {
            let bridge = machine.host_bridges.entry(host).or_default();
            (bridge.cpus, bridge.numa_node) =
                (Fact::Known(cpus.clone()), bridge.numa_node.or(node));
        }
        let described = NumaNode { cpus: Fact::Known(cpus), distances: Fact::NotCollected };
        nodes.extend(node.map(|node| (node, described)));
    }
    parts::place_host_bridges(machine);
    // The report shows only the NUMA nodes that have GPUs, and a list with one node would wrongly
    // imply that there are no others.
    if nodes.len() > 1 || nodes.values().any(|node| node.cpus == machine.host.cpus) {
        machine.numa = Fact::Known(nodes);
    } else if dmesg.contains("No NUMA configuration found") || dmesg.contains("NUMA turned off") {
        machine.numa = Fact::Absent;
    }
}
