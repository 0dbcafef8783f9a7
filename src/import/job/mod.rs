//! Reads a job's log as a stream. Keeps the few lines that matter, and which rank wrote each.
//!
//! Nothing here decides which rank is at fault.

mod benchmark;
mod content;
mod line_filter;
mod marks;
mod ranks;
mod writers;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use memchr::memmem;

use self::benchmark::Benchmarks;
use self::content::{Content, Info, Statement, without_info_of_another};
use self::marks::MarkedLine;
pub(super) use self::ranks::merge_logs;
use self::writers::Writer;

use crate::snapshot::logs::{kernel, nccl};
use crate::snapshot::{Kind, Line};

use crate::util::pattern::Pattern;

/// Writers beyond this limit share one record. The largest jobs have about 100,000 ranks.
const MOST_WRITERS: usize = 1 << 18;

/// If a job prints this many lines without an error, it has survived its earlier errors.
const QUIET_LINES: u64 = 200;

/// Text that appears only in a job's log.
static JOB_LOG_SIGNS: Pattern = Pattern::new(
    r"NCCL\ (INFO|version\ \d) | \[\d+\]\ \S+\ NCCL\ WARN | \[rank\d+\]: | torch/distributed/ | is\ using\ nccl==
    | \[launch\.py:\d | \(\w+\ pid=\d+\) | slurmstepd: | srun:\ (error|Job) | nThread\ \d | \ busbw\x20",
);

/// Whether a text is, or contains, the log of a job or of nccl-tests.
pub(super) fn is_log(text: &[u8]) -> bool {
    JOB_LOG_SIGNS.regex().is_match(text)
}

#[derive(Default)]
pub(super) struct JobLog {
    is_job: bool,
    /// The number of the line that is being read, from 0.
    line: u64,
    logs: Vec<WriterLog>,
    by_writer: HashMap<Writer, usize>,
    /// Indices into `logs` by NCCL's `host:pid`, so that most lines need no parsing of prefixes.
    by_process: HashMap<String, usize>,
    /// For each host, the distinct lines in which NCCL logs its setup. The inner key is the fact
    /// that the line states.
    facts: BTreeMap<String, BTreeMap<String, String>>,
    /// The indices of the logs with errors that the job may still survive, and the line number of
    /// the last error.
    unsettled: BTreeSet<usize>,
    last_error: u64,
    /// The process whose entry in torchrun's failure summary is being read.
    summary_entry: Writer,
    has_torchrun: bool,
    benchmarks: Benchmarks,
    /// The kernel's log lines about Xid errors, for a log that is too long for the other readers.
    pub(super) kernel_lines: String,
}

/// The lines and facts kept for one writer.
#[derive(Default)]
struct WriterLog {
    writer: Writer,
    lines: Vec<KeptLine>,
    /// The size of the writer's largest communicator, and its ranks in communicators of that size.
    largest_communicator: (u32, BTreeSet<u32>),
    has_started: Option<bool>,
}

struct KeptLine {
    line: Line,
    kind: Kind,
    /// Whether a job can continue after this line: Python may have caught the exception, or NCCL
    /// may retry.
    is_survivable: bool,
}

impl JobLog {
    /// Reads the next part of the log, which should end with a complete line.
    pub(super) fn feed(&mut self, text: &[u8]) {
        self.is_job = self.is_job || is_log(text);
        self.has_torchrun =
            self.has_torchrun || memmem::find(text, b"torch/distributed/").is_some();
        marks::search(text, |piece| {
            let first_line = self.line;
            for line in &piece.marked {
                self.line = first_line + line.number;
                self.take(line);
            }
            self.line = first_line + piece.newlines;
        });
    }

    fn take(&mut self, MarkedLine { text: line, content, rest, .. }: &MarkedLine<'_>) {
        if let Content::Info(info) = content {
            return self.take_info(line, info);
        }
        if self.take_summary_entry(line).is_some() {
            return;
        }
        let line = without_info_of_another(line);
        if line.contains("Xid (") && kernel::is_event(line) && self.kernel_lines.len() < 1 << 20 {
            self.kernel_lines.extend([line, "\n"]);
        }
        if let &Content::Error(start, kind) = content {
            let writer = Writer::of(line);
            let is_in_entry = line[start..].contains("exitcode ") && writer.pid.is_some();
            let writer = if is_in_entry {
                Writer { pid: writer.pid, ..std::mem::take(&mut self.summary_entry) }
            } else {
                writer
            };
            let index = self.log_index(writer);
            // PyTorch puts its `[rank` prefix only before an uncaught exception.
            return self.keep(
                index,
                &whole_message(&line[start..], rest),
                kind,
                line.contains("[rank"),
            );
        }
        let mut writer = None;
        self.is_job |= self.benchmarks.take(line, &mut writer) && writer.is_some();
        if let Some(writer) = writer {
            // One process can drive several GPUs, so do not link its PID to this rank.
            self.log_index(Writer { pid: None, ..writer });
        }
    }

    fn take_info(&mut self, line: &str, info: &Info) {
        let (process, host) = (&line[info.process.clone()], &line[info.host.clone()]);
        let index = match self.by_process.get(process) {
            Some(&index) => index,
            None => {
                let own = Writer {
                    host: Some(host.into()),
                    pid: Some(info.pid),
                    rank: None,
                    ..Writer::of(&line[..info.head_end])
                };
                let index = self.log_index(own);
                self.by_process.extend(
                    (self.by_process.len() < MOST_WRITERS).then(|| (process.into(), index)),
                );
                index
            }
        };
        let text = &line[info.text_start..];
        match info.statement {
            Statement::Fact(start) => self.note_fact(host, &line[start..], text),
            Statement::Membership { rank, size } => self.note_communicator(index, rank, size, text),
            Statement::Message(kind) if nccl::is_worth_keeping(kind) => {
                self.keep(index, text, kind, false);
            }
            Statement::Message(_) => {}
        }
    }

    fn note_fact(&mut self, host: &str, key: &str, text: &str) {
        const MAX_FACTS_PER_HOST: usize = 128;
        let is_known = |facts: &BTreeMap<String, String>| {
            facts.contains_key(key) || facts.len() == MAX_FACTS_PER_HOST
        };
        if !self.facts.get(host).is_some_and(is_known)
            && self.facts.len() < MOST_WRITERS
            && text.len() < 4096
        {
            self.facts
                .entry(host.into())
                .or_default()
                .insert(key.into(), format!("NCCL INFO {text}\n"));
        }
    }

    fn note_communicator(&mut self, index: usize, rank: u32, size: u32, text: &str) {
        let log = &mut self.logs[index];
        if size > log.largest_communicator.0 {
            log.largest_communicator = (size, BTreeSet::new());
        }
        if size == log.largest_communicator.0 && log.largest_communicator.1.len() < 2 {
            log.largest_communicator.1.insert(rank);
        }
        if text.ends_with("Init START") {
            log.has_started.get_or_insert(false);
        } else if text.contains("Init COMPLETE") {
            log.has_started = Some(true);
            log.mark_survived(|kept| {
                matches!(kept.kind, Kind::Unknown | Kind::Peer)
                    || kept.line.text.contains("retrying")
            });
        } else if text.contains(" - Abort ") {
            self.last_error = self.line;
        }
    }

    /// torchrun's summary gives a failed process's host and rank on the lines before its status.
    fn take_summary_entry(&mut self, line: &str) -> Option<()> {
        static HOST: Pattern = Pattern::new(r"(?:^|\ )host\ +:\ ([\w.-]+)$");
        static RANK: Pattern = Pattern::new(r"rank\ +:\ (\d+)\ \(local_rank");
        match HOST.group(line) {
            Some(host) => {
                self.summary_entry = Writer { host: Some(host.into()), ..Writer::of(line) }
            }
            None => self.summary_entry.rank = RANK.group(line)?.parse().ok(),
        }
        Some(())
    }

    fn log_index(&mut self, writer: Writer) -> usize {
        let is_full = self.logs.len() >= MOST_WRITERS && !self.by_writer.contains_key(&writer);
        let writer = if is_full { Writer::default() } else { writer };
        *self.by_writer.entry(writer).or_insert_with_key(|writer| {
            self.logs.push(WriterLog { writer: writer.clone(), ..WriterLog::default() });
            self.logs.len() - 1
        })
    }

    /// Keeps the first few different lines of each kind, so that many lines of one kind cannot
    /// crowd out the others.
    fn keep(&mut self, index: usize, text: &str, kind: Kind, is_uncaught: bool) {
        const MAX_LINES_PER_KIND: usize = 4;
        if kind.is_error() {
            self.settle();
            self.last_error = self.line;
        }
        let lines = &mut self.logs[index].lines;
        let alike = || lines.iter().filter(|kept| kept.kind == kind && !kept.line.survived);
        let letters =
            |text: &str| text.bytes().filter(u8::is_ascii_alphabetic).take(200).collect_vec();
        if alike().count() >= MAX_LINES_PER_KIND
            || alike().any(|kept| letters(&kept.line.text) == letters(text))
        {
            return;
        }
        let is_python_exception =
            kind == Kind::Cause && crate::snapshot::logs::is_exception(text) && !is_uncaught;
        let is_survivable =
            is_python_exception || matches!(kind, Kind::Peer | Kind::Unknown | Kind::Follows);
        lines.push(KeptLine {
            line: Line { number: Some(self.line + 1), ..Line::new(text) },
            kind,
            is_survivable,
        });
        self.unsettled.insert(index);
    }

    /// Marks the survivable errors so far as survived, if the job has printed more than
    /// `QUIET_LINES` lines since its last error.
    fn settle(&mut self) {
        if self.is_job && self.line > self.last_error + QUIET_LINES {
            for index in std::mem::take(&mut self.unsettled) {
                self.logs[index].mark_survived(|kept| kept.is_survivable);
            }
        }
    }
}

impl WriterLog {
    /// Marks the matching lines as survived. Of all survived lines, only the first and the last are
    /// kept.
    fn mark_survived(&mut self, has_survived: impl Fn(&KeptLine) -> bool) {
        self.lines.iter_mut().for_each(|kept| kept.line.survived |= has_survived(kept));
        self.lines.retain(|kept| !kept.line.survived || kept.kind <= Kind::Unknown);
        let survived = self.lines.iter().positions(|kept| kept.line.survived).collect_vec();
        for &index in survived.iter().skip(1).rev().skip(1) {
            self.lines.remove(index);
        }
    }
}

/// Joins the lines of the driver's `NVRM: API` message, each of which starts with `NVRM:`.
fn whole_message<'a>(line: &'a str, rest: &[u8]) -> Cow<'a, str> {
    let Some((_, first)) = line.split_once("NVRM: API") else { return line.into() };
    let rest = String::from_utf8_lossy(&rest[..rest.len().min(1000)]);
    let more =
        rest.trim_start().lines().map_while(|line| Some(line.split_once("NVRM: ")?.1.trim()));
    let parts =
        [first].into_iter().chain(more).take(5).take_while_inclusive(|part| !part.ends_with('.'));
    format!("NVRM: API{}", parts.format(" ")).into()
}
