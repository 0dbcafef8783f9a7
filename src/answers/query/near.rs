//! Which GPUs are near a CPU, or near each other.

use super::{Replies, Reply, row_of};
use crate::answers::Unknown;
use crate::answers::matrix::Matrix;
use crate::topology::Label;
use crate::util::words;

impl Replies<'_> {
    pub(super) fn near_cpu(&mut self, matrix: &Matrix, cpu: i64) -> Result<Reply, String> {
        let (mut gpus, mut unknown) = (Vec::new(), Vec::new());
        for (_, gpu) in matrix.gpus() {
            match gpu.cpus.known() {
                Some(cpus) if cpu.try_into().is_ok_and(|cpu| cpus.contains(cpu)) => {
                    gpus.extend(gpu.gpu_number())
                }
                Some(_) => {}
                None => unknown.extend(gpu.gpu_number()),
            }
        }
        if unknown.len() == matrix.gpus().count() {
            return Err("the GPUs' CPUs are unknown".into());
        }
        if !unknown.is_empty() {
            let text = format!("the CPUs of {} are unknown", words::gpus(unknown));
            self.unknowns.push(Unknown::gap("affinity", text));
        }
        Ok(Reply::NearCpu { cpu, gpus })
    }

    /// NVML's levels each include the closer ones.
    pub(super) fn nearest(
        &self,
        matrix: &Matrix,
        gpu: usize,
        level: usize,
    ) -> Result<Reply, String> {
        let mut others = Vec::new();
        for other in matrix.gpus().filter_map(|(_, row)| row.gpu_number()) {
            if other != gpu && self.level(matrix, gpu, other)? <= level {
                others.push(other);
            }
        }
        Ok(Reply::Nearest { gpu, level, others })
    }

    pub(super) fn level(&self, matrix: &Matrix, a: usize, b: usize) -> Result<usize, String> {
        let board = |gpu: usize| self.machine.topology()?.gpu(self.device(gpu)?)?.board.get();
        if board(a).is_some() && board(a) == board(b) {
            return Ok(0);
        }
        let label = matrix.labels[row_of(matrix, a)?.0][row_of(matrix, b)?.0];
        match Label::PCIE.iter().position(|&pcie| Some(pcie) == label) {
            Some(index) => Ok(index + 1),
            None => Err(format!("the PCIe label of GPU{a} and GPU{b} is unknown")),
        }
    }
}
