//! Queues work on streams once it is known to be legal, and synchronises them.

use std::fs;
use std::path::PathBuf;

use super::driver::Driver;
use super::kernels::{Kernel, TALLY_BYTES};
use super::work::{Job, Movement, Transfer, Work};
use super::{Handle, Resource, Result, code};
use crate::machine::{Fault, Target, Way};
use crate::process;

impl Driver {
    pub fn kernel(&self, function: Handle) -> Result<Kernel> {
        match self.owned(function, |_| true)? {
            Resource::Function { kernel, .. } => Ok(kernel),
            _ => self.violation(code::INVALID_HANDLE, "not a function"),
        }
    }

    /// Checks that an address lies in the memory of the context that the caller says it does.
    pub fn expect_owner(&self, address: u64, context: Handle) -> Result {
        match self.locate(self.context(context)?, address, 1)? {
            Target::Own => Ok(()),
            _ => self.violation(code::INVALID_VALUE, "the memory is not that context's"),
        }
    }

    pub fn enqueue(&mut self, stream: Handle, work: Work) -> Result {
        let gpu = self.current()?;
        self.owned(stream, Resource::is_stream)?;
        if let Work::Record { event } = work {
            self.owned(event, Resource::is_event)?;
        }
        for (address, bytes) in work.spans() {
            let target = self.locate(gpu, address, bytes)?;
            if !matches!(work, Work::Copy(_)) && !self.is_mapped(gpu, target) {
                let what = format!("GPU {gpu} touches a peer's memory without access");
                return self.violation(code::ILLEGAL_ADDRESS, &what);
            }
        }
        let whole_buffer = work.movement().filter(|movement| movement.bytes != TALLY_BYTES);
        let by_kernel = matches!(work, Work::Launch(_));
        let transfer = whole_buffer.map(|movement| self.transfer(gpu, movement, by_kernel));
        let job = Job { gpu, work, transfer: transfer.transpose()? };
        self.backend.submit(stream, &job)?;
        self.queues.entry(stream).or_default().push(job);
        self.note_company(gpu);
        Ok(())
    }

    /// Whose memory a span is, as a GPU sees it.
    fn locate(&self, gpu: usize, address: u64, bytes: u64) -> Result<Target> {
        let below = self.resources.range(..=address).next_back();
        match below
            .filter(|&(start, (_, found))| address.saturating_add(bytes) <= start + found.bytes())
        {
            Some((_, (_, Resource::Pinned { .. }))) => Ok(Target::Host),
            Some((_, &(owner, Resource::Memory { .. }))) if owner == gpu => Ok(Target::Own),
            Some((_, &(owner, Resource::Memory { .. }))) => Ok(Target::Peer(owner)),
            _ => self.violation(code::ILLEGAL_ADDRESS, &format!("{bytes} bytes are out of bounds")),
        }
    }

    fn is_mapped(&self, gpu: usize, target: Target) -> bool {
        match target {
            Target::Peer(peer) => self.enabled.contains(&(gpu, peer)),
            Target::Own | Target::Host => true,
        }
    }

    fn transfer(&self, gpu: usize, movement: Movement, by_kernel: bool) -> Result<Transfer> {
        let Movement { to, from, bytes } = movement;
        let (target, reads) = match (self.locate(gpu, to, bytes)?, self.locate(gpu, from, bytes)?) {
            (Target::Own, Target::Own) => (Target::Own, from > to),
            (Target::Own, source) => (source, true),
            (destination, _) => (destination, false),
        };
        let staged = !self.is_mapped(gpu, target);
        // A copy that avoids the peer access on offer also avoids its faults.
        let avoided =
            staged && matches!(target, Target::Peer(peer) if self.claim(gpu, peer).is_some());
        let fault = self.machine.fault(gpu, target, Way { by_kernel, reads }).filter(|_| !avoided);
        Ok(Transfer { movement, target, reads, staged, together: false, fault })
    }

    /// Marks the queued transfers, if they belong to several GPUs.
    fn note_company(&mut self, gpu: usize) {
        let mut moving = self.queues.values().flatten().filter(|job| job.transfer.is_some());
        if moving.clone().any(|job| job.gpu == gpu) && moving.any(|job| job.gpu != gpu) {
            let transfers = self.queues.values_mut().flatten().flat_map(|job| &mut job.transfer);
            transfers.for_each(|transfer| transfer.together = true);
        }
    }

    /// Whether queued work needs a resource.
    pub fn is_in_use(&self, handle: Handle, resource: Resource) -> bool {
        let addresses = handle..handle + resource.bytes();
        let touches = |job: &Job| job.work.spans().iter().any(|(at, _)| addresses.contains(at));
        self.queues.contains_key(&handle) || self.queues.values().flatten().any(touches)
    }

    pub fn synchronise(&mut self, stream: Handle) -> Result {
        let gpu = self.current()?;
        self.owned(stream, Resource::is_stream)?;
        self.synchronisations += 1;
        if self.machine.driver.skip_sync == Some(self.synchronisations - 1) {
            return Ok(());
        }
        if self.machine.has_fault(Fault::Wedge) && self.wedge_marker(gpu).exists() {
            process::hang();
        }
        let jobs = self.queues.remove(&stream).unwrap_or_default();
        self.backend.finish(stream, &jobs)?;
        jobs.iter().filter_map(Job::fault).try_for_each(|fault| self.suffer(gpu, fault))
    }

    /// Acts out the faults that strike the caller rather than the data.
    fn suffer(&mut self, gpu: usize, fault: Fault) -> Result {
        match fault {
            Fault::Hang => process::hang(),
            Fault::Wedge => {
                fs::write(self.wedge_marker(gpu), "").expect("a writable folder");
                process::hang()
            }
            Fault::Crash => crash(),
            Fault::Sticky => {
                self.poisoned = true;
                Err(code::ILLEGAL_ADDRESS)
            }
            Fault::Error(code) => Err(code),
            _ => Ok(()),
        }
    }

    fn wedge_marker(&self, gpu: usize) -> PathBuf {
        self.folder.join(format!("wedged-{gpu}"))
    }

    pub fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32> {
        self.owned(start, Resource::is_event)?;
        self.owned(end, Resource::is_event)?;
        self.backend.elapsed_ms(start, end)
    }
}

/// Dies of a segmentation fault, leaving no core file.
fn crash() -> ! {
    // SAFETY: these calls take only numbers.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::raise(libc::SIGSEGV);
    }
    std::process::abort()
}
