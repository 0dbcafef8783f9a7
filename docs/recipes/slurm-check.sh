#!/bin/sh
# Drains this node when topo finds it broken. It serves as Slurm's HealthCheckProgram and as its
# Epilog. It never resumes a node, and never replaces the reason of one that is draining already.

# Add what only you know of these nodes, such as --expect gpus=8,nics=8 or --strict.
# Slurm kills a health check after 60 s, so the drivers get less than that.
set -- --format line --init-deadline 20 --deadline 5

export PATH="${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin"
node=${SLURMD_NODENAME:-$(hostname -s)}
# The epilog is given the job's own list.
unset CUDA_VISIBLE_DEVICES

# Data is moved only after the node's last job: broken peer access can freeze the host.
live=no
if [ "${SLURM_SCRIPT_CONTEXT:-}" = epilog_slurmd ] &&
  others=$(squeue --noheader --nodelist="$node" --states=running,configuring,suspended) &&
  [ -z "$others" ]; then
  live=yes
else
  set -- --no-live "$@"
fi

# slurmd runs the health check as it starts, when the driver, the fabric manager and the NICs may
# still be starting too. For ten minutes after the boot, what they lack is left to a later check.
booting=no
if [ "$(cut -d. -f1 /proc/uptime)" -lt 600 ]; then
  booting=yes
  set -- --allow driver-failed,fabric-not-ready,nvlink-down,nvlink-without-peer-access "$@"
  set -- --allow not-as-expected,gpu-without-driver,gpu-hidden,nic-down "$@"
fi

reason=$(timeout --kill-after=5 50 topo check "$@")
case $?,$live,$booting,$reason in
  # A GPU whose reset can wait is only a warning, and draining is the way to wait for it.
  0,*", with gpu-unhealthy "*) ;;
  0,*) exit 0 ;;
  # A fault.
  1,*) ;;
  # The node has no GPU. With --expect gpus=N, that is a fault.
  3,*,"topo: not-checked"*) exit 0 ;;
  # A GPU that was busy or ran out of memory went untested. A failed driver drains at the next health check.
  3,yes,*) exit 0 ;;
  # The driver does not start, or gives no answer in time.
  3,* | 124,* | 137,*) [ $booting = no ] || exit 0 ;;
  # A wrong flag or a missing program must not drain the whole cluster.
  *)
    logger -t topo -- "the check did not run: $reason"
    exit 0
    ;;
esac

case $(sinfo --noheader --nodes="$node" --format=%T) in
  *drain*) ;;
  *) scontrol update NodeName="$node" State=drain Reason="${reason:-topo: no answer in time}" ;;
esac
# An epilog that fails would drain the node with a reason of Slurm's own.
exit 0
