//! What the drivers claim about each pair's peer access, and what the tests found.

use itertools::Itertools;

use super::{Device, Repair, Topology};
use crate::snapshot::{
    Capability, Cause, Claim, FabricState, Fact, Mechanism, Memory, P2pStatus, Record, Skip,
    SkipReason,
};

impl<'a> Topology<'a> {
    /// CUDA's claim about one GPU's access to another's memory.
    pub(crate) fn claim(&self, from: &Device, to: &Device) -> Fact<Claim> {
        self.snapshot.cuda.as_ref().and_then(|cuda| cuda.claim(from.id, to.id))
    }

    /// Whether a result may really belong to a pair with a different label, because the order of
    /// CUDA's device numbers is only assumed.
    pub(crate) fn routes_are_uncertain(&self) -> bool {
        let pairs = self.gpus().iter().array_combinations();
        self.snapshot.origin.order_assumed && !pairs.map(|[a, b]| self.labels(a, b)).all_equal()
    }

    /// Whether CUDA is known to deny that access.
    pub(crate) fn cuda_refuses(&self, from: &Device, to: &Device) -> bool {
        self.claim(from, to).get().is_some_and(|claim| !claim.access)
    }

    /// NVML's answer about one kind of access.
    pub(crate) fn p2p_status(
        &self,
        kind: Capability,
        from: &Device,
        to: &Device,
    ) -> Fact<P2pStatus> {
        self.gpu(from).map_or(Fact::NotCollected, |gpu| gpu.p2p_status(kind, to.id))
    }

    /// NVML's reason for denying one GPU read or write access to another's memory, if it denies
    /// either.
    pub(crate) fn nvml_refusal(&self, from: &Device, to: &Device) -> Option<P2pStatus> {
        let statuses =
            [Capability::Read, Capability::Write].map(|kind| self.p2p_status(kind, from, to));
        statuses.iter().filter_map(Fact::get).find(|&status| status != P2pStatus::Ok)
    }

    /// The results of a GPU's access to one memory, by mechanism and then by program.
    pub(crate) fn records(&self, from: &Device, to: Memory) -> &[&'a Record] {
        let ends = |record: &Record| (record.from, record.to);
        let rest = &self.records[self.records.partition_point(|one| ends(one) < (from.id, to))..];
        &rest[..rest.iter().take_while(|one| ends(one) == (from.id, to)).count()]
    }

    /// Whether a GPU passed its self-test, which uses its own memory and the host's.
    pub(crate) fn passed_self_test(&self, gpu: &Device) -> bool {
        [Memory::Gpu(gpu.id), Memory::Host].into_iter().all(|memory| {
            let records = self.records(gpu, memory);
            !records.is_empty() && records.iter().all(|record| record.outcome.passed())
        })
    }

    /// Whether peer access between two GPUs works for processes that share memory with the
    /// mechanisms in `sharing`. Each process maps the other's memory, so both directions count.
    pub(crate) fn pair_works(&self, a: &Device, b: &Device, sharing: &[Mechanism]) -> Option<bool> {
        match (self.access_works(a, b, sharing), self.access_works(b, a, sharing)) {
            (Some(false), _) | (_, Some(false)) => Some(false),
            (Some(true), Some(true)) => Some(true),
            _ => None,
        }
    }

    /// Whether access works in one direction. A failure within one process counts as a failure of
    /// every mechanism. If any other mechanism failed, each one in `sharing` must have passed its
    /// own test.
    fn access_works(&self, from: &Device, to: &Device, sharing: &[Mechanism]) -> Option<bool> {
        let records = self.records(from, Memory::Gpu(to.id));
        let by =
            |mechanism: Mechanism| records.iter().filter(move |one| one.mechanism == mechanism);
        // A pair that was skipped after similar pairs hung must not count as healthy.
        let failed = |mechanism: Mechanism| {
            by(mechanism).any(|one| {
                one.outcome.failed() || one.outcome.was_skipped(SkipReason::TooManyHangs)
            })
        };
        let works = |&mechanism: &Mechanism| {
            !failed(mechanism) && by(mechanism).any(|one| one.outcome.passed())
        };
        if Mechanism::DIRECT.into_iter().any(failed) {
            return Some([Mechanism::InProcess].iter().chain(sharing).all(works));
        }
        works(&Mechanism::InProcess).then_some(true)
    }

    /// Whether peer access between two GPUs was tested, and nothing failed.
    pub(crate) fn pair_passed(&self, a: &Device, b: &Device) -> bool {
        self.pair_works(a, b, &Mechanism::ACROSS_PROCESSES) == Some(true)
    }

    pub(crate) fn pair_fails(&self, a: &Device, b: &Device, sharing: &[Mechanism]) -> bool {
        self.pair_works(a, b, sharing) == Some(false)
    }

    /// Whether a copy through the host failed between two GPUs, in either direction.
    pub(crate) fn copy_fails(&self, a: &Device, b: &Device) -> bool {
        let both =
            self.records(a, Memory::Gpu(b.id)).iter().chain(self.records(b, Memory::Gpu(a.id)));
        both.filter(|one| one.mechanism == Mechanism::ThroughHost).any(|one| one.outcome.failed())
    }

    /// Whether anything failed between two GPUs.
    pub(crate) fn is_faulty_pair(&self, a: &Device, b: &Device) -> bool {
        self.copy_fails(a, b) || self.pair_fails(a, b, &Mechanism::ACROSS_PROCESSES)
    }

    /// Whether a GPU has not yet joined the NVSwitch fabric. A GPU in MIG mode is not expected to
    /// join. Registration restarts whenever a GPU is initialised, so the state "in progress" is
    /// ignored if the GPU has successfully moved data.
    pub(crate) fn awaits_fabric(&self, gpu: &Device) -> bool {
        let Some(fabric) = self.state(gpu).fabric.get() else { return false };
        let carried_data =
            || self.gpus().iter().any(|peer| peer != gpu && self.pair_passed(gpu, peer));
        let has_joined =
            fabric.is_ready() || fabric.state == FabricState::InProgress && carried_data();
        !has_joined && !self.state(gpu).is_in_mig()
    }

    /// Whether no job can use a GPU, because it is lost, unhealthy or hung, fails its self-test,
    /// cannot be opened, or is waiting for the fabric.
    pub(crate) fn is_unusable(&self, gpu: &Device) -> bool {
        use SkipReason::{DidNotRecover, FailedSelfTest, Unusable};
        let self_tests = || {
            [Memory::Gpu(gpu.id), Memory::Host]
                .into_iter()
                .flat_map(|memory| self.records(gpu, memory))
        };
        let withdrawn = self.snapshot.live.known().and_then(|live| live.withdrawn.get(&gpu.id));
        let mut skips =
            self_tests().filter_map(|record| record.outcome.skipped.as_ref()).chain(withdrawn);
        self.state(gpu).is_unresponsive()
            || !self.is_running(gpu)
            || self.repair(gpu).is_some_and(Repair::is_urgent)
            || self.awaits_fabric(gpu)
            || self.snapshot.cuda.failed_with(Cause::FabricNotReady)
            || self_tests().any(|record| record.outcome.failed())
            || skips
                .any(|skip: &Skip| matches!(skip.reason, Unusable | DidNotRecover | FailedSelfTest))
    }
}
