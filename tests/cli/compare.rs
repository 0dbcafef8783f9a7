//! `topo compare`.

use std::fs;

use proptest::prelude::*;

use crate::support::*;

const TWO_NODES: &str = "package 0 cpus=0-3\npackage 1 cpus=4-7\nnode 0 cpus=0-3\nnode 1 cpus=4-7\n\
                         root 0000:00 node=0\n  0000:00:01.0 gpu\nroot 0000:10 node=0\n  0000:10:01.0 gpu\n";

/// Installs a shell script as the rig's nvidia-smi, and compares against it.
fn against(rig: &Rig, script: &str, status: i32) -> Run {
    // `sh topo -m` runs the script named topo.
    fs::write(rig.path("topo"), script).unwrap();
    rig.live(&format!("compare --nvidia-smi /bin/sh {IMPATIENT}")).gives(status)
}

#[test]
fn it_runs_nvidia_smi_with_both_flags() {
    let rig = Rig::named("nvswitch", "");
    for flag in ["-m", "-mp"] {
        fs::write(rig.path(format!("saved{flag}")), rig.live(flag).gives(0).out).unwrap();
    }
    against(&rig, "cat saved$1", 0).says("528 cells compared; 0 could not be");
    // NVLink hides this from -m.
    let run = against(
        &rig,
        r"sed '/^GPU[01]/s/\tNODE\t X /\tPIX\t X /; /^GPU0/s/ X \tNODE/ X \tPIX/' saved$1",
        1,
    );
    run.says("GPU0 to GPU1: nvidia-smi says PIX, topo says NODE")
        .says("host bridge 0000:15 > NUMA node 0 > host bridge 0000:37");
}

#[test]
fn an_nvidia_smi_that_gives_no_matrix_is_status_3() {
    let rig = plain(1, "");
    rig.live("compare --nvidia-smi /nonexistent").gives(3).warns("was not found");
    against(&rig, "echo Failed to initialize NVML; exit 9", 3).warns("Failed to initialize NVML");
    against(&rig, "echo hello", 3).warns("printed no matrix");
    against(&rig, "exec sleep 60", 3).warns("no answer in 4 s");
}

#[test]
fn what_needs_nvml_is_counted_as_not_compared() {
    let rig = plain(2, "nvlink 0 1 links=4\ngpu 0 numa-id=7");
    let theirs = rig.live("-m").gives(0).out;
    rig.sysfs("compare -").fed(&theirs, 3).says("4 cells compared; 3 could not be");
    rig.sysfs("compare -").fed(theirs.replace("0-15", "0-7"), 1);
    rig.live("compare - --format junit").fed(&theirs, 0).says("failures=\"0\"");
}

#[test]
fn a_known_difference_is_excused_only_with_its_cause() {
    let sys = "GPU0 X SYS\nGPU1 SYS X\n";
    let cases = [
        ("set cpuset=0-1", sys, Some("cpuset")),
        ("set mems=1", sys, Some("cpuset")),
        ("node 2", sys, Some("CPU-less")),
        ("set module=535.104.05", sys, Some("driver 535")),
        ("", "GPU0 X SOC\nGPU1 SOC X\n", Some("too old")),
        ("set module=580.178.04", "GPU0 X SOC\nGPU1 SOC X\n", None),
        ("set module=550.54.15", sys, None),
        ("set cpuset=0-1", "GPU0 X PIX\nGPU1 PIX X\n", None),
    ];
    for (line, theirs, excuse) in cases {
        let rig = Rig::new(&format!("{TWO_NODES}{line}"));
        rig.sysfs("compare -")
            .fed(theirs, excuse.is_none().into())
            .says(excuse.unwrap_or("differs"));
        assert_eq!(
            rig.sysfs("compare - --strict --format json").fed(theirs, 1).json()["differences"][0]["topo"],
            "NODE"
        );
    }
}

#[test]
fn nvidia_smi_is_known_to_ignore_fabric_cliques() {
    for path in fixtures("several-gpus", "excused") {
        let rig = Rig::new(&fs::read_to_string(path.with_extension("txt")).unwrap());
        rig.live("compare").arg(&path).gives(0).says("different fabric cliques");
        rig.live("compare --strict").arg(&path).gives(1);
    }
}

#[test]
fn a_list_is_equal_if_it_was_clipped_by_the_rule() {
    let rig = Rig::new("package 0 cpus=0,2,4,6,8,10,12,14\nroot 0000:00\n  0000:00:01.0 gpu\n");
    for (cpus, status) in [("0,2,4,6,8,10", 0), ("0,2,4,6,8,10,12,14", 0), ("0,2,4", 1)] {
        rig.sysfs("compare --strict -").fed(format!("GPU0 CPU Affinity\nGPU0 X {cpus}\n"), status);
    }
}

#[test]
fn nics_are_matched_by_name() {
    let rig = plain(
        1,
        "root 0000:f0 node=0\n  0000:f0:01.0 nic rdma=mlx5_0\nroot 0000:f1 node=0\n  0000:f1:01.0 nic rdma=mlx5_1",
    );
    let theirs = "GPU0 X NODE NODE\nmlx5_1 NODE X NODE\nmlx5_0 NODE NODE X\n";
    rig.sysfs("compare -").fed(theirs, 0);
    rig.sysfs("compare -")
        .fed(theirs.replace("mlx5_1", "mlx5_9"), 1)
        .says("mlx5_9: listed by nvidia-smi")
        .says("mlx5_1: not listed");
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn changing_any_one_cell_fails(seed: u64, down in 0..2, [row, column]: [prop::sample::Index; 2]) {
        let rig = Rig::new(&format!("{}gpu {down} down=0", stand_in::random_machine(seed)));
        let right = rig.live("-m").gives(0);
        rig.live("compare --strict -").fed(&right.out, 0);

        let size = right.cells().len();
        let mut lines: Vec<Vec<&str>> = right.out.lines().map(|line| line.split('\t').collect()).collect();
        let row = 1 + row.index(size);
        let mut columns: Vec<usize> = (1..=size).filter(|&column| column != row).collect();
        if lines[row][0].starts_with("GPU") {
            columns.extend([size + 1, size + 2, size + 4]);
        }
        let column = *column.get(&columns);
        let has_nvlink = |a: usize, b: usize| lines[a][b].starts_with("NV");
        let is_pcie = column <= size && !has_nvlink(row, column) && !has_nvlink(column, row);
        let wrong = match lines[row][column] {
            _ if column > size => "4000",
            _ if !is_pcie => "NV33",
            "PIX" => "PXB",
            _ => "PIX",
        };
        let text = |lines: &[Vec<&str>]| lines.iter().map(|line| line.join("\t") + "\n").collect::<String>();
        lines[row][column] = wrong;
        if is_pcie {
            rig.live("compare --strict -").fed(text(&lines), 2).warns("not symmetric");
            lines[column][row] = wrong;
        }
        rig.live("compare --strict -").fed(text(&lines), 1);
    }
}
