//! NCCL's names for how far apart two devices are.

use derive_more::Display;
use itertools::Itertools;

/// A kind of path, from the closest to the farthest. Used as a level (`NCCL_P2P_LEVEL`), it allows
/// its own kind and all closer ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display(rename_all = "UPPERCASE")]
pub(crate) enum PathType {
    /// Within one GPU. As a level, it allows no pair.
    Loc,
    Nvl,
    /// Over two NVLinks, with a third GPU between them.
    Nvb,
    /// From a GPU to its Grace CPU.
    C2c,
    Pix,
    Pxb,
    /// From a GPU over C2C to a NIC of its CPU.
    P2c,
    /// From a GPU over NVLink to the GPU that is beside a NIC.
    Pxn,
    /// Through one NUMA node. This is both `PHB` and `NODE` of `nvidia-smi`.
    Phb,
    Sys,
}

/// The range of types that a path may have. There are several only if facts are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{}", self.iter().format("|"))]
pub(crate) struct PathTypes {
    pub(crate) closest: PathType,
    pub(crate) farthest: PathType,
}

impl PathType {
    pub(super) const ALL: [Self; 10] = [
        Self::Loc,
        Self::Nvl,
        Self::Nvb,
        Self::C2c,
        Self::Pix,
        Self::Pxb,
        Self::P2c,
        Self::Pxn,
        Self::Phb,
        Self::Sys,
    ];

    /// The levels that make a difference for pairs of GPUs.
    pub(super) const LEVELS: [Self; 7] =
        [Self::Loc, Self::Nvl, Self::Nvb, Self::Pix, Self::Pxb, Self::Phb, Self::Sys];
}

impl PathTypes {
    /// Whether the path is within a level. It is `None` if that depends on which of their possible
    /// types the path and the level have.
    pub(super) fn within(self, level: Self) -> Option<bool> {
        if self.farthest <= level.closest {
            Some(true)
        } else if self.closest > level.farthest {
            Some(false)
        } else {
            None
        }
    }

    pub(crate) fn certain(self) -> Option<PathType> {
        (self.closest == self.farthest).then_some(self.closest)
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = PathType> {
        let farther = move |path: &PathType| self.closest < *path && *path <= self.farthest;
        [self.closest].into_iter().chain(PathType::LEVELS.into_iter().filter(farther))
    }
}

impl From<PathType> for PathTypes {
    fn from(path: PathType) -> Self {
        Self { closest: path, farthest: path }
    }
}
