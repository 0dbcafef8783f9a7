//! The prediction as JSON.

use itertools::Itertools;
use serde_json::{Value, json};

use super::settings;
use crate::answers::nccl::NcclTest;
use crate::answers::nccl::{
    Change, Connection, FileCheck, FileDifference, Prediction, Reason, Transport, Unread, VERSIONS,
    VLLM_FLAG,
};
use crate::render::key_of;
use crate::render::report;
use crate::snapshot::{Assignment, Variable};
use crate::topology::{Device, RdmaSupport};
use crate::util::json::Object;

pub(super) fn json(prediction: &Prediction<'_>) -> Object {
    let Prediction { job, advice, .. } = prediction;
    let level = job.level();
    let setting = |(variable, Assignment { value, file }): (Variable, &Assignment)| {
        let understood = !job.settings.is_misspelt(variable);
        (variable.into_str(), json!({ "value": value, "file": file, "understood": understood }))
    };
    let gdr_level = prediction.gdr_level();
    Object::from(json!({
        "summary": job.totals().summary(),
        "nccl_versions": { "first": VERSIONS[0], "last": VERSIONS[1] },
        "p2p_level": {
            "level": level.types.to_string(),
            "set_by": level.set_by.map(<&str>::from),
        },
        "gpudirect_rdma": {
            "level": gdr_level.map_or("PXB".into(), |level| level.to_string()),
            "set_by": gdr_level.map(|_| Variable::NetGdrLevel.into_str()),
            "support": support(prediction.support),
        },
        "topology_file": prediction.topology_file.as_ref().map(|one| file(prediction, one)),
        "graph_file": job.settings.get(Variable::GraphFile).map(|named| &named.value),
        "advice": {
            "needed": advice.is_needed,
            "remedies": advice.candidates.iter().map(change).collect_vec(),
            "to_measure": advice.to_measure.as_ref().map(change),
            "vllm_flag": advice.breaks_vllm.then_some(VLLM_FLAG),
            "beyond_help": advice.beyond_help.iter().map(|gpu| key_of(gpu)).collect_vec(),
        },
    }))
    .with("nccl_test", report::nccl_test(&NcclTest::of(prediction.checked)))
    .with_map("settings", job.settings.iter().map(setting))
    .with_map("gpus", job.gpus.iter().map(|one| (key_of(one), gpu(prediction, one))))
    .with_list("pairs", job.pairs.iter().map(|one| pair(prediction, one)))
}

fn gpu(prediction: &Prediction<'_>, gpu: &Device) -> Value {
    let preference = prediction.preferences.iter().find(|one| one.gpu.number == gpu.number);
    let preferred = preference.iter().flat_map(|preference| &preference.nics);
    json!({
        "name": gpu.to_string(),
        "nics": preferred.map(|nic| nic.title()).collect_vec(),
        "nic_path": preference.map(|preference| preference.path.to_string()),
        "gpudirect_rdma_in_reach": preference.and_then(|preference| preference.in_reach),
    })
}

fn pair(prediction: &Prediction<'_>, pair: &Connection<'_>) -> Value {
    let sharing = [prediction.job.sharing()];
    json!({
        "from": key_of(pair.from),
        "to": key_of(pair.to),
        "path": pair.path.map(|types| types.to_string()),
        "relay": pair.relay.map(key_of),
        "transport": match pair.transport {
            Transport::Peer => "peer",
            Transport::Host => "host",
            Transport::Network => "network",
            Transport::Stops => "stops",
            Transport::Unknown => "unknown",
        },
        "reason": match pair.reason {
            Reason::WithinLevel => "within-level",
            Reason::BeyondLevel => "beyond-level",
            Reason::TakenForPhb => "taken-for-phb",
            Reason::NvmlRefuses(_) => "nvml-refuses",
            Reason::CudaRefuses => "cuda-refuses",
            Reason::OtherIsland => "other-island",
            Reason::HostMemoryDisabled => "host-memory-disabled",
            Reason::PathUnknown => "path-unknown",
            Reason::VendorUnknown => "vendor-unknown",
        },
        "may_use_network": pair.may_use_network,
        "works": prediction.checked.pair_works(pair.from, pair.to, &sharing),
    })
}

fn change(change: &Change) -> Value {
    json!({
        "set": change.setting(),
        "pairs_with_peer_access": change.kept,
        "pairs_lost": change.lost.count,
        "pairs_gained": change.gained.count,
        "pairs_gained_untested": change.untested,
        "cost": change.cost(),
    })
}

fn support(support: RdmaSupport) -> &'static str {
    match support {
        RdmaSupport::PeerMemory => "peer-memory",
        RdmaSupport::DmaBuf => "dma-buf",
        RdmaSupport::Missing => "missing",
        RdmaSupport::Unknown => "unknown",
    }
}

fn file(prediction: &Prediction<'_>, file: &FileCheck<'_>) -> Value {
    let topology = prediction.topology();
    let difference = |difference: &FileDifference<'_>| -> Value {
        let code = match difference {
            FileDifference::UnlistedGpus(_) => "unlisted-gpus",
            FileDifference::UnlistedNics(_) => "unlisted-nics",
            FileDifference::Absent(_) => "not-on-machine",
            FileDifference::Nodes(_) => "numa-nodes",
            FileDifference::NvLinks(_) => "nvlinks",
            FileDifference::Paths { .. } => "paths",
        };
        let text = settings::difference(difference);
        json!({ "code": code, "fault": difference.is_fault(topology), "text": text })
    };
    let state = match &file.outcome {
        Ok(_) => "read",
        Err(Unread::Missing) => "missing",
        Err(Unread::Unreadable(_)) => "unreadable",
    };
    let differences = file.outcome.iter().flatten().map(difference).collect_vec();
    json!({ "path": file.path, "state": state, "differences": differences })
}
