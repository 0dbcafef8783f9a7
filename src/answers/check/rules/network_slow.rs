//! The rule `network-slow`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "network-slow",
    severity: Severity::Warning,
    tests: &[Test::Cluster(slow)],
    summary: "A GPU and its NIC are slower between nodes than the others.",
    meaning: "In `topo check --cluster`, this GPU got under 60% of what the fastest tenth of its \
        equals got, with more than one partner.",
    why: "One slow NIC slows down every collective that spans the nodes.",
    fix: "Check the NIC's rate with `ibstat`, then its cable, its port on the switch and its PCIe \
        link.",
    without_root: "Leave the node out, for example with `srun --exclude=NAME`, and tell the \
        operator.",
};

fn slow(test: &ClusterTest, roster: &Roster) -> Vec<(NodeId, Finding)> {
    of_suspects(test, roster, Code::NetworkSlow, |crossing, partners| {
        let (rate, usual) = crossing.gb_per_s.zip(crossing.slower_than)?;
        let by = crossing.carrier.map(|carrier| format!(" by {carrier}")).unwrap_or_default();
        Some(format!(
            "It gets {rate:.1} GB/s{by} with {partners}, where its equals get {usual:.1}."
        ))
    })
}
