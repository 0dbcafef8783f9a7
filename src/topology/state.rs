//! Whether a GPU can be used, by the word of its driver or of the kernel's log.

use super::{Device, Topology};
use crate::snapshot::{Event, Fabric, Fact, FunctionId, Gpu, Logged};

impl Topology<'_> {
    /// Whether the driver has lost it.
    pub(crate) fn is_lost(&self, gpu: &Device) -> bool {
        self.gpu(gpu).is_some_and(Gpu::is_lost)
    }

    /// Whether it is lost, or a call about it never returned.
    pub(crate) fn is_unresponsive(&self, gpu: &Device) -> bool {
        self.gpu(gpu).is_some_and(Gpu::is_unresponsive)
    }

    pub(crate) fn fabric(&self, gpu: &Device) -> Fact<Fabric> {
        self.gpu(gpu).map_or(Fact::NotCollected, |gpu| gpu.fabric.clone())
    }

    /// CUDA's number for it, if CUDA sees it.
    pub(crate) fn cuda_ordinal(&self, gpu: &Device) -> Option<u32> {
        Some(self.cuda().known()?.gpus.get(&gpu.id)?.ordinal)
    }

    pub(crate) fn is_in_mig(&self, gpu: &Device) -> bool {
        self.gpu(gpu).is_some_and(|gpu| gpu.mig == Fact::Known(true))
    }

    /// What the kernel has logged of a function in this boot.
    pub(crate) fn logged_of(&self, id: FunctionId) -> impl Iterator<Item = &Logged> {
        self.kernel_log().items().iter().filter(move |logged| id == logged.function.into())
    }

    /// Whether it is lost, by the driver's word or by the log's.
    pub(crate) fn is_off_the_bus(&self, gpu: &Device) -> bool {
        self.is_lost(gpu) || self.last_heard_of(gpu).any(Event::is_loss)
    }

    /// Whether a file lists it, although the driver could not start it.
    pub(crate) fn failed_to_start(&self, gpu: &Device) -> bool {
        !self.is_off_the_bus(gpu)
            && self.last_heard_of(gpu).any(|event| event == Event::StartFailed)
    }

    /// Whether it is neither off the bus, nor failed to start.
    pub(crate) fn is_running(&self, gpu: &Device) -> bool {
        !self.is_off_the_bus(gpu) && !self.failed_to_start(gpu)
    }

    /// A GPU's events, unless sysfs or NVML has shown it since: a reset can bring a GPU back.
    fn last_heard_of(&self, gpu: &Device) -> impl Iterator<Item = Event> {
        let is_named = self.gpu(gpu).is_some_and(|gpu| gpu.name.known().is_some());
        let has_answered = self.origin().has_sysfs() || self.nvml().known().is_some() && is_named;
        let logged = if has_answered { None } else { Some(self.logged_of(gpu.id)) };
        logged.into_iter().flatten().map(|logged| logged.event)
    }
}
