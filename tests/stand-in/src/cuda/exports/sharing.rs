//! The symbols that share memory between processes.

use std::os::fd::RawFd;
use std::ptr;

use super::{ask, call};
use crate::cuda::driver::Driver;
use crate::cuda::sharing::{GRANULARITY, Offer};
use crate::cuda::{Access, DESCRIPTOR, Handle, Properties, Resource, Result, code};

pub(super) fn expect(driver: &Driver, holds: bool) -> Result {
    if holds { Ok(()) } else { driver.violation(code::INVALID_VALUE, "an unexpected argument") }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuIpcGetMemHandle(handle: *mut Offer, address: u64) -> u32 {
    call("cuIpcGetMemHandle", |driver| {
        // SAFETY: the caller has room for 64 bytes, which need not be aligned.
        driver.offer(address).map(|offer| unsafe { handle.write_unaligned(offer) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcOpenMemHandle_v2(address: &mut u64, handle: Offer, flags: u32) -> u32 {
    const LAZY_ENABLE_PEER_ACCESS: u32 = 1;
    ask("cuIpcOpenMemHandle_v2", address, |driver| {
        driver.open_offer(handle, flags == LAZY_ENABLE_PEER_ACCESS)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcCloseMemHandle(address: u64) -> u32 {
    call("cuIpcCloseMemHandle", |driver| driver.close_offer(address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationGranularity(bytes: &mut u64, what: &Properties, _: u32) -> u32 {
    ask("cuMemGetAllocationGranularity", bytes, |driver| {
        expect(driver, *what == Properties::exportable(what.device)).map(|()| GRANULARITY)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(
    allocation: &mut Handle,
    bytes: u64,
    what: &Properties,
    flags: u64,
) -> u32 {
    ask("cuMemCreate", allocation, |driver| {
        expect(driver, *what == Properties::exportable(what.device) && flags == 0)?;
        driver.allocate_exportable(bytes, what.device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(allocation: Handle) -> u32 {
    call("cuMemRelease", |driver| driver.release_allocation(allocation))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemExportToShareableHandle(
    descriptor: &mut RawFd,
    allocation: Handle,
    kind: u32,
    flags: u64,
) -> u32 {
    ask("cuMemExportToShareableHandle", descriptor, |driver| {
        expect(driver, kind == DESCRIPTOR && flags == 0)?;
        driver.export(allocation)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemImportFromShareableHandle(
    allocation: &mut Handle,
    from: usize,
    kind: u32,
) -> u32 {
    ask("cuMemImportFromShareableHandle", allocation, |driver| {
        expect(driver, kind == DESCRIPTOR)?;
        driver.import(from as RawFd)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressReserve(
    address: &mut u64,
    bytes: u64,
    _: u64,
    _: u64,
    flags: u64,
) -> u32 {
    ask("cuMemAddressReserve", address, |driver| {
        expect(driver, bytes.is_multiple_of(GRANULARITY) && flags == 0)?;
        driver.create(Resource::Reserved { bytes }, ptr::null())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressFree(address: u64, bytes: u64) -> u32 {
    call("cuMemAddressFree", |driver| driver.free_range(address, bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemMap(
    address: u64,
    bytes: u64,
    offset: u64,
    allocation: Handle,
    flags: u64,
) -> u32 {
    call("cuMemMap", |driver| {
        expect(driver, offset == 0 && flags == 0)?;
        driver.map(address, bytes, allocation)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemUnmap(address: u64, bytes: u64) -> u32 {
    call("cuMemUnmap", |driver| driver.unmap(address, bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemSetAccess(address: u64, bytes: u64, access: &Access, count: usize) -> u32 {
    call("cuMemSetAccess", |driver| {
        expect(driver, *access == Access::read_write(access.device) && count == 1)?;
        driver.grant(address, bytes, access.device)
    })
}
