//! Reads the output of NVIDIA's test programs: CUDA's peer access claims and performance ranks,
//! bandwidths, and wrong data.

pub(super) mod nvbandwidth;
pub(super) mod p2p_test;
pub(super) mod simple_p2p;
mod table;
pub(super) mod topology_query;

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{build, parts};
use crate::snapshot::{
    Attempt, BusId, Claim, Cuda, CudaGpu, Fact, FunctionId, Gpu, Mechanism, Memory, Program,
    Record, Snapshot, Source, Trial, Way,
};

/// One run can span a rack of 72 GPUs.
const MOST_GPUS: u32 = 256;
const MOST_RUNS: usize = 256;
const INCOMPLETE_TABLE: &str = "has an incomplete table: the program hung, or the text is cut off";

/// The results of one program. GPUs are identified by their CUDA device numbers.
struct Measurement {
    source: Source,
    /// Each GPU's model and address.
    gpus: BTreeMap<u32, (Option<String>, Option<BusId>)>,
    claims: BTreeMap<(u32, u32), Claim>,
    /// The results of each run, keyed by the accessing GPU, the memory's owner (`None` for the
    /// host) and the mechanism.
    trials: BTreeMap<(u32, Option<u32>, Mechanism), Vec<Trial>>,
    doubts: Vec<String>,
}

/// A GPU's number in CUDA.
fn ordinal(text: &str) -> Option<u32> {
    text.trim().parse().ok().filter(|&number| number < MOST_GPUS)
}

impl Measurement {
    fn new(source: Source) -> Self {
        Self {
            source,
            gpus: BTreeMap::new(),
            claims: BTreeMap::new(),
            trials: BTreeMap::new(),
            doubts: Vec::new(),
        }
    }

    /// Records a doubt. In the message, `what` follows "the output of PROGRAM".
    fn doubt(&mut self, what: &str) {
        let doubt = format!("the output of {} {what}", self.source);
        if !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
    }

    fn describe(&mut self, gpu: u32, name: &str, address: Option<BusId>) {
        let new = (Some(name.trim().into()), address);
        let known = self.gpus.entry(gpu).or_default();
        if known.0.is_none() {
            *known = new;
        } else if *known != new {
            self.doubt("contains runs on different GPUs");
        }
    }

    /// Records that the machine has at least this many GPUs.
    fn count(&mut self, gpus: usize) {
        for gpu in (0..MOST_GPUS).take(gpus) {
            self.gpus.entry(gpu).or_default();
        }
    }

    fn claim(&mut self, from: u32, to: u32, access: bool) {
        for gpu in [from, to] {
            self.gpus.entry(gpu).or_default();
        }
        if from != to
            && self
                .claims
                .entry((from, to))
                .or_insert(Claim { access, rank: None, atomics: None })
                .access
                != access
        {
            self.doubt("contains runs that disagree on whether CUDA claims peer access");
        }
    }

    /// Adds a result. One that differs from those of the earlier runs begins another run.
    fn record(
        &mut self,
        from: u32,
        to: Option<u32>,
        mechanism: Mechanism,
        way: Way,
        attempt: Attempt,
    ) {
        for gpu in to.into_iter().chain([from]) {
            self.gpus.entry(gpu).or_default();
        }
        let runs = self.trials.entry((from, to, mechanism)).or_default();
        match runs.iter().position(|run| run.ways.get(&way).is_none_or(|old| *old == attempt)) {
            Some(index) => _ = runs[index].ways.insert(way, attempt),
            None if runs.len() == MOST_RUNS => {
                self.doubt("contains too many runs to read them all")
            }
            None => runs.push(Trial { ways: [(way, attempt)].into(), ..Trial::default() }),
        }
    }

    /// Records a doubt if the program stopped on a CUDA error, because its results are then
    /// incomplete.
    fn note_errors(&mut self, text: &str) {
        if ["Cuda failure ", "CUDA error at ", "] in expression "]
            .iter()
            .any(|mark| parts::mentions(text, mark).next().is_some())
        {
            self.doubt("contains a CUDA error");
        }
    }

    /// Builds the snapshot. The results are attributed to `program`, and are dropped if it is
    /// `None`.
    fn into_snapshot(self, program: Option<Program>) -> Option<Snapshot> {
        let mut snapshot = build::blank(self.source);
        snapshot.origin.doubts = self.doubts;
        if self.gpus.is_empty() {
            return (!snapshot.origin.doubts.is_empty()).then_some(snapshot);
        }
        // The GPUs of several machines can have the same addresses.
        let has_addresses =
            self.gpus.values().filter_map(|gpu| gpu.1).unique().count() == self.gpus.len();
        let id = |gpu: u32| {
            self.gpus[&gpu]
                .1
                .filter(|_| has_addresses)
                .map_or(FunctionId::Gpu(gpu), FunctionId::from)
        };
        snapshot.origin.order_assumed = !has_addresses;

        let mut cuda = Cuda {
            visible_devices: Fact::NotCollected,
            gpus: BTreeMap::new(),
            unidentified: Vec::new(),
        };
        let mut gpus = Vec::new();
        for (&ordinal, (name, _)) in self.gpus.iter().sorted_by_key(|&(&gpu, _)| id(gpu)) {
            let claims = self.claims.range((ordinal, 0)..=(ordinal, MOST_GPUS));
            let peers = claims.map(|(&(_, to), &claim)| (id(to), Fact::Known(claim))).collect();
            cuda.gpus.insert(id(ordinal), CudaGpu { ordinal, l2_bytes: 0, peers });
            snapshot.pci.insert(id(ordinal), parts::bare_gpu());
            gpus.push(Gpu {
                function: Fact::Known(id(ordinal)),
                number: Fact::if_stated((!has_addresses).then_some(ordinal)),
                name: Fact::if_stated(name.clone()),
                ..Gpu::default()
            });
        }
        (snapshot.cuda, snapshot.gpus) = (Fact::Known(cuda), Fact::Known(gpus));
        for ((from, to, mechanism), runs) in self.trials {
            let Some(program) = program else { break };
            let (from, to) = (id(from), to.map_or(Memory::Host, |owner| Memory::Gpu(id(owner))));
            let record = |outcome: Trial| Record { from, to, mechanism, program, outcome };
            snapshot.results.extend(runs.into_iter().map(record));
        }
        Some(snapshot)
    }
}
