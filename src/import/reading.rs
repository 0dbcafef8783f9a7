//! Gathers what some texts say about one machine, or about several hosts.

use std::collections::BTreeMap;
use std::mem;
use std::path::Path;

use itertools::Itertools;

use super::file::{self, Contents, title};
use super::job::{self, JobLog};
use super::readers::Scan;
use super::{ParseError, bug_report, fragments, hosts, merge, parts};
use crate::Error;
use crate::snapshot::{Cause, Fact, Message, Snapshot, Source};
use crate::util::clean::clean;
use crate::util::{files, words};

const FORMATS: &str = ". topo reads its own snapshots, a job's log, and the output of nccl-tests, \
    nvidia-smi (plain, -q, topo -m, topo -p2p, nvlink), lspci, lstopo --of xml, \
    NCCL_TOPO_DUMP_FILE, nvidia-bug-report.sh, dmesg, collect_env, p2pBandwidthLatencyTest, \
    nvbandwidth, simpleP2P and topologyQuery";

impl Snapshot {
    /// Reads the one machine that some files describe. Each file is a snapshot, a job's log, the
    /// kernel log, or output of `nvidia-smi`, `lspci`, hwloc, NCCL or `nvidia-bug-report.sh`. `-`
    /// is standard input. If a text has lines from several hosts, only the first host is read, and
    /// a check of the result never passes.
    pub fn import(paths: &[impl AsRef<Path>]) -> Result<Self, Error> {
        Reading::of_files(paths)?.machine()
    }

    /// Like [`Snapshot::import`], but reads a text, which may contain the output of several tools.
    ///
    /// ```
    /// use gpu_topo::{Label, Snapshot, Topology};
    ///
    /// let snapshot = Snapshot::import_text("> GPU0 X NV4\n> GPU1 NV4 X\n")?;
    /// let topology = Topology::new(&snapshot)?;
    /// let gpus = topology.gpus();
    /// assert_eq!(topology.label(&gpus[0], &gpus[1]), Some(Label::NvLink(4)));
    /// # Ok::<(), gpu_topo::Error>(())
    /// ```
    pub fn import_text(text: &str) -> Result<Self, Error> {
        let mut reading = Reading::default();
        reading.add(text, "the text")?;
        reading.machine()
    }
}

/// A host's name, and its machine or why it has none.
pub(crate) type NamedHost = (String, Result<Snapshot, Error>);

/// Each machine that some files describe. There is at least one.
pub(crate) fn machines(paths: &[impl AsRef<Path>]) -> Result<Vec<NamedHost>, Error> {
    let readings = Reading::of_files(paths)?.by_host().into_iter();
    Ok(readings.map(|(host, reading)| (host, reading.merged())).collect())
}

/// What one or more texts say.
#[derive(Default)]
pub(super) struct Reading {
    /// What the texts say about each host that they name. The other fields hold what has no host
    /// name.
    hosts: BTreeMap<String, Reading>,
    /// What to call the texts in a message.
    titles: Vec<String>,
    /// The host's name on the lines.
    name: Option<String>,
    /// A snapshot of topo's own.
    snapshot: Option<Snapshot>,
    parts: Vec<Snapshot>,
    /// Why a matrix that was found could not be read.
    damaged_matrix: Option<String>,
    /// Problems that the text shows without saying which device has them.
    fragments: Vec<String>,
    doubts: Vec<String>,
    warnings: Vec<String>,
}

impl Reading {
    fn of_files(paths: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut reading = Self::default();
        for path in paths {
            let Contents { bytes, job, damage } = file::read(path.as_ref())?;
            let title = title(path.as_ref());
            let (text, known) = (files::decode(&bytes), reading.parts.len());
            let result = if job.is_some() {
                reading.titles.push(title.clone());
                reading.add_scan(&text, &title, job)
            } else {
                reading.add(&text, &title)
            };
            // A node of a job may have printed nothing of interest, or nothing at all.
            if result.is_err()
                && paths.len() > 1
                && paths.iter().take(4).any(|path| file::is_job_log(path.as_ref()))
                && !Snapshot::is_in(&text)
            {
                reading.warnings.push(format!(
                    "{title} is ignored, because none of its lines is about a job or a machine"
                ));
                continue;
            }
            result?;
            let runs = reading.parts[known..].iter_mut().flat_map(|part| &mut part.runs);
            for line in runs.flat_map(|run| &mut run.ranks).flat_map(|rank| &mut rank.log_lines) {
                line.file = (paths.len() > 1).then(|| title.clone());
            }
            reading.doubts.extend(damage.map(|damage| format!("{title}: {damage}")));
        }
        Ok(reading)
    }

    /// Reads a text. Fails if the text contains nothing usable.
    pub(super) fn add(&mut self, text: &str, title: &str) -> Result<(), Error> {
        self.titles.push(title.into());
        if Snapshot::is_in(text) {
            return self.add_snapshot(text, title);
        }
        // A bug report describes one machine, even if its older logs use other host names.
        if bug_report::is_verbatim(text) {
            return self.add_text(text, title);
        }
        let cleaned = clean(text);
        let mut lines = hosts::split(&cleaned);
        let unnamed = lines.remove(&None);
        let mut named = Vec::new();
        for (host, text) in lines {
            let mut reading = Self { titles: vec![title.into()], ..Self::default() };
            let is_read = reading.add_text(&text, title).is_ok();
            let is_syslog = hosts::is_syslog(&text);
            named.extend(host.filter(|_| is_read).map(|host| (host, is_syslog, reading)));
        }
        // A job's log names hosts too, but it describes one run and must not be split.
        let is_a_machine = |part: &Snapshot| !part.origin.has(Source::ProgramLog);
        let machines = named.iter().filter(|(.., reading)| reading.parts.iter().any(is_a_machine));
        match machines.map(|&(host, is_syslog, _)| (host, is_syslog)).collect_vec()[..] {
            [] | [(_, false)] => self.add_text(text, title),
            [(host, true)] => self.hosts.entry(host.into()).or_default().add_text(text, title),
            _ => {
                for (host, _, reading) in named {
                    self.hosts.entry(host.into()).or_default().absorb(reading);
                }
                // The rest is usually a prompt and a command, in which there is nothing to read.
                let _ = self.add_text(&unnamed.unwrap_or_default(), title);
                Ok(())
            }
        }
    }

    fn absorb(&mut self, other: Self) {
        self.parts.extend(other.parts);
        self.fragments.extend(other.fragments);
        self.doubts.extend(other.doubts);
        self.damaged_matrix = self.damaged_matrix.take().or(other.damaged_matrix);
    }

    /// One reading for each host. If only one is named, all that was read is about it.
    fn by_host(mut self) -> Vec<(String, Self)> {
        let mut hosts = Vec::from_iter(mem::take(&mut self.hosts));
        for (host, reading) in &mut hosts {
            reading.titles.clone_from(&self.titles);
            reading.doubts.extend(self.doubts.clone());
            reading.name = Some(host.clone());
        }
        if hosts.len() == 1 {
            let (host, reading) = hosts.remove(0);
            self.absorb(reading);
            self.name = Some(host);
        }
        if hosts.is_empty() || !self.parts.is_empty() || self.snapshot.is_some() {
            hosts.push(("(no host name)".into(), self));
        }
        hosts
    }

    /// The first machine, with a warning if other hosts were left out.
    pub(super) fn machine(self) -> Result<Snapshot, Error> {
        let mut hosts = self.by_host();
        let names = words::some(hosts.iter().map(|(host, _)| host), 4);
        let mut machine = hosts.remove(0).1.merged()?;
        if !hosts.is_empty() {
            machine.leave_unread(format!(
                "the text is about {names}, and only the first host was \
                read; `topo check FILE` checks them all"
            ));
        }
        Ok(machine)
    }

    fn add_text(&mut self, text: &str, title: &str) -> Result<(), Error> {
        self.add_scan(text, title, None)
    }

    fn add_scan(&mut self, text: &str, title: &str, job: Option<JobLog>) -> Result<(), Error> {
        let Scan { parts, errors, rest } = Scan::of(text, job);
        let fragments = fragments::find(&rest, &parts);
        let describes_no_device = |part: &Snapshot| {
            !part.runs.iter().any(|run| Message::among(run.log_lines()).is_some())
                && part.gpus.known().is_none()
                && (part.origin.has(Source::Environment) || part.origin.has(Source::ProgramLog))
        };
        let has_flaws = !errors.is_empty() || !fragments.is_empty();
        if parts.is_empty() || has_flaws && parts.iter().all(describes_no_device) {
            let error = match errors.into_iter().map(|(_, error)| error).chain(fragments).next() {
                Some(error) => error,
                None if text.trim_start().starts_with('{') && !text.contains("GPU0") => {
                    return self.add_snapshot(text, title);
                }
                None => {
                    let mut error =
                        ParseError::unrecognised(text, "a machine in any format that topo reads");
                    error.cause += FORMATS;
                    error
                }
            };
            return Err(Error::BadSnapshot(format!("{title}, {error}")));
        }
        for (source, error) in errors {
            self.doubts.push(format!("{title}, {error}; that part is ignored"));
            if source == Source::SmiMatrix {
                self.damaged_matrix = Some(error.to_string());
            }
        }
        self.fragments.extend(fragments.into_iter().map(|fragment| fragment.cause));
        self.parts.extend(parts);
        Ok(())
    }

    fn add_snapshot(&mut self, text: &str, title: &str) -> Result<(), Error> {
        let snapshot = Snapshot::from_json(text)
            .map_err(|error| Error::BadSnapshot(format!("{title}: {error}")))?;
        match self.snapshot.replace(snapshot) {
            Some(_) => {
                Err(self.error("two snapshots cannot be merged; to compare them, use `topo diff`"))
            }
            None => Ok(()),
        }
    }

    /// Everything that was read, as one snapshot.
    fn merged(mut self) -> Result<Snapshot, Error> {
        if let Some(snapshot) = self.snapshot.take_if(|_| self.parts.is_empty()) {
            return Ok(snapshot);
        }
        let parts = self.snapshot.take().into_iter().chain(self.parts.drain(..)).collect();
        let mut machine =
            merge::merge(parts).ok_or_else(|| self.error("there is nothing to read"))?;
        machine.origin.doubts.append(&mut self.doubts);
        machine.warnings.append(&mut self.warnings);
        job::merge_logs(&mut machine.runs);
        if machine.host.name.is_not_collected() {
            machine.host.name = Fact::if_stated(self.name.take());
        }
        machine.origin.fragments.append(&mut self.fragments);
        if let Some(cause) = self.damaged_matrix.take() {
            machine.paste = Fact::unreadable(Cause::Error, cause);
        }
        for sentences in [&mut machine.warnings, &mut machine.origin.doubts] {
            abridge(sentences);
        }

        for id in machine.gpus.items().iter().filter_map(|gpu| gpu.function.get()) {
            machine.pci.entry(id).or_insert_with(parts::bare_gpu);
        }
        let is_quiet_log = machine.kernel_log.known().is_some_and(Vec::is_empty)
            && machine.origin.sources.items() == [Source::KernelLog];
        let has_failed_switch =
            machine.kernel_log.items().iter().any(|logged| logged.event().is_nvlink());
        if !machine.pci.values().any(|function| function.is_gpu())
            && !has_failed_switch
            && machine.runs.is_empty()
            && !is_quiet_log
        {
            return Err(self.error(without_gpus(&machine)));
        }
        if machine.gpus.items().is_empty() {
            machine.gpus = Fact::NotCollected;
        }
        machine.validate().map_err(|error| self.error(error))?;
        Ok(machine)
    }

    fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::BadSnapshot(format!("{}: {cause}", words::list(&self.titles)))
    }
}

/// Removes duplicate messages and limits their number. Two machines in one text can disagree on
/// every function.
fn abridge(sentences: &mut Vec<String>) {
    const MOST: usize = 12;
    *sentences = sentences.drain(..).unique().collect();
    if sentences.len() > MOST {
        let more = sentences.split_off(MOST - 1).len();
        sentences.push(format!("there are {more} more messages of this kind"));
    }
}

/// Explains why sources that were readable contain no GPU.
fn without_gpus(machine: &Snapshot) -> String {
    let sources =
        words::list(machine.origin.sources.items().iter().map(|source| source.to_string()));
    let unidentified = machine.pci.values().filter(|function| function.class.known().is_none());
    let is_nameless = machine.pci.values().all(|function| function.vendor.known().is_none());
    if let Some(doubt) = machine.origin.doubts.first() {
        format!("no NVIDIA GPU was found: {doubt}")
    } else if let Some(error) = machine.nvml.error() {
        format!("no GPU is named, because {}", error.reason)
    } else if is_nameless && unidentified.count() > 0 {
        format!("{sources} does not say which devices are GPUs; add the output of `lspci -nn`")
    } else if let Some(logged) = machine.kernel_log.items().first() {
        format!(
            "no NVIDIA GPU is named in {sources}, which has an error for the device {}; add the \
             output of `lspci -nn`",
            logged.function
        )
    } else {
        format!("no NVIDIA GPU is named in {sources}")
    }
}
