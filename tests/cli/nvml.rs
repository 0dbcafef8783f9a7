//! The real NVML code, against the stand-in.

use crate::support::*;

/// The labels of each pair of the first `gpus` rows, as `0-1:NV2`, leaving out the `usual` one.
/// Where the two rows differ, it is `0-1:NV2/NV1`.
fn unusual(run: &Run, gpus: usize, usual: &str) -> String {
    let cells = run.cells();
    let pairs = (0..gpus).flat_map(|a| (a + 1..gpus).map(move |b| (a, b)));
    let both = |a: usize, b: usize| match (cells[a][b], cells[b][a]) {
        (ours, theirs) if ours == theirs => ours.to_owned(),
        (ours, theirs) => format!("{ours}/{theirs}"),
    };
    let others = pairs.filter(|&(a, b)| both(a, b) != usual);
    others.map(|(a, b)| format!("{a}-{b}:{}", both(a, b))).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_cube_mesh_is_as_tabulated() {
    assert_eq!(
        unusual(&Rig::named("cube-mesh", "").live("-m").gives(0), 8, "PHB"),
        "0-1:NV1 0-2:NV1 0-3:NV2 0-4:NV2 1-2:NV2 1-3:NV1 1-5:NV2 2-3:NV2 \
         2-6:NV1 3-7:NV1 4-5:NV1 4-6:NV1 4-7:NV2 5-6:NV2 5-7:NV1 6-7:NV2"
    );
}

const SWITCH: &str = "root 0000:f0 node=0\n  0000:f0:01.0 nvswitch\n";
const NEWER_SYMBOLS: [&str; 6] = [
    "nvmlDeviceGetNumaNodeId",
    "nvmlDeviceGetGpuFabricInfoV",
    "nvmlDeviceGetNvLinkRemoteDeviceType",
    "nvmlDeviceGetMemoryInfo_v2",
    "nvmlDeviceGetComputeRunningProcesses_v3",
    "nvmlSystemGetConfComputeState",
];

#[test]
fn nvswitch_gives_the_links_to_the_switches_with_any_driver() {
    for links in [6, 12, 18] {
        for address in ["", "address=none"] {
            let lines = format!("{SWITCH}nvswitch 0-3 links={links} {address}\n");
            let old = plain(4, &format!("{lines}driver fields=no")).without_symbols(&NEWER_SYMBOLS);
            for rig in [plain(4, &lines), old] {
                let run = rig.live("-m").gives(0);
                assert_eq!((unusual(&run, 4, &format!("NV{links}")), run.err), Default::default());
            }
        }
    }
}

#[test]
fn a_driver_without_the_newer_symbols_still_tells_who_is_busy() {
    let rig = plain(2, "gpu 1 used-mib=30000").without_symbols(&NEWER_SYMBOLS);
    rig.live(CHECK).gives(3).says("GPU1: busy");
}

#[test]
fn links_are_counted_pair_by_pair() {
    let cases = [
        (
            "nvswitch 0-3 links=18\ngpu 2 down=5",
            "NV18",
            "0-2:NV18/NV17 1-2:NV18/NV17 2-3:NV17/NV18",
        ),
        ("nvswitch 0-3 links=18\ngpu 2 asleep=0-17", "NV18", ""),
        ("nvswitch 0-3 links=18\ngpu 0-3 slots=36", "NV18", ""),
        ("nvswitch 0-3 links=36\ndriver fields=no", "NV36", ""),
        (
            "nvswitch 0-3 links=18\ngpu 0-3 fabric=3:0 clique=1\ngpu 2-3 clique=2",
            "NODE",
            "0-1:NV18 2-3:NV18",
        ),
        (
            "nvswitch 0-3 links=18\ngpu 0-3 fabric=3:0 clique=1\ngpu 3 fabric=2:0 clique=9",
            "NV18",
            "",
        ),
        ("nvlink 0 1 links=4\nnvlink 2 3 links=4", "NODE", "0-1:NV4 2-3:NV4"),
        ("nvlink 0 1 links=2\nnvlink 1 2 links=2", "NODE", "0-1:NV2 1-2:NV2"),
        ("nvlink 0 1 links=4\ngpu 1 down=0", "NODE", "0-1:NV4/NV3"),
        ("cpulink 0-3 links=3", "NODE", ""),
    ];
    for (lines, usual, expected) in cases {
        let rig = plain(4, &format!("{SWITCH}{lines}"));
        assert_eq!(unusual(&rig.live("-m").gives(0), 4, usual), expected, "{lines}");
        assert_eq!(unusual(&rig.live("-mp").gives(0), 4, "NODE"), "");
    }
}

#[test]
fn a_container_numbers_the_gpus_that_it_sees() {
    let run = Rig::named("cube-mesh", "driver visible=1,5").live("").gives(0);
    run.says("GPU0 X NV2 GPU1 NV2 X").says("GPU1 Tesla V100-SXM2-32GB 0000:00:1b.0");
    assert!(!run.out.contains("GPU2"));
}

#[test]
fn a_gpus_own_memory_is_not_its_affinity() {
    let rig = Rig::new(
        "package 0 cpus=0-7\nnode 0 cpus=0-7\nnode 1\nnode 2\nroot 0000:00 node=0\n  0000:00:01.0 gpu\ngpu 0 numa-id=1",
    );
    assert_eq!(rig.live("-m").gives(0).cells(), [["X", "0-7", "0,2", "", "1"]]);
    assert_eq!(rig.live("-gnid -i 0").gives(0).out, "1\n");
}

const ROW_OF_GPU2: &str = "0-2:? 1-2:? 2-3:? 2-4:? 2-5:? 2-6:? 2-7:?";

#[test]
fn a_lost_gpu_costs_one_row() {
    for how in ["yes", "late"] {
        let rig = Rig::named("nvswitch", &format!("gpu 2 lost={how}"));
        let run = rig.live("-m").gives(3);
        assert_eq!(unusual(run.warns("GPU2: the GPU is lost"), 7, "NV18"), "");
        assert!(!run.out.contains("GPU2"), "nvidia-smi leaves it out");
        // People see its row, and sysfs still knows its NIC.
        rig.live("").gives(3).says("GPU2 ? ? X ? ? ? ? ?").says("NIC2 NODE NODE PIX");
    }
}

#[test]
fn a_slow_start_is_mentioned_and_waited_for() {
    let rig = plain(2, "nvlink 0 1 links=2\ndriver init-ms=5000");
    assert_eq!(
        rig.live(&format!("-m {IMPATIENT}")).gives(0).warns("waiting up to 120 s for NVML").cells()
            [0][1],
        "NV2"
    );
    assert_eq!(
        rig.live("-m --init-deadline 0.3")
            .gives(3)
            .warns("nvmlInit gave no answer in 0.3 s")
            .cells()[0][1],
        "NODE"
    );
}

#[test]
fn a_call_that_never_returns_is_named() {
    let run = Rig::named("nvswitch", "gpu 2 hang=nvmlDeviceGetNvLinkRemotePciInfo")
        .live(&format!("-m {IMPATIENT}"))
        .gives(3);
    assert_eq!(
        unusual(
            run.warns("GPU2: nvmlDeviceGetNvLinkRemotePciInfo gave no answer in 4 s"),
            8,
            "NV18"
        ),
        ROW_OF_GPU2
    );
    // With every GPU hanging, it gives up after the second.
    Rig::named("nvswitch", "gpu 0-7 hang=nvmlDeviceGetName")
        .live(&format!("-m {IMPATIENT}"))
        .gives(3)
        .warns("GPU2-7: not queried");
}

#[test]
fn a_driver_that_fails_to_start_leaves_the_pcie_labels() {
    plain(2, "driver init-error=18")
        .live("")
        .gives(0)
        .warns("version mismatch")
        .says("NVLink connections are unknown");
}

#[test]
fn the_matrix_makes_a_fixed_number_of_calls_for_each_gpu() {
    let [two, eight, many] = [2, 8, 72].map(|gpus| {
        let rig = Rig::new(&stand_in::large_machine(gpus, 0)).recording_calls();
        rig.live("-m").gives(0);
        let calls = rig.calls();
        let count = |name: &str| calls.iter().filter(|call| call.starts_with(name)).count();
        assert_eq!((count("nvmlDeviceGetNvLinkRemotePciInfo"), count("cu")), (18 * gpus, 0));
        calls.len()
    });
    assert_eq!((many - eight) * 6, (eight - two) * 64);
}
