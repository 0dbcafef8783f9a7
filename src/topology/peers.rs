//! What the snapshot says of the things that decide whether a job uses peer access.

use super::{Device, Topology};
use crate::snapshot::{Function, FunctionId, Hex, Nccl, Source};

impl<'a> Topology<'a> {
    pub(crate) fn nccl(&self) -> &'a Nccl {
        &self.snapshot.nccl
    }

    /// What the tree says of a function, even of a port. NCCL takes some ports for switches.
    pub(crate) fn any_function(&self, id: FunctionId) -> Option<&'a Function> {
        self.snapshot.pci.get(&id)
    }

    /// The subsystem's ids of a Broadcom bridge. Where sysfs was read and has none, NCCL takes 0.
    pub(crate) fn subsystem(&self, id: FunctionId) -> Option<(Hex, Hex)> {
        let was_read = self.origin().has(Source::Sysfs) || self.origin().has(Source::Sysroot);
        self.any_function(id)?.subsystem.or(was_read.then_some((Hex(0), Hex(0))))
    }

    /// Whether a NIC's port is known not to be active.
    pub(crate) fn is_down(&self, nic: &Device) -> bool {
        self.nic(nic).and_then(|nic| nic.port.known()).is_some_and(|port| !port.active)
    }
}
