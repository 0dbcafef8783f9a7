//! Finds the findings that best explain the failed pairs, and says what those pairs have in common.

use std::collections::BTreeSet;

use super::job::watchdog::{Reason, Timeout};
use super::rules::{Case, acs_unknown, iommu_translating};
use super::{BusRate, Code, Finding, Pair, Remedy, Severity, Verdict};
use crate::snapshot::{FunctionId, Kind as LineKind, Label};
use crate::topology::{Attach, Node};

type Pairs = BTreeSet<(FunctionId, FunctionId)>;

/// The findings that can make a pair fail, the most likely first.
const CAUSES_OF_FAILURE: [Code; 8] = [
    Code::FalsePeerClaim,
    Code::AcsRedirect,
    Code::IommuTranslating,
    Code::NvlinkDown,
    Code::KernelReports,
    Code::LinkErrors,
    Code::LinkDegraded,
    Code::DriversDisagree,
];

/// The findings that can make NCCL slow, the most likely first.
const CAUSES_OF_SLOWNESS: [Code; 9] = [
    Code::TcpFallback,
    Code::NvlinkDown,
    Code::GpuThrottled,
    Code::NoGpudirectRdma,
    Code::NicDown,
    Code::NicSlow,
    Code::SlowPair,
    Code::LinkErrors,
    Code::LinkDegraded,
];

pub(super) fn attribute(case: &Case<'_>, findings: &mut [Finding]) {
    let was_tested = |pair: &&Pair| pair.verdict() == Verdict::Ok || pair.verdict().is_fault();
    let tested: Vec<&Pair> = case.report.pairs().iter().filter(was_tested).collect();
    let failed: Pairs =
        tested.iter().filter(|pair| pair.verdict().is_fault()).map(|pair| pair.ids()).collect();
    if failed.is_empty() && case.report.rates.iter().any(BusRate::is_slow) {
        return mark_likely_cause(findings, &CAUSES_OF_SLOWNESS);
    } else if failed.is_empty() {
        return explain_the_log(case, findings);
    }
    let all: Pairs = tested.iter().map(|pair| pair.ids()).collect();

    let (mut unexplained, mut weakly_explained) = (failed.clone(), Pairs::new());
    let knows_routes = !case.topology.routes_are_uncertain();
    // The driver's version is the one cause that does not depend on a pair's route.
    let causes: &[Code] = if knows_routes { &CAUSES_OF_FAILURE } else { &[Code::FalsePeerClaim] };
    while let Some(cause) = best_fit(findings, causes, &all, &failed, &unexplained) {
        cause.likely_cause = true;
        unexplained = &unexplained - &cause.pairs;
        // Nearly every machine has ACS on its root ports, so that is a weak explanation.
        if cause.code == Code::AcsRedirect {
            let at_the_cpu =
                case.report.pairs_of(cause).filter(|pair| pair.label() == Some(Label::Phb));
            weakly_explained.extend(at_the_cpu.map(Pair::ids));
        }
    }
    // Most machines with a small BAR1 are healthy, so the pairs still count as unexplained.
    let open = &unexplained | &weakly_explained;
    if let Some(cause) = best_fit(findings, &[Code::SmallBar1], &all, &failed, &open) {
        cause.likely_cause = true;
    }
    let next = next_step(case, findings, &unexplained);
    let fits_nothing = case.topology.snapshot.origin.has_sysfs()
        && findings
            .iter()
            .all(|finding| !finding.likely_cause || finding.pairs.is_disjoint(&unexplained));
    let logged = findings.iter().find(|finding| finding.code == Code::KernelReports).cloned();
    let mut shared = of_failures(case, &tested).filter(|_| knows_routes && case.report.live);
    for fault in findings
        .iter_mut()
        .filter(|finding| finding.code.is_of_the_live_test() && !finding.pairs.is_empty())
    {
        fault.evidence.extend(shared.take());
        if logged.as_ref().is_some_and(|logged| !logged.pairs.is_disjoint(&fault.pairs)) {
            fault.evidence.push(
                "The kernel has logged errors on the routes of these pairs. See the finding \
                 kernel-reports."
                    .into(),
            );
        }
        if fault.code != Code::P2pMirror && !fault.pairs.is_disjoint(&unexplained) {
            let all_nvlink = case.report.pairs_of(fault).all(Pair::is_nvlink);
            let marks = if all_nvlink { "Xid" } else { "Xid|DMAR|AMD-Vi|AER" };
            fault.evidence.extend(fits_nothing.then(|| "The cause is unknown.".into()));
            *fault = fault
                .clone()
                .advise(Remedy::Suspect, &next)
                .advise(Remedy::Next, "See what the kernel has logged:")
                .run(format!("sudo dmesg | grep -E '{marks}'"))
                .or_avoid_peer_access();
        }
    }
}

/// If a log shows that data did not arrive, marks the finding about the machine that may explain
/// it.
fn explain_the_log(case: &Case<'_>, findings: &mut [Finding]) {
    let Some((log, root)) = case.log.as_ref().and_then(|log| Some((log, log.root()?))) else {
        return;
    };
    let is_stuck = || {
        Timeout::of(log).is_some_and(|it| matches!(it.reason, Reason::AllWaited | Reason::Unknown))
    };
    let causes: &[Code] = match root.message {
        _ if root.kind == LineKind::Timeout && is_stuck() => &CAUSES_OF_FAILURE,
        Some(message) if message.fix.contains("ACS") => {
            &[Code::AcsRedirect, Code::IommuTranslating, Code::NoGpudirectRdma]
        }
        _ if root.code() == Some(Code::NetworkFails.name()) => &[Code::NicDown],
        _ => &[],
    };
    mark_likely_cause(findings, causes);
}

/// Marks as the likely cause the first of `causes` that the machine has as a warning or a fault.
fn mark_likely_cause(findings: &mut [Finding], causes: &[Code]) {
    let fitting = findings.iter_mut().filter(|finding| finding.severity > Severity::Note);
    let ranked = fitting.filter_map(|finding| {
        Some((causes.iter().position(|&code| code == finding.code)?, finding))
    });
    if let Some((_, cause)) = ranked.min_by_key(|&(order, _)| order) {
        cause.likely_cause = true;
    }
}

/// The finding that best explains the `open` pairs. A finding fits if at least half of the tested
/// pairs that it concerns have failed. The best has the fewest mismatches: pairs that it concerns
/// although they work, and open pairs that it does not concern. Any warning beats a note.
fn best_fit<'a>(
    findings: &'a mut [Finding],
    causes: &[Code],
    tested: &Pairs,
    failed: &Pairs,
    open: &Pairs,
) -> Option<&'a mut Finding> {
    let mismatch = |finding: &Finding| -> Option<(bool, usize, usize)> {
        let order = causes.iter().position(|&code| code == finding.code)?;
        let concerned = &finding.pairs & tested;
        let working = concerned.difference(failed).count();
        if 2 * working > concerned.len() || concerned.is_disjoint(open) {
            return None;
        }
        Some((
            finding.severity == Severity::Note,
            working + open.difference(&concerned).count(),
            order,
        ))
    };
    let fitting = findings.iter_mut().filter_map(|finding| Some((mismatch(finding)?, finding)));
    fitting.min_by_key(|(mismatch, _)| *mismatch).map(|(_, finding)| finding)
}

/// What to try for the pairs that no finding explains. It only rules out settings that could be
/// read.
fn next_step(case: &Case<'_>, findings: &[Finding], unexplained: &Pairs) -> String {
    let pairs = || case.report.pairs().iter().filter(|pair| unexplained.contains(&pair.ids()));
    let has = |code: Code| findings.iter().any(|finding| finding.code == code);
    let text = if pairs().all(|pair| Verdict::of(pair.results.trial()) == Verdict::Ok) {
        "These pairs work within one process, so their hardware route is healthy. Try another \
         driver version. If you use a container, also try outside it."
    } else if pairs().all(Pair::is_nvlink) {
        "These pairs use NVLink. Look for errors with `nvidia-smi nvlink --errorcounters`. If \
         the machine runs the fabric manager, read its log too."
    } else if case.topology.is_virtual() {
        "This is a virtual machine, which cannot see the ACS and IOMMU settings of its host. Run \
         `topo check` on the host."
    } else if !acs_unknown::was_read(case) && !case.topology.snapshot.origin.has_sysfs() {
        return format!("The usual cause is {}.", suspects(case, pairs()));
    } else if !acs_unknown::was_read(case) {
        "ACS is the usual cause, but its settings could not be read. Run the check again as root."
    } else if has(Code::AcsRedirect) || has(Code::IommuTranslating) {
        "The ACS or IOMMU settings reported below do not explain these failures well. Correct \
         them first to rule them out. If the pairs still fail, try another driver version."
    } else if !iommu_translating::was_read(case) {
        "ACS does not redirect traffic, and the IOMMU's mode could not be read. Boot with the \
         kernel option iommu=pt. If the pairs still fail, try another driver version."
    } else {
        "The ACS and IOMMU settings are clean. Suspect the driver, which on some cards claims \
         peer access that they do not have: try another driver version. Then suspect the card: \
         try another slot."
    };
    text.into()
}

/// The most common causes of failure on these pairs' routes, for a source that shows neither ACS
/// nor the IOMMU.
fn suspects<'a>(case: &Case<'_>, pairs: impl Iterator<Item = &'a Pair>) -> String {
    const DRIVER: &str = "a driver that claims peer access, although GeForce cards do not have it";
    const ACS: &str = "ACS, for pairs that share a PCIe switch";
    const IOMMU: &str =
        "the IOMMU, for pairs whose traffic goes through the CPU (boot with iommu=pt)";
    const NVLINK: &str =
        "a link that is down or a problem with the fabric manager, for pairs that use NVLink";

    let mut fit = [(DRIVER, false), (ACS, false), (IOMMU, false), (NVLINK, false)];
    for pair in pairs {
        // A GPU module on a baseboard has NVLink, even if the source has no NVLink information.
        let is_module =
            case.topology.product(pair.from()).is_some_and(|it| it.attach == Attach::Board);
        let is_nvlink = pair.is_nvlink() || is_module && !case.topology.knows_nvlink();
        let may_be = |is: fn(Label) -> bool| {
            !is_nvlink && pair.labels.is_some_and(|labels| labels.iter().any(is))
        };
        let is_geforce = pair.from().description().is_some_and(|name| name.contains("GeForce"));
        let here = [
            is_geforce && !is_nvlink,
            may_be(Label::is_switched),
            may_be(|label| label <= Label::Phb),
            is_nvlink,
        ];
        fit.iter_mut().zip(here).for_each(|((_, fits), here)| *fits |= here);
    }
    itertools::join(fit.into_iter().filter(|&(_, fits)| fits).map(|(words, _)| words), "; or ")
}

/// A hint for a user whose job hangs, if the source shows neither a fault nor the settings that
/// usually cause one.
pub(super) fn usual_suspect(case: &Case<'_>, findings: &[Finding]) -> Option<String> {
    let has_a_warning = findings.iter().any(|finding| finding.severity > Severity::Note);
    if case.topology.snapshot.origin.has_sysfs() || acs_unknown::was_read(case) || has_a_warning {
        return None;
    }
    let is_open = |pair: &&Pair| pair.verdict() == Verdict::Untested && !pair.is_refused();
    let suspects = suspects(case, case.report.pairs().iter().filter(is_open));
    (!suspects.is_empty()).then(|| format!("the usual suspect is {suspects}."))
}

/// A kind of route whose pairs often fail together: a test of the label, and the words for it.
type Kind = (fn(Label) -> bool, &'static str);
const KINDS: [Kind; 4] = [
    (Label::is_switched, "are connected through PCIe switches (PIX, PXB)"),
    (|label| label == Label::Sys, "cross between NUMA nodes (SYS)"),
    (|label| label <= Label::Phb, "go through the CPU (PHB, NODE, SYS)"),
    (Label::is_nvlink, "use NVLink"),
];

/// A sentence about what the failing pairs have in common, if one property separates them exactly
/// from the working pairs.
pub(super) fn of_failures(case: &Case<'_>, tested: &[&Pair]) -> Option<String> {
    let first = tested.iter().find(|pair| pair.verdict().is_fault())?;
    let working = tested.iter().filter(|pair| pair.verdict() == Verdict::Ok).count();
    if working == 0 {
        return Some("Every pair that was tested fails.".into());
    }
    let shared = shared_by_failures(case, tested, first)?;
    let others = if working == 1 { "one works".into() } else { format!("{working} work") };
    Some(format!("The failing pairs are exactly those that {shared}; the other {others}."))
}

fn shared_by_failures(case: &Case<'_>, tested: &[&Pair], first: &Pair) -> Option<String> {
    let exactly = |shares: &dyn Fn(&Pair) -> bool| {
        tested.iter().all(|pair| shares(pair) == pair.verdict().is_fault())
    };
    for (is_of_kind, words) in KINDS {
        if exactly(&|pair| pair.label().is_some_and(is_of_kind)) {
            return Some(words.into());
        }
    }
    let (from, to) = (first.from(), first.to());
    for gpu in [from, to] {
        if exactly(&|pair| pair.from() == gpu || pair.to() == gpu) {
            return Some(format!("involve {gpu}"));
        }
    }
    if exactly(&|pair| pair.from() == from) {
        return Some(format!("access another GPU from {from}"));
    }
    if exactly(&|pair| pair.to() == to) {
        return Some(format!("access the memory of {to}"));
    }
    for node in nodes_on_route(case, first) {
        if let Node::Switch(id) = node
            && exactly(&|pair| nodes_on_route(case, pair).contains(&node))
        {
            return Some(format!("pass through the PCIe switch at {id}"));
        }
    }
    None
}

fn nodes_on_route(case: &Case<'_>, pair: &Pair) -> Vec<Node> {
    match case.topology.route(pair.from(), pair.to()) {
        Some(route) if !pair.is_nvlink() => {
            route.steps().into_iter().map(|(_, node)| node).collect()
        }
        _ => Vec::new(),
    }
}
