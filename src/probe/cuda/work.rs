//! What a GPU does for the test: fill, move and check.

use std::ptr;

use cudarc::driver::sys::CUfunction;
use serde::{Deserialize, Serialize};

use super::api::cu;
use super::memory::{Pointer, QUAD};
use super::stream::Stream;
use super::{Buffer, Far, Fill, Gpu, Pattern, Result, SAMPLES, Tally, pattern};
use crate::snapshot::{Damage, Delivery};

const BLOCK_THREADS: u32 = 512;

/// How a pattern gets from one buffer to another.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Motion {
    Read {
        by_kernel: bool,
    },
    Write {
        by_kernel: bool,
    },
    /// Atomic additions of two GPUs turn the poison in the far buffer into the pattern.
    Add {
        as_owner: bool,
    },
    /// Messages go to the far buffer, each followed by a fence and its flag.
    Send,
}

/// A transfer on one lane, between one of the GPU's own buffers (`near`) and the memory under test
/// (the far buffer).
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Movement {
    pub(crate) lane: u8,
    pub(crate) near: Buffer,
    pub(crate) motion: Motion,
    pub(crate) pattern: Pattern,
    pub(crate) copies: usize,
    /// Whether to time the copies. The first copy is never timed: it warms up the link, and the
    /// next copies are queued while it runs, so their launch overhead is not measured.
    pub(crate) timed: bool,
}

/// The result of a latency test, in which each load depends on the previous one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Chase {
    pub(crate) loads: u64,
    pub(crate) tally: Tally,
    pub(crate) seconds: f64,
}

impl Gpu {
    /// Fills buffers without any transfer: the CPU writes host memory, and the GPU writes its own.
    pub(crate) fn fill(&self, buffers: &[(Buffer, Fill)], pattern: Pattern) -> Result<()> {
        let Pattern { seed, bytes } = pattern;
        self.enter()?;
        for &(buffer, with) in buffers {
            if let Buffer::Host(number) = buffer {
                self.with_host_words(number, bytes, |words| pattern::fill(words, seed, with))?;
            }
        }
        for &(buffer, with) in buffers.iter().filter(|(one, _)| !matches!(one, Buffer::Host(_))) {
            let place = self.locate(Far::Own(buffer), bytes)?;
            let arguments = [place.address, quads(bytes), seed.into(), with.flip().into()];
            // SAFETY: these are the arguments of `fill`, and the buffer is that large.
            unsafe { launch(self.kernels.fill, &self.fills, self.grid(), arguments) }?;
        }
        self.fills.finish()
    }

    /// Queues a movement. [`Gpu::finish`] waits for it.
    pub(crate) fn queue(&self, movement: Movement, far: Far<'_>) -> Result<()> {
        let Movement { lane, near, motion, pattern: Pattern { seed, bytes }, copies, timed } =
            movement;
        let (near, far) = (self.locate(Far::Own(near), bytes)?, self.locate(far, bytes)?);
        let lane = self.lane(lane)?;
        self.enter()?;
        for copy in 0..copies {
            // SAFETY: both buffers are that large, and the kernels take these arguments.
            unsafe {
                match motion {
                    Motion::Read { by_kernel } => self.copy(lane, near, far, bytes, by_kernel),
                    Motion::Write { by_kernel } => self.copy(lane, far, near, bytes, by_kernel),
                    Motion::Add { as_owner } => {
                        let arguments = [far.address, quads(bytes), seed.into(), as_owner.into()];
                        launch(self.adder()?, lane, self.grid(), arguments)
                    }
                    Motion::Send => {
                        let arguments = [far.address, message_words(bytes), seed.into()];
                        launch(self.kernels.send, lane, (1, BLOCK_THREADS), arguments)
                    }
                }
            }?;
            if timed {
                lane.mark(copy)?;
            }
        }
        Ok(())
    }

    /// Waits for a lane. If its movement was timed, returns the duration of each timed copy in
    /// seconds.
    pub(crate) fn finish(&self, lane: u8, timed: bool) -> Result<Vec<f64>> {
        let lane = self.lane(lane)?;
        self.enter()?;
        lane.finish()?;
        lane.intervals(if timed { SAMPLES } else { 0 })
    }

    /// Checks every word. The CPU checks host memory, and a separate kernel launch checks GPU
    /// memory.
    pub(crate) fn check(&self, far: Far<'_>, Pattern { seed, bytes }: Pattern) -> Result<Tally> {
        if let Far::Own(Buffer::Host(number)) = far {
            return self.with_host_words(number, bytes, |words| pattern::check(words, seed));
        }
        let place = self.locate(far, bytes)?;
        self.enter()?;
        self.tally(&self.fills, |tally| {
            let arguments = [place.address, quads(bytes), seed.into(), tally];
            // SAFETY: these are the arguments of `check`, and the buffer is that large.
            unsafe { launch(self.kernels.check, &self.fills, self.grid(), arguments) }
        })
    }

    /// Checks each message of a peer's [`Motion::Send`] as soon as its flag is raised. Returns
    /// `None` if no data was wrong but some messages did not arrive in time, because that proves
    /// nothing.
    pub(crate) fn receive(
        &self,
        buffer: Buffer,
        Pattern { seed, bytes }: Pattern,
    ) -> Result<Option<Delivery>> {
        let (place, words) = (self.locate(Far::Own(buffer), bytes)?, message_words(bytes));
        self.enter()?;
        let tally = self.tally(&self.fills, |tally| {
            let arguments = [place.address, words, seed.into(), tally];
            // SAFETY: these are the arguments of `receive`, and the buffer is twice that large.
            unsafe { launch(self.kernels.receive, &self.fills, (1, BLOCK_THREADS), arguments) }
        })?;
        Ok(match tally.damage(words, seed) {
            None => Some(Delivery::Ok),
            Some(damage) if tally.saw_wrong() => {
                Some(Delivery::Wrong(Damage { of_words: Some(words), ..damage }))
            }
            Some(_) => None,
        })
    }

    pub(crate) fn chase(&self, far: Far<'_>, Pattern { seed, bytes }: Pattern) -> Result<Chase> {
        // Each load has a cache line of its own.
        const STRIDE_WORDS: u64 = 64;
        const MOST_LOADS: u64 = 4096;
        let (place, lane) = (self.locate(far, bytes)?, self.lane(0)?);
        let loads = (bytes as u64 / 4 / STRIDE_WORDS).min(MOST_LOADS);
        self.enter()?;
        let tally = self.tally(lane, |tally| {
            let arguments = [place.address, loads, STRIDE_WORDS, seed.into(), tally];
            lane.mark(0)?;
            // SAFETY: these are the arguments of `chase`, and its last load is within the buffer.
            unsafe { launch(self.kernels.chase, lane, (1, 1), arguments) }?;
            lane.mark(1)
        })?;
        Ok(Chase { loads, tally, seconds: lane.intervals(1)?.iter().sum() })
    }

    /// # Safety
    /// Both places have room for `bytes`.
    unsafe fn copy(
        &self,
        lane: &Stream,
        to: Pointer,
        from: Pointer,
        bytes: usize,
        by_kernel: bool,
    ) -> Result<()> {
        // SAFETY: the caller guarantees the sizes, and the kernel `copy` takes these arguments.
        unsafe {
            if by_kernel {
                let arguments = [to.address, from.address, quads(bytes)];
                launch(self.kernels.copy, lane, self.grid(), arguments)
            } else if to.context == from.context {
                cu!(cuMemcpyAsync(to.address, from.address, bytes, lane.for_work()))
            } else {
                let stream = lane.for_work();
                cu!(cuMemcpyPeerAsync(
                    to.address,
                    to.context,
                    from.address,
                    from.context,
                    bytes,
                    stream
                ))
            }
        }
    }

    fn grid(&self) -> (u32, u32) {
        (self.blocks, BLOCK_THREADS)
    }
}

/// The number of words in the whole messages that fit in the first half of a buffer. The receiver's
/// own flag follows them.
fn message_words(bytes: usize) -> u64 {
    let words = bytes as u64 / 8;
    words - words % u64::from(BLOCK_THREADS)
}

fn quads(bytes: usize) -> u64 {
    (bytes / QUAD) as u64
}

/// Launches a kernel. Every argument is passed as a `u64`. The driver reads only as many bytes as
/// the kernel declares, and on these little-endian machines those are the low bytes.
///
/// # Safety
/// The arguments are those of the kernel in kernels.cu, and keep it within live buffers.
unsafe fn launch<const N: usize>(
    kernel: CUfunction,
    stream: &Stream,
    (blocks, threads): (u32, u32),
    mut arguments: [u64; N],
) -> Result<()> {
    let mut pointers = arguments.each_mut().map(|argument| ptr::from_mut(argument).cast());
    let (stream, pointers, extra) = (stream.for_work(), pointers.as_mut_ptr(), ptr::null_mut());
    // SAFETY: the caller guarantees that the arguments suit the kernel.
    unsafe { cu!(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, extra)) }
}
