//! What a finding is made of.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::pair::common_gpu;
use super::{Code, Pair};
use crate::answers::nccl::VLLM_FLAG;
use crate::snapshot::{BusId, FunctionId, Rank};
use crate::topology::Device;
use derive_more::Display;

/// How much a finding matters. A more serious severity compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[non_exhaustive]
#[display(rename_all = "kebab-case")]
pub enum Severity {
    /// It limits what could be checked.
    Note,
    /// It costs speed, or is a known cause of faults.
    Warning,
    /// Something was seen to be broken.
    Fault,
}

/// One cause, with everything that it concerns.
#[derive(Clone, Debug)]
pub struct Finding {
    pub(crate) code: Code,
    pub(crate) severity: Severity,
    pub(crate) likely_cause: bool,
    pub(crate) summary: String,
    pub(crate) devices: BTreeSet<FunctionId>,
    /// Those devices in few words, such as `GPU0-3 and mlx5_0`.
    pub(crate) concerns: String,
    /// Those devices that have names, so that `--allow` can match them by name.
    pub(crate) named: Vec<Device>,
    /// The hosts and the ranks at fault, where a source has several.
    pub(crate) hosts: BTreeSet<String>,
    pub(crate) ranks: BTreeSet<u32>,
    /// The PCIe ports at which the problem is.
    pub(crate) ports: BTreeSet<FunctionId>,
    /// Ordered pairs: accessor, then owner.
    pub(crate) pairs: BTreeSet<(FunctionId, FunctionId)>,
    /// The GPUs whose route to host memory it concerns.
    pub(crate) to_host: BTreeSet<FunctionId>,
    pub(crate) evidence: Vec<String>,
    pub(crate) advice: Vec<Fix>,
    /// Whether a job can avoid the problem by turning off NCCL's peer access.
    pub(super) avoidable: bool,
    /// The one GPU that a job can leave out to avoid the problem.
    pub(crate) leave_out: Option<FunctionId>,
}

/// Something to do, with what it costs.
#[derive(Clone, Debug)]
pub struct Fix {
    pub(crate) remedy: Remedy,
    pub(crate) text: String,
    /// A command for the user to type. It contains only our own text and addresses, and topo never
    /// runs it.
    pub(crate) command: Option<String>,
}

/// The kinds of advice, in the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Remedy {
    /// A step that must come before the fix, because the fix would erase the evidence.
    First,
    Lasting,
    /// Works at once, and may not survive a reboot.
    Now,
    /// Like `Now`, but it needs so much care that only `--verbose` shows it.
    NowWithCare,
    /// Avoids the fault without repairing it.
    Workaround,
    /// Where to look for a cause that was not found.
    Suspect,
    /// A way to learn more.
    Next,
}

impl Finding {
    pub(super) fn new(code: Code, summary: impl Into<String>) -> Self {
        Self {
            code,
            severity: code.rule().severity,
            likely_cause: false,
            summary: summary.into(),
            devices: BTreeSet::new(),
            concerns: String::new(),
            named: Vec::new(),
            hosts: BTreeSet::new(),
            ranks: BTreeSet::new(),
            ports: BTreeSet::new(),
            pairs: BTreeSet::new(),
            to_host: BTreeSet::new(),
            evidence: Vec::new(),
            advice: Vec::new(),
            avoidable: false,
            leave_out: None,
        }
    }

    /// Its stable name, such as `acs-redirect`. Later releases may add more.
    pub fn code(&self) -> &'static str {
        self.code.name()
    }

    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// One sentence for people.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// Whether it is a likely cause of the failures that were seen.
    pub fn is_likely_cause(&self) -> bool {
        self.likely_cause
    }

    /// The GPUs and NICs that it concerns.
    pub fn devices(&self) -> impl Iterator<Item = BusId> {
        self.devices.iter().filter_map(|id| id.address())
    }

    /// The names of the hosts at fault, if a job's log shows them.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.hosts.iter().map(String::as_str)
    }

    /// The ranks at fault in a run of NCCL, without those that only waited for them.
    pub fn ranks(&self) -> impl Iterator<Item = u32> {
        self.ranks.iter().copied()
    }

    /// The evidence for it, in sentences.
    pub fn evidence(&self) -> &[String] {
        &self.evidence
    }

    /// What to do about it. Any step that must precede the fix comes first, followed by the lasting
    /// fix and then the other advice.
    pub fn advice(&self) -> &[Fix] {
        &self.advice
    }

    pub(super) fn precedence(&self) -> impl Ord + use<> {
        (Reverse(self.severity), !self.likely_cause, self.code)
    }

    pub(super) fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub(super) fn on<'a>(mut self, devices: impl IntoIterator<Item = &'a Device>) -> Self {
        self.devices.extend(devices.into_iter().map(|device| device.id));
        self
    }

    pub(super) fn on_pairs<'a>(mut self, pairs: impl IntoIterator<Item = &'a Pair>) -> Self {
        self.pairs.extend(pairs.into_iter().map(Pair::ids));
        self.devices.extend(self.pairs.iter().flat_map(|&(from, to)| [from, to]));
        self
    }

    /// Like `on_pairs`, for pairs that fail. If one GPU is in all of them, only that GPU is blamed.
    pub(super) fn on_failing<'a>(mut self, pairs: impl IntoIterator<Item = &'a Pair>) -> Self {
        let pairs = Vec::from_iter(pairs);
        let Some(gpu) = common_gpu(pairs.iter().copied()) else { return self.on_pairs(pairs) };
        self.pairs.extend(pairs.into_iter().map(Pair::ids));
        self.devices.insert(gpu.id);
        Self { leave_out: Some(gpu.id), ..self }
    }

    /// Replaces the finding's devices with those at fault, so that their partners are not named.
    pub(super) fn blaming(self, ids: impl IntoIterator<Item = FunctionId>) -> Self {
        Self { devices: ids.into_iter().collect(), ..self }
    }

    pub(super) fn blaming_ranks(mut self, ranks: &[&Rank]) -> Self {
        self.ranks.extend(ranks.iter().filter_map(|rank| rank.number));
        self.hosts.extend(ranks.iter().filter_map(|rank| rank.host.clone()));
        self
    }

    pub(super) fn at(mut self, ports: impl IntoIterator<Item = FunctionId>) -> Self {
        self.ports.extend(ports);
        self
    }

    pub(super) fn because(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub(super) fn advise(mut self, remedy: Remedy, text: impl Into<String>) -> Self {
        self.advice.push(Fix { remedy, text: text.into(), command: None });
        self
    }

    /// Adds a command to the latest advice.
    pub(super) fn run(mut self, command: impl Into<String>) -> Self {
        if let Some(advice) = self.advice.last_mut() {
            advice.command = Some(command.into());
        }
        self
    }

    /// Adds a command that sets NCCL variables to the latest advice. If `breaks_vllm`, it also
    /// names the flag for vLLM's own all-reduce, which ignores those variables.
    pub(super) fn run_in_job(self, command: String, breaks_vllm: bool) -> Self {
        self.run(if breaks_vllm {
            format!("{command}  # also start vLLM with {VLLM_FLAG}")
        } else {
            command
        })
    }

    /// Adds the step of saving the driver's log, for a fix that restarts the driver or the machine.
    pub(super) fn save_the_log_first(self) -> Self {
        self.advise(Remedy::First, "Save the driver's log, because a reboot erases it:")
            .run("sudo nvidia-bug-report.sh")
    }

    pub(super) fn or_avoid_peer_access(self) -> Self {
        Self { avoidable: true, ..self }
    }
}

impl Fix {
    /// Its stable kind: `lasting`, `now`, `workaround` or `next`. Later releases may add more.
    pub fn kind(&self) -> &'static str {
        self.remedy.name()
    }

    /// Sentences for people.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The command to type, or the kernel boot option, if the text refers to one.
    pub fn command(&self) -> Option<&str> {
        self.command.as_deref()
    }
}

impl Remedy {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Now | Self::NowWithCare => "now",
            Self::Lasting => "lasting",
            Self::Workaround => "workaround",
            Self::First | Self::Suspect | Self::Next => "next",
        }
    }
}
