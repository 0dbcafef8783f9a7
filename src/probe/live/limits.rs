//! The limits of a process. To run short of something says nothing of the GPUs or the platform.

use std::os::unix::net::UnixStream;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(super) const SHORTAGE: &str =
    "topo ran out of file descriptors (raise the limit with `ulimit -n`)";

/// Takes all that the hard limits allow. The workers inherit that.
pub(super) fn raise() {
    for resource in [Resource::Nofile, Resource::Nproc] {
        let maximum = getrlimit(resource).maximum;
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
}

/// Whether this process is so near its limit of descriptors that a call may have failed for that.
pub(super) fn is_short() -> bool {
    let spare = [UnixStream::pair(), UnixStream::pair()];
    spare.iter().any(Result::is_err)
}
