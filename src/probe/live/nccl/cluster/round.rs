//! One test round: the nodes start their workers, check that NCCL delivers the right data, and then
//! measure its bandwidth.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::Meeting;
use crate::probe::cuda::Pattern;
use crate::probe::live::nccl::ranks::{Ranks, SMALL, bus_gb_per_s};
use crate::probe::live::protocol::Request;
use crate::probe::live::workers::{Role, StepError, Wait};
use crate::snapshot::logs::nccl::ends_with_known_error;
use crate::snapshot::{Ending, NcclSetting, NcclStep, Run, RunKind, Timing};

/// How long to keep waiting for NCCL after an error in its log, or after another rank has failed.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// This node's state during the test rounds.
pub(crate) struct Node<'m, 'p> {
    pub(crate) meeting: &'m mut Meeting,
    /// This node's NCCL workers, or `None` if it no longer takes part.
    ranks: Option<Ranks<'p>>,
    /// The timeout of one step, and the longest time that NCCL took to start on any single node.
    deadline: Duration,
    slowest_start: Duration,
    /// Whether a failure is known or expected. If so, a round gets about a third of the usual
    /// timeout.
    pub(crate) has_short_timeout: bool,
    /// The nodes that take part, with the number of their GPUs.
    pub(crate) gpus: BTreeMap<u32, usize>,
    /// This node's result for each round so far.
    pub(crate) runs: Vec<Run>,
}

/// Which GPUs share a communicator within a team (a group of nodes that are tested together).
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pairing {
    All,
    /// Each GPU and the one at the same position on the other node.
    Counterparts,
    /// Each GPU and the one on the other node whose position differs by half the number of GPUs.
    /// That GPU is on another rail.
    Across,
}

/// One GPU's place in a communicator.
struct Placement {
    unique_id: Vec<u8>,
    rank: usize,
    ranks: usize,
    /// The name of the flag file that any rank of the communicator creates when it fails.
    flag: String,
}

impl<'m, 'p> Node<'m, 'p> {
    pub(crate) fn new(
        meeting: &'m mut Meeting,
        ranks: Option<Ranks<'p>>,
        deadline: Duration,
    ) -> Self {
        let (slowest_start, gpus, runs) = Default::default();
        Self { meeting, ranks, deadline, slowest_start, has_short_timeout: false, gpus, runs }
    }

    /// Finds out which nodes take part. All nodes then use the smallest buffer size that any has.
    pub(crate) fn get_ready(&mut self, own_start: Duration) -> io::Result<()> {
        let own = self
            .ranks
            .as_ref()
            .map(|ranks| (ranks.gpus.len(), ranks.bytes, ranks.may_time_large, own_start));
        for (node, offer) in self.meeting.agree("ready", &own)? {
            let Some((gpus, bytes, may_time_large, start)) = offer else { continue };
            self.gpus.insert(node, gpus);
            self.slowest_start = self.slowest_start.max(start);
            if let Some(ranks) = &mut self.ranks {
                ranks.bytes = ranks.bytes.min(bytes);
                ranks.may_time_large &= may_time_large;
            }
        }
        Ok(())
    }

    /// The timeout for a communicator of this size. NCCL takes longer to connect more ranks.
    fn deadline_for(&self, ranks: usize) -> Duration {
        let deadlines = if self.has_short_timeout { 1.0 } else { 3.0 };
        self.deadline.mul_f64(deadlines + ranks as f64 / 256.0).max(2 * self.slowest_start)
    }

    /// Tests all teams at the same time, and returns every node's result.
    pub(crate) fn round(
        &mut self,
        name: &str,
        teams: &[Vec<u32>],
        pairing: Pairing,
        setting: &NcclSetting,
    ) -> io::Result<BTreeMap<u32, Run>> {
        let me = self.meeting.node();
        let team = teams.iter().find(|team| team.contains(&me)).map_or(&[][..], Vec::as_slice);
        let id_count = match team.first() {
            Some(&first) if first == me && pairing != Pairing::All => self.gpus[&me],
            first => usize::from(first == Some(&me)),
        };
        let ids = if team.is_empty() { Some(Vec::new()) } else { self.start(id_count, setting) };
        let ids = self.meeting.agree(&format!("{name}-invited"), &ids)?;
        self.gpus.retain(|node, _| ids.get(node).is_some_and(Option::is_some));
        let placements = self.placements(name, team, &ids, pairing);
        let kind = match (pairing, team.iter().copied().find(|&node| node != me)) {
            (Pairing::Counterparts, Some(partner)) => RunKind::Pair(partner),
            (Pairing::Across, Some(partner)) => RunKind::Across(partner),
            _ => RunKind::Cluster,
        };
        let mut run = self.check(&placements, kind, setting);
        if pairing != Pairing::Across {
            self.time(name, team, &placements, &mut run)?;
        }
        self.ranks.iter().for_each(|ranks| ranks.read_logs(&mut run));
        // Every node reads every other node's record, so keep only what the rules need.
        for rank in &mut run.ranks {
            (rank.connections, rank.interfaces, rank.variables) = Default::default();
        }
        let own = (!run.ranks.is_empty()).then_some(run);
        self.runs.extend(own.clone());
        let all = self.meeting.agree(&format!("{name}-done"), &own)?;
        // The workers are restarted only here, because a partner node may need them until it has
        // finished too.
        self.ranks.iter_mut().for_each(|ranks| ranks.workers.restart());
        self.gpus.retain(|node, _| all.contains_key(node));
        Ok(all.into_iter().filter_map(|(node, round)| Some((node, round?))).collect())
    }

    /// Starts the workers, and gets an NCCL unique id from each of the first `id_count`. If that
    /// fails twice, this node takes no part in this round or any later one.
    fn start(&mut self, id_count: usize, setting: &NcclSetting) -> Option<Vec<Vec<u8>>> {
        let mut setting = setting.clone();
        if !self.meeting.members.values().map(|member| &member.host).all_unique() {
            // NCCL would treat nodes with the same host name as one machine.
            setting
                .insert("NCCL_HOSTID".into(), Some(format!("topo-node-{}", self.meeting.node())));
        }
        let (deadline, ranks) = (3 * self.deadline.max(self.slowest_start), self.ranks.as_mut()?);
        let mut run = Run::new(RunKind::Cluster, Vec::new());
        for _ in 0..2 {
            run = ranks.record(RunKind::Cluster, setting.clone(), Ending::Unfinished);
            let started = ranks.start(&mut run, deadline);
            if let Some(ids) = started.and_then(|()| {
                ranks.ask(&mut run, id_count, deadline, |_, _| Request::MakeUniqueId)
            }) {
                return Some(ids);
            }
            ranks.workers.restart();
        }
        self.meeting.cluster.stayed_out = Some(run.ending().to_string());
        self.ranks = None;
        None
    }

    /// Assigns this node's GPUs to communicators. The list is empty if a node of the team has
    /// dropped out.
    fn placements(
        &self,
        name: &str,
        team: &[u32],
        ids: &BTreeMap<u32, Option<Vec<Vec<u8>>>>,
        pairing: Pairing,
    ) -> Vec<Placement> {
        let me = self.meeting.node();
        let counts: Option<Vec<usize>> =
            team.iter().map(|node| self.gpus.get(node).copied()).collect();
        let (Some(counts), Some(place)) = (counts, team.iter().position(|&node| node == me)) else {
            return Vec::new();
        };
        let ids = ids[&team[0]].iter().flatten().collect_vec();
        let placement = |id: usize, rank: usize, ranks: usize| Placement {
            unique_id: ids[id].clone(),
            rank,
            ranks,
            flag: format!("{name}-failed-{}-{id}", team[0]),
        };
        if pairing == Pairing::All {
            let first: usize = counts[..place].iter().sum();
            return (first..first + counts[place])
                .map(|rank| placement(0, rank, counts.iter().sum()))
                .collect();
        }
        let shared = counts.into_iter().min().unwrap_or(0);
        let shift = if pairing == Pairing::Across { place * (shared / 2) } else { 0 };
        (0..shared).map(|index| placement((index + shift) % shared, place, team.len())).collect()
    }

    /// Checks that the collectives deliver the right data. Each worker is sent all its steps at
    /// once, so that a rail that hangs does not delay the others.
    fn check(&mut self, placements: &[Placement], kind: RunKind, setting: &NcclSetting) -> Run {
        let Some(ranks) = &mut self.ranks else { return Run::new(kind, Vec::new()) };
        let mut steps =
            vec![(NcclStep::AllReduce, ranks.bytes), (NcclStep::AllGather, ranks.bytes)];
        if kind != RunKind::Cluster {
            // Only pairs run these steps. In the whole cluster, send and receive would connect
            // every rank to every other.
            steps.extend([(NcclStep::SendReceive, ranks.bytes), (NcclStep::AllReduce, SMALL)]);
        }
        for (index, Placement { unique_id, rank, ranks: size, .. }) in placements.iter().enumerate()
        {
            let (role, gpu) = (Role::Nccl(index), ranks.gpus[index].0);
            ranks.workers.send(
                role,
                &Request::Join { gpu, unique_id: unique_id.clone(), rank: *rank, ranks: *size },
            );
            // The unique id makes a good seed: all ranks of a communicator know it, and no other
            // communicator has the same one.
            let seed = unique_id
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
        let mut run = ranks.record(kind, setting.clone(), Ending::Passed);
        run.ranks.truncate(placements.len());
        let mut healthy = (0..placements.len()).collect_vec();
        self.receive::<()>(placements, &mut run, &mut healthy);
        for (step, _) in steps {
            healthy.iter().for_each(|&index| run.ranks[index].step = Some(step));
            for (index, words) in self.receive::<u64>(placements, &mut run, &mut healthy) {
                if let Some(gpu) = run.ranks[index].gpu.filter(|_| words > 0) {
                    run.ranks[index].ending = Ending::Wrong { gpu, words };
                    healthy.retain(|&other| other != index);
                }
            }
        }
        run
    }

    /// Times an all-reduce of the size that was checked, and then a large one if the links are
    /// fast. All rails are timed together. A rail is timed only if all its ranks are healthy, so
    /// that no rank waits for one that has failed.
    fn time(
        &mut self,
        name: &str,
        team: &[u32],
        placements: &[Placement],
        run: &mut Run,
    ) -> io::Result<()> {
        let (mut bytes, may_time_large) =
            self.ranks.as_ref().map_or((0, false), |ranks| (ranks.bytes, ranks.may_time_large));
        let (is_all, mut rates) = (run.kind == RunKind::Cluster, Vec::new());
        for stage in ["checked", "timed"] {
            let own = run
                .ranks
                .iter()
                .map(|rank| rank.passed().then_some(rank.bus_gb_per_s.unwrap_or(f64::MAX)))
                .collect_vec();
            let all = self.meeting.agree(&format!("{name}-{stage}"), &own)?;
            let is_fast = |rate: &Option<f64>| {
                rate.is_some_and(|rate| {
                    stage == "checked" || may_time_large && rate >= Ranks::FAST_GB_PER_S
                })
            };
            let is_healthy = |index: usize| {
                team.iter().all(|node| {
                    all.get(node).is_some_and(|rails| {
                        if is_all {
                            rails.iter().all(is_fast)
                        } else {
                            rails.get(index).is_some_and(is_fast)
                        }
                    })
                })
            };
            let mut healthy =
                (0..placements.len()).filter(|&index| is_healthy(index)).collect_vec();
            if let Some(ranks) = &mut self.ranks {
                // Each rank is timed twice, and the faster result counts.
                for &index in healthy.iter().chain(&healthy) {
                    ranks.workers.send(
                        Role::Nccl(index),
                        &Request::TimeAllReduce { gpu: ranks.gpus[index].0, bytes },
                    );
                }
            }
            let timings =
                [(); 2].map(|()| self.receive::<f64>(placements, run, &mut healthy)).concat();
            let best = timings.into_iter().into_grouping_map().min_by(|_, a, b| a.total_cmp(b));
            for (&index, &seconds) in &best {
                run.ranks[index].bus_gb_per_s =
                    Some(bus_gb_per_s(bytes, placements[index].ranks, seconds));
            }
            rates.extend(
                run.bus_gb_per_s().filter(|_| !best.is_empty()).map(|rate| (bytes as u64, rate)),
            );
            bytes =
                Timing::large_for(placements.first().map_or(0, |placement| placement.ranks as u32))
                    as usize;
        }
        if let Some((ranks, placement)) =
            self.ranks.as_ref().zip(placements.first()).filter(|_| !rates.is_empty())
        {
            run.timings.push(ranks.timing(placement.ranks, team.len(), rates));
        }
        Ok(())
    }

    /// Receives the next reply from each rank in `healthy`, and removes the ranks that fail from
    /// it.
    ///
    /// NCCL retries for a minute before it returns an error. So a rank also counts as failed once
    /// its log has ended with a known error for `GRACE_PERIOD`. A failed rank sets its
    /// communicator's flag, and the other ranks then stop waiting.
    fn receive<T: DeserializeOwned>(
        &mut self,
        placements: &[Placement],
        run: &mut Run,
        healthy: &mut Vec<usize>,
    ) -> Vec<(usize, T)> {
        let deadline = self.deadline_for(placements.first().map_or(0, |placement| placement.ranks));
        let (Some(ranks), meeting) = (&mut self.ranks, &*self.meeting) else { return Vec::new() };
        let roles = healthy.iter().copied().map(Role::Nccl).collect_vec();
        let (since, given_up) = (RefCell::new(BTreeMap::new()), RefCell::new(BTreeMap::new()));
        let should_give_up = |place: usize, log: &str| {
            let (flag, is_own) = (&placements[healthy[place]].flag, ends_with_known_error(log));
            if !is_own && !meeting.is_flag_set(flag) {
                since.borrow_mut().remove(&place);
                return false;
            }
            let is_over = since.borrow_mut().entry(place).or_insert_with(Instant::now).elapsed()
                > GRACE_PERIOD;
            given_up.borrow_mut().extend(is_over.then_some((place, is_own)));
            is_over
        };
        let on_error = |place: usize| meeting.set_flag(&placements[healthy[place]].flag);
        let wait = Wait { subject: "NCCL between the nodes", deadline, together: false };
        let replies = ranks.workers.gather_watching(&roles, &wait, &should_give_up, &on_error);
        let mut values = Vec::new();
        for (place, reply) in replies.into_iter().flatten().enumerate() {
            let index = healthy[place];
            match reply {
                Ok(value) => values.push((index, value)),
                Err(StepError::Hang(_)) if given_up.borrow().get(&place) == Some(&false) => {
                    run.ranks[index].ending = Ending::Unfinished
                }
                Err(error) => run.ranks[index].ending = error.ending(),
            }
        }
        *healthy = values.iter().map(|&(index, _)| index).collect();
        values
    }
}
