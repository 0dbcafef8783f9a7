//! Contexts, what they own, and peer access. Misuse gets an error and a line in `violations`.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::forwarded::Forwarded;
use super::sharing::{Mapping, act, try_lock};
use super::simulated::Simulated;
use super::work::Job;
use super::{Backend, Handle, Resource, Result, code, ordinals};
use crate::machine::{Machine, Pair, Via, Way};
use crate::{process, sysroot};

const MOST_PEERS: usize = 8;

/// A context's handle is this plus the number of its GPU.
const FIRST_CONTEXT: Handle = 0xc000_0000;

thread_local! {
    /// The GPU whose context is current.
    static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(super) struct Driver {
    pub machine: &'static Machine,
    pub folder: PathBuf,
    pub backend: Box<dyn Backend>,
    /// The GPU of each ordinal.
    pub devices: Vec<usize>,
    /// The name of the current call.
    pub call: &'static str,
    /// Whether a sticky error has occurred, after which every call fails.
    pub poisoned: bool,
    pub synchronisations: u64,
    /// The jobs that wait on each stream.
    pub queues: BTreeMap<Handle, Vec<Job>>,
    /// Each resource, with the GPU that owns it.
    pub resources: BTreeMap<Handle, (usize, Resource)>,
    /// Which GPU may access which.
    pub enabled: BTreeSet<(usize, usize)>,
    /// The reserved address ranges into which an allocation is mapped.
    pub mappings: BTreeMap<u64, Mapping>,
    /// The memory that has a legacy IPC handle.
    pub offered: BTreeSet<u64>,
    /// Lock files that show other processes which resources this one holds, by resource handle.
    pub locks: BTreeMap<Handle, File>,
    contexts: BTreeMap<usize, Context>,
}

struct Context {
    retained: u32,
    /// The backend's handle for this context.
    handle: Handle,
}

impl Driver {
    pub fn start(
        machine: &'static Machine,
        folder: &Path,
        selection: Option<&str>,
    ) -> Result<Self> {
        if machine.driver.cuda_hangs {
            process::hang();
        }
        if machine.driver.starts_helper {
            start_helper(folder);
        }
        machine.driver.cuda_error.map_or(Ok(()), Err)?;
        let devices = ordinals::assign(machine, selection)?;
        if devices.is_empty() {
            return Err(code::NO_DEVICE);
        }
        let backend: Box<dyn Backend> = match &machine.driver.forward {
            Some(path) => Box::new(Forwarded::start(machine, path)?),
            None => Box::new(Simulated::new(machine)),
        };
        Ok(Self {
            machine,
            folder: folder.into(),
            backend,
            devices,
            call: "cuInit",
            poisoned: false,
            synchronisations: 0,
            queues: BTreeMap::new(),
            resources: BTreeMap::new(),
            enabled: BTreeSet::new(),
            mappings: BTreeMap::new(),
            offered: BTreeSet::new(),
            locks: BTreeMap::new(),
            contexts: BTreeMap::new(),
        })
    }

    pub fn violation<T>(&self, code: u32, what: &str) -> Result<T> {
        let log =
            File::options().create(true).append(true).open(self.folder.join(process::VIOLATIONS));
        process::append(&log.expect("a writable log"), &format!("{}: {what}", self.call));
        Err(code)
    }

    /// The GPU that a device handle refers to. The handle is the GPU's ordinal.
    pub fn gpu(&self, device: i32) -> Result<usize> {
        self.devices.get(device as usize).copied().ok_or(code::INVALID_DEVICE)
    }

    /// The pair, if CUDA claims peer access for it.
    pub fn claim(&self, from: usize, to: usize) -> Option<Pair> {
        Some(self.machine.pair(from, to)).filter(|pair| from != to && pair.access)
    }

    /// The first step of retaining a context: checks that this process may have it.
    pub fn admit_context(&mut self, gpu: usize) -> Result {
        let options = &self.machine.gpus[gpu];
        options.open_error.map_or(Ok(()), Err)?;
        if options.exclusive && !self.contexts.contains_key(&gpu) {
            let file = File::create(self.folder.join(format!("exclusive-{gpu}")));
            let file = file.expect("a writable folder");
            if !try_lock(&file, libc::LOCK_EX) {
                return Err(code::UNAVAILABLE);
            }
            self.locks.insert(FIRST_CONTEXT + gpu as Handle, file);
        }
        self.risk(act(gpu, gpu, Via::InProcess, Way::Open))
    }

    /// The second step of retaining a context, after the backend has made it.
    pub fn retain(&mut self, gpu: usize, handle: Handle) -> Handle {
        let machine = self.machine;
        self.contexts.entry(gpu).or_insert(Context { retained: 0, handle }).retained += 1;
        if !machine.gpus[gpu].stuck && !machine.gpus[gpu].dozes {
            let root = self.folder.join(process::ROOT);
            sysroot::wake_links(&root, &machine.hardware, machine.function(gpu));
        }
        FIRST_CONTEXT + gpu as Handle
    }

    pub fn release(&mut self, gpu: usize) -> Result {
        let Some(Context { retained, handle }) = self.contexts.get_mut(&gpu) else {
            return self.violation(code::INVALID_CONTEXT, &format!("GPU {gpu} has no context"));
        };
        *retained -= 1;
        let handle = *handle;
        if *retained == 0 {
            self.contexts.remove(&gpu);
            self.locks.remove(&(FIRST_CONTEXT + gpu as Handle));
            self.enabled.retain(|&(from, to)| from != gpu && to != gpu);
            if let Some((_, left)) = self.resources.values().find(|(owner, _)| *owner == gpu) {
                return self
                    .violation(code::INVALID_VALUE, &format!("GPU {gpu} still has {left:?}"));
            }
        }
        self.backend.release_context(handle)
    }

    /// The backend's handle for a GPU's live context.
    pub fn backend_context(&self, gpu: usize) -> Handle {
        self.contexts[&gpu].handle
    }

    /// Reports the contexts that are unreleased at exit, except after a sticky error, when a
    /// process cannot release anything.
    pub fn exit(&mut self) {
        self.call = "exit";
        if self.poisoned {
            return;
        }
        for gpu in self.contexts.keys() {
            let _: Result =
                self.violation(0, &format!("the context of GPU {gpu} was not released"));
        }
    }

    /// The GPU of a live context.
    pub fn context(&self, context: Handle) -> Result<usize> {
        match context.wrapping_sub(FIRST_CONTEXT) as usize {
            gpu if self.contexts.contains_key(&gpu) => Ok(gpu),
            _ => self.violation(code::INVALID_CONTEXT, "not a live context"),
        }
    }

    pub fn set_current(&mut self, context: Handle) -> Result {
        if context == 0 {
            CURRENT.set(None);
            return Ok(());
        }
        let gpu = self.context(context)?;
        CURRENT.set(Some(gpu));
        self.backend.enter_context(self.backend_context(gpu))
    }

    pub fn current(&self) -> Result<usize> {
        match CURRENT.get() {
            Some(gpu) if self.contexts.contains_key(&gpu) => Ok(gpu),
            _ => self.violation(code::INVALID_CONTEXT, "no live context is current"),
        }
    }

    pub fn enable_peer(&mut self, context: Handle) -> Result {
        let (gpu, peer) = (self.current()?, self.context(context)?);
        let pair = self.claim(gpu, peer).ok_or(code::PEER_ACCESS_UNSUPPORTED)?;
        pair.enable_error.map_or(Ok(()), Err)?;
        if self.enabled.contains(&(gpu, peer)) {
            return Err(code::PEER_ACCESS_ALREADY_ENABLED);
        }
        self.expect_room_for_peer(gpu, peer)?;
        self.risk(act(gpu, peer, Via::InProcess, Way::Connect))?;
        self.enabled.insert((gpu, peer));
        Ok(())
    }

    pub fn disable_peer(&mut self, context: Handle) -> Result {
        let (gpu, peer) = (self.current()?, self.context(context)?);
        if !self.enabled.remove(&(gpu, peer)) {
            return Err(code::PEER_ACCESS_NOT_ENABLED);
        }
        self.risk(act(gpu, peer, Via::InProcess, Way::Disconnect))
    }

    /// Enabled peer access and mappings both count towards a GPU's limit of peers.
    pub fn expect_room_for_peer(&self, gpu: usize, peer: usize) -> Result {
        let mut peers = BTreeSet::from([gpu, peer]);
        peers.extend(self.enabled.range((gpu, 0)..(gpu + 1, 0)).map(|&(_, peer)| peer));
        for resource in self.resources.values() {
            match *resource {
                (user, Resource::Opened { owner, .. }) if user == gpu => _ = peers.insert(owner),
                _ => {}
            }
        }
        let mappings = self.mappings.values().filter(|mapping| mapping.accessors.contains(&gpu));
        peers.extend(mappings.map(|mapping| mapping.owner));
        if peers.len() - 1 > MOST_PEERS { Err(code::TOO_MANY_PEERS) } else { Ok(()) }
    }

    pub fn create(&mut self, resource: Resource, image: *const c_void) -> Result<Handle> {
        let gpu = self.current()?;
        match resource {
            Resource::Module => self.machine.gpus[gpu].module_error.map_or(Ok(()), Err),
            Resource::Memory { .. } => self.machine.gpus[gpu].alloc_error.map_or(Ok(()), Err),
            Resource::Function { module, .. } => self.owned(module, Resource::is_module).map(drop),
            _ => Ok(()),
        }?;
        let handle = self.backend.create(resource, image)?;
        self.resources.insert(handle, (gpu, resource));
        Ok(handle)
    }

    pub fn destroy(&mut self, handle: Handle, is_expected: fn(Resource) -> bool) -> Result {
        let resource = self.owned(handle, is_expected)?;
        if self.is_in_use(handle, resource) {
            return self.violation(code::INVALID_VALUE, &format!("{resource:?} has work queued"));
        }
        self.retract_offer(handle)?;
        self.resources.retain(|&other, (_, resource)| {
            other != handle
                && !matches!(resource, Resource::Function { module, .. } if *module == handle)
        });
        self.backend.destroy(handle, resource)
    }

    /// A resource of the expected kind, which belongs to the current context.
    pub fn owned(&self, handle: Handle, is_expected: fn(Resource) -> bool) -> Result<Resource> {
        let gpu = self.current()?;
        match self.resources.get(&handle).filter(|(_, resource)| is_expected(*resource)) {
            Some(&(owner, resource)) if owner == gpu => Ok(resource),
            Some((owner, resource)) => {
                let what =
                    format!("{resource:?} of GPU {owner} is used in the context of GPU {gpu}");
                self.violation(code::INVALID_HANDLE, &what)
            }
            None => self.violation(code::INVALID_HANDLE, "not a live handle of the right kind"),
        }
    }
}

/// Starts a process that outlives its parent, and notes its id in `helpers`.
#[expect(clippy::zombie_processes)]
fn start_helper(folder: &Path) {
    let helper = Command::new("sleep").arg("60").stdin(Stdio::null()).spawn().expect("sleep");
    let log = File::options().create(true).append(true).open(folder.join("helpers"));
    process::append(&log.expect("a writable log"), &helper.id().to_string());
}
