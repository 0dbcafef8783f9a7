//! Reads a job's log as a stream, and keeps the few lines that matter with the ranks that wrote them.
//!
//! One pattern finds the lines that may matter, so that all others cost only its search. Nothing
//! here decides who is at fault.

mod benchmark;
mod ranks;
mod speakers;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use itertools::Itertools;
use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};

use self::benchmark::Benchmarks;
pub(super) use self::ranks::unite;
use self::speakers::Speaker;
use super::error_lines;
use crate::snapshot::logs::{kernel, nccl};
use crate::snapshot::{Kind, Line};
use crate::util::clean::{clean, unquoted};
use crate::util::pattern::Pattern;

/// More writers than this share one record. The largest jobs have about 100,000 ranks.
const MOST_SPEAKERS: usize = 1 << 18;

/// A job that prints this many lines without any error has survived the errors before them.
const QUIET_LINES: u64 = 200;

/// Only a job's log has these.
static SIGNS: Pattern = Pattern::new(
    r"NCCL\ (INFO|version\ \d) | \[\d+\]\ \S+\ NCCL\ WARN | \[rank\d+\]: | torch/distributed/ | is\ using\ nccl==
    | \[launch\.py:\d | \(\w+\ pid=\d+\) | slurmstepd: | srun:\ (error|Job) | nThread\ \d | \ busbw\x20",
);

/// Lines with a strange space in them are cleaned, and looked at again.
static MARKS: LazyLock<Regex> = LazyLock::new(|| {
    let facts = nccl::FACTS.iter().map(|words| words.replace(' ', r"\x20")).join("|");
    let source = format!(
        r"{} | {} | INFO\ ({facts}) | \ via\ [A-Z]+\d?[A-Z]*/ | \ set\ by\ environment | \ n[rR]anks\ \d
        | host\ +:\x20 | \(local_rank:\x20 | Xid\ \( | \xA0 | \xEF\xBF\xBD | &nbsp;",
        error_lines::marks(),
        benchmark::MARKS
    );
    let mut builder = RegexBuilder::new(&source);
    builder.unicode(false).ignore_whitespace(true).dfa_size_limit(16 << 20);
    builder.build().expect("the tests use every pattern")
});

/// Whether a text is, or holds, the log of a job or of nccl-tests.
pub(super) fn is_log(text: &[u8]) -> bool {
    SIGNS.regex().is_match(text)
}

#[derive(Default)]
pub(super) struct JobLog {
    is_job: bool,
    /// The number of the line that is being read, from 0.
    line: u64,
    voices: Vec<Voice>,
    by_speaker: HashMap<Speaker, usize>,
    /// The same by NCCL's `host:pid`, which spares most lines a look at their prefixes.
    by_process: HashMap<String, usize>,
    /// For each host, the distinct lines in which NCCL tells how it is set up, by what they tell.
    facts: BTreeMap<String, BTreeMap<String, String>>,
    /// The voices that have errors which the job may yet survive, and the line of the last error.
    unsettled: BTreeSet<usize>,
    last_error: u64,
    /// The entry of torchrun's summary that is being read.
    entry: Speaker,
    has_torchrun: bool,
    benchmarks: Benchmarks,
    /// The kernel's events, for a log that is too long for the other readers.
    pub(super) kernel_lines: String,
}

/// What one speaker has written.
#[derive(Default)]
struct Voice {
    speaker: Speaker,
    lines: Vec<Kept>,
    /// The size of its largest communicator, and its ranks in that.
    largest: (u32, BTreeSet<u32>),
    has_started: Option<bool>,
}

struct Kept {
    line: Line,
    kind: Kind,
    /// Whether a job can go on after it: Python may have caught it, or NCCL may try again.
    is_survivable: bool,
}

impl JobLog {
    /// Reads the next part of the log. That should end with a whole line.
    pub(super) fn feed(&mut self, text: &[u8]) {
        self.is_job = self.is_job || is_log(text);
        self.has_torchrun =
            self.has_torchrun || memmem::find(text, b"torch/distributed/").is_some();
        let lines_in = |part: &[u8]| memchr::memchr_iter(b'\n', part).count() as u64;
        let mut done = 0;
        while let Some(mark_end) = MARKS.shortest_match_at(text, done) {
            // A progress bar ends its lines with a carriage return, which editors do not count.
            let before = &text[done..mark_end - 1];
            let start = memchr::memrchr2(b'\n', b'\r', before).map_or(done, |at| done + at + 1);
            let end = memchr::memchr2(b'\n', b'\r', &text[mark_end..])
                .map_or(text.len(), |at| mark_end + at);
            self.line += lines_in(&text[done..start]);
            let raw = String::from_utf8_lossy(&text[start..end]);
            if is_dirty(&raw) || self.take_information(&raw).is_none() {
                let cleaned = if is_dirty(&raw) { clean(&raw) } else { Cow::Borrowed(&*raw) };
                cleaned.lines().for_each(|line| self.take(unquoted(line), &text[end..]));
            }
            self.line += lines_in(&text[start..end]);
            done = end;
        }
        self.line += lines_in(&text[done..]);
    }

    fn take(&mut self, line: &str, rest: &[u8]) {
        if self.take_information(line).is_some() || self.take_entry(line).is_some() {
            return;
        }
        if line.contains("Xid (") && kernel::is_event(line) && self.kernel_lines.len() < 1 << 20 {
            self.kernel_lines.extend([line, "\n"]);
        }
        if let Some((start, kind)) = error_lines::find(line) {
            let speaker = Speaker::of(line);
            let is_in_entry = line[start..].contains("exitcode ") && speaker.pid.is_some();
            let speaker = if is_in_entry {
                Speaker { pid: speaker.pid, ..std::mem::take(&mut self.entry) }
            } else {
                speaker
            };
            let voice = self.voice(speaker);
            // PyTorch puts its prefix only before an exception that nothing has caught.
            return self.keep(
                voice,
                &whole_message(&line[start..], rest),
                kind,
                line.contains("[rank"),
            );
        }
        let mut speaker = None;
        self.is_job |= self.benchmarks.take(line, &mut speaker) && speaker.is_some();
        if let Some(speaker) = speaker {
            // One process can drive several GPUs, so this ties no process to a rank.
            self.voice(Speaker { pid: None, ..speaker });
        }
    }

    /// Takes a line of NCCL at the level `INFO`. Most lines that get here are such, so it is quick.
    fn take_information(&mut self, line: &str) -> Option<()> {
        static LEVEL: LazyLock<memmem::Finder<'_>> =
            LazyLock::new(|| memmem::Finder::new("] NCCL INFO "));
        let at = LEVEL.find_iter(line.as_bytes()).last()?;
        let (head, text) = (&line[..at], &line[at + LEVEL.needle().len()..]);
        if text.contains(" NCCL WARN ") || text.contains("Error") {
            return None;
        }
        // The head ends with `host:pid:thread [device`.
        let (process, _thread) = head.rsplit_once(' ')?.0.rsplit_once(':')?;
        let (before, pid) = process.rsplit_once(':')?;
        let host =
            before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).next()?;
        let process = &process[before.len() - host.len()..];
        let voice = match self.by_process.get(process) {
            Some(&voice) => voice,
            None => {
                let own = Speaker {
                    host: Some(host.into()),
                    pid: Some(pid.parse().ok()?),
                    rank: None,
                    ..Speaker::of(head)
                };
                let voice = self.voice(own);
                self.by_process.extend(
                    (self.by_process.len() < MOST_SPEAKERS).then(|| (process.into(), voice)),
                );
                voice
            }
        };
        if let Some(channel) = text.strip_prefix("Channel ") {
            self.note_fact(host, channel.split_once(" via ")?.1, text);
        } else if nccl::FACTS.iter().any(|words| text.starts_with(words))
            || nccl::assignment(text).is_some()
        {
            self.note_fact(host, text, text);
        } else if let Some((rank, size)) = membership(text) {
            self.note_communicator(voice, rank, size, text);
        } else if let kind = Kind::of(text)
            && nccl::is_worth_keeping(kind)
        {
            self.keep(voice, text, kind, false);
        }
        Some(())
    }

    fn note_fact(&mut self, host: &str, key: &str, text: &str) {
        const MOST_OF_A_HOST: usize = 128;
        let is_known = |facts: &BTreeMap<String, String>| {
            facts.contains_key(key) || facts.len() == MOST_OF_A_HOST
        };
        if !self.facts.get(host).is_some_and(is_known)
            && self.facts.len() < MOST_SPEAKERS
            && text.len() < 4096
        {
            self.facts
                .entry(host.into())
                .or_default()
                .insert(key.into(), format!("NCCL INFO {text}\n"));
        }
    }

    fn note_communicator(&mut self, voice: usize, rank: u32, size: u32, text: &str) {
        let voice = &mut self.voices[voice];
        if size > voice.largest.0 {
            voice.largest = (size, BTreeSet::new());
        }
        if size == voice.largest.0 && voice.largest.1.len() < 2 {
            voice.largest.1.insert(rank);
        }
        if text.ends_with("Init START") {
            voice.has_started.get_or_insert(false);
        } else if text.contains("Init COMPLETE") {
            voice.has_started = Some(true);
            voice.survive(|kept| {
                matches!(kept.kind, Kind::Unknown | Kind::Peer)
                    || kept.line.text.contains("retrying")
            });
        } else if text.contains(" - Abort ") {
            self.last_error = self.line;
        }
    }

    /// torchrun's summary gives a failed process's host and rank on the lines before its status.
    fn take_entry(&mut self, line: &str) -> Option<()> {
        static HOST: Pattern = Pattern::new(r"(?:^|\ )host\ +:\ ([\w.-]+)$");
        static RANK: Pattern = Pattern::new(r"rank\ +:\ (\d+)\ \(local_rank");
        match HOST.group(line) {
            Some(host) => self.entry = Speaker { host: Some(host.into()), ..Speaker::of(line) },
            None => self.entry.rank = RANK.group(line)?.parse().ok(),
        }
        Some(())
    }

    fn voice(&mut self, speaker: Speaker) -> usize {
        let is_full = self.voices.len() >= MOST_SPEAKERS && !self.by_speaker.contains_key(&speaker);
        let speaker = if is_full { Speaker::default() } else { speaker };
        *self.by_speaker.entry(speaker).or_insert_with_key(|speaker| {
            self.voices.push(Voice { speaker: speaker.clone(), ..Voice::default() });
            self.voices.len() - 1
        })
    }

    /// Keeps the first few different lines of each kind, so that a flood of one hides no other.
    fn keep(&mut self, index: usize, text: &str, kind: Kind, is_uncaught: bool) {
        const MOST_OF_A_KIND: usize = 4;
        if kind.is_error() {
            self.settle();
            self.last_error = self.line;
        }
        let lines = &mut self.voices[index].lines;
        let alike = || lines.iter().filter(|kept| kept.kind == kind && !kept.line.survived);
        let letters =
            |text: &str| text.bytes().filter(u8::is_ascii_alphabetic).take(200).collect_vec();
        if alike().count() >= MOST_OF_A_KIND
            || alike().any(|kept| letters(&kept.line.text) == letters(text))
        {
            return;
        }
        let is_of_python =
            kind == Kind::Cause && crate::snapshot::logs::is_exception(text) && !is_uncaught;
        let is_survivable =
            is_of_python || matches!(kind, Kind::Peer | Kind::Unknown | Kind::Follows);
        lines.push(Kept {
            line: Line { number: Some(self.line + 1), ..Line::new(text) },
            kind,
            is_survivable,
        });
        self.unsettled.insert(index);
    }

    /// Notes that the job has survived its errors so far, if it has long gone on without another.
    fn settle(&mut self) {
        if self.is_job && self.line > self.last_error + QUIET_LINES {
            for voice in std::mem::take(&mut self.unsettled) {
                self.voices[voice].survive(|kept| kept.is_survivable);
            }
        }
    }
}

impl Voice {
    /// Marks some lines as survived, and keeps the first and the last of all such lines.
    fn survive(&mut self, has_survived: impl Fn(&Kept) -> bool) {
        self.lines.iter_mut().for_each(|kept| kept.line.survived |= has_survived(kept));
        self.lines.retain(|kept| !kept.line.survived || kept.kind <= Kind::Unknown);
        let survived = self.lines.iter().positions(|kept| kept.line.survived).collect_vec();
        for &index in survived.iter().skip(1).rev().skip(1) {
            self.lines.remove(index);
        }
    }
}

/// Whether a line may have colours, escapes, markup or strange spaces.
fn is_dirty(line: &str) -> bool {
    let bytes = line.as_bytes();
    !line.is_ascii()
        || memchr::memchr3(0x1b, b'\\', b'&', bytes).is_some()
        || memchr::memchr2(b'#', b'^', bytes).is_some()
        || ["</", "<br", "[0m"].iter().any(|mark| line.contains(mark))
}

/// `comm 0x1a2b rank 3 nranks 8 ...`.
fn membership(text: &str) -> Option<(u32, u32)> {
    let [rank, word, size] = text.split_once(" rank ")?.1.split(' ').next_array()?;
    word.eq_ignore_ascii_case("nranks").then_some((rank.parse().ok()?, size.parse().ok()?))
}

/// The driver breaks a long message into lines that each start with its name.
fn whole_message<'a>(line: &'a str, rest: &[u8]) -> Cow<'a, str> {
    let Some((_, first)) = line.split_once("NVRM: API") else { return line.into() };
    let rest = String::from_utf8_lossy(&rest[..rest.len().min(1000)]);
    let more =
        rest.trim_start().lines().map_while(|line| Some(line.split_once("NVRM: ")?.1.trim()));
    let parts =
        [first].into_iter().chain(more).take(5).take_while_inclusive(|part| !part.ends_with('.'));
    format!("NVRM: API{}", parts.format(" ")).into()
}
