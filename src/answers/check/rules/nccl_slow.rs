//! The rule `nccl-slow`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nccl-slow",
    severity: Severity::Warning,
    tests: &[Test::Host(slow), Test::Fleet(behind_its_equals), Test::Cluster(slow_alike)],
    summary: "NCCL is slower than the links allow, or a variable keeps it off the best links.",
    meaning: "A large all-reduce got under 60% of the rate of the GPUs' NVLinks, or of the NICs \
        between nodes. Or a node got under 90% of the median of its equals. Or a variable such as \
        NCCL_P2P_DISABLE keeps NCCL off NVLink or RDMA. Small sizes, PCIe and unknown links are not judged.",
    why: "Every step of a training job waits for its collectives, and they run at the rate of the \
        slowest node.",
    fix: "Unset the variable that the report names. Otherwise fix the other findings, such as a link \
        that is down or a hot GPU. Make sure that no other job was using the GPUs.",
    without_root: "Variables need no root. Look in the job's script, the shell's profile and \
        ~/.nccl.conf. For slow hardware, leave the node out and tell the operator.",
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
        const FIX: &str = "Unset it, also in ~/.nccl.conf and /etc/nccl.conf. If it was set to get round a hang, `topo check --nccl` finds the cause of that.";
        return Some(finding.advise(Remedy::Lasting, FIX).run(format!("unset {names}")));
    }
    let runs = case.topology.snapshot.runs.iter().filter(|run| run.setting.is_empty());
    let ways = runs.flat_map(Run::connections).filter_map(|one| match one.via.as_str() {
        "NET/Socket" => Some("NCCL sent data over TCP."),
        via if via.starts_with("SHM") => {
            Some("NCCL sent data through host memory, and not directly between the GPUs.")
        }
        via if via.starts_with("NET") && !via.ends_with("GDRDMA") => {
            Some("The NICs' data went through host memory, without GPUDirect RDMA.")
        }
        _ => None,
    });
    let finding = finding.because(ways.unique().map(String::from));
    Some(
        finding
            .advise(
                Remedy::Next,
                "Make sure that no other job was using the GPUs. Then time each link by itself:",
            )
            .run("sudo topo check --bandwidth --nccl"),
    )
}

/// The variables to unset, and what they do. That takes a run, since a shell's variables need not be
/// those of any job.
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
        // NCCL's log names the level even where the other variable was set.
        let setting = match variable {
            Variable::P2pDisable => "NCCL_P2P_DISABLE=1",
            _ if run.kind == RunKind::Log => "NCCL_P2P_LEVEL=LOC or NCCL_P2P_DISABLE=1",
            _ => "NCCL_P2P_LEVEL=LOC",
        };
        return Some(("NCCL_P2P_DISABLE NCCL_P2P_LEVEL", format!("{setting} keeps it off NVLink")));
    }
    let between_nodes = snapshot.cluster.is_some()
        || case.report.job.as_ref().is_some_and(|job| !job.between_nodes.is_empty());
    let mut interfaces = run.ranks.iter().flat_map(|rank| &rank.interfaces);
    let has_rdma = topology.nics().any(|nic| topology.is_up(nic))
        || interfaces.any(|one| one.name.starts_with("ib"));
    (settings.is_on(Variable::IbDisable) && between_nodes && has_rdma)
        .then(|| ("NCCL_IB_DISABLE", "NCCL_IB_DISABLE=1 makes it use TCP in place of RDMA".into()))
}

/// A cluster in which no rail is behind the others can still be slow as a whole.
fn slow_alike(test: &ClusterTest, _: &Roster) -> Vec<(NodeId, Finding)> {
    let mut pairs = test
        .node_rates()
        .into_values()
        .filter_map(|rate| Some(rate.gb_per_s / rate.of_its_nics?))
        .sorted_by(f64::total_cmp);
    let median = pairs.nth(pairs.len() / 2).filter(|&share| share < Floors::NCCL_OF_TWO);
    let summary = match (test.rate().filter(|rate| rate.is_slow()), median) {
        _ if !test.suspects(false).is_empty() => return Vec::new(),
        (Some(rate), _) => format!("NCCL is slow among all nodes alike: {}", rate.in_words()),
        (None, Some(share)) => format!(
            "NCCL is slow on all nodes alike: in pairs they get {:.0}% of what their NICs allow.",
            100.0 * share
        ),
        (None, None) => return Vec::new(),
    };
    const WHERE: &str = "No single node stands out, so look at what they share: GPUDirect RDMA, NCCL_IB_HCA, ACS, the switches, and other traffic on the network.";
    let finding = Finding::new(Code::NcclSlow, summary).advise(Remedy::Suspect, WHERE);
    test.round_of_all().keys().map(|&node| (test.id(node), finding.clone())).collect()
}

fn behind_its_equals(fleet: &Summary, _: &Expectation) -> Vec<(NodeId, Finding)> {
    let finding = |place: &Place| {
        let summary = format!(
            "Its NCCL gets {:.1} GB/s, which is {:.0}% of the {:.1} GB/s that is the median of its equals.",
            place.gb_per_s,
            100.0 * place.share(),
            place.median
        );
        let finding = Finding::new(Code::NcclSlow, summary)
            .advise(Remedy::Next, "Time each of its links by itself:");
        (place.node, finding.run("sudo topo check --bandwidth --nccl"))
    };
    fleet.ranking.places().iter().filter(|place| place.is_slow()).map(finding).collect()
}
