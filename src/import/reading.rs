//! Gathers what some texts say about one machine.

use std::path::Path;

use itertools::Itertools;

use super::file::{self, title};
use super::readers::Scan;
use super::{ParseError, fragments, merge, parts};
use crate::Error;
use crate::snapshot::{Cause, Fact, Message, Snapshot, Source};
use crate::util::{files, words};

const FORMATS: &str = ". topo reads its own snapshots, and the output of nvidia-smi (topo -m, topo -p2p, -q, nvlink), \
    lspci, lstopo --of xml, NCCL_TOPO_DUMP_FILE, nvidia-bug-report.sh, dmesg, collect_env, p2pBandwidthLatencyTest, \
    nvbandwidth, simpleP2P and topologyQuery";

impl Snapshot {
    /// The one machine that some files describe: a snapshot, or what `nvidia-smi`, `lspci`, hwloc,
    /// NCCL, the kernel's log or `nvidia-bug-report.sh` wrote. `-` is standard input.
    pub fn import(paths: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut reading = Reading::default();
        for path in paths {
            let (bytes, damage) = file::read(path.as_ref())?;
            let title = title(path.as_ref());
            reading.add(&files::decode(&bytes), &title)?;
            reading.doubts.extend(damage.map(|damage| format!("{title}: {damage}")));
        }
        reading.machine()
    }

    /// The same for a text, which may hold the output of several tools.
    ///
    /// ```
    /// use gpu_topo::{Label, Snapshot, Topology};
    ///
    /// let snapshot = Snapshot::import_text("> GPU0 X NV4\n> GPU1 NV4 X\n")?;
    /// let topology = Topology::new(&snapshot)?;
    /// assert_eq!(topology.label(&topology.gpus()[0], &topology.gpus()[1]), Some(Label::NvLink(4)));
    /// # Ok::<(), gpu_topo::Error>(())
    /// ```
    pub fn import_text(text: &str) -> Result<Self, Error> {
        let mut reading = Reading::default();
        reading.add(text, "the text")?;
        reading.machine()
    }
}

/// What one or more texts say about one machine.
#[derive(Default)]
pub(super) struct Reading {
    /// What to call the texts in a message.
    titles: Vec<String>,
    /// A snapshot of topo's own.
    snapshot: Option<Snapshot>,
    parts: Vec<Snapshot>,
    /// Why a matrix that was found could not be read.
    damaged_matrix: Option<String>,
    /// Trouble that was found without its owner.
    fragments: Vec<String>,
    doubts: Vec<String>,
}

impl Reading {
    /// It fails if the text holds nothing that can be used.
    pub(super) fn add(&mut self, text: &str, title: &str) -> Result<(), Error> {
        self.titles.push(title.into());
        if Snapshot::is_in(text) {
            return self.add_snapshot(text, title);
        }
        let Scan { parts, errors, rest } = Scan::of(text);
        let fragments = fragments::find(&rest, &parts);
        let tells_of_no_device = |part: &Snapshot| {
            !part.runs.iter().any(|run| Message::among(run.said()).is_some())
                && part.gpus.known().is_none()
                && (part.origin.has(Source::Environment) || part.origin.has(Source::ProgramLog))
        };
        let has_flaws = !errors.is_empty() || !fragments.is_empty();
        if parts.is_empty() || has_flaws && parts.iter().all(tells_of_no_device) {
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
            self.doubts.push(format!("{title}, {error}; that part is left out"));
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
            Some(_) => Err(self.error("two snapshots cannot be merged; `topo diff` compares them")),
            None => Ok(()),
        }
    }

    /// Everything that was read, as one snapshot.
    pub(super) fn machine(mut self) -> Result<Snapshot, Error> {
        if let Some(snapshot) = self.snapshot.take_if(|_| self.parts.is_empty()) {
            return Ok(snapshot);
        }
        let parts = self.snapshot.take().into_iter().chain(self.parts.drain(..)).collect();
        let mut machine =
            merge::merge(parts).ok_or_else(|| self.error("there is nothing to read"))?;
        machine.origin.doubts.append(&mut self.doubts);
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
        if !machine.pci.values().any(|function| function.is_gpu())
            && machine.runs.is_empty()
            && !is_quiet_log
        {
            return Err(self.error(without_gpus(&machine)));
        }
        let names_only_trouble = |source: &Source| {
            matches!(source, Source::SmiError | Source::KernelLog | Source::ProgramLog)
        };
        if machine.origin.sources.known().is_some_and(|all| all.iter().all(names_only_trouble))
            && !machine.pci.is_empty()
        {
            let warning =
                "only GPUs with errors are named, so nvidia-smi may number them differently";
            machine.warnings.push(warning.into());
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

/// Two machines in one text can disagree on every function.
fn abridge(sentences: &mut Vec<String>) {
    const MOST: usize = 12;
    *sentences = sentences.drain(..).unique().collect();
    if sentences.len() > MOST {
        let more = sentences.split_off(MOST - 1).len();
        sentences.push(format!("there are {more} more like these"));
    }
}

/// Why sources that could be read make no machine.
fn without_gpus(machine: &Snapshot) -> String {
    let sources =
        words::list(machine.origin.sources.items().iter().map(|source| source.in_words()));
    let unidentified = machine.pci.values().filter(|function| function.class.known().is_none());
    let is_nameless = machine.pci.values().all(|function| function.vendor.known().is_none());
    if let Some(doubt) = machine.origin.doubts.first() {
        format!("no NVIDIA GPU was found: {doubt}")
    } else if let Some(error) = machine.nvml.error() {
        format!("no GPU is named, since {}", error.reason)
    } else if is_nameless && unidentified.count() > 0 {
        format!("{sources} does not say which devices are GPUs; add the output of `lspci -nn`")
    } else if let Some(logged) = machine.kernel_log.items().first() {
        format!(
            "no NVIDIA GPU is named in {sources}, which has an error of {}; add the output of `lspci -nn`",
            logged.function
        )
    } else {
        format!("no NVIDIA GPU is named in {sources}")
    }
}
