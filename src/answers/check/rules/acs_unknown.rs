//! The rule `acs-unknown`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "acs-unknown",
    severity: Severity::Note,
    tests: &[Test::Host(unknown), Test::Doubt(in_doubt)],
    summary: "topo could not read whether ACS is on.",
    meaning: "Access Control Services (ACS) is a PCIe feature that can redirect the traffic \
              between GPUs through the CPU. Linux shows a port's ACS setting only to root, and \
              topo could not read it.",
    why: "ACS is the most common cause of broken peer access, and topo could not rule it out.",
    fix: "Run `sudo topo check`. In a container, topo also needs the capability CAP_SYS_ADMIN.",
    without_root: "The live test does not need root. If it passes, ACS does not break peer access \
                   for the GPU pairs that it tested.",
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
        "ACS could not be read on {}, so it may be redirecting peer traffic through the CPU.",
        words::count(ports.len(), "port")
    );
    let mut finding = Finding::new(Code::AcsUnknown, summary);
    if unread.iter().any(|hop| hop.acs().failed_with(Cause::Permission)) {
        finding = finding.advise(
            Remedy::Next,
            "Run the check again as root. A container also needs CAP_SYS_ADMIN.",
        );
    }
    Some(finding.at(ports))
}

/// Reports ACS as unchecked if the source does not have it. A read that failed gives the finding
/// `acs-unknown` instead.
fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let unread = !was_read(case) && hops(case).all(|hop| hop.acs().error().is_none());
    unread.then(|| Unknown::limit("acs", "whether ACS redirects peer traffic"))
}
