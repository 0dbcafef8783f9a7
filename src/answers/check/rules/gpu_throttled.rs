//! The rule `gpu-throttled`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "gpu-throttled",
    severity: Severity::Warning,
    tests: &[Test::Host(hot), Test::Host(braked)],
    summary: "The hardware has cut a GPU's clock, because of heat or a power problem.",
    meaning: "The GPU reports \"HW Thermal Slowdown\" or \"HW Power Brake Slowdown\". An idle clock \
        and the software power cap are normal, and do not count.",
    why: "The GPU runs at half its clock or less, and all other ranks of a job wait for it.",
    fix: "For heat, check the fans, the airflow and the heat sink. For the power brake, check the \
        power supplies and read the BMC's event log. A reset does not help.",
    without_root: "Leave the GPU out with CUDA_VISIBLE_DEVICES. On a rented machine, send the report \
        to the provider and ask for another machine.",
};

fn hot(case: &Case<'_>) -> Option<Finding> {
    const FIX: &str = "Check the fans, the airflow and the GPU's heat sink.";
    slowed(case, Indicator::ThermalSlowdown, "it is too hot", FIX)
}

fn braked(case: &Case<'_>) -> Option<Finding> {
    const FIX: &str = "Check the power supplies and their cables, and read the BMC's event log.";
    slowed(case, Indicator::PowerBrake, "the machine has applied the power brake", FIX)
}

fn slowed(case: &Case<'_>, flag: Indicator, cause: &str, fix: &str) -> Option<Finding> {
    let gpus =
        non_empty(case.gpus().filter(|gpu| case.topology.state(gpu).reading(flag) > Some(0)))?;
    let summary = format!(
        "The hardware has cut the clock of {} to half or less, because {cause}.",
        names(&gpus)
    );
    let finding = Finding::new(Code::GpuThrottled, summary)
        .on(gpus)
        .advise(
            Remedy::Lasting,
            format!("{fix} If you rent this machine, ask the provider for another one."),
        )
        .advise(Remedy::Next, "See the clocks, the temperature and the power:")
        .run("nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER");
    Some(finding)
}
