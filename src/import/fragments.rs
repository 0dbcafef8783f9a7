//! Finds lines that show a problem, but lack the context that says which device has it.
//!
//! People often paste only the output of `grep`. No reader can use that, but ignoring it would
//! report a machine as healthy although the text shows a fault.

use super::{ParseError, smi};
use crate::snapshot::logs::kernel;
use crate::snapshot::{Gpu, Snapshot, Source};

/// The fragments in a text, except those that the readers already understood in `parts`.
pub(super) fn find(text: &str, parts: &[Snapshot]) -> Vec<ParseError> {
    let mut functions = parts.iter().flat_map(|part| part.pci.values());
    let has_acs = functions.any(|function| function.acs.known().is_some());
    let has_query = parts.iter().any(|part| part.origin.sources.items() == [Source::SmiQuery]);
    let has_lost_gpu = parts.iter().any(|part| part.gpus.items().iter().any(Gpu::is_lost));

    let mut fragments = Vec::new();
    if !has_acs && let Some(start) = redirection(text) {
        let cause = "lspci shows ACS redirection, but the text is too incomplete to identify the \
            ports; provide the full output of `sudo lspci -vvv`";
        fragments.push(ParseError::at(text, start, cause));
    }
    if !has_query && let Some(start) = troubled_fabric(text) {
        let cause = "the NVLink fabric of a GPU is not ready or not healthy, but the text does \
            not say which GPU; provide the full output of `nvidia-smi -q`";
        fragments.push(ParseError::at(text, start, cause));
    }
    if !has_lost_gpu && let Some(start) = lost_gpu(text) {
        let cause = "nvidia-smi reports a lost GPU, but the GPU's PCI address cannot be read; \
            provide the message exactly as it was printed";
        fragments.push(ParseError::at(text, start, cause));
    }
    let has_table = parts.iter().any(|part| part.origin.has(Source::SmiTable));
    if !has_table && let Some((start, _)) = after(text, "ERR!").next() {
        let cause = "nvidia-smi shows ERR! for a GPU, but the text does not say which GPU; \
            provide the whole table";
        fragments.extend(
            text.lines().any(smi::table::is_row).then(|| ParseError::at(text, start, cause)),
        );
    }
    if let Some(start) = unread_xid(text) {
        let cause = "the kernel has logged an Xid (a GPU error), but its GPU or its number cannot \
            be read; provide the log line exactly as it was logged";
        fragments.push(ParseError::at(text, start, cause));
    }
    fragments
}

/// Each occurrence of `mark`, with the few lines that follow it.
fn after<'a>(text: &'a str, mark: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
    /// The group `Fabric` is the longest, at about 900 bytes.
    const REACH: usize = 1200;
    memchr::memmem::find_iter(text.as_bytes(), mark).map(move |start| {
        let rest = &text[start + mark.len()..];
        let end = (0..=REACH.min(rest.len())).rfind(|&end| rest.is_char_boundary(end));
        (start, &rest[..end.unwrap_or(0)])
    })
}

fn redirection(text: &str) -> Option<usize> {
    let redirects = |line: &str| line.contains("ReqRedir+") || line.contains("CmpltRedir+");
    let (start, _) =
        after(text, "ACSCtl:").find(|(_, rest)| rest.lines().take(1).any(redirects))?;
    Some(start)
}

fn troubled_fabric(text: &str) -> Option<usize> {
    let is_trouble = |line: &str| {
        let Some((key, value)) = line.split_once(" : ") else { return false };
        match (key.split_whitespace().last(), value.trim()) {
            (Some("State"), "Not Started" | "In Progress") => true,
            (Some("Status"), words) => smi::errors::named_in(words).is_some(),
            (Some("Summary"), "Unhealthy" | "Limited Capacity") => true,
            _ => false,
        }
    };
    let is_troubled = |group: &str| {
        let mut lines = group.lines().take(16);
        lines.next().is_some_and(|end| end.trim().is_empty()) && lines.any(is_trouble)
    };
    after(text, "Fabric").find(|(_, group)| is_troubled(group)).map(|(start, _)| start)
}

/// The message may have been wrapped, so its next line counts too.
fn lost_gpu(text: &str) -> Option<usize> {
    let is_loss = |line: &str| line.contains(": GPU is lost") || line.contains(": Unknown Error");
    let (start, _) =
        after(text, smi::errors::NO_HANDLE).find(|(_, rest)| rest.lines().take(2).any(is_loss))?;
    Some(start)
}

fn unread_xid(text: &str) -> Option<usize> {
    let is_unread = |(_, rest): &(usize, &str)| {
        let message = format!("Xid ({rest}");
        let mut lines = message.lines();
        let line = kernel::unfolded(lines.next().unwrap_or_default(), lines.next());
        kernel::xid(&line).is_none()
    };
    after(text, "NVRM: Xid (").find(is_unread).map(|(start, _)| start)
}
