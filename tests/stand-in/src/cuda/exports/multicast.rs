//! The multicast symbols. A multicast object is modelled as an allocation, and a file counts the
//! GPUs that have not been added to it yet.

use std::fs;
use std::path::PathBuf;

use super::sharing::expect;
use super::{ask, call};
use crate::cuda::sharing::GRANULARITY;
use crate::cuda::{DESCRIPTOR, Handle};
use crate::process::{MACHINE, folder};

#[repr(C)]
struct Properties {
    gpus: u32,
    bytes: u64,
    handle_types: u64,
    flags: u64,
}

fn counter() -> PathBuf {
    folder().join("multicast-awaits")
}

fn awaited() -> u64 {
    fs::metadata(counter()).expect("an object was created").len()
}

fn set_awaited(count: u64) {
    fs::write(counter(), vec![0; count as usize]).expect("a writable rig");
}

#[unsafe(no_mangle)]
extern "C" fn cuMulticastGetGranularity(bytes: &mut u64, _what: &Properties, _option: u32) -> u32 {
    ask("cuMulticastGetGranularity", bytes, |_| Ok(4 * GRANULARITY))
}

#[unsafe(no_mangle)]
extern "C" fn cuMulticastCreate(object: &mut Handle, what: &Properties) -> u32 {
    ask("cuMulticastCreate", object, |driver| {
        expect(driver, what.gpus > 1 && what.bytes.is_multiple_of(4 * GRANULARITY))?;
        expect(driver, what.handle_types == u64::from(DESCRIPTOR) && what.flags == 0)?;
        set_awaited(what.gpus.into());
        let gpu = driver.current()?;
        let device =
            (0..).find(|&device| driver.gpu(device) == Ok(gpu)).expect("it has an ordinal");
        driver.allocate_exportable(what.bytes, device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMulticastAddDevice(object: Handle, _device: i32) -> u32 {
    call("cuMulticastAddDevice", |driver| {
        driver.owned(object, |_| true)?;
        expect(driver, awaited() > 0)?;
        set_awaited(awaited() - 1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMulticastBindMem(
    object: Handle,
    _at: u64,
    memory: Handle,
    _from: u64,
    bytes: u64,
    flags: u64,
) -> u32 {
    call("cuMulticastBindMem", |driver| {
        driver.owned(object, |_| true).and(driver.owned(memory, |_| true))?;
        expect(driver, awaited() == 0 && bytes.is_multiple_of(GRANULARITY) && flags == 0)?;
        MACHINE.driver.multicast.filter(|&code| code != 0).map_or(Ok(()), Err)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMulticastUnbind(object: Handle, _device: i32, _at: u64, _bytes: u64) -> u32 {
    call("cuMulticastUnbind", |driver| driver.owned(object, |_| true).map(drop))
}
