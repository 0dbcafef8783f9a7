//! Reads the output of `nvidia-smi`, and compares the machine with it.

use crate::answers::compare::Comparison;
use crate::topology::Topology;
use crate::{Error, import};

impl<'a> Comparison<'a> {
    /// Compares the machine with the output of `nvidia-smi`. It fails unless `text` has a complete
    /// matrix.
    pub fn of_text(topology: &'a Topology<'a>, text: &str) -> Result<Self, Error> {
        let mut comparison = Self::new(topology, false);
        let pastes = import::matrix::read_output(text).map_err(Error::BadInput)?;
        pastes.iter().for_each(|paste| comparison.add(paste));
        Ok(comparison)
    }
}
