//! Decides what a GPU needs, from its health readings and from the kernel log.

use super::{Device, Topology};
use crate::snapshot::{Event, FunctionId, Gpu, Indicator, Logged, Source, XidAction};
use crate::util::words;

/// The action that an unhealthy GPU needs. A later variant makes the earlier ones unnecessary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Repair {
    /// No fix is documented. Jobs can continue.
    Watch,
    /// A reset or a reboot at the next opportunity. Jobs can continue until then.
    ResetSoon,
    Reset,
    Reboot,
    PowerCables,
    Replace,
}

/// DCGM's limits.
const MOST_REMAPPED_ROWS: u64 = 512;
const MOST_RETIRED_PAGES: u64 = 63;

/// NVML's code for a call that fails because the GPU needs a reset.
const RESET_REQUIRED: u32 = 16;

impl Repair {
    /// Whether the GPU must not run jobs until this action has been taken.
    pub(crate) fn is_urgent(self) -> bool {
        self >= Self::Reset
    }

    /// The action for one of NVML's recovery codes, and the driver's request in words.
    fn of_recovery_action(action: u64) -> Option<(Self, &'static str)> {
        match action {
            0 => None,
            1 | 4 => Some((Self::Reset, "a reset")),
            2 => Some((Self::Reboot, "a reboot")),
            3 => Some((Self::ResetSoon, "all peer-to-peer traffic to stop")),
            _ => Some((Self::Reset, "a recovery action")),
        }
    }

    /// The action that a logged event requires, and what the event means. Link errors are left to
    /// other rules.
    pub(crate) fn of_event(event: Event) -> Option<(Self, String)> {
        if let Event::Recovery(action) = event {
            let (repair, request) = Self::of_recovery_action(action.into())?;
            return Some((repair, format!("the driver asked for {request} (Xid 154)")));
        }
        let (code, xid) = event.first_xid().zip(event.xid()).filter(|_| !event.is_of_a_link())?;
        let repair = match xid.action {
            XidAction::Application | XidAction::Ignore | XidAction::Nvlink => return None,
            XidAction::Support => Self::Watch,
            XidAction::Reset => Self::Reset,
            XidAction::Reboot => Self::Reboot,
            XidAction::Power => Self::PowerCables,
        };
        Some((repair, format!("{} (Xid {code})", xid.meaning)))
    }

    /// For each health reading that shows a problem: the action needed, and the problem as a
    /// clause.
    pub(crate) fn of_readings(gpu: &Gpu) -> Vec<(Self, String)> {
        let readings =
            gpu.health.iter().filter_map(|(&indicator, reading)| Some((indicator, reading.get()?)));
        let mut all = Vec::from_iter(
            readings.filter_map(|(indicator, value)| Self::of_reading(indicator, value)),
        );
        let mut errors =
            gpu.errors().chain(gpu.health.values().filter_map(|reading| reading.error()));
        if errors.any(|error| error.code == Some(RESET_REQUIRED)) {
            all.extend(Self::of_reading(Indicator::ResetRequired, 1));
        }
        all
    }

    fn of_reading(indicator: Indicator, value: u64) -> Option<(Self, String)> {
        let (repair, trouble) = match indicator {
            _ if value == 0 => return None,
            Indicator::UncorrectedEcc => {
                let errors = words::count(value as usize, "uncorrected ECC error");
                (Self::Reset, format!("its memory has had {errors} since the driver was loaded"))
            }
            Indicator::RemappedRows if value >= MOST_REMAPPED_ROWS => {
                (Self::Replace, format!("{value} rows of its memory have failed"))
            }
            Indicator::RetiredPages if value >= MOST_RETIRED_PAGES => {
                (Self::Replace, format!("{value} pages of its memory have failed"))
            }
            Indicator::RemapPending => {
                (Self::ResetSoon, "a bad row of its memory is waiting to be remapped".into())
            }
            Indicator::RetirementPending => {
                (Self::ResetSoon, "a bad page of its memory is waiting to be retired".into())
            }
            Indicator::RepairPending => (
                Self::ResetSoon,
                "a failed part of the GPU is waiting to be replaced by an on-chip spare".into(),
            ),
            Indicator::RemapFailed => {
                (Self::Replace, "a bad row of its memory could not be remapped".into())
            }
            Indicator::UnrepairableMemory => {
                (Self::Replace, "its memory cannot be repaired".into())
            }
            Indicator::SramThreshold => (
                Self::Replace,
                "its SRAM has had more uncorrected errors than NVIDIA allows".into(),
            ),
            Indicator::RecoveryAction => {
                let (repair, request) = Self::of_recovery_action(value)?;
                (repair, format!("the driver asks for {request}"))
            }
            Indicator::ResetRequired => (Self::Reset, "the driver asks for a reset".into()),
            Indicator::NotAnswering => {
                (Self::Reboot, "it does not answer the driver, so nvidia-smi shows ERR!".into())
            }
            Indicator::SensorFails => {
                (Self::Watch, "nvidia-smi shows ERR! for its fan or its power".into())
            }
            Indicator::RemappedRows
            | Indicator::RetiredPages
            | Indicator::ThermalSlowdown
            | Indicator::PowerBrake => return None,
        };
        Some((repair, trouble))
    }
}

impl Topology<'_> {
    /// The logged events of a GPU that still apply, because no reboot or recovery has cleared them.
    pub(crate) fn uncleared_events(&self, id: FunctionId) -> Vec<&Logged> {
        let mut events: Vec<&Logged> =
            self.logged_of(id).filter(|logged| !logged.rebooted).collect();
        if let Some(withdrawal) =
            events.iter().rposition(|logged| logged.event() == Event::Recovery(0))
        {
            events.drain(..=withdrawal);
        }
        if self.needs_no_recovery(id) {
            events.retain(|logged| {
                Repair::of_event(logged.event())
                    .is_none_or(|(repair, _)| repair == Repair::PowerCables)
            });
        }
        events
    }

    /// Whether the driver reported "no recovery needed" at a time that is known to be after the
    /// log. A reset does not clear the log, so this is the only sign that the GPU has been reset.
    fn needs_no_recovery(&self, id: FunctionId) -> bool {
        let origin = &self.snapshot.origin;
        let state = self.gpus().iter().find(|gpu| gpu.id == id).map(|gpu| self.state(gpu));
        (origin.has_sysfs() || origin.has(Source::BugReport))
            && state.is_some_and(|gpu| {
                gpu.reading(Indicator::RecoveryAction) == Some(0)
                    && Repair::of_readings(gpu).is_empty()
            })
    }

    /// What a GPU needs, if it is unhealthy.
    pub(crate) fn repair(&self, gpu: &Device) -> Option<Repair> {
        let logged = self
            .uncleared_events(gpu.id)
            .into_iter()
            .filter_map(|logged| Repair::of_event(logged.event()));
        logged.chain(Repair::of_readings(self.state(gpu))).map(|(repair, _)| repair).max()
    }

    /// Whether the hardware has slowed down a GPU's clock.
    pub(crate) fn is_throttled(&self, gpu: &Device) -> bool {
        [Indicator::ThermalSlowdown, Indicator::PowerBrake]
            .into_iter()
            .any(|flag| self.state(gpu).reading(flag) > Some(0))
    }
}
