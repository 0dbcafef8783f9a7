//! Small pieces of English that several reports share.

use std::fmt::Display;

use crate::snapshot::IdSet;

/// `1 pair`, `18 pairs`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `GPU0-3,6`.
pub(crate) fn gpus(numbers: impl IntoIterator<Item = usize>) -> String {
    format!("GPU{}", numbers.into_iter().map(|number| number as u32).collect::<IdSet>())
}

/// `a, b and c`.
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// `a, b and 5 more`, where there are more than `most`.
pub(crate) fn some(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => {}
        more => shown.push(format!("{more} more")),
    }
    list(shown)
}

pub(crate) fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// Says how many of a machine's ordered pairs are affected: `for 18 of 42 ordered GPU pairs`, `in
/// both directions`.
pub(crate) fn share_of_pairs(part: usize, all: usize) -> String {
    match (part, all) {
        (2, 2) => "in both directions".into(),
        (1, 2) => "in one direction".into(),
        _ if part == all => format!("for all {all} ordered GPU pairs"),
        _ => format!("for {part} of {all} ordered GPU pairs"),
    }
}

/// `64 KiB`, `256 MiB`, `8 GiB`.
pub(crate) fn bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(3);
    let number = (bytes as f64 / f64::from(1 << (10 * power)) * 10.0).round() / 10.0;
    format!("{number} {}", ["bytes", "KiB", "MiB", "GiB"][power as usize])
}
