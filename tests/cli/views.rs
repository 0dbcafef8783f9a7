//! The graph, the tree and the path.

use std::fs;
use std::process::Command;

use proptest::prelude::*;
use serde_json::Value;

use crate::examples::MODELLED;
use crate::support::*;

const NASTY: &str = "a\"b\\N<c>&amp;\n\x1b[2J'$(x)|*ü漢\\";

/// The NVSwitch example, with hostile text for the name of a GPU and of a NIC.
fn hostile() -> String {
    let mut snapshot = topo("--example nvswitch snapshot").gives(0).json();
    snapshot["gpus"][0]["name"] = NASTY.into();
    snapshot["nics"][0]["name"] = NASTY.into();
    snapshot["warnings"] = [NASTY].as_slice().into();
    snapshot.to_string()
}

fn drawn(dot: &str) -> String {
    let run = Command::new("dot").arg("-Tsvg").fed(dot, 0);
    assert_eq!(run.err, "");
    run.out
}

#[test]
fn graphviz_draws_every_example_without_a_warning() {
    if !has("dot") {
        return;
    }
    for name in MODELLED.iter().chain(&["one-h200"]) {
        for all in ["", "--all"] {
            assert!(
                drawn(&topo(&format!("graph {all} --example {name}")).gives(0).out)
                    .contains(">GPU0<")
            );
        }
    }
    let svg = drawn(&topo("graph --from -").fed(hostile(), 0).out);
    assert!(svg.contains(r"a&quot;b\N&lt;c&gt;&amp;amp;\n\u{1b}[2J&#39;$(x)|*ü漢\<"), "{svg}");

    let rig = plain(2, "");
    for (name, magic) in [
        ("x.png", &b"\x89PNG"[..]),
        ("x.PDF", b"%PDF"),
        ("x.svg", b"<?xml"),
        ("x.dot", b"graph"),
        ("x.json", b"{"),
    ] {
        rig.sysfs(&format!("graph -o {name}")).gives(0);
        assert!(fs::read(rig.path(name)).unwrap().starts_with(magic));
    }
}

#[test]
fn without_graphviz_it_says_what_to_install() {
    let rig = plain(1, "");
    rig.sysfs("graph -o x.svg")
        .env("PATH", "/nonexistent")
        .gives(3)
        .warns("install the package graphviz");
    assert!(!rig.path("x.svg").exists());
}

#[test]
fn a_devices_text_stays_text() {
    let snapshot = hostile();
    for command in [
        "",
        "--format markdown",
        "--format json",
        "-mp",
        "tree",
        "pick 8",
        "pick 8 --format env",
        "diff data/examples/nvswitch.json --format junit",
    ] {
        let run =
            topo(&format!("--from - {command}")).fed(&snapshot, command.starts_with("diff").into());
        assert!(
            !run.out.contains("\x1b[2J")
                && !run.err.contains('\x1b')
                && !run.out.contains("amp;\n"),
            "{command}"
        );
    }
    topo("--from - --format markdown").fed(&snapshot, 0).says(r"\<c\>\&amp;").says(r"\|\*");
    topo("--from - diff data/examples/nvswitch.json --format junit")
        .fed(&snapshot, 1)
        .says("&lt;c&gt;&amp;amp;");
    let env = topo("--from - pick 8 --format env").fed(&snapshot, 0).out;
    Command::new("sh").fed(env + "printf %s \"$TOPO_NICS\"", 0).says("'$(x)|*ü漢\\");
}

#[test]
fn the_graph_has_one_node_for_a_switch_and_one_edge_for_a_bundle() {
    let count = |arguments: &str, list: &str, kind: &str| {
        let json = topo(&format!("graph --format json --example {arguments}")).gives(0).json();
        let members: Vec<&Value> = json[list]
            .as_object()
            .map_or_else(|| items(&json[list]).collect(), |map| map.values().collect());
        members.iter().filter(|member| member["kind"] == kind).count()
    };
    assert_eq!(
        [count("cube-mesh", "edges", "nvlink"), count("nvswitch", "edges", "nvlink")],
        [16, 8]
    );
    assert_eq!(
        [
            count("seven-gpu-acs", "nodes", "switch"),
            count("seven-gpu-acs --all", "nodes", "switch")
        ],
        [4, 7]
    );
    assert_eq!(
        [count("nvswitch", "nodes", "disk"), count("nvswitch --all", "nodes", "disk")],
        [0, 4]
    );
}

#[test]
fn broken_pairs_stand_out_without_colour() {
    let rig = Rig::named("dual-gpu-board", "fault 0 1 ones");
    rig.live("check --buffer-size 64K --save a.json").gives(1);
    let few = rig.bare("graph --from a.json").gives(0).out;
    let arcs = few.lines().filter(|line| line.contains("BROKEN") && line.contains("dashed"));
    assert_eq!(arcs.count(), 1);

    let dot = topo("graph --example seven-gpu-acs").gives(0).out;
    assert!(dot.contains("failed for 18 ordered pairs: among GPU0-2 and among GPU3-6."), "{dot}");
    assert_eq!(dot, topo("graph --example seven-gpu-acs").gives(0).out);
}

#[test]
fn a_device_has_many_names() {
    let path = |names: &str| topo(&format!("--example nvswitch path {names}"));
    let uuid = topo("--example nvswitch snapshot").gives(0).json()["gpus"][1]["uuid"].take();
    let expected = path("GPU1 NIC2").gives(0).out;
    for names in [
        "1 nic2",
        "gpu1 MLX5_2",
        "00000000:3A:00.0 4c:00.0",
        &format!("{} NIC2", text(&uuid).to_uppercase()),
    ] {
        assert_eq!(path(names).gives(0).out, expected);
    }
    path("GPU1 mlx5_9").gives(2).warns("NIC7 (mlx5_7)");
    path("GPU1 1").gives(2).warns("two different devices");
}

#[test]
fn a_path_names_its_narrowest_hop() {
    topo("--example nvswitch path GPU0 NVMe0")
        .gives(0)
        .says("narrowest link is at 0000:17:02.0: Gen4 x4, which allows 7.9 GB/s");
    topo("--example cube-mesh path 0 3")
        .gives(0)
        .says("NV2: they are connected directly")
        .says("Their PCIe route is PHB");
}

/// The label that the printed hops imply, worked out from nothing else.
fn implied(hops: &Value) -> &'static str {
    let count = |kind: &str| items(hops).filter(|hop| hop["kind"] == kind).count();
    let ports: Vec<&Value> =
        items(hops).map(|hop| &hop["port"]).filter(|port| !port.is_null()).collect();
    let shares_a_port = ports.windows(2).any(|pair| pair[0] == pair[1]);
    match () {
        _ if count("interconnect") > 0 => "SYS",
        _ if count("numa-node") > 0 => "NODE",
        _ if count("host-bridge") > 0 && !shares_a_port => "PHB",
        // Below a shared port, each side may have one more bridge, but no port of that bridge.
        _ if shares_a_port && ports.len() == 2 && items(hops).count() <= 5 => "PIX",
        _ if !shares_a_port && count("switch") == 1 => "PIX",
        _ => "PXB",
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn the_route_implies_the_label(seed: u64) {
        let rig = Rig::new(&stand_in::random_machine(seed));
        rig.live("snapshot -o saved.json").gives(0);
        let [matrix, pcie] = [rig.live("--format json"), rig.sysfs("--format json")].map(|mut c| c.gives(0).json());
        for (a, row) in matrix["labels"].as_object().unwrap() {
            for (b, label) in row.as_object().unwrap().iter().filter(|(b, _)| a < *b).step_by(3) {
                let name = |key: &str| text(&matrix["devices"][key]["name"]);
                let path = rig.bare(&format!("--from saved.json path {} {} --format json", name(a), name(b))).gives(0).json();
                assert_eq!(path["label"], *label);
                assert_eq!(implied(&path["pcie"]["hops"]), pcie["labels"][a][b], "{path}");
            }
        }
    }
}
