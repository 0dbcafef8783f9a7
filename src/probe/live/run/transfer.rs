//! Runs transfers as requests to the workers. Each GPU fills its own buffers, the accessing GPU
//! moves the data, and the owner of the destination checks it.
//!
//! This module only returns the outcome of each transfer. It does not record results or recover
//! from failures.

use crate::probe::cuda::{Buffer, Chase, Fill, Motion, Movement, Pattern, SAMPLES, Tally};
use crate::probe::live::plan::{Flow, Reach};
use crate::probe::live::protocol::{Request, Target};
use crate::probe::live::workers::{Role, StepError, Workers};
use crate::snapshot::{Attempt, BusId, Damage, Delivery, Mechanism, Way};

/// A fresh pattern, to be moved along a flow.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub(super) flow: Flow,
    /// None for atomic additions.
    pub(super) way: Option<Way>,
    /// The stream to use. A GPU's second lane has its own buffers, so that it can transfer to and
    /// from the host at the same time.
    pub(super) lane: u8,
    pub(super) pattern: Pattern,
}

/// How often each transfer is copied. Only the last copy can be checked.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub(super) copies: usize,
    pub(super) timed: bool,
}

impl Pace {
    pub(super) const ONCE: Self = Self { copies: 1, timed: false };
    pub(super) const TIMED: Self = Self { copies: 1 + SAMPLES, timed: true };
    /// Untimed copies follow the timed ones, so that a slower transfer is still timed under load
    /// from the faster ones.
    pub(super) const CONCURRENT: Self = Self { copies: 3 + SAMPLES, timed: true };
}

/// A step that ended the transfers early. Replies may be outstanding, so the workers must be
/// killed.
pub(super) struct Stop {
    /// The index of the transfer that the step belonged to.
    pub(super) index: usize,
    pub(super) stage: Phase,
    pub(super) error: StepError,
}

#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// This GPU was filling its own memory, with no peer involved.
    Fill(BusId),
    /// The transfer itself, or its check.
    Move,
    ReadBack,
}

/// A GPU in a worker, and one of its buffers.
#[derive(Clone, Copy)]
struct End {
    role: Role,
    gpu: BusId,
    buffer: Buffer,
}

/// Runs the transfers at the same time, and calls `while_moving` when all are queued. Results are
/// pushed to `attempts` in order. If a step fails, `attempts` keeps the results so far.
pub(super) fn run(
    workers: &mut Workers<'_>,
    transfers: &[Transfer],
    pace: Pace,
    while_moving: impl FnOnce(),
    attempts: &mut Vec<Attempt>,
) -> Result<(), Stop> {
    fill(workers, transfers)?;
    let rates = move_all(workers, transfers, pace, while_moving)?;
    for transfer in transfers {
        let End { role, gpu, buffer } = transfer.destination();
        let (target, pattern) = (Target::Own(buffer), transfer.pattern);
        workers.send(role, &Request::Check { gpu, target, pattern });
    }
    for (index, (transfer, gb_per_s)) in transfers.iter().zip(rates).enumerate() {
        let tally = workers.receive(transfer.destination().role, transfer.pattern.bytes);
        attempts.push(match transfer.damage(tally.map_err(stop(index, Phase::Move))?) {
            Some(damage) => Delivery::Wrong(damage).into(),
            None => Attempt { delivery: Delivery::Ok, gb_per_s },
        });
    }
    for (index, (transfer, attempt)) in transfers.iter().zip(attempts).enumerate() {
        if let Delivery::Wrong(damage) = &mut attempt.delivery {
            damage.mirrored =
                is_mirrored(workers, transfer).map_err(stop(index, Phase::ReadBack))?;
        }
    }
    Ok(())
}

/// Measures latency by reading the far buffer of a read transfer one word at a time.
pub(super) fn chase(workers: &mut Workers<'_>, transfer: Transfer) -> Result<Chase, Stop> {
    fill(workers, &[transfer])?;
    let End { role, gpu, .. } = transfer.near();
    let request = Request::Chase { gpu, far: transfer.target(), pattern: transfer.pattern };
    workers.ask(role, &request).map_err(stop(0, Phase::Move))
}

/// Makes a running kernel on the accessing GPU signal a running kernel on the owner, which is in
/// another process.
pub(super) fn signal(
    workers: &mut Workers<'_>,
    transfer: Transfer,
) -> Result<Option<Delivery>, Stop> {
    let Transfer { lane, pattern, .. } = transfer;
    let (near, far) = (transfer.near(), transfer.far());
    let poison = Request::Fill { gpu: far.gpu, buffers: vec![(far.buffer, Fill::Poison)], pattern };
    workers.ask::<()>(far.role, &poison).map_err(stop(0, Phase::Fill(far.gpu)))?;
    let movement = Movement {
        lane,
        near: near.buffer,
        motion: Motion::Send,
        pattern,
        copies: 1,
        timed: false,
    };
    workers.send(far.role, &Request::Receive { gpu: far.gpu, buffer: far.buffer, pattern });
    workers.send(near.role, &Request::Move { gpu: near.gpu, far: transfer.target(), movement });
    workers.send(near.role, &Request::Finish { gpu: near.gpu, lane, timed: false });

    let queued = workers.receive::<()>(near.role, 0);
    let sent = queued.and_then(|()| workers.receive::<Vec<f64>>(near.role, pattern.bytes));
    sent.and_then(|_| workers.receive(far.role, 0)).map_err(stop(0, Phase::Move))
}

/// Puts the pattern in each source, and its inverse in each destination.
fn fill(workers: &mut Workers<'_>, transfers: &[Transfer]) -> Result<(), Stop> {
    let mut awaited = Vec::new();
    for (index, transfer) in transfers.iter().enumerate() {
        let (to, pattern) = (transfer.destination(), transfer.pattern);
        let mut fills = vec![(to, vec![(to.buffer, Fill::Poison)])];
        match transfer.source() {
            Some(from) if from.gpu == to.gpu => fills[0].1.push((from.buffer, Fill::Pattern)),
            Some(from) => fills.insert(0, (from, vec![(from.buffer, Fill::Pattern)])),
            None => {}
        }
        for (End { role, gpu, .. }, buffers) in fills {
            workers.send(role, &Request::Fill { gpu, buffers, pattern });
            awaited.push((role, pattern.bytes, stop(index, Phase::Fill(gpu))));
        }
    }
    awaited
        .into_iter()
        .try_for_each(|(role, bytes, stop)| workers.receive(role, bytes).map_err(stop))
}

/// Queues every transfer, then waits for each. Returns the GB/s of those that were timed.
fn move_all(
    workers: &mut Workers<'_>,
    transfers: &[Transfer],
    Pace { copies, timed }: Pace,
    while_moving: impl FnOnce(),
) -> Result<Vec<Option<f64>>, Stop> {
    let mut movers = Vec::new();
    for (index, transfer @ &Transfer { lane, pattern, .. }) in transfers.iter().enumerate() {
        for (End { role, gpu, buffer: near }, far, motion) in transfer.parts() {
            let movement = Movement { lane, near, motion, pattern, copies, timed };
            workers.send(role, &Request::Move { gpu, far, movement });
            movers.push((index, role, gpu));
        }
    }
    for &(index, role, gpu) in &movers {
        workers.send(role, &Request::Finish { gpu, lane: transfers[index].lane, timed });
    }
    // The timeout allows for all the bytes: the transfers may share one link, and queueing may have
    // to wait for room in the stream.
    let load = copies * transfers.iter().map(|transfer| transfer.pattern.bytes).sum::<usize>();
    for &(index, role, _) in &movers {
        workers.receive::<()>(role, load).map_err(stop(index, Phase::Move))?;
    }
    while_moving();
    let mut rates = vec![None; transfers.len()];
    for (index, role, _) in movers {
        let seconds = workers.receive(role, load).map_err(stop(index, Phase::Move))?;
        rates[index] = median_gb_per_s(transfers[index].pattern.bytes, seconds);
    }
    Ok(rates)
}

/// Whether the writer reads back the data that the owner did not receive. Some VMs give the writer
/// a private copy of its peer's memory, so only the writer sees what it wrote.
fn is_mirrored(workers: &mut Workers<'_>, transfer: &Transfer) -> Result<bool, StepError> {
    let End { role, gpu, .. } = transfer.near();
    if transfer.destination().gpu == gpu {
        return Ok(false);
    }
    let pattern = transfer.pattern;
    workers.send(role, &Request::Check { gpu, target: transfer.target(), pattern });
    Ok(transfer.damage(workers.receive(role, pattern.bytes)?).is_none())
}

fn median_gb_per_s(bytes: usize, mut seconds: Vec<f64>) -> Option<f64> {
    seconds.sort_by(f64::total_cmp);
    let rate = (bytes as f64 / seconds.get(seconds.len() / 2)? / 1e7).round() / 100.0;
    rate.is_finite().then_some(rate)
}

fn stop(index: usize, stage: Phase) -> impl FnOnce(StepError) -> Stop {
    move |error| Stop { index, stage, error }
}

/// The worker in which a GPU plays its part in a flow.
pub(super) fn role(flow: Flow, gpu: BusId) -> Role {
    if flow.crosses_processes() { Role::Rank(gpu) } else { Role::Main }
}

impl Transfer {
    fn damage(&self, tally: Tally) -> Option<Damage> {
        tally.damage(self.pattern.bytes as u64 / 4, self.pattern.seed)
    }

    /// Each GPU that accesses the far buffer, with the `Target` by which it refers to the buffer.
    /// Both GPUs take part in atomic additions.
    fn parts(&self) -> Vec<(End, Target, Motion)> {
        let accessor = |motion: Motion| (self.near(), self.target(), motion);
        match self.way {
            Some(way) if way.is_read() => {
                vec![accessor(Motion::Read { by_kernel: way.by_kernel() })]
            }
            Some(way) => vec![accessor(Motion::Write { by_kernel: way.by_kernel() })],
            None => vec![
                accessor(Motion::Add { as_owner: false }),
                (self.far(), Target::Own(self.far().buffer), Motion::Add { as_owner: true }),
            ],
        }
    }

    fn source(&self) -> Option<End> {
        self.way.map(|way| if way.is_read() { self.far() } else { self.near() })
    }

    fn destination(&self) -> End {
        if self.way.is_some_and(Way::is_read) { self.near() } else { self.far() }
    }

    fn near(&self) -> End {
        let buffer = if self.lane == 0 { Buffer::Local } else { Buffer::Shared };
        End { role: role(self.flow, self.flow.gpu), gpu: self.flow.gpu, buffer }
    }

    /// The far buffer, as its owner knows it.
    fn far(&self) -> End {
        let (gpu, buffer) = match self.flow.reach {
            Reach::Own => (self.flow.gpu, Buffer::Shared),
            Reach::Host => (self.flow.gpu, Buffer::Host(self.lane)),
            Reach::Peer(peer, Mechanism::Export) => (peer, Buffer::Exported),
            Reach::Peer(peer, _) => (peer, Buffer::Shared),
        };
        End { role: role(self.flow, gpu), gpu, buffer }
    }

    /// The far buffer, as the accessor knows it.
    fn target(&self) -> Target {
        match self.flow.reach {
            Reach::Own | Reach::Host => Target::Own(self.far().buffer),
            Reach::Peer(..) if self.flow.crosses_processes() => Target::Mapped,
            Reach::Peer(peer, _) => Target::Peer(peer),
        }
    }
}
