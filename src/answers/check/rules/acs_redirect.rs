//! The rule `acs-redirect`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "acs-redirect",
    severity: Severity::Warning,
    tests: &[Test::Host(on_switches), Test::Host(on_root_ports), Test::Host(on_direct_paths)],
    summary: "ACS sends the traffic between two devices up to the CPU.",
    meaning: "Access Control Services (ACS) is a PCIe feature that isolates devices. One of its \
        redirect bits (0x04, 0x08 or 0x20) is set on a port where a GPU's route should turn. On a \
        root port this is usual, and only a note unless the pair fails. It is also a note towards \
        a NIC with bit 0x40, which ConnectX-8 needs.",
    why: "The transfer is slower, and the CPU may reject it. A rejected read returns 0xffffffff \
        without an error, so NCCL hangs.",
    fix: "Turn ACS off in the firmware, or use the `setpci` command or the kernel option in the \
        report. Keep ACS on if the machine gives its GPUs to virtual machines, which need the \
        isolation.",
    without_root: "Set the variable that the report gives as the workaround, and send the report \
        to the operator.",
};

pub(crate) const COST: &str = "It weakens isolation between devices, which a host of VMs needs";

pub(crate) const KEEP: &str = "This host gives GPUs to guests, so leave that on. Run the jobs that \
    need peer access on another machine.";

/// Where ACS redirects peer traffic, and whose.
#[derive(Default)]
struct Redirect<'a> {
    ports: BTreeMap<FunctionId, Acs>,
    pairs: Vec<&'a Pair>,
    /// The ends of the routes between a GPU and a NIC.
    others: Vec<&'a Device>,
}

impl<'a> Redirect<'a> {
    fn add_pairs(&mut self, case: &Case<'a>, turns_here: fn(Node) -> bool) {
        for (pair, route) in case.pcie_pairs().filter(|(_, route)| turns_here(route.turn())) {
            let ports = route.redirecting_ports();
            if !ports.is_empty() {
                self.ports.extend(ports);
                self.pairs.push(pair);
            }
        }
    }

    fn add_nics(&mut self, case: &Case<'a>, turns_here: fn(Node) -> bool, counts: fn(Acs) -> bool) {
        for gpu in case.gpus().filter(|gpu| !case.topology.is_for_a_guest(gpu.id)) {
            for nic in case.topology.nics() {
                let route = case.topology.route(gpu, nic).filter(|route| turns_here(route.turn()));
                let ports = route
                    .iter()
                    .flat_map(Route::redirecting_ports)
                    .filter(|&(_, acs)| counts(acs))
                    .collect_vec();
                if !ports.is_empty() {
                    self.ports.extend(ports);
                    self.others.extend([gpu, nic]);
                }
            }
        }
    }

    fn finding(self, case: &Case<'_>, severity: Severity, summary: String) -> Option<Finding> {
        if self.ports.is_empty() {
            return None;
        }
        let controls = self.ports.values().map(|acs| acs.control).sorted().dedup().join(" or ");
        let ports = self.ports.keys().join(" ");
        let mut finding = Finding::new(Code::AcsRedirect, summary)
            .with_severity(severity)
            .because([format!("The ACS control word is {controls} at {ports}.")])
            .on(self.others)
            .on_pairs(self.pairs)
            .at(self.ports.keys().copied());
        if severity == Severity::Note {
            return Some(finding);
        }
        if case.topology.is_virtual() {
            const ASK: &str = "This is a VM, so the setting that counts is its host's. Ask the operator to \
                turn ACS off there, or to enable ATS.";
            finding = finding.advise(Remedy::Lasting, ASK);
        } else if case.hosts_guests() {
            finding = finding.advise(Remedy::Lasting, KEEP);
        } else {
            let lasting = format!(
                "Turn ACS off in the firmware, or add this to GRUB_CMDLINE_LINUX with its quotes, since GRUB stops at a semicolon. {COST}."
            );
            finding = finding
                .advise(Remedy::Lasting, lasting)
                .run(format!("'pci=disable_acs_redir={}'", self.ports.keys().join(";")))
                .advise(
                    Remedy::Now,
                    format!("Clear ACS's redirect bits until the next reboot. {COST}."),
                )
                .run(format!(
                    "for p in {ports}; do sudo setpci -s $p ECAP_ACS+6.w=0:{:x}; done",
                    Acs::REDIRECT
                ));
        }
        Some(finding.or_avoid_peer_access())
    }
}

fn is_switch(turn: Node) -> bool {
    matches!(turn, Node::Switch(_))
}

fn is_host_bridge(turn: Node) -> bool {
    matches!(turn, Node::HostBridge(_))
}

fn on_switches(case: &Case<'_>) -> Option<Finding> {
    let mut redirect = Redirect::default();
    redirect.add_pairs(case, is_switch);
    redirect.add_nics(case, is_switch, |acs| !acs.passes_translated());
    let summary = format!(
        "ACS on {} sends traffic that should turn at the switch up to the CPU, which slows it and \
         may reject it.",
        words::count(redirect.ports.len(), "switch port")
    );
    redirect.finding(case, Severity::Warning, summary)
}

/// NVIDIA's `rdma_topo` sets the redirect bits together with direct translated, on purpose.
fn on_direct_paths(case: &Case<'_>) -> Option<Finding> {
    let mut redirect = Redirect::default();
    redirect.add_nics(case, is_switch, Acs::passes_translated);
    let summary = format!(
        "ACS on {} between GPUs and NICs redirects all but translated requests. ConnectX-8's direct \
         path needs just that, so leave it.",
        words::count(redirect.ports.len(), "switch port")
    );
    redirect.finding(case, Severity::Note, summary)
}

/// Root ports have ACS on in most healthy machines, and their traffic is at the CPU anyway.
fn on_root_ports(case: &Case<'_>) -> Option<Finding> {
    let mut redirect = Redirect::default();
    redirect.add_pairs(case, is_host_bridge);
    redirect.add_nics(case, is_host_bridge, |_| true);
    let ports = words::count(redirect.ports.len(), "root port");
    let (severity, remark) = if redirect.pairs.iter().any(|pair| pair.verdict().is_fault()) {
        (Severity::Warning, "")
    } else {
        (Severity::Note, " That is usual, and matters only if such a pair fails.")
    };
    let summary = format!("ACS on {ports} makes the CPU vet the traffic of PHB pairs.{remark}");
    redirect.finding(case, severity, summary)
}
