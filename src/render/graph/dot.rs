//! Lays the machine out for Graphviz.

use std::collections::{BTreeMap, BTreeSet};

use super::cpus_of;
use super::syntax::{Dot, label};
use crate::check::{Pair, Verdict};
use crate::render::path::id;
use crate::render::{key_of, tree};
use crate::snapshot::{Device, DeviceKind, IdSet};
use crate::topology::{Branch, Hop, Node, Outline};

const CPU: &str = r##"shape=box, style="filled,rounded", fillcolor="#ffffff""##;
const HOST_BRIDGE: &str = r##"shape=box3d, fillcolor="#dfe3e8""##;
const SWITCH: &str = r##"shape=octagon, margin=0, fillcolor="#cfe2f7""##;
const GPU: &str = r##"shape=box, penwidth=1.6, fillcolor="#c8e9b5""##;
const NIC: &str = r##"shape=ellipse, margin=0.02, fillcolor="#ffe0a8""##;
const DISK: &str = r##"shape=cylinder, fillcolor="#ece4f5""##;
const OTHER: &str = r##"shape=note, fillcolor="#ffffff""##;
const FABRIC: &str = r##"shape=hexagon, width=3, height=0.6, fontsize=14, fillcolor="#8fd06f""##;
const NVLINK: &str = r##"color="#3c8a1e", fontcolor="#2c6a14", fontsize=11"##;
const FAULT: &str =
    r##"color="#c81e1e", fontcolor="#c81e1e", style=dashed, penwidth=2, fontsize=11"##;

pub(crate) fn dot(outline: &Outline<'_>, failed: &[&Pair], provenance: Option<String>) -> String {
    let (topology, model) = (outline.topology, common_model(outline));
    let gpus = model.map(|model| format!("{} x {model}", topology.gpus().len()));
    let unknown = (!topology.knows_nvlink()).then(|| "NVLink is unknown".into());
    let caption: Vec<String> = [gpus, unknown, provenance].into_iter().flatten().collect();
    let mut dot = Dot::default();
    dot.block("graph topo", |dot| {
        let font = "fontname=\"Helvetica\"";
        dot.line(&format!(
            "graph [{font}, label={}, labelloc=t, nodesep=0.16, ranksep=0.32, newrank=true]",
            label(&caption)
        ));
        dot.line(&format!("node [{font}, fontsize=11, style=filled, margin=\"0.07,0.04\"]"));
        dot.line(&format!("edge [{font}, fontsize=9, color=\"#59636e\"]"));
        let picture = Picture { outline, model };
        picture.tree(dot);
        picture.nvlinks(dot);
        faults(dot, failed);
    });
    dot.finish()
}

/// The GPUs' model, if they all have the same. It is then said once, not in every box.
fn common_model<'a>(outline: &Outline<'a>) -> Option<&'a str> {
    let gpus = outline.topology.gpus();
    gpus[0].description().filter(|&model| gpus.iter().all(|gpu| gpu.description() == Some(model)))
}

struct Picture<'a> {
    outline: &'a Outline<'a>,
    model: Option<&'a str>,
}

impl Picture<'_> {
    fn tree(&self, dot: &mut Dot) {
        let tops = &self.outline.tops;
        for top in tops {
            match top.node {
                Node::Numa(number) => dot.block(&format!("subgraph cluster_{number}"), |dot| {
                    dot.line(r##"graph [label="", style="filled,rounded", fillcolor="#f4f6f8", color="#9aa4af"]"##);
                    self.branch(dot, top);
                }),
                _ => self.branch(dot, top),
            }
        }
        if tops.len() > 1 {
            dot.node(
                &id(Node::Interconnect),
                &["CPU interconnect".into()],
                "shape=plain, style=\"\"",
            );
            tops.iter().for_each(|top| {
                dot.edge(&id(Node::Interconnect), &id(top.node), &[], "penwidth=2")
            });
        }
        for gpu in self.outline.unplaced() {
            dot.node(&key_of(gpu), &[gpu.to_string(), "not in sysfs".into()], GPU);
        }
    }

    fn branch(&self, dot: &mut Dot, branch: &Branch) {
        let (lines, style) = self.look(branch.node);
        dot.node(&id(branch.node), &lines, style);
        // NICs side by side are drawn as one, or 32 of them would push the GPUs off the screen.
        let nics_at = |below: &Branch| -> Vec<&Device> {
            self.outline
                .devices_at(below.node)
                .iter()
                .copied()
                .filter(|d| d.kind == DeviceKind::Nic)
                .collect()
        };
        let mut drawn = BTreeSet::new();
        for below in &branch.below {
            let link = link_label(below);
            if nics_at(below).is_empty() {
                self.branch(dot, below);
            } else if drawn.insert(link.clone()) {
                let alike = branch.below.iter().filter(|other| link_label(other) == link);
                dot.node(
                    &id(below.node),
                    &nic_label(&alike.flat_map(nics_at).collect::<Vec<_>>()),
                    NIC,
                );
            } else {
                continue;
            }
            dot.edge(&id(branch.node), &id(below.node), &link, "weight=8");
        }
    }

    fn look(&self, node: Node) -> (Vec<String>, &'static str) {
        let snapshot = self.outline.topology.snapshot;
        let address = short(&id(node));
        match (node, self.outline.devices_at(node)) {
            (Node::Numa(number), _) => {
                (vec![format!("NUMA node {number}"), cpu_label(cpus_of(snapshot, number))], CPU)
            }
            (Node::HostBridge(_), _) => (vec!["host bridge".into(), id(node)], HOST_BRIDGE),
            (Node::Endpoint(_), [gpu, ..]) if gpu.is_gpu() => {
                let model = gpu.description.clone().filter(|_| self.model.is_none());
                ([gpu.to_string(), address].into_iter().chain(model).collect(), GPU)
            }
            (Node::Endpoint(bus_id), []) => {
                (vec![tree::anonymous(&snapshot.pci[&bus_id]), address], OTHER)
            }
            (Node::Endpoint(_), disks) => {
                (disks.iter().filter_map(|disk| disk.description.clone()).collect(), DISK)
            }
            _ => (vec!["switch".into(), address], SWITCH),
        }
    }

    fn nvlinks(&self, dot: &mut Dot) {
        let bundles: Vec<(Node, Node, u32)> = self.outline.topology.all_bundles().collect();
        let fabrics: BTreeSet<Node> = bundles
            .iter()
            .map(|&(_, to, _)| to)
            .filter(|to| matches!(to, Node::Fabric(_)))
            .collect();
        for &fabric in &fabrics {
            let clique = match fabric {
                Node::Fabric(Some(clique)) if fabrics.len() > 1 => Some(format!("clique {clique}")),
                _ => None,
            };
            dot.node(
                &id(fabric),
                &Vec::from_iter(["NVSwitch fabric".into()].into_iter().chain(clique)),
                FABRIC,
            );
        }
        for (from, to, links) in bundles {
            let width = if links > 1 { 2.6 } else { 1.2 };
            dot.edge(
                &id(from),
                &id(to),
                &[format!("NV{links}")],
                &format!("{NVLINK}, penwidth={width}"),
            );
        }
    }
}

fn faults(dot: &mut Dot, failed: &[&Pair]) {
    let mut pairs: BTreeMap<(String, String), Verdict> = BTreeMap::new();
    for pair in failed {
        let (a, b) = (key_of(pair.from()), key_of(pair.to()));
        pairs.insert((a.clone().min(b.clone()), a.max(b)), pair.verdict());
    }
    for ((a, b), verdict) in pairs {
        dot.edge(&a, &b, &[verdict.to_string().to_uppercase()], FAULT);
    }
}

fn link_label(branch: &Branch) -> Vec<String> {
    let link = branch.hop.and_then(Hop::link).map(|link| format!(" {link}"));
    let via = match branch.via.len() {
        0 => None,
        1 => Some(" via a switch".into()),
        count => Some(format!(" via {count} switches")),
    };
    link.into_iter().chain(via).collect()
}

fn nic_label(nics: &[&Device]) -> Vec<String> {
    let numbers: IdSet = nics.iter().map(|nic| nic.number as u32).collect();
    let names = nics.iter().take(4).filter_map(|nic| nic.description.clone());
    [format!("NIC{numbers}")]
        .into_iter()
        .chain(names)
        .chain((nics.len() > 4).then(|| "...".into()))
        .collect()
}

fn cpu_label(cpus: &IdSet) -> String {
    format!("CPUs {}{}", cpus.first_ranges(4), if cpus.ranges().len() > 4 { ",..." } else { "" })
}

/// An address without its domain, where that is 0, as lspci prints it.
fn short(address: &str) -> String {
    address.strip_prefix("0000:").unwrap_or(address).into()
}
