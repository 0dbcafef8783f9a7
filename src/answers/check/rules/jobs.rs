//! What stops a job on sound hardware.

use super::{Case, non_empty};
use crate::answers::check::{Code, Finding, Remedy, Severity};
use crate::util::words;

pub(super) fn tight_limits(case: &Case<'_>) -> Option<Finding> {
    /// What NCCL's manual has a container started with.
    const AMPLE_MIB: u64 = 1024;
    const RAISE: &str = "Raise that for the job. In Docker:";

    let (topology, nccl) = (case.topology, case.topology.nccl());
    let mut tight = Vec::new();
    if let Some(mib) = nccl.shm_mib.get().filter(|&mib| mib < AMPLE_MIB && case.gpus().count() > 1)
    {
        tight.push((format!("/dev/shm has {mib} MiB"), "--shm-size=1g"));
    }
    if let Some(kib) = nccl.locked_kib.get().filter(|&kib| kib >> 10 < AMPLE_MIB)
        && topology.nics().any(|nic| topology.is_up(nic))
    {
        tight.push((
            format!("a process may lock {kib} KiB for its RDMA NICs"),
            "--ulimit memlock=-1",
        ));
    }
    let (facts, options): (Vec<String>, Vec<&str>) = non_empty(tight)?.into_iter().unzip();
    let summary = format!("NCCL may need more than it would get here: {}.", words::list(facts));
    let finding = Finding::new(Code::TightLimits, Severity::Note, summary);
    Some(finding.advise(Remedy::Lasting, RAISE).run(options.join(" ")))
}
