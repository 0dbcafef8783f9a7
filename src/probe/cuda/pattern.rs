//! The test pattern, and the CPU code that writes and checks it. The GPU code is in
//! `data/kernels/kernels.cu`.

use std::sync::{Mutex, PoisonError};
use std::thread;

use serde::{Deserialize, Serialize};

use crate::snapshot::{Damage, Shape};

/// The data of one transfer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pattern {
    pub(crate) seed: u32,
    /// How much of a buffer it covers, from the start.
    pub(crate) bytes: usize,
}

/// The pattern's word at `index`. Neither it nor its inverse is ever all zeros or all ones, so the
/// kinds of wrong data (zeros, ones, untouched) can be distinguished.
pub(super) fn word(index: u32, seed: u32) -> u32 {
    let x = index.wrapping_mul(0x9e37_79b1) ^ seed;
    match x ^ x >> 15 {
        0 | u32::MAX => 0x5a5a_5a5a,
        x => x,
    }
}

/// What to fill a buffer with.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Fill {
    /// For a source.
    Pattern,
    /// For a destination: every word is the inverse of the one that should arrive.
    Poison,
}

impl Fill {
    pub(super) fn flip(self) -> u32 {
        match self {
            Self::Pattern => 0,
            Self::Poison => u32::MAX,
        }
    }
}

/// The counts from checking a buffer, in the layout that the kernels write.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct Tally {
    right: u64,
    ones: u64,
    zeros: u64,
    untouched: u64,
    /// The first wrong word: its inverted index in the high 32 bits, and its value in the low 32.
    first: u64,
}

impl Tally {
    /// What is wrong with the `words` that were checked, if anything.
    pub(crate) fn damage(self, words: u64, seed: u32) -> Option<Damage> {
        let wrong_words = words.abs_diff(self.right).min(words);
        let shapes = [
            (self.ones, Shape::AllOnes),
            (self.zeros, Shape::Zeros),
            (self.untouched, Shape::Untouched),
        ];
        let shape = shapes.into_iter().find(|&(count, _)| count == wrong_words);
        let index = if self.first == 0 { 0 } else { !(self.first >> 32) as u32 };
        (wrong_words > 0).then(|| Damage {
            shape: shape.map_or(Shape::Garbage, |(_, shape)| shape),
            wrong_words,
            first_offset: u64::from(index) * 4,
            expected: word(index, seed),
            found: self.first as u32,
            mirrored: false,
            of_words: None,
        })
    }

    pub(super) fn saw_wrong(self) -> bool {
        self.first != 0
    }

    fn merge(self, other: Self) -> Self {
        Self {
            right: self.right + other.right,
            ones: self.ones + other.ones,
            zeros: self.zeros + other.zeros,
            untouched: self.untouched + other.untouched,
            first: self.first.max(other.first),
        }
    }
}

pub(super) fn fill(words: &mut [u32], seed: u32, with: Fill) {
    let flip = with.flip();
    in_parallel(words, |start, part| {
        for (offset, slot) in part.iter_mut().enumerate() {
            *slot = word(start + offset as u32, seed) ^ flip;
        }
    });
}

pub(super) fn check(words: &mut [u32], seed: u32) -> Tally {
    let parts = in_parallel(words, |start, part| {
        let pairs = || {
            let indices =
                part.iter().enumerate().map(|(offset, &found)| (start + offset as u32, found));
            indices.map(|(index, found)| (index, found, word(index, seed)))
        };
        // The usual case, in a loop that the compiler vectorises.
        if pairs().fold(0, |differing, (_, found, expected)| differing | found ^ expected) == 0 {
            return Tally { right: part.len() as u64, ..Tally::default() };
        }
        let one = |(index, found, expected): (u32, u32, u32)| Tally {
            right: (found == expected).into(),
            ones: (found == u32::MAX).into(),
            zeros: (found == 0).into(),
            untouched: (found == !expected).into(),
            first: if found == expected { 0 } else { u64::from(!index) << 32 | u64::from(found) },
        };
        pairs().map(one).fold(Tally::default(), Tally::merge)
    });
    parts.into_iter().fold(Tally::default(), Tally::merge)
}

/// Splits a buffer into parts and runs `work` on them in several threads. `work` also gets the
/// index of the part's first word.
fn in_parallel<T: Send>(words: &mut [u32], work: impl Fn(u32, &mut [u32]) -> T + Sync) -> Vec<T> {
    const PART: usize = 1 << 20;
    const MOST_THREADS: usize = 16;
    if words.len() <= PART {
        return vec![work(0, words)];
    }
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let threads = threads.min(MOST_THREADS).min(words.len() / PART);
    let (parts, results) = (Mutex::new(words.chunks_mut(PART).enumerate()), Mutex::new(Vec::new()));
    let next_part = || parts.lock().unwrap_or_else(PoisonError::into_inner).next();
    let take_parts = || {
        while let Some((number, part)) = next_part() {
            let result = work((number * PART) as u32, part);
            results.lock().unwrap_or_else(PoisonError::into_inner).push(result);
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If a thread cannot be started, the other threads do its parts.
            let _ = thread::Builder::new().spawn_scoped(scope, take_parts);
        }
        take_parts();
    });
    results.into_inner().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::testing::seeded(64))]

        #[test]
        fn one_flipped_bit_is_found_where_it_is(seed: u32, index in 0..4096usize, bit in 0..32) {
            let mut words = vec![0; 4096];
            fill(&mut words, seed, Fill::Pattern);
            assert!(check(&mut words, seed).damage(4096, seed).is_none());
            words[index] ^= 1u32 << bit;
            let damage = check(&mut words, seed).damage(4096, seed).unwrap();
            assert_eq!((damage.wrong_words, damage.first_offset), (1, index as u64 * 4));
            assert_eq!(damage.expected ^ damage.found, 1u32 << bit);
        }
    }

    #[test]
    fn a_buffer_split_among_threads_is_checked_to_its_end() {
        let mut words = vec![0; 3 << 20];
        fill(&mut words, 7, Fill::Pattern);
        words[(3 << 20) - 1] = 0;
        let damage = check(&mut words, 7).damage(3 << 20, 7).unwrap();
        assert_eq!((damage.shape, damage.first_offset), (Shape::Zeros, (12 << 20) - 4));
    }

    #[test]
    fn a_check_that_never_ran_does_not_pass() {
        assert_eq!(Tally::default().damage(1024, 1).unwrap().wrong_words, 1024);
    }
}
