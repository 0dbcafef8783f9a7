//! The rule `multicast-fails`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "multicast-fails",
    severity: Severity::Warning,
    tests: &[Test::Host(multicast_fails), Test::Doubt(multicast_in_doubt)],
    summary: "CUDA claims NVLink multicast, but it does not work.",
    meaning: "topo could not create a multicast object and bind memory to it. The fabric manager \
        has usually died or been restarted.",
    why: "NCCL uses multicast (NVLS) on NVSwitch machines, and fails to start without it.",
    fix: "Stop all jobs. Then stop the fabric manager, reset the GPUs, and start it again.",
    without_root: "Set NCCL_NVLS_ENABLE=0. Large all-reduces are then about a quarter slower.",
};

fn multicast_fails(case: &Case<'_>) -> Option<Finding> {
    let test = case.topology.snapshot.live.known()?.multicast.as_ref()?;
    let Ending::Failed(failure) = &test.ending else { return None };
    let gpus = non_empty(case.gpus().filter(|gpu| test.gpus.contains(&gpu.id)))?;
    let summary = format!(
        "CUDA claims multicast on {}, and it does not work, which stops NCCL.",
        names(&gpus)
    );
    let finding = Finding::new(Code::MulticastFails, summary)
        .on(gpus)
        .because([
            format!("Setting it up: {failure}."),
            "The fabric manager has usually died or been restarted.".into(),
        ])
        .advise(Remedy::Workaround, "Keep NCCL off multicast, which slows large all-reduces.")
        .run("export NCCL_NVLS_ENABLE=0");
    Some(repair_fabric(case, finding))
}

fn multicast_in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let Ending::Skipped(skip) = &case.topology.snapshot.live.known()?.multicast.as_ref()?.ending
    else {
        return None;
    };
    Some(Unknown::gap("multicast", format!("multicast went untested: {}", skip.detail)))
}
