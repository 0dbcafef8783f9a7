//! Compares each pair's label with CUDA's claim and the live test's result, and finds the causes of
//! failures.

mod answer;
mod bus_rate;
mod causes;
mod finding;
pub(crate) mod job;
mod nccl_run;
mod pair;
mod policy;
mod results;
pub(crate) mod rules;
mod self_test;
mod sharing;
pub(crate) mod summary;
mod symptom;
mod workaround;

use std::sync::Arc;

pub(crate) use answer::{Checked, DeviceLinks, NotChecked, taken};
pub(crate) use bus_rate::BusRate;
pub(crate) use finding::Remedy;
pub use finding::{Finding, Fix, Severity};
pub use pair::Pair;
pub(crate) use pair::describe_pairs;
pub(crate) use policy::{Allowance, Policy};
pub use policy::{Expectation, Standing};
pub(crate) use results::Results;
pub use results::Verdict;
pub(crate) use rules::Code;
pub(crate) use self_test::SelfTest;

pub(crate) use sharing::Share;
pub(crate) use workaround::NcclForecast;

use crate::answers::Unknown;
use crate::answers::nccl::NcclTest;
use crate::snapshot::{Fact, Skip, SoakTime};
use crate::topology::{Device, Topology};
use crate::util::words;

/// What `topo check` reports. It is a pure function of the snapshot.
///
/// ```
/// use gpu_topo::{Report, Snapshot, Topology};
///
/// let snapshot = Snapshot::example("seven-gpu-acs")?;
/// let report = Report::new(&Topology::new(&snapshot)?);
/// let cause = report.findings().iter().find(|finding| finding.is_likely_cause()).unwrap();
/// assert_eq!((cause.code(), report.pairs_of(cause).count()), ("acs-redirect", 18));
/// assert!(cause.evidence()[0].contains("control word"));
/// let mut commands = cause.advice().iter().filter_map(|fix| fix.command());
/// assert!(commands.any(|line| line.contains("setpci")));
/// # Ok::<(), gpu_topo::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) host: Option<String>,
    pub(crate) taken: Option<String>,
    pub(crate) driver: Option<String>,
    pub(crate) self_tests: Vec<SelfTest>,
    pairs: Vec<Pair>,
    findings: Vec<Finding>,
    /// The transfers that were run together.
    pub(crate) shares: Vec<Share>,
    /// Whether the live test was asked for.
    pub(crate) live: bool,
    pub(crate) soak: Option<SoakTime>,
    pub(crate) nccl: NcclForecast,
    /// The runs of the real NCCL. `nccl_passed` has the sentences about the run that passed.
    pub(crate) nccl_test: Fact<NcclTest>,
    pub(crate) nccl_passed: Vec<String>,
    pub(crate) rates: Vec<BusRate>,

    /// The numbers of the GPUs that were not selected for the check.
    left_out: Vec<usize>,
    pub(crate) modelled: bool,
    /// A summary of the job, if the source contains a job's log.
    pub(crate) job: Option<job::Overview>,
    /// The usual causes of a hanging job, where the source has too little information to find one.
    pub(crate) suspect: Option<String>,
    /// What the check could not find out.
    pub(crate) unknowns: Vec<Unknown>,
}

impl Report {
    /// Works out the verdicts and the findings. With more than 768 GPUs, or more than 2,048 GPUs
    /// and NICs together, the report is empty and not complete.
    pub fn new(topology: &Topology<'_>) -> Self {
        Self::expecting(topology, &Expectation::default())
    }

    /// Like [`Report::new`], but also compares the machine with what it is expected to have.
    pub fn expecting(topology: &Topology<'_>, expected: &Expectation) -> Self {
        let too_large = topology.ensure_pairs_fit().err();
        let gpus: Vec<Arc<Device>> = topology
            .selected_gpus()
            .filter(|_| too_large.is_none())
            .cloned()
            .map(Arc::new)
            .collect();
        let pairs = gpus.iter().flat_map(|from| gpus.iter().map(move |to| (from, to)));
        let pairs = pairs.filter(|(from, to)| from.number != to.number);
        let left_out = topology.gpus().iter().filter(|gpu| !topology.is_selected(gpu));
        let origin = &topology.snapshot.origin;
        let log = job::Log::of(topology.snapshot);
        let mut report = Self {
            host: topology.snapshot.host.name.known().cloned(),
            taken: origin.taken.known().or(origin.local_time.as_ref()).cloned(),
            driver: topology.driver_version().map(String::from),
            self_tests: gpus.iter().map(|gpu| SelfTest::new(topology, gpu)).collect(),
            pairs: pairs.map(|(from, to)| Pair::new(topology, from, to)).collect(),
            findings: Vec::new(),
            shares: Vec::new(),
            nccl: NcclForecast::default(),
            nccl_test: NcclTest::of(topology),
            nccl_passed: Vec::new(),
            rates: Vec::new(),
            unknowns: Vec::new(),
            suspect: None,
            live: topology.snapshot.live.known().is_some(),

            left_out: left_out.map(|gpu| gpu.number).collect(),
            modelled: topology.snapshot.modelled,
            job: log.as_ref().map(|log| job::Overview::of(log, topology.snapshot)),
            soak: topology.snapshot.live.known().and_then(|live| live.soak),
        };
        if let Some(error) = too_large {
            report.unknowns.push(Unknown::gap("size", error.to_string()));
            return report;
        }
        report.shares = sharing::shares(topology, &report);
        report.nccl = NcclForecast::new(topology);
        report.rates = BusRate::all(topology);
        report.nccl_passed = nccl_run::sentences(topology, &report.nccl_test);
        report.unknowns = summary::gaps(topology, &report);

        let case = rules::Case { topology, report: &report, expected, log };
        let (mut findings, doubts) = rules::judge(&case);
        causes::attribute(&case, &mut findings);
        findings.sort_by_key(Finding::precedence);
        let suspect = causes::usual_suspect(&case, &findings);
        report.findings = findings.into_iter().map(|finding| completed(&case, finding)).collect();
        report.unknowns.extend(summary::no_gpu(topology, &report));
        report.unknowns.extend(doubts);
        report.suspect = suspect;
        report
    }

    /// Every ordered pair of the checked GPUs.
    pub fn pairs(&self) -> &[Pair] {
        &self.pairs
    }

    /// Faults first, then their likely causes, then the other warnings and the notes.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The pairs that one of its findings concerns.
    pub fn pairs_of<'a>(&'a self, finding: &'a Finding) -> impl Iterator<Item = &'a Pair> {
        self.pairs.iter().filter(|pair| finding.pairs.contains(&pair.ids()))
    }

    /// The measured GB/s between a GPU and host memory, in the slower direction.
    ///
    /// ```
    /// use gpu_topo::{Report, Snapshot, Topology};
    ///
    /// let snapshot = Snapshot::example("one-h200")?;
    /// let topology = Topology::new(&snapshot)?;
    /// assert!(Report::new(&topology).host_gb_per_s(&topology.gpus()[0]) > Some(50.0));
    /// # Ok::<(), gpu_topo::Error>(())
    /// ```
    pub fn host_gb_per_s(&self, gpu: &Device) -> Option<f64> {
        self.self_tests
            .iter()
            .find(|self_test| *self_test.gpu == *gpu)?
            .host
            .trial()
            .slower_gb_per_s()
    }

    /// Whether everything that was asked for was done. If not, having no fault is not a pass.
    pub fn is_complete(&self) -> bool {
        self.gap().is_none()
    }

    /// The answer in one word. Only faults make the check fail, and warnings do not.
    pub fn standing(&self) -> Standing {
        Standing::of(self, &Policy::default())
    }

    /// The answer, in a sentence or two.
    pub fn summary(&self) -> String {
        summary::of(self, &Policy::default())
    }

    /// The first thing that was asked for and not done.
    fn gap(&self) -> Option<&Unknown> {
        self.unknowns.iter().find(|unknown| unknown.is_gap())
    }

    pub(crate) fn count(&self, verdict: Verdict) -> usize {
        self.pairs.iter().filter(|pair| pair.verdict() == verdict).count()
    }

    /// The GPUs whose self-test did not finish, each with the reason.
    pub(crate) fn untested_gpus(&self) -> impl Iterator<Item = (&Device, &Skip)> {
        let untested =
            self.self_tests.iter().filter(|self_test| self_test.verdict() == Verdict::Untested);
        untested.filter_map(|self_test| Some((&*self_test.gpu, self_test.skip()?)))
    }

    /// The findings that make the check fail.
    pub(crate) fn objections<'a>(
        &'a self,
        policy: &'a Policy,
    ) -> impl Iterator<Item = &'a Finding> {
        self.findings.iter().filter(|finding| policy.objects_to(finding))
    }
}

/// A sentence with the GPU's serial number and UUID, which a vendor's support will ask for.
fn identity(topology: &Topology<'_>, gpu: &Device) -> Option<String> {
    let serial =
        topology.state(gpu).serial.known().map(|serial| format!("the serial number {serial}"));
    let uuid = gpu.uuid().map(|uuid| format!("the UUID {uuid}"));
    let both = words::list(serial.into_iter().chain(uuid));
    (!both.is_empty()).then(|| format!("{gpu} has {both}."))
}

fn completed(case: &rules::Case<'_>, mut finding: Finding) -> Finding {
    if let Some(id) = finding.leave_out {
        finding = workaround::leave_out(case, finding, id);
    }
    if finding.avoidable {
        finding = workaround::advise(case, finding);
    }
    finding.concerns = case.name(&finding.devices);
    if finding.devices.is_empty() {
        finding.concerns = words::some(&finding.hosts, 3);
    }
    let devices =
        case.topology.devices().iter().filter(|device| finding.devices.contains(&device.id));
    finding.named = devices.cloned().collect();
    if finding.severity > Severity::Note
        && (finding.code.is_of_the_hardware() || finding.leave_out.is_some())
    {
        finding
            .evidence
            .extend(finding.named.iter().filter_map(|gpu| identity(case.topology, gpu)));
    }
    finding.advice.sort_by_key(|advice| advice.remedy);
    finding
}
