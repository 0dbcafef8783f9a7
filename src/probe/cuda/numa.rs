//! Puts host memory on a GPU's own NUMA node.

use std::ffi::{c_int, c_ulong, c_void};
use std::{mem, ptr};

use crate::snapshot::IdSet;

const MPOL_F_NODE: c_ulong = 1;
const MPOL_F_ADDR: c_ulong = 2;
const NODE_BITS: u32 = 1024;

/// Runs `allocate` with this thread preferring `node`, and running on `cpus`.
///
/// Containers often forbid setting the memory policy. Pages are then placed on the node that first
/// touches them, so the thread's CPU affinity is set too. [`node_of`] reports where the memory
/// ended up.
pub(super) fn near<T>(node: Option<u32>, cpus: &IdSet, allocate: impl FnOnce() -> T) -> T {
    let Some(node) = node.filter(|&node| node < NODE_BITS) else { return allocate() };
    let mut nodes: [c_ulong; (NODE_BITS / c_ulong::BITS) as usize] = Default::default();
    nodes[(node / c_ulong::BITS) as usize] = 1 << (node % c_ulong::BITS);
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: an all-zero CPU set is a valid empty set, each CPU fits in the set, and each size
    // passed is that of its mask.
    let before = unsafe {
        let (mut before, mut local) = (mem::zeroed(), mem::zeroed());
        for cpu in cpus.iter().take_while(|&cpu| cpu < libc::CPU_SETSIZE as u32) {
            libc::CPU_SET(cpu as usize, &mut local);
        }
        if libc::sched_getaffinity(0, size, &mut before) == 0 {
            libc::sched_setaffinity(0, size, &local);
        }
        let bits = c_ulong::from(NODE_BITS) + 1;
        libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_PREFERRED, nodes.as_ptr(), bits);
        before
    };
    let result = allocate();
    // SAFETY: the default policy takes no mask, and `before` has the size given.
    unsafe {
        libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_DEFAULT, ptr::null::<c_ulong>(), 0usize);
        libc::sched_setaffinity(0, size, &before);
    }
    result
}

/// The node that holds the page at `address`.
pub(super) fn node_of(address: *mut c_void) -> Option<u32> {
    let mut node: c_int = -1;
    let (no_mask, flags) = (ptr::null_mut::<c_ulong>(), MPOL_F_NODE | MPOL_F_ADDR);
    // SAFETY: the kernel writes only `node`, and checks the address itself.
    unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut node, no_mask, 0usize, address, flags)
    };
    node.try_into().ok()
}
