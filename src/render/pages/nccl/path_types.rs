//! The legend of NCCL's path types. Some have the same names as the matrix's labels, but NCCL's
//! `PHB` covers more than the label does.

use std::collections::BTreeSet;

use crate::answers::nccl::{PathType, PathTypes};
use crate::render::pages::Page;

/// Explains the path types that appear in a table. A range shows only its two ends.
pub(super) fn add_legend(page: &mut Page, paths: impl Iterator<Item = PathTypes>) {
    let shown: BTreeSet<PathType> = paths.flat_map(|path| [path.closest, path.farthest]).collect();
    if !shown.is_empty() {
        page.gap().text("NCCL has its own names for paths:");
    }
    for path in shown {
        page.item(format!("{path}:"), meaning(path));
    }
}

fn meaning(path: PathType) -> &'static str {
    match path {
        PathType::Loc => "within one GPU",
        PathType::Nvl => "over NVLink",
        PathType::Nvb => "over two NVLinks, with a third GPU between them",
        PathType::C2c => "over NVLink-C2C, from a GPU to its Grace CPU",
        PathType::Pix => "through at most one PCIe switch",
        PathType::Pxb => "through several PCIe switches, not the CPU",
        PathType::P2c => {
            "over NVLink-C2C to a NIC that is attached to the CPU (close enough for GPUDirect \
             RDMA from NCCL 2.27 on)"
        }
        PathType::Pxn => "over NVLink to the GPU that is beside the NIC, and from there to the NIC",
        PathType::Phb => "through the CPU, within one NUMA node (PHB or NODE in topo's matrix)",
        PathType::Sys => "across the interconnect between NUMA nodes",
    }
}
