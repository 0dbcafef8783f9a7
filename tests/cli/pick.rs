//! `topo pick`. The search itself is held against brute force in its own module.

use crate::support::*;

#[test]
fn the_worst_link_decides_and_then_the_total() {
    topo("--example cube-mesh pick 2").gives(0).says("Use GPU0,3. Their worst link is NV2");
    topo("--example cube-mesh pick 4").gives(0).says("Use GPU0-3. Their worst link is NV1");
    Rig::named("seven-gpu-acs", "")
        .sysfs("pick 2")
        .gives(0)
        .says("Use GPU1-2. Their worst link is PIX");
    Rig::named("nvswitch", "gpu 1 down=0").live("pick 4").gives(0).says("Use GPU4-7.");
}

#[test]
fn it_gives_cpus_nodes_and_the_nearest_nics() {
    let json = topo("--example nvswitch pick 5 --format json").gives(0).json();
    assert_eq!(json["gpus"]["0000:9a:00.0"]["nics"], serde_json::json!(["mlx5_4"]));
    assert_eq!([&json["cpus"], &json["numa_nodes"]], ["0-223", "0-1"]);
}

#[test]
fn it_keeps_to_the_cpuset() {
    let rig = Rig::named("nvswitch", "set cpuset=60-63 mems=1");
    rig.live("pick 2 --format env")
        .gives(0)
        .says("TOPO_CPUS='60-63' export TOPO_NUMA_NODES='1' export TOPO_NICS='mlx5_4,mlx5_5'");
    assert_eq!(
        rig.live("pick 8 --format json").gives(0).json()["gpus"]["0000:18:00.0"]["cpus"],
        "60-63"
    );
}

#[test]
fn it_keeps_to_cuda_visible_devices() {
    let pick = |list: &str, count: usize| {
        let mut command = topo(&format!("--example cube-mesh pick {count}"));
        command.env("CUDA_VISIBLE_DEVICES", list);
        command
    };
    pick("7,1,2,4", 2).gives(0).says("Use GPU1-2.");
    pick("0,7,-1,3", 2).gives(0).says("Use GPU0,7.");
    pick("", 1).gives(3).warns("CUDA_VISIBLE_DEVICES hides 8");
    let env = pick("5,6", 2).args(["--format", "env"]).gives(0).out;
    pick(env.split('\'').nth(1).unwrap(), 2).gives(0).says("Use GPU5-6.");

    // Among different models, only CUDA knows which is its first.
    let rig = Rig::named("dual-gpu-board", "driver cuda-order=2,0,1");
    rig.live("pick 1").env("CUDA_VISIBLE_DEVICES", "0").gives(0).says("Use GPU2.");
    rig.sysfs("pick 1").env("CUDA_VISIBLE_DEVICES", "0").gives(3).warns("CUDA_DEVICE_ORDER");
}

#[test]
fn it_avoids_what_a_check_found_faulty() {
    let rig = Rig::named("seven-gpu-acs", "");
    rig.live(&format!("{CHECK} --save checked.json")).gives(1);
    rig.live("pick 2 --checked checked.json").gives(0).says("Use GPU0,3.").says("9 faulty pairs");
    rig.bare("pick 3 --from checked.json").gives(3).warns("without a faulty pair");
    rig.bare("pick 2 --example cube-mesh --checked checked.json").gives(2).warns("other GPUs");
    plain(2, "gpu 0 lost=yes").live("pick 1").gives(0).says("Use GPU1.");
}

#[test]
fn env_needs_uuids() {
    assert_eq!(plain(2, "").sysfs("pick 1 --format env").gives(3).warns("UUIDs").out, "");
}

#[test]
fn seventy_two_gpus_are_searched_to_the_end() {
    let damage = "gpu 5,40 down=0\ngpu 9,22,61 down=0-1";
    let rig = Rig::new(&format!("{}\n{damage}", stand_in::large_machine(72, 0)));
    rig.live("snapshot -o saved.json").gives(0);
    for (count, worst) in [(8, "NV18"), (36, "NV18"), (68, "NV17"), (70, "NV16")] {
        let json =
            rig.bare(&format!("--from saved.json pick {count} --format json")).gives(0).json();
        assert_eq!((text(&json["worst_link"]), json["exact"].as_bool()), (worst, Some(true)));
    }
}
