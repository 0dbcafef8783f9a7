//! Each finding beside its healthy look-alike, and the tying of causes to evidence.

use std::fs;

use crate::support::*;

/// Two GPUs on one switch. The arguments are options of the root port, the upstream port, the first
/// downstream port and its GPU, and then further lines.
fn switched([root, upstream, port, gpu, extra]: [&str; 5]) -> Rig {
    Rig::new(&format!(
        "package 0 cpus=0-7\nnode 0 cpus=0-7\nroot 0000:00 node=0\n  0000:00:01.0 root-port {root}\n    \
         0000:01:00.0 upstream {upstream}\n      0000:02:00.0 downstream {port}\n        0000:03:00.0 gpu {UNKNOWN_PRODUCT} {gpu}\n      \
         0000:02:01.0 downstream\n        0000:04:00.0 gpu {UNKNOWN_PRODUCT}\n{extra}\n"
    ))
}

/// GPUs of one product, each on its own host bridge, and then further lines.
fn product(gpus: usize, options: &str, extra: &str) -> Rig {
    let gpu = |n| {
        format!(
            "root 0000:{n:x}0 node=0\n  0000:{n:x}0:01.0 root-port\n    0000:{n:x}1:00.0 gpu bar1=131072 {options}\n"
        )
    };
    Rig::new(&format!(
        "package 0 cpus=0-3\nnode 0 cpus=0-3\n{}{extra}\n",
        String::from_iter((1..=gpus).map(gpu))
    ))
}

/// The machine, with one more file in its tree.
fn with_file(rig: Rig, path: &str, text: &str) -> Rig {
    fs::create_dir_all(rig.root().join(path).parent().unwrap()).unwrap();
    fs::write(rig.root().join(path), text).unwrap();
    rig
}

/// Two GPUs, whose kernel has logged a line.
fn logged(line: &str, extra: &str) -> Rig {
    with_file(plain(2, extra), "dev/kmsg", &format!("6,1,5,-;Linux version 6.1\n3,2,9,-;{line}\n"))
}

fn findings(command: &mut std::process::Command) -> Vec<String> {
    let output = command.args(["--format", "json"]).output().unwrap();
    let run = Run { out: String::from_utf8(output.stdout).unwrap(), err: String::new() };
    let has_fault = run.findings().iter().any(|finding| finding.ends_with(":fault"));
    // Only a case that expects `incomplete` may leave anything untested.
    let is_incomplete = !has_fault && output.status.code() == Some(3);
    assert_eq!(output.status.code(), Some(if is_incomplete { 3 } else { has_fault.into() }));
    run.findings().into_iter().chain(is_incomplete.then(|| "incomplete".into())).collect()
}

/// Declares a test for each code: machines, and all that a check of each must find.
macro_rules! cases {
    ($($name:ident: $($command:expr => [$($finding:literal),*]),+;)*) => {$(
        #[test]
        fn $name() {
            $(assert_eq!(findings(&mut $command), Vec::<&str>::from([$($finding),*]), "{}", stringify!($command));)+
        }
    )*};
}

const FLAT: &str = "package 0 cpus=0-3\nnode 0 cpus=0-3\nroot 0000:00 node=-1\n  0000:00:01.0 gpu\n  0000:00:02.0 gpu\n";
const SECOND_NODE: &str = "package 1 cpus=4-7\nnode 1 cpus=4-7\n";
const ROOT_PORTS: &str = "package 0 cpus=0-3\nroot 0000:00\n  0000:00:01.0 root-port acs=0x001d\n    0000:01:00.0 gpu bar1=131072\n  \
                          0000:00:02.0 root-port acs=0x001d\n    0000:02:00.0 gpu bar1=131072\n";
const TIMED: &str = "check --bandwidth --buffer-size 64K";
const CLAIMS: &str = "check --no-live";
const H100: &str = "id=10de:2330 name=NVIDIA_H100_80GB_HBM3";
const V100: &str = "id=10de:1db5 name=Tesla_V100-SXM2-32GB";
const NIC: &str = "      0000:02:02.0 downstream";
const IDLE: &str = "link=gen1x16";

cases! {
    p2p_broken:
        plain(2, "fault 0 1 ones").live(CHECK) => ["p2p-broken:fault"],
        plain(2, "peers 0-1 0-1 status=chipset").live(CHECK) => [];
    p2p_mirror:
        plain(2, "fault 0 1 mirror").live(CHECK) => ["p2p-mirror:fault"],
        plain(2, "fault 0 1 drop").live(CHECK) => ["p2p-broken:fault"];
    p2p_hang:
        plain(2, "fault 0 1 hang").live(&format!("{CHECK} {IMPATIENT}")) => ["p2p-hang:fault"],
        plain(2, "driver init-ms=5000").live(&format!("{CHECK} {IMPATIENT}")) => [];
    p2p_error:
        plain(2, "fault 0 1 error=719").live(CHECK) => ["p2p-error:fault"],
        plain(2, "peers 0 1 enable-error=2").live(CHECK) => ["incomplete"];
    gpu_faulty:
        plain(1, "fault 0 own zeros").live(CHECK) => ["gpu-faulty:fault"],
        plain(1, "gpu 0 open-error=999").live(CHECK) => ["incomplete"];
    gpu_lost:
        plain(2, "gpu 1 lost=yes").live(CHECK) => ["gpu-lost:fault"],
        plain(2, "gpu 1 attach-error=999").live(CLAIMS) => ["gpu-lost:fault"],
        plain(2, "gpu 1 attach-error=8").live(CLAIMS) => ["gpu-lost:fault"],
        plain(2, "gpu 1 attach-error=4").live(CLAIMS) => [],
        plain(2, "driver visible=0").live(CHECK) => ["gpu-hidden:note"];
    nvlink_without_peer_access:
        plain(2, "nvlink 0 1 links=4\npeers 0-1 0-1 status=none").live(CLAIMS) => ["nvlink-without-peer-access:fault"],
        plain(2, "nvlink 0 1 links=4\npeers 0-1 0-1 status=none\ndriver confidential=yes").live(CLAIMS) => [],
        plain(2, "nvlink 0 1 links=4\ngpu 1 mig=yes").live(CLAIMS) => ["mig-enabled:note"];
    not_as_expected:
        plain(2, "").live("check --no-live --expect gpus=3") => ["not-as-expected:fault"],
        plain(2, "").live("check --no-live --expect nics=1") => ["not-as-expected:fault"],
        plain(0, "").live("check --expect gpus=8") => ["not-as-expected:fault"],
        plain(2, "nvlink 0 1 links=4").live("check --no-live --expect nvlinks=6") => ["not-as-expected:fault"],
        plain(2, "nvlink 0 1 links=4").live("check --no-live --expect gpus=2,nics=0,nvlinks=4") => [],
        plain(2, "").sysfs("check --expect nvlinks=4") => ["incomplete"];
    driver_failed:
        plain(2, "driver init-error=18").live(CLAIMS) => ["driver-failed:warning", "incomplete"],
        plain(2, "driver init-error=9").live(CLAIMS) => ["driver-failed:warning", "incomplete"],
        plain(2, "driver cuda-error=804").live(CLAIMS) => ["driver-failed:warning", "incomplete"],
        plain(2, "").without_library("libnvidia-ml").live(CLAIMS) => [];
    fabric_unhealthy:
        plain(2, "gpu 0-1 fabric=3:0\ngpu 1 health=0x1a9").live(CLAIMS) => ["fabric-unhealthy:warning"],
        plain(2, "gpu 0-1 fabric=3:0 health=0x4aa").live(CLAIMS) => ["fabric-unhealthy:warning"],
        plain(2, "gpu 0-1 fabric=3:0 health=0x11aa").live(CLAIMS) => [];
    fabric_split:
        plain(2, "gpu 0 clique=1\ngpu 1 clique=2").live(CLAIMS) => ["fabric-split:warning"],
        plain(2, "gpu 0-1 clique=7").live(CLAIMS) => [];
    link_errors:
        plain(2, "gpu 1 pcie-replays=5+100").live(CHECK) => ["link-errors:warning"],
        plain(2, "nvlink 0 1 links=2\ngpu 1 nvlink-replays=0+3").live(CHECK) => ["link-errors:warning"],
        plain(2, "nvlink 0 1 links=2\ngpu 1 pcie-replays=900 nvlink-replays=70").live(CHECK) => [];
    kernel_reports:
        logged("NVRM: Xid (PCI:0000:21:00): 74, pid=1, NVLink: fatal error", "").sysfs("check") => ["kernel-reports:fault"],
        logged("DMAR: [DMA Write] Request device [11:00.0] fault addr c0139000", "").sysfs("check") => ["kernel-reports:warning"],
        logged("pcieport 0000:10:01.0: PCIe Bus Error: severity=Uncorrected (Fatal)", "").sysfs("check") => ["kernel-reports:fault"],
        logged("NVRM: Xid (PCI:0000:21:00): 31, pid=1, MMU Fault", "").sysfs("check") => ["harmless-xid:note"],
        logged("DMAR: [DMA Write] Request device [77:00.0] fault addr c0139000", "").sysfs("check") => [];
    small_bar1:
        product(2, "bar1=256", "").live(CLAIMS) => ["small-bar1:note"],
        product(2, "bar1=256", "gpu 0-1 memory-mib=256").live(CLAIMS) => [],
        product(2, "bar1=256", "peers 0-1 0-1 status=chipset").live(CLAIMS) => [];
    fabric_not_ready:
        plain(2, "gpu 1 fabric=2:0").live("check --no-live --deadline 4") => ["fabric-not-ready:fault"],
        plain(2, "gpu 1 fabric=3:999").live(CHECK) => ["fabric-not-ready:fault"],
        plain(2, "driver cuda-error=802").live(CHECK) => ["fabric-not-ready:fault"],
        plain(2, "gpu 0 fabric=3:0\ngpu 1 fabric=0:0").live(CHECK) => [];
    acs_redirect:
        switched(["", "", "acs=0x0004", "", ""]).sysfs("check") => ["acs-redirect:warning"],
        switched(["", "", "acs=0x0008", "", ""]).sysfs("check") => ["acs-redirect:warning"],
        switched(["", "", "acs=0x0020", "", ""]).sysfs("check") => ["acs-redirect:warning"],
        switched(["acs=0x001d", "", "acs=0x0053", "", ""]).sysfs("check") => [],
        switched(["", "", "acs=0x001d", "", "nvlink 0 1 links=4"]).live(CHECK) => [],
        switched(["", "", "acs=0x001d", "", "peers 0-1 0-1 status=chipset"]).live(CHECK) => [],
        switched(["", "", "", "", &format!("{NIC} acs=0x001d\n        0000:05:00.0 nic rdma=mlx5_0")]).sysfs("check") => ["acs-redirect:warning"],
        switched(["", "", "", "", &format!("{NIC} acs=0x005d\n        0000:05:00.0 nic rdma=mlx5_0")]).sysfs("check") => ["acs-redirect:note"],
        Rig::new(ROOT_PORTS).live(CHECK) => ["acs-redirect:note"],
        Rig::new(&format!("{ROOT_PORTS}fault 0 1 ones")).live(CHECK) => ["p2p-broken:fault", "acs-redirect:warning"];
    iommu_translating:
        plain(2, "set iommu=DMA-FQ").sysfs("check") => ["iommu-translating:warning"],
        plain(2, "set iommu=DMA").live(CHECK) => ["iommu-translating:note"],
        plain(2, "set iommu=identity").sysfs("check") => [],
        plain(1, "set iommu=DMA").sysfs("check") => [],
        plain(2, "set iommu=DMA\nnvlink 0 1 links=4").live("check --no-live") => [];
    nvlink_down:
        plain(3, "nvswitch 0-2 links=18 address=none\ngpu 1 down=3").live(CHECK) => ["nvlink-down:warning"],
        plain(3, "nvswitch 0-2 links=6 address=none\ngpu 1 down=0-5").live(CHECK) => ["nvlink-down:fault"],
        plain(3, "nvswitch 0-2 links=18 address=none\ngpu 1 asleep=3").live(CHECK) => [],
        plain(3, "nvlink 0 1 links=12\ngpu 0-2 slots=18").live(CHECK) => [];
    nvlink_down_by_the_product:
        product(2, H100, "nvswitch 0-1 links=18\ngpu 0-1 down=0").live(CLAIMS) => ["nvlink-down:warning"],
        product(2, H100, "").live(CLAIMS) => ["nvlink-down:fault"],
        product(2, H100, "nvlink 0 1 links=6").live(CLAIMS) => ["nvlink-down:warning"],
        product(2, H100, "nvlink 0 1 links=6\nset virtual=yes").live(CLAIMS) => [],
        product(1, H100, "gpu 0 slots=18").live(CLAIMS) => [],
        product(2, "id=10de:2330 name=NVIDIA_H100-80C", "set virtual=yes").live(CLAIMS) => [],
        product(2, V100, "gpu 0-1 slots=6").live(CLAIMS) => [],
        product(4, V100, "nvlink 0-3 0-3 links=1").live(CLAIMS) => ["nvlink-down:warning"],
        product(2, V100, "nvlink 0 1 links=2\ngpu 0 down=0\nset virtual=yes").live(CLAIMS) => ["nvlink-down:warning"],
        product(2, "id=10de:20b5", "nvlink 0 1 links=8").live(CLAIMS) => ["nvlink-down:warning"],
        product(2, "id=10de:2342", "gpu 0-1 slots=18").live(CLAIMS) => [],
        plain(2, "nvswitch 0-1 links=30").live(CLAIMS) => [],
        plain(2, "nvswitch 0-1 links=30\ngpu 0-1 switch-links=36").live(CLAIMS) => ["nvlink-down:warning"];
    link_degraded:
        switched(["", "", "", "", &format!("{NIC} {IDLE}\n        0000:05:00.0 nic rdma=mlx5_0 {IDLE}")]).sysfs("check") => ["link-degraded:warning"],
        switched([IDLE, IDLE, "", "", &format!("{NIC}\n        0000:05:00.0 nic rdma=mlx5_0")]).sysfs("check") => [],
        switched(["", "", "id=104c:8233", "link=gen4x4", "set virtual=yes"]).sysfs("check") => ["link-degraded:warning"],
        switched(["link=gen4x1", "link=gen4x1", "", "", "set virtual=yes"]).sysfs("check") => [],
        switched(["", "", "link=gen4x1", "link=gen4x1", "gpu 0 c2c-links=10"]).live(CLAIMS) => [],
        switched(["", "", "link=gen4x4", "link=gen4x4", ""]).sysfs("check") => ["link-degraded:warning"],
        switched(["", "", IDLE, IDLE, "gpu 0 stuck=yes"]).live(CHECK) => ["link-degraded:warning"],
        switched(["", "", IDLE, IDLE, ""]).live(CHECK) => [],
        switched(["", "", "max=gen4x8", "link=gen4x8", ""]).sysfs("check") => [],
        switched(["", "", "link=gen4x1", "link=gen4x1 id=10de:2342", ""]).sysfs("check") => [];
    narrow_hop:
        switched(["max=gen4x4", "max=gen4x4", "", "", ""]).sysfs("check") => ["narrow-hop:note"],
        switched(["max=gen4x4", "max=gen4x4", "", "", "  0000:00:02.0 root-port\n    0000:09:00.0 gpu"]).sysfs("check") => ["narrow-hop:warning"],
        switched([IDLE, IDLE, "", "", ""]).sysfs("check") => [];
    slow_pair:
        cacheless(2, "peers 0 1 gbps=3").live(TIMED) => ["slow-pair:warning"],
        cacheless(1, "gpu 0 host-gbps=6").live(TIMED) => ["slow-pair:warning"],
        cacheless(2, "gpu 0 host-gbps=29\ngpu 1 host-gbps=17").live(TIMED) => ["slow-pair:warning"],
        cacheless(2, "peers 0 1 gbps=19").live(TIMED) => [];
    drivers_disagree:
        plain(2, "peers 0-1 0-1 status=ok cuda=no").live(CHECK) => ["drivers-disagree:warning"],
        plain(2, "peers 0 1 status=none").live(CHECK) => ["drivers-disagree:warning"],
        plain(2, "").live(CHECK).env("CUDA_VISIBLE_DEVICES", "0,7") => ["gpu-hidden:note", "incomplete"];
    rank_contradicts_label:
        plain(3, "nvlink 0 1 links=2\npeers 0-1 0-1 rank=1").live(CHECK) => ["rank-contradicts-label:warning"],
        Rig::named("cube-mesh", "").live(CHECK) => ["flat-virtual-topology:note"];
    numa_unknown:
        Rig::new(&format!("{SECOND_NODE}{FLAT}")).sysfs("check") => ["numa-unknown:warning"],
        Rig::new(&format!("set virtual=yes\n{SECOND_NODE}{FLAT}")).sysfs("check") => ["numa-unknown:note", "flat-virtual-topology:note"],
        Rig::new(FLAT).sysfs("check") => [];
    acs_unknown:
        switched(["", "", "acs=0x001d", "", "set reader=user"]).sysfs("check") => ["acs-unknown:note"],
        switched([""; 5]).sysfs("check") => [];
    flat_virtual_topology:
        Rig::new(&format!("set virtual=yes\n{FLAT}")).sysfs("check") => ["flat-virtual-topology:note"],
        plain(2, "set virtual=yes").sysfs("check") => [];
    gpu_without_driver:
        switched(["", "", "", "driver=vfio-pci", ""]).sysfs("check") => ["gpu-without-driver:note"],
        switched(["", "", "", "driver=none", ""]).sysfs("check") => ["gpu-without-driver:warning"],
        switched(["", "", "", "driver=none id=10de:1eb8", ""]).sysfs("check") => ["gpu-without-driver:note"],
        plain(1, "root 0000:f0 node=0\n  0000:f0:00.0 vga\n  0000:f0:01.0 audio").sysfs("check") => [];
    gpu_hidden:
        plain(3, "driver visible=1").live(CHECK) => ["gpu-hidden:note"],
        with_file(plain(2, "driver visible=0"), "dev/nvidia1", "").live(CLAIMS) => ["gpu-hidden:warning"],
        with_file(plain(2, "driver visible=0"), "dev/nvidia0", "").live(CLAIMS) => ["gpu-hidden:note"],
        logged("NVRM: GPU 0000:21:00.0: RmInitAdapter failed!", "driver visible=0").live(CLAIMS) => ["gpu-hidden:warning"],
        plain(3, "").live("check -i 0") => [];
    order_differs:
        plain(2, "driver cuda-order=1,0").live(CHECK) => ["order-differs:note"],
        plain(2, "driver cuda-order=0,1").live(CHECK) => [];
    mig_enabled:
        plain(2, "gpu 1 mig=yes").live(CHECK) => ["mig-enabled:note", "incomplete"],
        plain(2, "gpu 1 processes=7").live(CHECK) => ["incomplete"];
    rate_above_nominal:
        cacheless(1, "gpu 0 host-gbps=40").live(TIMED) => ["rate-above-nominal:note"],
        cacheless(1, "gpu 0 host-gbps=400 numa-id=1").live(TIMED) => [];
}

#[test]
fn strict_fails_on_a_warning_unless_it_is_allowed() {
    let rig = switched(["", "", "acs=0x001d", "", ""]);
    rig.sysfs("check")
        .gives(0)
        .says("no data transfer was tested")
        .says("setpci -s $p ECAP_ACS+6.w=0:2c");
    rig.sysfs("check --strict").gives(1);
    rig.sysfs("check --strict --allow narrow-hop").gives(1);
    rig.sysfs("check --strict --allow acs-redirect").gives(0).says("(allowed)");
}

#[test]
fn a_looped_capability_list_is_unknown_not_off() {
    let rig = switched(["", "", "acs=0x001d", "", ""]);
    let path = rig.root().join("sys/bus/pci/devices/0000:02:00.0/config");
    let mut config = fs::read(&path).unwrap();
    config[0x100..0x104].copy_from_slice(&0x1002_0001_u32.to_le_bytes());
    fs::write(path, config).unwrap();
    assert_eq!(
        rig.sysfs("check --format json").gives(0).warns("is a loop").findings(),
        ["acs-unknown:note"]
    );
}

#[test]
fn the_log_keeps_only_our_devices_and_names_no_process_if_anonymous() {
    let lines = "NVRM: Xid (PCI:0000:21:00): 79, pid=7, name=secret, GPU has fallen off the bus.\n\
                 3,3,9,-;NVRM: Xid (PCI:0000:77:00): 74, elsewhere\n\
                 11,4,9,-;NVRM: Xid (PCI:0000:11:00): 74, written by a program";
    let rig = logged(lines, "gpu 1 attach-error=999");
    let saved = rig.live("snapshot").gives(3);
    assert_eq!(items(&saved.json()["kernel_log"]).count(), 1);
    topo("check --from -").fed(&saved.out, 1).says("The driver has lost GPU1").says("name=secret");
    let anonymous = rig.live("snapshot --anonymous").gives(3).out;
    assert!(!anonymous.contains("secret"));
    topo("check --from -").fed(anonymous, 1).says("GPU1 (0000:21:00.0), Xid 79:");
}

#[test]
fn aer_counts_are_read_before_and_after_and_only_a_rise_matters() {
    let file = "sys/bus/pci/devices/0000:10:01.0/aer_dev_correctable";
    let rig = with_file(plain(2, ""), file, "RxErr 7\nBadTLP 0\nTOTAL_ERR_COR 7\n");
    let mut saved = rig.live(&format!("{CHECK} --strict --save -")).gives(0).json();
    let count = &mut saved["counters"][0];
    assert_eq!(
        count.to_string(),
        r#"{"function":"0000:10:01.0","counter":"aer-corrected","before":7,"after":7}"#
    );
    count["after"] = 9.into();
    topo("check --strict --from -")
        .fed(saved.to_string(), 1)
        .says("corrected PCIe errors rose by 2");
}
