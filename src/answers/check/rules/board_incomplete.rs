//! The rule `board-incomplete`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "board-incomplete",
    severity: Severity::Warning,
    tests: &[Test::Host(board_incomplete)],
    summary: "An NVSwitch board has fewer than eight GPUs on the PCIe bus.",
    meaning: "A board with four or six NVSwitches has eight GPUs. This machine has those \
              NVSwitches, but at least one GPU is missing from the PCIe bus. topo does not report \
              this in a virtual machine, which may be given only some of the GPUs.",
    why: "The missing GPU has failed, and jobs that ask for eight GPUs cannot start.",
    fix: "Save the driver's log with `sudo nvidia-bug-report.sh`, and power the machine off and \
          on. If the GPU is still missing, have the board repaired.",
    without_root: "You cannot repair this without root. Send the report to the administrator, and \
                   ask for another machine.",
};

/// A board of eight GPUs has four NVSwitches on the bus, or six.
fn board_incomplete(case: &Case<'_>) -> Option<Finding> {
    const POWER: &str = "Drain the machine and power it off and on. If the GPU is still missing, \
                         have the board repaired.";

    let (topology, origin) = (case.topology, &case.topology.snapshot.origin);
    let lists_the_bus =
        [Source::Lspci, Source::BugReport, Source::Hwloc].map(|one| origin.has(one));
    let sees_all = origin.has_sysfs() || lists_the_bus.contains(&true) && origin.doubts.is_empty();
    let functions = || topology.functions().map(|(id, _)| id);
    let switches = functions().filter(|&id| topology.pci(id).is_nvswitch()).count();
    let (gpus, expected) = (topology.gpus_on_bus().count(), 8 * switches.div_ceil(6));
    if !sees_all || flat_virtual_topology::looks_virtual(case) || switches < 4 || gpus >= expected {
        return None;
    }
    let summary = format!(
        "The PCIe bus has only {}, but a board with {switches} NVSwitches should have {expected}.",
        words::count(gpus, "GPU")
    );
    let finding = Finding::new(Code::BoardIncomplete, summary)
        .advise(Remedy::Lasting, POWER)
        .save_the_log_first();
    Some(finding)
}
