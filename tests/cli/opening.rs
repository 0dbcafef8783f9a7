//! The first lines of a report: the verdict, the likely cause, and one thing to do.

use std::fs;
use std::process::Command;

use crate::support::*;

/// The one command in the first ten lines, at 80 columns.
fn first_command(command: &mut Command) -> String {
    let run = command.env("COLUMNS", "80").gives(1);
    let commands = run.out.lines().take(10).filter_map(|line| line.strip_prefix("    "));
    let commands: Vec<&str> =
        commands.filter(|line| !line.trim_start().starts_with("GPU")).collect();
    assert_eq!(commands.len(), 1, "{}", run.out);
    commands[0].into()
}

#[test]
fn the_fix_is_one_that_the_reader_can_apply() {
    assert!(first_command(&mut topo("check --example seven-gpu-acs")).contains("sudo setpci"));

    let rig = Rig::named("seven-gpu-acs", "");
    fs::write(rig.root().join(".dockerenv"), "").unwrap();
    let line = first_command(&mut rig.live(CHECK));
    assert!(line.ends_with("--disable-custom-all-reduce"), "{line}");
    Command::new("sh").args(["-c", &format!("{line}\nenv")]).gives(0).says("NCCL_P2P_LEVEL=NVL");

    // No cause can be read here, as for a user who is not root.
    assert!(
        first_command(&mut plain(2, "fault 0 1 ones").live(CHECK)).starts_with("export NCCL_P2P_")
    );
}

#[test]
fn the_kernel_option_is_one_word_to_a_shell() {
    let run = topo("check --example seven-gpu-acs").gives(1);
    let option = run.out.lines().find(|line| line.contains("disable_acs_redir")).unwrap();
    let echoed = Command::new("sh").args(["-c", &format!("echo {option}")]).gives(0).out;
    assert!(echoed.starts_with("pci=") && echoed.matches(';').count() == 8, "{echoed}");
}

#[test]
fn a_path_gives_what_is_known_of_its_pair() {
    let run = topo("path 0 2 --example seven-gpu-acs").gives(0);
    run.says("with performance rank 0. In the live test, the data was wrong.")
        .says("warning acs-redirect");
    let run = topo("path 0 4 --example seven-gpu-acs").gives(0);
    assert!(!run.says("all data arrived").out.contains("acs-redirect"));
    let run = topo("path 0 2 --example two-io-hubs").gives(0);
    assert!(!run.says("denies this pair peer access").out.contains("which allows"));
}

#[test]
fn a_gpu_on_c2c_is_not_shown_with_its_idle_pcie_link() {
    let rig = plain(2, "gpu 0 c2c-links=10");
    let tree = rig.live("tree").gives(0).out;
    let line = |gpu: &str| tree.lines().find(|line| line.contains(gpu)).unwrap();
    assert!(line("GPU0").ends_with("C2C") && line("GPU1").contains("Gen"), "{tree}");
    rig.live("graph").gives(0).says("C2C");
    rig.live("path 0 1").gives(0).says("GPU0 reaches its CPU over C2C");
}
