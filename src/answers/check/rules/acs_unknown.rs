//! The rule `acs-unknown`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "acs-unknown",
    severity: Severity::Note,
    tests: &[Test::Host(unknown), Test::Doubt(in_doubt)],
    summary: "topo could not read whether ACS is on.",
    meaning: "Linux shows a port's ACS setting only to root.",
    why: "ACS is the most common cause of broken peer access, and it could not be ruled out.",
    fix: "Run `sudo topo check`. A container also needs the capability CAP_SYS_ADMIN.",
    without_root: "The live test needs no root. If it passes, ACS does not break these pairs.",
};

fn hops<'a>(case: &Case<'a>) -> impl Iterator<Item = Hop<'a>> {
    let devices = case.gpus().chain(case.topology.nics());
    devices.flat_map(|device| case.topology.hops_above(device.id))
}

/// Whether ACS was read on every port above the GPUs and NICs.
pub(crate) fn was_read(case: &Case<'_>) -> bool {
    hops(case).all(|hop| hop.acs().is_settled() && hop.lower_is_placed())
}

fn unknown(case: &Case<'_>) -> Option<Finding> {
    let unread = non_empty(hops(case).filter(|hop| hop.acs().error().is_some()))?;
    let ports: BTreeSet<FunctionId> = unread.iter().filter_map(|hop| hop.port).collect();
    let summary = format!(
        "ACS could not be read on {}, so it may be redirecting.",
        words::count(ports.len(), "port")
    );
    let mut finding = Finding::new(Code::AcsUnknown, summary);
    if unread.iter().any(|hop| hop.acs().failed_with(Cause::Permission)) {
        finding = finding
            .advise(Remedy::Next, "Check again as root; in a container, with CAP_SYS_ADMIN.");
    }
    Some(finding.at(ports))
}

/// Where reading it failed, `acs-unknown` says so.
fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let unread = !was_read(case) && hops(case).all(|hop| hop.acs().error().is_none());
    unread.then(|| Unknown::limit("acs", "whether ACS redirects peer traffic"))
}
