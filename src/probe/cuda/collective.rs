//! One rank's part in NCCL's collectives. The CPU generates the data that the rank sends, and
//! checks all the data that it receives.

use cudarc::driver::sys::CUdeviceptr;

use super::api::cu;
use super::owned::own;
use super::pattern::word;
use super::{Buffer, CallError, Far, Fill, Gpu, Nccl, Pattern, Result};
use crate::snapshot::NcclStep;

const STAGE: Buffer = Buffer::Host(0);

/// The word that a rank contributes at an index. Each rank multiplies the pattern by its own odd
/// number, and the first n odd numbers add up to n squared, so the expected sum is easy to compute.
fn contribution(rank: usize, index: usize, seed: u32) -> u32 {
    word(index as u32, seed).wrapping_mul(2 * rank as u32 + 1)
}

impl Gpu {
    pub(crate) fn join(
        &self,
        nccl: &mut Nccl,
        unique_id: &[u8],
        rank: usize,
        ranks: usize,
    ) -> Result<()> {
        self.enter()?;
        nccl.join(unique_id, rank, ranks)
    }

    /// Runs a collective, and counts the words that are wrong afterwards.
    pub(crate) fn collective(&self, nccl: &Nccl, step: NcclStep, pattern: Pattern) -> Result<u64> {
        let (Pattern { seed, bytes }, &Nccl { rank, ranks, .. }) = (pattern, nccl);
        let ends @ [from, to] = self.ends(nccl, bytes)?;
        let stage = self.locate(Far::Own(STAGE), bytes)?.address;
        let (lane, share) = (self.lane(0)?, bytes / 4 / ranks);
        self.with_host_words(0, bytes, |words| {
            for (index, slot) in words.iter_mut().enumerate() {
                *slot = contribution(rank, index, seed);
            }
        })?;
        self.fill(&[(Buffer::Shared, Fill::Poison)], pattern)?;
        // SAFETY: the three buffers have room for `bytes`, and `ends` has checked that this rank
        // has joined the communicator.
        unsafe {
            cu!(cuMemcpyAsync(from, stage, bytes, lane.for_work()))?;
            lane.finish()?;
            nccl.queue(step, ends, share, lane.for_work())?;
            cu!(cuMemcpyAsync(stage, to, bytes, lane.for_work()))?;
        }
        lane.finish()?;
        self.with_host_words(0, bytes, |words| {
            let mut wrong = 0;
            for (peer, part) in words.chunks_exact(share).take(ranks).enumerate() {
                let (start, factor) = match step {
                    NcclStep::Start | NcclStep::AllReduce => (peer * share, ranks * ranks),
                    NcclStep::AllGather => (0, 2 * peer + 1),
                    NcclStep::SendReceive => (rank * share, 2 * peer + 1),
                };
                let expected =
                    |index: usize| word((start + index) as u32, seed).wrapping_mul(factor as u32);
                wrong += part
                    .iter()
                    .enumerate()
                    .filter(|&(index, &found)| found != expected(index))
                    .count();
            }
            wrong as u64
        })
    }

    /// The average time of one all-reduce, in seconds. An untimed first one synchronises the ranks.
    /// It runs in place in a separate allocation, so that it can be larger than the checked
    /// buffers.
    pub(crate) fn time_all_reduce(&self, nccl: &Nccl, bytes: usize) -> Result<f64> {
        const ROUNDS: u32 = 10;
        self.ends(nccl, 4 * nccl.ranks.next_multiple_of(4))?;
        self.enter()?;
        let lane = self.lane(0)?;
        // SAFETY: the argument is a number.
        let mut memory = unsafe { own!(cuMemAlloc_v2(bytes), cuMemFree_v2) }?;
        let series = |rounds: u32| -> Result<f64> {
            lane.mark(0)?;
            for _ in 0..rounds {
                // SAFETY: `ends` has checked that this rank has joined the communicator, and the
                // memory has room for the shares of all ranks.
                unsafe {
                    nccl.queue(
                        NcclStep::AllReduce,
                        [memory.raw(); 2],
                        bytes / 4 / nccl.ranks,
                        lane.for_work(),
                    )
                }?;
            }
            lane.mark(1)?;
            lane.finish()?;
            Ok(lane.intervals(1)?.iter().sum::<f64>() / f64::from(rounds))
        };
        let seconds = series(1).and_then(|_| series(ROUNDS));
        if seconds.is_err() {
            // Work that uses the memory may still be queued, and freeing it would wait for that
            // work.
            memory.abandon();
        }
        seconds
    }

    fn ends(&self, nccl: &Nccl, bytes: usize) -> Result<[CUdeviceptr; 2]> {
        if nccl.ranks == 0 || bytes / 4 < nccl.ranks {
            return Err(CallError::without_code(
                "the buffer cannot be divided among the NCCL ranks",
            ));
        }
        let address =
            |buffer: Buffer| self.locate(Far::Own(buffer), bytes).map(|place| place.address);
        Ok([address(Buffer::Local)?, address(Buffer::Shared)?])
    }
}
