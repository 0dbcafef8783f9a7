//! The findings of one test of a cluster, from the files of its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use itertools::Itertools;

use super::crossings::{Crossings, End, Suspect};
use super::{Charge, NodeId, Roster};
use crate::answers::Unknown;
use crate::answers::check::{Code, Severity};
use crate::snapshot::{
    Carrier, Cluster, Ending, FunctionId, Message, Rank, Run, RunKind, Variable,
};
use crate::topology::Topology;
use crate::util::words;

/// What the judging needs of one node's file.
pub(super) struct Part {
    pub(super) cluster: Cluster,
    rounds: Vec<Run>,
    host: Option<String>,
    gpus: BTreeMap<FunctionId, String>,
    has_rdma: bool,
    is_kept_off_rdma: bool,
}

/// What a test of a cluster showed.
#[derive(Default)]
pub(crate) struct Outcome {
    /// How many nodes took part in the round of all, if that passed, and its bus bandwidth.
    pub(crate) together: Option<(usize, Option<f64>)>,
    /// By a GPU's position in its node and what carried its data: the rate of each pair that passed.
    pub(crate) rates: BTreeMap<(usize, Option<Carrier>), Vec<f64>>,
    pub(super) charges: Vec<Charge>,
    pub(super) gaps: Vec<(NodeId, Unknown)>,
}

struct Judge<'a> {
    parts: BTreeMap<u32, &'a Part>,
    /// Each node of the run has its place in the roster, with a file or without.
    ids: Vec<NodeId>,
    roster: &'a Roster,
    outcome: Outcome,
}

impl Part {
    pub(super) fn of(topology: &Topology<'_>) -> Option<Self> {
        let variables = topology.nccl().variables.known();
        Some(Self {
            cluster: topology.cluster()?.clone(),
            rounds: topology
                .runs()
                .iter()
                .filter(|run| run.kind != RunKind::Node)
                .cloned()
                .collect(),
            host: topology.host().name.known().cloned(),
            gpus: topology.gpus().iter().map(|gpu| (gpu.id, gpu.to_string())).collect(),
            has_rdma: topology.nics().any(|nic| topology.is_up(nic)),
            is_kept_off_rdma: variables
                .and_then(|all| all.get(&Variable::IbDisable))
                .is_some_and(|set| set.value != "0"),
        })
    }

    fn rails(&self) -> impl Iterator<Item = (usize, &Rank)> {
        self.rounds.iter().flat_map(|round| round.ranks.iter().enumerate())
    }

    /// `GPU3 with mlx5_3`.
    fn name_rail(&self, index: usize) -> String {
        let own = self.rails().filter(|(at, _)| *at == index).map(|(_, rail)| rail);
        let Some(rail) = own.reduce(|known, later| if later.nic.is_some() { later } else { known })
        else {
            return String::new();
        };
        let gpu = rail.gpu.and_then(|id| self.gpus.get(&id)).cloned().unwrap_or("a GPU".into());
        rail.nic.as_ref().map_or(gpu.clone(), |nic| format!("{gpu} with {nic}"))
    }
}

/// The run to report on, of those whose files lie in one folder. One is over if a later run has
/// taken the file of a node that it saw to the end. A node that came too late makes a small run of its own.
pub(super) fn current_run<'a>(
    parts: impl Iterator<Item = (&'a Part, Option<SystemTime>)>,
) -> Option<String> {
    let runs = parts.into_group_map_by(|(part, _)| &part.cluster.run);
    let owners: BTreeMap<u32, &String> = runs
        .iter()
        .flat_map(|(&run, parts)| parts.iter().map(move |(part, _)| (part.cluster.node, run)))
        .collect();
    let standing = |&(&run, parts): &(&&String, &Vec<(&Part, _)>)| {
        let missing: BTreeSet<&u32> =
            parts.iter().flat_map(|(part, _)| part.cluster.missing.keys()).collect();
        let mut within = owners.range(..parts[0].0.cluster.size);
        let is_over = within.any(|(node, &owner)| owner != run && !missing.contains(node));
        (!is_over, parts.len(), parts.iter().map(|&(_, taken)| taken).max(), run.clone())
    };
    runs.iter().max_by_key(standing).map(|(run, _)| run.to_string())
}

pub(super) fn judge(files: &[(NodeId, Part)], roster: &mut Roster) -> Outcome {
    let missing: BTreeMap<_, _> =
        files.iter().flat_map(|(_, part)| &part.cluster.missing).collect();
    let by_rank: BTreeMap<u32, &(NodeId, Part)> =
        files.iter().map(|file| (file.1.cluster.node, file)).collect();
    let size = files.iter().map(|(_, part)| part.cluster.size).max().unwrap_or(0);
    let mut ids = Vec::new();
    for rank in 0..size {
        let (id, host) = match by_rank.get(&rank) {
            Some((id, part)) => (*id, part.host.as_ref()),
            None => (
                roster.add_absent(files[0].0, &file_name(rank)),
                missing.get(&rank).and_then(|one| one.host.as_ref()),
            ),
        };
        roster.set_host(id, host);
        ids.push(id);
    }
    let parts = by_rank.into_iter().map(|(rank, (_, part))| (rank, part)).collect();
    let mut run = Judge { parts, ids, roster, outcome: Outcome::default() };
    for rank in 0..size {
        match missing.get(&rank) {
            Some(absence) if absence.came => {
                run.charge(rank, Code::NodeMissing, "", "It died or hung during the test.")
            }
            Some(_) => run.charge(
                rank,
                Code::NodeMissing,
                "",
                "It never came: it did not start in time, or does not share the folder.",
            ),
            None if !run.parts.contains_key(&rank) => run.gap(rank, "its file is not there"),
            None => {}
        }
    }
    run.judge_pairs(&missing.into_keys().copied().collect());
    run.judge_round_of_all();
    run.find_tcp();
    run.find_shared_machines();
    run.outcome
}

/// What a node's file is called.
pub(crate) fn file_name(node: u32) -> String {
    format!("node-{node:03}.json")
}

impl Judge<'_> {
    fn charge(&mut self, rank: u32, code: Code, at: &str, text: impl Into<String>) {
        let is_fault = matches!(code, Code::NodeMissing | Code::NetworkFails);
        let charge = Charge::new(
            self.ids[rank as usize],
            code,
            if is_fault { Severity::Fault } else { Severity::Warning },
            text,
        );
        self.outcome.charges.push(charge.at(at));
    }

    fn gap(&mut self, rank: u32, text: impl Into<String>) {
        self.outcome.gaps.push((self.ids[rank as usize], Unknown::gap("cluster", text)));
    }

    fn judge_pairs(&mut self, missing: &BTreeSet<u32>) {
        let rounds: BTreeMap<u32, Vec<Run>> =
            self.parts.iter().map(|(&rank, part)| (rank, part.rounds.clone())).collect();
        let crossings = Crossings::new(&rounds, missing);
        let mut judged: BTreeSet<End> = BTreeSet::new();
        for crossing in crossings.0.iter().filter(|one| one.failure.is_none()) {
            judged.extend(crossing.ends);
            self.outcome
                .rates
                .entry((crossing.ends[0].1, crossing.carrier))
                .or_default()
                .extend(crossing.gb_per_s);
        }
        self.outcome.rates.values_mut().for_each(|rates| rates.sort_by(f64::total_cmp));

        let suspects = crossings.suspects();
        judged.extend(suspects.iter().map(|one| one.end));
        let by_node =
            suspects.iter().into_group_map_by(|one| (one.end.0, one.crossing.failure.is_some()));
        for ((rank, fails), own) in by_node.into_iter().sorted_by_key(|&(key, _)| key) {
            let rails = own.iter().map(|one| one.end.1).sorted().dedup().collect_vec();
            let at = match self.parts.get(&rank) {
                Some(part) if rails.len() == 1 || rails.len() < part.gpus.len() => {
                    words::list(rails.iter().map(|&index| part.name_rail(index)))
                }
                Some(_) => "every GPU".into(),
                None => String::new(),
            };
            self.charge(
                rank,
                if fails { Code::NetworkFails } else { Code::NetworkSlow },
                &at,
                self.evidence(&own),
            );
        }

        for (rank, part) in
            self.parts.clone().into_iter().filter(|(rank, _)| !missing.contains(rank))
        {
            let untried = part.rails().find(|&(index, _)| !judged.contains(&(rank, index)));
            match (&part.cluster.stayed_out, untried) {
                (Some(why), _) => {
                    self.gap(rank, format!("it stayed out of the cluster's test: {why}"))
                }
                (None, Some((index, _))) => {
                    self.gap(rank, format!("{} met no sound partner", part.name_rail(index)))
                }
                (None, None) if part.rounds.is_empty() => self.gap(rank, "no other node took part"),
                (None, None) => {}
            }
        }
    }

    fn evidence(&self, own: &[&Suspect<'_>]) -> String {
        let others =
            own.iter().flat_map(|one| one.crossing.ends.into_iter().filter(|&end| end != one.end));
        let partners =
            words::list(others.map(|(rank, _)| self.roster.name(self.ids[rank as usize])).unique());
        let crossing = own[0].crossing;
        let what = match (crossing.failure, crossing.gb_per_s.zip(crossing.slower_than)) {
            (Some(rail), _) => format!("NCCL fails with {partners}: {}", failure(rail)),
            (None, Some((rate, usual))) => {
                let by =
                    crossing.carrier.map(|carrier| format!(" by {carrier}")).unwrap_or_default();
                format!(
                    "It gets {rate:.1} GB/s{by} with {partners}, where its equals get {usual:.1}."
                )
            }
            (None, None) => String::new(),
        };
        if own.iter().any(|one| one.is_certain) {
            what
        } else {
            format!(
                "{what} The rounds do not tell which end is at fault, or whether it is the network between them."
            )
        }
    }

    /// A failure of all nodes together is theirs alike, unless something else explains it.
    fn judge_round_of_all(&mut self) {
        let of_all = |(&rank, part): (&u32, &&'_ Part)| {
            Some((rank, part.rounds.iter().find(|round| round.kind == RunKind::Cluster)?.clone()))
        };
        let (ranks, rounds): (Vec<u32>, Vec<Run>) = self.parts.iter().filter_map(of_all).unzip();
        let rails = || rounds.iter().flat_map(|round| &round.ranks);
        let is_explained = self
            .outcome
            .charges
            .iter()
            .any(|one| matches!(one.code, Code::NodeMissing | Code::NetworkFails));
        if !ranks.is_empty() && rails().all(|rail| rail.ending == Ending::Passed) {
            self.outcome.together =
                Some((ranks.len(), rails().filter_map(|rail| rail.bus_gb_per_s).reduce(f64::max)));
        } else if !is_explained {
            let failed = rails()
                .filter(|rail| rail.ending.is_fault())
                .min_by_key(|rail| rail.said.is_empty());
            for rank in ranks {
                match failed {
                    Some(rail) => self.charge(
                        rank,
                        Code::NetworkFails,
                        "",
                        format!(
                            "No pair failed, but NCCL fails among all nodes: {}",
                            failure(rail)
                        ),
                    ),
                    None => self.gap(rank, "the round of all nodes was not run"),
                }
            }
        }
    }

    fn find_tcp(&mut self) {
        const TCP: &str = "NCCL used TCP, though there is RDMA. See that it finds libibverbs and /dev/infiniband, and that NCCL_IB_HCA fits.";
        let uses = |part: &Part, carriers: &[Carrier]| {
            part.rails().any(|(_, rail)| rail.carrier.is_some_and(|own| carriers.contains(&own)))
        };
        let others_use_rdma = self
            .parts
            .values()
            .any(|part| uses(part, &[Carrier::GpudirectRdma, Carrier::HostMemory]));
        for (rank, part) in self.parts.clone() {
            if uses(part, &[Carrier::Tcp])
                && (others_use_rdma || part.has_rdma && !part.is_kept_off_rdma)
            {
                self.charge(rank, Code::TcpFallback, "", TCP);
            }
        }
    }

    fn find_shared_machines(&mut self) {
        let counts = self.parts.values().filter_map(|part| part.host.as_ref()).counts();
        for (&rank, part) in &self.parts {
            if part.host.as_ref().is_some_and(|host| counts[host] > 1) {
                let text = "whether any network was crossed, since nodes share a host name";
                self.outcome.gaps.push((self.ids[rank as usize], Unknown::limit("hosts", text)));
            }
        }
    }
}

/// How a rail failed, with NCCL's words, and their cause if that is known.
fn failure(rail: &Rank) -> String {
    let mut text = format!("{}.", rail.ending);
    if let Some(warning) = rail.said.first() {
        text += &format!(" It says \"{}\".", warning.text);
    }
    if let Some(Message { cause, fix, .. }) = Message::among(&rail.said) {
        text += &format!(" {cause} {fix}");
    }
    text
}
