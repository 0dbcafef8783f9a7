//! Reads the output of `collect_env`, which accompanies the matrix in bug reports to vLLM and
//! PyTorch.

use itertools::Itertools;

use super::parts::{self, after, mentions};
use super::{build, program_log};
use crate::snapshot::logs::nccl::release;
use crate::snapshot::{Cpu, Fact, Gpu, Snapshot, Source};

const MODELS: &str = "GPU models and configuration";
const DRIVER: &str = "Nvidia driver version";

pub(super) fn read(text: &str) -> Option<Snapshot> {
    let mut snapshot = build::blank(Source::Environment);
    let vendor =
        value(text, "Vendor ID").filter(|name| matches!(*name, "GenuineIntel" | "AuthenticAMD"));
    let start = mentions(text, MODELS).next();
    if start.is_none() && vendor.is_none() {
        return None;
    }
    let number = |key: &str| {
        Fact::if_stated(vendor.and(value(text, key)).and_then(|number| number.parse().ok()))
    };
    snapshot.host.cpu = Cpu {
        architecture: Fact::if_stated(value(text, "Architecture").and_then(build::architecture)),
        vendor: Fact::if_stated(vendor.map(String::from)),
        family: number("CPU family"),
        model: number("Model"),
    };
    snapshot.host.virtual_machine = Fact::if_stated(value(text, "Hypervisor vendor").map(|_| true));
    let Some(start) = start else { return Some(snapshot) };

    let report = &text[start..];
    snapshot.host.driver = Fact::if_stated(value(report, DRIVER).and_then(release));
    // If the line after the list of GPUs is missing, the list may be cut off.
    if let Some(end) = mentions(report, DRIVER).next() {
        let gpus = after(&report[..end], "GPU ")
            .filter_map(gpu)
            .unique_by(|gpu| gpu.number.get())
            .collect_vec();
        snapshot.gpus = Fact::if_stated((!gpus.is_empty()).then_some(gpus));
    }
    let package = ["nvidia-nccl-cu11", "nvidia-nccl-cu12", "nvidia-nccl-cu13"]
        .map(|name| after(report, name).next());
    let releases = package
        .into_iter()
        .flatten()
        .filter_map(|rest| release(rest.trim_start_matches(['=', ' '])));
    snapshot.nccl.version = Fact::if_stated(releases.dedup().exactly_one().ok());
    program_log::set(&mut snapshot.nccl, variables(report).into_iter());
    Some(snapshot)
}

/// The first word of the value in the first line of `key: value`.
fn value<'a>(text: &'a str, key: &'a str) -> Option<&'a str> {
    after(text, key).find_map(|rest| rest.trim_start().strip_prefix(':')?.split_whitespace().next())
}

/// Parses `0: NVIDIA H100`.
fn gpu(rest: &str) -> Option<Gpu> {
    let (number, name) = rest.split_once(": ")?;
    Some(Gpu { name: Fact::Known(name.trim().into()), ..parts::numbered_gpu(number.parse().ok()?) })
}

/// The first block of assignments that includes a variable other than `NCCL_*`. A block with only
/// NCCL's variables is skipped, because the text around a report often lists settings that were
/// only tried.
fn variables(report: &str) -> Vec<(&str, &str)> {
    let lines = report.lines().filter_map(|line| line.split_whitespace().last());
    let assignments = lines.map(|word| word.trim_start_matches(['>', '+']).split_once('='));
    let is_variable = |(name, _): &(&str, &str)| {
        name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
    };
    let assignments = assignments.map(|one| one.filter(is_variable)).collect_vec();
    let mut blocks = assignments
        .split(Option::is_none)
        .map(|block| block.iter().flatten().copied().collect_vec());
    blocks
        .find(|block| block.iter().any(|(name, _)| !name.starts_with("NCCL_")))
        .unwrap_or_default()
}
