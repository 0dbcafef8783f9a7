//! `topo pick`. The search itself is held against brute force in its own module.

use serde_json::json;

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
    rig.bare("pick 3 --from checked.json").gives(3).warns("every pair is free of faults");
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

/// Values of `CUDA_VISIBLE_DEVICES` for a machine with one GPU, and whether CUDA then shows it. The
/// answers are those of driver 580.178.04.
pub(crate) fn visibility_cases(uuid: &str) -> Vec<(String, bool)> {
    const SHOWN: &str = "0|0,1|0,-1,0|0,1,0|0,junk,0|0,,0|0 0|0;0|0,| 0|0 |+0|-0|00|0x1|0.5|0abc|0dDIGITS|\
        4294967296|UUID|START|START-|UUID0|UUIDx|UUID |CAPITALS|GPU-UNDASHED|MIG-DIGITS|UUID, UUID|\
        UUID,junk,UUID|UUID,0,0|UUID,0,UUID|0,UUID,0|UUID,GPU-ffffffff,UUID|UUID,";
    const HIDDEN: &str = "|1|-1|1,0|0,0|0, 0|0abc,0|,0|\"0\"|junk,0|all|NoDevFiles|GPU-| UUID|STARTx|\
        START |gpu-DIGITS|aDIGITS|UUID,UUID|START,START|UUID,START|1,UUID|GPU-ffffffff,UUID|,UUID";
    let spelt = |list: &str| {
        list.replace("UUID", uuid)
            .replace("START", &uuid[..8])
            .replace("DIGITS", &uuid[4..])
            .replace("UNDASHED", &uuid[4..].replace('-', ""))
            .replace("CAPITALS", &uuid.to_uppercase())
    };
    let shown = SHOWN.split('|').map(|list| (spelt(list), true));
    shown.chain(HIDDEN.split('|').map(|list| (spelt(list), false))).collect()
}

/// Whether `pick` finds a GPU under that value. It reads a snapshot, so that it cannot ask CUDA.
pub(crate) fn finds_a_gpu(snapshot: &str, list: &str, expected: bool) {
    let status = if expected { 0 } else { 3 };
    topo("pick 1 --from -").env("CUDA_VISIBLE_DEVICES", list).fed(snapshot, status);
}

#[test]
fn it_reads_repeats_prefixes_and_junk_as_cuda_does() {
    let snapshot = plain(1, "").live("snapshot").gives(0);
    for (list, shown) in visibility_cases(text(&snapshot.json()["gpus"][0]["uuid"])) {
        finds_a_gpu(&snapshot.out, &list, shown);
    }
    topo("pick 1 --example cube-mesh")
        .env("CUDA_VISIBLE_DEVICES", "2,1,2")
        .gives(3)
        .warns("GPU2 twice");
}

#[test]
fn it_never_chooses_a_gpu_that_a_check_found_unusable() {
    for trouble in ["gpu 0 open-error=999", "fault 0 own flip", "gpu 0 lost=late"] {
        let sick = plain(3, trouble);
        sick.live(&format!("{CHECK} --save checked.json")).output().unwrap();
        sick.bare("pick 2 --from checked.json").gives(0).says("Use GPU1-2.");
        // The machine itself now shows nothing wrong.
        let pick = plain(3, "");
        let mut command = pick.live("pick 3 --checked");
        command.arg(sick.path("checked.json")).gives(3).warns("GPU0 cannot be used");
    }
    Rig::named("nvswitch", "gpu 0 fabric=2:0").live("pick 2").gives(0).says("Use GPU1-2.");
}

#[test]
fn it_never_chooses_a_gpu_that_stayed_wedged() {
    let mut saved = plain(3, "").live(&format!("{CHECK} --save -")).gives(0).json();
    saved["live"]["withdrawn"]["0000:11:00.0"] = json!({"reason": "wedged", "detail": ""});
    topo("pick 2 --from -").fed(saved.to_string(), 0).says("Use GPU1-2.");
}

#[test]
fn a_refused_pair_ranks_below_any_that_works() {
    let refused = "nvlink 0 1 links=12\npeers 0-1 0-1 status=none";
    plain(3, refused).live("pick 2").gives(0).says("Use GPU0,2. Their worst link is NODE");
    plain(2, refused).live("pick 2").gives(0).says("not start without NCCL_IGNORE_DISABLED_P2P=1");
    topo("--example two-io-hubs pick 3").gives(0).says("denies peer access to 2 of their pairs");
}

#[test]
fn without_a_sound_set_it_says_how_to_run() {
    let run = topo("--example seven-gpu-acs pick 3 --format env").gives(3);
    run.warns("set NCCL_P2P_LEVEL=NVL").warns("--disable-custom-all-reduce");
    assert_eq!(run.out, "");
}

#[test]
fn it_claims_no_best_set_where_links_are_unknown() {
    let rig = Rig::named("cube-mesh", "");
    let run = rig.sysfs("pick 2").gives(0);
    assert!(!run.says("NVLink connections are unknown").out.contains("is better"));
    assert_eq!(rig.sysfs("pick 2 --format json").gives(0).json()["exact"], false);

    let mut saved = plain(3, "").live("snapshot").gives(0).json();
    saved["numa"] = json!({"missing": "not-collected"});
    let run = topo("pick 2 --from -").fed(saved.to_string(), 0);
    assert!(!run.says("worst link is NODE|SYS").out.contains("do better"));
}

#[test]
fn indices_count_by_address_whatever_cuda_would_put_first() {
    let rig = Rig::named("dual-gpu-board", "driver cuda-order=2,0,1");
    rig.live("pick 2 --indices --format env")
        .gives(0)
        .says("export CUDA_DEVICE_ORDER='PCI_BUS_ID' export CUDA_VISIBLE_DEVICES='0,1'");
    // They replace the variable that was set, so they do not count within it.
    let mut within = topo("--example cube-mesh pick 2 --indices --format env");
    within.env("CUDA_VISIBLE_DEVICES", "7,5,6").gives(0).says("DEVICES='5,6'");

    // CUDA leaves out a lost GPU, which only CUDA can confirm.
    let rig = plain(3, "gpu 0 lost=yes");
    rig.live("pick 2 --indices --format env").gives(0).says("DEVICES='0,1'");
    let snapshot = rig.live("snapshot").output().unwrap().stdout;
    topo("pick 2 --indices --from -").fed(snapshot, 3).warns("number for GPU1 is unknown");
}

#[test]
fn ranks_share_out_the_nearest_nics_and_cards() {
    let nics = "root 0000:90 node=0
  0000:90:01.0 root-port
    0000:91:00.0 nic rdma=mlx5_0
    0000:91:00.1 nic rdma=mlx5_1
  0000:90:02.0 root-port
    0000:92:00.0 nic rdma=mlx5_2";
    let rig = plain(4, nics);
    let of_rank = |rank| {
        let json = rig.live(&format!("pick 4 --rank {rank} --format json")).gives(0).json();
        let gpus = json["gpus"].as_object().unwrap();
        let names =
            gpus.values().map(|gpu| text(&gpu["name"])).chain(items(&json["nics"]).map(text));
        Vec::from_iter(names).join(" ")
    };
    let expected = ["GPU0 mlx5_0", "GPU1 mlx5_2", "GPU2 mlx5_1", "GPU3 mlx5_2"];
    assert_eq!([0, 1, 2, 3].map(of_rank), expected);
    rig.live("pick 4 --rank 4").gives(2).warns("from 0 to 3");
    topo("--example nvswitch pick 8 --rank 5 --indices --format env").gives(0).says(
        "DEVICES='5' export TOPO_CPUS='56-111,168-223' export TOPO_NUMA_NODES='1' export TOPO_NICS='mlx5_5'",
    );
}

#[test]
fn a_nic_whose_port_is_down_is_given_only_if_none_is_up() {
    let nics = |far: &str| {
        let near = "  0000:10:02.0 root-port\n    0000:12:00.0 nic rdma=mlx5_0 port=down";
        let far = format!(
            "root 0000:90 node=0\n  0000:90:01.0 root-port\n    0000:91:00.0 nic rdma=mlx5_1 {far}"
        );
        plain(1, &format!("{near}\n{far}"))
    };
    nics("").live("pick 1 --rank 0 --format env").gives(0).says("TOPO_NICS='mlx5_1'");
    nics("").live("nccl").gives(0).says("GPU0 PHB NIC too far mlx5_1 ");
    nics("port=down").live("pick 1").gives(0).says("every NIC is down").says("mlx5_0");
}

#[test]
fn it_offers_no_gpu_in_use_and_all_ranks_get_one_set() {
    let rig = Rig::named("nvswitch", "gpu 0-1 processes=1");
    rig.live("pick 2").gives(0).says("Use GPU2-3.");
    rig.live("pick 7").gives(3).warns("a job is using GPU0-1");
    rig.live("pick 7 --include-busy").gives(0);
    // Ranks 0 and 1 have started, or another job has.
    rig.live("pick 4 --rank 3").gives(0).says("Rank 3 gets GPU3 of GPU0-3.");
    rig.live("pick 4 --rank 0").gives(3).warns("topo pick 4 --format env");
    rig.live("pick 4 --rank 0").env("CUDA_VISIBLE_DEVICES", "4,5,6,7").gives(0).says("gets GPU4");
}
