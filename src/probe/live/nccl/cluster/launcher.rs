//! Which node this is, as the launcher tells it.

use std::env;

use crate::snapshot::Cluster;

/// The variables of torchrun, Open MPI, MPICH and Slurm. The first three often run inside a Slurm
/// job, whose own variables are then those of the launcher.
const VARIABLES: [[&str; 2]; 4] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_NTASKS"],
];

/// This node's rank, and the number of nodes.
pub(super) fn rank_and_size() -> Result<(u32, u32), String> {
    for [rank_name, size_name] in VARIABLES {
        let (Ok(rank), Ok(size)) = (env::var(rank_name), env::var(size_name)) else { continue };
        return match (rank.parse(), size.parse()) {
            (Ok(rank), Ok(size)) if rank < size && size <= Cluster::MOST_NODES => Ok((rank, size)),
            _ => Err(format!(
                "{rank_name}={rank} and {size_name}={size} are no rank among up to {} nodes",
                Cluster::MOST_NODES
            )),
        };
    }
    Err("start this once on each node with srun, mpirun or torchrun, or set RANK and WORLD_SIZE"
        .into())
}
