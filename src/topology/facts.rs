//! What is known of the machine and of each of its parts. Answers ask here, rather than read the
//! snapshot's records.

use std::collections::BTreeSet;

use super::{Device, Topology};
use crate::Error;
use crate::snapshot::{
    Architecture, Count, Cuda, Event, Fabric, Fact, Function, FunctionId, Gpu, Hex, Host, Live,
    Logged, Nccl, Nvml, Origin, Paste, Port, ReadError, Source,
};

impl<'a> Topology<'a> {
    pub(crate) fn host(&self) -> &'a Host {
        &self.snapshot.host
    }

    pub(crate) fn origin(&self) -> &'a Origin {
        &self.snapshot.origin
    }

    pub(crate) fn nvml(&self) -> &'a Fact<Nvml> {
        &self.snapshot.nvml
    }

    pub(crate) fn cuda(&self) -> &'a Fact<Cuda> {
        &self.snapshot.cuda
    }

    pub(crate) fn live(&self) -> &'a Fact<Live> {
        &self.snapshot.live
    }

    pub(crate) fn cluster(&self) -> Option<&'a crate::snapshot::Cluster> {
        self.snapshot.cluster.as_ref()
    }

    pub(crate) fn paste(&self) -> &'a Fact<Paste> {
        &self.snapshot.paste
    }

    pub(crate) fn kernel_log(&self) -> &'a Fact<Vec<Logged>> {
        &self.snapshot.kernel_log
    }

    /// The counts that a file gives, with no test between two readings.
    pub(crate) fn standing_counts(&self) -> impl Iterator<Item = Count> {
        let counts = self.snapshot.counters.items().iter().copied();
        counts.filter(|count| count.after.is_none() && self.origin().has(Source::SmiNvlink))
    }

    /// The error counters that rose during the live test.
    pub(crate) fn risen_counters(&self) -> impl Iterator<Item = Count> {
        self.snapshot.counters.items().iter().copied().filter(|count| count.rise() > 0)
    }

    /// How far the error counters rose in a soak on a GPU's way to a peer or to the host, if any
    /// could be read. The way to a peer does not cross the links that lie above both.
    pub(crate) fn link_errors(&self, gpu: &Device, peer: Option<&Device>) -> Option<u64> {
        self.live().known()?.soak?;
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
        let from_nvml = self.nvml().known().and_then(|nvml| nvml.driver.known());
        from_nvml.or(self.host().driver.known()).map(String::as_str)
    }

    /// The first number of its version, such as 580.
    pub(crate) fn driver_branch(&self) -> Option<u32> {
        self.driver_version()?.split('.').next()?.parse().ok()
    }

    /// Whether the NVIDIA driver is known to have GPUs, or to be installed where no source says
    /// more: whoever sends an error of nvidia-smi has one.
    pub(crate) fn has_driver(&self) -> bool {
        self.nvml().known().is_some()
            || self.origin().has(Source::SmiError)
            || self.gpus_on_bus().any(|id| self.has_nvidia_driver(id))
    }

    pub(crate) fn is_modelled(&self) -> bool {
        self.snapshot.modelled
    }

    pub(crate) fn is_virtual(&self) -> bool {
        self.host().virtual_machine == Fact::Known(true)
    }

    /// Whether [`Topology::nics`] gives all that the machine has.
    pub(crate) fn knows_nics(&self) -> bool {
        self.snapshot.nics.is_settled()
    }

    /// Every function that is not a port, by address.
    pub(crate) fn functions(&self) -> impl Iterator<Item = (FunctionId, &'a Function)> {
        self.nodes
            .iter()
            .filter_map(|(node, &index)| Some((node.function()?, self.graph[index].function?)))
    }

    pub(crate) fn host_bridges(&self) -> impl Iterator<Item = crate::snapshot::HostId> {
        self.snapshot.host_bridges.keys().copied()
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

    /// Whether the driver has lost it.
    pub(crate) fn is_lost(&self, gpu: &Device) -> bool {
        self.gpu(gpu).is_some_and(Gpu::is_lost)
    }

    /// Whether it is lost, or a call about it never returned.
    pub(crate) fn is_unresponsive(&self, gpu: &Device) -> bool {
        self.gpu(gpu).is_some_and(Gpu::is_unresponsive)
    }

    pub(crate) fn fabric(&self, gpu: &Device) -> &'a Fact<Fabric> {
        self.gpu(gpu).map_or(&Fact::NotCollected, |gpu| &gpu.fabric)
    }

    pub(crate) fn mig(&self, gpu: &Device) -> &'a Fact<bool> {
        self.gpu(gpu).map_or(&Fact::NotCollected, |gpu| &gpu.mig)
    }

    pub(crate) fn memory_mib(&self, gpu: &Device) -> &'a Fact<u64> {
        self.gpu(gpu).map_or(&Fact::NotCollected, |gpu| &gpu.memory_mib)
    }

    /// The NUMA node that is its own memory.
    pub(crate) fn own_numa_node(&self, gpu: &Device) -> &'a Fact<u32> {
        self.gpu(gpu).map_or(&Fact::NotCollected, |gpu| &gpu.numa_node)
    }

    /// The board that it shares with another GPU.
    pub(crate) fn board(&self, gpu: &Device) -> &'a Fact<u32> {
        self.gpu(gpu).map_or(&Fact::NotCollected, |gpu| &gpu.board)
    }

    pub(crate) fn port(&self, nic: &Device) -> &'a Fact<Port> {
        self.nic(nic).map_or(&Fact::NotCollected, |nic| &nic.port)
    }

    pub(crate) fn device_id(&self, id: FunctionId) -> &'a Fact<Hex> {
        self.any_function(id).map_or(&Fact::NotCollected, |function| &function.device)
    }

    /// The kernel driver that it is bound to.
    pub(crate) fn kernel_driver(&self, id: FunctionId) -> &'a Fact<String> {
        self.any_function(id).map_or(&Fact::NotCollected, |function| &function.driver)
    }

    /// The type of its IOMMU group.
    pub(crate) fn iommu(&self, id: FunctionId) -> &'a Fact<String> {
        self.any_function(id).map_or(&Fact::NotCollected, |function| &function.iommu)
    }

    /// That type, if it makes the IOMMU translate a GPU's addresses.
    pub(crate) fn translating_iommu(&self, gpu: &Device) -> Option<&'a String> {
        self.iommu(gpu.id).known().filter(|mode| mode.starts_with("DMA"))
    }

    pub(crate) fn bar1_mib(&self, id: FunctionId) -> &'a Fact<u64> {
        self.any_function(id).map_or(&Fact::NotCollected, |function| &function.bar1_mib)
    }

    /// The node that the firmware gives it, which its host bridge may belie.
    pub(crate) fn firmware_node(&self, id: FunctionId) -> &'a Fact<u32> {
        self.any_function(id).map_or(&Fact::NotCollected, |function| &function.numa_node)
    }

    pub(crate) fn is_in_mig(&self, gpu: &Device) -> bool {
        self.mig(gpu).get() == Some(true)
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
        self.kernel_driver(id).known().is_some_and(|driver| driver.contains("vfio"))
    }

    pub(crate) fn is_nvswitch(&self, id: FunctionId) -> bool {
        self.function(id).is_some_and(Function::is_nvswitch)
    }

    /// Whether a function is a bridge, or too little is known to rule that out.
    pub(crate) fn may_be_bridge(&self, id: FunctionId) -> bool {
        self.any_function(id)
            .is_none_or(|function| function.is_bridge() || function.class.known().is_none())
    }

    pub(crate) fn has_nvidia_driver(&self, id: FunctionId) -> bool {
        self.function(id).is_some_and(Function::has_nvidia_driver)
    }

    /// Whether this process may use the device node of a GPU that NVML does not list.
    pub(crate) fn has_device_node(&self, id: FunctionId) -> bool {
        self.function(id).is_some_and(|function| function.device_node == Some(true))
    }

    /// The first thing that could not be read of a GPU.
    pub(crate) fn error_of(&self, gpu: &Device) -> Option<&'a ReadError> {
        self.gpu(gpu)?.errors().next()
    }

    pub(crate) fn is_confidential(&self) -> Fact<bool> {
        self.nvml().as_ref().and_then(|nvml| nvml.confidential_computing.clone())
    }

    pub(crate) fn is_arm(&self) -> bool {
        self.host().cpu.architecture.get() == Some(Architecture::Arm)
    }

    /// CUDA's number for it, if CUDA sees it.
    pub(crate) fn cuda_ordinal(&self, gpu: &Device) -> Option<u32> {
        Some(self.cuda().known()?.gpus.get(&gpu.id)?.ordinal)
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
        !self.is_off_the_bus(gpu) && self.last_heard_of(gpu).any(Event::is_failed_start)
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
        logged.into_iter().flatten().map(|logged| logged.event())
    }
}
