//! On a real GPU, beside nvidia-smi, nvbandwidth and the drivers' own floors.

use serde_json::Value;
use stand_in::{Rig, is_installed};

use crate::measure::*;

/// Our ways, and nvbandwidth's names for them.
const WAYS: [(&str, &str); 4] = [
    ("copy-read", "host_to_device_memcpy_ce"),
    ("copy-write", "device_to_host_memcpy_ce"),
    ("kernel-read", "host_to_device_memcpy_sm"),
    ("kernel-write", "device_to_host_memcpy_sm"),
];

pub(crate) fn run() {
    if !is_installed("nvidia-smi") {
        return skipped("Everything on a real GPU", "nvidia-smi is not installed");
    }
    print!(
        "{}",
        output(&mut command(
            "nvidia-smi",
            "--query-gpu=name,driver_version,persistence_mode --format=csv,noheader"
        ))
    );
    let [ours, theirs, floor] =
        times(61, [topo("-m"), command("nvidia-smi", "topo -m"), own("nvml-floor")]);
    ratio("topo -m", ours, "nvidia-smi topo -m", theirs, "ms");
    ratio("topo -m", ours, "the NVML floor", floor, "ms");
    let [ours, theirs] = times(31, [topo("-mp --no-driver"), command("nvidia-smi", "topo -mp")]);
    ratio("topo -mp --no-driver", ours, "nvidia-smi topo -mp", theirs, "ms");

    let mut cold = topo("check -i 0");
    cold.env("CUDA_CACHE_DISABLE", "1");
    let mut lean = own("cuda-floor");
    lean.env("CUDA_DEVICE_MAX_CONNECTIONS", "1");
    let [ours, cold, floor, lean] = times(11, [topo("check -i 0"), cold, own("cuda-floor"), lean]);
    ratio("topo check", ours, "the libcuda floor", floor, "ms");
    ratio("topo check", ours, "that floor with one queue, as topo has", lean, "ms");
    ratio("topo check, compiling its PTX afresh", cold, "the libcuda floor", floor, "ms");
    bandwidth();
    pairs();
}

fn bandwidth() {
    if !is_installed("nvbandwidth") {
        return skipped("Bandwidth", "nvbandwidth is not installed");
    }
    let ours = || topo("check -i 0 --bandwidth --format json");
    let theirs = |tests: &str| {
        let mut command = command("nvbandwidth", &format!("--json -t {tests}"));
        command.env("CUDA_VISIBLE_DEVICES", "0").env("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        command
    };
    let all = WAYS.map(|(_, test)| test).join(" ");
    let parsed = |mut command| serde_json::from_str::<Value>(&output(&mut command)).unwrap();
    let runs: Vec<[Value; 2]> = (0..3).map(|_| [parsed(ours()), parsed(theirs(&all))]).collect();
    for (way, test) in WAYS {
        let our_rate = |[run, _]: &[Value; 2]| {
            run["gpus"].as_object()?.values().next()?["host"]["ways"][way]["gb_per_s"].as_f64()
        };
        let their_rate = |[_, run]: &[Value; 2]| {
            let case = run["nvbandwidth"]["testcases"]
                .as_array()?
                .iter()
                .find(|case| case["name"] == test)?;
            case["sum"].as_f64()
        };
        let ours = median(runs.iter().map(|run| our_rate(run).unwrap()).collect());
        let theirs = median(runs.iter().map(|run| their_rate(run).unwrap()).collect());
        ratio(&format!("Host bandwidth, {way}"), ours, "nvbandwidth", theirs, "GB/s");
    }
    let [a, b, c, d] = WAYS.map(|(_, test)| theirs(test));
    let [ours, together, apart @ ..] = times(3, [ours(), theirs(&all), a, b, c, d]);
    ratio("Time to get those four", ours, "nvbandwidth, in one run", together, "ms");
    ratio("Time to get those four", ours, "nvbandwidth, one run each", apart.iter().sum(), "ms");
}

/// The difference includes opening seven more GPUs and their controls, so it is an upper bound.
fn pairs() {
    let Some(libcuda) = stand_in::real_libcuda() else { return skipped("Pairs", "no libcuda") };
    let rig = Rig::new(&format!(
        "{}\ndriver forward={}\n",
        stand_in::large_machine(8, 0),
        libcuda.display()
    ));
    let [one, eight] = times(
        5,
        ["-i 0", ""].map(|gpus| topo_on(&rig, &format!("--sysroot root --driver check {gpus}"))),
    );
    println!(
        "{:<44} {:>8.2} ms    one GPU shown as eight: no peer link was crossed",
        "Each further ordered pair",
        (eight - one) / 56.0
    );
}
