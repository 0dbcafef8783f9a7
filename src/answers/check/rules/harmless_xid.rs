//! The rule `harmless-xid`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "harmless-xid",
    severity: Severity::Note,
    tests: &[Test::Host(harmless), Test::Host(cleared)],
    summary: "The kernel has logged an Xid error, but the GPU needs no repair.",
    meaning: "An Xid is an error report of the NVIDIA driver in the kernel log. NVIDIA's \
              catalogue says that this one is an application's error, such as an illegal memory \
              access, or that it can be ignored. Or the Xid is old: the GPU has been reset or the \
              machine has been rebooted since it was logged.",
    why: "The Xid can explain why a job crashed, but it is not a reason to drain the machine.",
    fix: "For Xid 13, 31 or 43, run the application under `compute-sanitizer`. If many different \
          applications fail on this GPU and on no other, have the GPU tested.",
    without_root: "You can run `compute-sanitizer` without root. To have a GPU tested, send the \
                   report to the administrator.",
};

fn harmless(case: &Case<'_>) -> Option<Finding> {
    let events =
        logged_or_checked(case).into_iter().flat_map(|id| case.topology.uncleared_events(id));
    // Unhealthy GPUs are skipped, because their own findings quote all their events.
    let is_healthy = |id: BusId| {
        case.topology.uncleared_events(id.into()).iter().all(|one| one.event().is_harmless())
    };
    let logged =
        non_empty(events.filter(|one| one.event().xid().is_some() && is_healthy(one.function)))?;
    Some(note(
        case,
        &logged,
        "NVIDIA's catalogue says that the GPU needs no action. At most, the application must be \
         restarted.",
    ))
}

fn cleared(case: &Case<'_>) -> Option<Finding> {
    let topology = case.topology;
    let of_gpu = |id: FunctionId| {
        let unresolved = topology.uncleared_events(id);
        topology
            .logged_of(id)
            .filter(move |one| Repair::of_event(one.event()).is_some() && !unresolved.contains(one))
    };
    let logged = non_empty(logged_or_checked(case).into_iter().flat_map(of_gpu))?;
    Some(note(
        case,
        &logged,
        "Since then the machine has rebooted, or the driver no longer asks for a reset. If the \
         errors return, have the GPU replaced.",
    ))
}

fn note(case: &Case<'_>, logged: &[&Logged], verdict: &str) -> Finding {
    let gpus: BTreeSet<FunctionId> = logged.iter().map(|one| one.function.into()).collect();
    let codes = logged.iter().map(|one| one.event().first_xid().unwrap_or(154)).sorted().dedup();
    let summary = format!(
        "The kernel has logged Xid {} for {}. {verdict}",
        words::some(codes, 6),
        case.name(&gpus)
    );
    Finding::new(Code::HarmlessXid, summary)
        .blaming(gpus)
        .because(abridged(logged.iter().map(|one| quote(case, one))))
}
