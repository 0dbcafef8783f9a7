//! Queues work on streams once it is known to be legal, and synchronises them.

use std::time::Duration;
use std::{fs, thread};

use super::driver::Driver;
use super::kernels::{Kernel, TALLY_BYTES};
use super::work::{Job, Launch, Movement, Transfer, Work};
use super::{Handle, Resource, Result, code};
use crate::machine::{Act, Company, Target, Via, Way};
use crate::{process, sysroot};

/// Some memory, as one GPU sees it.
#[derive(Clone, Copy)]
struct Reach {
    target: Target,
    via: Via,
    /// Whether its kernels may touch it.
    is_mapped: bool,
}

impl Driver {
    pub fn kernel(&self, function: Handle) -> Result<Kernel> {
        match self.owned(function, |_| true)? {
            Resource::Function { kernel, .. } => Ok(kernel),
            _ => self.violation(code::INVALID_HANDLE, "not a function"),
        }
    }

    /// Checks that an address belongs to the context that the caller names, and returns that
    /// context's GPU.
    pub fn expect_owner(&self, address: u64, context: Handle) -> Result<usize> {
        let gpu = self.context(context)?;
        match self.locate(gpu, address, 1)?.target {
            Target::Own => Ok(gpu),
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
            let reach = self.locate(gpu, address, bytes)?;
            let may_be_staged = matches!(work, Work::Copy(..)) && reach.via == Via::InProcess;
            if !reach.is_mapped && !may_be_staged {
                let what = format!("GPU {gpu} touches memory without access");
                return self.violation(code::ILLEGAL_ADDRESS, &what);
            }
        }
        let mut job = self.job(gpu, work)?;
        job.fault = job.act.and_then(|act| self.fault(act, None));
        self.backend.submit(stream, &job)?;
        if job.transfer.is_some() {
            self.note_company(&mut job);
            self.set_links(gpu, true);
        }
        self.queues.entry(stream).or_default().push(job);
        Ok(())
    }

    fn locate(&self, gpu: usize, address: u64, bytes: u64) -> Result<Reach> {
        let of = |owner: usize| if owner == gpu { Target::Own } else { Target::Peer(owner) };
        let below = self.resources.range(..=address).next_back();
        let found = below
            .filter(|&(start, (_, found))| address.saturating_add(bytes) <= start + found.bytes());
        let (target, via, is_mapped) = match found.map(|(start, found)| (start, *found)) {
            Some((_, (_, Resource::Pinned { .. }))) => (Target::Host, Via::InProcess, true),
            Some((_, (owner, Resource::Memory { .. }))) => {
                (of(owner), Via::InProcess, owner == gpu || self.enabled.contains(&(gpu, owner)))
            }
            Some((_, (opener, Resource::Opened { owner, .. }))) => {
                (of(owner), Via::Ipc, opener == gpu)
            }
            Some((start, (_, Resource::Reserved { .. }))) if self.mappings.contains_key(start) => {
                let mapping = &self.mappings[start];
                (of(mapping.owner), Via::Export, mapping.accessors.contains(&gpu))
            }
            _ => {
                let what = format!("{bytes} bytes are out of bounds");
                return self.violation(code::ILLEGAL_ADDRESS, &what);
            }
        };
        Ok(Reach { target, via, is_mapped })
    }

    /// Classifies the work: which memory it reaches, and which faults can apply to it.
    fn job(&self, gpu: usize, work: Work) -> Result<Job> {
        let mut job = Job { gpu, work, act: None, transfer: None, fault: None };
        let act = |reach: Reach, way| Some(Act { gpu, target: reach.target, via: reach.via, way });
        if let Some(movement) = work.movement().filter(|movement| movement.bytes != TALLY_BYTES) {
            let Movement { to, from, bytes } = movement;
            let (destination, source) =
                (self.locate(gpu, to, bytes)?, self.locate(gpu, from, bytes)?);
            let (far, reads) = match (destination.target, source.target) {
                // In a self-test, the buffer that acts as the remote one has the lower address.
                (Target::Own, Target::Own) => (source, from < to),
                (Target::Own, _) => (source, true),
                _ => (destination, false),
            };
            let by_kernel = matches!(work, Work::Launch(_));
            let staged = !far.is_mapped || !by_kernel && self.is_one_way(gpu, far);
            // A copy that is staged although peer access is claimed avoids the faults of peer
            // access.
            let is_claimed =
                matches!(far.target, Target::Peer(peer) if self.claim(gpu, peer).is_some());
            if !(staged && is_claimed) {
                job.act = act(far, Way::Transfer { by_kernel, reads });
            }
            let company = Vec::new();
            job.transfer = Some(Transfer { movement, target: far.target, reads, staged, company });
        } else if let Work::Launch(Launch { kernel, arguments: [data, ..], .. }) = work {
            let reach = self.locate(gpu, data, 1)?;
            job.act = match kernel {
                Kernel::Fill => act(reach, Way::Fill),
                Kernel::Add => act(reach, Way::Atomic),
                Kernel::Chase => act(reach, Way::Latency),
                Kernel::Check if reach.target != Target::Own => act(reach, Way::ReadBack),
                Kernel::Send => act(reach, Way::Signal),
                Kernel::Check | Kernel::Copy | Kernel::Receive => None,
            };
        }
        Ok(job)
    }

    /// Whether this driver stages a copy because the peer could have enabled access too, and has not.
    fn is_one_way(&self, gpu: usize, far: Reach) -> bool {
        let (Target::Peer(peer), Via::InProcess) = (far.target, far.via) else { return false };
        self.machine.driver.stages_one_way
            && self.claim(peer, gpu).is_some()
            && !self.enabled.contains(&(peer, gpu))
    }

    /// Records, in a new transfer and in the queued ones, that they overlap.
    fn note_company(&mut self, new: &mut Job) {
        for queued in self.queues.values_mut().flatten().filter(|job| job.transfer.is_some()) {
            let (from, to) = queued.direction();
            let company = [
                (Company::Together, queued.gpu != new.gpu),
                (Company::BothDirections, from != to && new.direction() == (to, from)),
            ];
            for (company, _) in company.into_iter().filter(|(_, applies)| *applies) {
                for transfer in [&mut queued.transfer, &mut new.transfer].into_iter().flatten() {
                    if !transfer.company.contains(&company) {
                        transfer.company.push(company);
                    }
                }
            }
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
        let options = &self.machine.driver;
        if options.skip_sync == Some(self.synchronisations - 1)
            || options.skip_any_sync.is_some_and(|nth| nth == self.count("synchronisations") - 1)
        {
            return Ok(());
        }
        if self.is_wedged(gpu) {
            process::hang();
        }
        let mut jobs = self.queues.remove(&stream).unwrap_or_default();
        for job in &mut jobs {
            let (Some(act), Some(transfer)) = (job.act, &job.transfer) else { continue };
            let in_company = transfer.company.iter().find_map(|&kind| self.fault(act, Some(kind)));
            job.fault = in_company.or(job.fault);
        }
        self.backend.finish(stream, &jobs)?;
        if jobs.iter().any(|job| job.transfer.is_some()) {
            self.set_links(gpu, false);
        }
        jobs.iter().filter_map(|job| job.fault).try_for_each(|fault| self.suffer(gpu, fault))
    }

    /// With `dozes=yes`, a GPU's links are at full speed only during its transfers.
    fn set_links(&self, gpu: usize, is_moving: bool) {
        if !self.machine.gpus[gpu].dozes {
            return;
        }
        let (root, function) = (self.folder.join(process::ROOT), self.machine.function(gpu));
        if is_moving {
            return sysroot::wake_links(&root, &self.machine.hardware, function);
        }
        thread::sleep(Duration::from_millis(30));
        let [draft, speed] =
            ["dozing", "current_link_speed"].map(|name| root.join(&function.path).join(name));
        fs::write(&draft, function.link.speed()).expect("a writable sysroot");
        fs::rename(draft, speed).expect("a writable sysroot");
    }

    pub fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32> {
        self.owned(start, Resource::is_event)?;
        self.owned(end, Resource::is_event)?;
        self.backend.elapsed_ms(start, end)
    }
}
