//! The rule `network-slow`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "network-slow",
    severity: Severity::Warning,
    tests: &[Test::Cluster(slow)],
    summary: "One GPU and its NIC exchange data with other nodes more slowly than the rest.",
    meaning: "`topo check --cluster FOLDER` measures the rate between each GPU and GPUs on other nodes. \
              With more than one partner, this GPU reached less than 60% of the rate of the \
              fastest 10% of comparable GPUs.",
    why: "One slow NIC slows down every collective operation between the nodes.",
    fix: "Check the NIC's rate with `ibstat`. Then check its cable, its port on the network \
          switch, and its PCIe link.",
    without_root: "Exclude the node, for example with `srun --exclude=NAME`, and tell the \
                   administrator.",
};

fn slow(test: &ClusterTest, roster: &Roster) -> Vec<(NodeId, Finding)> {
    blame_suspected_nodes(test, roster, Code::NetworkSlow, |rail_test, partners| {
        let (rate, usual) = rail_test.gb_per_s.zip(rail_test.slower_than)?;
        let by = rail_test.carrier.map(|carrier| format!(" over {carrier}")).unwrap_or_default();
        Some(format!(
            "NCCL gets {rate:.1} GB/s{by} with {partners}, but comparable GPUs get {usual:.1} \
             GB/s."
        ))
    })
}
