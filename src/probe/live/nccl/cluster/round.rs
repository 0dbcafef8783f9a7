//! One round: the nodes start their workers, check the data, and then time it.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use itertools::Itertools;

use super::Meeting;
use crate::probe::cuda::Pattern;
use crate::probe::live::nccl::log;
use crate::probe::live::nccl::ranks::{Ranks, SMALL, bus_gb_per_s};
use crate::probe::live::protocol::Request;
use crate::probe::live::workers::{Role, StepError};
use crate::snapshot::{Ending, NcclSetting, NcclStep, Rail, Round};

pub(super) struct Node<'m, 'a, 'p> {
    pub(super) meeting: &'m mut Meeting,
    /// None once it stays out.
    pub(super) ranks: Option<Ranks<'a, 'p>>,
    pub(super) setting: NcclSetting,
    pub(super) deadline: Duration,
    /// The nodes that take part, with the number of their GPUs.
    pub(super) gpus: BTreeMap<u32, usize>,
}

/// One GPU's place in a communicator.
struct Seat {
    invitation: Vec<u8>,
    rank: usize,
    ranks: usize,
}

impl Node<'_, '_, '_> {
    /// Learns who takes part. All use the smallest buffer of any.
    pub(super) fn get_ready(&mut self) -> io::Result<()> {
        let own = self.ranks.as_ref().map(|ranks| (ranks.gpus.len(), ranks.bytes));
        for (node, offer) in self.meeting.agree("ready", &own)? {
            let Some((gpus, bytes)) = offer else { continue };
            self.gpus.insert(node, gpus);
            self.ranks.iter_mut().for_each(|ranks| ranks.bytes = ranks.bytes.min(bytes));
        }
        let longest = self.deadline_for(self.gpus.values().sum()) + 2 * self.deadline;
        self.meeting.patience = self.meeting.patience.max(longest);
        Ok(())
    }

    /// NCCL takes longer to connect more ranks.
    fn deadline_for(&self, ranks: usize) -> Duration {
        self.deadline.mul_f64(3.0 + ranks as f64 / 256.0)
    }

    /// Runs each team at once, and gives the results of all. `by_rail` gives each GPU a communicator
    /// with its counterpart alone; otherwise a team has one.
    pub(super) fn round(
        &mut self,
        name: &str,
        teams: &[Vec<u32>],
        by_rail: bool,
    ) -> io::Result<BTreeMap<u32, Round>> {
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
        let mut rails = self.check(&seats, by_rail);
        let passed = rails.iter().map(|rail| rail.ending == Ending::Passed).collect_vec();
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
            &mut rails,
            &(0..seats.len()).filter(|&index| is_sound(index)).collect_vec(),
        );
        self.read_logs(&mut rails);

        let partner = team.iter().copied().find(|&node| by_rail && node != me);
        let own = (!rails.is_empty()).then_some(Round { partner, rails });
        self.meeting.cluster.rounds.extend(own.clone());
        let all = self.meeting.agree(&format!("{name}-done"), &own)?;
        // Only now, since a partner may need this end until it has finished too.
        self.ranks.iter_mut().for_each(|ranks| ranks.workers.kill_all());
        self.gpus.retain(|node, _| all.contains_key(node));
        Ok(all.into_iter().filter_map(|(node, round)| Some((node, round?))).collect())
    }

    /// Starts the workers, and has the first few invite. A node that cannot stays out from then on.
    fn start(&mut self, hosted: usize) -> Option<Vec<Vec<u8>>> {
        let ranks = self.ranks.as_mut()?;
        let invite = (0..hosted).map(|rank| (Role::Nccl(rank), Request::Invite));
        let started = ranks
            .start(&self.setting, self.deadline)
            .and_then(|()| ranks.workers.ask_all(invite, self.deadline));
        if let Err(error) = &started {
            ranks.workers.kill_all();
            self.meeting.cluster.stayed_out = Some(error.to_string());
            self.ranks = None;
        }
        started.ok()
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
    fn check(&mut self, seats: &[Seat], by_rail: bool) -> Vec<Rail> {
        let deadline = self.deadline_for(seats.first().map_or(0, |seat| seat.ranks));
        let Some(ranks) = &mut self.ranks else { return Vec::new() };
        let mut steps =
            vec![(NcclStep::AllReduce, ranks.bytes), (NcclStep::AllGather, ranks.bytes)];
        if by_rail {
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
        let start = ranks.workers.now();
        let mut rails = Vec::new();
        for index in 0..seats.len() {
            let (role, gpu) = (Role::Nccl(index), ranks.gpus[index].0.into());
            let mut receive = || -> Result<Ending, StepError> {
                ranks.workers.receive_by::<()>(role, start, deadline)?;
                for _ in &steps {
                    let words = ranks.workers.receive_by(role, start, deadline)?;
                    if words > 0 {
                        return Ok(Ending::Wrong { gpu, words });
                    }
                }
                Ok(Ending::Passed)
            };
            let ending = receive().unwrap_or_else(|error| error.ending());
            rails.push(Rail {
                gpu,
                nic: None,
                carrier: None,
                ending,
                said: Vec::new(),
                gb_per_s: None,
            });
        }
        rails
    }

    /// Takes the better of two timings.
    fn time(&mut self, seats: &[Seat], rails: &mut [Rail], sound: &[usize]) {
        let deadline = self.deadline_for(0);
        let Some(ranks) = &mut self.ranks else { return };
        for &index in sound.iter().chain(sound) {
            ranks.workers.send(
                Role::Nccl(index),
                &Request::TimeAllReduce { gpu: ranks.gpus[index].0, bytes: ranks.bytes },
            );
        }
        let start = ranks.workers.now();
        for &index in sound {
            let mut receive =
                || ranks.workers.receive_by::<f64>(Role::Nccl(index), start, deadline);
            match receive().and_then(|first| Ok(first.min(receive()?))) {
                Ok(seconds) => {
                    rails[index].gb_per_s =
                        Some(bus_gb_per_s(ranks.bytes, seats[index].ranks, seconds))
                }
                Err(error) => rails[index].ending = error.ending(),
            }
        }
    }

    fn read_logs(&self, rails: &mut [Rail]) {
        let Some(ranks) = &self.ranks else { return };
        for (index, rail) in rails.iter_mut().enumerate() {
            let log = ranks.workers.log(Role::Nccl(index));
            (rail.carrier, rail.nic) = log::way_out(&log);
            if rail.ending.is_fault() {
                rail.said = log::warnings(&log);
            }
        }
    }
}
