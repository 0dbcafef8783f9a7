//! Finds out which rank and host wrote a line.
//!
//! Each prefix identifies the writer only in part: PyTorch's has the rank, NCCL's has the host and
//! the PID, and a launcher's has a task or a node. A line with two of these parts shows that they
//! belong to the same writer.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use crate::util::pattern::Pattern;

/// What a log line shows about the process that wrote it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Writer {
    pub(super) rank: Option<u32>,
    pub(super) host: Option<String>,
    pub(super) pid: Option<u32>,
    /// The prefix that srun, mpirun or pdsh added to the line: a task number or a node name.
    pub(super) label: Option<String>,
}

/// Matches a launcher's prefix. A node name must contain a digit or be `localhost`, because other
/// prefixes are far more often words such as `Error` or `wandb`.
static LABEL: Pattern =
    Pattern::new(r"^ \ * (?: \[\d+,(\d+)\]<std | ( [\w.-]*\d[\w.-]* | localhost ) :\x20 )");

/// The formats in which a line names its writer, or the process that a launcher reports on. The
/// rank, host and PID are each taken from the first pattern that finds them.
static NAMES: [Pattern; 9] = [
    Pattern::new(r".* \[\w*rank(?<rank>\d+)\]"),
    Pattern::new(r"(?<host>[\w.-]+) : (?<pid>\d+) : \d+ \ \[\d+\]\x20"),
    Pattern::new(r"(?:\[|\)\ |\[PG\ \w+\ )Rank\ (?<rank>\d+)\]"),
    Pattern::new(r"\(\S+\ (?:\S+\ )?pid=(?<pid>\d+) | \((?:pid):\ (?<other_pid>\d+)\)"),
    Pattern::new(r"srun:\ error:\ (?<host>[\w.-]+):\ tasks?\x20"),
    Pattern::new(r"process\ rank\ (?<rank>\d+)\ with\ PID\ \d+\ on\ node\ (?<host>[\w.-]+)"),
    Pattern::new(r"(?<host>[\w.-]+):\ rank\ (?<rank>\d+)\ (?:died|exited)"),
    Pattern::new(r"(?<host>[\w.-]+):\ Test\ (?:NCCL|CUDA)\ failure"),
    Pattern::new(r"\.\.\ (?<host>[\w.-]+)\ pid\ (?<pid>\d+):\ Test"),
];

impl Writer {
    pub(super) fn of(line: &str) -> Self {
        // Slurm's messages are about the whole job, and come from whichever node ran the batch
        // script.
        if line.contains("slurmstepd") || line.contains("CANCELLED AT") {
            return Self::default();
        }
        let label =
            LABEL.regex().captures(line.as_bytes()).and_then(|found| found.get(1).or(found.get(2)));
        let mut writer =
            Self { label: label.map(|label| line[label.range()].into()), ..Self::default() };
        for found in NAMES.iter().filter_map(|pattern| pattern.regex().captures(line.as_bytes())) {
            let part = |name: &str| found.name(name).map(|part| &line[part.range()]);
            let number = |name: &str| part(name)?.parse().ok();
            writer.rank = writer.rank.or(number("rank"));
            writer.pid = writer.pid.or(number("pid")).or(number("other_pid"));
            writer.host = writer.host.take().or(part("host").map(String::from));
        }
        writer
    }

    /// The launcher's task number, if the label is a number.
    fn task(&self) -> Option<u32> {
        self.label.as_ref()?.parse().ok()
    }
}

/// Fills in each writer's missing host and rank from the other writers. `ranks_may_be_nested` means
/// that a task of srun or mpirun may itself be a launcher, so that its number is not a rank.
pub(super) fn complete(writers: &mut [Writer], ranks_may_be_nested: bool) {
    // When two ranks write at once, the end of one line can be stuck to the front of the host name
    // in the next. So use the shortest host name of the same PID that this name ends with.
    let hosts = writers
        .iter()
        .filter_map(|one| Some((one.pid?, one.host.clone()?)))
        .unique()
        .into_group_map();
    for writer in writers.iter_mut() {
        let known = writer.pid.and_then(|pid| hosts.get(&pid)).map_or(&[][..], Vec::as_slice);
        let whole = writer.host.as_ref().and_then(|own| {
            known.iter().filter(|host| own.ends_with(*host)).min_by_key(|host| host.len())
        });
        writer.host = whole.cloned().or(writer.host.take());
    }
    let tasks_are_ranks = !ranks_may_be_nested
        && writers
            .iter()
            .all(|one| one.task().zip(one.rank).is_none_or(|(task, rank)| task == rank));

    fill(writers, |one| one.label.clone(), |one| &mut one.host);
    fill(writers, |one| one.pid, |one| &mut one.host);
    fill(writers, |one| one.pid.map(|pid| (pid, one.host.clone())), |one| &mut one.rank);
    for writer in writers.iter_mut().filter(|_| tasks_are_ranks) {
        writer.rank = writer.rank.or(writer.task());
    }
    fill(writers, |one| one.rank, |one| &mut one.host);
    for writer in writers.iter_mut().filter(|one| one.host.is_none() && one.task().is_none()) {
        writer.host = writer.label.clone();
    }
}

/// Fills in a missing field, if all writers that have the field and the same `key` agree on it.
fn fill<K: Ord, T: Clone + PartialEq>(
    writers: &mut [Writer],
    key: impl Fn(&Writer) -> Option<K>,
    part: impl Fn(&mut Writer) -> &mut Option<T>,
) {
    let mut agreed: BTreeMap<K, Option<T>> = BTreeMap::new();
    for writer in writers.iter_mut() {
        if let Some((key, value)) = key(writer).zip(part(writer).clone()) {
            agreed.entry(key).or_insert(Some(value.clone())).take_if(|known| *known != value);
        }
    }
    for writer in writers {
        let known = key(writer).and_then(|key| agreed.get(&key)?.clone());
        let own = part(writer);
        *own = own.take().or(known);
    }
}

/// Whether each rank is claimed by only one process. If not, the numbers are ranks within smaller
/// groups, not within the whole job.
pub(super) fn are_distinct<'a>(claims: impl Iterator<Item = (u32, &'a Writer)>) -> bool {
    let mut owners = HashMap::new();
    claims.into_iter().all(|(rank, writer)| *owners.entry(rank).or_insert(writer.pid) == writer.pid)
}
