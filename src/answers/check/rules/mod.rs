//! The rules. Each file has one finding's code, severity, tests, advice and explanation.
//!
//! To add a rule, copy a small file such as `mig_enabled.rs`, and name it in both lists below.

mod acs_redirect;
pub(super) mod acs_unknown;
mod board_incomplete;
pub(super) mod driver_failed;
mod drivers_disagree;
mod fabric_not_ready;
mod fabric_split;
mod fabric_unhealthy;
mod false_peer_claim;
mod flat_virtual_topology;
mod gpu_faulty;
mod gpu_hidden;
mod gpu_lost;
mod gpu_throttled;
mod gpu_unhealthy;
mod gpu_without_driver;
mod harmless_xid;
pub(super) mod iommu_translating;
mod job_fails;
mod kernel_reports;
mod link_degraded;
mod link_errors;
mod mechanism_unavailable;
mod mig_enabled;
mod multicast_fails;
mod narrow_hop;
mod nccl_fails;
mod nccl_slow;
mod network_fails;
mod network_slow;
mod nic_down;
mod nic_slow;
mod no_gpudirect_rdma;
mod no_imex_channel;
mod node_missing;
mod nodes_differ;
pub(crate) mod not_as_expected;
mod numa_unknown;
mod nvlink_down;
mod nvlink_without_peer_access;
mod order_differs;
mod p2p_broken;
mod p2p_error;
mod p2p_hang;
mod p2p_mirror;
mod rank_contradicts_label;
mod rate_above_nominal;
mod shared;
mod slow_kernels;
mod slow_pair;
mod small_bar1;
mod tcp_fallback;
mod tight_limits;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use self::shared::*;
use super::job::nodes::{Difference, Setup, WrongInterface};
use super::job::watchdog::{Reason, Timeout};
use super::job::{self, Error, Log};
use super::pair::common_gpu;
use super::symptom::{Site, Sites, Symptom, damages, failures, how};
use super::{
    Expectation, Finding, Pair, Remedy, Report, Results, SelfTest, Severity, Verdict,
    describe_pairs,
};
use crate::answers::Unknown;
use crate::answers::fleet::{ClusterTest, NodeId, Part, Place, RailTest, Roster, Summary};
use crate::answers::nccl::setting::{self, Switch};
use crate::answers::nccl::{PathType, Settings};
use crate::snapshot::*;
use crate::topology::{
    Attach, Device, Floors, Hop, Node, Product, RdmaSupport, Repair, Route, Topology,
};
use crate::util::{table, words};

/// One kind of finding. `topo explain` prints its five texts.
pub(crate) struct Rule {
    /// The stable name of the finding, such as `acs-redirect`.
    pub(crate) code: &'static str,
    /// The severity of its findings, unless a test chooses another.
    pub(crate) severity: Severity,
    pub(crate) tests: &'static [Test],
    /// One sentence, which is also its row in the manual.
    pub(crate) summary: &'static str,
    pub(crate) meaning: &'static str,
    pub(crate) why: &'static str,
    pub(crate) fix: &'static str,
    pub(crate) without_root: &'static str,
}

/// One check that a rule makes.
pub(crate) enum Test {
    /// Gives a finding about one host.
    Host(fn(&Case<'_>) -> Option<Finding>),
    /// Gives several findings about one host.
    Each(fn(&Case<'_>) -> Vec<Finding>),
    /// Reports what the rule could not check on that host.
    Doubt(fn(&Case<'_>) -> Option<Unknown>),
    /// Gives the findings that appear only when a node is compared with the rest of its fleet.
    Fleet(fn(&Summary, &Expectation) -> Vec<(NodeId, Finding)>),
    /// Gives the findings of a test between nodes.
    Cluster(fn(&ClusterTest, &Roster) -> Vec<(NodeId, Finding)>),
}

macro_rules! rules {
    ($($code:ident $module:ident,)*) => {
        /// Names a rule. Findings of one severity are reported in this order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Code { $($code,)* }

        impl Code {
            pub(crate) const ALL: &[Self] = &[$(Self::$code,)*];

            pub(crate) fn rule(self) -> &'static Rule {
                match self { $(Self::$code => &$module::RULE,)* }
            }
        }
    };
}

rules! {
    P2pBroken p2p_broken,
    P2pMirror p2p_mirror,
    P2pHang p2p_hang,
    P2pError p2p_error,
    GpuFaulty gpu_faulty,
    GpuLost gpu_lost,
    GpuUnhealthy gpu_unhealthy,
    FabricNotReady fabric_not_ready,
    NvlinkWithoutPeerAccess nvlink_without_peer_access,
    NotAsExpected not_as_expected,
    JobFails job_fails,
    NodesDiffer nodes_differ,
    NcclFails nccl_fails,
    NodeMissing node_missing,
    NetworkFails network_fails,
    DriverFailed driver_failed,
    AcsRedirect acs_redirect,
    IommuTranslating iommu_translating,
    FalsePeerClaim false_peer_claim,
    NvlinkDown nvlink_down,
    FabricUnhealthy fabric_unhealthy,
    FabricSplit fabric_split,
    NoImexChannel no_imex_channel,
    MulticastFails multicast_fails,
    BoardIncomplete board_incomplete,
    KernelReports kernel_reports,
    LinkErrors link_errors,
    GpuThrottled gpu_throttled,
    LinkDegraded link_degraded,
    NarrowHop narrow_hop,
    SlowPair slow_pair,
    NcclSlow nccl_slow,
    NetworkSlow network_slow,
    TcpFallback tcp_fallback,
    NicDown nic_down,
    NicSlow nic_slow,
    NoGpudirectRdma no_gpudirect_rdma,
    DriversDisagree drivers_disagree,
    RankContradictsLabel rank_contradicts_label,
    NumaUnknown numa_unknown,
    HarmlessXid harmless_xid,
    SmallBar1 small_bar1,
    TightLimits tight_limits,
    AcsUnknown acs_unknown,
    FlatVirtualTopology flat_virtual_topology,
    GpuWithoutDriver gpu_without_driver,
    GpuHidden gpu_hidden,
    OrderDiffers order_differs,
    MigEnabled mig_enabled,
    MechanismUnavailable mechanism_unavailable,
    SlowKernels slow_kernels,
    RateAboveNominal rate_above_nominal,
}

impl Code {
    pub(crate) fn name(self) -> &'static str {
        self.rule().code
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.name() == name)
    }

    /// Whether the finding may be a hardware defect, for which a GPU must be returned to its
    /// vendor.
    pub(crate) fn is_of_the_hardware(self) -> bool {
        use Code::{
            GpuFaulty, GpuLost, GpuThrottled, GpuUnhealthy, KernelReports, LinkErrors, NvlinkDown,
        };
        matches!(
            self,
            GpuFaulty
                | GpuLost
                | GpuThrottled
                | GpuUnhealthy
                | KernelReports
                | LinkErrors
                | NvlinkDown
        )
    }

    /// Whether the finding is a failure of a GPU pair in the live test.
    pub(crate) fn is_of_the_live_test(self) -> bool {
        matches!(self, Self::P2pBroken | Self::P2pMirror | Self::P2pHang | Self::P2pError)
    }
}

/// Everything that the rules know about one host.
pub(crate) struct Case<'a> {
    pub(super) topology: &'a Topology<'a>,
    /// The report so far. It has the verdicts of the pairs, but no findings yet.
    pub(super) report: &'a Report,
    pub(super) expected: &'a Expectation,
    pub(super) log: Option<Log<'a>>,
}

fn tests() -> impl Iterator<Item = &'static Test> {
    Code::ALL.iter().flat_map(|code| code.rule().tests)
}

/// Applies every rule to one host.
pub(super) fn judge(case: &Case<'_>) -> (Vec<Finding>, Vec<Unknown>) {
    let mut findings = log_findings(case);
    let mut doubts = log_unknowns(case, !findings.is_empty());
    for test in tests() {
        match test {
            Test::Host(find) => findings.extend(find(case)),
            Test::Each(find) => findings.extend(find(case)),
            Test::Doubt(doubt) => doubts.extend(doubt(case)),
            Test::Fleet(_) | Test::Cluster(_) => {}
        }
    }
    (findings, doubts)
}

/// Applies the rules that compare nodes with each other.
pub(crate) fn judge_fleet(
    fleet: &Summary,
    clusters: &[ClusterTest],
    roster: &Roster,
    expected: &Expectation,
) -> Vec<(NodeId, Finding)> {
    let mut findings = Vec::new();
    for test in tests() {
        match test {
            Test::Fleet(find) => findings.extend(find(fleet, expected)),
            Test::Cluster(find) => {
                findings.extend(clusters.iter().flat_map(|one| find(one, roster)))
            }
            Test::Host(_) | Test::Each(_) | Test::Doubt(_) => {}
        }
    }
    findings
}
