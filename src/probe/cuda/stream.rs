//! A queue of work on a GPU, which knows whether any of it may still be running.

use std::cell::Cell;

use cudarc::driver::sys::{CUevent, CUstream, CUstream_flags};

use super::Result;
use super::api::cu;
use super::owned::{Owned, own};

/// The number of timed copies. The reported bandwidth is their median.
pub(crate) const SAMPLES: usize = 3;

/// Its GPU's context must be current whenever it is used.
pub(super) struct Stream {
    /// Empty for an untimed stream, and otherwise `SAMPLES + 1` events.
    events: Vec<Owned<CUevent>>,
    stream: Owned<CUstream>,
    busy: Cell<bool>,
}

impl Stream {
    pub(super) fn new(timed: bool) -> Result<Self> {
        const NON_BLOCKING: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        let events = if timed { SAMPLES + 1 } else { 0 };
        // SAFETY: the arguments are numbers.
        unsafe {
            let events = (0..events).map(|_| own!(cuEventCreate(0), cuEventDestroy_v2));
            Ok(Self {
                events: events.collect::<Result<_>>()?,
                stream: own!(cuStreamCreate(NON_BLOCKING), cuStreamDestroy_v2)?,
                busy: Cell::new(false),
            })
        }
    }

    /// The handle to queue work with. The stream is busy from now until `finish` succeeds.
    pub(super) fn for_work(&self) -> CUstream {
        self.busy.set(true);
        self.stream.raw()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.busy.get()
    }

    pub(super) fn finish(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { cu!(cuStreamSynchronize(self.stream.raw())) }?;
        self.busy.set(false);
        Ok(())
    }

    /// Records the event with this number, if the stream has it.
    pub(super) fn mark(&self, number: usize) -> Result<()> {
        let Some(event) = self.events.get(number) else { return Ok(()) };
        // SAFETY: the event and the stream are live.
        unsafe { cu!(cuEventRecord(event.raw(), self.for_work())) }
    }

    /// The seconds from each event to the next, for the first `count` of them.
    pub(super) fn intervals(&self, count: usize) -> Result<Vec<f64>> {
        let interval = |ends: &[Owned<CUevent>]| -> Result<f64> {
            let mut ms = 0.0;
            // SAFETY: the events are live, and `ms` outlives the call.
            unsafe { cu!(cuEventElapsedTime(&mut ms, ends[0].raw(), ends[1].raw())) }?;
            Ok(f64::from(ms) / 1e3)
        };
        self.events.windows(2).take(count).map(interval).collect()
    }
}
