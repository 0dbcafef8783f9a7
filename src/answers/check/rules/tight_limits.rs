//! The rule `tight-limits`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "tight-limits",
    severity: Severity::Note,
    tests: &[Test::Host(tight_limits)],
    summary: "Shared memory or locked memory may be too small for NCCL.",
    meaning: "/dev/shm has less than 1 GiB on a machine with several GPUs, or a process may lock \
        less than 1 GiB beside an active RDMA NIC.",
    why: "NCCL fails to start when it runs out of either. Docker's defaults are too small for \
        many jobs.",
    fix: "In Docker, add `--shm-size=1g --ulimit memlock=-1`. In Kubernetes, mount an emptyDir in \
        memory at /dev/shm.",
    without_root: "Try `ulimit -l unlimited` in the job. `topo check --nccl` shows whether the \
        present limits are enough.",
};

fn tight_limits(case: &Case<'_>) -> Option<Finding> {
    /// What NCCL's manual has a container started with.
    const AMPLE_MIB: u64 = 1024;
    const RAISE: &str = "Raise that for the job. In Docker:";

    let (topology, nccl) = (case.topology, &case.topology.snapshot.nccl);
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
    let finding = Finding::new(Code::TightLimits, summary);
    Some(finding.advise(Remedy::Lasting, RAISE).run(options.join(" ")))
}
