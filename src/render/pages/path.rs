//! Why a pair has its label, and what is known of it: `topo path`.

use serde_json::{Value, json};

use super::names::{self, id, name};
use super::page::{kind, part_name};
use super::{Export, Page, Tone, key_of, rounded};
use crate::answers::views::PathView;
use crate::snapshot::{Fact, Label, Labels};
use crate::topology::{Device, Hop, Node, Route, Topology};
use crate::util::json::Object;
use crate::util::words;
use crate::{Finding, Pair, Severity, Verdict};

impl Export for PathView<'_> {
    fn page(&self) -> Page {
        let ([from, to], label) = (self.ends, self.label());
        let mut page = Page::default();
        if let Some(label @ Label::NvLink(_)) = label {
            let lead = Tone::of_label(Some(label)).of(format!("{from} to {to} is {label}:"));
            page.lead(lead, self.nvlink_sentence(label)).gap();
        }
        if let Some(route) = self.route {
            self.add_pcie(&mut page, route);
        }
        if let Some(pair) = self.pair() {
            add_results(page.gap(), pair);
        }
        for finding in self.findings() {
            let tone = if finding.severity == Severity::Fault { Tone::Bad } else { Tone::Caution };
            page.gap().lead(
                tone.of(format!("{} {}:", finding.severity, finding.code())),
                &finding.summary,
            );
        }
        page
    }

    fn json(&self) -> Object {
        let [from, to] = self.ends;
        json!({
            "from": key_of(from),
            "to": key_of(to),
            "label": self.label().map(|label| label.to_string()),
            "nominal_gb_per_s": rounded(self.topology.gb_per_s(from, to)),
            "pcie": self.route.map(|route| self.pcie_json(route)),
            "nvml": self.pair().map(|pair| &pair.status),
            "cuda": self.pair().map(|pair| &pair.claim),
            "verdict": self.pair().map(|pair| pair.verdict().to_string()),
            "findings": self.findings().into_iter().map(Finding::code).collect::<Value>(),
        })
        .into()
    }
}

impl<'a> PathView<'a> {
    fn label(&self) -> Option<Label> {
        self.topology.label(self.ends[0], self.ends[1])
    }

    fn add_pcie(&self, page: &mut Page, route: Route<'a>) {
        let ([from, to], pcie) = (self.ends, route.labels());
        let choices = itertools::join(pcie.iter(), " or ");
        let lead = match self.topology.labels(from, to) {
            Some(labels) if labels == pcie => format!("{from} to {to} is {choices}:"),
            Some(_) => format!("Their PCIe route is {choices}:"),
            None => format!("{from} to {to} is {choices} over PCIe:"),
        };
        page.lead(Tone::of_label(pcie.certain()).of(lead), self.explanation(route));
        add_hops(page.gap(), &self.steps(route));

        let bypass = self.ends.iter().find_map(|end| Some((end, self.topology.host_link(end)?)));
        if let Some((gpu, link)) = bypass {
            page.gap().text(format!(
                "{gpu} reaches its CPU over {link}, so its PCIe link does not limit the bandwidth."
            ));
        } else if let Some(sentence) =
            narrowest(route).filter(|_| !self.pair().is_some_and(Pair::is_refused))
        {
            page.gap().text(sentence);
        }
    }

    fn pcie_json(&self, route: Route<'_>) -> Value {
        let hops = route.steps().into_iter().map(|(hop, node)| {
            json!({
                "kind": kind(node),
                "id": id(node),
                "port": hop.and_then(|hop| hop.port?.address()),
                "link": hop.and_then(Hop::link),
            })
        });
        let mut pcie = json!({
            "label": route.labels().certain().map(|label| label.to_string()),
            "explanation": self.explanation(route),
            "hops": hops.collect::<Value>(),
            "narrowest": Hop::narrowest(route.hops()).map(Hop::identity),
            "nominal_gb_per_s": rounded(route.gb_per_s()),
        });
        if route.labels().certain().is_none() {
            pcie["possible_labels"] =
                route.labels().iter().map(|label| label.to_string()).collect();
        }
        pcie
    }

    fn nvlink_sentence(&self, label: Label) -> String {
        let [from, to] = self.ends;
        let switched = self.topology.nvlink_route(from, to).is_some_and(|route| route.switched);
        let how = if switched { "through NVSwitch" } else { "directly" };
        let rate = self
            .topology
            .gb_per_s(from, to)
            .map(|rate| format!(", which allows {rate:.0} GB/s in each direction"));
        format!(
            "they are connected {how} by {}{}.",
            words::count(label.nvlinks() as usize, "NVLink"),
            rate.unwrap_or_default()
        )
    }

    fn explanation(&self, route: Route<'_>) -> String {
        let Some(label) = route.labels().certain() else {
            return missing_information(route.labels()).into();
        };
        let switches =
            route.steps().iter().filter(|(_, node)| matches!(node, Node::Switch(_))).count();
        let turn = match names::address(route.turn()) {
            Some(_) => name(route.turn()),
            None => format!("a {}", name(route.turn())),
        };
        let junction = match route.shared_port().and_then(|port| port.address()) {
            Some(port) => format!("their routes join below the port {port}"),
            None => format!("their routes join at {turn}"),
        };
        let without_numa_node =
            self.ends.iter().find(|end| self.topology.numa_node_of(end) == Fact::Absent);
        let without_numa_node = without_numa_node
            .and_then(|end| self.topology.host_bridge_of(end))
            .map(|part| id(part.node));
        match (label, without_numa_node) {
            (Label::Pix, _) => {
                format!("{junction}, and each device has at most one more bridge on its way there.")
            }
            (Label::Pxb, _) if switches > 1 => {
                format!("{junction}, so their traffic crosses {switches} switches but not the CPU.")
            }
            (Label::Pxb, _) => {
                format!(
                    "{junction}, without reaching the CPU, and one device has several more \
                     bridges on its way there."
                )
            }
            (Label::Phb, _) => format!("{junction}, so their traffic passes through the CPU."),
            (Label::Node, _) => {
                format!("they are under different host bridges of {}.", name(route.turn()))
            }
            (_, Some(bus)) => format!(
                "they are under different host bridges, and {bus} does not belong to a single \
                 NUMA node."
            ),
            (_, None) => {
                "they are on different NUMA nodes, so their traffic crosses the CPU interconnect."
                    .into()
            }
        }
    }

    fn steps(&self, route: Route<'a>) -> Vec<(Option<Hop<'a>>, String)> {
        let steps = route.steps();
        let (last, is_certain) = (steps.len() - 1, route.labels().certain().is_some());
        let end = |device: &Device| match device.bus_id() {
            Some(address) => format!("{device} {address}"),
            None => device.to_string(),
        };
        let titled = |(index, (hop, node)): (usize, (Option<Hop<'a>>, Node))| match node {
            _ if index == 0 => (hop, end(self.ends[0])),
            _ if index == last => (hop, end(self.ends[1])),
            Node::Interconnect | Node::Numa(_) if !is_certain && node == route.turn() => {
                (hop, "(unknown)".into())
            }
            _ => (hop, part_name(self.topology.part(node), node)),
        };
        steps.into_iter().enumerate().map(titled).collect()
    }
}

/// What the drivers claim, and what a test found.
fn add_results(page: &mut Page, pair: &Pair) {
    let mut sentences = Vec::new();
    if pair.is_refused() {
        sentences.push(
            "The driver denies this pair peer access, so a copy goes through host memory.".into(),
        );
    } else if pair.is_claimed() {
        let rank =
            pair.rank().map(|rank| format!(", with performance rank {rank}")).unwrap_or_default();
        sentences.push(format!("CUDA claims peer access{rank}."));
    }
    let result = match pair.verdict() {
        Verdict::Ok => Some("In the live test, all data arrived."),
        Verdict::Broken => Some("In the live test, the data was wrong."),
        Verdict::Hang => Some("The live test hung."),
        Verdict::Error => Some("In the live test, a call failed."),
        Verdict::Untested if !pair.is_refused() => {
            Some("No data transfer was tested. To test it, run `topo check`.")
        }
        Verdict::Untested | Verdict::Unsupported => None,
    };
    sentences.extend(result.map(String::from));
    sentences
        .extend(pair.gb_per_s().map(|rate| format!("The measured bandwidth is {rate:.1} GB/s.")));
    let tone = if pair.verdict().is_fault() { Tone::Bad } else { Tone::Plain };
    page.text(tone.of(sentences.join(" ")));
}

/// Says which missing information leaves several labels possible.
fn missing_information(labels: Labels) -> &'static str {
    match labels.closest {
        Label::Node => {
            "they are under different host bridges, and the input does not show the NUMA nodes \
             of those."
        }
        Label::Phb => "the input does not show whether they share a host bridge.",
        _ => "the input does not show which bridges are above them.",
    }
}

/// A column that would be empty is left out.
fn add_hops(page: &mut Page, steps: &[(Option<Hop<'_>>, String)]) {
    let cells = |(hop, name): &(Option<Hop<'_>>, String)| {
        let port = hop.and_then(|hop| hop.port?.address()).map(|port| port.to_string());
        let link =
            hop.and_then(Hop::link).map(|link| format!("{link}, {:.1} GB/s", link.gb_per_s()));
        [name.clone(), port.unwrap_or_default(), link.unwrap_or_default()]
    };
    let rows: Vec<[String; 3]> = steps.iter().map(cells).collect();
    let shown = || (0..3).filter(|&column| rows.iter().any(|row| !row[column].is_empty()));
    let heading: Vec<&str> =
        shown().map(|column| ["Hop", "Through port", "Link"][column]).collect();
    page.list(
        &heading,
        rows.iter().map(|row| shown().map(|column| row[column].as_str().into()).collect()),
    );
}

fn narrowest(route: Route<'_>) -> Option<String> {
    let hop = Hop::narrowest(route.hops())?;
    let link = hop.link()?;
    let place = match route.labels().certain() {
        None => format!("The narrowest link that is known is at {}:", hop.identity()),
        _ if route.hops().all(|other| other.gb_per_s() == hop.gb_per_s()) => "Every link is".into(),
        _ => format!("The narrowest link is at {}:", hop.identity()),
    };
    let crosses_sockets = route.labels().certain() == Some(Label::Sys);
    let caveat =
        if crosses_sockets { " Between CPU sockets, expect about 60% of that." } else { "" };
    Some(format!(
        "{place} {link}, which allows {:.1} GB/s in each direction.{caveat}",
        link.gb_per_s()
    ))
}

/// A pair's route in one line, which `topo compare` shows as evidence.
pub(super) fn one_line(topology: &Topology<'_>, from: &Device, to: &Device) -> Option<String> {
    let route = topology.route(from, to)?;
    let path = PathView { topology, ends: [from, to], route: Some(route), report: None };
    let nvlink = path
        .label()
        .filter(|label| label.is_nvlink())
        .map(|label| format!("{} Over PCIe: ", path.nvlink_sentence(label)));
    let steps = path.steps(route).into_iter().map(|(_, name)| name);
    Some(nvlink.unwrap_or_default() + &itertools::join(steps, " > "))
}
