//! What a message of the kernel means.

use serde::Deserialize;

use super::kernel::xid;
use super::{Xid, XidAction};
use crate::snapshot::BusId;

/// The meaning of a kernel message. Snapshot formats 2 and 3 stored it under the names of these
/// variants, so the upgrade code depends on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Event {
    /// An error of a GPU, or of an application on it.
    Xid(u32),
    /// An NVLink event that the driver calls `Nonfatal`.
    NonfatalXid(u32),
    /// A job was ended, and the driver names this earlier Xid as the cause.
    AfterXid(u32),
    /// Xid 154: the driver now asks for this recovery action, as NVML numbers them. 0 is none.
    Recovery(u32),
    /// A fatal error of an NVSwitch.
    SwitchXid(u32),
    FellOffBus,
    /// The driver could not start the GPU.
    StartFailed,
    /// The firmware gave one of the GPU's BARs no address, so the driver did not bind to the GPU.
    NoAddressSpace,
    /// The IOMMU refused the function's DMA.
    IommuFault,
    UncorrectedAer,
    /// An uncorrected PCIe error that took the link down.
    FatalAer,
    /// A message that no rule uses.
    Other,
}

impl Event {
    /// Classifies a message, which must start at the kernel's own text, after any log prefix.
    pub(crate) fn of(message: &str) -> Self {
        let has = |words: &str| message.contains(words);
        match xid(message) {
            Some((_, code)) if has("SXid (") && (has(", Fatal") || has(", Severity 1")) => {
                Self::SwitchXid(code)
            }
            Some(_) if has("SXid (") => Self::Other,
            Some((_, code)) => Self::of_xid(code, message),
            None if has("RmInitAdapter failed") => Self::StartFailed,
            None if has("fallen off the bus") => Self::FellOffBus,
            None if has("BAR") && has(" is 0M @ 0x0") => Self::NoAddressSpace,
            None if has("DMAR: [DMA") || has("[IO_PAGE_FAULT") => Self::IommuFault,
            None if has("Uncorrect") && has("(Fatal)") => Self::FatalAer,
            None if has("Uncorrect") || has("AER: can't recover") => Self::UncorrectedAer,
            None => Self::Other,
        }
    }

    /// The shortest message that is classified as this event. It replaces a log line that was
    /// removed.
    pub(crate) fn bare_message(self, function: BusId) -> String {
        match self {
            Self::Xid(code) => format!("Xid (PCI:{function}): {code}, ..."),
            Self::NonfatalXid(code) => format!("Xid (PCI:{function}): {code}, ... Nonfatal ..."),
            Self::AfterXid(code) => {
                format!("Xid (PCI:{function}): 45, ... caused by previous Xid {code}")
            }
            Self::Recovery(action) => format!("Xid (PCI:{function}): 154, ... to {action:#x} ..."),
            Self::SwitchXid(code) => format!("SXid (PCI:{function}): {code}, Fatal ..."),
            Self::FellOffBus => "... fallen off the bus".into(),
            Self::StartFailed => "... RmInitAdapter failed".into(),
            Self::NoAddressSpace => "BAR... is 0M @ 0x0".into(),
            Self::IommuFault => "DMAR: [DMA ..., or AMD-Vi: ... [IO_PAGE_FAULT ...".into(),
            Self::UncorrectedAer => "... Uncorrected ...".into(),
            Self::FatalAer => "... Uncorrected (Fatal) ...".into(),
            Self::Other => "...".into(),
        }
    }

    /// Whether the driver could not start the GPU.
    pub(crate) fn is_failed_start(self) -> bool {
        matches!(self, Self::StartFailed | Self::NoAddressSpace)
    }

    /// Whether it is about a port or a device on PCIe, and not from the GPU's driver.
    pub(crate) fn is_of_pcie(self) -> bool {
        matches!(self, Self::IommuFault | Self::UncorrectedAer | Self::FatalAer)
    }

    /// Whether a link or a switch has failed.
    pub(crate) fn is_fatal(self) -> bool {
        self.is_nvlink() || self == Self::FatalAer
    }
    fn of_xid(code: u32, message: &str) -> Self {
        let cause = message
            .split_once("caused by previous Xid ")
            .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
        let is_nonfatal = message.contains(" Nonfatal") && !message.contains(" Fatal");
        let action = message
            .rsplit_once(" to 0x")
            .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        if let (154, Some(action)) = (code, action) {
            return Self::Recovery(action);
        }
        match (code, cause) {
            (144..=150, _) if is_nonfatal => Self::NonfatalXid(code),
            (_, Some(cause)) if Self::Xid(code).is_harmless() => Self::AfterXid(cause),
            _ => Self::Xid(code),
        }
    }

    /// This event's Xid. For a cleanup after an earlier Xid, it is the earlier one.
    pub(crate) fn first_xid(self) -> Option<u32> {
        if let Self::Xid(code) | Self::AfterXid(code) = self { Some(code) } else { None }
    }

    /// The row of that Xid in NVIDIA's catalogue.
    pub(crate) fn xid(self) -> Option<&'static Xid> {
        Xid::of(self.first_xid()?)
    }

    /// Whether it is an Xid for which nothing has to be done to the GPU.
    pub(crate) fn is_harmless(self) -> bool {
        let action = self.xid().map(|xid| xid.action);
        matches!(action, Some(XidAction::Application | XidAction::Ignore))
            || matches!(self, Self::NonfatalXid(_) | Self::Recovery(0))
    }

    /// Whether it means that the GPU has fallen off the bus.
    pub(crate) fn is_loss(self) -> bool {
        matches!(self, Self::FellOffBus | Self::Xid(79))
    }

    /// Whether it is a fatal error of an NVLink or an NVSwitch.
    pub(crate) fn is_nvlink(self) -> bool {
        self.xid().is_some_and(|xid| xid.action == XidAction::Nvlink)
            || matches!(self, Self::SwitchXid(_))
    }

    /// Whether it reports a problem on a link between devices, either NVLink or PCIe.
    pub(crate) fn is_of_a_link(self) -> bool {
        self.is_nvlink() || self.is_loss() || self.is_of_pcie() || self == Self::AfterXid(79)
    }
}
