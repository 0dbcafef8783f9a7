//! Reads the values of flags.

use std::time::Duration;

use crate::LiveTest;
use crate::snapshot::Capability;

pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let seconds = seconds.filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds, from 0.1 to 86400".into())
}

pub(super) fn buffer_size(text: &str) -> Result<u64, String> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit: Option<u64> = match unit.trim().to_ascii_uppercase().as_str() {
        "" | "B" => Some(1),
        "K" | "KB" | "KIB" => Some(1 << 10),
        "M" | "MB" | "MIB" => Some(1 << 20),
        "G" | "GB" | "GIB" => Some(1 << 30),
        _ => None,
    };
    let bytes = number.parse().ok().zip(unit).and_then(|(number, unit)| unit.checked_mul(number));
    let bytes = bytes
        .filter(|bytes| (LiveTest::SMALLEST_BUFFER..=LiveTest::LARGEST_BUFFER).contains(bytes));
    bytes.ok_or("give a size from 64K to 4G, such as 16M".into())
}

pub(super) fn capabilities(text: &str) -> Result<Vec<Capability>, String> {
    let capability = |letter: char| "rwnap".find(letter).map(|index| Capability::ALL[index]);
    let all: Option<Vec<Capability>> = text.chars().map(capability).collect();
    all.filter(|all| !all.is_empty()).ok_or("give r, w, n, a or p".into())
}
