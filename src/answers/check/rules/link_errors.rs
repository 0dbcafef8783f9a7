//! The rule `link-errors`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "link-errors",
    severity: Severity::Warning,
    tests: &[Test::Host(on_links), Test::Host(on_nics), Test::Host(in_old_counts)],
    summary: "A PCIe link, an NVLink or an RDMA port is counting errors.",
    meaning: "An error counter increased during the live test. PCIe replays (packets that were \
              sent again) are reported only above the rate that NVIDIA's DCGM allows, which is 31 \
              per minute at Gen5 x16. In the saved output of `nvidia-smi nvlink -e`, topo reports \
              1,000 replays or 100 recoveries on one link. Those two limits are guesses.",
    why: "The link corrects these errors by sending the data again, which makes it slower. Such a \
          link often fails later.",
    fix: "Power the machine off, and reseat the card, its riser, its NVLink bridge or its cable. \
          Then run `topo check --soak 1m` to see whether the errors continue.",
    without_root: "Exclude the GPU from long jobs, and send the report to the administrator.",
};

/// How much a counter may increase on a healthy link. PCIe allows one wrong bit in 10^12, and each
/// causes a replay. As in DCGM, the limit covers at least one minute, which gives 31 replays at
/// Gen5 x16.
fn tolerated(case: &Case<'_>, count: &Count) -> u64 {
    const USUAL: Link = Link { generation: 3, width: 16 };
    if count.counter != Counter::PcieReplays {
        return 0;
    }
    let link = case.topology.hops_above(count.function).last().and_then(|hop| hop.link());
    let seconds = case.report.soak.map_or(0.0, |soak| soak.seconds).max(60.0);
    (link.unwrap_or(USUAL).gb_per_s() * 8e9 * seconds * 1e-12).ceil() as u64
}

const RESEAT: &str = "A PCIe link is unreliable. Power the machine off, and reseat the card and \
                      any riser or cable. If the errors continue, have the hardware repaired.";

const RETRAIN: &str = "An NVLink is unreliable. Power the machine off and on, and reseat the \
                       NVLink bridge if there is one. If the errors continue, have the board \
                       repaired.";

fn on_links(case: &Case<'_>) -> Option<Finding> {
    let risen =
        risen_counters(case.topology).filter(|count| !gpus_at(case, count.function).is_empty());
    let risen = non_empty(risen.filter(|count| count.rise() > tolerated(case, count)))?;
    let (mut devices, mut pairs, mut evidence) = (BTreeSet::new(), Vec::new(), Vec::new());
    for count in &risen {
        devices.extend(gpus_at(case, count.function).iter().map(|gpu| gpu.id));
        pairs.extend(pairs_through(case, count.function, count.counter.is_nvlink()));
        let (place, what) = (case.name(&[count.function].into()), count.counter.to_string());
        evidence.push(format!("{place}: {what} rose by {}, from {}.", count.rise(), count.before));
    }
    let summary = format!(
        "{} on the links of {} rose during the live test.",
        words::count(risen.len(), "error counter"),
        case.name(&devices)
    );
    let repair = |count: &Count| if count.counter.is_nvlink() { RETRAIN } else { RESEAT };
    let mut repairs = risen.iter().map(repair).unique();
    let ports =
        risen.iter().map(|count| count.function).filter(|id| !devices.contains(id)).collect_vec();
    let finding = Finding::new(Code::LinkErrors, summary)
        .because(abridged(evidence))
        .on_pairs(pairs)
        .blaming(devices)
        .at(ports)
        .advise(Remedy::Lasting, repairs.join(" "));
    Some(finding)
}

fn on_nics(case: &Case<'_>) -> Option<Finding> {
    let seconds = case.report.soak.map_or(0.0, |soak| soak.seconds);
    let is_too_fast = |count: &Count| {
        count.counter.tolerated_on_a_nic(seconds).is_some_and(|most| count.rise() > most)
    };
    let risen = non_empty(risen_counters(case.topology).filter(is_too_fast))?;
    let nics: BTreeSet<FunctionId> = risen.iter().map(|count| count.function).collect();
    let line = |count: &Count| {
        let nic = case.name(&[count.function].into());
        format!("{nic}: {} rose by {}, from {}.", count.counter, count.rise(), count.before)
    };
    let summary = format!("The RDMA port of {} counted errors during the test.", case.name(&nics));
    let finding = Finding::new(Code::LinkErrors, summary)
        .blaming(nics)
        .because(abridged(risen.iter().map(line)))
        .advise(
            Remedy::Lasting,
            "Clean, reseat or replace the cable and its transceivers, and check the port on the \
             network switch.",
        );
    Some(finding)
}

fn in_old_counts(case: &Case<'_>) -> Option<Finding> {
    let counts = imported_counts(case.topology);
    let high = non_empty(counts.filter(|count| {
        count.before >= count.counter.many() && case.gpus().any(|gpu| gpu.id == count.function)
    }))?;
    let gpus: BTreeSet<FunctionId> = high.iter().map(|count| count.function).collect();
    let line = |count: &Count| {
        format!(
            "{}: {} {} on one link.",
            case.name(&[count.function].into()),
            count.before,
            count.counter
        )
    };
    let summary = format!("NVLinks of {} have counted many errors.", case.name(&gpus));
    let finding = Finding::new(Code::LinkErrors, summary)
        .because(abridged(high.iter().map(line)))
        .on_pairs(gpus.iter().flat_map(|&id| pairs_through(case, id, true)))
        .blaming(gpus)
        .advise(Remedy::Lasting, RETRAIN)
        .advise(Remedy::First, "Check whether the error counts are still rising:")
        .run("topo check --soak 1m");
    Some(finding)
}

/// The error counters that rose during the live test.
fn risen_counters(topology: &Topology<'_>) -> impl Iterator<Item = Count> {
    topology.snapshot.counters.items().iter().copied().filter(|count| count.rise() > 0)
}

/// The NVLink error counts from an imported file. They are totals that were read once, not before
/// and after a test.
fn imported_counts(topology: &Topology<'_>) -> impl Iterator<Item = Count> {
    let counts = topology.snapshot.counters.items().iter().copied();
    counts.filter(|count| {
        count.after.is_none()
            && count.counter.is_nvlink()
            && topology.snapshot.origin.has(Source::SmiNvlink)
    })
}
