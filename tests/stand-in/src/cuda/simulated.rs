//! GPUs made of host memory. Nothing runs until its own stream is synchronised.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::{ptr, slice};

use super::kernels::{self, Kernel, Tally};
use super::work::{FLIPPED_BIT, Job, Launch, Movement, Transfer, Work, chased_words};
use super::{Backend, Handle, Resource, Result, code};
use crate::machine::{Fault, Machine, Target};

const OWN_MEMORY_GBPS: f64 = 800.0;
const SECONDS_PER_LOAD: f64 = 1e-6;
const JUNK: u8 = 0xa7;

pub(super) struct Simulated {
    machine: &'static Machine,
    last_handle: Handle,
    /// The time on each stream, in seconds.
    clocks: BTreeMap<Handle, f64>,
    /// When each event happened.
    events: BTreeMap<Handle, f64>,
    /// What a GPU believes that it wrote at an address.
    mirrors: BTreeMap<(usize, u64), Vec<u32>>,
    /// What the latest transfer carried, if some fault needs that.
    previous: Vec<u32>,
}

impl Simulated {
    pub fn new(machine: &'static Machine) -> Self {
        let (clocks, events, mirrors, previous) = Default::default();
        Self { machine, last_handle: 0, clocks, events, mirrors, previous }
    }

    fn seconds(&self, job: &Job) -> f64 {
        match (&job.transfer, job.work) {
            (Some(transfer), _) => {
                transfer.movement.bytes as f64 / self.gbps(job.gpu, transfer) / 1e9
            }
            (_, Work::Launch(Launch { kernel: Kernel::Chase, arguments: [_, loads, ..], .. })) => {
                loads as f64 * SECONDS_PER_LOAD
            }
            _ => 0.0,
        }
    }

    fn gbps(&self, gpu: usize, transfer: &Transfer) -> f64 {
        let gpus = &self.machine.gpus;
        let alone = gpus[gpu].host_gbps;
        match transfer.target {
            Target::Own => OWN_MEMORY_GBPS,
            Target::Host => gpus[gpu].together_gbps.filter(|_| transfer.together).unwrap_or(alone),
            Target::Peer(peer) if transfer.staged => alone.min(gpus[peer].host_gbps) / 2.0,
            Target::Peer(peer) => self.machine.pair(gpu, peer).gbps,
        }
    }

    /// Acts out the faults that need a memory of the past. Returns whether one took the job's place.
    fn divert(&mut self, job: &Job) -> bool {
        let Some(Transfer { movement: Movement { to, from, bytes }, reads, fault, .. }) =
            job.transfer
        else {
            return false;
        };
        // SAFETY: a job's memory is allocated, and only one end is borrowed at a time.
        unsafe {
            if fault == Some(Fault::Stale) {
                words(to, bytes)
                    .iter_mut()
                    .zip(&self.previous)
                    .for_each(|(word, old)| *word = *old);
                return true;
            }
            if self.machine.has_fault(Fault::Stale) {
                self.previous = words(from, bytes).to_vec();
            }
            if fault == Some(Fault::Mirror) && !reads {
                self.mirrors.insert((job.gpu, to), words(from, bytes).to_vec());
                return true;
            }
        }
        false
    }

    /// # Safety
    /// The work's spans are allocated.
    unsafe fn perform(&mut self, gpu: usize, work: Work, now: f64) {
        // SAFETY: the caller's promise.
        unsafe {
            match work {
                Work::Set { to, value, bytes } => words(to, bytes).fill(value),
                Work::Copy(Movement { to, from, bytes }) => copy(to, from, bytes),
                Work::Flip { at } => words(at, 4)[0] ^= FLIPPED_BIT,
                Work::Launch(launch) => self.run(gpu, launch),
                Work::Record { event } => {
                    self.events.insert(event, now);
                }
            }
        }
    }

    /// # Safety
    /// The launch's spans are allocated.
    unsafe fn run(&mut self, gpu: usize, launch: Launch) {
        // SAFETY: the caller's promise.
        unsafe {
            match (launch.kernel, launch.arguments) {
                (Kernel::Fill, [data, quads, seed, flip, _]) => {
                    self.mirrors.retain(|&(_, address), _| address != data);
                    kernels::fill(words(data, 16 * quads), seed as u32, flip as u32);
                }
                (Kernel::Copy, [to, from, quads, ..]) => copy(to, from, 16 * quads),
                (Kernel::Check, [data, quads, seed, tally, _]) => {
                    let mirror = self.mirrors.get(&(gpu, data)).map(Vec::as_slice);
                    let seen = mirror.unwrap_or(words(data, 16 * quads));
                    kernels::check(seen, seed as u32, &mut *(tally as *mut Tally));
                }
                (Kernel::Chase, [data, loads, stride, seed, tally]) => {
                    let seen = words(data, 4 * chased_words(loads, stride));
                    kernels::chase(seen, stride as usize, seed as u32, &mut *(tally as *mut Tally));
                }
            }
        }
    }
}

impl Backend for Simulated {
    fn attribute(&self, gpu: usize, which: u32) -> Result<i32> {
        const MULTIPROCESSOR_COUNT: u32 = 16;
        const L2_CACHE_SIZE: u32 = 38;
        match which {
            MULTIPROCESSOR_COUNT => Ok(80),
            L2_CACHE_SIZE => Ok(self.machine.gpus[gpu].l2_mib << 20),
            _ => Err(code::INVALID_VALUE),
        }
    }

    fn create(&mut self, resource: Resource, _image: *const c_void) -> Result<Handle> {
        if !resource.is_memory() && !resource.is_pinned() {
            self.last_handle += 1;
            return Ok(self.last_handle);
        }
        let layout = layout(resource)?;
        // SAFETY: the layout is not empty, and only memory that was granted is written.
        unsafe {
            let memory = ptr::NonNull::new(alloc::alloc(layout)).ok_or(code::OUT_OF_MEMORY)?;
            memory.write_bytes(JUNK, layout.size());
            Ok(memory.as_ptr() as Handle)
        }
    }

    fn destroy(&mut self, handle: Handle, resource: Resource) -> Result {
        if let Ok(layout) = layout(resource) {
            // SAFETY: `create` allocated it with this layout, and the driver frees it only once.
            unsafe { alloc::dealloc(handle as *mut u8, layout) };
        }
        Ok(())
    }

    fn submit(&mut self, _stream: Handle, job: &Job) -> Result {
        if let Work::Record { event } = job.work {
            self.events.remove(&event);
        }
        Ok(())
    }

    fn finish(&mut self, stream: Handle, jobs: &[Job]) -> Result {
        let mut now = self.clocks.get(&stream).copied().unwrap_or_default();
        for job in jobs {
            now += self.seconds(job);
            if !self.divert(job) {
                for work in job.effects() {
                    // SAFETY: a job's memory is allocated, and its effects stay within that.
                    unsafe { self.perform(job.gpu, work, now) };
                }
            }
        }
        self.clocks.insert(stream, now);
        Ok(())
    }

    fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32> {
        let time = |event| self.events.get(&event).ok_or(code::NOT_READY);
        Ok(((time(end)? - time(start)?) * 1e3) as f32)
    }
}

/// Whole pages, for a resource that has a size.
fn layout(resource: Resource) -> Result<Layout> {
    let layout = Layout::from_size_align(resource.bytes() as usize, 4096).ok();
    layout.filter(|layout| layout.size() > 0).ok_or(code::INVALID_VALUE)
}

/// # Safety
/// The span is allocated and aligned, and nothing else refers to it.
unsafe fn words<'a>(address: u64, bytes: u64) -> &'a mut [u32] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts_mut(address as *mut u32, bytes as usize / 4) }
}

/// # Safety
/// Both spans are allocated.
unsafe fn copy(to: u64, from: u64, bytes: u64) {
    // SAFETY: the caller's promise.
    unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes as usize) }
}
