//! Tests that the stand-in driver detects misuse.

use std::{fs, ptr};

use tempfile::TempDir;

use super::driver::Driver;
use super::kernels::Kernel;
use super::sharing::GRANULARITY;
use super::work::{Launch, Movement, Work};
use super::{Handle, Resource, code, ordinals};
use crate::machine::Machine;
use crate::{large_machine, process};

const BYTES: u64 = 8192;

/// An opened GPU.
struct Gpu {
    context: Handle,
    stream: Handle,
    memory: u64,
}

fn start(extra_lines: &str) -> (TempDir, Driver) {
    let machine = Box::leak(Machine::parse(&(large_machine(10, 0) + extra_lines)).into());
    let folder = TempDir::new().unwrap();
    let driver = Driver::start(machine, folder.path(), None).unwrap();
    (folder, driver)
}

fn violations(folder: &TempDir) -> String {
    fs::read_to_string(folder.path().join(process::VIOLATIONS)).unwrap_or_default()
}

fn open(driver: &mut Driver, gpu: usize) -> Gpu {
    let context = driver.retain(gpu, 0);
    driver.set_current(context).unwrap();
    let mut create = |resource| driver.create(resource, ptr::null()).unwrap();
    let stream = create(Resource::Stream { flags: 0 });
    Gpu { context, stream, memory: create(Resource::Memory { bytes: BYTES }) }
}

fn first_word(gpu: &Gpu) -> u32 {
    // SAFETY: simulated memory is the host's, and no test frees it.
    unsafe { *(gpu.memory as *const u32) }
}

#[test]
fn work_waits_for_its_own_stream() {
    let (folder, mut driver) = start("");
    let (gpu, again) = (open(&mut driver, 0), open(&mut driver, 0));
    driver.enqueue(gpu.stream, Work::Set { to: gpu.memory, value: 7, bytes: BYTES }).unwrap();
    driver.synchronise(again.stream).unwrap();
    assert_ne!(first_word(&gpu), 7);
    driver.synchronise(gpu.stream).unwrap();
    assert_eq!(first_word(&gpu), 7);
    assert_eq!(violations(&folder), "");
}

#[test]
fn each_misuse_is_refused_and_noted() {
    let (folder, mut driver) = start("");
    let (peer, gpu) = (open(&mut driver, 1), open(&mut driver, 0));
    let fill = |data, quads| {
        let arguments = [data, quads, 0, 0, 0];
        Work::Launch(Launch { function: 0, kernel: Kernel::Fill, shape: [1; 7], arguments })
    };
    assert_eq!(driver.enqueue(gpu.stream, fill(peer.memory, 1)), Err(code::ILLEGAL_ADDRESS));
    assert_eq!(driver.enqueue(gpu.stream, fill(gpu.memory, BYTES)), Err(code::ILLEGAL_ADDRESS));
    assert_eq!(driver.synchronise(peer.stream), Err(code::INVALID_HANDLE));
    driver.enqueue(gpu.stream, fill(gpu.memory, 1)).unwrap();
    assert_eq!(driver.destroy(gpu.memory, Resource::is_memory), Err(code::INVALID_VALUE));
    assert_eq!(driver.release(0), Err(code::INVALID_VALUE));
    driver.exit();
    assert_eq!(violations(&folder).lines().count(), 6, "{}", violations(&folder));
}

#[test]
fn peer_access_has_its_limits() {
    let (_folder, mut driver) = start("peers 1 0 status=none");
    let gpus = Vec::from_iter((0..10).map(|gpu| open(&mut driver, gpu)));
    gpus[..8].iter().for_each(|peer| driver.enable_peer(peer.context).unwrap());
    assert_eq!(driver.enable_peer(gpus[0].context), Err(code::PEER_ACCESS_ALREADY_ENABLED));
    assert_eq!(driver.enable_peer(gpus[8].context), Err(code::TOO_MANY_PEERS));
    driver.set_current(gpus[1].context).unwrap();
    assert_eq!(driver.enable_peer(gpus[0].context), Err(code::PEER_ACCESS_UNSUPPORTED));
}

#[test]
fn a_fault_strikes_only_its_own_way() {
    let (_folder, mut driver) = start("fault 0 1 ones way=copy-read");
    let (peer, gpu) = (open(&mut driver, 1), open(&mut driver, 0));
    driver.enable_peer(peer.context).unwrap();
    for (to, from, spoilt) in [(&peer, &gpu, false), (&gpu, &peer, true)] {
        let movement = Movement { to: to.memory, from: from.memory, bytes: BYTES };
        driver.enqueue(gpu.stream, Work::Copy(movement, None)).unwrap();
        driver.synchronise(gpu.stream).unwrap();
        assert_eq!(first_word(to) == u32::MAX, spoilt);
    }
}

#[test]
fn the_selection_counts_in_cudas_order() {
    let machine = Machine::parse(&(large_machine(4, 0) + "driver cuda-order=2,0\ngpu 1 lost=yes"));
    let assign = |selection: &str| ordinals::assign(&machine, Some(selection));
    assert_eq!(ordinals::assign(&machine, None), Ok(vec![2, 0, 3]));
    assert_eq!(assign("2,0,9,1"), Ok(vec![3, 2]));
    assert_eq!(assign(&format!("{},0", &machine.gpus[3].uuid()[..9])), Ok(vec![3]));
    assert_eq!(assign("0,1,0"), Err(code::INVALID_DEVICE));
}

#[test]
fn shared_memory_has_its_rules() {
    let (folder, mut driver) = start("");
    let gpu = open(&mut driver, 0);
    let offer = driver.offer(gpu.memory).unwrap();
    assert_eq!(driver.open_offer(offer, true), Err(code::INVALID_CONTEXT));
    assert_eq!(driver.allocate_exportable(BYTES, 0), Err(code::INVALID_VALUE));

    let allocation = driver.allocate_exportable(GRANULARITY, 0).unwrap();
    let range = driver.create(Resource::Reserved { bytes: GRANULARITY }, ptr::null()).unwrap();
    let set = Work::Set { to: range, value: 7, bytes: BYTES };
    assert_eq!(driver.enqueue(gpu.stream, set), Err(code::ILLEGAL_ADDRESS));
    driver.map(range, GRANULARITY, allocation).unwrap();
    assert_eq!(driver.enqueue(gpu.stream, set), Err(code::ILLEGAL_ADDRESS));
    driver.grant(range, GRANULARITY, 0).unwrap();
    driver.enqueue(gpu.stream, set).unwrap();
    assert_eq!(driver.unmap(range, GRANULARITY), Err(code::INVALID_VALUE));
    assert_eq!(driver.free_range(range, GRANULARITY), Err(code::INVALID_VALUE));
    assert_eq!(driver.release_allocation(allocation), Err(code::INVALID_VALUE));
    assert_eq!(violations(&folder).lines().count(), 7, "{}", violations(&folder));
}
