//! From sysfs to the matrix.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use proptest::prelude::*;

use crate::support::*;

#[test]
fn it_prints_what_nvidia_smi_printed() {
    for flag in ["m", "nvme"] {
        for expected in fixtures("recorded", flag) {
            let rig = Rig::new(&fs::read_to_string(expected.with_extension("txt")).unwrap());
            let ours = rig.sysfs(&format!("-{flag}")).gives(0).out;
            assert_eq!(ours, fs::read_to_string(&expected).unwrap(), "{}", expected.display());
        }
    }
}

fn with_nics(nics: usize) -> Rig {
    let nic = |n| format!("  0000:f0:{n:02x}.0 nic rdma=mlx5_{n}\n");
    Rig::named(
        "nvswitch",
        &format!("root 0000:f0 node=1\n{}", (8..nics).map(nic).collect::<String>()),
    )
}

#[test]
fn the_table_fits_the_screen_with_many_nics() {
    for nics in [12, 32] {
        let rig = with_nics(nics);
        for width in [80, 120] {
            let run = rig.live("").env("COLUMNS", width.to_string()).gives(0);
            assert!(run.out.lines().all(|line| line.len() <= width), "{}", run.out);
            run.says(&format!("NIC{} SYS SYS SYS SYS NODE NODE NODE NODE", nics - 1));
        }
    }
}

#[test]
fn only_nvidia_smis_layout_clips_a_cpu_list() {
    let cpus = (0..64).map(|n| (2 * n).to_string()).collect::<Vec<_>>().join(",");
    let rig = Rig::new(&format!("package 0 cpus={cpus}\nroot 0000:00\n  0000:00:06.0 gpu\n"));
    assert_eq!(rig.sysfs("-m").gives(0).warns("GPU0 is clipped").cells()[0][1], "0,2,4,6,8,10");
    let table = rig.sysfs("").env("COLUMNS", "80").gives(0).out;
    assert!(table.lines().all(|line| line.len() <= 80));
    assert!(table.split_whitespace().collect::<String>().contains(&cpus));
}

#[test]
fn people_see_every_vendors_nic_after_mellanoxs() {
    let rig = plain(
        1,
        "root 0000:f0 node=0\n  0000:f0:01.0 nic id=1d0f:efa1 rdma=efa_0\n  0000:f0:02.0 nic rdma=mlx5_0",
    );
    let json = rig.sysfs("--format json").gives(0).json();
    assert_eq!(json["devices"]["0000:f0:01.0"]["name"], "NIC1");
    assert_eq!(json["labels"]["0000:11:00.0"]["0000:f0:01.0"], "NODE");
    assert!(!rig.sysfs("-m").gives(0).out.contains("efa_0"));
}

#[test]
fn no_gpu_is_one_sentence_and_status_3() {
    let rig = Rig::new("package 0 cpus=0-3\nroot 0000:00\n  0000:00:01.0 vga\n");
    for command in ["", "-m", "tree", "graph", "check", "compare", "pick 1", "path 0 1"] {
        for mut source in [rig.sysfs(command), rig.live(command)] {
            let run = source.gives(3);
            assert_eq!(run.warns("no NVIDIA GPU was found").warns("--example").out, "");
            assert_eq!(run.err.lines().count(), 1, "{}", run.err);
        }
    }
}

#[test]
fn a_gpu_without_a_driver_gives_the_pcie_matrix_and_a_warning() {
    let rig = Rig::new(
        "package 0 cpus=0-3\nroot 0000:00\n  0000:00:01.0 gpu driver=none\n  0000:00:02.0 gpu driver=none\n",
    );
    rig.sysfs("")
        .gives(0)
        .says("GPU0 X PHB")
        .says("NVLink connections are unknown")
        .warns("no GPU is bound");
    rig.without_library("libnvidia-ml")
        .live("")
        .gives(0)
        .says("GPU0 X PHB")
        .warns("driver is not loaded");
}

#[test]
fn a_bad_file_is_named_and_costs_nothing_else() {
    let rig = plain(2, "");
    let expected = rig.sysfs("-m").gives(0).out;
    let gpu = "sys/devices/pci0000:10/0000:10:01.0/0000:11:00.0";
    let files = [
        format!("{gpu}/vendor"),
        format!("{gpu}/class"),
        "sys/devices/system/cpu/online".into(),
        "sys/devices/pci0000:10/0000:10:01.0/local_cpulist".into(),
        "sys/devices/system/node/node0/distance".into(),
    ];
    for file in files {
        let path = rig.root().join(&file);
        let original = fs::read(&path).unwrap();
        let check = || assert_eq!(rig.sysfs("-m").gives(0).warns(&file).out, expected, "{file}");
        for junk in [&b""[..], b"what\n", b"\xff\xfe\n"] {
            fs::write(&path, junk).unwrap();
            check();
        }
        fs::remove_file(&path).unwrap();
        check();
        for target in [path.as_path(), "/dev/zero".as_ref()] {
            symlink(target, &path).unwrap();
            check();
            fs::remove_file(&path).unwrap();
        }
        fs::write(&path, original).unwrap();
    }
}

#[test]
fn a_link_loop_or_a_vanished_device_is_named() {
    let rig = plain(4, "");
    let link = rig.root().join("sys/bus/pci/devices/0000:21:00.0");
    fs::remove_file(&link).unwrap();
    symlink("0000:21:00.0", &link).unwrap();
    fs::remove_dir_all(rig.root().join("sys/devices/pci0000:30/0000:30:01.0/0000:31:00.0"))
        .unwrap();
    let run = rig.sysfs("").gives(0);
    run.warns("0000:21:00.0: Too many levels")
        .warns("0000:31:00.0")
        .says("GPU0 X NODE GPU1 NODE X");
}

#[test]
fn a_closed_pipe_is_silent() {
    for command in ["-m", "snapshot", "check", "completions bash", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = topo(&format!("--example nvswitch {command}"))
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]), "{command}");
    }
}

#[test]
fn colour_needs_a_terminal_and_obeys_no_color() {
    assert!(!topo("--example nvswitch").gives(0).out.contains('\x1b'));
    if has("script") {
        let on_terminal = |no_color: &str| {
            let mut command = std::process::Command::new("script");
            command
                .args(["-qec", "\"$BINARY\" --example nvswitch", "/dev/null"])
                .env("BINARY", binary());
            command.env("TERM", "xterm").env("NO_COLOR", no_color).gives(0).out.contains('\x1b')
        };
        assert_eq!([on_terminal(""), on_terminal("1")], [true, false]);
    }
}

#[test]
fn wrong_usage_is_status_2() {
    let cases = [
        ("--example nvswitch tree --no-driver", "different sources"),
        ("--driver", "can only be used with --sysroot"),
        ("--sysroot /nonexistent", "/nonexistent/sys"),
        ("--example nvswitch -m -i 0", "-i can only be used with"),
        ("--example nvswitch -C", "one GPU"),
        ("--example nvswitch -p -i 0,0", "two different GPUs"),
        ("--example nvswitch -n 1 -i 8", "GPU7 (0000:da:00.0)"),
        ("--example nvswitch -p2p x", "r (read), w (write)"),
        ("--example nvswitch -m tree", "before a command"),
        ("--example nvswitch check --buffer-size 1", "64K to 4G"),
        ("--example nvswitch check --allow acs", "acs-redirect"),
    ];
    for (arguments, cause) in cases {
        assert_eq!(topo(arguments).gives(2).warns(cause).out, "");
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    /// NVML's order is reversed, and with it the order in which the GPUs are read and numbered.
    #[test]
    fn labels_are_symmetric_and_do_not_depend_on_the_order_of_reading(seed: u64) {
        let rig = Rig::new(&stand_in::random_machine(seed));
        let labels = rig.live("--format json").gives(0).json()["labels"].take();
        for (a, row) in labels.as_object().unwrap() {
            for (b, label) in row.as_object().unwrap() {
                assert_eq!(text(label), text(&labels[b][a]));
            }
        }
        let mut snapshot = rig.live("snapshot").gives(0).json();
        snapshot["gpus"].as_array_mut().unwrap().reverse();
        let functions = snapshot["pci"].as_object().unwrap().clone();
        snapshot["pci"] = functions.into_iter().rev().collect();
        assert_eq!(topo("--from - --format json").fed(snapshot.to_string(), 0).json()["labels"], labels);
    }
}
