//! The machine's shape: a tree for a terminal, a picture, or lists of nodes and edges.

use serde_json::{Map, Value, json};

use super::names::{function_kind, id};
use super::page::kind;
use super::{Export, Format, Page, graph, rounded, tree};
use crate::answers::check::Pair;
use crate::answers::drawing::Drawing;
use crate::topology::{Branch, DeviceKind, Hop, Node, Outline};
use crate::util::json::Object;

impl Export for Drawing<'_> {
    fn page(&self) -> Page {
        tree::page(self)
    }

    fn json(&self) -> Object {
        json(&self.outline, &self.failed_pairs())
    }

    fn special(&self, format: Format) -> Result<String, String> {
        match format {
            Format::Dot => Ok(graph::dot_of(self)),
            _ => Err(format.lacking()),
        }
    }
}

fn json(outline: &Outline<'_>, faults: &[&Pair]) -> Object {
    let mut graph = Lists { outline, nodes: Map::new(), edges: Vec::new() };
    graph.node(Node::Interconnect);
    for top in &outline.tops {
        graph.branch(Node::Interconnect, top);
    }
    for (a, b, links) in outline.topology.bundles() {
        graph.node(a);
        graph.node(b);
        graph.edges.push(json!({ "from": id(a), "to": id(b), "kind": "nvlink", "links": links }));
    }
    let faults = faults.iter().map(|pair| {
        let (from, to) = pair.ids();
        json!({ "from": from, "to": to, "verdict": pair.verdict().to_string() })
    });
    Object::default()
        .with("nodes", graph.nodes)
        .with("edges", graph.edges)
        .with_list("faults", faults)
}

struct Lists<'a> {
    outline: &'a Outline<'a>,
    nodes: Map<String, Value>,
    edges: Vec<Value>,
}

impl Lists<'_> {
    fn branch(&mut self, above: Node, branch: &Branch<'_>) {
        self.node(branch.node);
        let (from, to) = (id(above), id(branch.node));
        self.edges.push(match branch.hop {
            None => json!({ "from": from, "to": to, "kind": "cpu" }),
            Some(hop) => json!({
                "from": from,
                "to": to,
                "kind": "pcie",
                "link": hop.link(),
                "nominal_gb_per_s": rounded(Hop::gb_per_s(hop)),
                "via": branch.via,
            }),
        });
        branch.below.iter().for_each(|below| self.branch(branch.node, below));
    }

    fn node(&mut self, node: Node) {
        let part = self.outline.topology.part(node);
        let value = match (node, self.outline.devices_at(node)) {
            (Node::Numa(_), _) => {
                json!({ "kind": kind(node), "cpus": part.and_then(|part| part.cpus.as_ref()) })
            }
            (_, [device, ..]) => {
                let kind = match device.kind {
                    DeviceKind::Gpu => "gpu",
                    DeviceKind::Nic => "nic",
                    DeviceKind::Disk => "disk",
                };
                json!({ "kind": kind, "name": device.to_string(), "description": device.description })
            }
            (Node::Endpoint(_), []) => {
                json!({ "kind": kind(node), "description": part.and_then(|part| part.function).map(function_kind) })
            }
            _ => json!({ "kind": kind(node) }),
        };
        self.nodes.insert(id(node), value);
    }
}
