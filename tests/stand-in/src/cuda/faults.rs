//! Decides when a fault occurs, and simulates the faults that affect the caller rather than the
//! data.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::PathBuf;

use super::driver::Driver;
use super::{Result, code};
use crate::machine::{Act, Company, Fault};
use crate::process;

impl Driver {
    /// The fault of the last `fault` line that matches, if its `after` and `every` options select
    /// this operation.
    pub fn fault(&self, act: Act, company: Option<Company>) -> Option<Fault> {
        let mut rules = self.machine.faults.iter().enumerate();
        let (number, rule) = rules.rfind(|(_, rule)| rule.when == company && rule.fits(act))?;
        if (rule.after, rule.every) == (0, 1) {
            return Some(rule.fault);
        }
        let turn = self.count(&format!("fault-{number}")).saturating_sub(rule.after);
        (turn > 0 && turn.is_multiple_of(rule.every)).then_some(rule.fault)
    }

    /// Increments a counter that all processes share, and returns its new value.
    pub fn count(&self, name: &str) -> u64 {
        let file = File::options().create(true).append(true).open(self.folder.join(name));
        let mut file = file.expect("a writable folder");
        file.write_all(b".").and_then(|()| file.stream_position()).expect("a writable folder")
    }

    /// Applies any matching fault to a call that queues no work.
    pub fn risk(&mut self, act: Act) -> Result {
        self.fault(act, None).map_or(Ok(()), |fault| self.suffer(act.gpu, fault))
    }

    pub fn suffer(&mut self, gpu: usize, fault: Fault) -> Result {
        match fault {
            Fault::Hang => process::hang(),
            Fault::Wedge => {
                fs::write(self.wedge_marker(gpu), "").expect("a writable folder");
                process::hang()
            }
            Fault::Crash => crash(),
            Fault::Sticky => {
                self.poisoned = true;
                Err(code::ILLEGAL_ADDRESS)
            }
            Fault::Error(code) => Err(code),
            _ => Ok(()),
        }
    }

    pub fn is_wedged(&self, gpu: usize) -> bool {
        self.machine.has_fault(Fault::Wedge) && self.wedge_marker(gpu).exists()
    }

    fn wedge_marker(&self, gpu: usize) -> PathBuf {
        self.folder.join(format!("wedged-{gpu}"))
    }
}

/// Dies of a segmentation fault, leaving no core file.
fn crash() -> ! {
    eprintln!("libcuda:\ta modelled crash");
    // SAFETY: these calls take only numbers.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::raise(libc::SIGSEGV);
    }
    std::process::abort()
}
