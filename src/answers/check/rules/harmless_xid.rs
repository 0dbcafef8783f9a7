//! The rule `harmless-xid`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "harmless-xid",
    severity: Severity::Note,
    tests: &[Test::Host(harmless), Test::Host(cleared)],
    summary: "The kernel has logged an Xid for which nothing has to be done to the GPU.",
    meaning: "An Xid is an error report of the NVIDIA driver. NVIDIA's catalogue says that this one \
        is an application's error, such as an illegal memory access, or that it can be ignored. Or \
        the GPU has been reset, or the machine rebooted, since it was logged.",
    why: "It can explain why a job crashed, but it is no reason to drain the machine.",
    fix: "For Xid 13, 31 or 43, run the application under `compute-sanitizer`. If many different \
        applications fail on the same GPU and no other, have that GPU tested.",
    without_root: "Nothing here needs root.",
};

fn harmless(case: &Case<'_>) -> Option<Finding> {
    let events =
        logged_or_checked(case).into_iter().flat_map(|id| case.topology.standing_events(id));
    // An unhealthy GPU's finding quotes all its events.
    let is_healthy = |id: BusId| {
        case.topology.standing_events(id.into()).iter().all(|one| one.event().is_harmless())
    };
    let logged =
        non_empty(events.filter(|one| one.event().xid().is_some() && is_healthy(one.function)))?;
    Some(note(
        case,
        &logged,
        "NVIDIA's catalogue says that the GPU needs no action, and that at most the application must restart.",
    ))
}

fn cleared(case: &Case<'_>) -> Option<Finding> {
    let topology = case.topology;
    let of_gpu = |id: FunctionId| {
        let standing = topology.standing_events(id);
        topology
            .logged_of(id)
            .filter(move |one| Cure::of_event(one.event()).is_some() && !standing.contains(one))
    };
    let logged = non_empty(logged_or_checked(case).into_iter().flat_map(of_gpu))?;
    Some(note(
        case,
        &logged,
        "Since then the machine has rebooted, or the driver no longer asks for a reset. If the errors return, have the GPU replaced.",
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
