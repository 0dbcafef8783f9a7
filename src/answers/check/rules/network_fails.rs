//! The rule `network-fails`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "network-fails",
    severity: Severity::Fault,
    tests: &[Test::Host(interface_in_log), Test::Cluster(in_cluster), Test::Cluster(across_rails)],
    summary: "NCCL cannot move data between nodes.",
    meaning: "NCCL failed between nodes in `topo check --cluster FOLDER`, or the first error in a job's \
              log comes from the network.",
    why: "A job that uses several of these nodes hangs or crashes, although each node works alone.",
    fix: "Follow the fix in the report. The usual causes are a wrong network interface, a \
          firewall, different MTUs (maximum packet sizes), and a wrong GID index on RoCE.",
    without_root: "You can choose the network interface and the NICs with environment variables, \
                   such as NCCL_SOCKET_IFNAME. If a cable or a switch is faulty, exclude the node \
                   and tell the administrator.",
};

fn interface_in_log(case: &Case<'_>) -> Option<Finding> {
    let log = case.log.as_ref()?;
    let nodes = Setup::in_log(log.run);
    let wrong = wrong_interface(log, &nodes)?;
    let mut finding = Finding::new(
        Code::NetworkFails,
        format!("The nodes cannot reach each other. {}", wrong.in_words(&nodes)),
    )
    .because(log.root().map(|root| format!("That explains the first error, at {}.", root.quote())));
    finding.hosts.extend(wrong.nodes.iter().map(|&position| nodes[position].name.clone()));
    Some(if wrong.better.is_empty() {
        finding
            .advise(
                Remedy::Lasting,
                "Set NCCL_SOCKET_IFNAME to the network interface through which the nodes reach \
                 each other. This command lists the interfaces:",
            )
            .run("ip -br addr")
    } else {
        finding
            .advise(
                Remedy::Lasting,
                "On all nodes, tell NCCL to use the network interface that they share. You can \
                 test the setting with `topo check --nccl --cluster FOLDER`.",
            )
            .run(format!("export NCCL_SOCKET_IFNAME={}", wrong.better.iter().join(",")))
    })
}

fn in_cluster(test: &ClusterTest, roster: &Roster) -> Vec<(NodeId, Finding)> {
    let (numbers, nodes) = test.setups(roster);
    let has_failed = test.together().is_none();
    let first_try_passed = test.tries().first().is_some_and(|&(_, passed)| passed);
    if let Some(wrong) = WrongInterface::among(&nodes)
        .filter(|wrong| has_failed && (first_try_passed || wrong.better.is_empty()))
    {
        let summary = format!("The nodes cannot reach each other. {}", wrong.in_words(&nodes));
        let finding = Finding::new(Code::NetworkFails, summary).advise(
            Remedy::Lasting,
            "In /etc/nccl.conf, set NCCL_SOCKET_IFNAME to the network interface that the nodes \
             share. Remove any other value from the job's environment.",
        );
        return wrong
            .nodes
            .iter()
            .map(|&position| {
                (test.id(numbers[position]), with_working_setting(test, finding.clone()))
            })
            .collect();
    }
    let differences = Difference::among(&nodes);
    if has_failed
        && differences
            .iter()
            .any(|difference| first_try_passed || difference.what == Difference::VERSION_OF_NCCL)
    {
        return Vec::new();
    }
    let mut findings =
        blame_suspected_nodes(test, roster, Code::NetworkFails, |rail_test, partners| {
            Some(format!("NCCL fails with {partners}: {}", failure(rail_test.failure.as_ref()?)))
        });
    let suspects = test.suspects(true);
    for ((_, finding), (&node, ends)) in findings.iter_mut().zip(&suspects) {
        let partner = ends[0].rail_test.ends.iter().map(|end| end.0).find(|&other| other != node);
        *finding =
            explained(test, finding.clone(), ends[0].rail_test.failure.as_ref(), node, partner);
    }
    if !test.has_a_culprit() {
        findings.extend(among_all(test));
    }
    findings
}

/// If every pair of nodes passed, blames the nodes that had an error of their own in the round in
/// which all nodes ran together.
fn among_all(test: &ClusterTest) -> Vec<(NodeId, Finding)> {
    let runs = test.round_of_all();
    let ranks = runs.iter().flat_map(|(&node, run)| run.ranks.iter().map(move |rank| (node, rank)));
    let most_informative_ranks = ranks
        .max_set_by_key(|(_, rank)| (rank.weight(), Message::among(&rank.log_lines).is_some()));
    let failed = most_informative_ranks
        .into_iter()
        .filter(|(_, rank)| rank.ending.is_fault())
        .unique_by(|&(node, _)| node);
    let finding = |(node, rank): (u32, &Rank)| {
        let summary = format!(
            "No pair of nodes failed, but NCCL fails when all nodes run together: {}",
            failure(rank)
        );
        (
            test.id(node),
            explained(test, Finding::new(Code::NetworkFails, summary), Some(rank), node, None),
        )
    };
    failed.map(finding).collect()
}

/// How a rank failed, followed by the usual cause of NCCL's error message.
fn failure(rank: &Rank) -> String {
    let cause = Message::among(&rank.log_lines)
        .map(|known| format!(" {}", known.cause))
        .unwrap_or_default();
    format!("{}.{cause}", rank.ending)
}

/// Adds NCCL's log lines, the fix, and the result of the search for a working setting.
fn explained(
    test: &ClusterTest,
    mut finding: Finding,
    rank: Option<&Rank>,
    node: u32,
    partner: Option<u32>,
) -> Finding {
    let log_lines = rank.map_or(&[][..], |rank| &rank.log_lines);
    finding.evidence.extend(log_lines.iter().map(|line| format!("NCCL says: {}", line.text)));
    if let Some(known) = Message::among(log_lines) {
        finding = finding.advise(Remedy::Lasting, known.fix);
    }
    if test.workaround().is_some() && test.together().is_none() {
        return with_working_setting(test, finding);
    }
    let tries = test.tries();
    if tries.last().is_some_and(|&(_, passed)| passed) {
        finding.evidence.push(
            "All nodes passed together when they ran again, so the failure is intermittent.".into(),
        );
    } else if let Some(tried) = non_empty(tries.iter().map(|(tried, _)| setting::in_words(tried))) {
        finding
            .evidence
            .push(format!("NCCL also failed with each of these settings: {}.", tried.join("; ")));
    }
    let interface = |node: u32| test.parts.get(&node)?.interface();
    if rank.is_some_and(|rank| matches!(rank.carrier, None | Some(Carrier::Tcp)))
        && let Some((own, theirs)) = interface(node).zip(partner.and_then(interface))
        && let Ok(address) = theirs.address.parse::<std::net::IpAddr>()
        && let Some(mtu) = own.mtu
    {
        // The size that ping takes leaves out the headers of IP and ICMP.
        let headers = if address.is_ipv4() { 28 } else { 48 };
        let other = theirs
            .mtu
            .filter(|&other| other != mtu)
            .map(|other| format!(" On the other node it is {other}."))
            .unwrap_or_default();
        let text = format!(
            "The MTU of {} is {mtu}.{other} If a switch port has a smaller MTU, small packets \
                 arrive but large packets are lost. To test that, run this ping on the failing \
                 node. It fails if large packets are lost:",
            own.name
        );
        let ping = format!("ping -c 3 -M do -s {} {address}", mtu.saturating_sub(headers));
        return finding.advise(Remedy::Next, text).run(ping);
    }
    finding
        .advise(
            Remedy::Next,
            "Use ib_write_bw to test the NICs of both nodes without NCCL. Also check the \
                 state of their ports:",
        )
        .run("rdma link")
}

/// A failure between rails is only a warning. Some networks have no path between rails by design,
/// and many jobs do not need one.
fn across_rails(test: &ClusterTest, roster: &Roster) -> Vec<(NodeId, Finding)> {
    let finding = |(&node, part): (&u32, &Part)| {
        let (partner, run) = part.across().find(|(partner, run)| {
            run.ending().is_fault() && !test.missing.contains_key(partner)
        })?;
        let summary = format!(
            "Each GPU reaches the GPU on the same rail (at the same position) of {}, but not a \
             GPU on another rail: {} A job that sends data between rails, for example in an \
             all-to-all, hangs.",
            roster.name(test.id(partner)),
            failure(run.most_informative_ranks().next()?)
        );
        let finding = Finding::new(Code::NetworkFails, summary)
            .with_severity(Severity::Warning)
            .advise(
                Remedy::Lasting,
                "If the rails should reach each other, check the routes between their subnets.",
            )
            .advise(
                Remedy::Workaround,
                "If the rails are separate by design, tell NCCL not to send data between them:",
            )
            .run("export NCCL_CROSS_NIC=0");
        Some((test.id(node), finding))
    };
    test.parts.iter().filter_map(finding).collect()
}
