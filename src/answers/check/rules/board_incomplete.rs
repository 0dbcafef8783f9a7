//! The rule `board-incomplete`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "board-incomplete",
    severity: Severity::Warning,
    tests: &[Test::Host(board_incomplete)],
    summary: "An NVSwitch board has fewer than eight GPUs on the bus.",
    meaning: "The machine has the four or six NVSwitches of a board of eight GPUs, but a GPU is \
        missing from PCIe. A virtual machine does not count.",
    why: "The GPU has failed, and jobs that ask for eight GPUs cannot start.",
    fix: "Save the driver's log, and power the machine off and on. If the GPU is still missing, \
        have the board serviced.",
    without_root: "You cannot repair this. Ask for another machine.",
};

/// A board of eight GPUs has four NVSwitches on the bus, or six.
fn board_incomplete(case: &Case<'_>) -> Option<Finding> {
    const POWER: &str = "Drain the machine and power it off and on. If the GPU stays away, have the \
        board serviced.";

    let (topology, origin) = (case.topology, &case.topology.snapshot.origin);
    let lists_the_bus =
        [Source::Lspci, Source::BugReport, Source::Hwloc].map(|one| origin.has(one));
    let sees_all = origin.has_sysfs() || lists_the_bus.contains(&true) && origin.doubts.is_empty();
    let functions = || topology.functions().map(|(id, _)| id);
    let switches = functions().filter(|&id| topology.pci(id).is_nvswitch()).count();
    let (gpus, due) = (topology.gpus_on_bus().count(), 8 * switches.div_ceil(6));
    if !sees_all || flat_virtual_topology::looks_virtual(case) || switches < 4 || gpus >= due {
        return None;
    }
    let summary = format!(
        "The bus has {}, where a board with {switches} NVSwitches has {due}.",
        words::count(gpus, "GPU")
    );
    let finding = Finding::new(Code::BoardIncomplete, summary)
        .advise(Remedy::Lasting, POWER)
        .save_the_log_first();
    Some(finding)
}
