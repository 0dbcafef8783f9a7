//! One test of a cluster, put together from the files of its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use itertools::Itertools;

use super::rail_tests::{End, RailTests, Suspect};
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
    /// The rate of the round with all nodes, compared with this node's links.
    rate: Option<BusRate>,
    /// The total bandwidth of its fastest NICs, counting at most one NIC for each GPU.
    nics_gb_per_s: f64,
    pub(crate) gpus: BTreeMap<FunctionId, String>,
    pub(crate) has_rdma: bool,
    pub(crate) is_kept_off_rdma: bool,
}

/// One test of a cluster. Its nodes are numbered as their launcher numbered them.
pub(crate) struct ClusterTest {
    /// Each node's id in the roster, whether or not it has a file.
    pub(crate) ids: Vec<NodeId>,
    pub(crate) parts: BTreeMap<u32, Part>,
    pub(crate) missing: BTreeMap<u32, Absence>,
    pub(crate) rail_tests: RailTests,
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

    /// The network interface that NCCL uses on this node to set up its connections.
    pub(crate) fn interface(&self) -> Option<&Interface> {
        self.cluster.setup.interfaces.first()
    }

    /// Its rounds across rails, in which a GPU was paired with a GPU at another position in the
    /// partner node.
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

/// The bandwidth that a node reached with its best partner, over all its rails at once.
pub(crate) struct NodeRate {
    pub(crate) gb_per_s: f64,
    /// What its NICs allow, if the size was large and RDMA carried the data.
    pub(crate) of_its_nics: Option<f64>,
}

/// The run to report on, among those that have files in one folder: the latest. A run is passed
/// over if all its nodes are ones that another run of the same size stopped waiting for, because
/// those are only latecomers to that other run.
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
        let rail_tests = RailTests::new(&rounds, &missing.keys().copied().collect());
        Self { ids, parts, missing, rail_tests }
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

    /// The rounds with all nodes, in order, each with every node's own record. The first is left
    /// out if it had to be repeated, because a worker was killed or a node went missing.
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

    /// The first round with all nodes. It had only the settings that the nodes needed in their
    /// single-node tests.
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

    /// The workaround: the variables under which NCCL passed on all nodes together, if it needs
    /// any.
    pub(crate) fn workaround(&self) -> Option<&NcclSetting> {
        let first = setting_of(&self.round_of_all())?;
        let last_passed =
            self.tries().into_iter().rfind(|&(_, passed)| passed).map(|(setting, _)| setting);
        let workaround = if self.together().is_some() {
            Some(first)
        } else {
            last_passed.filter(|&setting| setting != first)
        };
        workaround.filter(|setting| !setting.is_empty())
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

    /// If the round with all nodes passed: how many nodes took part, and its bus bandwidth.
    pub(crate) fn together(&self) -> Option<(usize, Option<f64>)> {
        let runs = self.round_of_all();
        let rate = runs.values().filter_map(|run| run.bus_gb_per_s()).reduce(f64::max);
        (!runs.is_empty() && runs.values().all(|run| run.passed())).then_some((runs.len(), rate))
    }

    /// The sorted rates of the pairs that passed, by the GPU's position in its node and the
    /// carrier.
    pub(crate) fn rates(&self) -> BTreeMap<(usize, Option<Carrier>), Vec<f64>> {
        let mut rates: BTreeMap<_, Vec<f64>> = BTreeMap::new();
        for rail_test in self.rail_tests.0.iter().filter(|one| one.failure.is_none()) {
            rates
                .entry((rail_test.ends[0].1, rail_test.carrier))
                .or_default()
                .extend(rail_test.gb_per_s);
        }
        rates.values_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
        rates
    }

    /// By node, the suspected ends of the pairs that failed or, if `failed` is false, that were
    /// slow.
    pub(crate) fn suspects(&self, failed: bool) -> BTreeMap<u32, Vec<Suspect<'_>>> {
        let suspects = self.rail_tests.suspects().into_iter();
        let wanted = suspects.filter(|one| one.rail_test.failure.is_some() == failed);
        wanted.into_group_map_by(|one| one.end.0).into_iter().collect()
    }

    /// Whether a missing node or a failed pair explains why the round of all nodes did not pass.
    pub(crate) fn has_a_culprit(&self) -> bool {
        !self.missing.is_empty() || !self.suspects(true).is_empty()
    }

    /// What the test could not find out about each node.
    pub(super) fn unknowns(&self) -> Vec<(NodeId, Unknown)> {
        let passed = self.rail_tests.0.iter().filter(|one| one.failure.is_none());
        let mut judged: BTreeSet<End> = passed.flat_map(|rail_test| rail_test.ends).collect();
        judged.extend(self.rail_tests.suspects().iter().map(|one| one.end));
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
                gap("its result file is missing from the folder".into());
                continue;
            };
            let untried = part.rails().find(|&(index, _)| !judged.contains(&(node, index)));
            if let Some(why) = &part.cluster.stayed_out {
                gap(format!("it did not take part in the cluster test: {why}"));
            } else if part.cluster.was_started_twice {
                gap(format!(
                    "two topo processes both had the node rank {node}, so one machine was not \
                     tested. Start topo only once on each node, and run only one test at a time \
                     in a folder"
                ));
            } else if has_no_pairs {
                gap("it was not tested in pairs of nodes, because NCCL could not run on all \
                    nodes together"
                    .into());
            } else if let Some((index, _)) = untried {
                gap(format!(
                    "{} was not tested with a healthy partner node",
                    part.name_rail(index)
                ));
            } else if part.rounds.is_empty() {
                gap("no other node took part".into());
            } else if lacks_round_of_all {
                gap("the test of all nodes together was not run".into());
            }
            if let Some(cpus) = part
                .cluster
                .cpus
                .filter(|&cpus| (cpus as usize) < all.get(&node).map_or(0, |run| run.ranks.len()))
            {
                let text = format!(
                    "whether NCCL could be faster, because the launcher gave all the ranks of a \
                     node only {} (with Slurm, give --exclusive to salloc or sbatch, and not to \
                     srun)",
                    words::count(cpus as usize, "CPU")
                );
                unknowns.push((id, Unknown::limit("cpus", text)));
            }
            if part.host.as_ref().is_some_and(|host| hosts[host] > 1) {
                let text = "whether any data crossed a network, because several nodes have the \
                    same host name";
                unknowns.push((id, Unknown::limit("hosts", text)));
            }
        }
        unknowns
    }
}
