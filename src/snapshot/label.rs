//! The labels of the matrix.

use std::str::FromStr;

use derive_more::Display;
use itertools::Itertools;

/// How two devices are connected. A greater label is a closer connection.
///
/// ```
/// use gpu_topo::Label;
///
/// assert!(Label::NvLink(1) > Label::Pix && Label::Node > Label::Sys);
/// assert_eq!(Label::NvLink(18).to_string(), "NV18");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[non_exhaustive]
#[display(rename_all = "UPPERCASE")]
pub enum Label {
    /// Across the interconnect between NUMA nodes.
    Sys,
    /// Between host bridges of one NUMA node.
    Node,
    /// Through one host bridge.
    Phb,
    /// Through several PCIe switches.
    Pxb,
    /// Through at most one PCIe switch.
    Pix,
    /// Over this many NVLinks.
    #[display("NV{_0}")]
    NvLink(u32),
}

/// The labels that a pair may have: one, unless part of the tree is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{}", self.iter().format("|"))]
pub(crate) struct Labels {
    pub(crate) farthest: Label,
    pub(crate) closest: Label,
}

impl Labels {
    pub(crate) fn certain(self) -> Option<Label> {
        (self.farthest == self.closest).then_some(self.closest)
    }

    /// From the closest to the farthest.
    pub(crate) fn iter(self) -> impl Iterator<Item = Label> {
        let between = move |label: &Label| (self.farthest..self.closest).contains(label);
        [self.closest].into_iter().chain(Label::PCIE.into_iter().filter(between))
    }
}

impl From<Label> for Labels {
    fn from(label: Label) -> Self {
        Self { farthest: label, closest: label }
    }
}

impl Label {
    /// From the closest to the farthest.
    pub(crate) const PCIE: [Self; 5] = [Self::Pix, Self::Pxb, Self::Phb, Self::Node, Self::Sys];

    pub(crate) fn nvlinks(self) -> u32 {
        if let Self::NvLink(count) = self { count } else { 0 }
    }

    pub(crate) fn is_nvlink(self) -> bool {
        matches!(self, Self::NvLink(_))
    }

    /// Whether the route turns at a PCIe switch, and so does not pass through the CPU.
    pub(crate) fn is_switched(self) -> bool {
        matches!(self, Self::Pix | Self::Pxb)
    }
}

impl FromStr for Label {
    type Err = crate::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let nvlink = text.strip_prefix("NV").and_then(|count| count.parse().ok()).map(Self::NvLink);
        let label = nvlink.or_else(|| Self::PCIE.into_iter().find(|pcie| pcie.to_string() == text));
        label.ok_or_else(|| {
            crate::Error::UnknownName(format!("{text:?} is not a label such as PIX or NV18"))
        })
    }
}

stored_as_text!(Label, "^(SYS|NODE|PHB|PXB|PIX|NV[0-9]+)$");
