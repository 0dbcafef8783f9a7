//! Finds out which rank and host wrote a line.
//!
//! Each line tells only a part: PyTorch's prefix has the rank, NCCL's has the host and the process,
//! and a launcher's has a task or a node. Lines that have two parts tie those together.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use crate::util::pattern::Pattern;

/// What a line tells of its writer.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Speaker {
    pub(super) rank: Option<u32>,
    pub(super) host: Option<String>,
    pub(super) pid: Option<u32>,
    /// What srun, mpirun or pdsh put before the line: a task's number, or a name of its node.
    pub(super) label: Option<String>,
}

/// A name without a digit is far more often a word such as `Error` or `wandb`.
static LABEL: Pattern =
    Pattern::new(r"^ \ * (?: \[\d+,(\d+)\]<std | ( [\w.-]*\d[\w.-]* | localhost ) :\x20 )");

/// The ways in which a line names its writer, or the process that a launcher reports on. For each
/// part, the first pattern that has it counts.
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

impl Speaker {
    pub(super) fn of(line: &str) -> Self {
        // Slurm speaks for the whole job, from whichever node ran the batch script.
        if line.contains("slurmstepd") || line.contains("CANCELLED AT") {
            return Self::default();
        }
        let label =
            LABEL.regex().captures(line.as_bytes()).and_then(|found| found.get(1).or(found.get(2)));
        let mut speaker =
            Self { label: label.map(|label| line[label.range()].into()), ..Self::default() };
        for found in NAMES.iter().filter_map(|pattern| pattern.regex().captures(line.as_bytes())) {
            let part = |name: &str| found.name(name).map(|part| &line[part.range()]);
            let number = |name: &str| part(name)?.parse().ok();
            speaker.rank = speaker.rank.or(number("rank"));
            speaker.pid = speaker.pid.or(number("pid")).or(number("other_pid"));
            speaker.host = speaker.host.take().or(part("host").map(String::from));
        }
        speaker
    }

    /// The task that wrote it, if its label is a number.
    fn task(&self) -> Option<u32> {
        self.label.as_ref()?.parse().ok()
    }
}

/// Fills in what each speaker lacks from what the others have. `ranks_may_be_nested` says that a task
/// of srun or mpirun may be another launcher, so that its number is no rank.
pub(super) fn complete(speakers: &mut [Speaker], ranks_may_be_nested: bool) {
    // Where two ranks write at once, the end of one line is glued to the host's name in the next.
    let hosts = speakers
        .iter()
        .filter_map(|one| Some((one.pid?, one.host.clone()?)))
        .unique()
        .into_group_map();
    for speaker in speakers.iter_mut() {
        let known = speaker.pid.and_then(|pid| hosts.get(&pid)).map_or(&[][..], Vec::as_slice);
        let whole = speaker.host.as_ref().and_then(|own| {
            known.iter().filter(|host| own.ends_with(*host)).min_by_key(|host| host.len())
        });
        speaker.host = whole.cloned().or(speaker.host.take());
    }
    let tasks_are_ranks = !ranks_may_be_nested
        && speakers
            .iter()
            .all(|one| one.task().zip(one.rank).is_none_or(|(task, rank)| task == rank));

    fill(speakers, |one| one.label.clone(), |one| &mut one.host);
    fill(speakers, |one| one.pid, |one| &mut one.host);
    fill(speakers, |one| one.pid.map(|pid| (pid, one.host.clone())), |one| &mut one.rank);
    for speaker in speakers.iter_mut().filter(|_| tasks_are_ranks) {
        speaker.rank = speaker.rank.or(speaker.task());
    }
    fill(speakers, |one| one.rank, |one| &mut one.host);
    for speaker in speakers.iter_mut().filter(|one| one.host.is_none() && one.task().is_none()) {
        speaker.host = speaker.label.clone();
    }
}

/// Gives a part to the speakers that lack it, where all others with the same `key` agree on it.
fn fill<K: Ord, T: Clone + PartialEq>(
    speakers: &mut [Speaker],
    key: impl Fn(&Speaker) -> Option<K>,
    part: impl Fn(&mut Speaker) -> &mut Option<T>,
) {
    let mut agreed: BTreeMap<K, Option<T>> = BTreeMap::new();
    for speaker in speakers.iter_mut() {
        if let Some((key, value)) = key(speaker).zip(part(speaker).clone()) {
            agreed.entry(key).or_insert(Some(value.clone())).take_if(|known| *known != value);
        }
    }
    for speaker in speakers {
        let known = key(speaker).and_then(|key| agreed.get(&key)?.clone());
        let own = part(speaker);
        *own = own.take().or(known);
    }
}

/// Whether each of some ranks belongs to one process. If not, they are those of smaller groups.
pub(super) fn are_distinct<'a>(claims: impl Iterator<Item = (u32, &'a Speaker)>) -> bool {
    let mut owners = HashMap::new();
    claims
        .into_iter()
        .all(|(rank, speaker)| *owners.entry(rank).or_insert(speaker.pid) == speaker.pid)
}
