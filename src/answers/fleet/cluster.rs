//! One test of a cluster, put together from the files of its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use itertools::Itertools;

use super::crossings::{Crossings, End, Suspect};
use super::{NodeId, Roster};
use crate::answers::Unknown;
use crate::answers::check::job::nodes::Setup;
use crate::snapshot::{
    Absence, Carrier, Cluster, FunctionId, NcclLibrary, Rank, Run, RunKind, Variable,
};
use crate::topology::Topology;

/// What the rules need of one node's file.
pub(crate) struct Part {
    pub(super) cluster: Cluster,
    rounds: Vec<Run>,
    host: Option<String>,
    /// How NCCL is set up on it.
    setup: Rank,
    pub(crate) gpus: BTreeMap<FunctionId, String>,
    pub(crate) has_rdma: bool,
    pub(crate) is_kept_off_rdma: bool,
}

/// One test of a cluster. Its nodes are numbered as their launcher numbered them.
pub(crate) struct ClusterTest {
    /// Each node has its place in the roster, with a file or without.
    pub(crate) ids: Vec<NodeId>,
    pub(crate) parts: BTreeMap<u32, Part>,
    pub(crate) missing: BTreeMap<u32, Absence>,
    pub(crate) crossings: Crossings,
}

impl Part {
    pub(super) fn of(topology: &Topology<'_>) -> Option<Self> {
        let variables = topology.snapshot.nccl.variables.known();
        Some(Self {
            cluster: topology.snapshot.cluster.as_ref()?.clone(),
            rounds: topology
                .snapshot
                .runs
                .iter()
                .filter(|run| run.kind != RunKind::Node)
                .cloned()
                .collect(),
            host: topology.snapshot.host.name.known().cloned(),
            setup: Rank {
                version: topology
                    .snapshot
                    .live
                    .known()
                    .and_then(|live| live.nccl.known())
                    .map(NcclLibrary::release),
                ..Rank::default()
            },
            gpus: topology.gpus().iter().map(|gpu| (gpu.id, gpu.to_string())).collect(),
            has_rdma: topology.nics().any(|nic| topology.is_up(nic)),
            is_kept_off_rdma: variables
                .and_then(|all| all.get(&Variable::IbDisable))
                .is_some_and(|set| set.value != "0"),
        })
    }

    pub(crate) fn rails(&self) -> impl Iterator<Item = (usize, &Rank)> {
        self.rounds.iter().flat_map(|round| round.ranks.iter().enumerate())
    }

    /// `GPU3 with mlx5_3`.
    pub(crate) fn name_rail(&self, index: usize) -> String {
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

/// What a node's file is called.
pub(crate) fn file_name(node: u32) -> String {
    format!("node-{node:03}.json")
}

impl ClusterTest {
    pub(super) fn new(files: Vec<(NodeId, Part)>, roster: &mut Roster) -> Self {
        let missing: BTreeMap<u32, Absence> =
            files.iter().flat_map(|(_, part)| part.cluster.missing.clone()).collect();
        let size = files.iter().map(|(_, part)| part.cluster.size).max().unwrap_or(0);
        let first_file = files[0].0;
        let files: BTreeMap<u32, _> =
            files.into_iter().map(|file| (file.1.cluster.node, file)).collect();
        let mut ids = Vec::new();
        for node in 0..size {
            let (id, host) = match files.get(&node) {
                Some((id, part)) => (*id, part.host.as_ref()),
                None => (
                    roster.add_absent(first_file, &file_name(node)),
                    missing.get(&node).and_then(|absence| absence.host.as_ref()),
                ),
            };
            roster.set_host(id, host);
            ids.push(id);
        }
        let parts: BTreeMap<u32, Part> =
            files.into_iter().map(|(node, (_, part))| (node, part)).collect();
        let rounds = parts.iter().map(|(&node, part)| (node, part.rounds.clone())).collect();
        let crossings = Crossings::new(&rounds, &missing.keys().copied().collect());
        Self { ids, parts, missing, crossings }
    }

    pub(crate) fn id(&self, node: u32) -> NodeId {
        self.ids[node as usize]
    }

    /// The numbers of the nodes that have a file, and how NCCL is set up on each.
    pub(crate) fn setups(&self, roster: &Roster) -> (Vec<u32>, Vec<Setup<'_>>) {
        let setups = self.parts.iter().map(|(&node, part)| {
            (
                node,
                Setup { name: roster.host(self.id(node)), facts: &part.setup, is_complete: true },
            )
        });
        setups.unzip()
    }

    /// Each node's own ranks in the round of all nodes.
    pub(crate) fn round_of_all(&self) -> BTreeMap<u32, &Run> {
        let rounds = self
            .parts
            .iter()
            .flat_map(|(&node, part)| part.rounds.iter().map(move |run| (node, run)));
        rounds.filter(|(_, run)| run.kind == RunKind::Cluster).collect()
    }

    /// How many nodes took part in the round of all, if that passed, and its bus bandwidth.
    pub(crate) fn together(&self) -> Option<(usize, Option<f64>)> {
        let runs = self.round_of_all();
        let rate = runs.values().filter_map(|run| run.bus_gb_per_s()).reduce(f64::max);
        (!runs.is_empty() && runs.values().all(|run| run.passed())).then_some((runs.len(), rate))
    }

    /// The sorted rates of the pairs that passed, by the GPU's position in its node and the carrier.
    pub(crate) fn rates(&self) -> BTreeMap<(usize, Option<Carrier>), Vec<f64>> {
        let mut rates: BTreeMap<_, Vec<f64>> = BTreeMap::new();
        for crossing in self.crossings.0.iter().filter(|one| one.failure.is_none()) {
            rates
                .entry((crossing.ends[0].1, crossing.carrier))
                .or_default()
                .extend(crossing.gb_per_s);
        }
        rates.values_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
        rates
    }

    /// The suspected ends of the pairs that failed, or else of those that were slow, by node.
    pub(crate) fn suspects(&self, failed: bool) -> BTreeMap<u32, Vec<Suspect<'_>>> {
        let suspects = self.crossings.suspects().into_iter();
        let wanted = suspects.filter(|one| one.crossing.failure.is_some() == failed);
        wanted.into_group_map_by(|one| one.end.0).into_iter().collect()
    }

    /// Whether a missing node or a failed pair explains why the round of all nodes did not pass.
    pub(crate) fn has_a_culprit(&self) -> bool {
        !self.missing.is_empty() || !self.suspects(true).is_empty()
    }

    /// What the test could not tell of each node.
    pub(super) fn unknowns(&self) -> Vec<(NodeId, Unknown)> {
        let passed = self.crossings.0.iter().filter(|one| one.failure.is_none());
        let mut judged: BTreeSet<End> = passed.flat_map(|crossing| crossing.ends).collect();
        judged.extend(self.crossings.suspects().iter().map(|one| one.end));
        let has_ended =
            |run: &&Run| run.passed() || run.ranks.iter().any(|rank| rank.ending.is_fault());
        let all = self.round_of_all();
        let lacks_round_of_all = !self.has_a_culprit()
            && self.together().is_none()
            && !all.values().filter(|run| !run.passed()).any(has_ended);
        let hosts = self.parts.values().filter_map(|part| part.host.as_ref()).counts();

        let mut unknowns = Vec::new();
        for (node, &id) in (0..).zip(&self.ids).filter(|(node, _)| !self.missing.contains_key(node))
        {
            let mut gap = |text: String| unknowns.push((id, Unknown::gap("cluster", text)));
            let Some(part) = self.parts.get(&node) else {
                gap("its file is not there".into());
                continue;
            };
            let untried = part.rails().find(|&(index, _)| !judged.contains(&(node, index)));
            if let Some(why) = &part.cluster.stayed_out {
                gap(format!("it stayed out of the cluster's test: {why}"));
            } else if let Some((index, _)) = untried {
                gap(format!("{} met no sound partner", part.name_rail(index)));
            } else if part.rounds.is_empty() {
                gap("no other node took part".into());
            } else if lacks_round_of_all {
                gap("the round of all nodes was not run".into());
            }
            if part.host.as_ref().is_some_and(|host| hosts[host] > 1) {
                let text = "whether any network was crossed, since nodes share a host name";
                unknowns.push((id, Unknown::limit("hosts", text)));
            }
        }
        unknowns
    }
}
