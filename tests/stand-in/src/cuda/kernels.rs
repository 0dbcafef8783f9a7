//! The kernels of `data/kernels/kernels.cu`: their signatures, and what they compute.

use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

/// The counts of right, all-ones, zero and untouched words, then the first wrong word.
pub type Tally = [u64; 5];
pub const TALLY_BYTES: u64 = size_of::<Tally>() as u64;

/// A kernel's arguments, widened, and padded with zeros.
pub type Arguments = [u64; 5];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Fill,
    Copy,
    Add,
    Check,
    Chase,
    Send,
    Receive,
}

impl Kernel {
    pub fn named(name: &CStr) -> Option<Self> {
        [Self::Fill, Self::Copy, Self::Add, Self::Check, Self::Chase, Self::Send, Self::Receive]
            .into_iter()
            .find(|k| k.name() == name)
    }

    pub fn name(self) -> &'static CStr {
        match self {
            Self::Fill => c"fill",
            Self::Copy => c"copy",
            Self::Add => c"add",
            Self::Check => c"check",
            Self::Chase => c"chase",
            Self::Send => c"send",
            Self::Receive => c"receive",
        }
    }

    /// # Safety
    /// `pointers` has a pointer to each argument that the kernel declares.
    pub unsafe fn read_arguments(self, pointers: *const *const c_void) -> Arguments {
        let sizes: &[usize] = match self {
            Self::Fill | Self::Add => &[8, 4, 4, 4],
            Self::Copy => &[8, 8, 4],
            Self::Send => &[8, 4, 4],
            Self::Check | Self::Receive => &[8, 4, 4, 8],
            Self::Chase => &[8, 4, 4, 4, 8],
        };
        // SAFETY: the caller's promise.
        std::array::from_fn(|n| unsafe {
            match sizes.get(n) {
                Some(8) => (*pointers.add(n)).cast::<u64>().read_unaligned(),
                Some(_) => (*pointers.add(n)).cast::<u32>().read_unaligned().into(),
                None => 0,
            }
        })
    }
}

pub fn pattern(index: usize, seed: u32) -> u32 {
    let mixed = (index as u32).wrapping_mul(0x9e37_79b1) ^ seed;
    let word = mixed ^ mixed >> 15;
    if word == 0 || word == u32::MAX { 0x5a5a_5a5a } else { word }
}

pub fn fill(words: &mut [u32], seed: u32, flip: u32) {
    for (index, word) in words.iter_mut().enumerate() {
        *word = pattern(index, seed) ^ flip;
    }
}

pub fn add(words: &mut [u32], seed: u32, side: u64) {
    for (index, word) in words.iter_mut().enumerate() {
        let expected = pattern(index, seed);
        *word = word.wrapping_add(expected.wrapping_sub(!expected) & 0xffff << (16 * side));
    }
}

/// Counts every `stride`-th word.
pub fn check(words: &[u32], stride: usize, seed: u32, tally: &mut Tally) {
    let [right, ones, zeros, untouched, first] = tally;
    for (index, &found) in words.iter().enumerate().step_by(stride.max(1)) {
        let expected = pattern(index, seed);
        if found == expected {
            *right += 1;
            continue;
        }
        *ones += u64::from(found == u32::MAX);
        *zeros += u64::from(found == 0);
        *untouched += u64::from(found == !expected);
        *first = (*first).max(u64::from(!(index as u32)) << 32 | u64::from(found));
    }
}

/// The number of words in a message. The first word is the message's flag.
pub const MESSAGE: usize = 512;

/// Waits until the receiver sets the last word to show that it is running, and then sends.
pub fn send(words: &[AtomicU32], seed: u32) {
    let ready = words.len() - 1;
    await_flag(words, ready, seed);
    for flag in (0..ready).step_by(MESSAGE) {
        for index in (flag..flag + MESSAGE).rev() {
            words[index].store(pattern(index, seed), SeqCst);
        }
    }
}

pub fn receive(words: &[AtomicU32], seed: u32, tally: &mut Tally) {
    let ready = words.len() - 1;
    words[ready].store(pattern(ready, seed), SeqCst);
    let announced = (0..ready).step_by(MESSAGE).take_while(|&flag| await_flag(words, flag, seed));
    let seen =
        announced.flat_map(|flag| &words[flag..flag + MESSAGE]).map(|word| word.load(SeqCst));
    check(&Vec::from_iter(seen), 1, seed, tally);
}

/// The other GPU is a process on a busy machine, so this waits far longer than the real kernel.
fn await_flag(words: &[AtomicU32], flag: usize, seed: u32) -> bool {
    let start = Instant::now();
    while words[flag].load(SeqCst) != pattern(flag, seed) {
        if start.elapsed() > Duration::from_secs(1) {
            return false;
        }
        thread::sleep(Duration::from_micros(100));
    }
    true
}
