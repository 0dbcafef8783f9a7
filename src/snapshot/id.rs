//! PCI addresses, and how a snapshot names the parts of the tree whose address is unknown.

use derive_more::{Display, From};
use std::fmt;
use std::str::FromStr;

/// A PCI function. One whose address is unknown gets a name, so that no address has to be invented.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, From)]
pub(crate) enum FunctionId {
    #[from]
    Address(BusId),
    /// `GPU3`, by its number.
    #[display("GPU{_0}")]
    Gpu(u32),
    /// `NIC1`, by its number.
    #[display("NIC{_0}")]
    Nic(u32),
    /// `bridge7`. The number means nothing outside its snapshot.
    #[display("bridge{_0}")]
    Bridge(u32),
}

/// A host bridge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub(crate) enum HostId {
    Bus(RootBus),
    /// `host2`. The number means nothing outside its snapshot.
    #[display("host{_0}")]
    Unnamed(u32),
}

/// The bridge or host bridge directly above a PCI function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub(crate) enum Parent {
    Host(HostId),
    Bridge(FunctionId),
}

impl FunctionId {
    pub(crate) fn address(self) -> Option<BusId> {
        if let Self::Address(id) = self { Some(id) } else { None }
    }
}

impl Parent {
    pub(crate) fn bridge(self) -> Option<FunctionId> {
        if let Self::Bridge(id) = self { Some(id) } else { None }
    }
}

fn number_after(prefix: &str, text: &str) -> Option<u32> {
    text.strip_prefix(prefix)?.parse().ok()
}

impl FromStr for FunctionId {
    type Err = ParseBusIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(number) = number_after("GPU", text) {
            Ok(Self::Gpu(number))
        } else if let Some(number) = number_after("NIC", text) {
            Ok(Self::Nic(number))
        } else if let Some(number) = number_after("bridge", text) {
            Ok(Self::Bridge(number))
        } else {
            text.parse().map(Self::Address)
        }
    }
}

impl FromStr for HostId {
    type Err = ParseBusIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match number_after("host", text) {
            Some(number) => Ok(Self::Unnamed(number)),
            None => text.parse().map(Self::Bus),
        }
    }
}

impl FromStr for Parent {
    type Err = ParseBusIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self::Bridge).or_else(|_| text.parse().map(Self::Host))
    }
}

stored_as_text!(
    FunctionId,
    r"^([0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]|(GPU|NIC|bridge)[0-9]+)$"
);
stored_as_text!(HostId, "^([0-9a-f]{4,8}:[0-9a-f]{2}|host[0-9]+)$");
stored_as_text!(
    Parent,
    r"^([0-9a-f]{4,8}:[0-9a-f]{2}(:[01][0-9a-f]\.[0-7])?|(host|bridge)[0-9]+)$"
);

/// The address of a PCI function.
///
/// It reads the spellings of sysfs, NVML and lspci, and prints that of sysfs.
///
/// ```
/// let id: gpu_topo::BusId = "00000000:0A:00.0".parse()?;
/// assert_eq!(id.to_string(), "0000:0a:00.0");
/// assert_eq!(id, "0a:00.0".parse()?);
/// # Ok::<(), gpu_topo::ParseBusIdError>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{bus}:{device:02x}.{function}")]
pub struct BusId {
    pub(crate) bus: RootBus,
    pub(crate) device: u8,
    pub(crate) function: u8,
}

/// A domain and a bus number, which is how sysfs names a host bridge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{domain:04x}:{number:02x}")]
pub(crate) struct RootBus {
    pub(crate) domain: u32,
    pub(crate) number: u8,
}

/// Text that is not a PCI address.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a PCI address such as 0000:3b:00.0")]
pub struct ParseBusIdError(String);

fn hex<T: TryFrom<u32>>(digits: &str) -> Option<T> {
    if !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return None;
    }
    u32::from_str_radix(digits, 16).ok()?.try_into().ok()
}

impl FromStr for RootBus {
    type Err = ParseBusIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (domain, number) = text.split_once(':').unwrap_or(("0", text));
        let bus = hex(domain).zip(hex(number)).map(|(domain, number)| Self { domain, number });
        bus.ok_or_else(|| ParseBusIdError(text.into()))
    }
}

impl FromStr for BusId {
    type Err = ParseBusIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = text.rsplit_once(':').and_then(|(bus, slot)| {
            let (device, function) = slot.split_once('.')?;
            Some(Self { bus: bus.parse().ok()?, device: hex(device)?, function: hex(function)? })
        });
        // The bounds also refuse FFFFFFFF:FF:FF.0, which NVML gives for an unknown address.
        id.filter(|id| id.device < 32 && id.function < 8)
            .ok_or_else(|| ParseBusIdError(text.into()))
    }
}

impl fmt::Debug for BusId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

stored_as_text!(BusId, r"^[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]$");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_five_digit_domain_is_kept() {
        assert_eq!("10000:01:00.0".parse::<BusId>().unwrap().to_string(), "10000:01:00.0");
    }

    #[test]
    fn what_is_no_address_is_refused() {
        for text in ["", "0", "FFFFFFFF:FF:FF.0", "0000:00:00.8", "0:100:00.0", "+0:00:00.0"] {
            assert!(text.parse::<BusId>().is_err(), "{text}");
        }
    }
}
