//! A worker: the process that calls CUDA. It carries out one request at a time, and decides
//! nothing.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, mem, panic, thread};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::limits;
use super::protocol::{Opened, Request, Target, WORKER_VARIABLE};
use super::wire::Wire;
use crate::probe::cuda::{CallError, Driver, Far, Gpu, Nccl, Setup};
use crate::snapshot::BusId;

static SERVED: AtomicBool = AtomicBool::new(false);

/// Lets this program act as the live test's worker process, which is started as a copy of the
/// program. Call this first in `main`. If it returns an exit code, return that code from `main`.
///
/// ```
/// use std::process::ExitCode;
/// use gpu_topo::{Error, LiveTest, Probe, Report, Topology};
///
/// fn check() -> Result<Report, Error> {
///     let snapshot = Probe::new().test(&LiveTest::new().claims_only(true))?;
///     Ok(Report::new(&Topology::new(&snapshot)?))
/// }
///
/// fn main() -> ExitCode {
///     if let Some(code) = gpu_topo::serve_live_test() {
///         return code;
///     }
///     match check() {
///         Ok(report) => println!("{}", report.summary()),
///         Err(error) => println!("{error}"),
///     }
///     ExitCode::SUCCESS
/// }
/// ```
#[must_use]
pub fn serve_live_test() -> Option<ExitCode> {
    if std::env::var_os(WORKER_VARIABLE).is_none() {
        SERVED.store(true, Ordering::Relaxed);
        return None;
    }
    // SAFETY: the handler makes only async-signal-safe system calls.
    unsafe { libc::signal(libc::SIGPWR, end_with_children as *const () as libc::sighandler_t) };
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::POWER));
    let Err(error) = serve();
    eprintln!("{error}");
    if matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset) {
        end_with_children(0);
    }
    Some(ExitCode::FAILURE)
}

/// Kills this worker's process group when the parent has died. The group includes any process that
/// the drivers have started. The parent's death is signalled by SIGPWR, which nothing else sends.
extern "C" fn end_with_children(_signal: libc::c_int) {
    let _ = rustix::process::kill_process_group(rustix::process::getpid(), Signal::KILL);
}

/// Whether `main` has called `serve_live_test`. If not, a copy of this program would run `main`
/// again instead of acting as a worker.
pub(super) fn is_served() -> bool {
    SERVED.load(Ordering::Relaxed)
}

/// Handles requests, and exits the process after the last one. It returns only on an error.
fn serve() -> io::Result<Infallible> {
    let wire = Wire::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    let mut worker = Worker { wire, driver: Driver::default(), gpus: BTreeMap::new(), nccl: None };
    loop {
        let request: Request = match worker.wire.receive() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            request => request?,
        };
        let is_last = matches!(request, Request::Close);
        let reply = worker
            .handle(request)
            .map_err(|error| CallError { ran_short: limits::is_short_of_descriptors(), ..error });
        worker.wire.queue(&reply);
        worker.wire.flush()?;
        if is_last {
            // SAFETY: nothing is left to flush. The usual exit would only add libcuda's
            // destructors.
            unsafe { libc::_exit(0) };
        }
    }
}

struct Worker {
    wire: Wire,
    driver: Driver,
    gpus: BTreeMap<BusId, Gpu>,
    nccl: Option<Nccl>,
}

impl Worker {
    fn handle(&mut self, request: Request) -> Result<Value, CallError> {
        Ok(match request {
            Request::Start => json!(self.driver.start()?),
            Request::Claims(gpu) => json!(self.driver.claims(gpu)?),
            Request::Open(gpus) => json!(self.open(&gpus)),
            Request::EnablePeer { gpu, peer } => {
                json!(self.gpu(gpu)?.enable_peer(self.gpu(peer)?)?)
            }
            Request::DisablePeer { gpu, peer } => {
                json!(self.gpu(gpu)?.disable_peer(self.gpu(peer)?)?)
            }
            Request::Share(gpu) => json!(self.gpu(gpu)?.share()?),
            Request::Export(gpu) => {
                let (ticket, descriptor) = self.gpu_mut(gpu)?.export()?;
                self.wire.attach(descriptor);
                json!(ticket)
            }
            Request::Map(gpu, ticket) => {
                let descriptor = self.wire.detach();
                json!(self.gpu_mut(gpu)?.map(&ticket, descriptor)?)
            }
            Request::Unmap(gpu) => json!(self.gpu_mut(gpu)?.unmap()?),
            Request::Fill { gpu, buffers, pattern } => {
                json!(self.gpu(gpu)?.fill(&buffers, pattern)?)
            }
            Request::Move { gpu, far, movement } => {
                json!(self.gpu(gpu)?.queue(movement, self.far(far)?)?)
            }
            Request::Finish { gpu, lane, timed } => json!(self.gpu(gpu)?.finish(lane, timed)?),
            Request::Check { gpu, target, pattern } => {
                json!(self.gpu(gpu)?.check(self.far(target)?, pattern)?)
            }
            Request::Chase { gpu, far, pattern } => {
                json!(self.gpu(gpu)?.chase(self.far(far)?, pattern)?)
            }
            Request::Receive { gpu, buffer, pattern } => {
                json!(self.gpu(gpu)?.receive(buffer, pattern)?)
            }
            Request::ClaimsMulticast(gpu) => json!(self.gpu(gpu)?.claims_multicast()),
            Request::CreateMulticast(gpu, count) => {
                let descriptor = self.gpu_mut(gpu)?.create_multicast(count)?;
                json!(self.wire.attach(descriptor))
            }
            Request::JoinMulticast(gpu) => {
                let descriptor = self.wire.detach();
                json!(self.gpu_mut(gpu)?.join_multicast(descriptor)?)
            }
            Request::BindMulticast(gpu) => json!(self.gpu(gpu)?.bind_multicast()?),
            Request::LoadNccl(path) => {
                let (nccl, library) = Nccl::load(&path)?;
                self.nccl = Some(nccl);
                json!(library)
            }
            Request::MakeUniqueId => json!(self.nccl()?.make_unique_id()?),
            Request::Join { gpu, unique_id, rank, ranks } => {
                let gpu = self.gpus.get(&gpu).ok_or_else(|| not_open(gpu))?;
                json!(gpu.join(self.nccl.as_mut().ok_or_else(no_nccl)?, &unique_id, rank, ranks)?)
            }
            Request::Collective { gpu, step, pattern } => {
                json!(self.gpu(gpu)?.collective(self.nccl()?, step, pattern)?)
            }
            Request::TimeAllReduce { gpu, bytes } => {
                json!(self.gpu(gpu)?.time_all_reduce(self.nccl()?, bytes)?)
            }
            Request::Close => {
                json!(mem::take(&mut self.gpus).into_values().for_each(Gpu::close_before_exit))
            }
        })
    }

    /// Creating contexts takes most of the test's time, so several are created in parallel.
    fn open(&mut self, gpus: &[(BusId, Setup)]) -> Vec<Opened> {
        let open = |(id, setup): &(BusId, Setup)| Gpu::open(self.driver.device(*id)?, setup);
        let results: Vec<Result<Gpu, CallError>> = match gpus {
            [gpu] => vec![open(gpu)],
            _ => thread::scope(|scope| {
                let start = |gpu| thread::Builder::new().spawn_scoped(scope, move || open(gpu));
                let threads: Vec<_> = gpus.iter().map(start).collect();
                let join = |thread: io::Result<thread::ScopedJoinHandle<'_, _>>| match thread {
                    Ok(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
                    Err(error) => {
                        Err(CallError::without_code(format!("cannot start a thread: {error}")))
                    }
                };
                threads.into_iter().map(join).collect()
            }),
        };
        let mut opened = Vec::new();
        for (&(gpu, _), result) in gpus.iter().zip(results) {
            let host_node = result.map(|open| self.gpus.entry(gpu).or_insert(open).host_node());
            opened.push(Opened { gpu, host_node });
        }
        opened
    }

    fn gpu(&self, id: BusId) -> Result<&Gpu, CallError> {
        self.gpus.get(&id).ok_or_else(|| not_open(id))
    }

    fn gpu_mut(&mut self, id: BusId) -> Result<&mut Gpu, CallError> {
        self.gpus.get_mut(&id).ok_or_else(|| not_open(id))
    }

    fn nccl(&self) -> Result<&Nccl, CallError> {
        self.nccl.as_ref().ok_or_else(no_nccl)
    }

    fn far(&self, target: Target) -> Result<Far<'_>, CallError> {
        Ok(match target {
            Target::Own(buffer) => Far::Own(buffer),
            Target::Peer(peer) => Far::Peer(self.gpu(peer)?),
            Target::Mapped => Far::Mapped,
        })
    }
}

fn not_open(id: BusId) -> CallError {
    CallError::without_code(format!("the test process has not opened the GPU {id}"))
}

fn no_nccl() -> CallError {
    CallError::without_code("NCCL is not loaded")
}
