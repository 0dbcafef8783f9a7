//! The rule `multicast-fails`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "multicast-fails",
    severity: Severity::Warning,
    tests: &[Test::Host(multicast_fails), Test::Doubt(multicast_in_doubt)],
    summary: "CUDA claims NVLink multicast, but it does not work.",
    meaning: "With multicast, an NVSwitch delivers one write to several GPUs. CUDA says that \
              these GPUs support it, but topo could not create a multicast object and bind memory \
              to it. The usual cause is that the fabric manager has crashed or was restarted.",
    why: "NCCL uses multicast on machines with NVSwitches, and calls it NVLS. If multicast is \
          claimed but broken, NCCL fails to start.",
    fix: "Stop all jobs. Then stop the fabric manager, reset the GPUs, and start the fabric \
          manager again.",
    without_root: "Set NCCL_NVLS_ENABLE=0, so that NCCL does not use multicast. Large all-reduce \
                   operations are then about 25% slower.",
};

fn multicast_fails(case: &Case<'_>) -> Option<Finding> {
    let test = case.topology.snapshot.live.known()?.multicast.as_ref()?;
    let Ending::Failed(failure) = &test.ending else { return None };
    let gpus = non_empty(case.gpus().filter(|gpu| test.gpus.contains(&gpu.id)))?;
    let summary = format!(
        "CUDA claims NVLink multicast on {}, but it does not work, so NCCL cannot start.",
        names(&gpus)
    );
    let finding = Finding::new(Code::MulticastFails, summary)
        .on(gpus)
        .because([
            format!("Setting up multicast failed: {failure}."),
            "The usual cause is that the fabric manager has crashed or was restarted.".into(),
        ])
        .advise(
            Remedy::Workaround,
            "Turn off multicast in NCCL. Large all-reduce operations are then slower.",
        )
        .run("export NCCL_NVLS_ENABLE=0");
    Some(repair_fabric(case, finding))
}

fn multicast_in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let Ending::Skipped(skip) = &case.topology.snapshot.live.known()?.multicast.as_ref()?.ending
    else {
        return None;
    };
    Some(Unknown::gap("multicast", format!("multicast was not tested: {}", skip.detail)))
}
