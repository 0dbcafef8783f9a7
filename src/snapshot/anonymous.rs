//! Removes from a snapshot everything that could identify its machine or its owner.
//!
//! It works on the JSON and goes by field names, so that it finds free text wherever that is
//! stored. A test fails if the schema has a free-text field that is not listed here.

use std::collections::{BTreeMap, BTreeSet};

use regex::bytes::Captures;
use serde_json::{Value, json};

use super::{Fact, Kind, Message, Rank, Snapshot, Variable};
use crate::util::pattern::Pattern;

/// The fields that hold a message written by topo. Outside text appears in them only in double
/// quotes or as a path, and those parts are removed.
const SENTENCES: [&str; 5] = ["stayed_out", "reason", "detail", "message", "unidentified"];
/// The fields that may contain any text from files, or file names, each with its replacement.
const REMARKS: [(&str, &str); 6] = [
    ("doubts", "a source was cut off, or the sources contradict each other"),
    ("fragments", "a source showed more than could be read"),
    ("warnings", "something could not be read"),
    ("cut", "the matrix is cut off"),
    ("conflict", "no PCIe tree has the labels of the matrix"),
    ("jobs", "a job"),
];

impl Snapshot {
    /// Leaves out the host name, UUIDs, serial numbers, the kernel's own lines, the names of
    /// processes, and folders. What a check finds stays the same.
    #[must_use]
    pub fn anonymous(mut self) -> Self {
        self.drop_identities();
        self.drop_from_nccl();
        let mut json = serde_json::to_value(&self).expect("a snapshot is plain data");
        scrub(&mut json, "");
        let json = without_hardware_addresses(json.to_string().as_bytes());
        let mut snapshot: Self = serde_json::from_slice(&json).expect("only free text has changed");
        for remarks in
            [&mut snapshot.warnings, &mut snapshot.origin.doubts, &mut snapshot.origin.fragments]
        {
            remarks.dedup();
        }
        snapshot
    }

    fn drop_identities(&mut self) {
        self.host.name = Fact::NotCollected;
        for absence in self.cluster.iter_mut().flat_map(|cluster| cluster.missing.values_mut()) {
            absence.host = None;
        }
        for gpu in self.gpus.items_mut() {
            (gpu.uuid, gpu.serial) = (Fact::NotCollected, Fact::NotCollected);
            // Replace the UUID with a short hash, which still distinguishes one rack from another.
            if let Some(cluster) = gpu.fabric.known_mut().and_then(|fabric| fabric.cluster.as_mut())
            {
                /// The largest prime of 24 bits.
                const MODULUS: u128 = 16_777_213;
                cluster.0 = (u128::from_be_bytes(cluster.0) % MODULUS).to_be_bytes();
            }
        }
        for logged in self.kernel_log.items_mut() {
            logged.line = logged.event().bare_message(logged.function);
        }
        let mut hosts = Pseudonyms::default();
        let setup = self.cluster.as_mut().map(|cluster| {
            // Drop the addresses. Each node's file has its own pseudonyms, so they could not be
            // compared between nodes anyway.
            (cluster.name, cluster.setup.interfaces) = Default::default();
            &mut cluster.setup
        });
        for rank in self.runs.iter_mut().flat_map(|run| &mut run.ranks).chain(setup) {
            hosts.rename(rank);
        }
        if let Some(cuda) = self.cuda.known_mut()
            && cuda.visible_devices.known().is_some_and(|list| list.contains(char::is_alphabetic))
        {
            cuda.visible_devices = Fact::NotCollected;
        }
    }

    /// Removes folders, which can contain a user name, and the host hash and NIC GUIDs of a
    /// topology file.
    fn drop_from_nccl(&mut self) {
        for (variable, assignment) in self.nccl.variables.known_mut().into_iter().flatten() {
            assignment.file.iter_mut().for_each(keep_file_name);
            if matches!(variable, Variable::TopoFile | Variable::GraphFile) {
                keep_file_name(&mut assignment.value);
            }
        }
        if let Some(library) = self.live.known_mut().and_then(|live| live.nccl.known_mut()) {
            keep_file_name(&mut library.path);
        }
        let Some(file) = &mut self.nccl.topology_file else { return };
        keep_file_name(&mut file.path);
        if let Some(text) = file.text.known_mut() {
            *text = without(text, "<!--", |rest| Some(rest.split_once("-->")?.1));
            for attribute in ["host_hash", "guid", "uuid"] {
                *text = without(text, attribute, after_value);
            }
        }
    }
}

/// Numbered pseudonyms for the hosts and IP addresses of a run. Equal values get equal pseudonyms,
/// because the diagnosis depends on which ones are equal.
#[derive(Default)]
struct Pseudonyms(BTreeMap<String, usize>);

impl Pseudonyms {
    fn replace(&mut self, text: &mut String, noun: &str) {
        let next = self.0.len();
        *text = format!("{noun}-{}", self.0.entry(format!("{noun} {text}")).or_insert(next));
    }

    fn rename(&mut self, rank: &mut Rank) {
        rank.host.iter_mut().for_each(|host| self.replace(host, "host"));
        for interface in &mut rank.interfaces {
            let kind = if interface.address.starts_with("fe80") { "fe80" } else { "address" };
            self.replace(&mut interface.address, kind);
        }
        let is_private = |name: &str| {
            ["HOSTID", "_ID", "FILE", "PATH", "ADDR", "PLUGIN"]
                .iter()
                .any(|part| name.contains(part))
        };
        rank.variables.retain(|name, value| !is_private(name) && !value.contains('/'));
        for line in &mut rank.log_lines {
            line.file = None;
            line.text = redacted_line(&line.text);
        }
    }
}

/// Reduces a log line to what the diagnosis needs: the words that identify the message, a
/// watchdog's counts, and the name of an exception.
fn redacted_line(text: &str) -> String {
    static COUNTS: Pattern = Pattern::new(
        r"\[PG\ (ID\ \d+\ PG\ GUID\ )?\w+ | (SeqNum|OpType|NumelIn)=\w+ | dump\ signal | ast\ enqueued\ (NCCL\ )?work:\ -?\d+",
    );
    let name = text.split(':').next().and_then(|path| path.rsplit('.').next()).unwrap_or_default();
    match (Message::of(text), Kind::of(text)) {
        (Some(known), Kind::Timeout) => {
            let counts =
                COUNTS.regex().find_iter(text.as_bytes()).map(|count| &text[count.range()]);
            itertools::join(counts.chain([known.words]), " ")
        }
        (Some(known), _) => known.words.into(),
        (None, Kind::Cause) => format!("{name}: ..."),
        (None, Kind::Unexplained) => format!("{name}: CUDA error ..."),
        (None, _) => "(left out)".into(),
    }
}

/// udev can name a NIC after its MAC address or its GUID, as in `enx0c42a1b2c3d4`. Each such name
/// gets a number of the same length, in the same order, since `nvidia-smi` numbers NICs by name.
fn without_hardware_addresses(json: &[u8]) -> Vec<u8> {
    static NAME: Pattern = Pattern::new("((?:en|ib|wl|roce|iw|op)x) ([0-9a-f]{12,})");
    let found = NAME.regex().captures_iter(json);
    let addresses: BTreeSet<&[u8]> = found.map(|name| name.extract::<2>().1[1]).collect();
    let numbered = |name: &Captures<'_>| {
        let (_, [prefix, address]) = name.extract();
        let number = addresses.range(..address).count();
        [prefix, format!("{number:00$}", address.len()).as_bytes()].concat()
    };
    NAME.regex().replace_all(json, numbered).into()
}

fn scrub(value: &mut Value, field: &str) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(field, value)| scrub(value, field)),
        Value::Array(items) => items.iter_mut().for_each(|item| scrub(item, field)),
        Value::String(text) if SENTENCES.contains(&field) => {
            *text = redacted_sentence(text);
        }
        Value::String(_) => {
            if let Some((_, replacement)) = REMARKS.iter().find(|&&(name, _)| name == field) {
                *value = json!(replacement);
            }
        }
        _ => {}
    }
}

/// A sentence without what it quotes, and without any path outside the kernel's own trees.
fn redacted_sentence(sentence: &str) -> String {
    let mut words = sentence.to_owned();
    if let Some(start) = words.find('"') {
        let end = words.rfind('"').filter(|&end| end > start).map_or(words.len(), |end| end + 1);
        words.replace_range(start..end, "...");
    }
    let is_public = |word: &str| {
        ["/sys/", "/proc/", "/dev/nvidia", "/dev/kmsg"].iter().any(|tree| word.starts_with(tree))
    };
    let clause = |clause: &str| {
        let is_private = |word: &&str| word.contains('/') && !is_public(word);
        let kept: Vec<&str> = clause.split(' ').take_while(|word| !is_private(word)).collect();
        let kept = kept.join(" ");
        if kept == clause { kept } else { format!("{kept} ...").trim_start().into() }
    };
    itertools::join(words.split(": ").map(clause), ": ")
}

fn keep_file_name(path: &mut String) {
    if let Some(slash) = path.rfind('/') {
        path.drain(..=slash);
    }
}

/// Removes each `mark` from a text, together with what follows it. `tail` returns the part after a
/// mark that is kept.
fn without(text: &str, mark: &str, tail: fn(&str) -> Option<&str>) -> String {
    let mut pieces = text.split(mark);
    let first = pieces.next();
    first.into_iter().chain(pieces.filter_map(tail)).collect()
}

/// What follows the value of an XML attribute, in either kind of quotes.
fn after_value(rest: &str) -> Option<&str> {
    let open = rest.find(['"', '\''])?;
    Some(rest[open + 1..].split_once(&rest[open..=open])?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fields that the typed code above drops or shortens.
    const BY_TYPE: &str = "Host.name Gpu.uuid Gpu.serial Logged.line Cuda.visible_devices \
        Assignment.value Assignment.file TopologyFile.path TopologyFile.text NcclLibrary.path Absence.host Line.text \
        Cluster.name Line.file Rank.host Interface.address";
    /// The fields that only name a product, a version or a device.
    const HARMLESS: &str = "Origin.local_time Snapshot.format Origin.taken Host.kernel Host.driver Cpu.vendor Nvml.driver \
        Gpu.name Function.driver Function.model Function.iommu Nic.name Nic.interface Nic.slot Disk.name Row.name Row.description NcclConnection.via \
        Cluster.run Rank.nic Nccl.version Rank.version Rank.network Interface.name Timing.collective Timing.model";

    /// Whether a field's own schema admits any text.
    fn is_free_text(schema: &Value) -> bool {
        let is_string = schema["type"] == "string" || schema["type"][0] == "string";
        let is_bound = ["pattern", "enum", "const"].iter().any(|key| schema.get(key).is_some());
        let choices = schema["anyOf"].as_array().into_iter().flatten();
        is_string && !is_bound || choices.chain(schema.get("items")).any(is_free_text)
    }

    fn collect(owner: &str, schema: &Value, fields: &mut BTreeSet<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            if is_free_text(field) {
                fields.insert(format!("{owner}.{name}"));
            }
            collect(owner, field, fields);
        }
        for choice in ["anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten() {
            collect(owner, choice, fields);
        }
    }

    #[test]
    fn every_field_of_free_text_is_provided_for() {
        let (schema, mut fields) = (schemars::schema_for!(Snapshot).to_value(), BTreeSet::new());
        collect("Snapshot", &schema, &mut fields);
        for (name, record) in schema["$defs"].as_object().unwrap() {
            collect(name, record, &mut fields);
        }
        fields.retain(|field| {
            let name = field.split_once('.').unwrap().1;
            !SENTENCES.contains(&name) && REMARKS.iter().all(|remark| remark.0 != name)
        });
        let listed = BY_TYPE.split(' ').chain(HARMLESS.split(' ')).map(String::from);
        assert_eq!(fields, listed.collect());
    }

    #[test]
    fn a_sentence_keeps_its_cause() {
        let cases = [
            (
                "cannot read /home/ann b/sys/x: Permission denied",
                "cannot read ...: Permission denied",
            ),
            (
                "cannot read /sys/bus/pci: Permission denied",
                "cannot read /sys/bus/pci: Permission denied",
            ),
            ("the UUID is \"GPU-1\" in one and \"GPU-2\" elsewhere", "the UUID is ... elsewhere"),
        ];
        for (sentence, kept) in cases {
            assert_eq!(redacted_sentence(sentence), kept);
        }
    }
}
