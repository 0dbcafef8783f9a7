//! The rule `node-missing`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "node-missing",
    severity: Severity::Fault,
    tests: &[Test::Cluster(missing)],
    summary: "A node did not take part in the test of a cluster.",
    meaning: "The node never arrived in the shared folder, or it died or hung during `topo check \
        --cluster`.",
    why: "A job that includes this node hangs at its start, or loses the node later.",
    fix: "Read the launcher's output for that node. Make sure that it is up, that it has topo, \
        and that it mounts the shared folder.",
    without_root: "Leave the node out, for example with `srun --exclude=NAME`, and tell the \
        operator.",
};

fn missing(test: &ClusterTest, _: &Roster) -> Vec<(NodeId, Finding)> {
    let finding = |(&node, absence): (&u32, &Absence)| {
        let summary = if absence.came {
            "It died or hung during the test."
        } else {
            "It never came: it did not start in time, or does not share the folder."
        };
        (test.id(node), Finding::new(Code::NodeMissing, summary))
    };
    test.missing.iter().map(finding).collect()
}
