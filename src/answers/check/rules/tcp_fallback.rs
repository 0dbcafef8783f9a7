//! The rule `tcp-fallback`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "tcp-fallback",
    severity: Severity::Warning,
    tests: &[Test::Host(in_log), Test::Cluster(in_cluster)],
    summary: "NCCL sends its data over TCP, although the machine has RDMA.",
    meaning: "NCCL did not find the InfiniBand or RoCE NICs, or could not use them. It fell back \
              to TCP sockets without an error. topo does not give this finding if you turned RDMA \
              off with NCCL_IB_DISABLE.",
    why: "TCP is often ten times slower than RDMA.",
    fix: "Install libibverbs (the package rdma-core) where the job runs. If the job runs in a \
          container, pass /dev/infiniband into it. Check that NCCL_IB_HCA names the right NICs.",
    without_root: "You can add rdma-core to your own container image, and correct NCCL_IB_HCA. \
                   Ask the administrator for access to /dev/infiniband.",
};

const FIX: &str = "Make sure that the job has libibverbs and /dev/infiniband, that the RDMA ports \
                   are up, and that NCCL_IB_HCA names those ports.";

fn in_log(case: &Case<'_>) -> Option<Finding> {
    let log = case.log.as_ref()?;
    let nodes = Setup::in_log(log.run);
    let has_rdma = case.topology.nics().any(|nic| !case.topology.is_down(nic));
    let falls_back = |node: &&Setup<'_>| {
        let Rank { carrier, interfaces, variables, connections, .. } = node.facts;
        let uses_network = nodes.len() > 1 || connections.iter().any(|one| one.via == "NET/Socket");
        let is_chosen = variables.get("NCCL_IB_DISABLE").is_some_and(|value| value != "0")
            || variables.contains_key("NCCL_NET");
        // An interface such as ib0 carries IP over InfiniBand.
        let has_infiniband = interfaces.iter().any(|one| one.name.starts_with("ib"));
        *carrier == Some(Carrier::Tcp) && uses_network && !is_chosen && (has_rdma || has_infiniband)
    };
    let hosts = non_empty(nodes.iter().filter(falls_back).map(|node| node.name.clone()))?;
    let clue = log
        .run
        .log_lines()
        .filter_map(|line| Message::of(&line.text))
        .find(|known| known.kind == Kind::Clue && !known.fix.is_empty());
    let cause = clue.map(|known| format!(" {}", known.cause)).unwrap_or_default();
    let summary = format!(
        "NCCL sent its data over TCP on {}, although there is an RDMA network.{cause}",
        words::some(&hosts, 4)
    );
    let finding = Finding::new(Code::TcpFallback, summary)
        .advise(Remedy::Lasting, clue.map_or(FIX, |known| known.fix));
    Some(Finding { hosts: hosts.into_iter().collect(), ..finding })
}

fn in_cluster(test: &ClusterTest, _: &Roster) -> Vec<(NodeId, Finding)> {
    const TCP: &str = "NCCL sent its data over TCP, although there is an RDMA network.";
    let uses =
        |part: &Part, carrier: Carrier| part.rails().any(|(_, rail)| rail.carrier == Some(carrier));
    let others_use_rdma = test
        .parts
        .values()
        .any(|part| uses(part, Carrier::GpudirectRdma) || uses(part, Carrier::HostMemory));
    let could_use_rdma = |part: &Part| others_use_rdma || part.has_rdma && !part.is_kept_off_rdma;
    let nodes =
        test.parts.iter().filter(|(_, part)| uses(part, Carrier::Tcp) && could_use_rdma(part));
    nodes
        .map(|(&node, _)| {
            (test.id(node), Finding::new(Code::TcpFallback, TCP).advise(Remedy::Lasting, FIX))
        })
        .collect()
}
