//! One test of a cluster, put together from the files of its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use itertools::Itertools;

use super::crossings::{Crossings, End, Suspect};
use super::{NodeId, Roster};
use crate::answers::Unknown;
use crate::answers::check::BusRate;
use crate::answers::check::job::nodes::Setup;
use crate::snapshot::{
    Absence, Carrier, Cluster, Ending, FunctionId, Interface, NcclLibrary, NcclSetting, Rank, Run,
    RunKind, Timing, Variable,
};
use crate::topology::Topology;
use crate::util::words;

/// What the rules need of one node's file.
pub(crate) struct Part {
    pub(super) cluster: Cluster,
    rounds: Vec<Run>,
    host: Option<String>,
    /// The rate of the round of all nodes, held against this node's links.
    rate: Option<BusRate>,
    /// What its fastest NICs carry together, with one for each GPU at most.
    nics_gb_per_s: f64,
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
        let mut cluster = topology.snapshot.cluster.clone()?;
        cluster.setup.version = topology
            .snapshot
            .live
            .known()
            .and_then(|live| live.nccl.known())
            .map(NcclLibrary::release);
        let rates = topology
            .nics()
            .filter(|nic| topology.is_up(nic))
            .filter_map(|nic| topology.port(nic).get()?.gigabits);
        Some(Self {
            rounds: topology
                .snapshot
                .runs
                .iter()
                .filter(|run| run.kind != RunKind::Node)
                .cloned()
                .collect(),
            host: cluster.name.clone().or(topology.snapshot.host.name.known().cloned()),
            cluster,
            rate: BusRate::all(topology).into_iter().find(|rate| rate.is_of_a_cluster),
            nics_gb_per_s: rates
                .max_set()
                .iter()
                .take(topology.selected_gpus().count())
                .map(|&gigabits| f64::from(gigabits) / 8.0)
                .sum(),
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

    /// The interface over which NCCL starts on it.
    pub(crate) fn interface(&self) -> Option<&Interface> {
        self.cluster.setup.interfaces.first()
    }

    /// Its rounds with a GPU on another rail of its partner.
    pub(crate) fn across(&self) -> impl Iterator<Item = (u32, &Run)> {
        self.rounds.iter().filter_map(|run| {
            if let RunKind::Across(partner) = run.kind { Some((partner, run)) } else { None }
        })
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

/// What a node got with its best partner, over all its rails at once.
pub(crate) struct NodeRate {
    pub(crate) gb_per_s: f64,
    /// What its NICs allow, if the size was large and RDMA carried the data.
    pub(crate) of_its_nics: Option<f64>,
}

/// The run to report on, of those whose files lie in one folder: the latest. A run does not count if
/// it has only nodes that another run of its size had given up on, since those came too late for that.
pub(super) fn current_run<'a>(
    parts: impl Iterator<Item = (&'a Part, Option<SystemTime>)>,
) -> Option<String> {
    let runs = parts.into_group_map_by(|(part, _)| &part.cluster.run);
    let clusters = || runs.values().flatten().map(|(part, _)| &part.cluster);
    let given_up: BTreeSet<(u32, u32)> =
        clusters().flat_map(|own| own.missing.keys().map(|&node| (own.size, node))).collect();
    let standing = |&(&run, parts): &(&&String, &Vec<(&Part, _)>)| {
        let is_late = parts.iter().all(|(part, _)| {
            given_up.contains(&(part.cluster.size, part.cluster.node))
                && part.cluster.name.is_none()
        });
        (!is_late, parts.iter().map(|&(_, taken)| taken).max(), run.clone())
    };
    runs.iter().max_by_key(standing).map(|(run, _)| run.to_string())
}

fn setting_of<'a>(round: &BTreeMap<u32, &'a Run>) -> Option<&'a NcclSetting> {
    round.values().next().map(|run| &run.setting)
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
        let setups =
            self.parts.iter().filter(|(_, part)| !part.rounds.is_empty()).map(|(&node, part)| {
                (
                    node,
                    Setup {
                        name: roster.host(self.id(node)),
                        facts: &part.cluster.setup,
                        is_complete: true,
                    },
                )
            });
        setups.unzip()
    }

    /// The rounds of all nodes, in order, each with every node's own record. One that a killed worker
    /// or a missing node has spoilt is left out, if it was run again.
    fn rounds_of_all(&self) -> Vec<BTreeMap<u32, &Run>> {
        let mut rounds: Vec<BTreeMap<u32, &Run>> = Vec::new();
        for (&node, part) in &self.parts {
            for (number, run) in
                part.rounds.iter().filter(|run| run.kind == RunKind::Cluster).enumerate()
            {
                rounds.resize_with(rounds.len().max(number + 1), BTreeMap::new);
                rounds[number].insert(node, run);
            }
        }
        if rounds.len() > 1 && setting_of(&rounds[0]) == setting_of(&rounds[1]) {
            rounds.remove(0);
        }
        rounds
    }

    /// The first of them, which had only what each node needed by itself.
    pub(crate) fn round_of_all(&self) -> BTreeMap<u32, &Run> {
        self.rounds_of_all().into_iter().next().unwrap_or_default()
    }

    /// The setting of each later round of all nodes, and whether NCCL passed under it.
    pub(crate) fn tries(&self) -> Vec<(&NcclSetting, bool)> {
        let rounds = self.rounds_of_all().into_iter().skip(1);
        rounds
            .filter_map(|round| Some((setting_of(&round)?, round.values().all(|run| run.passed()))))
            .collect()
    }

    /// The variables under which NCCL passed among all nodes, where it needs any.
    pub(crate) fn cure(&self) -> Option<&NcclSetting> {
        let first = setting_of(&self.round_of_all())?;
        let last_passed =
            self.tries().into_iter().rfind(|&(_, passed)| passed).map(|(setting, _)| setting);
        let cure = if self.together().is_some() {
            Some(first)
        } else {
            last_passed.filter(|&setting| setting != first)
        };
        cure.filter(|setting| !setting.is_empty())
    }

    pub(crate) fn rate(&self) -> Option<&BusRate> {
        self.parts.values().find_map(|part| part.rate.as_ref())
    }

    pub(crate) fn node_rates(&self) -> BTreeMap<u32, NodeRate> {
        let best = |part: &Part| {
            let pairs = part.rounds.iter().filter(|run| run.partner().is_some() && run.passed());
            let rates = pairs.filter_map(|run| {
                Some((run, run.ranks.iter().map(|rank| rank.bus_gb_per_s).sum::<Option<f64>>()?))
            });
            let (run, gb_per_s) = rates.max_by(|a, b| a.1.total_cmp(&b.1))?;
            let is_large = run
                .timings
                .iter()
                .filter_map(Timing::level)
                .any(|(bytes, rate)| bytes >= Timing::LARGE || bytes >= 16 << 20 && rate < 2.0);
            let is_rdma = run.ranks.iter().all(|rank| {
                matches!(rank.carrier, Some(Carrier::GpudirectRdma | Carrier::HostMemory))
            });
            Some(NodeRate {
                gb_per_s,
                of_its_nics: Some(part.nics_gb_per_s)
                    .filter(|&rate| rate > 0.0 && is_rdma && is_large),
            })
        };
        self.parts.iter().filter_map(|(&node, part)| Some((node, best(part)?))).collect()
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
        let all = self.round_of_all();
        let ranks = || all.values().flat_map(|run| &run.ranks);
        let has_failed = ranks().any(|rank| rank.ending.is_fault())
            && !ranks().any(|rank| matches!(rank.ending, Ending::Skipped(_)));
        let lacks_round_of_all = !self.has_a_culprit() && self.together().is_none() && !has_failed;
        let has_no_pairs = has_failed
            && self
                .parts
                .values()
                .all(|part| part.rounds.iter().all(|run| run.partner().is_none()));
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
            } else if part.cluster.has_twin {
                gap(format!(
                    "two processes claimed rank {node}, so one machine was not tested; start topo once on each node, and one test in a folder"
                ));
            } else if has_no_pairs {
                gap("it was not tested in pairs, since the nodes could not run together".into());
            } else if let Some((index, _)) = untried {
                gap(format!("{} met no sound partner", part.name_rail(index)));
            } else if part.rounds.is_empty() {
                gap("no other node took part".into());
            } else if lacks_round_of_all {
                gap("the round of all nodes was not run".into());
            }
            if let Some(cpus) = part
                .cluster
                .cpus
                .filter(|&cpus| (cpus as usize) < all.get(&node).map_or(0, |run| run.ranks.len()))
            {
                let text = format!(
                    "whether the rates are the best, since the launcher gave the ranks of a node only {}; with srun, add --whole",
                    words::count(cpus as usize, "CPU")
                );
                unknowns.push((id, Unknown::limit("cpus", text)));
            }
            if part.host.as_ref().is_some_and(|host| hosts[host] > 1) {
                let text = "whether any network was crossed, since nodes share a host name";
                unknowns.push((id, Unknown::limit("hosts", text)));
            }
        }
        unknowns
    }
}
