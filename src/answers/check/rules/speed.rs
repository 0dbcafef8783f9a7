//! Measured bandwidth against what the route allows, and against what equal routes get.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Case, abridged, non_empty};
use crate::answers::Unknown;
use crate::answers::check::Results;
use crate::answers::check::{Code, Finding, Pair, Remedy, Severity};
use crate::snapshot::{FunctionId, Mechanism, Way};
use crate::topology::{Device, Floors};

/// The rate of one route in one direction.
struct Measured<'a> {
    gpu: &'a Device,
    /// None for host memory.
    pair: Option<&'a Pair>,
    reading: bool,
    /// The faster engine's, in the slowest run.
    rate: f64,
    nominal: Option<f64>,
    /// Whether its host memory lay on another node, where a cpuset can put it.
    is_far: bool,
}

impl<'a> Measured<'a> {
    fn all(case: &Case<'a>) -> Vec<Self> {
        let mut all = Vec::new();
        for reading in [true, false] {
            for control in &case.report.controls {
                let Some(rate) = control.host.rates(reading).reduce(f64::min) else { continue };
                let nodes = control.host_node.zip(case.topology.numa_node_of(&control.gpu).get());
                let is_far = nodes.is_some_and(|(memory, gpu)| memory != gpu);
                let nominal = control.nominal;
                all.push(Self { gpu: &control.gpu, pair: None, reading, rate, nominal, is_far });
            }
            for pair in case.report.pairs() {
                let Some(rate) = pair.results.rates(reading).reduce(f64::min) else { continue };
                let (gpu, nominal) = (pair.from(), pair.nominal);
                all.push(Self { gpu, pair: Some(pair), reading, rate, nominal, is_far: false });
            }
        }
        all.sort_by_key(|one| {
            (one.pair.is_some(), one.gpu.number, one.pair.map(|pair| pair.to().number))
        });
        all
    }

    fn is_nvlink(&self) -> bool {
        self.pair.is_some_and(|pair| pair.is_nvlink() && pair.is_claimed())
    }

    fn floors(&self) -> Floors {
        if self.is_nvlink() { Floors::NVLINK } else { Floors::PCIE }
    }

    fn involves(&self, gpu: &Device) -> bool {
        self.gpu == gpu || self.pair.is_some_and(|pair| pair.to() == gpu)
    }

    /// What routes that should be as fast have in common. A copy through the host has no nominal
    /// rate, so the links of its two GPUs stand for that.
    fn kind(&self, case: &Case<'_>) -> impl Ord + use<'a> {
        let link = |gpu: &Device| case.topology.host_gb_per_s(gpu).map(f64::to_bits);
        let peer = self.pair.map(|pair| {
            let links = (!pair.is_claimed()).then(|| [link(pair.from()), link(pair.to())]);
            (pair.label(), pair.to().description(), links)
        });
        (self.gpu.description(), peer, self.reading, self.is_far, self.nominal.map(f64::to_bits))
    }

    /// What the same pair gets without peer access.
    fn through_host(&self) -> Option<f64> {
        self.pair?.results.by(Mechanism::ThroughHost)?.best_gb_per_s(true)
    }

    fn is_slower_than_staged(&self) -> bool {
        self.through_host().is_some_and(|staged| self.rate < Floors::OF_THE_HOSTS_WAY * staged)
    }

    fn line(&self, reference: &str) -> String {
        let to = self.pair.map_or("the host".into(), |pair| pair.to().to_string());
        let verb = if self.reading { "reads" } else { "writes" };
        format!("{} {verb} {to} at {:.1} GB/s, where {reference}.", self.gpu, self.rate)
    }
}

fn listing(finding: Finding, found: &[(&Measured<'_>, String)]) -> Finding {
    let to_host = found.iter().filter(|(measured, _)| measured.pair.is_none());
    Finding { to_host: to_host.clone().map(|(measured, _)| measured.gpu.id).collect(), ..finding }
        .because(abridged(found.iter().map(|(measured, reference)| measured.line(reference))))
        .on(to_host.map(|(measured, _)| measured.gpu))
        .on_failing(found.iter().filter_map(|(measured, _)| measured.pair))
}

/// Whether a GPU is so far behind all the others that no difference between routes explains it: a
/// slot with a quarter of the lanes is the poorest that boards have.
fn lags_behind_all(gpu: &Device, all: &[Measured<'_>]) -> bool {
    const SHARE: f64 = 0.2;
    // One couple may be joined by an NVLink bridge that the rest lack, so peers need more witnesses.
    [(false, 2), (true, 3)].into_iter().any(|(to_peer, witnesses)| {
        let routes = all.iter().filter(|one| one.pair.is_some() == to_peer);
        let alike = routes.filter(|one| one.gpu.description() == gpu.description());
        let (own, others): (Vec<&Measured<'_>>, Vec<_>) = alike.partition(|one| one.involves(gpu));
        let best = own.iter().map(|one| one.rate).reduce(f64::max);
        let other_gpus: BTreeSet<FunctionId> = others.iter().map(|one| one.gpu.id).collect();
        other_gpus.len() >= witnesses
            && best.is_some_and(|best| others.iter().all(|one| best < SHARE * one.rate))
    })
}

/// Two runs of one transfer that differ by more than two equal routes may.
pub(super) fn runs_differ(case: &Case<'_>) -> Option<Unknown> {
    let spread = |results: &Results| {
        [true, false].into_iter().find_map(|reading| {
            let (slow, fast) = results.rates(reading).minmax().into_option()?;
            (slow < Floors::PCIE.of_equals * fast).then_some((slow, fast))
        })
    };
    let to_host = case.report.controls.iter().filter_map(|control| {
        Some((format!("{} and the host", control.gpu), spread(&control.host)?))
    });
    let to_peers = case.report.pairs().iter().filter_map(|pair| {
        let rates = spread(&pair.results)?;
        Some((format!("{} and {}", pair.from(), pair.to()), rates))
    });
    let (ends, (slow, fast)) = to_peers.chain(to_host).next()?;
    let text = format!(
        "one run got {slow:.1} GB/s between {ends}, and another got {fast:.1}; the slower one is judged"
    );
    Some(Unknown::gap("runs", text))
}

pub(super) fn slow<'a>(case: &Case<'a>) -> Option<Finding> {
    const PCIE: &str = "Deal with any finding about ACS, the IOMMU or a link first, and measure again on \
        an idle machine. Some CPUs are slow at peer reads by design.";
    const NVLINK: &str = "Measure again on an idle machine. If it stays slow, look for errors with \
        `nvidia-smi nvlink --errorcounters`, and power the machine off and on.";

    let all = Measured::all(case);
    let mut rates: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for measured in &all {
        rates.entry(measured.kind(case)).or_default().push(measured.rate);
    }
    rates.values_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
    let is_tied = !case.topology.may_mistake_routes();
    // Another program's figure for the host may be that of a slot with fewer lanes.
    let has_known_route = |measured: &Measured<'a>| {
        is_tied
            && measured.pair.map_or(measured.nominal.is_some() || case.report.live, |pair| {
                pair.label().is_some() || case.report.live
            })
    };
    let laggards = case.gpus().filter(|gpu| lags_behind_all(gpu, &all)).collect_vec();
    let lags = |measured: &Measured<'a>| laggards.iter().any(|gpu| measured.involves(gpu));
    let reference = |measured: &Measured<'a>| -> Option<String> {
        let Floors { of_nominal, of_equals } = measured.floors();
        let is_under = |share: f64, whole: f64| measured.rate < share * whole;
        if let Some(nominal) =
            measured.nominal.filter(|&nominal| is_tied && is_under(of_nominal, nominal))
        {
            return Some(format!("the route allows {nominal:.1}"));
        }
        if let Some(rate) = measured.through_host().filter(|_| measured.is_slower_than_staged()) {
            return Some(format!("a copy through the host gets {rate:.1}"));
        }
        // The upper quartile holds even if most routes are slow, and one lucky figure does not set it.
        let equals = &rates[&measured.kind(case)];
        let usual = equals[equals.len() * 3 / 4];
        let which = if has_known_route(measured) { "equal routes get" } else { "others get" };
        let has_equals = has_known_route(measured)
            || lags(measured)
            || measured.pair.is_none_or(|pair| pair.label().is_some());
        (has_equals && is_under(of_equals, usual)).then(|| format!("{which} {usual:.1}"))
    };
    let found =
        non_empty(all.iter().filter_map(|measured| Some((measured, reference(measured)?))))?;
    let gpus =
        case.name(&listing(Finding::new(Code::SlowPair, Severity::Note, ""), &found).devices);
    if !found.iter().any(|(measured, _)| {
        has_known_route(measured) || lags(measured) || measured.is_slower_than_staged()
    }) {
        let summary =
            format!("Transfers with {gpus} are far slower than others, on routes that may differ.");
        return Some(listing(Finding::new(Code::SlowPair, Severity::Note, summary), &found));
    }
    let summary = format!("Transfers with {gpus} are far slower than they should be.");
    let on_nvlink = found.iter().all(|(measured, _)| measured.is_nvlink());
    let next = if on_nvlink { NVLINK } else { PCIE };
    let finding =
        Finding::new(Code::SlowPair, Severity::Warning, summary).advise(Remedy::Next, next);
    let finding = if found.iter().any(|(measured, _)| measured.is_slower_than_staged()) {
        finding
            .advise(
                Remedy::Workaround,
                "Peer access is slower here than none, so time your job without it.",
            )
            .set("NCCL_P2P_DISABLE=1", false)
    } else {
        finding
    };
    Some(listing(finding, &found))
}

/// Copies hide this, and NCCL moves its data by kernel.
pub(super) fn slow_kernels(case: &Case<'_>) -> Option<Finding> {
    const SUMMARY: &str =
        "Kernels read a peer far more slowly than copies do, and NCCL uses kernels.";

    let found = case.report.pairs().iter().filter_map(|pair| {
        let rate = |way: Way| pair.results.trial().ways.get(&way)?.gb_per_s;
        let (kernel, copy) = (rate(Way::KernelRead)?, rate(Way::CopyRead)?);
        let line = format!(
            "{} reads {} at {kernel:.1} GB/s, and copies at {copy:.1}.",
            pair.from(),
            pair.to()
        );
        (kernel < Floors::OF_THE_COPY_ENGINE * copy).then_some((pair, line))
    });
    let (pairs, lines): (Vec<&Pair>, Vec<String>) = non_empty(found)?.into_iter().unzip();
    let finding = Finding::new(Code::SlowKernels, Severity::Note, SUMMARY)
        .because(abridged(lines))
        .on_pairs(pairs)
        .advise(Remedy::Next, "Time your job with NCCL_P2P_DISABLE=1 too.");
    Some(finding)
}

pub(super) fn above_nominal(case: &Case<'_>) -> Option<Finding> {
    const SUMMARY: &str = "A figure is above its link's nominal rate, so topo has the figure or the link \
        wrong. Do not rely on it.";

    let all = Measured::all(case);
    let found = all.iter().filter_map(|measured| {
        let nominal = measured.nominal.filter(|&nominal| measured.rate > nominal)?;
        Some((measured, format!("the route allows {nominal:.1}")))
    });
    Some(listing(Finding::new(Code::RateAboveNominal, Severity::Note, SUMMARY), &non_empty(found)?))
}
