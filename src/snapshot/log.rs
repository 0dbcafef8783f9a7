//! What the kernel logged about PCI devices during this boot.

use serde::{Deserialize, Serialize};

use super::BusId;

/// One kind of event at one function, however often it was logged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Logged {
    pub(crate) function: BusId,
    pub(crate) event: Event,
    pub(crate) times: u32,
    /// The first such line, without its prefix. An anonymous snapshot has none.
    pub(crate) line: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) enum Event {
    /// An error of a GPU, or of an application on it.
    Xid(u32),
    /// An NVLink event that the driver calls `Nonfatal`.
    NonfatalXid(u32),
    /// A job was ended, and the driver names this earlier Xid as the cause.
    AfterXid(u32),
    /// A fatal error of an NVSwitch.
    SwitchXid(u32),
    FellOffBus,
    /// The driver could not start the GPU.
    StartFailed,
    /// The IOMMU refused the function's DMA.
    IommuFault,
    UncorrectedAer,
}

impl Event {
    /// What an Xid with this number and this message is.
    pub(crate) fn of_xid(code: u32, message: &str) -> Self {
        let cause = message
            .split_once("caused by previous Xid ")
            .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
        let is_nonfatal = message.contains(" Nonfatal") && !message.contains(" Fatal");
        match (code, cause) {
            (144..=150, _) if is_nonfatal => Self::NonfatalXid(code),
            (_, Some(cause)) if Self::Xid(code).is_an_applications() => Self::AfterXid(cause),
            _ => Self::Xid(code),
        }
    }

    /// The Xid that it is, or else the earlier one that it only cleans up after.
    pub(crate) fn first_xid(self) -> Option<u32> {
        if let Self::Xid(code) | Self::AfterXid(code) = self { Some(code) } else { None }
    }

    /// Whether it is one of the Xids that NVIDIA's device plugin charges to an application.
    pub(crate) fn is_an_applications(self) -> bool {
        matches!(self.first_xid(), Some(13 | 31 | 43 | 45 | 68 | 109))
    }

    /// Whether it means that the GPU has fallen off the bus.
    pub(crate) fn is_loss(self) -> bool {
        matches!(self, Self::FellOffBus | Self::Xid(79))
    }

    /// The Xids that the open kernel modules name for NVLink's own errors.
    pub(crate) fn is_nvlink(self) -> bool {
        matches!(self.first_xid(), Some(74 | 144..=150)) || matches!(self, Self::SwitchXid(_))
    }

    /// Whether it tells of trouble on the way between devices, by NVLink or by PCIe.
    pub(crate) fn is_of_a_link(self) -> bool {
        self.is_nvlink()
            || self.is_loss()
            || matches!(self, Self::AfterXid(79) | Self::IommuFault | Self::UncorrectedAer)
    }
}
