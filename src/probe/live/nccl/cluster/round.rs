//! One round: the nodes start their workers, check the data, and then time it.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::Meeting;
use crate::probe::cuda::Pattern;

use crate::probe::live::nccl::ranks::{Ranks, SMALL, bus_gb_per_s};
use crate::probe::live::protocol::Request;
use crate::probe::live::workers::{Role, Wait};
use crate::snapshot::{Ending, NcclSetting, NcclStep, Run, RunKind};

/// This node, as it takes part in the rounds.
pub(crate) struct Node<'m, 'p> {
    pub(crate) meeting: &'m mut Meeting,
    /// None once it stays out.
    ranks: Option<Ranks<'p>>,
    setting: NcclSetting,
    deadline: Duration,
    /// The longest that NCCL took to start on any node by itself.
    slowest_start: Duration,
    /// The nodes that take part, with the number of their GPUs.
    pub(crate) gpus: BTreeMap<u32, usize>,
    /// Its own record of each round so far.
    pub(crate) runs: Vec<Run>,
}

/// One GPU's place in a communicator.
struct Seat {
    invitation: Vec<u8>,
    rank: usize,
    ranks: usize,
}

impl<'m, 'p> Node<'m, 'p> {
    pub(crate) fn new(
        meeting: &'m mut Meeting,
        ranks: Option<Ranks<'p>>,
        deadline: Duration,
    ) -> Self {
        let mut setting = NcclSetting::new();
        if !meeting.hosts.values().all_unique() {
            // NCCL would take nodes of one name for one machine.
            setting.insert("NCCL_HOSTID".into(), Some(format!("topo-node-{}", meeting.node())));
        }
        let (slowest_start, gpus, runs) = Default::default();
        Self { meeting, ranks, setting, deadline, slowest_start, gpus, runs }
    }

    /// Learns who takes part. All use the smallest buffer of any.
    pub(crate) fn get_ready(&mut self, own_start: Duration) -> io::Result<()> {
        let own = self.ranks.as_ref().map(|ranks| (ranks.gpus.len(), ranks.bytes, own_start));
        for (node, offer) in self.meeting.agree("ready", &own)? {
            let Some((gpus, bytes, start)) = offer else { continue };
            self.gpus.insert(node, gpus);
            self.slowest_start = self.slowest_start.max(start);
            self.ranks.iter_mut().for_each(|ranks| ranks.bytes = ranks.bytes.min(bytes));
        }
        let longest = self.deadline_for(self.gpus.values().sum()) + 2 * self.deadline;
        self.meeting.patience = self.meeting.patience.max(longest);
        Ok(())
    }

    /// NCCL takes longer to connect more ranks.
    fn deadline_for(&self, ranks: usize) -> Duration {
        self.deadline.mul_f64(3.0 + ranks as f64 / 256.0).max(2 * self.slowest_start)
    }

    /// Runs each team at once, and gives the results of all. `by_rail` gives each GPU a communicator
    /// with its counterpart alone; otherwise a team has one.
    pub(crate) fn round(
        &mut self,
        name: &str,
        teams: &[Vec<u32>],
        by_rail: bool,
    ) -> io::Result<BTreeMap<u32, Run>> {
        let me = self.meeting.node();
        let team = teams.iter().find(|team| team.contains(&me)).map_or(&[][..], Vec::as_slice);
        let hosted = match team.first() {
            Some(&first) if first == me && by_rail => self.gpus[&me],
            first => usize::from(first == Some(&me)),
        };
        let invitations = if team.is_empty() { Some(Vec::new()) } else { self.start(hosted) };
        let invitations = self.meeting.agree(&format!("{name}-invited"), &invitations)?;
        self.gpus.retain(|node, _| invitations.get(node).is_some_and(Option::is_some));
        let seats = self.seats(team, &invitations, by_rail);

        // The rails are timed together, and only where every end is sound, so that none waits for another.
        let partner = team.iter().copied().find(|&node| by_rail && node != me);
        let mut run = self.check(&seats, partner.map_or(RunKind::Cluster, RunKind::Pair));
        let passed = run.ranks.iter().map(|rank| rank.passed()).collect_vec();
        let passed = self.meeting.agree(&format!("{name}-checked"), &passed)?;
        let is_sound = |index: usize| {
            team.iter().all(|node| {
                passed.get(node).is_some_and(|rails| {
                    if by_rail { rails.get(index) == Some(&true) } else { !rails.contains(&false) }
                })
            })
        };
        self.time(
            &seats,
            &mut run,
            (0..seats.len()).filter(|&index| is_sound(index)).collect_vec(),
        );
        self.ranks.iter().for_each(|ranks| ranks.read_logs(&mut run));
        // Every node reads every other's record, and the list of connections is long.
        run.ranks.iter_mut().for_each(|rank| rank.connections.clear());

        let own = (!run.ranks.is_empty()).then_some(run);
        self.runs.extend(own.clone());
        let all = self.meeting.agree(&format!("{name}-done"), &own)?;
        // Only now, since a partner may need this end until it has finished too.
        self.ranks.iter_mut().for_each(|ranks| ranks.workers.kill_all());
        self.gpus.retain(|node, _| all.contains_key(node));
        Ok(all.into_iter().filter_map(|(node, round)| Some((node, round?))).collect())
    }

    /// Starts the workers, and has the first few invite. A node that cannot stays out from then on.
    fn start(&mut self, hosted: usize) -> Option<Vec<Vec<u8>>> {
        let (deadline, ranks) = (self.deadline_for(0), self.ranks.as_mut()?);
        let mut run = ranks.record(RunKind::Cluster, self.setting.clone(), Ending::Unfinished);
        let started = ranks.start(&mut run, deadline);
        let invitations =
            started.and_then(|()| ranks.ask(&mut run, hosted, deadline, |_, _| Request::Invite));
        if invitations.is_none() {
            ranks.workers.kill_all();
            self.meeting.cluster.stayed_out = Some(run.ending().to_string());
            self.ranks = None;
        }
        invitations
    }

    /// There are none if a node of the team has dropped out.
    fn seats(
        &self,
        team: &[u32],
        invitations: &BTreeMap<u32, Option<Vec<Vec<u8>>>>,
        by_rail: bool,
    ) -> Vec<Seat> {
        let me = self.meeting.node();
        let counts: Option<Vec<usize>> =
            team.iter().map(|node| self.gpus.get(node).copied()).collect();
        let (Some(counts), Some(place)) = (counts, team.iter().position(|&node| node == me)) else {
            return Vec::new();
        };
        let mut invitations = invitations[&team[0]].iter().flatten().cloned();
        if by_rail {
            let shared = invitations.take(counts.into_iter().min().unwrap_or(0));
            return shared
                .map(|invitation| Seat { invitation, rank: place, ranks: team.len() })
                .collect();
        }
        let (invitation, first) =
            (invitations.next().unwrap_or_default(), counts[..place].iter().sum::<usize>());
        (first..first + counts[place])
            .map(|rank| Seat { invitation: invitation.clone(), rank, ranks: counts.iter().sum() })
            .collect()
    }

    /// Each worker gets all its steps at once, so that a rail that hangs holds up no other.
    fn check(&mut self, seats: &[Seat], kind: RunKind) -> Run {
        let deadline = self.deadline_for(seats.first().map_or(0, |seat| seat.ranks));
        let Some(ranks) = &mut self.ranks else { return Run::new(kind, Vec::new()) };
        let mut steps =
            vec![(NcclStep::AllReduce, ranks.bytes), (NcclStep::AllGather, ranks.bytes)];
        if kind != RunKind::Cluster {
            // Among all, that would connect every rank to every other.
            steps.extend([(NcclStep::SendReceive, ranks.bytes), (NcclStep::AllReduce, SMALL)]);
        }
        for (index, Seat { invitation, rank, ranks: size }) in seats.iter().enumerate() {
            let (role, gpu) = (Role::Nccl(index), ranks.gpus[index].0);
            ranks.workers.send(
                role,
                &Request::Join { gpu, invitation: invitation.clone(), rank: *rank, ranks: *size },
            );
            // Every rank has the invitation, and no two communicators have the same.
            let seed = invitation
                .iter()
                .fold(0u32, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
            for (number, &(step, bytes)) in (0..).zip(&steps) {
                ranks.workers.send(
                    role,
                    &Request::Collective {
                        gpu,
                        step,
                        pattern: Pattern { seed: seed.wrapping_add(number), bytes },
                    },
                );
            }
        }
        let mut run = ranks.record(kind, NcclSetting::new(), Ending::Passed);
        run.ranks.truncate(seats.len());
        let mut sound = (0..seats.len()).collect_vec();
        receive::<()>(ranks, &mut run, &mut sound, deadline);
        for (step, _) in steps {
            sound.iter().for_each(|&index| run.ranks[index].step = Some(step));
            for (index, words) in receive::<u64>(ranks, &mut run, &mut sound, deadline) {
                if words > 0 {
                    run.ranks[index].ending =
                        Ending::Wrong { gpu: ranks.gpus[index].0.into(), words };
                    sound.retain(|&other| other != index);
                }
            }
        }
        run
    }

    /// Takes the better of two timings.
    fn time(&mut self, seats: &[Seat], run: &mut Run, mut sound: Vec<usize>) {
        let deadline = self.deadline_for(0);
        let Some(ranks) = &mut self.ranks else { return };
        for &index in sound.iter().chain(&sound) {
            let request = Request::TimeAllReduce { gpu: ranks.gpus[index].0, bytes: ranks.bytes };
            ranks.workers.send(Role::Nccl(index), &request);
        }
        for _ in 0..2 {
            for (index, seconds) in receive::<f64>(ranks, run, &mut sound, deadline) {
                let rate = bus_gb_per_s(ranks.bytes, seats[index].ranks, seconds);
                let best = &mut run.ranks[index].bus_gb_per_s;
                *best = Some(best.map_or(rate, |best| best.max(rate)));
            }
        }
    }
}

/// The next reply of each rank that is still `sound`. One that fails is so no longer.
fn receive<T: DeserializeOwned>(
    ranks: &mut Ranks<'_>,
    run: &mut Run,
    sound: &mut Vec<usize>,
    deadline: Duration,
) -> Vec<(usize, T)> {
    let roles = sound.iter().copied().map(Role::Nccl).collect_vec();
    let wait = Wait { subject: "NCCL between the nodes", deadline, together: false };
    let mut values = Vec::new();
    for (&index, reply) in
        sound.iter().zip(ranks.workers.gather(&roles, &wait).into_iter().flatten())
    {
        match reply {
            Ok(value) => values.push((index, value)),
            Err(error) => run.ranks[index].ending = error.ending(),
        }
    }
    *sound = values.iter().map(|&(index, _)| index).collect();
    values
}
