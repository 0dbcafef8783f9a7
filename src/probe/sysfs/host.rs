//! The CPUs, the NUMA nodes, and what kind of machine this is.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};

use super::Sysfs;
use super::classes::Node;
use crate::probe::Depth;
use crate::snapshot::{Architecture, Cpu, Fact, Host, Nccl, NumaNode};

/// DMI vendors that mean a virtual machine. Amazon and Google use theirs on bare metal too.
const HYPERVISORS: [&str; 5] =
    ["QEMU", "VMware", "Xen", "Microsoft Corporation", "Cloud Hypervisor"];

/// What Docker, Podman, Kubernetes and Apptainer leave in a container.
const CONTAINER_MARKS: [&str; 4] =
    [".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io", ".singularity.d"];

impl Sysfs {
    pub(super) fn numa_nodes(&self) -> Fact<BTreeMap<u32, NumaNode>> {
        let names = self.list::<Node>().entries();
        let ids = names.items().iter();
        let ids: Vec<u32> =
            ids.filter_map(|name| name.strip_prefix("node")?.parse().ok()).collect();
        let node = |&id: &u32| -> (u32, NumaNode) {
            let node = self.member::<Node>(format!("node{id}"));
            (id, NumaNode { cpus: node.cpus(), distances: node.distances(ids.len()) })
        };
        names.map(|_| ids.iter().map(node).collect())
    }

    pub(super) fn host(&self, depth: Depth) -> Host {
        let cpus = self.folder("sys/devices/system/cpu").required("online");
        let (cpuset_cpus, cpuset_nodes) = self.cpuset();
        let mut host = Host { cpus, cpuset_cpus, cpuset_nodes, ..Host::default() };
        if depth >= Depth::Names {
            host.driver = self.folder("sys/module/nvidia").optional("version");
        }
        if depth >= Depth::Links {
            let kernel = self.folder("proc/sys/kernel");
            host.name = kernel.optional("hostname");
            host.kernel = kernel.optional("osrelease");
            host.container = CONTAINER_MARKS.iter().any(|mark| self.folder("").path(mark).exists());
            let info = self.first_cpu();
            host.cpu = info.known().map(CpuInfo::cpu).unwrap_or_default();
            host.virtual_machine = info.and_then(|info| info.hypervisor_flag()).or_else(|| {
                let vendor = self.folder("sys/class/dmi/id").optional("sys_vendor");
                vendor.map(|vendor: String| HYPERVISORS.iter().any(|name| vendor.starts_with(name)))
            });
        }
        host
    }

    /// Adds the limits that a job would have in this process's environment: the size of `/dev/shm`,
    /// the IMEX channels, and locked memory.
    pub(in crate::probe) fn add_limits(&self, nccl: &mut Nccl) {
        let shm = rustix::fs::statvfs(self.folder("dev").path("shm")).ok();
        // A tmpfs without a limit has no blocks.
        let bytes =
            shm.map(|shm| shm.f_blocks.saturating_mul(shm.f_frsize)).filter(|&bytes| bytes > 0);
        nccl.shm_mib = bytes.map(|bytes| bytes >> 20).into();
        if self.folder("dev").path("").is_dir() {
            let channels = fs::read_dir(self.folder("dev").path("nvidia-caps-imex-channels"));
            nccl.imex_channels = Fact::Known(channels.map_or(0, Iterator::count) as u32);
        }
        nccl.locked_kib = self.folder("proc/self").text("limits").and_then(|limits| {
            let soft = limits
                .split_once("Max locked memory")
                .and_then(|(_, rest)| rest.split_whitespace().next());
            soft.and_then(|bytes| bytes.parse::<u64>().ok()).map(|bytes| bytes >> 10).into()
        });
    }

    /// The first CPU is enough: all of `cpuinfo` is slow to read.
    fn first_cpu(&self) -> Fact<CpuInfo> {
        self.folder("proc").open("cpuinfo").map(|file| {
            let lines = BufReader::new(file).lines().map_while(Result::ok).take(64);
            CpuInfo(lines.take_while(|line| !line.is_empty()).collect())
        })
    }
}

/// The lines of one entry of `/proc/cpuinfo`.
struct CpuInfo(Vec<String>);

impl CpuInfo {
    fn field(&self, key: &str) -> Option<&str> {
        let mut fields = self.0.iter().filter_map(|line| line.split_once(':'));
        fields.find(|(own, _)| own.trim() == key).map(|(_, value)| value.trim())
    }

    /// Only x86 has the flag.
    fn hypervisor_flag(&self) -> Fact<bool> {
        let flags = self.field("flags");
        flags.map(|flags| flags.split_whitespace().any(|flag| flag == "hypervisor")).into()
    }

    /// Each architecture has its own fields. They identify it even in a sysroot from another
    /// machine.
    fn cpu(&self) -> Cpu {
        let architecture = if self.field("vendor_id").is_some() {
            Architecture::X86
        } else if self.field("CPU implementer").is_some() {
            Architecture::Arm
        } else if self.field("cpu").is_some_and(|name| name.starts_with("POWER")) {
            Architecture::Power
        } else {
            return Cpu::default();
        };
        let number = |key: &str| self.field(key).and_then(|value| value.parse().ok()).into();
        Cpu {
            architecture: Fact::Known(architecture),
            vendor: self.field("vendor_id").map(String::from).into(),
            family: number("cpu family"),
            model: number("model"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpu(entry: &str) -> Cpu {
        CpuInfo(entry.lines().map(String::from).collect()).cpu()
    }

    #[test]
    fn each_architecture_is_told_by_its_own_fields() {
        let epyc =
            cpu("vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel name\t: 7\nmodel\t\t: 17");
        assert_eq!(epyc.vendor, Fact::Known("AuthenticAMD".into()));
        assert_eq!((epyc.family.get(), epyc.model.get()), (Some(25), Some(17)));

        let grace = cpu("processor\t: 0\nCPU implementer\t: 0x41\nCPU architecture: 8");
        assert_eq!(grace.architecture, Fact::Known(Architecture::Arm));
        assert_eq!(grace.vendor, Fact::Absent);

        let power = cpu("processor\t: 0\ncpu\t\t: POWER9, altivec supported");
        assert_eq!(power.architecture, Fact::Known(Architecture::Power));
        assert_eq!(cpu("processor\t: 0"), Cpu::default());
    }
}
