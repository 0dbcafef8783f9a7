//! One node's check, with the figures that a monitor keeps beside its verdict.

use std::time::SystemTime;

use crate::answers::check::Checked;
use crate::answers::{Answer, Unknown};
use crate::topology::{Device, Hop, Topology};

pub(crate) struct Monitored {
    pub(crate) checked: Checked,
    pub(crate) devices: Vec<DeviceLinks>,
    /// When the machine was read, which for a file is not now.
    pub(crate) taken: Option<SystemTime>,
    pub(crate) modelled: bool,
}

/// The links of a GPU or a NIC, as far as they are known.
pub(crate) struct DeviceLinks {
    pub(crate) device: Device,
    pub(crate) lanes: Option<u8>,
    /// The most that both ends of its link have.
    pub(crate) most_lanes: Option<u8>,
    /// What the narrowest link between it and the host carries.
    pub(crate) route_gb_per_s: Option<f64>,
    pub(crate) nvlinks_up: Option<u32>,
}

/// A check that could not run. It takes the place of the last result, which may have been good.
pub(crate) struct NotChecked {
    pub(crate) cause: String,
    pub(crate) tried: SystemTime,
}

impl Monitored {
    pub(crate) fn new(checked: Checked, topology: &Topology<'_>, modelled: bool) -> Self {
        let devices = topology.selected_gpus().chain(topology.nics());
        let devices = devices.map(|device| DeviceLinks::new(topology, device)).collect();
        Self { checked, devices, taken: taken(topology), modelled }
    }
}

impl DeviceLinks {
    fn new(topology: &Topology<'_>, device: &Device) -> Self {
        let mut hops = topology.hops_above(device.id);
        if topology.bypasses_pcie(device) {
            hops.clear();
        }
        let own = hops.last().copied();
        Self {
            device: device.clone(),
            lanes: own.and_then(Hop::link).map(|link| link.width),
            most_lanes: own.and_then(Hop::capable).map(|link| link.width),
            route_gb_per_s: Hop::narrowest(hops.into_iter()).and_then(Hop::gb_per_s),
            nvlinks_up: topology.nvlinks_up(device),
        }
    }
}

impl Answer for Monitored {
    fn found(&self) -> bool {
        self.checked.found()
    }

    fn unknowns(&self) -> Vec<Unknown> {
        self.checked.unknowns()
    }
}

impl Answer for NotChecked {
    fn unknowns(&self) -> Vec<Unknown> {
        vec![Unknown::gap("check", &self.cause)]
    }
}

pub(super) fn taken(topology: &Topology<'_>) -> Option<SystemTime> {
    humantime::parse_rfc3339(topology.origin().taken.known()?).ok()
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Failed,
    /// The check could not run, or its file could not be read.
    NotChecked,
    /// Something that was asked for was not done.
    Incomplete,
    /// Nothing fails it, and the live test was not asked for.
    Untested,
    Passed,
}

impl Standing {
    pub(crate) const ALL: [Self; 5] =
        [Self::Failed, Self::NotChecked, Self::Incomplete, Self::Untested, Self::Passed];

    pub(crate) fn of(checked: &Checked) -> Self {
        if checked.found() {
            Self::Failed
        } else if checked.unknowns().iter().any(|unknown| unknown.incomplete) {
            Self::Incomplete
        } else if checked.report.live {
            Self::Passed
        } else {
            Self::Untested
        }
    }

    /// Its stable name.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::NotChecked => "not-checked",
            Self::Incomplete => "incomplete",
            Self::Untested => "untested",
            Self::Passed => "passed",
        }
    }
}
