//! GPUs made of host memory. Nothing runs until its own stream is synchronised.

mod memory;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::{process, slice};

use memory::{copy, words};

use super::kernels::{self, Kernel, Tally};
use super::work::{FLIPPED_BIT, Job, Launch, Movement, Transfer, Work, chased_words};
use super::{Backend, Handle, IpcHandle, Resource, Result, code};
use crate::machine::{Company, Fault, Machine, Target};

const OWN_MEMORY_GBPS: f64 = 800.0;
const SECONDS_PER_LOAD: f64 = 1e-6;

pub(super) struct Simulated {
    machine: &'static Machine,
    last_handle: Handle,
    /// The time on each stream, in seconds.
    clocks: BTreeMap<Handle, f64>,
    /// When each event happened.
    events: BTreeMap<Handle, f64>,
    /// For the `mirror` fault: the data that a GPU wrote at an address, which only that GPU sees.
    mirrors: BTreeMap<(usize, u64), Vec<u32>>,
    /// The data of the latest transfer, if a fault needs it.
    previous: Vec<u32>,
    /// The file that backs each allocation, and each address that has an IPC handle.
    files: BTreeMap<Handle, File>,
}

impl Simulated {
    pub fn new(machine: &'static Machine) -> Self {
        let (clocks, events, mirrors, previous, files) = Default::default();
        Self { machine, last_handle: 0, clocks, events, mirrors, previous, files }
    }

    fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }

    fn keep(&mut self, file: File) -> Handle {
        let allocation = self.new_handle();
        self.files.insert(allocation, file);
        allocation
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
            Target::Host if transfer.company.contains(&Company::Together) => {
                gpus[gpu].together_gbps.unwrap_or(alone)
            }
            Target::Host => alone,
            Target::Peer(peer) if transfer.staged => alone.min(gpus[peer].host_gbps) / 2.0,
            Target::Peer(peer) => {
                let disturbed =
                    gpus[gpu].disturbed.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
                self.machine.pair(gpu, peer).gbps / if disturbed.is_ok() { 10.0 } else { 1.0 }
            }
        }
    }

    /// Simulates the faults that depend on earlier transfers. Returns whether one replaced the job.
    fn divert(&mut self, job: &Job) -> bool {
        let Some(Transfer { movement: Movement { to, from, bytes }, reads, .. }) = job.transfer
        else {
            return false;
        };
        // SAFETY: a job's memory is allocated, and only one end is borrowed at a time.
        unsafe {
            if job.fault == Some(Fault::Stale) {
                words(to, bytes)
                    .iter_mut()
                    .zip(&self.previous)
                    .for_each(|(word, old)| *word = *old);
                return true;
            }
            if self.machine.has_fault(Fault::Stale) {
                self.previous = words(from, bytes).to_vec();
            }
            if job.fault == Some(Fault::Mirror) && !reads {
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
                Work::Copy(Movement { to, from, bytes }, _) => copy(to, from, bytes),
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
                (Kernel::Add, [data, quads, seed, side, _]) => {
                    kernels::add(words(data, 16 * quads), seed as u32, side)
                }
                (Kernel::Send, [data, count, seed, ..]) => {
                    kernels::send(memory::shared_words(data, count + 1), seed as u32)
                }
                (Kernel::Receive, [data, count, seed, tally, _]) => kernels::receive(
                    memory::shared_words(data, count + 1),
                    seed as u32,
                    &mut *(tally as *mut Tally),
                ),
                (Kernel::Check, [data, quads, seed, tally, _]) => {
                    let mirror = self.mirrors.get(&(gpu, data)).map(Vec::as_slice);
                    let seen = mirror.unwrap_or(words(data, 16 * quads));
                    kernels::check(seen, 1, seed as u32, &mut *(tally as *mut Tally));
                }
                (Kernel::Chase, [data, loads, stride, seed, tally]) => {
                    let seen = words(data, 4 * chased_words(loads, stride));
                    kernels::check(seen, stride as usize, seed as u32, &mut *(tally as *mut Tally));
                }
            }
        }
    }
}

impl Backend for Simulated {
    fn attribute(&self, gpu: usize, which: u32) -> Result<i32> {
        const MULTIPROCESSOR_COUNT: u32 = 16;
        const L2_CACHE_SIZE: u32 = 38;
        const MULTICAST_SUPPORTED: u32 = 132;
        let options = &self.machine.gpus[gpu];
        match which {
            MULTICAST_SUPPORTED => Ok(self.machine.driver.multicast.is_some().into()),
            MULTIPROCESSOR_COUNT => Ok(80),
            L2_CACHE_SIZE => options.cache_error.map_or(Ok(options.l2_mib << 20), Err),
            _ => Err(code::INVALID_VALUE),
        }
    }

    fn create(&mut self, resource: Resource, _image: *const c_void) -> Result<Handle> {
        match resource {
            Resource::Memory { bytes } | Resource::Pinned { bytes, .. } => memory::allocate(bytes),
            // SAFETY: the range is a new one.
            Resource::Reserved { bytes } => unsafe { memory::reserve(0, bytes) },
            Resource::Allocation { size: Some(bytes), .. } => {
                Ok(self.keep(memory::nameless_file(bytes)))
            }
            _ => Ok(self.new_handle()),
        }
    }

    fn destroy(&mut self, handle: Handle, resource: Resource) -> Result {
        self.files.remove(&handle);
        self.mirrors.retain(|&(_, address), _| address != handle);
        if resource.bytes() > 0 {
            // SAFETY: the range is one of ours, and the driver frees it only once.
            unsafe { memory::free(handle, resource.bytes()) };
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
        Ok(((time(end)? - time(start)? + crate::nccl::take_seconds()) * 1e3) as f32)
    }

    /// The handle is the path by which another process opens the memory's file.
    fn ipc_handle(&mut self, address: u64, bytes: u64) -> Result<IpcHandle> {
        let mut file = memory::nameless_file(bytes);
        // SAFETY: the driver has checked that this is one whole allocation.
        unsafe {
            let contents = slice::from_raw_parts(address as *const u8, bytes as usize);
            file.write_all(contents).map_err(|_| code::OUT_OF_MEMORY)?;
            memory::show(address, bytes, &file)?;
        }
        let path = format!("{:64}", format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()));
        self.files.insert(address, file);
        Ok(IpcHandle(path.into_bytes().try_into().expect("a short path")))
    }

    fn open_ipc_handle(&mut self, handle: IpcHandle, bytes: u64) -> Result<u64> {
        let path = String::from_utf8_lossy(&handle.0);
        let file = File::options().read(true).write(true).open(path.trim_end());
        // SAFETY: the range is a new one.
        unsafe { memory::show(0, bytes, &file.map_err(|_| code::INVALID_HANDLE)?) }
    }

    fn export(&mut self, allocation: Handle) -> Result<RawFd> {
        Ok(self.files[&allocation].try_clone().expect("a spare descriptor").into_raw_fd())
    }

    fn import(&mut self, descriptor: RawFd) -> Result<Handle> {
        // SAFETY: the driver has found the descriptor open.
        let copy = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        Ok(self.keep(copy.expect("a spare descriptor").into()))
    }

    fn map(&mut self, address: u64, bytes: u64, allocation: Handle) -> Result {
        // SAFETY: the driver has checked that the range is reserved, and is not mapped yet.
        unsafe { memory::show(address, bytes, &self.files[&allocation]) }.map(drop)
    }

    fn grant(&mut self, _address: u64, _bytes: u64) -> Result {
        Ok(())
    }

    fn unmap(&mut self, address: u64, bytes: u64) -> Result {
        // SAFETY: the driver has checked that the range is reserved, and that no work needs it.
        unsafe { memory::reserve(address, bytes) }.map(drop)
    }
}
