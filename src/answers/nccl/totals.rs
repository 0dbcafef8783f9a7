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
    /// How many of those with peer access have it only to a GPU between them.
    pub(crate) relayed: usize,
    /// Whether a pair is taken to get peer access though no driver is known to allow it.
    pub(crate) assumes_access: bool,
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
        if let Some(&stopping) = counts.get(&Transport::Stops) {
            let share = words::share_of_pairs(stopping, all);
            return format!(
                "NCCL will refuse to start: in spite of NVLink, NVML denies peer access {share}."
            );
        }
        if self.is_unknown() {
            return "What NCCL will do cannot be told from this source.".into();
        }
        let unknown = counts.remove(&Transport::Unknown);
        let mut ways = Vec::new();
        for (transport, count) in counts {
            if transport == Transport::Peer {
                ways.push((transport.in_words(), count - self.relayed));
                ways.push(("the NVLinks of a third GPU", self.relayed));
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
        let subject = if self.knows_nvlink { "NCCL" } else { "Going by PCIe alone, NCCL" };
        let mut text = format!("{subject} will use {}", words::list(uses));
        if let Some(count) = unknown {
            text += &format!("; for {count} that cannot be told");
        }
        if self.may_use_network > 0 {
            text += &format!("; for {} of them it may prefer the network", self.may_use_network);
        }
        if self.assumes_access {
            text += ". Its use of peer access depends on the driver allowing it";
        }
        text + "."
    }

    /// Whether nothing can be said of any pair.
    pub(crate) fn is_unknown(&self) -> bool {
        self.transports.get(&Transport::Unknown) == Some(&self.pairs)
    }
}
