//! Driver handles that are released exactly once.

use super::Result;

/// A handle that is released when it is dropped.
pub(super) struct Owned<T: Copy> {
    raw: T,
    release: Option<unsafe fn(T) -> Result<()>>,
}

impl<T: Copy> Owned<T> {
    /// # Safety
    /// `raw` is live, `release` undoes the call that made it, and nothing else releases it.
    pub(super) unsafe fn new(raw: T, release: unsafe fn(T) -> Result<()>) -> Self {
        Self { raw, release: Some(release) }
    }

    pub(super) fn raw(&self) -> T {
        self.raw
    }

    /// Releases the handle, and returns the driver's result.
    pub(super) fn release(mut self) -> Result<()> {
        self.release_once()
    }

    /// Skips the release, so that the handle is freed only when the process exits.
    pub(super) fn abandon(&mut self) {
        self.release = None;
    }

    fn release_once(&mut self) -> Result<()> {
        // SAFETY: the caller of `new` guarantees this, and `take` prevents a second release.
        self.release.take().map_or(Ok(()), |release| unsafe { release(self.raw) })
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        let _ = self.release_once();
    }
}

/// Makes a call whose first argument receives a new handle, and wraps that handle in an `Owned`.
/// This is as unsafe as the call itself, and `$release` must undo the call.
macro_rules! own {
    ($create:ident($($argument:expr),*), $release:ident) => {{
        let mut raw = Default::default();
        $crate::probe::cuda::api::cu!($create(&mut raw, $($argument),*)).map(|()| {
            $crate::probe::cuda::owned::Owned::new(raw, |raw| {
                $crate::probe::cuda::api::cu!($release(raw))
            })
        })
    }};
}
pub(super) use own;
