//! The table of readers. Each is handed the whole cleaned text, and finds its format in it.

use std::borrow::Cow;

use super::found::Found;
use super::job::JobLog;
use super::smi::p2p;
use super::xml::Dialect;
use super::{
    ParseError, bug_report, environment, hwloc, infer, log, lspci, matrix, measured, program_log,
    smi,
};
use crate::snapshot::topology_file;
use crate::snapshot::{Snapshot, Source};
use crate::util::clean::{clean, without_nul};

type Reader = fn(&str) -> Found;

/// Readers that remove their part from the text come first.
const READERS: [(Source, Reader); 18] = [
    (Source::BugReport, bug_report::read),
    (Source::Hwloc, |text| xml(hwloc::FORMAT, text, hwloc::read)),
    (Source::Nccl, |text| xml(topology_file::FORMAT, text, topology_file::read)),
    (Source::SmiQuery, |text| xml(smi::query_xml::FORMAT, text, smi::query_xml::read)),
    (Source::Lspci, |text| lspci::read(text).into()),
    (Source::KernelLog, |text| log::read(text).into()),
    (Source::SmiError, |text| smi::errors::read(text).into()),
    (Source::SmiQuery, |text| Found { parts: smi::query::read(text), ..Found::default() }),
    (Source::SmiTable, |text| smi::table::read(text).into()),
    (Source::SmiNvlink, |text| smi::nvlink::read(text).into()),
    (Source::SmiMatrix, matrices),
    (Source::SmiP2p, |text| with_gpus(text).and_then(|text| p2p::read(&text)).into()),
    (Source::Nvbandwidth, |text| measured::nvbandwidth::read(text).into()),
    (Source::P2pBandwidthLatencyTest, |text| measured::p2p_test::read(text).into()),
    (Source::SimpleP2p, |text| measured::simple_p2p::read(text).into()),
    (Source::TopologyQuery, |text| measured::topology_query::read(text).into()),
    (Source::Environment, |text| environment::read(text).into()),
    (Source::ProgramLog, |text| program_log::read(text).into()),
];

/// What all the readers made of a text.
#[derive(Default)]
pub(super) struct Scan<'a> {
    pub(super) parts: Vec<Snapshot>,
    pub(super) errors: Vec<(Source, ParseError)>,
    /// The cleaned text, without the parts that readers removed.
    pub(super) rest: Cow<'a, str>,
}

impl<'a> Scan<'a> {
    /// Runs every reader on a text. `job` is given for a log that is too long to keep in memory and
    /// was already read, and `text` is then the start of that log.
    pub(super) fn of(text: &'a str, job: Option<JobLog>) -> Self {
        let mut scan = Self { rest: text.into(), ..Self::default() };
        // An unmodified bug report is too large to clean as a whole, so it is read first.
        if bug_report::is_verbatim(text) {
            scan.apply(Source::BugReport, bug_report::read);
        }
        if let Cow::Owned(cleaned) = clean(&scan.rest) {
            scan.rest = cleaned.into();
        }
        READERS.into_iter().for_each(|(source, read)| scan.apply(source, read));
        // A job's log is read uncleaned, because cleaning changes its line numbers.
        let has_report = scan.parts.iter().any(|part| part.origin.has(Source::BugReport));
        let job = job.unwrap_or_else(|| {
            let mut job = JobLog::default();
            let log = without_nul(if has_report { &scan.rest } else { text });
            // Carriage returns count as line breaks only in a file that has no others.
            let log = if log.contains('\n') { log } else { log.replace('\r', "\n").into() };
            job.feed(log.as_bytes());
            job
        });
        scan.parts.extend(job.finish());
        scan
    }

    fn apply(&mut self, source: Source, read: Reader) {
        let Found { parts, error, taken } = read(&self.rest);
        self.parts.extend(parts);
        self.errors.extend(error.map(|error| (source, error)));
        if let Some((span, replacement)) = taken {
            self.rest =
                [&self.rest[..span.start], &replacement, &self.rest[span.end..]].concat().into();
        }
    }
}

/// Reads the first document, and leaves empty lines in its place.
fn xml(dialect: Dialect, text: &str, read: fn(&str) -> Result<Snapshot, ParseError>) -> Found {
    let Some(span) = dialect.find(text) else { return Found::default() };
    let mut part = match read(text) {
        Ok(part) => part,
        error => return error.into(),
    };
    if dialect.find(&text[span.end..]).is_some() {
        part.leave_unread(format!(
            "there is more than one {}, and only the first was read",
            dialect.name
        ));
    }
    let lines = memchr::memchr_iter(b'\n', text[span.clone()].as_bytes()).count();
    Found { taken: Some((span, "\n".repeat(lines))), ..Some(part).into() }
}

fn matrices(text: &str) -> Found {
    match with_gpus(text).map_or(Ok((Vec::new(), 0)), |text| matrix::read(&text)) {
        Ok((pastes, others)) => {
            let mut parts: Vec<Snapshot> = pastes.into_iter().map(infer::machine).collect();
            if others > 0 {
                parts[0].leave_unread(format!(
                    "the text holds {} matrices, and only the first was read",
                    others + 1
                ));
            }
            Found { parts, ..Found::default() }
        }
        Err(error) => Err(error).into(),
    }
}

/// The text prepared for splitting into words, or `None` if it names no GPU by number.
fn with_gpus(text: &str) -> Option<String> {
    let names_a_gpu = |start: usize| text.as_bytes().get(start + 3).is_some_and(u8::is_ascii_digit);
    memchr::memmem::find_iter(text.as_bytes(), "GPU")
        .any(names_a_gpu)
        .then(|| matrix::words::spaced(text))
}
