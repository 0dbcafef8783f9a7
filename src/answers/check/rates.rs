//! The figure that stands for a trial's four rates.

use crate::snapshot::Trial;

impl Trial {
    /// The faster engine's rate in one direction. One slow engine says more about the GPU than
    /// about the route.
    pub(crate) fn best_gb_per_s(&self, reading: bool) -> Option<f64> {
        let ways = self.ways.iter().filter(|(way, _)| way.is_read() == reading);
        ways.filter_map(|(_, attempt)| attempt.gb_per_s).reduce(f64::max)
    }

    /// That of the slower direction.
    pub(crate) fn slower_gb_per_s(&self) -> Option<f64> {
        Some(self.best_gb_per_s(true)?.min(self.best_gb_per_s(false)?))
    }
}
