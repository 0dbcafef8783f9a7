//! Reads lines of the kernel's log.

use std::collections::HashSet;

use memchr::memmem;

use super::{build, parts};
use crate::snapshot::logs::kernel::{self, MARKS};
use crate::snapshot::logs::nccl::release;
use crate::snapshot::{BusId, Event, Fact, Function, Logged, Snapshot, Source};

/// Returns `None` if no line reports an event or the loading of the driver.
pub(super) fn read(text: &str) -> Option<Snapshot> {
    let events = events(text);
    let loaded = parts::after(text, "NVRM: loading NVIDIA UNIX").last();
    let driver = loaded.and_then(|line| line.split_whitespace().find_map(release));
    if events.is_empty() && driver.is_none() && parts::mentions(text, "SXid (").next().is_none() {
        return None;
    }
    // A line about a function starts with its driver's name and its address.
    let address = |rest: &str| rest.split_once(": ")?.0.parse::<BusId>().ok();
    let driven: HashSet<BusId> = text.split("nvidia ").skip(1).filter_map(address).collect();
    let functions = events.iter().map(|logged| logged.function);
    let gpus: Vec<BusId> = functions.filter(|id| driven.contains(id)).collect();
    let mut snapshot = machine(events);
    snapshot.host.driver = Fact::if_stated(driver);
    snapshot.pci.extend(gpus.into_iter().map(|id| (id.into(), parts::bare_gpu())));
    Some(snapshot)
}

pub(super) fn events(text: &str) -> Vec<Logged> {
    if MARKS.iter().all(|mark| memmem::find(text.as_bytes(), mark.as_bytes()).is_none()) {
        return Vec::new();
    }
    kernel::events(text.lines())
}

/// Builds a machine from events. A driver message about a function shows that it is a GPU or an
/// NVSwitch, even if it has since fallen off the bus.
pub(super) fn machine(events: Vec<Logged>) -> Snapshot {
    let mut snapshot = build::blank(Source::KernelLog);
    for logged in &events {
        let function = match logged.event() {
            event if event.is_of_pcie() => continue,
            Event::SwitchXid(_) => {
                Function { class: Fact::Known(parts::OTHER_BRIDGE), ..parts::bare_gpu() }
            }
            _ => parts::bare_gpu(),
        };
        snapshot.pci.insert(logged.function.into(), function);
    }
    snapshot.kernel_log = Fact::Known(events);
    snapshot
}

/// Adds the events of another log of the same boot. Those that both have count once.
pub(super) fn extend(events: &mut Vec<Logged>, others: Vec<Logged>) {
    let known: HashSet<_> = events.iter().map(|logged| (logged.function, logged.event())).collect();
    let named: HashSet<_> = events.iter().map(|logged| logged.function).collect();
    // It is unknown which log is later, so a recovery in one must not cancel an error in the other.
    let adds = |other: &Logged| match other.event() {
        Event::Recovery(0) => !named.contains(&other.function),
        event => !known.contains(&(other.function, event)),
    };
    events.extend(others.into_iter().filter(adds));
}
