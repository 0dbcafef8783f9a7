//! Draws the machine in DOT: the PCIe tree above the row of devices, and their links below it.

use std::collections::{BTreeMap, BTreeSet};

use super::figure::{self, Figure, Shape};
use super::layout::{self, LEVEL, LINK_TEXT_SIZE, Placed, Point, TEXT_SIZE};
use super::syntax::Dot;
use crate::answers::check::{Pair, Verdict, describe_pairs};
use crate::answers::drawing::{Drawing, Spot};
use crate::render::key_of;
use crate::render::names::id;
use crate::topology::{Node, Outline};

const CLUSTER: &str = r##"style="filled,rounded", fillcolor="#f4f6f8", color="#9aa4af""##;
const FABRIC: &str = r##"shape=component, fontsize=14, fillcolor="#8fd06f""##;
const NVLINK: &str = r##"color="#3c8a1e", fontcolor="#1f5c0a", fontsize=10"##;
const SINGLE_NVLINK: &str = r##"color="#2f6fb5", fontcolor="#1d4f87", fontsize=10"##;
const FAULT: &str =
    r##"color="#c81e1e", fontcolor="#c81e1e", fontsize=10, style=dashed, penwidth=2"##;

/// The style of a part that has a finding. It is written after the part's own style, and so
/// overrides it.
const MARKED: &str = r##"color="#c81e1e", fontcolor="#c81e1e", penwidth=2.6"##;

/// The maximum number of failed ordered pairs that are drawn as arcs. If more failed, the caption
/// lists them instead.
const MOST_FAULT_ARCS: usize = 6;

/// How far the cluster around a NUMA node reaches below the row of devices.
const FLOOR: f64 = -34.0;

fn style(shape: Shape) -> &'static str {
    match shape {
        Shape::Interconnect => r##"shape=box, color="#ffffff", fillcolor="#ffffff""##,
        Shape::Numa => r##"shape=box, style="filled,rounded", fillcolor="#ffffff""##,
        Shape::HostBridge => r##"shape=box3d, fillcolor="#dfe3e8""##,
        Shape::Switch => r##"shape=octagon, fillcolor="#cfe2f7""##,
        Shape::Gpu => r##"shape=box, penwidth=1.6, fillcolor="#c8e9b5""##,
        Shape::Nic => r##"shape=ellipse, fillcolor="#ffe0a8""##,
        Shape::Disk => r##"shape=cylinder, fillcolor="#ece4f5""##,
        Shape::Other => r##"shape=note, fillcolor="#ffffff""##,
    }
}

pub(crate) fn dot_of(drawing: &Drawing<'_>) -> String {
    let (outline, topology) = (&drawing.outline, drawing.outline.topology);
    let mut failed = drawing.failed_pairs();
    let mut many_failed = None;
    if failed.len() > MOST_FAULT_ARCS {
        let pairs = describe_pairs(failed.iter().copied());
        many_failed =
            Some(format!("The live test failed for {} ordered pairs: {pairs}.", failed.len()));
        failed.clear();
    }
    let figures = Figure::all(drawing);
    let trees = layout::place(&figures);
    let model =
        figure::common_model(outline).map(|model| format!("{} x {model}", topology.gpus().len()));
    let unknown = (!topology.knows_nvlink()).then(|| "The NVLink connections are unknown.".into());
    let caption: Vec<String> =
        [model, many_failed, unknown, drawing.provenance.clone()].into_iter().flatten().collect();

    let mut dot = Dot::default();
    dot.block("graph topo", |dot| {
        // nop2 keeps the positions that are given. Edges run from centre to centre, under the
        // shapes.
        dot.line("graph [layout=nop2, outputorder=edgesfirst, pad=0.2]");
        dot.line(&format!(
            "node [fontname=Helvetica, fontsize={TEXT_SIZE}, style=filled, fixedsize=shape]"
        ));
        dot.line(&format!(
            "edge [fontname=Helvetica, fontsize={LINK_TEXT_SIZE}, color=\"#59636e\"]"
        ));
        let mut canvas = Canvas { dot, columns: BTreeMap::new(), with_links_down: BTreeSet::new() };
        if let Some(Placed { centre: Point(x, y), .. }) = trees.first()
            && !caption.is_empty()
        {
            let at = point(Point(*x, y + 40.0 + 8.0 * caption.len() as f64));
            canvas.dot.node(
                "caption",
                &caption,
                &format!("shape=plain, style=\"\", fixedsize=false, fontsize=13, pos=\"{at}\""),
            );
        }
        trees.iter().for_each(|tree| canvas.tree(tree));
        let lowest = canvas.arcs(outline, &failed);
        canvas.fabrics(outline, lowest);
    });
    dot.finish()
}

struct Canvas<'a> {
    dot: &'a mut Dot,
    /// The x coordinate of each shape.
    columns: BTreeMap<String, f64>,
    /// The GPUs that have NVLinks down.
    with_links_down: BTreeSet<String>,
}

impl Canvas<'_> {
    fn tree(&mut self, placed: &Placed<'_>) {
        if placed.figure.shape != Shape::Numa {
            return self.branch(placed);
        }
        let ((left, right), top) = (placed.extent, placed.centre.1 + 26.0);
        let (columns, with_links_down) = (&mut self.columns, &mut self.with_links_down);
        self.dot.block(&format!("subgraph cluster_{}", placed.figure.id), |dot| {
            let corners = [Point(left + 6.0, FLOOR), Point(right - 6.0, top)].map(point).join(",");
            dot.line(&format!("graph [{CLUSTER}, bb=\"{corners}\"]"));
            let mut inside =
                Canvas { dot, columns: BTreeMap::new(), with_links_down: BTreeSet::new() };
            inside.branch(placed);
            columns.extend(inside.columns);
            with_links_down.extend(inside.with_links_down);
        });
    }

    fn branch(&mut self, placed: &Placed<'_>) {
        let Placed { figure, centre, .. } = *placed;
        if figure.marked.contains(&Spot::NvLinks) {
            self.with_links_down.insert(figure.id.clone());
        }
        let is_marked = figure.marked.iter().any(|&spot| spot != Spot::Link);
        self.shape(
            &figure.id,
            &figure.lines,
            &marked(style(figure.shape), is_marked),
            centre,
            layout::size(figure),
        );
        for below in &placed.below {
            self.tree(below);
            let (Point(x, y), lines) = (below.centre, &below.figure.link);
            let elbow = centre.1 - LEVEL * 0.36;
            let path = straight(&[centre, Point(centre.0, elbow), Point(x, elbow), below.centre]);
            let beside = x + 2.0 + layout::text_width(lines, LINK_TEXT_SIZE) / 2.0;
            let above = y + layout::size(below.figure).1 / 2.0 + 3.0 + 5.5 * lines.len() as f64;
            let width = if figure.shape == Shape::Interconnect { 2.5 } else { 1.0 };
            self.line(
                [&figure.id, &below.figure.id],
                lines,
                &marked(&format!("penwidth={width}"), below.figure.marked.contains(&Spot::Link)),
                &path,
                Point(beside, above),
            );
        }
    }

    /// Draws an arc for each pair with NVLinks or a fault. Returns how far down they reach.
    fn arcs(&mut self, outline: &Outline<'_>, failed: &[&Pair]) -> f64 {
        let mut arcs: BTreeMap<[String; 2], (Option<u32>, Option<Verdict>)> = BTreeMap::new();
        let ordered = |a: String, b: String| if a < b { [a, b] } else { [b, a] };
        for (a, b, links) in
            outline.topology.bundles().filter(|(_, b, _)| !matches!(b, Node::Fabric(_)))
        {
            arcs.entry(ordered(id(a), id(b))).or_default().0 = Some(links);
        }
        for pair in failed {
            let worst =
                &mut arcs.entry(ordered(key_of(pair.from()), key_of(pair.to()))).or_default().1;
            *worst = Some(pair.verdict()).max(*worst);
        }

        let mut lowest = FLOOR;
        for ([a, b], (links, verdict)) in arcs {
            let (Some(&from), Some(&to)) = (self.columns.get(&a), self.columns.get(&b)) else {
                continue;
            };
            // A longer arc hangs lower, so that arcs nest and their labels do not collide.
            let depth = -10.0 - 1.3 * (to - from).abs().powf(0.85);
            let self_test = depth / 0.75;
            let path =
                [Point(from, 0.0), Point(from, self_test), Point(to, self_test), Point(to, 0.0)];
            let words = links
                .map(|links| format!("NV{links}"))
                .into_iter()
                .chain(verdict.map(|v| v.to_string().to_uppercase()));
            let has_links_down =
                self.with_links_down.contains(&a) && self.with_links_down.contains(&b);
            let style = match verdict {
                Some(_) => FAULT.into(),
                None => marked(&nvlink_style(links.unwrap_or(1)), has_links_down),
            };
            self.line(
                [&a, &b],
                &[itertools::join(words, " ")],
                &style,
                &path,
                Point(from.midpoint(to), depth + 9.0),
            );
            lowest = lowest.min(depth);
        }
        lowest
    }

    /// Draws each clique's switches as a bar under its GPUs.
    fn fabrics(&mut self, outline: &Outline<'_>, lowest: f64) {
        let mut fabrics: BTreeMap<Option<u32>, Vec<(String, f64, u32)>> = BTreeMap::new();
        for (gpu, end, links) in outline.topology.bundles() {
            if let (Node::Fabric(clique), Some(&x)) = (end, self.columns.get(&id(gpu))) {
                fabrics.entry(clique).or_default().push((id(gpu), x, links));
            }
        }
        for (row, (&clique, gpus)) in (1..).zip(&fabrics) {
            let (key, y) = (id(Node::Fabric(clique)), lowest - 42.0 * f64::from(row));
            let columns = || gpus.iter().map(|&(_, x, _)| x);
            let (left, right) =
                (columns().fold(f64::MAX, f64::min), columns().fold(f64::MIN, f64::max));
            let lines = match clique {
                Some(clique) if fabrics.len() > 1 => [format!("NVSwitch fabric, clique {clique}")],
                _ => ["NVSwitch fabric".into()],
            };
            let width = (right - left + 60.0).max(layout::text_width(&lines, 14.0) + 20.0);
            self.shape(&key, &lines, FABRIC, Point(left.midpoint(right), y), (width, 30.0));
            for &(ref gpu, x, links) in gpus {
                let path = straight(&[Point(x, 0.0), Point(x, y)]);
                self.line(
                    [gpu, &key],
                    &[format!("NV{links}")],
                    &marked(&nvlink_style(links), self.with_links_down.contains(gpu)),
                    &path,
                    Point(x + 18.0, y + 25.0),
                );
            }
        }
    }

    fn shape(
        &mut self,
        id: &str,
        lines: &[String],
        style: &str,
        centre: Point,
        (width, height): (f64, f64),
    ) {
        self.columns.insert(id.into(), centre.0);
        let size = format!("width={:.2}, height={:.2}", width / 72.0, height / 72.0);
        self.dot.node(id, lines, &format!("{style}, pos=\"{}\", {size}", point(centre)));
    }

    fn line(
        &mut self,
        ends: [&str; 2],
        lines: &[String],
        style: &str,
        path: &[Point],
        label_at: Point,
    ) {
        let path = itertools::join(path.iter().copied().map(point), " ");
        self.dot.edge(ends, lines, &format!("{style}, pos=\"{path}\", lp=\"{}\"", point(label_at)));
    }
}

fn marked(style: &str, is_marked: bool) -> String {
    if is_marked { format!("{style}, {MARKED}") } else { style.into() }
}

fn nvlink_style(links: u32) -> String {
    if links > 1 {
        format!("{NVLINK}, penwidth=2.8")
    } else {
        format!("{SINGLE_NVLINK}, penwidth=1.2")
    }
}

/// The control points of a spline that runs straight from corner to corner.
fn straight(corners: &[Point]) -> Vec<Point> {
    let legs = corners.windows(2).flat_map(|leg| [leg[0], leg[1], leg[1]]);
    corners[..1].iter().copied().chain(legs).collect()
}

fn point(Point(x, y): Point) -> String {
    format!("{x:.0},{y:.0}")
}
