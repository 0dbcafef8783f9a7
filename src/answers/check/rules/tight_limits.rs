//! The rule `tight-limits`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "tight-limits",
    severity: Severity::Note,
    tests: &[Test::Host(tight_limits)],
    summary: "Shared memory or locked memory may be too small for NCCL.",
    meaning: "NCCL needs shared memory between the processes on a node, and locked (pinned) \
              memory for RDMA. This machine has several GPUs and less than 1 GiB in /dev/shm. Or \
              it has an active RDMA NIC, and a process may lock less than 1 GiB (`ulimit -l`).",
    why: "NCCL fails to start when it runs out of either. Docker's defaults are too small for \
          many jobs.",
    fix: "In Docker, add `--shm-size=1g --ulimit memlock=-1`. In Kubernetes, mount an emptyDir \
          volume with `medium: Memory` at /dev/shm.",
    without_root: "Try `ulimit -l unlimited` in the job script. `topo check --nccl` shows whether \
                   the current limits are high enough.",
};

fn tight_limits(case: &Case<'_>) -> Option<Finding> {
    /// The size that NCCL's documentation recommends for a container.
    const AMPLE_MIB: u64 = 1024;
    const RAISE: &str = "Raise the limit for the job. In Docker, add:";

    let (topology, nccl) = (case.topology, &case.topology.snapshot.nccl);
    let mut tight = Vec::new();
    if let Some(mib) = nccl.shm_mib.get().filter(|&mib| mib < AMPLE_MIB && case.gpus().count() > 1)
    {
        tight.push((format!("/dev/shm has only {mib} MiB"), "--shm-size=1g"));
    }
    if let Some(kib) = nccl.locked_kib.get().filter(|&kib| kib >> 10 < AMPLE_MIB)
        && topology.nics().any(|nic| topology.is_up(nic))
    {
        tight.push((
            format!("a process may lock only {kib} KiB of memory for RDMA"),
            "--ulimit memlock=-1",
        ));
    }
    let (facts, options): (Vec<String>, Vec<&str>) = non_empty(tight)?.into_iter().unzip();
    let summary =
        format!("NCCL may need more memory than the limits here allow: {}.", words::list(facts));
    let finding = Finding::new(Code::TightLimits, summary);
    Some(finding.advise(Remedy::Lasting, RAISE).run(options.join(" ")))
}
