//! The rule `node-missing`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "node-missing",
    severity: Severity::Fault,
    tests: &[Test::Cluster(missing)],
    summary: "A node did not take part in the cluster test.",
    meaning: "The nodes of `topo check --cluster FOLDER` find each other through a shared folder. This \
              node never joined the test there, or it crashed or hung during the test.",
    why: "A job that includes this node hangs when it starts, or loses the node later.",
    fix: "Read the output of the launcher (such as srun) for that node. Make sure that the node \
          is up, that topo is installed on it, and that it mounts the shared folder.",
    without_root: "Exclude the node, for example with `srun --exclude=NAME`, and tell the \
                   administrator.",
};

fn missing(test: &ClusterTest, _: &Roster) -> Vec<(NodeId, Finding)> {
    let finding = |(&node, absence): (&u32, &Absence)| {
        let summary = if absence.joined {
            "The node crashed or hung during the test."
        } else {
            "The node never joined the test. Either topo did not start there in time, or the node \
             does not mount the shared folder."
        };
        (test.id(node), Finding::new(Code::NodeMissing, summary))
    };
    test.missing.iter().map(finding).collect()
}
