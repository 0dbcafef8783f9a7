//! Reading a long job's log, beside grep, which must read every byte of it too.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use crate::measure::{command, peak, ratio, times, topo};

/// A real log whose failure is at its end.
const LOG: &str = include_str!("../fixtures/jobs/data.log");

/// What 64 ranks print while they train, with `RANK` for the number of each.
const FILLINGS: [(&str, &str); 3] = [
    (
        "progress",
        "[rankRANK]: iteration 1200/50000 | consumed samples: 1228800 | elapsed time per iteration \
         (ms): 1893.4 | learning rate: 2.9E-04 | lm loss: 2.318E+00 | grad norm: 0.412\n",
    ),
    (
        "NCCL's lines on collectives",
        "node0:13RANK:1630 [0] NCCL INFO AllReduce: opCount 4b2 sendbuff 0x7f3a40000000 recvbuff \
         0x7f3a40000000 count 4194304 datatype 7 op 0 root 0 comm 0x2d4797e0 [nranks=3] stream 0x1e2f\n",
    ),
    // This is the worst case: topo has to read most of these lines.
    ("NCCL's start-up lines", include_str!("../fixtures/jobs/healthy-info.log")),
];

pub(crate) fn run() {
    let folder = tempfile::tempdir().unwrap();
    let [small, large] = ["small.log", "large.log"].map(|name| folder.path().join(name));
    for (name, filling) in FILLINGS {
        write(&small, filling, 100_000_000);
        write(&large, filling, 1_000_000_000);
        let check = |path: &Path| topo(&format!("check {}", path.display()));
        // With its output on /dev/null, grep would stop at the first match.
        let mut grep = command("sh", "-c");
        grep.arg("grep -cE 'WARN|Error|Traceback' \"$0\" | cat").arg(&large);

        let [tenth, whole, theirs] = times(3, [check(&small), check(&large), grep]);
        ratio(&format!("1 GB of {name}"), whole, "grep", theirs, "ms");
        ratio("", whole, "a tenth of it", tenth, "ms");
        println!("{:<44} {:>8.1} MB", "", peak(&check(&large)));
    }
}

fn write(path: &Path, filling: &str, bytes: usize) {
    let (start, end) = LOG.split_at(LOG.find("step 0").unwrap());
    let block: String = (0..64).map(|rank| filling.replace("RANK", &rank.to_string())).collect();
    let mut file = BufWriter::new(File::create(path).unwrap());
    file.write_all(start.as_bytes()).unwrap();
    for _ in 0..bytes / block.len() {
        file.write_all(block.as_bytes()).unwrap();
    }
    file.write_all(end.as_bytes()).unwrap();
}
