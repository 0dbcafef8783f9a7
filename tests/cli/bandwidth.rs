//! `--bandwidth` and `--concurrent`. The stand-in's rates are modelled.

use crate::support::*;

#[test]
fn each_figure_stands_beside_what_the_route_allows() {
    let rig = plain(2, "gpu 0-1 host-gbps=26 l2-mib=1\npeers 0-1 0-1 gbps=22");
    let run = rig.live(&format!("{CHECK} --bandwidth --strict --save saved.json")).gives(0);
    run.says("GPU0 GPU1 22.0 22.0 22.0 22.0 31.5 (70%) 1000 ns")
        .says("26.0 26.0 26.0 26.0 31.5 (83%)");
    assert_eq!(
        rig.bare("--from saved.json snapshot").gives(0).json()["live"]["buffer_bytes"],
        4 << 20
    );
    assert_eq!(rig.violations(), [""; 0]);
}

#[test]
fn wrong_data_gets_no_figure() {
    let run = plain(2, "gpu 0-1 l2-mib=0\nfault 0 1 flip way=copy-write")
        .live(&format!("{CHECK} --bandwidth --format json"))
        .gives(1);
    let ways = &run.pair((0, 1))["test"]["ways"];
    assert_eq!(
        [ways["copy-read"]["gb_per_s"].as_f64(), ways["copy-write"]["gb_per_s"].as_f64()],
        [Some(20.0), None]
    );
}

#[test]
fn concurrent_names_the_shared_uplink() {
    let rig = Rig::named("dual-gpu-board", "gpu 0-2 l2-mib=0");
    let run = rig.live(&format!("{CHECK} --concurrent --strict")).gives(0);
    run.says("GPU0 reads host 13.2 6.6 7.9 0000:00:02.0, shared by 2")
        .says("GPU2 reads host 13.2 13.2 15.8 -");
    run.says("GPU0 writes GPU1 13.4 13.4 15.8 -");
    run.says("GPU2 and host 13.2 13.2 26.4 26.4").says("GPU0 and GPU1 13.4 13.4 26.8 26.8");
    assert_eq!(rig.violations(), [""; 0]);
}
