//! The NVLink domains of a fleet: which nodes NVLink connects, and which are cut off from their
//! rack.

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

/// The domain of one node. A node that is in several domains is reported by `fabric-split`.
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

/// The members of each domain, also keyed by GPU model, because a rack has only one model.
#[derive(Default)]
pub(crate) struct Domains(BTreeMap<(Option<String>, Domain, Option<NodeId>), Members>);

/// A node that is in a different domain from the rest of its rack.
pub(crate) struct Stray {
    pub(crate) node: NodeId,
    pub(crate) own: Domain,
    pub(crate) rack: Domain,
}

impl Membership {
    /// The domain of the node's first GPU that has joined a fabric, if the source shows it.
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

    /// The nodes of each clique that is at most half the size of another clique in its cluster.
    /// Also each node that is alone in its domain, while other nodes with its GPU model share one.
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
            let is_much_larger = |&&(most, _): &&(usize, Domain)| most >= 2 * size;
            let in_its_cluster = largest.get(&(model, Some(own.cluster))).filter(is_much_larger);
            let anywhere = largest.get(&(model, None)).filter(is_much_larger).filter(|_| size == 1);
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
