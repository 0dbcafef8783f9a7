//! The rule `slow-pair`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "slow-pair",
    severity: Severity::Warning,
    tests: &[Test::Host(slow), Test::Doubt(runs_differ)],
    summary: "A measured transfer is far slower than it should be.",
    meaning: "The rate is under 68% of an NVLink's nominal rate or 45% of a PCIe route's, or far \
        under that of equal routes. It is only a note where topo cannot know that the routes are \
        equal.",
    why: "The slowest pair sets the speed of every collective.",
    fix: "Deal with any finding about ACS, the IOMMU or a link first. Then measure again on an \
        idle machine, with `topo check --bandwidth`.",
    without_root: "If one GPU is in every slow pair, leave it out. `topo pick N` avoids it.",
};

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
fn runs_differ(case: &Case<'_>) -> Option<Unknown> {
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

fn slow<'a>(case: &Case<'a>) -> Option<Finding> {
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
    let finding = with_rates(Finding::new(Code::SlowPair, ""), &found);
    let gpus = case.name(&finding.devices);
    let is_sure =
        |one: &Measured<'a>| has_known_route(one) || lags(one) || one.is_slower_than_staged();
    if !found.iter().any(|(measured, _)| is_sure(measured)) {
        let summary =
            format!("Transfers with {gpus} are far slower than others, on routes that may differ.");
        return Some(Finding { summary, severity: Severity::Note, ..finding });
    }
    let summary = format!("Transfers with {gpus} are far slower than they should be.");
    let next = if found.iter().all(|(measured, _)| measured.is_nvlink()) { NVLINK } else { PCIE };
    let finding = Finding { summary, ..finding }.advise(Remedy::Next, next);
    if found.iter().any(|(measured, _)| measured.is_slower_than_staged()) {
        let text = "Peer access is slower here than none, so time your job without it.";
        return Some(finding.advise(Remedy::Workaround, text).run("export NCCL_P2P_DISABLE=1"));
    }
    Some(finding)
}
