//! What the picture shows: a tree of shapes, each with its text.

use std::collections::BTreeSet;

use crate::answers::drawing::{Drawing, Spot};
use crate::render::key_of;
use crate::render::names::{address, function_kind, id, name, ports_down, via_switches};
use crate::snapshot::IdSet;
use crate::topology::{Branch, Device, DeviceKind, Node, Outline};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Interconnect,
    Numa,
    HostBridge,
    Switch,
    Gpu,
    Nic,
    Disk,
    Other,
}

pub(super) struct Figure {
    pub(super) id: String,
    pub(super) shape: Shape,
    pub(super) lines: Vec<String>,
    /// The text on the link above this figure.
    pub(super) link: Vec<String>,
    /// The places on this figure that have a finding.
    pub(super) marked: Vec<Spot>,
    pub(super) below: Vec<Figure>,
}

/// The GPUs' model, if they all have the same. It is then shown once, not in every box.
pub(super) fn common_model<'a>(outline: &Outline<'a>) -> Option<&'a str> {
    let gpus = outline.topology.gpus();
    gpus[0].description().filter(|&model| gpus.iter().all(|gpu| gpu.description() == Some(model)))
}

impl Figure {
    /// The trees to draw side by side: the machine, and each GPU that has no place in it.
    pub(super) fn all(drawing: &Drawing<'_>) -> Vec<Self> {
        let outline = &drawing.outline;
        let with_models = common_model(outline).is_none();
        let mut trees: Vec<Self> =
            outline.tops.iter().map(|top| Self::new(drawing, top, with_models)).collect();
        if trees.len() > 1 {
            let lines = if outline.tops.iter().any(|top| top.after_gap) {
                vec!["CPUs".into(), "NUMA nodes unknown".into()]
            } else {
                vec![name(Node::Interconnect)]
            };
            let root = Self::leaf(id(Node::Interconnect), Shape::Interconnect, lines);
            trees = vec![Self { below: trees, ..root }];
        }
        let unplaced = |gpu: &Device| {
            Self::leaf(key_of(gpu), Shape::Gpu, vec![gpu.to_string(), "not in sysfs".into()])
        };
        trees.into_iter().chain(outline.unplaced().map(unplaced)).collect()
    }

    fn leaf(id: String, shape: Shape, lines: Vec<String>) -> Self {
        Self { id, shape, lines, link: Vec::new(), marked: Vec::new(), below: Vec::new() }
    }

    fn new(drawing: &Drawing<'_>, branch: &Branch<'_>, with_models: bool) -> Self {
        let outline = &drawing.outline;
        let nics_at = |below: &Branch<'_>| {
            outline.devices_at(below.node).iter().copied().filter(|d| d.kind == DeviceKind::Nic)
        };
        let mut drawn = BTreeSet::new();
        let below = branch.below.iter().filter_map(|below| {
            let figure = Self::new(drawing, below, with_models);
            if nics_at(below).next().is_none() {
                return Some(figure);
            }
            // NICs side by side are drawn as one, or 32 of them would push the GPUs off the screen.
            let key = |nic: &Branch<'_>| {
                (
                    link(drawing, nic),
                    drawing.marks(nic).iter().map(|mark| mark.1).collect::<Vec<_>>(),
                )
            };
            let alike = branch.below.iter().filter(|other| key(other) == key(below));
            let nics: Vec<&Device> = alike.flat_map(nics_at).collect();
            let mut lines = nic_lines(&nics);
            lines.extend(ports_down(outline.topology, &nics));
            drawn.insert(key(below)).then_some(Self { shape: Shape::Nic, lines, ..figure })
        });
        let (shape, mut lines) = look(outline, branch.node, with_models);
        let (mut link, mut marked) = (link(drawing, branch), Vec::new());
        for (spot, code, _) in drawing.marks(branch) {
            let words = if spot == Spot::Link { &mut link } else { &mut lines };
            words.push(code.name().into());
            marked.push(spot);
        }
        Self { id: id(branch.node), shape, lines, link, marked, below: below.collect() }
    }
}

fn look(outline: &Outline<'_>, node: Node, with_models: bool) -> (Shape, Vec<String>) {
    let (part, whole) = (outline.topology.part(node), address(node));
    // Like lspci, leave out the PCI domain if it is 0.
    let short = whole.as_ref().map(|whole| whole.strip_prefix("0000:").unwrap_or(whole).to_owned());
    let (shape, lines) = match (node, outline.devices_at(node)) {
        (Node::Numa(_), _) => {
            let cpus = part.and_then(|part| part.cpus.as_ref()).map(|cpus| {
                let more = if cpus.ranges().len() > 4 { ",..." } else { "" };
                format!("CPUs {}{more}", cpus.first_ranges(4))
            });
            (Shape::Numa, [Some(name(node)), cpus, None])
        }
        (Node::HostBridge(_), _) if part.is_some_and(|part| part.merged) => {
            (Shape::HostBridge, [Some("one or more".into()), Some("host bridges".into()), None])
        }
        (Node::HostBridge(_), _) => (Shape::HostBridge, [Some("host bridge".into()), whole, None]),
        (Node::Endpoint(_), [gpu, ..]) if gpu.is_gpu() => {
            let model = if with_models { gpu.description.clone() } else { None };
            (Shape::Gpu, [Some(gpu.to_string()), short, model])
        }
        (Node::Endpoint(_), []) => {
            (Shape::Other, [part.and_then(|part| part.function).map(function_kind), short, None])
        }
        (Node::Endpoint(_), disks) => return (Shape::Disk, names(disks)),
        _ => (Shape::Switch, [Some("switch".into()), short, None]),
    };
    (shape, lines.into_iter().flatten().collect())
}

fn link(drawing: &Drawing<'_>, branch: &Branch<'_>) -> Vec<String> {
    let gap = (branch.after_gap && branch.hop.is_some()).then(|| "route unknown".to_owned());
    let speed = drawing.link(branch);
    [gap, via_switches(branch.via.len()), speed].into_iter().flatten().collect()
}

fn nic_lines(nics: &[&Device]) -> Vec<String> {
    let numbers: IdSet = nics.iter().map(|nic| nic.number as u32).collect();
    [format!("NIC{numbers}")].into_iter().chain(names(nics)).collect()
}

/// The names of some devices, in at most two lines.
fn names(devices: &[&Device]) -> Vec<String> {
    let mut names: Vec<String> =
        devices.iter().filter_map(|device| device.description.clone()).collect();
    if names.len() > 2 {
        names = vec![names[0].clone(), format!("and {} more", names.len() - 1)];
    }
    names
}
