//! What sets the failed pairs apart from those that work.

use super::rules::Case;
use super::{Pair, Verdict};
use crate::topology::{Label, Node};

/// The kinds of route that fail together, and how to say so.
type Kind = (fn(Label) -> bool, &'static str);
const KINDS: [Kind; 4] = [
    (Label::is_switched, "meet at a PCIe switch (PIX, PXB), below the CPU"),
    (|label| label == Label::Sys, "cross between NUMA nodes (SYS)"),
    (|label| label <= Label::Phb, "go through the CPU (PHB, NODE, SYS)"),
    (Label::is_nvlink, "use NVLink"),
];

/// A sentence, if one thing tells the two apart exactly.
pub(super) fn of_failures(case: &Case<'_>, tested: &[&Pair]) -> Option<String> {
    let first = tested.iter().find(|pair| pair.verdict().is_fault())?;
    let working = tested.iter().filter(|pair| pair.verdict() == Verdict::Ok).count();
    if working == 0 {
        return Some("Every pair that was tested fails.".into());
    }
    let shared = shared_by_failures(case, tested, first)?;
    let others = if working == 1 { "one works".into() } else { format!("{working} work") };
    Some(format!("The failing pairs are exactly those that {shared}; the other {others}."))
}

fn shared_by_failures(case: &Case<'_>, tested: &[&Pair], first: &Pair) -> Option<String> {
    let exactly = |shares: &dyn Fn(&Pair) -> bool| {
        tested.iter().all(|pair| shares(pair) == pair.verdict().is_fault())
    };
    for (is_of_kind, words) in KINDS {
        if exactly(&|pair| pair.label().is_some_and(is_of_kind)) {
            return Some(words.into());
        }
    }
    let (from, to) = (first.from(), first.to());
    for gpu in [from, to] {
        if exactly(&|pair| pair.from() == gpu || pair.to() == gpu) {
            return Some(format!("involve {gpu}"));
        }
    }
    if exactly(&|pair| pair.from() == from) {
        return Some(format!("{from} starts"));
    }
    if exactly(&|pair| pair.to() == to) {
        return Some(format!("reach into {to}"));
    }
    for node in nodes_on_route(case, first) {
        if let Node::Switch(id) = node
            && exactly(&|pair| nodes_on_route(case, pair).contains(&node))
        {
            return Some(format!("pass through the switch at {id}"));
        }
    }
    None
}

fn nodes_on_route(case: &Case<'_>, pair: &Pair) -> Vec<Node> {
    match case.topology.route(pair.from(), pair.to()) {
        Some(route) if !pair.is_nvlink() => {
            route.steps().into_iter().map(|(_, node)| node).collect()
        }
        _ => Vec::new(),
    }
}
