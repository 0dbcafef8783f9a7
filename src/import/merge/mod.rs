//! Merges several sources into one machine.
//!
//! The most informative source comes first, and each later one fills in what is still unknown.
//! Contradictions are recorded in the snapshot's doubts.

mod facts;
mod far_ends;
mod identity;
mod trees;

use crate::import::parts;
use crate::snapshot::{Origin, Snapshot, Source};

/// Returns `None` if there are no parts.
pub(super) fn merge(mut parts: Vec<Snapshot>) -> Option<Snapshot> {
    // An invalid part is returned unmerged, so that the caller reports what is wrong with it.
    if let Some(invalid) = parts.iter().position(|part| parts.len() > 1 && part.validate().is_err())
    {
        return Some(parts.swap_remove(invalid));
    }
    // Ties are broken by content, so that the result does not depend on the order of the arguments.
    let sort_key = |part: &Snapshot| {
        (precedence(source(part)), trees::open_pairs(part), part.origin.order_assumed)
    };
    parts.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)).then_with(|| a.to_json().cmp(&b.to_json())));
    let mut parts = parts.into_iter();
    let mut machine = parts.next()?;
    far_ends::resolve(&mut machine, None);

    let mut originals = Vec::new();
    for mut part in parts {
        if let Err(doubt) = identity::align(&mut part, &machine) {
            facts::add(&mut machine, without_devices(part).doubting(doubt));
            continue;
        }
        far_ends::resolve(&mut part, Some(&machine));
        if part.validate().is_ok() {
            originals.push(part.clone());
        }
        if trees::has_coarse_tree(&part) && trees::has_tree(&machine) {
            trees::drop_tree(&mut part, &mut machine);
        }

        let doubt = trees::other_gpus(&part, &machine);
        machine.origin.doubts.extend(doubt);
        facts::add(&mut machine, part);
        parts::place_host_bridges(&mut machine);
    }
    if machine.validate().is_ok() {
        let doubts: Vec<String> =
            originals.iter().filter_map(|part| trees::contradiction(part, &machine)).collect();
        machine.origin.doubts.extend(doubts);
    }
    Some(machine)
}

/// What a part was read from.
fn source(part: &Snapshot) -> Source {
    part.origin.sources.items().first().copied().unwrap_or(Source::Sysfs)
}

/// The sort key of a source. Sources of the same kind have the same key.
fn precedence(source: Source) -> Source {
    match source {
        Source::Sysroot | Source::Drivers => Source::Sysfs,
        _ if source.runs_on_cuda() => Source::Nvbandwidth,
        _ => source,
    }
}

/// What is kept of a part whose devices cannot be matched: its doubts, warnings and runs, and its
/// matrix as text.
fn without_devices(part: Snapshot) -> Snapshot {
    let Snapshot {
        origin: Origin { doubts, mut fragments, .. },
        mut paste,
        warnings,
        results,
        runs,
        ..
    } = part;
    let failed = results.iter().find(|record| record.outcome.failed());
    fragments.extend(failed.map(|record| {
        format!(
            "{} found wrong data, but its GPUs cannot be matched to those of the other sources",
            record.program
        )
    }));
    for row in paste.known_mut().into_iter().flat_map(|paste| &mut paste.matrix.rows) {
        row.function = None;
    }
    Snapshot {
        paste,
        runs,
        warnings,
        ..Snapshot::blank(Origin { doubts, fragments, ..Origin::default() })
    }
}
