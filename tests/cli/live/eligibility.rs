//! What cannot be tested, and that it is then no pass.

use super::*;

#[test]
fn what_cannot_be_tested_is_not_a_pass() {
    let cases = [
        ("gpu 1 processes=2", "busy"),
        ("gpu 1 used-mib=40000", "busy"),
        ("gpu 1 open-error=46", "exclusive-mode"),
        ("gpu 1 open-error=2", "out-of-memory"),
        ("gpu 1 alloc-error=2", "out-of-memory"),
        ("gpu 1 module-error=221", "no-ptx-compiler"),
        ("gpu 1 open-error=9999", "unusable"),
        ("gpu 1 mig=yes", "mig"),
    ];
    for (line, reason) in cases {
        let rig = plain(3, line);
        let run = check(&rig, "", 3);
        assert_eq!(run.json()["gpus"]["0000:21:00.0"]["own"]["skipped"]["reason"], reason);
        assert_eq!((run.with_verdict("ok"), rig.violations()), (vec![(0, 2), (2, 0)], vec![]));
        check(&rig, "-i 0,2", 0);
    }
    check(&plain(2, "driver confidential=yes"), "", 3).says("confidential-computing");
    check(&plain(2, "").without_library("libcuda"), "", 3).says("libcuda");
    check(&plain(2, "").without_symbols(&["cuMemcpyPeerAsync"]), "", 3)
        .says("libcuda does not have the function cuMemcpyPeerAsync");
    check(&plain(2, "driver cuda-hang=yes"), "--init-deadline 1", 3)
        .says("CUDA gave no answer in 1 s");
}

#[test]
fn seven_busy_gpus_of_eight_is_not_a_pass() {
    let rig = Rig::named("nvswitch", "gpu 1-7 processes=1").recording_calls();
    rig.live(CHECK).gives(3).says("not a pass: GPU1-7 and 56 of 56 pairs").says("GPU1-7: busy");
    assert_eq!(rig.calls().iter().filter(|call| *call == "cuDevicePrimaryCtxRetain").count(), 1);
    assert_eq!(check(&rig, "--include-busy", 0).with_verdict("ok").len(), 56);
}

#[test]
fn gpus_are_joined_by_address_not_by_index() {
    let rig = plain(3, "driver cuda-order=2,0,1\nfault 0 1 ones");
    assert_eq!(check(&rig, "", 1).with_verdict("broken"), [(0, 1)]);
    rig.live(CHECK).gives(1).says("CUDA's device numbers: GPU0=1 GPU1=2 GPU2=0");

    let run =
        rig.live(&format!("{CHECK} --format json")).env("CUDA_VISIBLE_DEVICES", "0,1").gives(0);
    assert_eq!(run.with_verdict("ok"), [(0, 2), (2, 0)]);
    run.says("limited to GPU0,2, and left out GPU1");
    rig.live(CHECK).env("CUDA_VISIBLE_DEVICES", "").gives(3).says("GPU0-2: hidden from CUDA");
}

#[test]
fn cuda_visible_devices_hides_no_gpu_that_it_may_have_named() {
    let check = |machine, list| {
        let rig = plain(4, machine);
        rig.live(CHECK).env("CUDA_VISIBLE_DEVICES", list).output().unwrap().status.code().unwrap()
    };
    assert_eq!(check("gpu 3 processes=1", "0,1,-1"), 0);
    assert_eq!(check("gpu 1 lost=yes", "0,1"), 1);
    assert_eq!(check("", "0,1,9"), 3);
}

#[test]
fn memory_in_use_is_no_job_on_a_desktop_or_in_a_numa_node() {
    let machine = |name: &str, state: &str| {
        let tree =
            "package 0 cpus=0-3\nnode 0 cpus=0-3\nroot 0000:00 node=0\n  0000:00:01.0 root-port";
        Rig::new(&format!("{tree}\n    0000:01:00.0 gpu name={name}\ngpu 0 {state}\n"))
    };
    check(&machine("NVIDIA_RTX_A6000", "used-mib=2500"), "", 0);
    check(&machine("NVIDIA_GH200", "used-mib=40000 numa-id=1"), "", 0);
    check(&machine("NVIDIA_RTX_A6000", "used-mib=20000"), "", 3);
    check(&machine("NVIDIA_H100", "used-mib=2500"), "", 3);
    check(&machine("NVIDIA_GH200", "processes=1 numa-id=1"), "", 3);
}

#[test]
fn a_skipped_copy_through_the_host_is_no_pass() {
    let run = check(&plain(2, "peers 0-1 0-1 status=chipset\nfault 0 1 error=2"), "", 3);
    assert_eq!(run.with_verdict("untested"), [(0, 1)]);
    assert_eq!(run.with_verdict("unsupported"), [(1, 0)]);
}

#[test]
fn one_gpus_failed_query_costs_only_that_gpu() {
    let run = check(&plain(3, "gpu 1 address-error=999"), "", 3);
    assert_eq!(run.with_verdict("ok"), [(0, 2), (2, 0)]);
    run.says("cuDeviceGetPCIBusId failed with error 999");
    assert_eq!(check(&plain(3, "gpu 1 cache-error=999"), "", 0).with_verdict("ok").len(), 6);
}

#[test]
fn the_code_of_a_failed_start_is_kept() {
    let rig = plain(2, "driver cuda-error=803");
    check(&rig, "--save saved.json", 3);
    assert_eq!(rig.bare("--from saved.json snapshot").gives(0).json()["cuda"]["code"], 803);
}

#[test]
fn the_driver_is_preferred_to_a_toolkits_stub() {
    let (rig, stub) = (plain(2, ""), plain(2, "").without_symbols(&["cuInit"]));
    fs::remove_file(rig.path("lib/libcuda.so")).unwrap();
    std::os::unix::fs::symlink(stub.path("lib/libcuda.so"), rig.path("lib/libcuda.so")).unwrap();
    check(&rig, "", 0);
    fs::remove_file(rig.path("lib/libcuda.so.1")).unwrap();
    fs::write(rig.path("lib/libcuda.so.1"), "").unwrap();
    check(&rig, "", 3).says("libcuda does not have the function cuInit");
}

#[test]
fn a_gpu_that_is_named_twice_is_given_as_the_cause() {
    let rig = plain(2, "");
    let run = rig.live(CHECK).env("CUDA_VISIBLE_DEVICES", "0,0").gives(3);
    run.says("CUDA did not start").says("names a GPU twice");
}

#[test]
fn only_a_job_makes_a_gpu_busy_and_it_is_named() {
    for idle in ["desktop=yes used-mib=1500", "mps-clients=0", "c2c-links=10 used-mib=30000"] {
        check(&plain(2, &format!("gpu 0 {idle}")), "--strict", 0);
    }
    plain(2, "gpu 0 desktop=yes processes=1")
        .live(CHECK)
        .gives(3)
        .says("busy running \"train (PID 4000)\". If a hung job");
    plain(2, "gpu 0 mps-clients=1").live(CHECK).gives(3).says("nvidia-cuda-mps-server");
}

#[test]
fn a_gpu_in_mig_does_not_hide_the_whole_ones() {
    let rig = plain(3, "driver mig-hides=yes\ngpu 0 mig=yes\nfault 1 2 ones");
    let run = check(&rig, "", 1);
    assert_eq!((run.with_verdict("broken"), run.with_verdict("ok")), (vec![(1, 2)], vec![(2, 1)]));
}

#[test]
fn peers_that_others_have_used_up_leave_a_pair_untested() {
    let run = check(&plain(3, "peers 0 1 enable-error=711"), "", 3);
    assert_eq!((run.says("Xorg").with_verdict("untested"), run.findings()), (vec![(0, 1)], vec![]));
}

#[test]
fn a_route_that_may_freeze_the_host_is_not_tested_beside_a_job() {
    let rig = plain(4, "set iommu=DMA\nnvlink 0 1 links=2\ngpu 3 processes=1");
    let run = check(&rig, "-i 0,1,2", 3);
    assert_eq!(run.with_verdict("ok"), [(0, 1), (1, 0)]);
    run.says("the IOMMU translates their addresses, so the test could freeze this host");
    assert_eq!(check(&rig, "-i 0,1,2 --include-busy", 0).with_verdict("ok").len(), 6);
    check(&plain(4, "set iommu=identity\ngpu 3 processes=1"), "-i 0,1,2", 0);

    let run = check(&Rig::named("seven-gpu-acs", "gpu 6 processes=1"), "-i 0,1,2", 3);
    assert_eq!(run.says("ACS redirects their traffic").with_verdict("untested").len(), 6);
}
