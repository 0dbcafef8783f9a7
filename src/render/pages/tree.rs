//! The machine as a tree in the terminal.

use std::collections::BTreeMap;

use super::page::part_name;
use super::{Page, Span, Tone, names};
use crate::answers::check::{Severity, describe_pairs};
use crate::answers::drawing::Drawing;
use crate::snapshot::{Function, FunctionId};
use crate::topology::{Branch, Device, Node, Outline};
use crate::util::words;

pub(super) fn page(drawing: &Drawing<'_>) -> Page {
    let outline = &drawing.outline;
    let mut tree = Tree {
        drawing,
        outline,
        nvlinks: nvlinks(outline),
        page: Page::default(),
        is_marked: false,
    };
    for top in &outline.tops {
        tree.page.gap();
        tree.add(top, "", "");
    }
    let mut page = tree.page;
    for gpu in outline.unplaced() {
        page.gap()
            .text(Tone::Caution.of(format!("{gpu} is not in sysfs, so its place is unknown.")));
    }
    if let failed @ [_, ..] = drawing.failed_pairs().as_slice() {
        page.gap().lead(
            Tone::Bad.of("The live test failed:"),
            format!("{}.", describe_pairs(failed.iter().copied())),
        );
    }
    if tree.is_marked {
        page.gap().text(Tone::Faint.of("`topo check` explains the findings in brackets."));
    }
    page
}

struct Tree<'a> {
    drawing: &'a Drawing<'a>,
    outline: &'a Outline<'a>,
    nvlinks: BTreeMap<Node, Vec<String>>,
    page: Page,
    is_marked: bool,
}

impl Tree<'_> {
    /// `first` is drawn before the branch's own line, and `rest` before the lines below it.
    fn add(&mut self, branch: &Branch<'_>, first: &str, rest: &str) {
        let mut line = vec![Tone::Faint.of(first)];
        line.extend(self.title(branch, first.is_empty()));
        line.extend(self.drawing.link(branch).map(|link| Tone::Near.of(format!("  {link}"))));
        for (_, code, severity) in self.drawing.marks(branch) {
            let tone = if severity == Severity::Fault { Tone::Bad } else { Tone::Caution };
            line.push(tone.of(format!("  [{}]", code.name())));
            self.is_marked = true;
        }
        self.page.line(line);

        let has_unknown_parent = branch.after_gap && branch.hop.is_some();
        let gap = has_unknown_parent.then(|| "the bridges above it are unknown".to_owned());
        let nvlinks = self.nvlinks.get(&branch.node).map(|links| links.join(", "));
        let stem = if branch.below.is_empty() { "  " } else { "│ " };
        for remark in [gap, via(branch), nvlinks].into_iter().flatten() {
            self.page.line(vec![Tone::Faint.of(format!("{rest}{stem}{remark}"))]);
        }
        for (index, below) in branch.below.iter().enumerate() {
            let (fork, stem) = if index + 1 == branch.below.len() {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            self.add(below, &format!("{rest}{fork}"), &format!("{rest}{stem}"));
        }
    }

    fn title(&self, branch: &Branch<'_>, at_top: bool) -> Vec<Span> {
        let (node, part) = (branch.node, self.outline.topology.part(branch.node));
        let cpus = part.and_then(|part| part.cpus.as_ref()).map(|cpus| format!("CPUs {cpus}"));
        let with = |name: Span, remarks: Vec<String>| {
            vec![name, format!("  {}", remarks.join(", ")).into()]
        };
        match (node, part.and_then(|part| part.function)) {
            (Node::Numa(_), _) => with(Tone::Strong.of(names::name(node)), Vec::from_iter(cpus)),
            (Node::HostBridge(_), _) if at_top => {
                let place = if branch.after_gap {
                    "NUMA node unknown"
                } else {
                    "not tied to a single NUMA node"
                };
                with(part_name(part, node).into(), [place.into()].into_iter().chain(cpus).collect())
            }
            (Node::Endpoint(id), Some(function)) => {
                let devices = self.outline.devices_at(node);
                let mut spans = endpoint(id, function, devices);
                spans.extend(
                    names::ports_down(self.outline.topology, devices)
                        .map(|words| Tone::Bad.of(format!("  {words}"))),
                );
                spans
            }
            _ => vec![part_name(part, node).into()],
        }
    }
}

fn endpoint(id: FunctionId, function: &Function, devices: &[&Device]) -> Vec<Span> {
    let Some(first) = devices.first() else {
        return vec![Tone::Faint.of(format!("{id}  {}", names::function_kind(function)))];
    };
    let names = itertools::join(devices.iter().filter_map(|device| device.description()), ", ");
    let address = id.address().map(|address| format!("  {address}")).unwrap_or_default();
    let tone = if first.is_gpu() { Tone::Good } else { Tone::Caution };
    vec![tone.of(itertools::join(devices, ", ")), format!("{address}  {names}").trim_end().into()]
}

/// Names the switches above a branch that are not drawn, because they lead only to that branch.
fn via(branch: &Branch<'_>) -> Option<String> {
    if branch.via.is_empty() || branch.via.iter().any(|switch| switch.address().is_none()) {
        return names::via_switches(branch.via.len());
    }
    Some(format!("via switch {}", itertools::join(&branch.via, ", ")))
}

/// For each GPU, phrases such as `NV2 to GPU3-4`.
fn nvlinks(outline: &Outline<'_>) -> BTreeMap<Node, Vec<String>> {
    let mut peers: BTreeMap<(Node, u32), Vec<usize>> = BTreeMap::new();
    let mut phrases: BTreeMap<Node, Vec<String>> = BTreeMap::new();
    for (a, b, links) in outline.topology.bundles() {
        if let Node::Fabric(_) = b {
            phrases.entry(a).or_default().push(format!("NV{links} to NVSwitch"));
            continue;
        }
        for (own, other) in [(a, b), (b, a)] {
            peers
                .entry((own, links))
                .or_default()
                .extend(outline.devices_at(other).iter().map(|gpu| gpu.number));
        }
    }
    for ((gpu, links), others) in peers.into_iter().rev() {
        phrases.entry(gpu).or_default().push(format!("NV{links} to {}", words::gpus(others)));
    }
    phrases
}
