//! The rule `nodes-differ`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nodes-differ",
    severity: Severity::Fault,
    tests: &[Test::Each(in_log), Test::Cluster(in_cluster)],
    summary: "The nodes of one run have different releases of NCCL, or differ in a variable that must agree.",
    meaning: "NCCL needs the same release on every rank, and the same value of variables such as \
        NCCL_PROTO and NCCL_ALGO. It is only a warning if the run did not fail because of it. \
        Variables that belong to each node, such as the names of its interfaces, do not count.",
    why: "Ranks that disagree send messages of different sizes, so the job hangs or fails with \
        \"message truncated\". It can also get wrong data.",
    fix: "Use one environment or image on all nodes. Look for the difference in LD_LIBRARY_PATH, \
        LD_PRELOAD, the shell's profile, ~/.nccl.conf and /etc/nccl.conf.",
    without_root: "Set the variable in the job's script, which overrides both files. pip can install \
        another release of NCCL.",
};

fn in_log(case: &Case<'_>) -> Vec<Finding> {
    let Some(log) = &case.log else { return Vec::new() };
    let nodes = Setup::in_log(log.run);
    let has_failed = may_be_of_setup(log);
    let of_difference = |difference: &Difference| {
        let mut finding = finding(difference, &nodes, has_failed);
        finding
            .hosts
            .extend(difference.minority().into_iter().map(|position| nodes[position].name.clone()));
        finding.because(
            log.root()
                .filter(|_| has_failed)
                .map(|root| format!("That explains the first error, at {}.", root.quote())),
        )
    };
    Difference::among(&nodes).iter().map(of_difference).collect()
}

fn in_cluster(test: &ClusterTest, roster: &Roster) -> Vec<(NodeId, Finding)> {
    let (numbers, nodes) = test.setups(roster);
    let mut findings = Vec::new();
    for difference in Difference::among(&nodes) {
        let finding = with_cure(test, finding(&difference, &nodes, test.together().is_none()));
        findings.extend(
            difference
                .minority()
                .into_iter()
                .map(|position| (test.id(numbers[position]), finding.clone())),
        );
    }
    findings
}

fn finding(difference: &Difference, nodes: &[Setup<'_>], has_failed: bool) -> Finding {
    let fix = match difference.what {
        Difference::RELEASE => "Install the same release of NCCL on every node, and check LD_LIBRARY_PATH and LD_PRELOAD.".into(),
        name if name.starts_with("NCCL_") => {
            format!("Unset {name} on all nodes, or give it one value. Look in the job's script, the shell's profile, ~/.nccl.conf and /etc/nccl.conf.")
        }
        _ => "On the nodes that use TCP, see that the RDMA ports are up, and that the job has libibverbs and /dev/infiniband.".into(),
    };
    Finding::new(
        Code::NodesDiffer,
        format!("The nodes differ where NCCL needs them alike: {}.", difference.in_words(nodes)),
    )
    .with_severity(if has_failed { Severity::Fault } else { Severity::Warning })
    .advise(Remedy::Lasting, fix)
}
