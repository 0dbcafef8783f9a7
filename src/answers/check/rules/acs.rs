//! ACS: it isolates devices by sending their traffic up to the CPU, which may reject it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Case, non_empty};
use crate::answers::Unknown;
use crate::answers::check::{Code, Finding, Pair, Remedy, Severity};
use crate::snapshot::{Acs, Cause, FunctionId};
use crate::topology::{Device, Hop, Node, Route};
use crate::util::words;

pub(super) const COST: &str = "It weakens isolation between devices, which a host of VMs needs";

pub(super) const KEEP: &str = "This host gives GPUs to guests, so leave that on. Run the jobs that \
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
        let mut finding = Finding::new(Code::AcsRedirect, severity, summary)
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

pub(super) fn on_switches(case: &Case<'_>) -> Option<Finding> {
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
pub(super) fn on_direct_paths(case: &Case<'_>) -> Option<Finding> {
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
pub(super) fn on_root_ports(case: &Case<'_>) -> Option<Finding> {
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

fn hops<'a>(case: &Case<'a>) -> impl Iterator<Item = Hop<'a>> {
    let devices = case.gpus().chain(case.topology.nics());
    devices.flat_map(|device| case.topology.hops_above(device.id))
}

/// Whether ACS was read on every port above the GPUs and NICs.
pub(in crate::answers::check) fn was_read(case: &Case<'_>) -> bool {
    hops(case).all(|hop| hop.acs().is_settled() && hop.lower_is_placed())
}

pub(super) fn unknown(case: &Case<'_>) -> Option<Finding> {
    let unread = non_empty(hops(case).filter(|hop| hop.acs().error().is_some()))?;
    let ports: BTreeSet<FunctionId> = unread.iter().filter_map(|hop| hop.port).collect();
    let summary = format!(
        "ACS could not be read on {}, so it may be redirecting.",
        words::count(ports.len(), "port")
    );
    let mut finding = Finding::new(Code::AcsUnknown, Severity::Note, summary);
    if unread.iter().any(|hop| hop.acs().failed_with(Cause::Permission)) {
        finding = finding
            .advise(Remedy::Next, "Check again as root; in a container, with CAP_SYS_ADMIN.");
    }
    Some(finding.at(ports))
}

/// Where reading it failed, `acs-unknown` says so.
pub(super) fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let unread = !was_read(case) && hops(case).all(|hop| hop.acs().error().is_none());
    unread.then(|| Unknown::limit("acs", "whether ACS redirects peer traffic"))
}
