//! How the time to read and judge an output of NVIDIA's programs grows with its size.

use std::fs;

use itertools::Itertools;

use crate::measure::topo;
use crate::scale::growth;

type Writer = fn(usize) -> String;

/// The larger count of GPUs makes each text about ten times as long.
const OUTPUTS: [(&str, Writer, [usize; 2]); 6] = [
    ("p2pBandwidthLatencyTest", p2p_test, [40, 128]),
    ("nvbandwidth", nvbandwidth, [40, 128]),
    ("simpleP2P", simple_p2p, [40, 128]),
    ("topologyQuery", topology_query, [40, 128]),
    ("nvidia-smi -q -x", query_xml, [24, 240]),
    ("nvidia-smi nvlink -e", nvlink_errors, [24, 240]),
];

pub(crate) fn run() {
    let folder = tempfile::tempdir().unwrap();
    for (name, write, [few, many]) in OUTPUTS {
        let paths = [few, many].map(|gpus| {
            let path = folder.path().join(format!("{gpus}.txt"));
            fs::write(&path, write(gpus)).unwrap();
            path.display().to_string()
        });
        // A snapshot costs only the reading. A check also judges every pair.
        for command in ["snapshot", "check"] {
            let cases = paths.each_ref().map(|path| topo(&format!("{command} --from {path}")));
            growth(&format!("{command}: {name}, {few} to {many} GPUs"), cases);
        }
    }
}

fn each_gpu(gpus: usize, text: impl Fn(usize) -> String) -> String {
    (0..gpus).map(text).collect()
}

fn each_pair(gpus: usize, text: impl Fn(usize, usize) -> String) -> String {
    let pairs = (0..gpus).cartesian_product(0..gpus).filter(|(a, b)| a != b);
    pairs.map(|(a, b)| text(a, b)).collect()
}

fn rates(gpus: usize, corner: &str, diagonal: &str) -> String {
    let cell = |a: usize, b: usize| if a == b { diagonal } else { "48.25" };
    let row = |a: usize| format!("{a} {}\n", (0..gpus).map(|b| cell(a, b)).join(" "));
    format!("{corner} {}\n{}", (0..gpus).join(" "), each_gpu(gpus, row))
}

fn p2p_test(gpus: usize) -> String {
    let device = |n: usize| {
        format!(
            "Device: {n}, NVIDIA Example, pciBusID: {:x}, pciDeviceID: 0, pciDomainID:0\n",
            n + 1
        )
    };
    [
        each_gpu(gpus, device),
        each_pair(gpus, |a, b| format!("Device={a} CAN Access Peer Device={b}\n")),
        "Unidirectional P2P=Enabled Bandwidth (P2P Writes) Matrix (GB/s)\n".into(),
        rates(gpus, r"D\D", "700.00"),
    ]
    .concat()
}

fn nvbandwidth(gpus: usize) -> String {
    [
        each_gpu(gpus, |n| format!("Device {n}: NVIDIA Example (00000000:{:02x}:00)\n", n + 1)),
        "Running device_to_device_memcpy_read_ce.\n".into(),
        "memcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)\n".into(),
        rates(gpus, "", "N/A"),
        "\nSUM device_to_device_memcpy_read_ce 0.00\n".into(),
    ]
    .concat()
}

fn simple_p2p(gpus: usize) -> String {
    let claims = each_pair(gpus, |a, b| {
        format!("> Peer access from NVIDIA Example (GPU{a}) -> NVIDIA Example (GPU{b}) : Yes\n")
    });
    claims + "Enabling peer access between GPU0 and GPU1...\nTest passed\n"
}

fn topology_query(gpus: usize) -> String {
    let rank = |a, b| format!("GPU{a} <-> GPU{b}:\n  * Atomic Supported: yes\n  * Perf Rank: 0\n");
    each_pair(gpus, rank)
        + &each_gpu(gpus, |n| format!("GPU{n} <-> CPU:\n  * Atomic Supported: no\n"))
}

fn query_xml(gpus: usize) -> String {
    let gpu = |n: usize| {
        let name = "<product_name>NVIDIA Example</product_name>";
        format!("<gpu id=\"00000000:{:02x}:00.0\">{name}</gpu>\n", n + 1)
    };
    format!("<nvidia_smi_log>\n{}</nvidia_smi_log>\n", each_gpu(gpus, gpu))
}

fn nvlink_errors(gpus: usize) -> String {
    let counters = (0..18).cartesian_product(["Replay", "Recovery", "CRC"]);
    let links = counters.map(|(link, kind)| format!("\t Link {link}: {kind} Errors: 0\n")).join("");
    each_gpu(gpus, |n| {
        format!("GPU {n}: NVIDIA Example (UUID: GPU-{n:08x}-0000-0000-0000-000000000000)\n{links}")
    })
}
