//! Whom a report blames, and whether its advice fits the machine.

use crate::support::*;

#[test]
fn one_gpu_in_every_failing_pair_is_named_and_left_out() {
    let rig = plain(4, "nvswitch 0-3 links=6 address=none\nfault 0-3 2 ones\nfault 2 0-3 ones");
    rig.live(&format!("{CHECK} --save saved.json"))
        .gives(1)
        .says("all of them with GPU2")
        .says("Do this now: Run the job without GPU2. export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=0,1,3");
    rig.bare("check saved.json --format line").gives(1).says("p2p-broken on GPU2:");
    rig.bare("check saved.json --format prometheus").gives(1).says("devices=\"GPU2\"");
    let report = rig.bare("check saved.json --verbose").gives(1).out;
    for word in ["PCIe", "IOMMU", "DMAR"] {
        assert!(!report.contains(word), "{report}");
    }
    let run = plain(4, "fault 0 1 ones\nfault 2 3 ones").live(CHECK).gives(1);
    assert!(!run.says("on GPU0-3").out.contains("without GPU"));
}

#[test]
fn one_slow_gpu_is_named_and_not_picked() {
    let rig =
        cacheless(4, "nvswitch 0-3 links=6 address=none\npeers 0 0-3 gbps=60\npeers 0-3 0 gbps=60");
    let run = rig.live(&format!("{CHECK} --bandwidth --strict --save saved.json")).gives(1);
    assert!(!run.says("slow-pair (GPU0)").out.contains("IOMMU"));
    rig.live("pick 1 --checked saved.json").gives(0).says("Use GPU1.");
    rig.live("pick 3 --checked saved.json").gives(0).says("Use GPU1-3.");
    rig.live("pick 4 --checked saved.json").gives(0).says("The check found GPU0 to be slow");
}

#[test]
fn the_log_is_saved_before_the_power_is_cut() {
    for machine in ["gpu 1 lost=yes", "nvlink 0 1 links=2\npeers 0-1 0-1 status=none"] {
        let report = plain(2, machine).live("check --no-live").gives(1).out;
        let place = |words| report.find(words).unwrap_or_else(|| panic!("{report}"));
        assert!(place("nvidia-bug-report.sh") < place("Drain the machine"), "{report}");
    }
}

#[test]
fn wrong_data_on_geforce_under_driver_545_is_not_blamed_on_bar1() {
    let card = |n| {
        format!(
            "root 0000:{n}0\n  0000:{n}1:00.0 gpu name=NVIDIA_GeForce_RTX_4090 id=10de:2684 bar1=256\n"
        )
    };
    let check = |version| {
        let rig =
            Rig::new(&format!("{}{}driver version={version}\nfault 0 1 zeros\n", card(1), card(2)));
        rig.live(CHECK).gives(1)
    };
    assert!(!check("545.29.06").says("Likely cause: Driver 545").out.contains("Resizable"));
    check("550.54.14").says("Resizable BAR");
}

#[test]
fn links_that_are_all_slower_than_the_products_are_a_warning() {
    let check =
        |rate, status| Rig::named("nvswitch", rate).live("check --no-live --strict").gives(status);
    check("gpu 0-7 link-mbps=12500", 1).says("but a healthy H100 SXM5 has 25");
    check("gpu 0-7 link-mbps=25000", 0);
}

#[test]
fn a_laptops_gpu_that_is_powered_down_is_not_lost() {
    let line = |model| format!("01:00.0 3D controller: NVIDIA Corporation {model} (rev ff)\n");
    for model in
        ["GP107M [GeForce GTX 1050 Mobile]", "GM108M [GeForce 940MX]", "GP108M [GeForce MX150]"]
    {
        topo("check -").fed(line(model), 0).warns("powered down");
    }
    topo("check -").fed(line("GA102 [GeForce RTX 3090]"), 1).says("gpu-lost");
}
