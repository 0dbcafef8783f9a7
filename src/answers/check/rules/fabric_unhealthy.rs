//! The rule `fabric-unhealthy`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "fabric-unhealthy",
    severity: Severity::Warning,
    tests: &[Test::Host(unhealthy)],
    summary: "The driver reports that the NVLink fabric is not healthy.",
    meaning: "The fabric is the network of NVSwitches that connects the GPUs. NVML reports that \
              it has reduced bandwidth, a bad route, a recovery in progress or a wrong \
              configuration.",
    why: "Jobs run more slowly, or fail with NVLink errors.",
    fix: "Stop all jobs. Then stop the fabric manager, reset the GPUs, and start the fabric \
          manager again. In a rack such as the GB200 NVL72, ask the administrator to check the \
          switch trays.",
    without_root: "You cannot repair this without root. Send the report to the administrator, and \
                   use another node.",
};

fn unhealthy(case: &Case<'_>) -> Option<Finding> {
    let groups = by_fabric(case, |_, fabric| Some((non_empty(fabric.problems())?, fabric.health)));
    let gpus = non_empty(groups.values().flatten().copied())?;
    let line = |((problems, mask), gpus): (&(Vec<&str>, Option<u32>), &Vec<&Device>)| {
        let mask = mask.map(|mask| format!(" (health mask {mask:#x})")).unwrap_or_default();
        format!("{}: {}{mask}.", names(gpus), words::list(problems))
    };
    let summary =
        format!("The driver reports that the NVLink fabric of {} is unhealthy.", names(&gpus));
    let finding = Finding::new(Code::FabricUnhealthy, summary);
    Some(repair_fabric(case, finding.on(gpus).because(groups.iter().map(line))))
}
