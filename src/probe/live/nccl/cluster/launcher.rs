//! Finds out which node this is, from the launcher's environment variables.

use std::env;

use itertools::Itertools;

use crate::snapshot::Cluster;

/// This process's place among those that a launcher has started.
pub(super) struct Launch {
    pub(super) node: u32,
    pub(super) size: u32,
    /// The launcher's id for this launch, which distinguishes it from other launches.
    pub(super) id: Option<String>,
    /// This node's name as the scheduler knows it, or else its host name.
    pub(super) name: String,
    /// The names of all nodes in the order of their ranks, if the launcher provides them.
    pub(super) names: Vec<String>,
}

impl Launch {
    pub(super) fn from_environment() -> Result<Self, String> {
        Self::new(|name| env::var(name).ok())
    }

    fn new(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let has = |name: &str| variable(name).is_some();
        // A batch script has Slurm's variables too, though srun has not started it.
        let is_srun = variable("SLURM_NTASKS").is_some_and(|tasks| tasks != "1")
            && (has("SLURM_STEP_ID")
                || !has("SLURM_JOB_ID")
                || variable("SLURM_PROCID").is_some_and(|task| task != "0"));
        // When launchers are nested, the innermost one decides. A plain RANK has low priority,
        // because scripts often export RANK=0.
        let sources = [
            (has("TORCHELASTIC_RUN_ID"), "RANK", "WORLD_SIZE"),
            (true, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
            (true, "PMI_RANK", "PMI_SIZE"),
            (is_srun, "SLURM_PROCID", "SLURM_NTASKS"),
            (true, "JOB_COMPLETION_INDEX", "WORLD_SIZE"),
            (true, "RANK", "WORLD_SIZE"),
            (true, "SLURM_PROCID", "SLURM_NTASKS"),
        ];
        let found =
            sources.into_iter().find(|&(applies, rank, size)| applies && has(rank) && has(size));
        let (_, rank_name, size_name) = found.ok_or(
            "--cluster needs to know which node this is; start topo once on each node with srun, \
             mpirun or torchrun, or set RANK and WORLD_SIZE",
        )?;
        let [rank, size] = [rank_name, size_name].map(|name| variable(name).unwrap_or_default());
        let (node, size) = match (rank.parse(), size.parse()) {
            (Ok(rank), Ok(size)) if rank < size && size <= Cluster::MOST_NODES => (rank, size),
            _ => {
                return Err(format!(
                    "{rank_name}={rank} and {size_name}={size} are not valid; {size_name} must be \
                     the number of nodes (at most {}), and {rank_name} must be a smaller number, \
                     counted from 0",
                    Cluster::MOST_NODES
                ));
            }
        };
        let is_slurm = rank_name == "SLURM_PROCID";
        let id = match rank_name {
            "OMPI_COMM_WORLD_RANK" => variable("PMIX_NAMESPACE"),
            _ => variable("SLURM_JOB_ID")
                .zip(variable("SLURM_STEP_ID"))
                .filter(|_| is_slurm)
                .map(|(job, step)| format!("{job}.{step}")),
        };
        let list =
            variable("SLURM_STEP_NODELIST").or(variable("SLURM_JOB_NODELIST")).filter(|_| is_slurm);
        let names =
            list.and_then(|list| expand(&list)).filter(|names| names.len() == size as usize);
        let name = variable("SLURMD_NODENAME").or(variable("NODE_NAME")).unwrap_or_else(host_name);
        Ok(Self { node, size, id, name, names: names.unwrap_or_default() })
    }
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Expands a Slurm host list, such as `gpu[01-03,07],login`.
fn expand(list: &str) -> Option<Vec<String>> {
    let (mut all, mut names, mut rest) = (Vec::new(), vec![String::new()], list);
    while !rest.is_empty() {
        let (text, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        names.iter_mut().for_each(|name| *name += text);
        if let Some(inside) = after.strip_prefix('[') {
            let (ranges, after) = inside.split_once(']')?;
            let mut numbers = Vec::new();
            for range in ranges.split(',') {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let range = first.parse::<u32>().ok()?..=last.parse().ok()?;
                numbers.extend(
                    range
                        .take(Cluster::MOST_NODES as usize)
                        .map(|number| format!("{number:00$}", first.len())),
                );
            }
            let longer = names
                .iter()
                .cartesian_product(&numbers)
                .map(|(name, number)| format!("{name}{number}"));
            (names, rest) = (longer.take(Cluster::MOST_NODES as usize).collect(), after);
        } else {
            all.append(&mut names);
            (names, rest) = (vec![String::new()], after.trim_start_matches(','));
        }
    }
    all.extend(names.into_iter().filter(|name| !name.is_empty()));
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(variables: &str) -> Launch {
        let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
        Launch::new(|name| pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into())).unwrap()
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let slurm = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=2 SLURM_NTASKS=4";
        assert_eq!(launch(&format!("{slurm} RANK=0 WORLD_SIZE=4")).node, 2);
        assert_eq!(
            launch(&format!("{slurm} RANK=1 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=none")).node,
            1
        );
        assert_eq!(
            launch("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4 RANK=3 WORLD_SIZE=4").node,
            3
        );
        assert_eq!(launch("JOB_COMPLETION_INDEX=3 RANK=0 WORLD_SIZE=4").node, 3);
    }

    #[test]
    fn a_list_of_slurm_is_expanded_with_its_zeros() {
        assert_eq!(
            expand("gpu[08-10,12],a,r[1-2]n[3]x").unwrap().join(" "),
            "gpu08 gpu09 gpu10 gpu12 a r1n3x r2n3x"
        );
        assert_eq!(expand("gpu[1"), None);
    }
}
