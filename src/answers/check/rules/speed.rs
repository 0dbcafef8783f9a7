//! Measured bandwidth against what the route allows, and against what equal routes get.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Case, abridged, names, non_empty};
use crate::answers::check::{Code, Finding, Pair, Remedy, Severity};
use crate::snapshot::Trial;
use crate::topology::{Device, Label};

/// The least share of the nominal rate that a healthy route gives.
const HEALTHY: f64 = 0.8;
const HEALTHY_ACROSS_SOCKETS: f64 = 0.6;
/// The share of that below which a route is slow, rather than just not the best.
const FAR_UNDER: f64 = 0.6;
/// The share of what equal routes get below which a route is slow.
const UNDER_EQUALS: f64 = 0.7;

/// The rate of one route in one direction.
struct Measured<'a> {
    gpu: &'a Device,
    /// None for host memory.
    pair: Option<&'a Pair>,
    reading: bool,
    /// The faster engine's.
    rate: f64,
    nominal: Option<f64>,
    across_sockets: bool,
}

impl<'a> Measured<'a> {
    fn all(case: &Case<'a>) -> Vec<Self> {
        let mut all = Vec::new();
        let mut add = |gpu: &'a Device,
                       pair: Option<&'a Pair>,
                       trial: &Trial,
                       nominal: Option<f64>,
                       across_sockets: bool| {
            for reading in [true, false] {
                let best = trial.best_gb_per_s(reading);
                all.extend(best.map(|rate| Self {
                    gpu,
                    pair,
                    reading,
                    rate,
                    nominal,
                    across_sockets,
                }));
            }
        };
        for control in &case.report.controls {
            // A cpuset can keep the test's host memory off the GPU's own node.
            let nodes = control.host_node.zip(case.topology.numa_node_of(&control.gpu).get());
            let is_far = nodes.is_some_and(|(memory, gpu)| memory != gpu);
            add(&control.gpu, None, control.host.trial(), control.nominal, is_far);
        }
        for pair in case.report.pairs().iter().filter(|pair| pair.is_claimed()) {
            add(
                pair.from(),
                Some(pair),
                pair.results.trial(),
                pair.nominal,
                pair.label() == Some(Label::Sys),
            );
        }
        all
    }

    /// What routes that should be as fast have in common.
    fn kind(&self) -> impl Ord + use<'a> {
        let peer = self.pair.map(|pair| (pair.label(), pair.to().description()));
        (
            self.gpu.description(),
            peer,
            self.reading,
            self.across_sockets,
            self.nominal.map(f64::to_bits),
        )
    }

    fn line(&self, reference: &str) -> String {
        let to = self.pair.map_or("the host".into(), |pair| pair.to().to_string());
        let verb = if self.reading { "reads" } else { "writes" };
        format!("{} {verb} {to} at {:.1} GB/s, where {reference}.", self.gpu, self.rate)
    }
}

fn listing(finding: Finding, found: &[(&Measured<'_>, String)]) -> Finding {
    let to_host = found.iter().filter(|(measured, _)| measured.pair.is_none());
    Finding { to_host: to_host.map(|(measured, _)| measured.gpu.id).collect(), ..finding }
        .because(abridged(found.iter().map(|(measured, reference)| measured.line(reference))))
        .on(found.iter().map(|(measured, _)| measured.gpu))
        .on_pairs(found.iter().filter_map(|(measured, _)| measured.pair))
}

pub(super) fn slow<'a>(case: &Case<'a>) -> Option<Finding> {
    const AGAIN: &str = "Deal with any finding about ACS, the IOMMU or a link first, and measure again on \
        an idle machine. Some CPUs are slow at peer reads by design.";

    let all = Measured::all(case);
    let mut rates: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for measured in &all {
        rates.entry(measured.kind()).or_default().push(measured.rate);
    }
    rates.values_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
    let reference = |measured: &Measured<'a>| -> Option<String> {
        let healthy = if measured.across_sockets { HEALTHY_ACROSS_SOCKETS } else { HEALTHY };
        if let Some(nominal) =
            measured.nominal.filter(|nominal| measured.rate < nominal * healthy * FAR_UNDER)
        {
            return Some(format!("the route allows {nominal:.1}"));
        }
        // The upper quartile holds even if most routes are slow, and one lucky figure does not set it.
        let equals = &rates[&measured.kind()];
        let usual = equals[equals.len() * 3 / 4];
        (measured.rate < usual * UNDER_EQUALS).then(|| format!("equal routes get {usual:.1}"))
    };
    let found =
        non_empty(all.iter().filter_map(|measured| Some((measured, reference(measured)?))))?;
    let gpus = found.iter().map(|(measured, _)| measured.gpu).collect_vec();
    let summary = format!("Transfers by {} are far slower than they should be.", names(&gpus));
    let finding =
        Finding::new(Code::SlowPair, Severity::Warning, summary).advise(Remedy::Next, AGAIN);
    Some(listing(finding, &found))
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
