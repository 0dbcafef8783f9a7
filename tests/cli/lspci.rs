//! Where the output of `lspci` ends, and whether that is a cut.

use crate::support::*;

const GPU: &str = "01:00.0 3D controller: NVIDIA Corporation GH100\n";
const LAST: &str = "02:00.0 RAID bus controller: Example\n\tSubsystem: Example\n";

#[test]
fn a_last_function_without_a_driver_is_no_cut() {
    let verbose = format!("{GPU}\tFlags: fast devsel\n\n{LAST}\tFlags: fast devsel\n");
    topo("check --from -").fed(&verbose, 3).says("cut off at 0000:02:00.0");
    for after in ["\n", "\nAny ideas?\n", "```\nAny ideas?\n"] {
        topo("check --from -").fed(format!("{verbose}{after}"), 0);
    }
    topo("check --from -").fed(format!("{GPU}\tKernel driver in use: nvidia\n{LAST}"), 0);
}

#[test]
fn paths_are_refused_by_name() {
    let text = format!("00:01.1 PCI bridge: Example\n00:01.1/{GPU}");
    topo("--from -").fed(text, 2).warns("cannot read the paths that `lspci -P` prints");
}

#[test]
fn a_tree_beside_a_matrix_keeps_its_cpus_and_says_what_it_cannot_keep() {
    let tree = "-[0000:00]-+-01.0-[01]----00.0  NVIDIA Corporation GH100\n\
        \x20          \\-02.0-[02]----00.0  Mellanox Technologies MT2910 Family [ConnectX-7]\n";
    let matrix =
        "GPU0 NIC0 CPU Affinity NUMA Affinity\nGPU0 X PHB 0-23 0\nNIC0 PHB X\n\nNIC0: mlx5_0\n";
    let run = topo("--from -").fed(format!("{tree}\n{matrix}"), 0);
    run.says("0000:01:00.0 0 0-23").warns("left out 1 NIC of the matrix");
}
