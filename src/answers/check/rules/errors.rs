//! Errors that the machine noticed itself: in the kernel's log, and in its links' counters.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Case, abridged, non_empty};
use crate::answers::Unknown;
use crate::answers::check::{Code, Finding, Pair, Remedy, Severity, Verdict};
use crate::snapshot::{BusId, Count, Counter, Event, Fact, FunctionId, Link, Logged};
use crate::topology::Device;
use crate::util::words;

/// The checked GPUs that are a function, or lie below it.
fn gpus_at<'a>(case: &Case<'a>, id: FunctionId) -> Vec<&'a Device> {
    case.gpus().filter(|gpu| case.topology.chain(gpu.id).contains(&id)).collect()
}

/// The pairs whose traffic may pass a function, over NVLink or over PCIe.
fn pairs_through<'a>(case: &Case<'a>, id: FunctionId, nvlink: bool) -> Vec<&'a Pair> {
    if nvlink {
        let is_switch = case.topology.is_nvswitch(id);
        let pairs = case.report.pairs().iter().filter(|pair| pair.is_nvlink());
        return pairs
            .filter(|pair| is_switch || pair.from().id == id || pair.to().id == id)
            .collect();
    }
    let passing = case
        .pcie_pairs()
        .filter(|(_, route)| route.hops().any(|hop| hop.function == id || hop.port == Some(id)));
    passing.map(|(pair, _)| pair).collect()
}

/// A logged event as evidence.
pub(super) fn quote(case: &Case<'_>, logged: &Logged) -> String {
    let what = match logged.event() {
        Event::Xid(code) | Event::NonfatalXid(code) => format!("Xid {code}"),
        Event::AfterXid(code) => format!("a job was ended by Xid {code}"),
        Event::SwitchXid(code) => format!("SXid {code}"),
        Event::FellOffBus => "it fell off the bus".into(),
        Event::StartFailed => "it failed to start".into(),
        Event::NoAddressSpace => "the firmware gave one of its BARs no address".into(),
        Event::FatalAer => "a fatal PCIe error".into(),
        Event::Other => "a message".into(),
        Event::IommuFault => "an IOMMU fault".into(),
        Event::UncorrectedAer => "an uncorrected PCIe error".into(),
    };
    let times = if logged.times > 1 { format!(", {} times", logged.times) } else { String::new() };
    let (id, line) = (logged.function, &logged.line);
    format!("{}, {what}{times}: {line}", case.name_with_address(id.into()))
}

pub(super) fn in_kernel_log(case: &Case<'_>) -> Option<Finding> {
    const IOMMU: &str = "For the IOMMU's faults, boot with iommu=pt (on Arm, iommu.passthrough=1).";
    const LINK: &str = "A link or a GPU has failed since the boot. Drain the machine and power it off and \
        on; if that comes back, have the card, its slot or the board serviced.";

    let topology = case.topology;
    let matters = |logged: &&Logged| {
        let id = logged.function.into();
        let gpus = gpus_at(case, id);
        // `gpu-lost` quotes all that was logged of a lost GPU.
        let is_lost = gpus.iter().any(|gpu| gpu.id == id && topology.is_off_the_bus(gpu));
        let is_nvswitch = topology.is_nvswitch(id);
        logged.event().is_of_a_link() && !is_lost && (is_nvswitch || !gpus.is_empty())
    };
    let logged = non_empty(topology.kernel_log().items().iter().filter(matters))?;
    let (mut devices, mut pairs) = (BTreeSet::new(), Vec::new());
    for one in &logged {
        let gpus = non_empty(gpus_at(case, one.function.into()).iter().map(|gpu| gpu.id));
        devices.extend(gpus.unwrap_or_else(|| vec![one.function.into()]));
        pairs.extend(pairs_through(case, one.function.into(), one.event().is_nvlink()));
    }
    // A reset leaves the log as it is, so data that has crossed those links since outweighs it.
    let works_again = !pairs.is_empty() && pairs.iter().all(|pair| pair.verdict() == Verdict::Ok);
    let fatal = logged.iter().filter(|one| one.event().is_fatal()).collect_vec();
    let severity = if fatal.is_empty() || works_again && case.report.live {
        Severity::Warning
    } else {
        Severity::Fault
    };
    let what = match fatal[..] {
        [] => "errors",
        _ if fatal.iter().any(|one| one.event().is_nvlink()) => "fatal NVLink errors",
        _ => "fatal PCIe errors",
    };
    let summary = format!("The kernel has logged {what} for {} in this boot.", case.name(&devices));
    let advice = logged
        .iter()
        .map(|one| if one.event() == Event::IommuFault { IOMMU } else { LINK })
        .unique()
        .join(" ");
    let finding = Finding::new(Code::KernelReports, severity, summary)
        .because(abridged(logged.iter().map(|one| quote(case, one))))
        .on_pairs(pairs)
        .blaming(devices)
        .advise(Remedy::Lasting, advice)
        .save_the_log_first();
    Some(finding)
}

pub(super) fn nonfatal(case: &Case<'_>) -> Option<Finding> {
    let logged = case.gpus().flat_map(|gpu| case.topology.logged_of(gpu.id));
    let logged = non_empty(logged.filter(|one| matches!(one.event(), Event::NonfatalXid(_))))?;
    let gpus: BTreeSet<FunctionId> = logged.iter().map(|one| one.function.into()).collect();
    let summary = format!(
        "The kernel has logged NVLink events for {} that the driver calls nonfatal. They need no action.",
        case.name(&gpus)
    );
    let finding = Finding::new(Code::KernelReports, Severity::Note, summary).blaming(gpus);
    Some(finding.because(abridged(logged.iter().map(|one| quote(case, one)))))
}

pub(super) fn log_in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let text = match case.topology.kernel_log() {
        Fact::Unreadable(error) => format!("what the kernel has logged ({})", error.reason),
        Fact::NotCollected => "what the kernel has logged".into(),
        Fact::Known(logged) => return unplaced(case, logged),
        Fact::Absent => return None,
    };
    Some(Unknown::limit("kernel-log", text))
}

/// The errors of functions that may or may not lie on a GPU's way to the host, where the source
/// does not give that way by its addresses.
fn unplaced(case: &Case<'_>, logged: &[Logged]) -> Option<Unknown> {
    let topology = case.topology;
    let is_traced = |gpu: &Device| {
        topology.host_bridge_of(gpu).is_some()
            && topology.chain(gpu.id).iter().all(|id| id.address().is_some())
    };
    if case.gpus().all(is_traced) {
        return None;
    }
    let may_be_on_the_way =
        |&id: &BusId| topology.may_be_bridge(id.into()) && gpus_at(case, id.into()).is_empty();
    let grave = logged.iter().filter(|one| one.event().is_of_pcie());
    let functions = non_empty(grave.map(|one| one.function).unique().filter(may_be_on_the_way))?;
    let text = format!(
        "the kernel's log has errors of {}, and no source says whether that is a GPU or a port above one",
        words::some(functions, 4)
    );
    Some(Unknown::gap("kernel-log", text))
}

/// The Xids that are neither a link's nor an application's, such as those of memory or firmware.
/// No rule judges them, but a report that found nothing must not seem to have cleared them.
pub(super) fn other_xids(case: &Case<'_>) -> Option<Unknown> {
    let topology = case.topology;
    let (mut codes, mut gpus) = (BTreeSet::new(), BTreeSet::new());
    for gpu in case.gpus().filter(|gpu| !topology.is_off_the_bus(gpu)) {
        let events = topology.logged_of(gpu.id).map(|logged| logged.event());
        let unjudged = events.filter(|event| !event.is_an_applications() && !event.is_of_a_link());
        for code in unjudged.filter_map(Event::first_xid) {
            codes.insert(code);
            gpus.insert(gpu.id);
        }
    }
    let codes = words::some(non_empty(codes)?, 6);
    let text = format!(
        "how grave the logged Xid {codes} of {} is (NVIDIA's Xid catalog says)",
        case.name(&gpus)
    );
    Some(Unknown::limit("xid", text))
}

/// PCIe allows one wrong bit in 10^12, and each costs a replay. As in DCGM, that is reckoned over a
/// minute at least: 31 at Gen5 x16.
fn tolerated(case: &Case<'_>, count: &Count) -> u64 {
    const USUAL: Link = Link { generation: 3, width: 16 };
    if count.counter != Counter::PcieReplays {
        return 0;
    }
    let link = case.topology.hops_above(count.function).last().and_then(|hop| hop.link());
    let seconds = case.report.soak.map_or(0.0, |soak| soak.seconds).max(60.0);
    (link.unwrap_or(USUAL).gb_per_s() * 8e9 * seconds * 1e-12).ceil() as u64
}

const RESEAT: &str = "A PCIe link is marginal. With the power off, reseat the card and any riser or \
    cable. If the errors stay, have it serviced.";
const RETRAIN: &str = "An NVLink is marginal. Power the machine off and on, and reseat the NVLink \
    bridge if there is one. If the errors stay, have the board serviced.";

pub(super) fn on_links(case: &Case<'_>) -> Option<Finding> {
    let risen =
        case.topology.risen_counters().filter(|count| !gpus_at(case, count.function).is_empty());
    let risen = non_empty(risen.filter(|count| count.rise() > tolerated(case, count)))?;
    let (mut devices, mut pairs, mut evidence) = (BTreeSet::new(), Vec::new(), Vec::new());
    for count in &risen {
        devices.extend(gpus_at(case, count.function).iter().map(|gpu| gpu.id));
        pairs.extend(pairs_through(case, count.function, count.counter.is_nvlink()));
        let (place, what) = (case.name(&[count.function].into()), count.counter.in_words());
        evidence.push(format!("{place}: {what} rose by {}, from {}.", count.rise(), count.before));
    }
    let summary = format!(
        "{} of the links of {} rose during the live test.",
        words::count(risen.len(), "error counter"),
        case.name(&devices)
    );
    let cure = |count: &Count| if count.counter.is_nvlink() { RETRAIN } else { RESEAT };
    let mut cures = risen.iter().map(cure).unique();
    let ports =
        risen.iter().map(|count| count.function).filter(|id| !devices.contains(id)).collect_vec();
    let finding = Finding::new(Code::LinkErrors, Severity::Warning, summary)
        .because(abridged(evidence))
        .on_pairs(pairs)
        .blaming(devices)
        .at(ports)
        .advise(Remedy::Lasting, cures.join(" "));
    Some(finding)
}

pub(super) fn in_old_counts(case: &Case<'_>) -> Option<Finding> {
    /// A guess. Sound links gather a few errors in months, and the bad ones of public reports reach
    /// the ceiling of 65,535.
    const MANY_REPLAYS: u64 = 1000;
    /// In one survey of 5,760 links, the only one with any had 505, and failed five days later.
    const MANY_RECOVERIES: u64 = 100;
    let many = |counter: Counter| {
        if counter == Counter::NvlinkRecoveries { MANY_RECOVERIES } else { MANY_REPLAYS }
    };
    let counts = case.topology.standing_counts();
    let high = non_empty(counts.filter(|count| {
        count.before >= many(count.counter) && case.gpus().any(|gpu| gpu.id == count.function)
    }))?;
    let gpus: BTreeSet<FunctionId> = high.iter().map(|count| count.function).collect();
    let line = |count: &Count| {
        format!(
            "{}: {} {} on one link.",
            case.name(&[count.function].into()),
            count.before,
            count.counter.in_words()
        )
    };
    let summary = format!("NVLinks of {} have counted many errors.", case.name(&gpus));
    let finding = Finding::new(Code::LinkErrors, Severity::Warning, summary)
        .because(abridged(high.iter().map(line)))
        .on_pairs(gpus.iter().flat_map(|&id| pairs_through(case, id, true)))
        .blaming(gpus)
        .advise(Remedy::Lasting, RETRAIN)
        .advise(Remedy::First, "See whether they still rise:")
        .run("topo check --soak 1m");
    Some(finding)
}
