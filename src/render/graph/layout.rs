//! Gives each shape its place, in points, with y upwards.
//!
//! Graphviz's own layouts tangle the links between GPUs with the tree. Here all devices are in one
//! row at y = 0 and the tree is above them, so the space below is free for those links.

use unicode_width::UnicodeWidthStr;

use super::figure::{Figure, Shape};
use super::syntax::shown;

pub(super) const TEXT_SIZE: f64 = 11.0;
pub(super) const LINK_TEXT_SIZE: f64 = 9.0;
/// The vertical distance between two levels of the tree.
pub(super) const LEVEL: f64 = 84.0;
const GAP: f64 = 10.0;

#[derive(Clone, Copy)]
pub(super) struct Point(pub(super) f64, pub(super) f64);

/// A figure, and where it is.
pub(super) struct Placed<'a> {
    pub(super) figure: &'a Figure,
    pub(super) centre: Point,
    /// The left and right edges of the figure, including everything below it.
    pub(super) extent: (f64, f64),
    pub(super) below: Vec<Placed<'a>>,
}

pub(super) fn place(trees: &[Figure]) -> Vec<Placed<'_>> {
    in_a_row(trees, 0.0, trees.iter().map(height).max().unwrap_or(0))
}

fn in_a_row(figures: &[Figure], mut left: f64, level: u32) -> Vec<Placed<'_>> {
    let mut row = Vec::new();
    for figure in figures {
        let (span, inner) = (span(figure), figure.below.iter().map(span).sum::<f64>());
        let below = in_a_row(&figure.below, left + (span - inner) / 2.0, level.saturating_sub(1));
        let centre = match &below[..] {
            [] => Point(left + span / 2.0, 0.0),
            [only] => Point(only.centre.0, f64::from(level) * LEVEL),
            [first, .., last] => {
                Point(first.centre.0.midpoint(last.centre.0), f64::from(level) * LEVEL)
            }
        };
        row.push(Placed { figure, centre, extent: (left, left + span), below });
        left += span;
    }
    row
}

fn height(figure: &Figure) -> u32 {
    figure.below.iter().map(|below| height(below) + 1).max().unwrap_or(0)
}

/// The width that a figure needs, with all that is below it.
fn span(figure: &Figure) -> f64 {
    let own = size(figure).0.max(text_width(&figure.link, LINK_TEXT_SIZE)) + GAP;
    let frame = if figure.shape == Shape::Numa { 6.0 * GAP } else { 0.0 };
    own.max(figure.below.iter().map(span).sum()) + frame
}

/// The width and height of a figure's own shape.
pub(super) fn size(figure: &Figure) -> (f64, f64) {
    let (wider, padding, taller) = match figure.shape {
        Shape::Nic | Shape::Switch => (1.15, 8.0, 12.0),
        Shape::HostBridge | Shape::Disk => (1.0, 10.0, 12.0),
        Shape::Numa => (1.0, 24.0, 8.0),
        _ => (1.0, 8.0, 8.0),
    };
    (
        text_width(&figure.lines, TEXT_SIZE) * wider + padding,
        figure.lines.len() as f64 * 13.0 + taller,
    )
}

/// Estimates the width of a text. The estimate is large enough for the widest of the usual fonts.
pub(super) fn text_width(lines: &[String], size: f64) -> f64 {
    let columns = lines.iter().map(|line| shown(line).width()).max();
    columns.unwrap_or(0) as f64 * size * 0.62
}
