//! One PCIe link, and what it carries.

use crate::snapshot::{Acs, Fact, Function, FunctionId, Host, Link, LinkEnd};

/// One PCIe link.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hop<'a> {
    /// The root port or downstream port at its upper end. A device directly on a bus has none.
    pub(crate) port: Option<FunctionId>,
    /// The function at its lower end.
    pub(crate) function: FunctionId,
    upper: Option<&'a Function>,
    lower: &'a Function,
    /// Whether a hypervisor emulates its port. The port's speed and ACS then say nothing about the
    /// hardware.
    pub(crate) emulated_port: bool,
    /// Whether a hypervisor emulates the whole link.
    emulated: bool,
    /// Whether the link keeps its speed when idle, so that its current speed is meaningful.
    pub(super) steady: bool,
}

impl<'a> Hop<'a> {
    pub(super) fn new(
        port: Option<(FunctionId, &'a Function)>,
        (function, lower): (FunctionId, &'a Function),
        host: &Host,
    ) -> Self {
        let (port, upper) = port.unzip();
        let is_virtual = host.virtual_machine.get();
        let is_emulated =
            |bridge: &Function| is_virtual != Some(false) && bridge.has_ids_of_a_hypervisor();
        let emulated_port = upper.is_some_and(is_emulated);
        // A hypervisor passes devices through to a VM, but never the switches above them.
        let emulated =
            lower.is_bridge() && (is_virtual == Some(true) || emulated_port || is_emulated(lower));
        Self { port, function, upper, lower, emulated_port, emulated, steady: false }
    }

    /// Identifies the link. The functions of one card share a link, so they get the same value.
    pub(crate) fn identity(self) -> FunctionId {
        self.port.unwrap_or(self.function)
    }

    /// The ACS of its port.
    pub(crate) fn acs(self) -> &'a Fact<Acs> {
        match self.upper {
            Some(port) if !self.emulated_port => &port.acs,
            _ => &Fact::Absent,
        }
    }

    fn upper_end(self) -> Option<LinkEnd> {
        if self.emulated || self.emulated_port { None } else { self.upper?.link.get() }
    }

    pub(crate) fn lower_end(self) -> Option<LinkEnd> {
        if self.emulated { None } else { self.lower.link.get() }
    }

    /// Those of its two ends whose link is known.
    pub(crate) fn ends(self) -> impl Iterator<Item = (FunctionId, LinkEnd)> {
        let lower = self.lower_end().map(|end| (self.function, end));
        self.port.zip(self.upper_end()).into_iter().chain(lower)
    }

    /// The highest speed and width that both ends support, if both are known.
    pub(crate) fn capable(self) -> Option<Link> {
        let (upper, lower) = (self.upper_end()?.max, self.lower_end()?.max);
        let generation = upper.generation.min(lower.generation);
        Some(Link { generation, width: upper.width.min(lower.width) })
    }

    /// The link as it was while the live test kept it busy.
    pub(crate) fn loaded(self) -> Option<Link> {
        self.lower_end()?.loaded
    }

    /// The link's state at a time when it was not slowed down to save power.
    pub(crate) fn when_active(self) -> Option<Link> {
        let end = self.lower_end()?;
        if self.steady { end.loaded.or(Some(end.current)) } else { end.loaded }
    }

    /// The link's usable speed and width: the negotiated width, at the highest speed that both ends
    /// support. The current speed of a link above a GPU says little, because an idle link drops to
    /// Gen1.
    pub(crate) fn link(self) -> Option<Link> {
        if self.steady
            && let Some(link) = self.when_active()
        {
            return Some(link);
        }
        let end = self.lower_end().or(self.upper_end())?;
        let top = self.capable().or(end.loaded).unwrap_or(end.max);
        Some(Link { generation: top.generation, width: end.loaded.unwrap_or(end.current).width })
    }

    /// Whether the parent of its lower end is known.
    pub(crate) fn lower_is_placed(self) -> bool {
        self.lower.parent.known().is_some()
    }

    /// Whether the link is real hardware whose speed and width were not read.
    pub(crate) fn is_unread(self) -> bool {
        !self.emulated && !self.lower.link.is_settled()
    }

    pub(crate) fn gb_per_s(self) -> Option<f64> {
        self.link().map(Link::gb_per_s)
    }

    /// The hop with the lowest bandwidth. If several are equal, it is the first of them.
    pub(crate) fn narrowest(hops: impl Iterator<Item = Self>) -> Option<Self> {
        let rated = hops.filter_map(|hop| Some((hop.gb_per_s()?, hop)));
        rated.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, hop)| hop)
    }
}
