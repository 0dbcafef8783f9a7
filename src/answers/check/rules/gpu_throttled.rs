//! The rule `gpu-throttled`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "gpu-throttled",
    severity: Severity::Warning,
    tests: &[Test::Host(hot), Test::Host(power_brake)],
    summary: "The hardware has slowed a GPU down, because of heat or a power problem.",
    meaning: "The GPU reports \"HW Thermal Slowdown\" (it is too hot) or \"HW Power Brake \
              Slowdown\" (the machine has signalled a power problem). A low clock on an idle GPU \
              and the software power cap are normal, and topo does not report them.",
    why: "The GPU runs at half its clock speed or less, and all other ranks of a job wait for it.",
    fix: "For heat, check the fans, the airflow and the heat sink. For the power brake, check the \
          power supplies and read the BMC's event log. Resetting the GPU does not help.",
    without_root: "Exclude the GPU with CUDA_VISIBLE_DEVICES. If you rent the machine, send the \
                   report to the provider and ask for another machine.",
};

fn hot(case: &Case<'_>) -> Option<Finding> {
    const FIX: &str = "Check the fans, the airflow and the GPU's heat sink.";
    slowed(case, Indicator::ThermalSlowdown, "it is too hot", FIX)
}

fn power_brake(case: &Case<'_>) -> Option<Finding> {
    const FIX: &str = "Check the power supplies and their cables, and read the BMC's event log.";
    slowed(
        case,
        Indicator::PowerBrake,
        "the machine has signalled a power problem (power brake)",
        FIX,
    )
}

fn slowed(case: &Case<'_>, flag: Indicator, cause: &str, fix: &str) -> Option<Finding> {
    let gpus =
        non_empty(case.gpus().filter(|gpu| case.topology.state(gpu).reading(flag) > Some(0)))?;
    let summary = format!(
        "The hardware has reduced the clock speed of {} to half or less, because {cause}.",
        names(&gpus)
    );
    let finding = Finding::new(Code::GpuThrottled, summary)
        .on(gpus)
        .advise(
            Remedy::Lasting,
            format!("{fix} If you rent this machine, ask the provider for another one."),
        )
        .advise(Remedy::Next, "Check the clocks, the temperature and the power:")
        .run("nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER");
    Some(finding)
}
