//! Reads the values of flags.

use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::LiveTest;
use crate::render::pages::Format;
use crate::snapshot::Capability;

/// The formats for people and programs. `REPORTS` adds JUnit for CI.
pub(super) const PAGES: &[Format] = &[Format::Table, Format::Markdown, Format::Json];
pub(super) const REPORTS: &[Format] =
    &[Format::Table, Format::Markdown, Format::Json, Format::Junit];

/// A parser that accepts only the formats that a command offers.
pub(super) fn format(offered: &[Format]) -> impl TypedValueParser<Value = Format> + use<> {
    let names = offered.iter().filter_map(Format::to_possible_value);
    PossibleValuesParser::new(names).try_map(|name| Format::from_str(&name, false))
}

pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let seconds = seconds.filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds, from 0.1 to 86400".into())
}

pub(super) fn buffer_size(text: &str) -> Result<u64, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    let bytes = bytes
        .filter(|bytes| (LiveTest::SMALLEST_BUFFER..=LiveTest::LARGEST_BUFFER).contains(bytes));
    bytes.ok_or("give a size from 64K to 4G, such as 16M".into())
}

pub(super) fn capability(text: &str) -> Result<Capability, String> {
    Capability::named_by(text)
        .ok_or("give r (read), w (write), n (NVLink), a (atomics) or p (PCIe)".into())
}
