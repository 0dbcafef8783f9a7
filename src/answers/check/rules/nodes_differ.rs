//! The rule `nodes-differ`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nodes-differ",
    severity: Severity::Fault,
    tests: &[Test::Each(in_log), Test::Cluster(in_cluster)],
    summary: "The nodes of one run have different NCCL versions, or different values of a \
              variable that must match.",
    meaning: "NCCL needs the same version on every rank, and the same values of environment \
              variables such as NCCL_PROTO and NCCL_ALGO. The finding is only a warning if the \
              run did not fail because of the difference. topo ignores variables that may differ \
              between nodes, such as the names of network interfaces.",
    why: "Ranks that disagree send messages of different sizes, so the job hangs or fails with \
          \"message truncated\". It can also get wrong data.",
    fix: "Use the same environment or container image on all nodes. Look for the difference in \
          LD_LIBRARY_PATH, LD_PRELOAD, the shell profile, ~/.nccl.conf and /etc/nccl.conf.",
    without_root: "Set the variable in the job script, which overrides ~/.nccl.conf and \
                   /etc/nccl.conf. You can install another version of NCCL with pip.",
};

fn in_log(case: &Case<'_>) -> Vec<Finding> {
    let Some(log) = &case.log else { return Vec::new() };
    let nodes = Setup::in_log(log.run);
    let has_failed = may_be_caused_by_setup(log);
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
        let finding =
            with_working_setting(test, finding(&difference, &nodes, test.together().is_none()));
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
        Difference::VERSION_OF_NCCL => "Install the same version of NCCL on every node, and check \
                                LD_LIBRARY_PATH and LD_PRELOAD."
            .into(),
        name if name.starts_with("NCCL_") => {
            format!(
                "Unset {name} on all nodes, or give it the same value on all. Look for it in the \
                 job script, the shell profile, ~/.nccl.conf and /etc/nccl.conf."
            )
        }
        _ => "On the nodes that use TCP, make sure that the RDMA ports are up, and that the job \
              has libibverbs and /dev/infiniband."
            .into(),
    };
    Finding::new(
        Code::NodesDiffer,
        format!(
            "The nodes differ in something that NCCL needs to be the same: {}.",
            difference.in_words(nodes)
        ),
    )
    .with_severity(if has_failed { Severity::Fault } else { Severity::Warning })
    .advise(Remedy::Lasting, fix)
}
