//! Process resource limits. Running out of a resource says nothing about the GPUs or the platform.

use std::os::unix::net::UnixStream;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(super) const OUT_OF_DESCRIPTORS: &str =
    "topo ran out of file descriptors (raise the limit with `ulimit -n`)";

/// Raises the soft limits to the hard limits. The workers inherit them.
pub(super) fn raise() {
    for resource in [Resource::Nofile, Resource::Nproc] {
        let maximum = getrlimit(resource).maximum;
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
}

/// Whether this process is so close to its file descriptor limit that a call may have failed
/// because of it.
pub(super) fn is_short_of_descriptors() -> bool {
    let spare = [UnixStream::pair(), UnixStream::pair()];
    spare.iter().any(Result::is_err)
}
