//! Nothing personal survives `--anonymous`, wherever it came in.

use std::fs;

use proptest::prelude::*;

use crate::support::*;

fn bug_report(host: &str, uuid: u32) -> String {
    let rule = "_".repeat(44);
    format!(
        "\nStart of NVIDIA bug report log file.\nuname: Linux {host} 6.8.0 x86_64\n{rule}\n/usr/bin/nvidia-smi -q\n\
         ==============NVSMI LOG==============\nAttached GPUs : 1\nGPU 00000000:01:00.0\n    Serial Number : {host}\n    \
         GPU UUID : GPU-{uuid:08}-5ec2-e700-0000-000000000000\n{rule}\ndmesg:\n\
         {host} kernel: NVRM: Xid (PCI:0000:01:00): 74, {host} broke it\n"
    )
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn no_planted_word_survives_from_files(word in "zq[a-z]{4,9}", count in 1..4u32) {
        let rig = Rig::new("");
        let mut command = rig.bare("check --anonymous --save -");
        for n in 0..count {
            let path = rig.path(format!("{word} {n}.log"));
            fs::write(&path, bug_report(&format!("{word}{n}"), n) + &format!("GPU0 X NV2 {word}\n")).unwrap();
            command.arg("--from").arg(path);
        }
        let run = command.gives(1);
        prop_assert!(!run.out.contains(&word) && !run.out.contains("5ec2"), "{}", run.out);
        topo("check -").fed(&run.out, 1).says("kernel-reports");
    }

    #[test]
    fn no_planted_word_survives_from_a_machine(word in "zq[a-z]{4,9}", quote in "['\"]") {
        let rig = plain(3, &format!("set hostname={word}\ngpu 2 processes=1\nfault 0 1 crash"));
        let (root, file) = (rig.path(&word), rig.path(&word).join("topo.xml"));
        fs::rename(rig.root(), &root).unwrap();
        let xml = format!("<!-- {word} --><system><cpu host_hash = {quote}{word}{quote}><net guid={quote}{word}{quote}/></cpu></system>");
        fs::write(&file, xml).unwrap();
        fs::write(root.join("sys/devices/system/node/node0/cpulist"), &word).unwrap();
        let mut command = rig.bare(&format!("{CHECK} --driver --anonymous --save -"));
        let run = command.arg("--sysroot").arg(root).env("NCCL_TOPO_FILE", file).gives(1);
        for personal in [&word, "train", "GPU-", "modelled crash"] {
            prop_assert!(!run.out.contains(personal), "{personal}: {}", run.out);
        }
    }
}

#[test]
fn a_name_made_of_a_mac_or_a_guid_is_replaced_wherever_it_stands() {
    let rig = Rig::new(
        "root 0000:00\n  0000:00:01.0 gpu\n  0000:00:02.0 nic rdma=rocexb8cef60300d4c3b2 net=enxb8cef6d4c3b2\n  \
         0000:00:03.0 nic rdma=ibx08c0eb0300a1b2c3\n",
    );
    let mut saving = rig.live("snapshot --anonymous");
    let saved = saving.env("NCCL_IB_HCA", "=ibx08c0eb0300a1b2c3:1").gives(0).out;
    assert!(!saved.contains("d4c3b2") && !saved.contains("a1b2c3"), "{saved}");
    assert_eq!(saved.matches("ibx0000000000000000").count(), 2);
    topo("-m -").fed(saved, 0).says("NIC0: ibx0000000000000000 NIC1: rocex0000000000000001");
}
