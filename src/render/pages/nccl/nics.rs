//! The NICs that each GPU prefers, and GPUDirect RDMA.

use super::path_types;
use crate::answers::nccl::{Prediction, Preference};
use crate::render::pages::page::briefly;
use crate::render::pages::{Page, Span, Tone};
use crate::snapshot::Variable;
use crate::topology::RdmaSupport;
use crate::util::words;

pub(super) fn describe(page: &mut Page, prediction: &Prediction<'_>) {
    let topology = prediction.topology();
    if prediction.preferences.is_empty() {
        if topology.nics().next().is_some() {
            page.gap().text(Tone::Caution.of(
                "Between machines NCCL will use TCP: every RDMA NIC is down or is excluded by an \
                 NCCL setting.",
            ));
        } else if topology.snapshot.nics.is_settled() {
            page.gap().text("There is no RDMA NIC, so between machines NCCL will use TCP.");
        }
        return;
    }
    let level = match prediction.gdr_level() {
        Some(_) => super::settings::assignment(&prediction.job, Variable::NetGdrLevel),
        None => "NCCL's default level, PXB".into(),
    };
    let reach = format!(
        "NCCL uses GPUDirect RDMA only if the NIC is close enough to the GPU. The limit is \
         {level}. {}",
        support(prediction.support)
    );
    page.gap().lead(Tone::Strong.of("Between machines,"), reach);
    let rows = prediction.preferences.iter().map(|preference| row(preference, prediction.support));
    page.gap().list(&["", "NCCL path", "GPUDirect RDMA", "Preferred NICs"], rows);
    path_types::add_legend(page, prediction.preferences.iter().map(|preference| preference.path));
}

fn support(support: RdmaSupport) -> &'static str {
    match support {
        RdmaSupport::PeerMemory => "GPUDirect RDMA is available: nvidia-peermem is loaded.",
        RdmaSupport::DmaBuf => {
            "GPUDirect RDMA should be available through DMA-BUF, because this is the open kernel \
             driver on Linux 5.12 or later."
        }
        RdmaSupport::Missing => {
            "GPUDirect RDMA is not available: load nvidia-peermem, or install the open kernel \
             driver."
        }
        RdmaSupport::Unknown => "It is unknown whether the kernel supports GPUDirect RDMA.",
    }
}

fn row(preference: &Preference<'_>, support: RdmaSupport) -> Vec<Span> {
    let gpu_direct = match (preference.in_reach, support) {
        (Some(false), _) => Tone::Caution.of("NIC too far"),
        (_, RdmaSupport::Missing) => Tone::Caution.of("not available"),
        (Some(true), RdmaSupport::PeerMemory) => Tone::Good.of("yes"),
        (Some(true), _) => Tone::Good.of("NIC close enough"),
        (None, _) => Tone::Faint.of("unknown"),
    };
    let nics = words::some(preference.nics.iter().map(|nic| nic.title()), 8);
    vec![
        Tone::Strong.of(preference.gpu),
        briefly(preference.path.iter()).into(),
        gpu_direct,
        nics.into(),
    ]
}
