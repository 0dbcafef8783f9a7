//! Queries about a device or the machine that several answers share. A query that only one rule
//! needs stays in that rule's file.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::{Device, Topology};
use crate::Error;
use crate::snapshot::{Event, Fact, Function, FunctionId, Gpu, Logged, Port};

impl<'a> Topology<'a> {
    /// What is known of a PCI function. All its facts are unknown if it is not in the tree.
    pub(crate) fn pci(&self, id: FunctionId) -> &'a Function {
        static UNKNOWN: LazyLock<Function> = LazyLock::new(Function::default);
        self.snapshot.pci.get(&id).unwrap_or(&UNKNOWN)
    }

    /// What the driver reports for a GPU. All its facts are unknown if the driver does not list it.
    pub(crate) fn state(&self, gpu: &Device) -> &'a Gpu {
        static UNKNOWN: LazyLock<Gpu> = LazyLock::new(Gpu::default);
        self.gpu(gpu).unwrap_or(&UNKNOWN)
    }
    /// How much the error counters rose during a soak test, on a GPU's route to a peer or to the
    /// host. It is `None` if no counter could be read. A route to a peer excludes the links above
    /// both GPUs.
    pub(crate) fn link_errors(&self, gpu: &Device, peer: Option<&Device>) -> Option<u64> {
        self.snapshot.live.known()?.soak?;
        let counts = self.snapshot.counters.known()?;
        let over_nvlink = peer.is_some_and(|peer| self.nvlink_route(gpu, peer).is_some());
        let route = &self.chain(gpu.id) ^ &peer.map(|peer| self.chain(peer.id)).unwrap_or_default();
        let read_twice = counts
            .iter()
            .filter(|count| count.after.is_some() && count.counter.is_nvlink() == over_nvlink);
        read_twice
            .filter(|count| route.contains(&count.function))
            .map(|count| count.rise())
            .reduce(u64::saturating_add)
    }

    /// A function, and every port and switch above it.
    pub(crate) fn chain(&self, id: FunctionId) -> BTreeSet<FunctionId> {
        let hops = self.hops_above(id).into_iter();
        hops.flat_map(|hop| [hop.function, hop.identity()]).chain([id]).collect()
    }

    /// The GPUs, the NVSwitches and the NICs, and every bridge above those.
    pub(crate) fn functions_of_interest(&self) -> BTreeSet<FunctionId> {
        let nvidia =
            self.functions().filter(|(_, function)| function.is_gpu() || function.is_nvswitch());
        let devices = self.gpus().iter().chain(self.nics()).map(|device| device.id);
        nvidia.map(|(id, _)| id).chain(devices).flat_map(|id| self.chain(id)).collect()
    }

    pub(crate) fn driver_version(&self) -> Option<&'a str> {
        let from_nvml = self.snapshot.nvml.known().and_then(|nvml| nvml.driver.known());
        from_nvml.or(self.snapshot.host.driver.known()).map(String::as_str)
    }

    /// The first number of the driver's version, such as 580.
    pub(crate) fn driver_branch(&self) -> Option<u32> {
        self.driver_version()?.split('.').next()?.parse().ok()
    }

    pub(crate) fn is_virtual(&self) -> bool {
        self.snapshot.host.virtual_machine == Fact::Known(true)
    }

    /// Every function that is not a port, by address.
    pub(crate) fn functions(&self) -> impl Iterator<Item = (FunctionId, &'a Function)> {
        self.nodes
            .iter()
            .filter_map(|(node, &index)| Some((node.function()?, self.graph[index].function?)))
    }

    /// The NVIDIA GPUs in the tree, whichever driver they are bound to.
    pub(crate) fn gpus_on_bus(&self) -> impl Iterator<Item = FunctionId> {
        self.functions().filter(|(_, function)| function.is_gpu()).map(|(id, _)| id)
    }

    /// The functions with the same vendor and model as `id`. Two unknown models count as equal.
    pub(crate) fn of_same_model(&self, id: FunctionId) -> impl Iterator<Item = FunctionId> {
        let model =
            |function: &'a Function| (&function.vendor, &function.device, function.is_gpu());
        let own = self.function(id).map(model);
        self.functions().filter(move |&(_, other)| Some(model(other)) == own).map(|(id, _)| id)
    }

    /// Fails if an answer about every pair of GPUs and NICs would take more than about 1 GiB.
    pub(crate) fn ensure_pairs_fit(&self) -> Result<(), Error> {
        const MOST_GPUS: usize = 768;
        const MOST_WITH_NICS: usize = 2048;
        let (gpus, nics) = (self.gpus().len(), self.nics().count());
        if gpus > MOST_GPUS || gpus + nics > MOST_WITH_NICS {
            return Err(Error::TooLarge(format!(
                "the machine has {gpus} GPUs and {nics} NICs; this command supports at most {MOST_GPUS} GPUs, and {MOST_WITH_NICS} GPUs and NICs together"
            )));
        }
        Ok(())
    }

    /// The GPUs that a check is about.
    pub(crate) fn selected_gpus(&self) -> impl Iterator<Item = &Device> {
        self.gpus().iter().filter(|gpu| self.is_selected(gpu))
    }

    pub(crate) fn is_selected(&self, gpu: &Device) -> bool {
        self.snapshot.selected.as_ref().is_none_or(|ids| ids.contains(&gpu.id))
    }

    /// The value for a snapshot's `selected` that limits a check to the named GPUs. Without names,
    /// it returns the current value.
    pub(crate) fn selection(&self, names: &[String]) -> Result<Option<Vec<FunctionId>>, Error> {
        if names.is_empty() || self.gpus().is_empty() {
            return Ok(self.snapshot.selected.clone());
        }
        let mut ids = Vec::new();
        for name in names {
            let gpu = Device::find(self.gpus(), name)?;
            if self.gpu(gpu).is_some_and(|listed| listed.function.known().is_none())
                && !self.is_placed(gpu)
            {
                return Err(Error::UnknownName(format!(
                    "{gpu} cannot be selected, because the driver does not report its PCI address"
                )));
            }
            ids.push(gpu.id);
        }
        Ok(Some(ids))
    }

    pub(crate) fn port(&self, nic: &Device) -> &'a Fact<Port> {
        self.nic(nic).map_or(&Fact::NotCollected, |nic| &nic.port)
    }

    /// The type of a GPU's IOMMU group, if it is one in which the IOMMU translates addresses.
    pub(crate) fn translating_iommu(&self, gpu: &Device) -> Option<&'a String> {
        self.pci(gpu.id).iommu.known().filter(|mode| mode.starts_with("DMA"))
    }

    /// Whether a NIC's port is known not to be active.
    pub(crate) fn is_down(&self, nic: &Device) -> bool {
        self.port(nic).get().is_some_and(|port| !port.active)
    }

    pub(crate) fn is_up(&self, nic: &Device) -> bool {
        self.port(nic).get().is_some_and(|port| port.active)
    }

    /// Whether it is bound to `vfio-pci` or a variant of that, as on a host of VMs.
    pub(crate) fn is_for_a_guest(&self, id: FunctionId) -> bool {
        self.pci(id).driver.known().is_some_and(|driver| driver.contains("vfio"))
    }

    pub(crate) fn is_confidential(&self) -> Fact<bool> {
        self.snapshot.nvml.as_ref().and_then(|nvml| nvml.confidential_computing.clone())
    }

    /// CUDA's number for it, if CUDA sees it.
    pub(crate) fn cuda_ordinal(&self, gpu: &Device) -> Option<u32> {
        Some(self.snapshot.cuda.known()?.gpus.get(&gpu.id)?.ordinal)
    }

    /// What the kernel has logged of a function in this boot.
    pub(crate) fn logged_of(&self, id: FunctionId) -> impl Iterator<Item = &Logged> {
        self.snapshot.kernel_log.items().iter().filter(move |logged| id == logged.function.into())
    }

    /// Whether the driver or the kernel log says that the GPU has fallen off the bus.
    pub(crate) fn is_off_the_bus(&self, gpu: &Device) -> bool {
        self.state(gpu).is_lost() || self.events_since_last_seen(gpu).any(Event::is_loss)
    }

    /// Whether the GPU is listed, but the kernel log says that the driver could not start it.
    pub(crate) fn failed_to_start(&self, gpu: &Device) -> bool {
        !self.is_off_the_bus(gpu) && self.events_since_last_seen(gpu).any(Event::is_failed_start)
    }

    /// Whether the GPU is still on the bus and did not fail to start.
    pub(crate) fn is_running(&self, gpu: &Device) -> bool {
        !self.is_off_the_bus(gpu) && !self.failed_to_start(gpu)
    }

    /// A GPU's logged events, or none if sysfs or NVML has seen the GPU since then. A reset can
    /// bring a lost GPU back.
    fn events_since_last_seen(&self, gpu: &Device) -> impl Iterator<Item = Event> {
        let is_named = self.gpu(gpu).is_some_and(|gpu| gpu.name.known().is_some());
        let has_answered =
            self.snapshot.origin.has_sysfs() || self.snapshot.nvml.known().is_some() && is_named;
        let logged = if has_answered { None } else { Some(self.logged_of(gpu.id)) };
        logged.into_iter().flatten().map(|logged| logged.event())
    }
}
