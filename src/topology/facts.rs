//! What several answers ask about a device or the machine. A question that one rule asks stays in
//! that rule's file.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::{Device, Topology};
use crate::Error;
use crate::snapshot::{Event, Fact, Function, FunctionId, Gpu, Logged, Port};

impl<'a> Topology<'a> {
    /// What is known of a PCI function, which is nothing if the tree lacks it.
    pub(crate) fn pci(&self, id: FunctionId) -> &'a Function {
        static UNKNOWN: LazyLock<Function> = LazyLock::new(Function::default);
        self.snapshot.pci.get(&id).unwrap_or(&UNKNOWN)
    }

    /// What the driver says of a GPU, which is nothing if it does not list it.
    pub(crate) fn state(&self, gpu: &Device) -> &'a Gpu {
        static UNKNOWN: LazyLock<Gpu> = LazyLock::new(Gpu::default);
        self.gpu(gpu).unwrap_or(&UNKNOWN)
    }
    /// How far the error counters rose in a soak on a GPU's way to a peer or to the host, if any
    /// could be read. The way to a peer does not cross the links that lie above both.
    pub(crate) fn link_errors(&self, gpu: &Device, peer: Option<&Device>) -> Option<u64> {
        self.snapshot.live.known()?.soak?;
        let counts = self.snapshot.counters.known()?;
        let over_nvlink = peer.is_some_and(|peer| self.nvlink_route(gpu, peer).is_some());
        let way = &self.chain(gpu.id) ^ &peer.map(|peer| self.chain(peer.id)).unwrap_or_default();
        let read_twice = counts
            .iter()
            .filter(|count| count.after.is_some() && count.counter.is_nvlink() == over_nvlink);
        read_twice
            .filter(|count| way.contains(&count.function))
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

    /// The first number of its version, such as 580.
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

    /// The NVIDIA GPUs in the tree, whatever drives them.
    pub(crate) fn gpus_on_bus(&self) -> impl Iterator<Item = FunctionId> {
        self.functions().filter(|(_, function)| function.is_gpu()).map(|(id, _)| id)
    }

    /// The functions of one vendor and model, which may be unknown for all of them alike.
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
                "the machine has {gpus} GPUs and {nics} NICs; the limit for this answer is \
                 {MOST_GPUS} GPUs, and {MOST_WITH_NICS} with the NICs"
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

    /// What a snapshot's `selected` must be to limit a check to the named GPUs. No names changes
    /// nothing.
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
                return Err(Error::UnknownName(format!("{gpu} does not tell its address")));
            }
            ids.push(gpu.id);
        }
        Ok(Some(ids))
    }

    pub(crate) fn port(&self, nic: &Device) -> &'a Fact<Port> {
        self.nic(nic).map_or(&Fact::NotCollected, |nic| &nic.port)
    }

    /// That type, if it makes the IOMMU translate a GPU's addresses.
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

    /// Whether it is lost, by the driver's word or by the log's.
    pub(crate) fn is_off_the_bus(&self, gpu: &Device) -> bool {
        self.state(gpu).is_lost() || self.last_heard_of(gpu).any(Event::is_loss)
    }

    /// Whether a file lists it, although the driver could not start it.
    pub(crate) fn failed_to_start(&self, gpu: &Device) -> bool {
        !self.is_off_the_bus(gpu) && self.last_heard_of(gpu).any(Event::is_failed_start)
    }

    /// Whether it is neither off the bus, nor failed to start.
    pub(crate) fn is_running(&self, gpu: &Device) -> bool {
        !self.is_off_the_bus(gpu) && !self.failed_to_start(gpu)
    }

    /// A GPU's events, unless sysfs or NVML has shown it since: a reset can bring a GPU back.
    fn last_heard_of(&self, gpu: &Device) -> impl Iterator<Item = Event> {
        let is_named = self.gpu(gpu).is_some_and(|gpu| gpu.name.known().is_some());
        let has_answered =
            self.snapshot.origin.has_sysfs() || self.snapshot.nvml.known().is_some() && is_named;
        let logged = if has_answered { None } else { Some(self.logged_of(gpu.id)) };
        logged.into_iter().flatten().map(|logged| logged.event())
    }
}
