//! Reads a GPU's NVLinks, asking about each once.

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::field_id as field;

use super::raw;
use super::watchdog::Calls;
use crate::snapshot::{Bundle, BusId, Fact, FunctionId, LinkState, Remote};

/// How many link numbers to query, unless the driver reports more links. The links that exist need
/// not have the lowest numbers. nvml-wrapper's own limit is only 18.
const SLOTS: u32 = 36;

pub(super) fn bundles(calls: &Calls, gpu: &Device<'_>) -> Fact<Vec<Bundle>> {
    let count = fields(calls, gpu, field::NVML_FI_DEV_NVLINK_LINK_COUNT, 1).pop().flatten();
    let count = count.unwrap_or(0).clamp(SLOTS, Bundle::MAX_LINKS);
    let states = fields(calls, gpu, field::NVML_FI_DEV_NVLINK_GET_STATE, count);
    let mut bundles: Vec<Bundle> = Vec::new();
    for (link, code) in (0..).zip(states) {
        let state = match state(calls, gpu, link, code) {
            Fact::Known(state) => state,
            Fact::Unreadable(error) => return Fact::Unreadable(error),
            _ => continue,
        };
        match far_end(calls, gpu, link, state) {
            Fact::Known(end) => Bundle::add_link(&mut bundles, link, state, end),
            other => return other.map(|_| Vec::new()),
        }
    }
    if bundles.is_empty() { Fact::Absent } else { Fact::Known(bundles) }
}

/// The rate of one link, in MB/s.
pub(super) fn speed(calls: &Calls, gpu: &Device<'_>) -> Fact<u32> {
    let ids = [field::NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, field::NVML_FI_DEV_NVLINK_GET_SPEED];
    let mut speeds = ids.into_iter().flat_map(|id| fields(calls, gpu, id, 1)).flatten();
    speeds.find(|&speed| speed > 0).into()
}

/// Reads an NVML field that counts links of one kind.
pub(super) fn count(calls: &Calls, gpu: &Device<'_>, id: u32) -> Fact<u32> {
    fields(calls, gpu, id, 1).pop().flatten().into()
}

/// Reads an NVML field for each link. If the call fails, every value is `None`. Callers then fall
/// back to older calls, which report the failure.
pub(super) fn fields(calls: &Calls, gpu: &Device<'_>, id: u32, links: u32) -> Vec<Option<u32>> {
    match calls.make("nvmlDeviceGetFieldValues", || raw::field(gpu, id, links)) {
        Fact::Known(values) => values,
        _ => vec![None; links as usize],
    }
}

/// A link's state. Only the NVML field distinguishes a sleeping link from one that is down, and
/// older drivers lack that field.
fn state(calls: &Calls, gpu: &Device<'_>, link: u32, field: Option<u32>) -> Fact<LinkState> {
    match field {
        Some(1) => Fact::Known(LinkState::Up),
        Some(2) => Fact::Known(LinkState::Asleep),
        // 3 is a link that has trained but may carry no traffic.
        Some(0 | 3) => Fact::Known(LinkState::Down),
        _ => calls
            .make("nvmlDeviceGetNvLinkState", || gpu.link_wrapper_for(link).is_active())
            .map(|active| if active { LinkState::Up } else { LinkState::Down }),
    }
}

/// The type and the PCI address of the device at the other end of a link. One of the two may be
/// missing.
fn far_end(
    calls: &Calls,
    gpu: &Device<'_>,
    link: u32,
    state: LinkState,
) -> Fact<(Remote, Option<FunctionId>)> {
    if state == LinkState::Down {
        return Fact::Known((Remote::Unknown, None));
    }
    let remote = calls.make("nvmlDeviceGetNvLinkRemoteDeviceType", || raw::remote(gpu, link));
    let pci = calls
        .make("nvmlDeviceGetNvLinkRemotePciInfo", || gpu.link_wrapper_for(link).remote_pci_info());
    let address =
        pci.known().and_then(|pci| pci.bus_id.parse::<BusId>().ok()).map(FunctionId::from);
    match (remote.get(), pci) {
        (None | Some(Remote::Gpu | Remote::Unknown), Fact::Unreadable(error)) => {
            Fact::Unreadable(error)
        }
        (remote, _) => Fact::Known((remote.unwrap_or(Remote::Unknown), address)),
    }
}
