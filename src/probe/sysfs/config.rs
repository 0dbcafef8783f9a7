//! Finds the ACS capability in a function's configuration space.

use std::os::unix::fs::FileExt;

use sysfs_class::PciDevice;

use super::Folder;
use crate::snapshot::{Acs, Cause, Fact, Hex};

const ACS_ID: u32 = 0x000d;
/// Without `CAP_SYS_ADMIN`, reads end here with no error.
const UNPRIVILEGED_END: u32 = 0x40;
const EXTENDED_START: u32 = 0x100;
/// A longer list than fits in the extended space must be a loop.
const MOST_CAPABILITIES: u32 = (0x1000 - EXTENDED_START) / 4;

/// Reads only the words that it needs, because in a VM each word read traps to the hypervisor.
pub(super) fn acs(folder: &Folder<'_, PciDevice>) -> Fact<Acs> {
    let file = folder.open("config").or_else(|| folder.unreadable("config", "no such file"));
    file.and_then(|file| {
        let word = |offset: u32| -> Option<u32> {
            let mut bytes = [0; 4];
            file.read_exact_at(&mut bytes, offset.into()).ok().map(|()| u32::from_le_bytes(bytes))
        };
        walk(word).unwrap_or_else(|cause| folder.unreadable("config", cause))
    })
}

fn walk(word: impl Fn(u32) -> Option<u32>) -> Result<Fact<Acs>, &'static str> {
    const CUT: &str = "the file is truncated";
    if word(0).ok_or(CUT)? == u32::MAX {
        return Err("the device does not respond");
    }
    if word(EXTENDED_START).is_none() {
        return match [UNPRIVILEGED_END - 4, UNPRIVILEGED_END, EXTENDED_START - 4].map(&word) {
            [Some(_), None, _] => Ok(Fact::unreadable(Cause::Permission, "reading it needs root")),
            // Conventional PCI has no extended space.
            [.., Some(_)] => Ok(Fact::Absent),
            _ => Err(CUT),
        };
    }
    let mut offset = EXTENDED_START;
    for _ in 0..MOST_CAPABILITIES {
        let header = word(offset).ok_or(CUT)?;
        if header & 0xffff == ACS_ID {
            let words = word(offset + 4).ok_or(CUT)?;
            return Ok(Fact::Known(Acs {
                capability: Hex(words & 0xffff),
                control: Hex(words >> 16),
            }));
        }
        offset = header >> 20 & !3;
        if offset < EXTENDED_START || header == u32::MAX {
            return Ok(Fact::Absent);
        }
    }
    Err("the list of PCI capabilities is a loop")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn walk_of(size: u32, words: &[(u32, u32)]) -> Result<Fact<Acs>, &'static str> {
        let word = |offset| words.iter().find(|word| word.0 == offset).map_or(0, |word| word.1);
        walk(|offset| (offset + 4 <= size).then(|| word(offset)))
    }

    const LIST: [(u32, u32); 3] = [(0x100, 0x1702_0001), (0x170, 0x1_000d), (0x174, 0x001d_005f)];

    #[test]
    fn the_list_is_followed() {
        assert_eq!(
            walk_of(4096, &LIST),
            Ok(Fact::Known(Acs { capability: Hex(0x5f), control: Hex(0x1d) }))
        );
    }

    #[test]
    fn a_short_read_is_never_taken_for_no_acs() {
        assert!(walk_of(64, &LIST).unwrap().failed_with(Cause::Permission));
        for size in [0, 20, 128, 0x104, 0x174] {
            assert_eq!(walk_of(size, &LIST), Err("the file is truncated"), "{size}");
        }
        assert_eq!(walk_of(256, &LIST), Ok(Fact::Absent));
    }

    #[test]
    fn a_loop_is_named() {
        let list = [(0x100, 0x1402_0001), (0x140, 0x1001_0002)];
        assert_eq!(walk_of(4096, &list), Err("the list of PCI capabilities is a loop"));
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded(64))]

        #[test]
        fn acs_is_only_found_behind_its_header(space in prop::collection::vec(any::<u32>(), 1024)) {
            let found = walk(|offset| space.get(offset as usize / 4).copied());
            let has_header = space.iter().any(|word| word & 0xffff == ACS_ID);
            assert!(has_header || !matches!(found, Ok(Fact::Known(_))));
        }
    }
}
