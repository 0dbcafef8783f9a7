//! The rule `network-fails`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "network-fails",
    severity: Severity::Fault,
    tests: &[Test::Host(interface_in_log), Test::Cluster(in_cluster), Test::Cluster(across_rails)],
    summary: "NCCL cannot move data between nodes.",
    meaning: "NCCL failed between nodes in `topo check --cluster`, or the first error in a job's \
        log comes from the network.",
    why: "A job that spans these nodes hangs or crashes, although each node works by itself.",
    fix: "Follow the fix in the report. The usual causes are a wrong network interface, a \
        firewall, different MTUs, and a wrong GID index on RoCE.",
    without_root: "Choosing the interface or the NICs takes only variables, such as \
        NCCL_SOCKET_IFNAME. For a fault of a cable or a switch, leave the node out and tell the \
        operator.",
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
        finding.advise(Remedy::Lasting, "Set NCCL_SOCKET_IFNAME to the interface by which the nodes reach each other. This lists them:").run("ip -br addr")
    } else {
        finding
            .advise(Remedy::Lasting, "On all nodes, name the interface that they share. `topo check --cluster` tests that setting.")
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
        let finding = Finding::new(Code::NetworkFails, summary)
            .advise(Remedy::Lasting, "Name the interface that the nodes share as NCCL_SOCKET_IFNAME in /etc/nccl.conf, and remove any other value from the job's environment.");
        return wrong
            .nodes
            .iter()
            .map(|&position| (test.id(numbers[position]), with_cure(test, finding.clone())))
            .collect();
    }
    let differences = Difference::among(&nodes);
    if has_failed
        && differences
            .iter()
            .any(|difference| first_try_passed || difference.what == Difference::RELEASE)
    {
        return Vec::new();
    }
    let mut findings = of_suspects(test, roster, Code::NetworkFails, |crossing, partners| {
        Some(format!("NCCL fails with {partners}: {}", failure(crossing.failure.as_ref()?)))
    });
    let suspects = test.suspects(true);
    for ((_, finding), (&node, ends)) in findings.iter_mut().zip(&suspects) {
        let partner = ends[0].crossing.ends.iter().map(|end| end.0).find(|&other| other != node);
        *finding =
            explained(test, finding.clone(), ends[0].crossing.failure.as_ref(), node, partner);
    }
    if !test.has_a_culprit() {
        findings.extend(among_all(test));
    }
    findings
}

/// Where all pairs pass, the nodes that had an error of their own in the round of all are blamed.
fn among_all(test: &ClusterTest) -> Vec<(NodeId, Finding)> {
    let runs = test.round_of_all();
    let ranks = runs.iter().flat_map(|(&node, run)| run.ranks.iter().map(move |rank| (node, rank)));
    let foremost =
        ranks.max_set_by_key(|(_, rank)| (rank.weight(), Message::among(&rank.said).is_some()));
    let failed = foremost
        .into_iter()
        .filter(|(_, rank)| rank.ending.is_fault())
        .unique_by(|&(node, _)| node);
    let finding = |(node, rank): (u32, &Rank)| {
        let summary = format!(
            "No pair failed, but NCCL fails when all nodes run together: {}",
            failure(rank)
        );
        (
            test.id(node),
            explained(test, Finding::new(Code::NetworkFails, summary), Some(rank), node, None),
        )
    };
    failed.map(finding).collect()
}

/// How a rank failed, with the usual cause of what NCCL said.
fn failure(rank: &Rank) -> String {
    let cause =
        Message::among(&rank.said).map(|known| format!(" {}", known.cause)).unwrap_or_default();
    format!("{}.{cause}", rank.ending)
}

/// Adds NCCL's words, the fix, and what the search for a setting has shown.
fn explained(
    test: &ClusterTest,
    mut finding: Finding,
    rank: Option<&Rank>,
    node: u32,
    partner: Option<u32>,
) -> Finding {
    let said = rank.map_or(&[][..], |rank| &rank.said);
    finding.evidence.extend(said.iter().map(|line| format!("NCCL says: {}", line.text)));
    if let Some(known) = Message::among(said) {
        finding = finding.advise(Remedy::Lasting, known.fix);
    }
    if test.cure().is_some() && test.together().is_none() {
        return with_cure(test, finding);
    }
    let tries = test.tries();
    if tries.last().is_some_and(|&(_, passed)| passed) {
        finding.evidence.push(
            "All nodes passed together when they ran again, so the failure comes and goes.".into(),
        );
    } else if let Some(tried) = non_empty(tries.iter().map(|(tried, _)| setting::in_words(tried))) {
        finding.evidence.push(format!("It also failed with each of these: {}.", tried.join("; ")));
    }
    let interface = |node: u32| test.parts.get(&node)?.interface();
    match interface(node).zip(partner.and_then(interface)) {
        Some((own, theirs)) if rank.is_some_and(|rank| matches!(rank.carrier, None | Some(Carrier::Tcp))) && theirs.address.parse::<std::net::IpAddr>().is_ok() => {
            let mtu = own.mtu.unwrap_or(1500);
            let other = theirs.mtu.filter(|&other| other != mtu).map(|other| format!(" Its partner's is {other}.")).unwrap_or_default();
            let text = format!("The MTU of {} is {mtu}.{other} If a switch's port has a smaller one, small packets pass and large ones vanish. On that node, this ping then fails:", own.name);
            finding.advise(Remedy::Next, text).run(format!("ping -c 3 -M do -s {} {}", mtu.saturating_sub(28), theirs.address))
        }
        _ => finding.advise(Remedy::Next, "Test the NICs of both nodes without NCCL, with ib_write_bw, and see the state of their ports:").run("rdma link"),
    }
}

/// Some networks have no path between rails by design, and many jobs need none.
fn across_rails(test: &ClusterTest, roster: &Roster) -> Vec<(NodeId, Finding)> {
    let finding = |(&node, part): (&u32, &Part)| {
        let (partner, run) = part.across().find(|(partner, run)| {
            run.ending().is_fault() && !test.missing.contains_key(partner)
        })?;
        let summary = format!(
            "Each GPU reaches its counterpart, but not a GPU on another rail of {}: {} A job that sends between rails, as an all-to-all may, hangs there.",
            roster.name(test.id(partner)),
            failure(run.foremost().next()?)
        );
        let finding = Finding::new(Code::NetworkFails, summary)
            .with_severity(Severity::Warning)
            .advise(Remedy::Lasting, "If the rails are meant to reach each other, check the routes between their subnets.")
            .advise(Remedy::Workaround, "If they are separate by design, tell NCCL so:")
            .run("export NCCL_CROSS_NIC=0");
        Some((test.id(node), finding))
    };
    test.parts.iter().filter_map(finding).collect()
}
