//! The rule `nccl-slow`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nccl-slow",
    severity: Severity::Warning,
    tests: &[
        Test::Host(slow),
        Test::Fleet(slower_than_other_nodes),
        Test::Cluster(slow_on_all_nodes),
    ],
    summary: "NCCL is slower than the links allow, or an environment variable stops it from using \
              the fastest links.",
    meaning: "There are three cases. A large all-reduce reached less than 60% of the rate of the \
              GPUs' NVLinks, or of the NICs between nodes. Or a node reached less than 90% of the \
              median rate of comparable nodes. Or a variable such as NCCL_P2P_DISABLE stops NCCL \
              from using NVLink or RDMA. topo does not compare the rate with the links for small \
              messages, for PCIe, or for links whose speed it does not know.",
    why: "Every step of a training job waits for its collective operations, and they run at the \
          rate of the slowest node.",
    fix: "Unset the variable that the report names. If it names none, fix the other findings, \
          such as a link that is down or a hot GPU. Make sure that no other job was using the \
          GPUs.",
    without_root: "You can change environment variables without root. Look for them in the job \
                   script, the shell profile and ~/.nccl.conf. If the hardware is slow, exclude \
                   the node and tell the administrator.",
};

fn slow(case: &Case<'_>) -> Option<Finding> {
    let rate = case.report.rates.iter().find(|rate| rate.is_slow() && !rate.is_of_a_cluster);
    let variable = harmful_variable(case);
    let summary = match (rate, &variable) {
        (Some(rate), _) => format!("NCCL is slow: {}", rate.in_words()),
        (None, Some((_, effect))) => format!("NCCL is slower than it could be, because {effect}."),
        (None, None) => return None,
    };
    let finding = Finding::new(Code::NcclSlow, summary);
    if let Some((names, effect)) = variable {
        let finding = finding.because(rate.map(|_| format!("The likely reason is that {effect}.")));
        const FIX: &str = "Unset the variable, and remove it from ~/.nccl.conf and /etc/nccl.conf \
                           too. If it was set as a workaround for a hang, run `topo check --nccl` \
                           to find the cause of the hang.";
        return Some(finding.advise(Remedy::Lasting, FIX).run(format!("unset {names}")));
    }
    let runs = case.topology.snapshot.runs.iter().filter(|run| run.setting.is_empty());
    let transports = runs.flat_map(Run::connections).filter_map(|one| match one.via.as_str() {
        "NET/Socket" => Some("NCCL sent data over TCP."),
        via if via.starts_with("SHM") => {
            Some("NCCL sent data through host memory, and not directly between the GPUs.")
        }
        via if via.starts_with("NET") && !via.ends_with("GDRDMA") => {
            Some("The NICs' data went through host memory, without GPUDirect RDMA.")
        }
        _ => None,
    });
    let finding = finding.because(transports.unique().map(String::from));
    Some(
        finding
            .advise(
                Remedy::Next,
                "Make sure that no other job was using the GPUs. Then measure each link \
                 separately:",
            )
            .run("sudo topo check --bandwidth --nccl"),
    )
}

/// The variables to unset, and their effect. They are reported only if NCCL ran with them, because
/// the variables of this shell may not be those of any job.
fn harmful_variable(case: &Case<'_>) -> Option<(&'static str, String)> {
    let (topology, snapshot) = (case.topology, case.topology.snapshot);
    let run = snapshot.runs.first()?;
    let settings = Settings::of(&snapshot.nccl);
    let pairs = || case.report.pairs().iter().filter(|pair| pair.is_nvlink());
    let models = run
        .timings
        .iter()
        .filter(|timing| timing.ranks > timing.nodes)
        .filter_map(|timing| Product::named(timing.model.as_deref()?));
    let has_nvlink = pairs().next().is_some()
        || !topology.knows_nvlink()
            && models.into_iter().any(|product| product.attach == Attach::Board);
    if let Some((PathType::Loc, variable)) = settings.p2p_level()
        && has_nvlink
        && !pairs().any(|pair| pair.verdict().is_fault())
    {
        // NCCL's log shows NCCL_P2P_LEVEL=LOC even if NCCL_P2P_DISABLE was the variable that was
        // set.
        let setting = match variable {
            Variable::P2pDisable => "NCCL_P2P_DISABLE=1",
            _ if run.kind == RunKind::Log => "NCCL_P2P_LEVEL=LOC or NCCL_P2P_DISABLE=1",
            _ => "NCCL_P2P_LEVEL=LOC",
        };
        return Some((
            "NCCL_P2P_DISABLE NCCL_P2P_LEVEL",
            format!("{setting} stops NCCL from using NVLink"),
        ));
    }
    let between_nodes = snapshot.cluster.is_some()
        || case.report.job.as_ref().is_some_and(|job| !job.between_nodes.is_empty());
    let mut interfaces = run.ranks.iter().flat_map(|rank| &rank.interfaces);
    let has_rdma = topology.nics().any(|nic| topology.is_up(nic))
        || interfaces.any(|one| one.name.starts_with("ib"));
    (settings.is_on(Variable::IbDisable) && between_nodes && has_rdma)
        .then(|| ("NCCL_IB_DISABLE", "NCCL_IB_DISABLE=1 makes NCCL use TCP instead of RDMA".into()))
}

/// Finds a cluster that is slow as a whole, although no rail is slower than the others.
fn slow_on_all_nodes(test: &ClusterTest, _: &Roster) -> Vec<(NodeId, Finding)> {
    let mut pairs = test
        .node_rates()
        .into_values()
        .filter_map(|rate| Some(rate.gb_per_s / rate.of_its_nics?))
        .sorted_by(f64::total_cmp);
    let median = pairs.nth(pairs.len() / 2).filter(|&share| share < Floors::NCCL_OF_TWO);
    let summary = match (test.rate().filter(|rate| rate.is_slow()), median) {
        _ if !test.suspects(false).is_empty() => return Vec::new(),
        (Some(rate), _) => format!("NCCL is equally slow on all nodes: {}", rate.in_words()),
        (None, Some(share)) => format!(
            "NCCL is equally slow on all nodes: pairs of nodes get {:.0}% of the rate that their \
             NICs allow.",
            100.0 * share
        ),
        (None, None) => return Vec::new(),
    };
    const WHERE: &str = "No node is slower than the others, so check what they have in common: \
                         GPUDirect RDMA, NCCL_IB_HCA, ACS, the switches, and other traffic on the \
                         network.";
    let finding = Finding::new(Code::NcclSlow, summary).advise(Remedy::Suspect, WHERE);
    test.round_of_all().keys().map(|&node| (test.id(node), finding.clone())).collect()
}

fn slower_than_other_nodes(fleet: &Summary, _: &Expectation) -> Vec<(NodeId, Finding)> {
    let finding = |place: &Place| {
        let summary = format!(
            "NCCL gets {:.1} GB/s on this node, which is {:.0}% of the median of comparable nodes \
             ({:.1} GB/s).",
            place.gb_per_s,
            100.0 * place.share(),
            place.median
        );
        let finding = Finding::new(Code::NcclSlow, summary)
            .advise(Remedy::Next, "Measure each link of the node separately:");
        (place.node, finding.run("sudo topo check --bandwidth --nccl"))
    };
    fleet.ranking.places().iter().filter(|place| place.is_slow()).map(finding).collect()
}
