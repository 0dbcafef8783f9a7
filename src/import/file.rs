//! Gets the bytes of a file or of standard input, unpacked if they are gzip.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::bug_report;
use super::job::{self, JobLog};
use super::readers::Scan;
use crate::Error;
use crate::snapshot::{Snapshot, Source};
use crate::util::files;

/// A job's log that is longer than this is read as a stream, in parts of this size.
const PART: u64 = 4 << 20;

/// The largest log, in bytes. Reading that takes about a minute.
const LOG_LIMIT: u64 = 16 << 30;

/// What was read of a file.
pub(super) struct Contents {
    /// All of it, or the start of a long log.
    pub(super) bytes: Vec<u8>,
    /// The result of reading all of a long log.
    pub(super) job: Option<JobLog>,
    /// A message for the user, if only the start of the file could be read.
    pub(super) damage: Option<String>,
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// What to call a file in a message.
pub(crate) fn title(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// Whether a file starts like a job's log, and has neither a description of a machine nor benchmark
/// timings.
pub(crate) fn is_job_log(path: &Path) -> bool {
    let mut start = Vec::new();
    if !path.is_file()
        || Input::open(path).and_then(|mut input| input.read(1 << 20, &mut start)).is_err()
    {
        return false;
    }
    let text = files::decode(&start);
    let is_of_a_job = |part: &Snapshot| {
        (part.origin.has(Source::ProgramLog) || part.origin.has(Source::SmiTable))
            && part.runs.iter().all(|run| run.timings.is_empty())
    };
    job::is_log(text.as_bytes())
        && !Snapshot::is_in(&text)
        && Scan::of(&text, None).parts.iter().all(is_of_a_job)
}

pub(super) fn read(path: &Path) -> Result<Contents, Error> {
    Input::open(path)
        .and_then(Input::contents)
        .map_err(|source| Error::Read { path: title(path).into(), source })
}

struct Input {
    source: Box<dyn Read>,
    is_gzip: bool,
    /// Whether the gzip data is cut off. The data before the cut is still valid.
    is_cut: bool,
}

impl Input {
    fn open(path: &Path) -> io::Result<Self> {
        let mut source: Box<dyn Read> = if is_stdin(path) {
            Box::new(io::stdin().lock())
        } else {
            let file = File::open(path)?;
            within_the_limit_of_logs(file.metadata()?.len())?;
            Box::new(file)
        };
        let mut magic = Vec::new();
        source.by_ref().take(2).read_to_end(&mut magic)?;
        let is_gzip = magic == [0x1f, 0x8b];
        let whole = io::Cursor::new(magic).chain(source);
        let source: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        Ok(Self { source, is_gzip, is_cut: false })
    }

    /// Appends at most `most` bytes, and returns whether more may follow.
    fn read(&mut self, most: u64, bytes: &mut Vec<u8>) -> io::Result<bool> {
        match self.source.by_ref().take(most).read_to_end(bytes) {
            Ok(count) => Ok(count as u64 == most),
            Err(error)
                if self.is_gzip
                    && error.kind() == io::ErrorKind::UnexpectedEof
                    && !bytes.is_empty() =>
            {
                self.is_cut = true;
                bytes.truncate(whole_lines(bytes));
                Ok(false)
            }
            Err(error) if self.is_gzip => {
                Err(io::Error::other(format!("the gzip data is damaged: {error}")))
            }
            Err(error) => Err(error),
        }
    }

    fn contents(mut self) -> io::Result<Contents> {
        let (mut bytes, mut job, mut damage) = (Vec::new(), None, None);
        if self.read(PART, &mut bytes)? {
            let is_report = bug_report::starts(&bytes);
            let may_be_log = !is_report
                && bytes.contains(&b'\n')
                && !bytes.contains(&0)
                && !Snapshot::is_in(&files::decode(&bytes));
            let is_log = may_be_log && job::is_log(&bytes);
            let is_too_long = !is_log && self.read(files::LIMIT + 1 - PART, &mut bytes)?;
            if is_log || is_too_long && may_be_log && job::is_log(&bytes) {
                job = Some(self.stream(&mut bytes)?);
            } else if let Err(error) = files::within_limit(bytes.len() as u64) {
                // Keep the start of an oversized bug report. A machine that floods its log has a
                // problem, and the start of the report shows what it is.
                damage = Some(if is_report { error.to_string() } else { return Err(error) });
                bytes.truncate(whole_lines(&bytes));
            }
        }
        let damage = damage.or(self.is_cut.then(|| "the gzip file is cut off".into()));
        Ok(Contents {
            bytes,
            job,
            damage: damage.map(|damage| format!("{damage}, so only its start was read")),
        })
    }

    /// Reads the rest of a log in parts. Afterwards `bytes` holds the start of the log, followed by
    /// the log's kernel lines.
    fn stream(&mut self, bytes: &mut Vec<u8>) -> io::Result<JobLog> {
        let (mut job, mut total) = (JobLog::default(), bytes.len() as u64);
        let mut part = bytes.split_off(whole_lines(bytes));
        job.feed(bytes);
        bytes.truncate(whole_lines(&bytes[..bytes.len().min(PART as usize)]));
        bytes.shrink_to_fit();
        while self.read(PART, &mut part)? {
            total += PART;
            within_the_limit_of_logs(total)?;
            let end = Some(whole_lines(&part)).filter(|&end| end > 0).unwrap_or(part.len());
            job.feed(&part[..end]);
            part.drain(..end);
        }
        job.feed(&part);
        bytes.extend(job.kernel_lines.as_bytes());
        Ok(job)
    }
}

/// The length of `bytes` up to the end of its last complete line.
fn whole_lines(bytes: &[u8]) -> usize {
    memchr::memrchr2(b'\n', b'\r', bytes).map_or(0, |end| end + 1)
}

fn within_the_limit_of_logs(size: u64) -> io::Result<()> {
    if size > LOG_LIMIT {
        let gib = LOG_LIMIT >> 30;
        return Err(io::Error::other(format!(
            "it is larger than the limit of {gib} GiB for a job's log, and 64 MiB for any other \
             file"
        )));
    }
    Ok(())
}
