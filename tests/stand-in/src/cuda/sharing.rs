//! Memory shared between processes, through a legacy IPC handle or as an exported allocation.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;

use super::driver::Driver;
use super::{Handle, IpcHandle, Resource, Result, code};
use crate::machine::{Act, Target, Via, Way};

pub const GRANULARITY: u64 = 2 << 20;

/// `F_SETSIG`. Linux keeps the signal number with an open file, so it travels with the descriptor.
/// We store the owning GPU plus one in it, because a real driver's descriptor has no other room for
/// that.
const SET_SIGNAL: i32 = 10;
const GET_SIGNAL: i32 = 11;

/// An allocation that has been given an address.
pub struct Mapping {
    pub owner: usize,
    pub accessors: BTreeSet<usize>,
    allocation: Handle,
    is_imported: bool,
}

/// The contents of the stand-in's own IPC handle. They name a file that holds the backend's handle.
/// Each process that has the memory open holds a lock on that file.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Offer {
    process: u64,
    owner: u64,
    address: u64,
    bytes: u64,
    unused: [u64; 4],
}

impl Driver {
    pub fn offer(&mut self, address: u64) -> Result<Offer> {
        let (gpu, bytes) = (self.current()?, self.owned(address, Resource::is_memory)?.bytes());
        self.risk(act(gpu, gpu, Via::Ipc, Way::Share))?;
        let process = std::process::id().into();
        let path = self.offer_path(process, address);
        if self.offered.insert(address) {
            fs::write(path, self.backend.ipc_handle(address, bytes)?.0).expect("a writable folder");
        }
        Ok(Offer { process, owner: gpu as u64, address, bytes, unused: [0; 4] })
    }

    pub fn open_offer(&mut self, offer: Offer, enables_peer_access: bool) -> Result<u64> {
        let (gpu, owner) = (self.current()?, offer.owner as usize);
        if offer.process == u64::from(std::process::id()) {
            return self.violation(code::INVALID_CONTEXT, "the handle is this process's own");
        }
        let path = self.offer_path(offer.process, offer.address);
        let (Ok(file), Ok(Ok(handle))) = (File::open(&path), fs::read(&path).map(Vec::try_into))
        else {
            return self.violation(code::INVALID_HANDLE, "not a handle of live memory");
        };
        if gpu != owner && !enables_peer_access {
            return self.violation(code::INVALID_VALUE, "peer access was not asked for");
        }
        self.admit(act(gpu, owner, Via::Ipc, Way::Connect), code::PEER_ACCESS_UNSUPPORTED)?;
        let address = self.backend.open_ipc_handle(IpcHandle(handle), offer.bytes)?;
        assert!(try_lock(&file, libc::LOCK_SH), "the owner is freeing it");
        self.locks.insert(address, file);
        self.resources.insert(address, (gpu, Resource::Opened { bytes: offer.bytes, owner }));
        Ok(address)
    }

    pub fn close_offer(&mut self, address: u64) -> Result {
        let Resource::Opened { owner, .. } = self.owned(address, |_| true)? else {
            return self.violation(code::INVALID_VALUE, "not opened from a handle");
        };
        self.destroy(address, |_| true)?;
        self.locks.remove(&address);
        self.risk(act(self.current()?, owner, Via::Ipc, Way::Disconnect))
    }

    /// Checks that no other process has the memory open, before it is freed.
    pub fn retract_offer(&mut self, address: u64) -> Result {
        if !self.offered.remove(&address) {
            return Ok(());
        }
        let path = self.offer_path(std::process::id().into(), address);
        if !try_lock(&File::open(&path).expect("an offer's file"), libc::LOCK_EX) {
            return self.violation(code::INVALID_VALUE, "another process has the memory open");
        }
        fs::remove_file(path).expect("a writable folder");
        Ok(())
    }

    fn offer_path(&self, process: u64, address: u64) -> PathBuf {
        self.folder.join(format!("offer-{process}-{address:x}"))
    }

    pub fn allocate_exportable(&mut self, bytes: u64, device: i32) -> Result<Handle> {
        if bytes == 0 || !bytes.is_multiple_of(GRANULARITY) {
            return self.violation(code::INVALID_VALUE, "not a multiple of the granularity");
        }
        let owner = self.gpu(device)?;
        self.create(Resource::Allocation { size: Some(bytes), owner }, std::ptr::null())
    }

    pub fn export(&mut self, allocation: Handle) -> Result<RawFd> {
        let Resource::Allocation { size: Some(_), owner } = self.owned(allocation, |_| true)?
        else {
            return self.violation(code::INVALID_VALUE, "not an allocation of this process");
        };
        self.risk(act(owner, owner, Via::Export, Way::Share))?;
        let descriptor = self.backend.export(allocation)?;
        // SAFETY: the call takes only numbers.
        assert_eq!(unsafe { libc::fcntl(descriptor, SET_SIGNAL, owner as i32 + 1) }, 0);
        Ok(descriptor)
    }

    pub fn import(&mut self, descriptor: RawFd) -> Result<Handle> {
        let gpu = self.current()?;
        // SAFETY: the call takes only numbers.
        let Ok(owner) = usize::try_from(unsafe { libc::fcntl(descriptor, GET_SIGNAL) } - 1) else {
            return self.violation(code::INVALID_VALUE, "not an exported descriptor");
        };
        let allocation = self.backend.import(descriptor)?;
        self.resources.insert(allocation, (gpu, Resource::Allocation { size: None, owner }));
        Ok(allocation)
    }

    pub fn map(&mut self, address: u64, bytes: u64, allocation: Handle) -> Result {
        let Resource::Allocation { size, owner } = self.owned(allocation, |_| true)? else {
            return self.violation(code::INVALID_VALUE, "not an allocation");
        };
        self.expect_range(address, bytes, false)?;
        self.backend.map(address, bytes, allocation)?;
        let accessors = BTreeSet::new();
        self.mappings
            .insert(address, Mapping { owner, accessors, allocation, is_imported: size.is_none() });
        Ok(())
    }

    pub fn grant(&mut self, address: u64, bytes: u64, device: i32) -> Result {
        self.expect_range(address, bytes, true)?;
        let (gpu, Mapping { owner, is_imported, .. }) =
            (self.gpu(device)?, &self.mappings[&address]);
        if *is_imported || *owner != gpu {
            self.admit(act(gpu, *owner, Via::Export, Way::Connect), code::INVALID_DEVICE)?;
        }
        self.backend.grant(address, bytes)?;
        self.mappings.entry(address).and_modify(|mapping| _ = mapping.accessors.insert(gpu));
        Ok(())
    }

    pub fn unmap(&mut self, address: u64, bytes: u64) -> Result {
        self.expect_range(address, bytes, true)?;
        if self.is_in_use(address, Resource::Reserved { bytes }) {
            return self.violation(code::INVALID_VALUE, "the mapping has work queued");
        }
        self.backend.unmap(address, bytes)?;
        match self.mappings.remove(&address) {
            Some(Mapping { owner, is_imported: true, .. }) => {
                self.risk(act(self.current()?, owner, Via::Export, Way::Disconnect))
            }
            _ => Ok(()),
        }
    }

    pub fn free_range(&mut self, address: u64, bytes: u64) -> Result {
        self.expect_range(address, bytes, false)?;
        self.destroy(address, |_| true)
    }

    pub fn release_allocation(&mut self, allocation: Handle) -> Result {
        if self.mappings.values().any(|mapping| mapping.allocation == allocation) {
            return self.violation(code::INVALID_VALUE, "the allocation is still mapped");
        }
        self.destroy(allocation, |resource| matches!(resource, Resource::Allocation { .. }))
    }

    fn expect_range(&self, address: u64, bytes: u64, is_mapped: bool) -> Result {
        if self.owned(address, |_| true)? != (Resource::Reserved { bytes }) {
            return self.violation(code::INVALID_VALUE, "not a whole reserved range");
        }
        if self.mappings.contains_key(&address) != is_mapped {
            return self.violation(code::INVALID_VALUE, "the range is mapped, or is not");
        }
        Ok(())
    }

    /// A mapping needs claimed peer access, and counts towards the GPU's limit of peers.
    fn admit(&mut self, act: Act, unclaimed: u32) -> Result {
        if let Target::Peer(owner) = act.target {
            self.claim(act.gpu, owner).ok_or(unclaimed)?;
            self.expect_room_for_peer(act.gpu, owner)?;
        }
        self.risk(act)
    }
}

pub fn act(gpu: usize, owner: usize, via: Via, way: Way) -> Act {
    Act { gpu, target: if owner == gpu { Target::Own } else { Target::Peer(owner) }, via, way }
}

/// The lock is released when the file is closed, and so also when its process ends.
pub fn try_lock(file: &File, kind: i32) -> bool {
    // SAFETY: the call takes only numbers.
    unsafe { libc::flock(file.as_raw_fd(), kind | libc::LOCK_NB) == 0 }
}
