//! The other flags of `nvidia-smi topo`, on several GPUs.

use std::fs;

use crate::support::*;

/// The recordings are the real nvidia-smi's, on machines with links down, a lost GPU and more.
#[test]
fn every_recorded_flag_gives_nvidia_smis_bytes() {
    for path in fixtures("several-gpus", "flags") {
        let description = fs::read_to_string(path.with_extension("txt")).unwrap();
        let (rig, status) =
            (Rig::new(&description), if description.contains("lost=") { 3 } else { 0 });
        rig.live("snapshot -o saved.json").gives(status);
        for recording in format!("\n{}", fs::read_to_string(&path).unwrap()).split("\n$ ").skip(1) {
            let (flags, expected) = recording.split_once('\n').unwrap();
            let ours = rig.bare(&format!("--from saved.json {flags}")).gives(status).out;
            // Splitting took the last newline of all but the last recording.
            assert!(
                ours == expected || ours == format!("{expected}\n"),
                "{} {flags}\n{ours}",
                path.display()
            );
            if flags == "-m" {
                assert_eq!(topo("--from - -m").fed(&ours, 0).out, ours);
                rig.live("compare --strict -").fed(&ours, status);
            }
        }
    }
}

#[test]
fn people_see_what_a_pair_can_use_and_which_gpu_lacks_links() {
    let rig = plain(3, "nvswitch 0-2 links=18 address=none\ngpu 1 down=0-1");
    let matrix = rig.live("-m").gives(0);
    matrix.says("GPU0 X NV18 NV18").says("GPU1 NV16 X NV16");
    for run in [rig.live("").gives(0), topo("--from -").fed(&matrix.out, 0)] {
        run.says("GPU0 X NV16 NV18").says("GPU1 has 16 links up while its peer has 18");
    }
}

#[test]
fn p2p_reads_only_the_first_letter() {
    let rig = Rig::named("dual-gpu-board", "");
    let [read, nvlink] = ["-p2p r", "-p2p n"].map(|flags| rig.live(flags).gives(0).out);
    assert_ne!(read, nvlink);
    for flags in ["-p2p read", "-p2p r,n", "-p2p rn", "-p2p n -p2p r"] {
        assert_eq!(rig.live(flags).gives(0).out, read, "{flags}");
    }
    rig.live("-p2p x").gives(2).warns("give r (read), w (write)");
}

#[test]
fn the_newest_flags_print_columns_of_fixed_width() {
    let rig = plain(
        2,
        "root 0000:f0 node=0\n  0000:f0:01.0 nic rdma=mlx5_0\n  0000:f0:02.0 nvme disk=nvme0\nnvlink 0 1 links=4",
    );
    let table = |flag: &str| {
        rig.live(flag).gives(0).out.split("\n\n").next().unwrap().trim_end().to_owned()
    };
    assert_eq!(table("-gpu"), "      GPU0  GPU1\nGPU0  X     NV4\nGPU1  NV4   X");
    assert_eq!(table("-nic"), "      NIC0\nGPU0  NODE\nGPU1  NODE");
    assert!(
        table("-all").starts_with("      GPU0  GPU1  NIC0  NVMe0\nGPU0  X     NV4   NODE  NODE\n")
    );
    assert!(table("-all").ends_with("\nNVMe0 NODE  NODE  PHB   X"));
    rig.live("-cpu").gives(0).says("CPU Affinity NUMA Affinity GPU NUMA ID GPU0 0-15 0 N/A GPU1");
    rig.live("-nic").gives(0).says("NIC0: mlx5_0").says("0000:f0:01.0");
}

#[test]
fn each_flag_has_nvidia_smis_wording() {
    let cases = [
        ("-c 30", "The GPUs that have an affinity with CPU 30 are:\n3, 4, 5, 6\n\n"),
        ("--cpu=99", "No GPUs were found to have an affinity with CPU 99.\n\n"),
        ("-C -i 3", "NUMA IDs of closest CPU: 1\n"),
        ("-M -i 00000000:35:00.0", "NUMA IDs of closest memory: 0\n"),
        ("-gnid -i 0", "N/A\n"),
        (
            "-n 1 -i 0",
            "Device 0 is not connected to other devices by way of a single PCIe switch.\n\n",
        ),
        (
            "-n 2 -i 1",
            "Device 1 is connected by way of potentially multiple PCIe switches to device(s): 0, 2\n\n",
        ),
        ("-p -i 1,2", "Device 1 is connected to device 2 by way of a single PCIe switch.\n\n"),
        ("-p -i 0,1", "Device 0 is connected to device 1 by way of multiple PCIe switches.\n\n"),
        (
            "--gpu_path --id=6,0",
            "Device 0 is connected to device 6 by way of an SMP interconnect link between NUMA nodes.\n\n",
        ),
    ];
    for (flags, expected) in cases {
        assert_eq!(topo(&format!("--example seven-gpu-acs {flags}")).gives(0).out, expected);
    }
}

#[test]
fn a_gpu_can_be_named_by_uuid() {
    let rig = Rig::named("nvswitch", "");
    let snapshot = rig.live("snapshot").gives(0).json();
    rig.live("-n 0 -i").arg(text(&snapshot["gpus"][5]["uuid"])).gives(0).says("Device 5 is not");
}

#[test]
fn level_0_is_one_board() {
    topo("--example dual-gpu-board -n 0 -i 0")
        .gives(0)
        .says("on-board PCIe switch to device(s): 1");
    topo("--example seven-gpu-acs -n 0 -i 1").gives(0).says("is not connected");
}

#[test]
fn p2p_shows_nvmls_status() {
    let rig = Rig::named("dual-gpu-board", "");
    assert_eq!(
        rig.live("-p2p r").gives(0).out,
        " \t\x1b[4mGPU0\tGPU1\tGPU2\t\x1b[0m\n GPU0\tX\tOK\tGNS\t\n GPU1\tOK\tX\tGNS\t\n GPU2\tGNS\tGNS\tX\t\n\n\
         Legend:\n\n  X    = Self\n  OK   = Status Ok\n  CNS  = Chipset not supported\n  GNS  = GPU not supported\n  \
         TNS  = Topology not supported\n  NS   = Not supported\n  U    = Unknown\n"
    );
    rig.live("-p2p=n").gives(0).says("GPU0 X NS");
    rig.sysfs("-p2p r").gives(3).says("GPU0 X U U").warns("NVML did not report it");
}
