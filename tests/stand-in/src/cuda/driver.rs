//! Contexts, what they own, and peer access. Misuse gets an error and a line in `violations`.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::forwarded::Forwarded;
use super::simulated::Simulated;
use super::work::Job;
use super::{Backend, Handle, Resource, Result, code, ordinals};
use crate::machine::{Machine, Pair};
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
    /// The call under way.
    pub call: &'static str,
    /// Every call fails from now on.
    pub poisoned: bool,
    pub synchronisations: u64,
    /// The jobs that wait on each stream.
    pub queues: BTreeMap<Handle, Vec<Job>>,
    /// Each resource, with the GPU that owns it.
    pub resources: BTreeMap<Handle, (usize, Resource)>,
    /// Which GPU may access which.
    pub enabled: BTreeSet<(usize, usize)>,
    /// How often each live context has been retained.
    contexts: BTreeMap<usize, u32>,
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
        machine.driver.cuda_error.map_or(Ok(()), Err)?;
        let devices = ordinals::assign(machine, selection);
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
            contexts: BTreeMap::new(),
        })
    }

    pub fn violation<T>(&self, code: u32, what: &str) -> Result<T> {
        let log =
            File::options().create(true).append(true).open(self.folder.join(process::VIOLATIONS));
        process::append(&log.expect("a writable log"), &format!("{}: {what}", self.call));
        Err(code)
    }

    /// The GPU that a device handle, which is its ordinal, stands for.
    pub fn gpu(&self, device: i32) -> Result<usize> {
        self.devices.get(device as usize).copied().ok_or(code::INVALID_DEVICE)
    }

    /// The pair, if CUDA claims peer access for it.
    pub fn claim(&self, from: usize, to: usize) -> Option<Pair> {
        Some(self.machine.pair(from, to)).filter(|pair| from != to && pair.access)
    }

    pub fn retain(&mut self, gpu: usize) -> Result<Handle> {
        let machine = self.machine;
        machine.gpus[gpu].open_error.map_or(Ok(()), Err)?;
        self.backend.retain_context()?;
        *self.contexts.entry(gpu).or_default() += 1;
        if !machine.gpus[gpu].stuck {
            let root = self.folder.join(process::ROOT);
            sysroot::wake_links(&root, &machine.hardware, machine.function(gpu));
        }
        Ok(FIRST_CONTEXT + gpu as Handle)
    }

    pub fn release(&mut self, gpu: usize) -> Result {
        let Some(retained) = self.contexts.get_mut(&gpu) else {
            return self.violation(code::INVALID_CONTEXT, &format!("GPU {gpu} has no context"));
        };
        *retained -= 1;
        if *retained == 0 {
            self.contexts.remove(&gpu);
            self.enabled.retain(|&(from, to)| from != gpu && to != gpu);
            if let Some((_, left)) = self.resources.values().find(|(owner, _)| *owner == gpu) {
                return self
                    .violation(code::INVALID_VALUE, &format!("GPU {gpu} still has {left:?}"));
            }
        }
        self.backend.release_context()
    }

    /// A poisoned process cannot release anything, so it is not blamed.
    pub fn exit(&mut self) {
        self.call = "exit";
        for gpu in self.contexts.keys().filter(|_| !self.poisoned) {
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
        CURRENT.set(Some(self.context(context)?));
        self.backend.enter_context()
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
        if self.enabled.range((gpu, 0)..(gpu + 1, 0)).count() == MOST_PEERS {
            return Err(code::TOO_MANY_PEERS);
        }
        self.enabled.insert((gpu, peer));
        Ok(())
    }

    pub fn disable_peer(&mut self, context: Handle) -> Result {
        let pair = (self.current()?, self.context(context)?);
        if self.enabled.remove(&pair) { Ok(()) } else { Err(code::PEER_ACCESS_NOT_ENABLED) }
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

impl Resource {
    pub fn is_module(self) -> bool {
        self == Self::Module
    }

    pub fn is_stream(self) -> bool {
        matches!(self, Self::Stream { .. })
    }

    pub fn is_event(self) -> bool {
        matches!(self, Self::Event { .. })
    }

    pub fn is_memory(self) -> bool {
        matches!(self, Self::Memory { .. })
    }

    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Pinned { .. })
    }

    /// How many addresses it covers.
    pub fn bytes(self) -> u64 {
        match self {
            Self::Memory { bytes } | Self::Pinned { bytes, .. } => bytes,
            _ => 0,
        }
    }
}
