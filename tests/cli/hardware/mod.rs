//! What only a real GPU can show: `cargo test --release --test cli hardware -- --ignored --test-threads 1`.
//!
//! The GPU must be idle, with `nvidia-smi` and `compute-sanitizer` on the path.

mod live;
mod nccl;
mod planted;

use std::fs;
use std::process::Command;

use crate::support::*;

fn nvidia_smi(arguments: &str) -> Command {
    let mut command = Command::new("nvidia-smi");
    command.args(arguments.split(' '));
    command
}

/// Every flag, with GPU 0 named in each way.
fn flags() -> Vec<String> {
    let ids = nvidia_smi("--query-gpu=pci.bus_id,uuid --format=csv,noheader -i 0").gives(0).out;
    let (bus_id, uuid) = ids.trim().split_once(", ").unwrap();
    let mut flags: Vec<String> = [
        "-m",
        "-mp",
        "-nvme",
        "--matrix",
        "--matrix_pci",
        "--matrix_nvme",
        "-c 0",
        "-c 9",
        "--cpu=99999",
        "-c -1",
        "--p2pstatus=r",
        "--nearest_gpus=1 --id=0",
        "--gpu-numa-id -i 0",
        "-C -M -gnid -i 0",
        "-m -p2p r -c 0",
        "-m -C -i 0",
        "-c 0 -n 1 -i 0",
        "--get-numa-id-of-nearby-cpu -i 0",
        "--get-numa-id-of-nearby-mem -i 0",
    ]
    .map(String::from)
    .into();
    flags.extend("rwnap".chars().map(|capability| format!("-p2p {capability}")));
    flags.extend((0..=5).map(|level| format!("-n {level} -i 0")));
    flags.extend([bus_id, uuid].map(|id| format!("-C -i {id}")));
    flags
}

#[test]
#[ignore = "needs a GPU"]
fn every_flag_prints_what_nvidia_smi_prints_also_from_a_snapshot() {
    let snapshot = topo("snapshot").gives(0).out;
    for flag in flags() {
        let expected = nvidia_smi(&format!("topo {flag}")).gives(0).out;
        assert_eq!(topo(&flag).gives(0).out, expected, "{flag}");
        assert_eq!(topo(&format!("--from - {flag}")).fed(&snapshot, 0).out, expected, "{flag}");
    }
}

/// The recorded trees have their one GPU at 0000:00:06.0, so the real one must be there too.
#[test]
#[ignore = "needs one GPU, at 0000:00:06.0"]
fn every_flag_prints_what_nvidia_smi_prints_for_other_trees() {
    let addresses = nvidia_smi("--query-gpu=pci.bus_id --format=csv,noheader").gives(0).out;
    if addresses.trim() != "00000000:00:06.0" {
        return skip("the only GPU is not at 0000:00:06.0");
    }
    for description in fixtures("recorded", "txt") {
        let rig = Rig::new(&fs::read_to_string(&description).unwrap());
        let hwloc = rig.prepare_for_hwloc();
        for flag in flags() {
            let mut theirs = nvidia_smi(&format!("topo {flag}"));
            theirs.envs(hwloc.clone());
            let ours = topo(&format!("--driver {flag} --sysroot")).arg(rig.root()).gives(0).out;
            assert_eq!(ours, theirs.gives(0).out, "{flag} on {}", description.display());
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn nvidia_smi_agrees_strictly() {
    topo("compare --strict").gives(0).says("nvidia-smi agrees.");
}

#[test]
#[ignore = "needs a GPU"]
fn every_reading_of_health_equals_that_of_nvidia_smi() {
    let first_gpu = |snapshot: Run| {
        let json = snapshot.json();
        json["gpus"][0].clone()
    };
    let live = first_gpu(topo("snapshot").gives(0));
    for query in ["-q", "-q -x"] {
        let theirs = first_gpu(topo("snapshot -").fed(nvidia_smi(query).gives(0).out, 0));
        let readings = live["health"].as_object().unwrap().iter();
        let read = Vec::from_iter(readings.filter(|(_, value)| value.is_number()));
        assert!(read.len() >= 8, "{read:?}");
        for (name, value) in read {
            assert_eq!(&theirs["health"][name], value, "{name} of {query}");
        }
        for name in ["uuid", "serial"] {
            assert_eq!(theirs[name], live[name], "{name} of {query}");
        }
    }
    topo("check --strict -").fed(nvidia_smi("-q").gives(0).out, 0);
    topo("check --strict -").fed(Command::new("nvidia-smi").gives(0).out, 0);
    topo("check --strict").gives(0);
}
