//! The stand-in for NCCL. Ranks exchange data through files, and each call waits for all ranks and
//! does its work at once. The modelled GPUs use host addresses, so their memory is read and written
//! directly.

use std::ffi::{c_char, c_void};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, fs, process, slice, thread};

use crate::cuda::current_gpu;
use crate::machine::{Link, NcclFault, Trouble, node};
use crate::process::{MACHINE, folder, hang, record};

const SYSTEM_ERROR: i32 = 2;
const INVALID_ARGUMENT: i32 = 4;
const INVALID_USAGE: i32 = 5;
const UINT32: i32 = 3;

type Result<T = ()> = std::result::Result<T, i32>;

#[repr(C)]
struct UniqueId([u32; 32]);

struct Comm {
    id: u32,
    rank: usize,
    ranks: usize,
    gpu: usize,
    round: usize,
    /// The sends and the receives of an open group: each one's peer, address and count.
    group: Option<[Vec<(usize, usize, usize)>; 2]>,
}

static COMM: Mutex<Option<Comm>> = Mutex::new(None);

/// The modelled time of the collectives that no pair of events has measured yet.
static SECONDS: Mutex<f64> = Mutex::new(0.0);

pub fn take_seconds() -> f64 {
    std::mem::take(&mut SECONDS.lock().expect("no panic"))
}

/// Logs a line. Like the real NCCL, this opens the log file itself, truncates it, and writes from
/// the start.
fn log(line: &str) {
    static FILE: LazyLock<Option<fs::File>> =
        LazyLock::new(|| fs::File::create(env::var_os("NCCL_DEBUG_FILE")?).ok());
    let Some(mut file) = FILE.as_ref() else { return };
    writeln!(file, "host:1:1 [0] NCCL {line}").expect("a writable log");
}

fn call(name: &str, work: impl FnOnce(&mut Comm) -> Result) -> i32 {
    record(name);
    COMM.lock().expect("no panic").as_mut().map_or(Err(INVALID_USAGE), work).err().unwrap_or(0)
}

impl Comm {
    fn file(&self, rank: usize) -> PathBuf {
        folder().join(format!("nccl-{}-{}-{rank}", self.id, self.round))
    }

    /// Waits for all ranks, and returns the words of each. A `wrong` fault corrupts this rank's
    /// first word.
    fn meet(&mut self, call: &str, words: &[u32]) -> Result<Vec<Vec<u32>>> {
        let faults = MACHINE.nccl.iter().filter(|fault| fault.strikes(call, self.rank, self.gpu));
        let (delays, faults): (Vec<_>, Vec<_>) =
            faults.partition(|fault| fault.trouble == Trouble::Slow);
        for delay in delays {
            for _ in 0..delay.ms / 100 {
                thread::sleep(Duration::from_millis(100));
                delay.says.iter().for_each(|words| log(&format!("INFO {words}")));
            }
        }
        let fault = faults.iter().find(|fault| fault.trouble != Trouble::Rate);
        if let Some(words) = fault.and_then(|fault| fault.says.as_ref()) {
            log(&format!("WARN {words}"));
        }
        let flip = match fault.map(|fault| fault.trouble) {
            Some(Trouble::Hang) => hang(),
            Some(Trouble::Error) => return Err(SYSTEM_ERROR),
            Some(Trouble::Crash) => {
                eprintln!("a modelled assertion failed");
                log("INFO another thread was still logging");
                process::abort()
            }
            trouble => u32::from(trouble == Some(Trouble::Wrong)),
        };
        self.round += 1;
        let (own, mut bytes) = (self.file(self.rank), Vec::new());
        for (index, word) in words.iter().enumerate() {
            bytes.extend((if index == 0 { word ^ flip } else { *word }).to_ne_bytes());
        }
        fs::write(own.with_extension("new"), bytes).expect("a writable rig");
        fs::rename(own.with_extension("new"), own).expect("a writable rig");
        let wait_for = |rank: usize| loop {
            match fs::read(self.file(rank)) {
                Ok(bytes) => {
                    break bytes
                        .as_chunks()
                        .0
                        .iter()
                        .map(|&word| u32::from_ne_bytes(word))
                        .collect();
                }
                Err(_) => thread::sleep(Duration::from_millis(1)),
            }
        };
        Ok((0..self.ranks).map(wait_for).collect())
    }

    /// How long an all-reduce takes. It reaches 78% of the NVLinks' rate, or 45 GB/s for each NIC.
    fn seconds(&self, bytes: usize) -> f64 {
        const LATENCY: f64 = 20e-6;
        let gpu = &MACHINE.gpus[self.gpu];
        let links = gpu.links().filter_map(Link::remote).count();
        let usual = match node() {
            Some(_) if self.ranks > 2 => 45.0 * MACHINE.gpus.len() as f64,
            Some(_) => 45.0,
            None if links == 0 || env::var_os("NCCL_P2P_DISABLE").is_some() => 12.0,
            None => 0.78 * links as f64 * f64::from(gpu.link_mbps) / 1e3,
        };
        let own =
            MACHINE.nccl.iter().filter(|fault| fault.strikes("ncclAllReduce", self.rank, self.gpu));
        let (mut gbps, mut delay) = (usual, 0.0);
        for fault in own {
            gbps = fault.gbps.unwrap_or(gbps);
            delay += if fault.trouble == Trouble::Slow { fault.ms as f64 / 1e3 } else { 0.0 };
        }
        LATENCY
            + delay
            + bytes as f64 * 2.0 * (self.ranks - 1) as f64 / self.ranks as f64 / (gbps * 1e9)
    }

    fn note(&mut self, side: usize, transfer: (usize, usize, usize), kind: i32) -> Result {
        require(kind == UINT32 && transfer.0 < self.ranks)?;
        // Outside a group, ranks that send to each other would wait for ever.
        self.group.as_mut().ok_or(INVALID_USAGE)?[side].push(transfer);
        Ok(())
    }
}

fn require(holds: bool) -> Result {
    if holds { Ok(()) } else { Err(INVALID_ARGUMENT) }
}

/// # Safety
/// The address is that of a modelled buffer of `count` words, which nothing else uses meanwhile.
unsafe fn words<'a>(address: usize, count: usize) -> &'a mut [u32] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts_mut(address as *mut u32, count) }
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: &mut i32) -> i32 {
    record("ncclGetVersion");
    *version = 23000;
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(_result: i32) -> *const c_char {
    c"a modelled error (run with NCCL_DEBUG=INFO for details)".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: &mut UniqueId) -> i32 {
    id.0 = [process::id(); 32];
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(handle: &mut usize, ranks: i32, id: UniqueId, rank: i32) -> i32 {
    let (rank, ranks) = (rank as usize, ranks as usize);
    *handle = 1;
    let Some(gpu) = current_gpu() else { return INVALID_USAGE };
    *COMM.lock().expect("no panic") =
        Some(Comm { id: id.0[31], rank, ranks, gpu, round: 0, group: None });
    call("ncclCommInitRank", |comm| {
        require(rank < ranks)?;
        log("WARN RMA/Socket : rma_socket requires GDRCopy; and GDR Copy is not available");
        if let Some(names) = MACHINE.nccl.iter().find_map(|fault| fault.interfaces.as_ref()) {
            // A bridge has the same address on every node.
            let own = env::var("RANK").unwrap_or_default();
            let entry = |name: &str| {
                if name.starts_with("br-") {
                    format!("{name}:172.18.0.1<0>")
                } else {
                    format!("{name}:10.0.0.1{own}<0>")
                }
            };
            let names = env::var("NCCL_SOCKET_IFNAME").unwrap_or(names.clone());
            log(&format!(
                "INFO NET/Socket : Using {}",
                Vec::from_iter(names.split(',').map(entry)).join(" ")
            ));
        }
        comm.meet("ncclCommInitRank", &[])?;
        let lacks_rdma = |fault: &NcclFault| {
            fault.trouble == Trouble::Tcp && fault.strikes("ncclAllReduce", rank, gpu)
        };
        let via = match node() {
            Some(_) if MACHINE.nccl.iter().any(lacks_rdma) => "NET/Socket/0",
            Some(_) => {
                log(&format!("INFO NET/IB : Using [{gpu}]mlx5_{gpu}:1/IB [RO]"));
                &format!("NET/IB/{gpu}/GDRDMA")
            }
            None if env::var_os("NCCL_P2P_DISABLE").is_some() => "SHM/direct/direct",
            None => "P2P/CUMEM",
        };
        log(&format!("INFO Channel 00/0 : {rank}[0] -> {}[0] via {via}", (rank + 1) % ranks));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAllReduce(
    from: usize,
    to: usize,
    count: usize,
    kind: i32,
    operation: i32,
    _comm: usize,
    _stream: *mut c_void,
) -> i32 {
    call("ncclAllReduce", |comm| {
        require(kind == UINT32 && operation == 0)?;
        // Only timed calls work in place. Their data does not matter, and their time is modelled.
        if from == to {
            let own = (comm.seconds(4 * count) as f32).to_bits();
            let all = comm.meet("ncclAllReduce", &[own])?;
            let slowest = all.iter().map(|words| f32::from_bits(words[0])).fold(0.0, f32::max);
            *SECONDS.lock().expect("no panic") += f64::from(slowest);
            return Ok(());
        }
        // SAFETY: the caller gives the size of its buffers.
        let (from, to) = unsafe { (words(from, count), words(to, count)) };
        let all = comm.meet("ncclAllReduce", from)?;
        require(all.iter().all(|theirs| theirs.len() == count))?;
        for (index, sum) in to.iter_mut().enumerate() {
            *sum = all.iter().fold(0, |sum, theirs| theirs[index].wrapping_add(sum));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAllGather(
    from: usize,
    to: usize,
    count: usize,
    kind: i32,
    _comm: usize,
    _stream: *mut c_void,
) -> i32 {
    call("ncclAllGather", |comm| {
        // SAFETY: the caller gives the size of its buffers.
        let (from, to) = unsafe { (words(from, count), words(to, count * comm.ranks)) };
        let all = comm.meet("ncclAllGather", from)?.concat();
        require(kind == UINT32 && all.len() == to.len())?;
        to.copy_from_slice(&all);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> i32 {
    call("ncclGroupStart", |comm| require(comm.group.replace(Default::default()).is_none()))
}

#[unsafe(no_mangle)]
extern "C" fn ncclSend(
    from: usize,
    count: usize,
    kind: i32,
    peer: i32,
    _comm: usize,
    _stream: *mut c_void,
) -> i32 {
    call("ncclSend", |comm| comm.note(0, (peer as usize, from, count), kind))
}

#[unsafe(no_mangle)]
extern "C" fn ncclRecv(
    to: usize,
    count: usize,
    kind: i32,
    peer: i32,
    _comm: usize,
    _stream: *mut c_void,
) -> i32 {
    call("ncclRecv", |comm| comm.note(1, (peer as usize, to, count), kind))
}

/// A group must send to every rank, and receive as much from each.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclGroupEnd() -> i32 {
    call("ncclGroupEnd", |comm| {
        let [mut sends, receives] = comm.group.take().ok_or(INVALID_USAGE)?;
        sends.sort_unstable();
        require(sends.iter().map(|send| send.0).eq(0..comm.ranks) && receives.len() == comm.ranks)?;
        // SAFETY: the caller gave the size of each buffer.
        let sent =
            sends.iter().flat_map(|&(_, from, count)| unsafe { words(from, count) }.to_vec());
        let all = comm.meet("ncclGroupEnd", &sent.collect::<Vec<_>>())?;
        for (peer, to, count) in receives {
            require(all[peer].len() == count * comm.ranks)?;
            // SAFETY: as above.
            unsafe { words(to, count) }.copy_from_slice(&all[peer][comm.rank * count..][..count]);
        }
        Ok(())
    })
}
