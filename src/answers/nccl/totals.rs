//! Counts how many of a job's pairs use each transport.

use std::collections::BTreeMap;

use super::Transport;
use crate::util::words;

/// How many ordered pairs there are, and which transports they use.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) pairs: usize,
    pub(crate) transports: BTreeMap<Transport, usize>,
    pub(crate) may_use_network: usize,
    /// How many of the pairs with peer access use it only to reach a third GPU between them.
    pub(crate) relayed: usize,
    /// Whether peer access is assumed for a pair, although no driver is known to allow it.
    pub(crate) assumes_access: bool,
    /// Whether the NVLinks are known. If not, the paths are those of PCIe.
    pub(crate) knows_nvlink: bool,
}

impl Totals {
    /// One sentence on what NCCL will do.
    pub(crate) fn summary(&self) -> String {
        let (all, mut counts) = (self.pairs, self.transports.clone());
        if all == 0 {
            return "There is no pair of GPUs for NCCL to connect.".into();
        }
        if let Some(&stopping) = counts.get(&Transport::Stops) {
            let share = words::share_of_pairs(stopping, all);
            return format!(
                "NCCL will refuse to start: NVML reports no peer access {share}, although NVLink \
                 connects the GPUs."
            );
        }
        if self.is_unknown() {
            return "This input does not have enough information to predict what NCCL will do."
                .into();
        }
        let unknown = counts.remove(&Transport::Unknown);
        let mut ways = Vec::new();
        for (transport, count) in counts {
            if transport == Transport::Peer {
                ways.push((transport.in_words(), count - self.relayed));
                ways.push(("NVLink through a third GPU", self.relayed));
            } else {
                ways.push((transport.in_words(), count));
            }
        }
        let mut uses = Vec::new();
        for (way, count) in ways.into_iter().filter(|&(_, count)| count > 0) {
            let share = if uses.is_empty() {
                words::share_of_pairs(count, all)
            } else {
                format!("for {count}")
            };
            uses.push(format!("{way} {share}"));
        }
        let subject = if self.knows_nvlink {
            "NCCL"
        } else {
            "Judging only by PCIe (NVLink is unknown), NCCL"
        };
        let mut text = format!("{subject} will use {}", words::list(uses));
        if let Some(count) = unknown {
            text += &format!("; for {count} more, its choice cannot be predicted");
        }
        if self.may_use_network > 0 {
            text += &format!(
                "; for {} of these pairs it may use the network instead",
                self.may_use_network
            );
        }
        if self.assumes_access {
            text += ". This assumes that the driver allows peer access";
        }
        text + "."
    }

    /// Whether the transport of every pair is unknown.
    pub(crate) fn is_unknown(&self) -> bool {
        self.transports.get(&Transport::Unknown) == Some(&self.pairs)
    }
}
