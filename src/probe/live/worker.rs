//! The child process: it carries out one request at a time.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::protocol::{CHILD_VARIABLE, Flow, Memory, Request};
use super::transfer::{self, Ends};
use crate::probe::cuda::{Driver, Gpu, plain};
use crate::snapshot::{BusId, Failure};

static SERVED: AtomicBool = AtomicBool::new(false);

/// Lets this program serve as its own live test process. Call it first in `main`, and if it gives
/// an exit code, return that.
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
    if std::env::var_os(CHILD_VARIABLE).is_none() {
        SERVED.store(true, Ordering::Relaxed);
        return None;
    }
    // SAFETY: this only asks the kernel to kill us if the parent dies.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
    Some(if serve().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Whether a copy of this program would serve the test, rather than run `main` all over again.
pub(super) fn is_served() -> bool {
    SERVED.load(Ordering::Relaxed)
}

fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut worker = Worker::default();
    for line in BufReader::new(&socket).lines() {
        let request: Request = serde_json::from_str(&line?)?;
        let reply = serde_json::to_string(&worker.handle(&request))? + "\n";
        (&socket).write_all(reply.as_bytes())?;
        if matches!(request, Request::Close) {
            break;
        }
    }
    Ok(())
}

#[derive(Default)]
struct Worker {
    driver: Driver,
    gpus: BTreeMap<BusId, Gpu>,
}

impl Worker {
    fn handle(&mut self, request: &Request) -> Result<Value, Failure> {
        Ok(match *request {
            Request::Start => {
                self.driver = Driver::start()?;
                Value::Null
            }
            Request::Survey => json!(self.driver.survey()?),
            Request::Open(id, ref setup) => {
                let gpu = Gpu::open(self.driver.device(id)?, setup)?;
                json!(self.gpus.entry(id).or_insert(gpu).host_node())
            }
            Request::PeerAccess { gpu, peer, enabled } => {
                json!(self.gpu(gpu)?.set_peer_access(self.gpu(peer)?, enabled)?)
            }
            Request::Move { ref flows, way, seed, timed } => {
                let ends: Result<Vec<Ends<'_>>, Failure> =
                    flows.iter().map(|&flow| self.ends(flow)).collect();
                json!(transfer::attempt(&ends?, way, seed, timed)?)
            }
            Request::Latency { flow, seed } => json!(transfer::latency(self.ends(flow)?, seed)?),
            Request::Close => {
                self.gpus.clear();
                Value::Null
            }
        })
    }

    fn gpu(&self, id: BusId) -> Result<&Gpu, Failure> {
        self.gpus.get(&id).ok_or_else(|| plain(format!("{id} is not open")))
    }

    fn ends(&self, flow: Flow) -> Result<Ends<'_>, Failure> {
        let gpu = self.gpu(flow.gpu)?;
        let far = match flow.memory {
            Memory::Own => gpu.shared(),
            Memory::Host => gpu.host(),
            Memory::Peer(peer) => self.gpu(peer)?.shared(),
        };
        Ok(Ends { near: gpu.local(), far })
    }
}
