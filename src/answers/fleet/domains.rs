//! The NVLink domains of a fleet: which nodes NVLink joins, and which are apart from their rack.

use std::collections::BTreeMap;
use std::fmt;

use super::NodeId;
use crate::snapshot::ClusterId;
use crate::topology::Topology;

/// GPUs can reach each other over NVLink if they have both of these in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Domain {
    pub(crate) cluster: ClusterId,
    pub(crate) clique: u32,
}

/// One node's place. `fabric-split` tells of a node that is in several domains.
#[derive(Clone)]
pub(crate) struct Membership {
    pub(crate) domain: Domain,
    model: Option<String>,
    gpus: usize,
}

#[derive(Default)]
pub(crate) struct Members {
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) gpus: usize,
}

/// By the model of GPU, since a rack has only one.
#[derive(Default)]
pub(crate) struct Domains(BTreeMap<(Option<String>, Domain, Option<NodeId>), Members>);

/// A node that is not where its like are.
pub(crate) struct Stray {
    pub(crate) node: NodeId,
    pub(crate) own: Domain,
    pub(crate) rack: Domain,
}

impl Membership {
    /// That of its first GPU that has joined a fabric, if the source tells which.
    pub(crate) fn of(topology: &Topology<'_>) -> Option<Self> {
        let mut joined = topology.gpus().iter().filter_map(|gpu| {
            let fabric = topology.state(gpu).fabric.get().filter(|fabric| fabric.is_ready())?;
            Some((gpu, Domain { cluster: fabric.cluster?, clique: fabric.clique }))
        });
        let (first, domain) = joined.next()?;
        let gpus = 1 + joined.filter(|(_, other)| *other == domain).count();
        Some(Self { domain, model: first.description.clone(), gpus })
    }
}

impl Domain {
    pub(crate) fn can_span_nodes(self) -> bool {
        self.cluster != ClusterId::NONE
    }
}

impl Domains {
    pub(crate) fn add(&mut self, node: NodeId, membership: Membership) {
        let alone = (!membership.domain.can_span_nodes()).then_some(node);
        let members = self.0.entry((membership.model, membership.domain, alone)).or_default();
        members.nodes.insert(members.nodes.partition_point(|&other| other < node), node);
        members.gpus += membership.gpus;
    }

    /// A node that is in no cluster is a domain by itself.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Domain, &Members)> {
        self.0.iter().map(|((_, domain, _), members)| (*domain, members))
    }

    /// The nodes of a clique that has at most half as many as another of its cluster, and each node
    /// that is alone while others of its model are joined.
    pub(crate) fn strays(&self) -> Vec<Stray> {
        let mut largest: BTreeMap<_, (usize, Domain)> = BTreeMap::new();
        for ((model, domain, _), members) in &self.0 {
            for within in [Some(domain.cluster), None] {
                let own = (members.nodes.len(), *domain);
                largest
                    .entry((model, within))
                    .and_modify(|most| *most = own.max(*most))
                    .or_insert(own);
            }
        }
        let mut strays = Vec::new();
        for (&(ref model, own, _), members) in &self.0 {
            let size = members.nodes.len();
            let dwarfs_it = |&&(most, _): &&(usize, Domain)| most >= 2 * size;
            let in_its_cluster = largest.get(&(model, Some(own.cluster))).filter(dwarfs_it);
            let anywhere = largest.get(&(model, None)).filter(dwarfs_it).filter(|_| size == 1);
            if let Some(&(_, rack)) = in_its_cluster.or(anywhere) {
                strays.extend(members.nodes.iter().map(|&node| Stray { node, own, rack }));
            }
        }
        strays
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.can_span_nodes() {
            write!(f, "clique {} of {}", self.clique, self.cluster)
        } else {
            f.write_str("no cluster")
        }
    }
}
