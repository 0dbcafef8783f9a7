//! The rule `acs-redirect`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "acs-redirect",
    severity: Severity::Warning,
    tests: &[Test::Host(on_switches), Test::Host(on_root_ports), Test::Host(on_direct_paths)],
    summary: "ACS redirects the traffic between two PCIe devices through the CPU.",
    meaning: "Access Control Services (ACS) is a PCIe feature that isolates devices from each \
              other. One of its redirect bits (0x04, 0x08 or 0x20) is set on a port between a GPU \
              and another GPU or a NIC. Their traffic therefore goes up to the CPU, instead of \
              directly through the switch that they share. ACS on a root port (a port of the CPU) \
              is normal, and is only a note unless the GPU pair fails. It is also only a note \
              between a GPU and a NIC if bit 0x40 (direct translated P2P) is set too, because \
              ConnectX-8 needs that setting.",
    why: "Transfers are slower, and the CPU may reject them. A rejected read returns 0xffffffff \
          and no error, so NCCL hangs.",
    fix: "Turn ACS off in the firmware (BIOS) settings, or use the `setpci` command or the kernel \
          option that the report gives. Leave ACS on if the machine passes its GPUs through to \
          virtual machines, because they need the isolation.",
    without_root: "Set the environment variable that the report gives as the workaround, and send \
                   the report to the administrator.",
};

pub(crate) const ISOLATION_COST: &str =
    "This weakens the isolation between devices, which a host of VMs needs";

pub(crate) const KEEP_FOR_VMS: &str = "This host passes GPUs through to VMs, which need the \
                                       isolation, so do not change this setting. Run the jobs \
                                       that need peer access on another machine.";

/// The ports at which ACS redirects peer traffic, and the devices whose traffic it is.
#[derive(Default)]
struct Redirect<'a> {
    ports: BTreeMap<FunctionId, Acs>,
    pairs: Vec<&'a Pair>,
    /// The GPUs and NICs at the ends of the redirected GPU-to-NIC routes.
    gpus_and_nics: Vec<&'a Device>,
}

impl<'a> Redirect<'a> {
    fn add_pairs(&mut self, case: &Case<'a>, is_turning_point: fn(Node) -> bool) {
        for (pair, route) in case.pcie_pairs().filter(|(_, route)| is_turning_point(route.turn())) {
            let ports = route.redirecting_ports();
            if !ports.is_empty() {
                self.ports.extend(ports);
                self.pairs.push(pair);
            }
        }
    }

    fn add_nics(
        &mut self,
        case: &Case<'a>,
        is_turning_point: fn(Node) -> bool,
        is_relevant: fn(Acs) -> bool,
    ) {
        for gpu in case.gpus().filter(|gpu| !case.topology.is_for_a_guest(gpu.id)) {
            for nic in case.topology.nics() {
                let route =
                    case.topology.route(gpu, nic).filter(|route| is_turning_point(route.turn()));
                let ports = route
                    .iter()
                    .flat_map(Route::redirecting_ports)
                    .filter(|&(_, acs)| is_relevant(acs))
                    .collect_vec();
                if !ports.is_empty() {
                    self.ports.extend(ports);
                    self.gpus_and_nics.extend([gpu, nic]);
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
            .on(self.gpus_and_nics)
            .on_pairs(self.pairs)
            .at(self.ports.keys().copied());
        if severity == Severity::Note {
            return Some(finding);
        }
        if case.topology.is_virtual() {
            const ASK: &str = "This is a VM, so ACS must be changed on its host. Ask the host's \
                               administrator to turn ACS off, or to enable Address Translation \
                               Services (ATS).";
            finding = finding.advise(Remedy::Lasting, ASK);
        } else if case.hosts_guests() {
            finding = finding.advise(Remedy::Lasting, KEEP_FOR_VMS);
        } else {
            let lasting = format!(
                "Turn ACS off in the firmware, or add this option to GRUB_CMDLINE_LINUX. Keep the \
                 quotes, because GRUB stops at a semicolon. {ISOLATION_COST}."
            );
            finding = finding
                .advise(Remedy::Lasting, lasting)
                .run(format!("'pci=disable_acs_redir={}'", self.ports.keys().join(";")))
                .advise(
                    Remedy::Now,
                    format!("Turn off ACS redirection until the next reboot. {ISOLATION_COST}."),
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
        "ACS on {} redirects peer traffic through the CPU. That is slower, and the CPU may \
         reject the traffic.",
        words::count(redirect.ports.len(), "switch port")
    );
    redirect.finding(case, Severity::Warning, summary)
}

/// NVIDIA's `rdma_topo` tool sets the redirect bits together with the "direct translated" bit on
/// purpose, so that combination is only a note.
fn on_direct_paths(case: &Case<'_>) -> Option<Finding> {
    let mut redirect = Redirect::default();
    redirect.add_nics(case, is_switch, Acs::passes_translated);
    let summary = format!(
        "ACS on {} between GPUs and NICs redirects all requests except those whose address is \
         already translated. The direct path of ConnectX-8 needs exactly this setting, so do not \
         change it.",
        words::count(redirect.ports.len(), "switch port")
    );
    redirect.finding(case, Severity::Note, summary)
}

/// Most healthy machines have ACS on at their root ports, and that traffic passes through the CPU
/// anyway. So this is a warning only if one of the pairs has failed.
fn on_root_ports(case: &Case<'_>) -> Option<Finding> {
    let mut redirect = Redirect::default();
    redirect.add_pairs(case, is_host_bridge);
    redirect.add_nics(case, is_host_bridge, |_| true);
    let ports = words::count(redirect.ports.len(), "root port");
    let (severity, remark) = if redirect.pairs.iter().any(|pair| pair.verdict().is_fault()) {
        (Severity::Warning, "")
    } else {
        (Severity::Note, " That is normal, and matters only if such a pair fails.")
    };
    let summary = format!(
        "ACS on {ports} makes the CPU validate the traffic between devices that share a PCIe host \
         bridge (label PHB).{remark}"
    );
    redirect.finding(case, severity, summary)
}
