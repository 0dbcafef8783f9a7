//! What becomes of a job's pairs, in sum.

use std::collections::BTreeMap;

use super::Transport;
use crate::util::words;

/// How many ordered pairs there are, and what becomes of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) pairs: usize,
    pub(crate) transports: BTreeMap<Transport, usize>,
    pub(crate) may_use_network: usize,
    /// If not, the paths are those of PCIe.
    pub(crate) knows_nvlink: bool,
}

impl Totals {
    /// One sentence on what NCCL will do.
    pub(crate) fn summary(&self) -> String {
        let (all, mut counts) = (self.pairs, self.transports.clone());
        if all == 0 {
            return "With one GPU, NCCL has no pair to connect on this machine.".into();
        }
        if let Some(stopping) = counts.get(&Transport::Stops) {
            return format!(
                "NCCL will refuse to start: NVML denies peer access to {stopping} of the {all} ordered \
             GPU pairs, though they have NVLink."
            );
        }
        let unknown = counts.remove(&Transport::Unknown);
        let mut uses = Vec::new();
        for (transport, count) in counts {
            let share = match uses.len() {
                0 if count == all => format!("all {all} ordered GPU pairs"),
                0 => format!("{count} of the {all} ordered GPU pairs"),
                _ => count.to_string(),
            };
            uses.push(format!("{} for {share}", transport.in_words()));
        }
        if uses.is_empty() {
            return "What NCCL will do cannot be told from this source.".into();
        }
        let subject = if self.knows_nvlink { "NCCL" } else { "Going by PCIe alone, NCCL" };
        let mut text = format!("{subject} will use {}", words::list(uses));
        if let Some(count) = unknown {
            text += &format!("; for {count} that cannot be told");
        }
        if self.may_use_network > 0 {
            text += &format!("; for {} of them it may prefer the network", self.may_use_network);
        }
        text + "."
    }
}
