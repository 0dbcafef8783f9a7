//! The rule `slow-pair`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "slow-pair",
    severity: Severity::Warning,
    tests: &[Test::Host(slow), Test::Doubt(runs_differ)],
    summary: "A measured transfer is far slower than it should be.",
    meaning: "The measured rate is less than 68% of the nominal (theoretical) rate over NVLink, \
              or less than 45% of it over PCIe. Or it is far below the rate of comparable routes \
              in the machine. The finding is only a note if topo cannot know that the routes are \
              comparable.",
    why: "The slowest GPU pair sets the speed of every collective operation.",
    fix: "First fix any finding about ACS, the IOMMU or a link. Then measure again with `topo \
          check --bandwidth`, while the machine is idle.",
    without_root: "If one GPU is in every slow pair, exclude it from the job. `topo pick N` \
                   chooses N GPUs and avoids it.",
};

/// Whether a GPU is so much slower than all the others that different routes cannot explain it. The
/// slowest slots that boards have still provide a quarter of the lanes.
fn lags_behind_all(gpu: &Device, all: &[Measured<'_>]) -> bool {
    const SHARE: f64 = 0.2;
    // Two GPUs may be fast only because they have an NVLink bridge that the rest lack. So rates
    // between GPUs are compared with at least three other GPUs, and rates to the host with two.
    [(false, 2), (true, 3)].into_iter().any(|(to_peer, fewest_others)| {
        let routes = all.iter().filter(|one| one.pair.is_some() == to_peer);
        let alike = routes.filter(|one| one.gpu.description() == gpu.description());
        let (own, others): (Vec<&Measured<'_>>, Vec<_>) = alike.partition(|one| one.involves(gpu));
        let best = own.iter().map(|one| one.rate).reduce(f64::max);
        let other_gpus: BTreeSet<FunctionId> = others.iter().map(|one| one.gpu.id).collect();
        other_gpus.len() >= fewest_others
            && best.is_some_and(|best| others.iter().all(|one| best < SHARE * one.rate))
    })
}

/// Reports two runs of the same transfer whose rates differ by more than is allowed between
/// comparable routes.
fn runs_differ(case: &Case<'_>) -> Option<Unknown> {
    let spread = |results: &Results| {
        [true, false].into_iter().find_map(|reading| {
            let (slow, fast) = results.rates(reading).minmax().into_option()?;
            (slow < Floors::PCIE.of_similar_routes * fast).then_some((slow, fast))
        })
    };
    let to_host = case.report.self_tests.iter().filter_map(|self_test| {
        Some((format!("{} and the host", self_test.gpu), spread(&self_test.host)?))
    });
    let to_peers = case.report.pairs().iter().filter_map(|pair| {
        let rates = spread(&pair.results)?;
        Some((format!("{} and {}", pair.from(), pair.to()), rates))
    });
    let (ends, (slow, fast)) = to_peers.chain(to_host).next()?;
    let text = format!(
        "one run got {slow:.1} GB/s between {ends}, and another got {fast:.1} GB/s. The check \
         uses the slower one"
    );
    Some(Unknown::gap("runs", text))
}

fn slow<'a>(case: &Case<'a>) -> Option<Finding> {
    const PCIE: &str = "First fix any finding about ACS, the IOMMU or a link. Then measure again \
                        while the machine is idle. Some CPUs are slow at forwarding reads between \
                        GPUs by design.";
    const NVLINK: &str = "Measure again while the machine is idle. If it is still slow, look for \
                          errors with `nvidia-smi nvlink --errorcounters`, and power the machine \
                          off and on.";

    let all = Measured::all(case);
    let mut rates: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for measured in &all {
        rates.entry(measured.kind(case)).or_default().push(measured.rate);
    }
    rates.values_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
    let routes_are_certain = !case.topology.routes_are_uncertain();
    // A host transfer rate that another program measured may be low only because the slot has fewer
    // lanes.
    let has_known_route = |measured: &Measured<'a>| {
        routes_are_certain
            && measured.pair.map_or(measured.nominal.is_some() || case.report.live, |pair| {
                pair.label().is_some() || case.report.live
            })
    };
    let laggards = case.gpus().filter(|gpu| lags_behind_all(gpu, &all)).collect_vec();
    let lags = |measured: &Measured<'a>| laggards.iter().any(|gpu| measured.involves(gpu));
    let reference = |measured: &Measured<'a>| -> Option<String> {
        let Floors { of_nominal, of_similar_routes } = measured.floors();
        let is_under = |share: f64, whole: f64| measured.rate < share * whole;
        if let Some(nominal) =
            measured.nominal.filter(|&nominal| routes_are_certain && is_under(of_nominal, nominal))
        {
            return Some(format!("the route allows {nominal:.1} GB/s"));
        }
        if let Some(rate) =
            measured.through_host().filter(|_| measured.is_slower_than_through_host())
        {
            return Some(format!("a copy through host memory gets {rate:.1} GB/s"));
        }
        // The upper quartile is a fair reference even if most routes are slow, and one unusually
        // fast result does not change it.
        let comparable = &rates[&measured.kind(case)];
        let usual = comparable[comparable.len() * 3 / 4];
        let which =
            if has_known_route(measured) { "comparable routes get" } else { "other routes get" };
        let is_comparable = has_known_route(measured)
            || lags(measured)
            || measured.pair.is_none_or(|pair| pair.label().is_some());
        (is_comparable && is_under(of_similar_routes, usual))
            .then(|| format!("{which} {usual:.1} GB/s"))
    };
    let found =
        non_empty(all.iter().filter_map(|measured| Some((measured, reference(measured)?))))?;
    let finding = with_rates(Finding::new(Code::SlowPair, ""), &found);
    let gpus = case.name(&finding.devices);
    let is_sure =
        |one: &Measured<'a>| has_known_route(one) || lags(one) || one.is_slower_than_through_host();
    if !found.iter().any(|(measured, _)| is_sure(measured)) {
        let summary = format!(
            "Transfers with {gpus} are far slower than others, but their routes may not be \
             comparable."
        );
        return Some(Finding { summary, severity: Severity::Note, ..finding });
    }
    let summary = format!("Transfers with {gpus} are far slower than they should be.");
    let next = if found.iter().all(|(measured, _)| measured.is_nvlink()) { NVLINK } else { PCIE };
    let finding = Finding { summary, ..finding }.advise(Remedy::Next, next);
    if found.iter().any(|(measured, _)| measured.is_slower_than_through_host()) {
        let text = "Peer access is slower here than copying through host memory, so time your job \
                    with peer access turned off.";
        return Some(finding.advise(Remedy::Workaround, text).run("export NCCL_P2P_DISABLE=1"));
    }
    Some(finding)
}
