//! The rule `not-as-expected`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "not-as-expected",
    severity: Severity::Fault,
    tests: &[Test::Host(differs), Test::Doubt(in_doubt), Test::Fleet(other_domains)],
    summary: "The machine does not match what you gave with `--expect`.",
    meaning: "A count or value differs from the one that you gave, such as `--expect gpus=8`. If \
              topo cannot read the value, it exits with status 3 instead of giving this finding.",
    why: "A GPU or NIC that has disappeared from the PCIe bus leaves no other trace. topo can \
          only notice that it is missing if you say what to expect.",
    fix: "Compare the output of `lspci` with the list of installed hardware, and read the \
          drivers' messages in `dmesg`. Power the machine off and on before you send it for \
          repair.",
    without_root: "In a container or a Slurm job, make sure that you were given all the devices \
                   that you expect.",
};

fn differs(case: &Case<'_>) -> Option<Finding> {
    let (topology, expected) = (case.topology, case.expected);
    let (mut differences, mut concerned) = (Vec::new(), Vec::new());
    let gpus = topology.gpus().iter().filter(|gpu| topology.is_running(gpu)).count();
    if let Some(wanted) =
        expected.gpus.filter(|&wanted| wanted as usize != gpus && !is_only_a_log(case))
    {
        differences.push(format!("{}, not {wanted}", words::count(gpus, "usable GPU")));
    }
    let nics = topology.nics().count();
    if let Some(wanted) = expected
        .nics
        .filter(|&wanted| topology.snapshot.nics.is_settled() && wanted as usize != nics)
    {
        differences.push(format!("{}, not {wanted}", words::count(nics, "RDMA NIC")));
    }
    if let Some((up, wanted)) = ports_up(topology).zip(expected.ports)
        && up != wanted as usize
    {
        differences.push(format!("{} up, not {wanted}", words::count(up, "RDMA port")));
        concerned.extend(topology.nics().filter(|nic| topology.is_down(nic)));
    }
    if let Some(wanted) = expected.pcie {
        let is_short =
            |link: &Link| link.generation < wanted.generation || link.width < wanted.width;
        let short = case.gpus().filter_map(|gpu| {
            Some((links_above(topology, gpu).into_iter().find(is_short)?.to_string(), gpu))
        });
        for (link, gpus) in short.into_group_map().into_iter().sorted_by(|a, b| a.0.cmp(&b.0)) {
            differences
                .push(format!("a {link} link between the CPU and {}, not {wanted}", names(&gpus)));
            concerned.extend(gpus);
        }
    }
    if let Some(wanted) = expected.nvlinks {
        let differing = case
            .gpus()
            .filter_map(|gpu| Some((links_up(case, gpu).filter(|&up| up != wanted)?, gpu)));
        for (up, gpus) in differing.into_group_map().into_iter().sorted_by_key(|&(up, _)| up) {
            differences.push(format!(
                "{} up on {}, not {wanted}",
                words::count(up as usize, "NVLink"),
                names(&gpus)
            ));
            concerned.extend(gpus);
        }
    }
    if let Some((wanted, found)) = expected.driver.as_ref().zip(topology.driver_version())
        && !format!("{found}.").starts_with(&format!("{wanted}."))
    {
        differences.push(format!("driver {found}, not {wanted}"));
    }
    let has_other_devices = !differences.is_empty();
    if let Some((wanted, found)) =
        expected.busbw.zip(bus_gb_per_s(case)).filter(|(wanted, found)| found < wanted)
    {
        differences.push(format!("a bus bandwidth of {found:.1} GB/s, not {wanted} or more"));
    }
    let summary =
        format!("The machine is not as expected: it has {}.", non_empty(differences)?.join("; "));
    let finding = Finding::new(Code::NotAsExpected, summary).on(concerned);
    if !has_other_devices {
        return Some(finding);
    }
    let finding = finding
        .advise(Remedy::Next, "List the devices on the PCIe bus, and read the drivers' messages:")
        .run("lspci -d 10de:; lspci -d 15b3:; sudo dmesg | grep -E 'NVRM|mlx5'");
    Some(finding)
}

fn is_only_a_log(case: &Case<'_>) -> bool {
    case.log.is_some() && case.topology.gpus().is_empty()
}

/// The rate of the all-reduce with the most ranks. In a cluster test, that is the run of all nodes
/// together.
fn bus_gb_per_s(case: &Case<'_>) -> Option<f64> {
    let rates = case.report.rates.iter().filter(|rate| {
        // A low rate of small messages says nothing about the machine.
        let is_conclusive = rate.is_large || Some(rate.gb_per_s) >= case.expected.busbw;
        is_conclusive
            && rate.timing.ranks != 1
            && rate.timing.collective.as_deref().is_none_or(|name| name == Timing::ALL_REDUCE)
    });
    rates
        .max_set_by_key(|rate| rate.timing.ranks)
        .into_iter()
        .map(|rate| rate.gb_per_s)
        .reduce(f64::min)
}

fn ports_up(topology: &Topology<'_>) -> Option<usize> {
    let is_known = topology.snapshot.nics.is_settled()
        && topology.nics().all(|nic| topology.port(nic).is_settled());
    is_known.then(|| topology.nics().filter(|nic| topology.is_up(nic)).count())
}

/// Each known PCIe link between a GPU and the CPU: its state under load if that was read, and
/// otherwise what it can carry.
fn links_above(topology: &Topology<'_>, gpu: &Device) -> Vec<Link> {
    let hops = topology.hops_above(gpu.id).into_iter();
    hops.filter_map(|hop| hop.when_active().or(hop.link())).collect()
}

fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    if case.expected.busbw.is_some() && bus_gb_per_s(case).is_none() {
        return Some(Unknown::gap(
            "expectation",
            "--expect busbw needs the rate of a large all-reduce, but none was measured or its \
             messages were too small. Run the check with --nccl, and without --buffer-size",
        ));
    }
    if case.expected.driver.is_some() && case.topology.driver_version().is_none() {
        return Some(Unknown::gap(
            "expectation",
            "--expect asks for a driver version, but the driver's version is unknown",
        ));
    }
    let mut uncounted =
        Vec::from_iter((case.expected.gpus.is_some() && is_only_a_log(case)).then_some("GPUs"));
    if case.expected.nics.is_some() && !case.topology.snapshot.nics.is_settled() {
        uncounted.push("NICs");
    }
    if case.expected.nvlinks.is_some() && case.gpus().any(|gpu| links_up(case, gpu).is_none()) {
        uncounted.push("NVLinks");
    }
    if case.expected.ports.is_some() && ports_up(case.topology).is_none() {
        uncounted.push("RDMA ports");
    }
    let is_unread = |gpu: &Device| links_above(case.topology, gpu).is_empty();
    if case.expected.pcie.is_some() && case.gpus().any(is_unread) {
        uncounted.push("PCIe lanes");
    }
    if case.expected.nodes.or(case.expected.domain).is_some() {
        uncounted.push("nodes of a fleet");
    }
    let text = format!(
        "the {} could not be counted, so --expect could not be checked",
        words::list(non_empty(uncounted)?)
    );
    Some(Unknown::gap("expectation", text))
}

fn other_domains(fleet: &Summary, expected: &Expectation) -> Vec<(NodeId, Finding)> {
    let mut findings = Vec::new();
    for (domain, members) in fleet.domains.iter() {
        if let Some(wanted) = expected.domain.filter(|&wanted| wanted as usize != members.gpus) {
            let gpus = words::count(members.gpus, "GPU");
            let summary = format!("The node's NVLink domain ({domain}) has {gpus}, not {wanted}.");
            let finding = Finding::new(Code::NotAsExpected, summary);
            findings.extend(members.nodes.iter().map(|&node| (node, finding.clone())));
        }
    }
    findings
}

pub(crate) fn other_count(fleet: &Summary, expected: &Expectation) -> Option<Finding> {
    let wanted = expected.nodes.filter(|&wanted| wanted as usize != fleet.read)?;
    let nodes = words::count(fleet.read, "node");
    Some(Finding::new(
        Code::NotAsExpected,
        format!("The fleet is not as expected: it has {nodes}, not {wanted}."),
    ))
}
