//! The NICs that each GPU prefers, and GPUDirect RDMA.

use crate::answers::nccl::{PathType, Prediction, Preference};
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
                "Between machines NCCL will use TCP: every RDMA NIC is down or ruled out by a setting.",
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
    let reach =
        format!("GPUDirect RDMA reaches as far as {level}. {}", support(prediction.support));
    page.gap().lead(Tone::Strong.of("Between machines,"), reach);
    let rows = prediction.preferences.iter().map(|preference| row(preference, prediction.support));
    page.gap().list(&["", "Path", "GPUDirect RDMA", "Preferred NICs"], rows);
    let has = |path: PathType| prediction.preferences.iter().any(|one| one.path == path.into());
    if has(PathType::Pxn) {
        page.gap().text("PXN: the GPU sends over NVLink to the GPU that is beside the NIC.");
    }
    if has(PathType::P2c) {
        page.gap().text("P2C: over C2C to a NIC of the CPU. That is in reach from NCCL 2.27 on.");
    }
}

fn support(support: RdmaSupport) -> &'static str {
    match support {
        RdmaSupport::PeerMemory => "It is available: nvidia-peermem is loaded.",
        RdmaSupport::DmaBuf => {
            "It should be available through DMA-BUF: the driver is the open one, on Linux 5.12 or \
             later."
        }
        RdmaSupport::Missing => {
            "It is not available: load nvidia-peermem, or install the open kernel driver."
        }
        RdmaSupport::Unknown => "Whether the kernel offers it is unknown.",
    }
}

fn row(preference: &Preference<'_>, support: RdmaSupport) -> Vec<Span> {
    let gpu_direct = match (preference.in_reach, support) {
        (Some(false), _) => Tone::Caution.of("out of reach"),
        (_, RdmaSupport::Missing) => Tone::Caution.of("not available"),
        (Some(true), RdmaSupport::PeerMemory) => Tone::Good.of("yes"),
        (Some(true), _) => Tone::Good.of("in reach"),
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
