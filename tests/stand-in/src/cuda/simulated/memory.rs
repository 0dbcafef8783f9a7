//! Simulated GPU memory is made with `mmap`. Memory shared with other processes is backed by an
//! anonymous file.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::AtomicU32;
use std::{ptr, slice};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_NONE, PROT_READ, PROT_WRITE};

use crate::cuda::{Result, code};

const JUNK: u8 = 0xa7;

/// Fresh memory, which holds junk.
pub fn allocate(bytes: u64) -> Result<u64> {
    // SAFETY: the kernel chooses the place, and only memory that was granted is written.
    unsafe {
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | libc::MAP_POPULATE;
        let address = map(0, bytes, PROT_READ | PROT_WRITE, flags, -1)?;
        ptr::write_bytes(address as *mut u8, JUNK, bytes as usize);
        Ok(address)
    }
}

/// Makes a range inaccessible. With an address of 0, reserves a new range.
///
/// # Safety
/// Any other address starts a range of this module's, to which nothing refers.
pub unsafe fn reserve(address: u64, bytes: u64) -> Result<u64> {
    // SAFETY: the caller's promise.
    unsafe { map(address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1) }
}

/// Maps a file into a range. With an address of 0, maps it into a new range.
///
/// # Safety
/// As for [`reserve`].
pub unsafe fn show(address: u64, bytes: u64, file: &File) -> Result<u64> {
    if file.metadata().map_or(0, |data| data.len()) != bytes {
        return Err(code::INVALID_VALUE);
    }
    // SAFETY: the caller's promise.
    unsafe { map(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.as_raw_fd()) }
}

/// # Safety
/// The range is this module's, and nothing refers to it.
pub unsafe fn free(address: u64, bytes: u64) {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(address as *mut _, bytes as usize) };
}

pub fn nameless_file(bytes: u64) -> File {
    // SAFETY: the name is static, and a descriptor that is granted is new.
    let file = unsafe {
        // glibc 2.17, which the arm64 tests run on, has no wrapper for this call.
        let descriptor =
            libc::syscall(libc::SYS_memfd_create, c"gpu-memory".as_ptr(), libc::MFD_CLOEXEC)
                as libc::c_int;
        assert!(descriptor >= 0, "no memfd");
        File::from_raw_fd(descriptor)
    };
    file.set_len(bytes).expect("room for the memory");
    file
}

/// # Safety
/// The span is allocated and aligned, and nothing else refers to it.
pub unsafe fn words<'a>(address: u64, bytes: u64) -> &'a mut [u32] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts_mut(address as *mut u32, bytes as usize / 4) }
}

/// Words that another process uses at the same time.
///
/// # Safety
/// They are allocated and aligned.
pub unsafe fn shared_words<'a>(address: u64, count: u64) -> &'a [AtomicU32] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(address as *const AtomicU32, count as usize) }
}

/// # Safety
/// Both spans are allocated.
pub unsafe fn copy(to: u64, from: u64, bytes: u64) {
    // SAFETY: the caller's promise.
    unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes as usize) }
}

unsafe fn map(address: u64, bytes: u64, protection: i32, flags: i32, file: i32) -> Result<u64> {
    let flags = if address == 0 { flags } else { flags | MAP_FIXED };
    // SAFETY: each caller has promised that nothing refers to the mapping that is replaced.
    let start =
        unsafe { libc::mmap(address as *mut _, bytes as usize, protection, flags, file, 0) };
    if start == libc::MAP_FAILED { Err(code::OUT_OF_MEMORY) } else { Ok(start as u64) }
}
