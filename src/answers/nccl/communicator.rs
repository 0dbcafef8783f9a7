//! NCCL's decision for one pair, which depends on the other GPUs that work with it.

use std::cmp::Reverse;

use super::machine::{Machine, Path};
use super::settings::OnRefusal;
use super::{Level, Pair, PathType, PathTypes, Reason, Settings, Transport, nics};
use crate::snapshot::Variable;
use crate::topology::{Device, Topology};

/// GPUs that work together.
pub(super) struct Communicator<'c, 'a> {
    machine: &'c Machine<'a>,
    gpus: &'c [&'a Device],
    settings: &'c Settings,
    level: Level,
    rivals: &'c nics::Rivals,
}

impl<'c, 'a> Communicator<'c, 'a> {
    pub(super) fn new(
        machine: &'c Machine<'a>,
        gpus: &'c [&'a Device],
        settings: &'c Settings,
        rivals: &'c nics::Rivals,
    ) -> Self {
        let level = Level::new(machine.topology, gpus.len(), settings);
        Self { machine, gpus, settings, level, rivals }
    }

    pub(super) fn pairs(&self) -> Vec<Pair<'a>> {
        let mut pairs = Vec::new();
        for &from in self.gpus {
            let mut relays = self.machine.neighbours(from, self.gpus);
            if self.settings.is_on(Variable::NvbDisable) {
                relays.clear();
            }
            let others = self.gpus.iter().filter(|to| to.number != from.number);
            pairs.extend(others.map(|to| self.pair(from, to, &relays)));
        }
        pairs
    }

    /// `relays` are the GPUs to which `from` has NVLinks of its own.
    fn pair(&self, from: &'a Device, to: &'a Device, relays: &[&'a Device]) -> Pair<'a> {
        let (transport, reason) = (Transport::Unknown, Reason::PathUnknown);
        let mut pair =
            Pair { from, to, path: None, relay: None, transport, reason, may_use_network: false };
        let Some(own) = self.machine.between_gpus(from, to) else { return pair };
        if own.types != PathType::Nvl.into() {
            let links = |relay: &Device| -> u32 {
                self.machine.direct_links(from, relay).min(self.machine.direct_links(relay, to))
            };
            let usable = relays.iter().copied().filter(|relay| links(relay) > 0);
            pair.relay = usable.min_by_key(|relay| Reverse(links(relay)));
        }
        let types = if pair.relay.is_some() { PathType::Nvb.into() } else { own.types };
        pair.path = Some(types);
        (pair.transport, pair.reason) = self.by_level_and_drivers(&pair, types);

        let shortcut = self.machine.shortcut(from, to, relays);
        let phb = PathTypes::from(PathType::Phb);
        if pair.reason == Reason::BeyondLevel
            && shortcut.is_some()
            && self.by_level_and_drivers(&pair, phb).0 == Transport::Peer
        {
            (pair.transport, pair.reason) = (Transport::Peer, Reason::TakenForPhb);
        }
        match pair.reason {
            Reason::WithinLevel => self.weigh_network(&mut pair, own),
            _ => {
                let diverted = shortcut.or_else(|| self.machine.through_host(from, to));
                self.weigh_network(&mut pair, diverted.unwrap_or(own));
            }
        }
        pair
    }

    fn by_level_and_drivers(&self, pair: &Pair<'_>, types: PathTypes) -> (Transport, Reason) {
        let within = types.within(self.level.types);
        if within == Some(false) {
            return (Transport::Host, Reason::BeyondLevel);
        }
        let refusal = |from: &Device, to: &Device| -> Option<Reason> {
            refusal(self.machine.topology, self.settings, from, to)
        };
        let refused = match pair.relay {
            Some(relay) => refusal(pair.from, relay).or_else(|| refusal(relay, pair.to)),
            None => refusal(pair.from, pair.to),
        };
        let stops =
            types.farthest <= PathType::Nvb && self.settings.on_refusal() == OnRefusal::Stop;
        match (refused, within) {
            (Some(reason @ Reason::NvmlRefuses(_)), _) if stops => (Transport::Stops, reason),
            (Some(reason), _) => (Transport::Host, reason),
            (None, Some(_)) => (Transport::Peer, Reason::WithinLevel),
            _ if self.level.types.certain().is_some() => (Transport::Unknown, Reason::PathUnknown),
            _ => (Transport::Unknown, Reason::VendorUnknown),
        }
    }

    /// `path` is the one that the pair takes without the network.
    fn weigh_network(&self, pair: &mut Pair<'_>, path: Path) {
        match pair.transport {
            Transport::Host if self.settings.is_on(Variable::ShmDisable) => {
                (pair.transport, pair.reason) = (Transport::Network, Reason::HostMemoryDisabled);
                return;
            }
            Transport::Host => {}
            Transport::Peer if pair.relay.is_none() => {}
            _ => return,
        }
        let rate = |gpu: &Device| self.rivals.get(&gpu.id).copied();
        pair.may_use_network = match (rate(pair.from), rate(pair.to)) {
            (Some(Some(ours)), Some(Some(theirs))) => ours.min(theirs) > path.rate,
            (Some(_), Some(_)) => path.types.farthest >= PathType::Phb,
            _ => false,
        };
    }
}

/// Why a driver denies one GPU access to another's memory.
pub(super) fn refusal(
    topology: &Topology<'_>,
    settings: &Settings,
    from: &Device,
    to: &Device,
) -> Option<Reason> {
    if settings.on_refusal() != OnRefusal::Ignore
        && let Some(status) = topology.nvml_refusal(from, to)
    {
        return Some(Reason::NvmlRefuses(status));
    }
    topology.cuda_refuses(from, to).then_some(Reason::CudaRefuses)
}
