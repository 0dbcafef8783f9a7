//! Ties the failed pairs to the findings that fit them, and says what sets them apart.

use std::collections::BTreeSet;

use super::job::watchdog::{Reason, Timeout};
use super::rules::{Case, acs_unknown, iommu_translating};
use super::{BusRate, Code, Finding, Pair, Remedy, Severity, Verdict};
use crate::snapshot::{FunctionId, Kind as LineKind, Label};
use crate::topology::{Attach, Node};

type Pairs = BTreeSet<(FunctionId, FunctionId)>;

/// The findings that can make a pair fail, the likelier first.
const CAUSES: [Code; 8] = [
    Code::FalsePeerClaim,
    Code::AcsRedirect,
    Code::IommuTranslating,
    Code::NvlinkDown,
    Code::KernelReports,
    Code::LinkErrors,
    Code::LinkDegraded,
    Code::DriversDisagree,
];

/// The findings that can make NCCL slow, the likelier first.
const OF_SLOWNESS: [Code; 9] = [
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
        return mark_the_first(findings, &OF_SLOWNESS);
    } else if failed.is_empty() {
        return explain_the_log(case, findings);
    }
    let all: Pairs = tested.iter().map(|pair| pair.ids()).collect();

    let (mut unexplained, mut weakly_explained) = (failed.clone(), Pairs::new());
    let is_tied = !case.topology.may_mistake_routes();
    // The driver's version is the one cause that does not depend on a pair's route.
    let causes: &[Code] = if is_tied { &CAUSES } else { &[Code::FalsePeerClaim] };
    while let Some(cause) = best_fit(findings, causes, &all, &failed, &unexplained) {
        cause.likely_cause = true;
        unexplained = &unexplained - &cause.pairs;
        // Nearly every machine has ACS on its root ports.
        if cause.code == Code::AcsRedirect {
            let at_the_cpu =
                case.report.pairs_of(cause).filter(|pair| pair.label() == Some(Label::Phb));
            weakly_explained.extend(at_the_cpu.map(Pair::ids));
        }
    }
    // Most machines with a small BAR1 are healthy too, so it explains nothing away.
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
    let mut shared = of_failures(case, &tested).filter(|_| is_tied && case.report.live);
    for fault in findings
        .iter_mut()
        .filter(|finding| finding.code.is_of_the_live_test() && !finding.pairs.is_empty())
    {
        fault.evidence.extend(shared.take());
        if logged.as_ref().is_some_and(|logged| !logged.pairs.is_disjoint(&fault.pairs)) {
            fault
                .evidence
                .push("The kernel has logged errors on their routes: see kernel-reports.".into());
        }
        if fault.code != Code::P2pMirror && !fault.pairs.is_disjoint(&unexplained) {
            let all_nvlink = case.report.pairs_of(fault).all(Pair::is_nvlink);
            let marks = if all_nvlink { "Xid" } else { "Xid|DMAR|AMD-Vi|AER" };
            fault.evidence.extend(fits_nothing.then(|| "No finding fits these pairs.".into()));
            *fault = fault
                .clone()
                .advise(Remedy::Suspect, &next)
                .advise(Remedy::Next, "See what the kernel has logged:")
                .run(format!("sudo dmesg | grep -E '{marks}'"))
                .or_avoid_peer_access();
        }
    }
}

/// Where a log shows that data did not get through, the machine's own findings may say why.
fn explain_the_log(case: &Case<'_>, findings: &mut [Finding]) {
    let Some((log, root)) = case.log.as_ref().and_then(|log| Some((log, log.root()?))) else {
        return;
    };
    let is_stuck = || {
        Timeout::of(log).is_some_and(|it| matches!(it.reason, Reason::AllWaited | Reason::Unknown))
    };
    let causes: &[Code] = match root.message {
        _ if root.kind == LineKind::Timeout && is_stuck() => &CAUSES,
        Some(message) if message.fix.contains("ACS") => {
            &[Code::AcsRedirect, Code::IommuTranslating, Code::NoGpudirectRdma]
        }
        _ if root.code() == Some(Code::NetworkFails.name()) => &[Code::NicDown],
        _ => &[],
    };
    mark_the_first(findings, causes);
}

/// Calls the first of some causes that the machine has the likely one.
fn mark_the_first(findings: &mut [Finding], causes: &[Code]) {
    let fitting = findings.iter_mut().filter(|finding| finding.severity > Severity::Note);
    let ranked = fitting.filter_map(|finding| {
        Some((causes.iter().position(|&code| code == finding.code)?, finding))
    });
    if let Some((_, cause)) = ranked.min_by_key(|&(order, _)| order) {
        cause.likely_cause = true;
    }
}

/// A cause fits if at least half of the tested pairs that it concerns have failed. Of those that
/// do, the best has the least left over on either side. A note comes after any warning.
fn best_fit<'a>(
    findings: &'a mut [Finding],
    causes: &[Code],
    tested: &Pairs,
    failed: &Pairs,
    open: &Pairs,
) -> Option<&'a mut Finding> {
    let misfit = |finding: &Finding| -> Option<(bool, usize, usize)> {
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
    let fitting = findings.iter_mut().filter_map(|finding| Some((misfit(finding)?, finding)));
    fitting.min_by_key(|(misfit, _)| *misfit).map(|(_, finding)| finding)
}

/// What to try for the pairs that no finding explains. It calls clean only what was read.
fn next_step(case: &Case<'_>, findings: &[Finding], unexplained: &Pairs) -> String {
    let pairs = || case.report.pairs().iter().filter(|pair| unexplained.contains(&pair.ids()));
    let has = |code: Code| findings.iter().any(|finding| finding.code == code);
    let text = if pairs().all(|pair| Verdict::of(pair.results.trial()) == Verdict::Ok) {
        "These pairs work within one process, so their route is sound. Try another driver version, and \
         outside any container."
    } else if pairs().all(Pair::is_nvlink) {
        "These pairs use NVLink. See `nvidia-smi nvlink --errorcounters`, and the fabric manager's \
         log if there is one."
    } else if case.topology.is_virtual() {
        "A guest cannot see its host's ACS or IOMMU. Run `topo check` on the host."
    } else if !acs_unknown::was_read(case) && !case.topology.snapshot.origin.has_sysfs() {
        return format!("The usual cause is {}.", suspects(case, pairs()));
    } else if !acs_unknown::was_read(case) {
        "ACS is the usual cause, and could not be read. Check again as root."
    } else if has(Code::AcsRedirect) || has(Code::IommuTranslating) {
        "The settings below do not fit these pairs well. Rule them out, then try another driver version."
    } else if !iommu_translating::was_read(case) {
        "ACS does not redirect, and the IOMMU's mode could not be read. Try iommu=pt, then another \
         driver version."
    } else {
        "ACS and the IOMMU are clean, so suspect the driver, which on some cards claims access that \
         they lack; then the card. Try another driver version, then another slot."
    };
    text.into()
}

/// What is most often wrong on such routes, where the source shows neither ACS nor the IOMMU.
fn suspects<'a>(case: &Case<'_>, pairs: impl Iterator<Item = &'a Pair>) -> String {
    const DRIVER: &str = "a driver that claims peer access, which GeForce cards lack";
    const ACS: &str = "ACS, on pairs that share a PCIe switch";
    const IOMMU: &str = "the IOMMU, on pairs that pass through the CPU (boot with iommu=pt)";
    const NVLINK: &str = "a link that is down or the fabric manager, on NVLink";

    let mut fit = [(DRIVER, false), (ACS, false), (IOMMU, false), (NVLINK, false)];
    for pair in pairs {
        // Where the source has no NVLink, a module is known to have it all the same.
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

/// For one who has a job that hangs, and a text that shows neither a fault nor its usual causes.
pub(super) fn usual_suspect(case: &Case<'_>, findings: &[Finding]) -> Option<String> {
    let has_a_lead = findings.iter().any(|finding| finding.severity > Severity::Note);
    if case.topology.snapshot.origin.has_sysfs() || acs_unknown::was_read(case) || has_a_lead {
        return None;
    }
    let is_open = |pair: &&Pair| pair.verdict() == Verdict::Untested && !pair.is_refused();
    let suspects = suspects(case, case.report.pairs().iter().filter(is_open));
    (!suspects.is_empty()).then(|| format!("the usual suspect is {suspects}."))
}

/// The kinds of route that fail together, and how to say so.
type Kind = (fn(Label) -> bool, &'static str);
const KINDS: [Kind; 4] = [
    (Label::is_switched, "meet at a PCIe switch (PIX, PXB)"),
    (|label| label == Label::Sys, "cross between NUMA nodes (SYS)"),
    (|label| label <= Label::Phb, "go through the CPU (PHB, NODE, SYS)"),
    (Label::is_nvlink, "use NVLink"),
];

/// A sentence, if one thing tells the two apart exactly.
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
        return Some(format!("{from} starts"));
    }
    if exactly(&|pair| pair.to() == to) {
        return Some(format!("reach into {to}"));
    }
    for node in nodes_on_route(case, first) {
        if let Node::Switch(id) = node
            && exactly(&|pair| nodes_on_route(case, pair).contains(&node))
        {
            return Some(format!("pass through the switch at {id}"));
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
