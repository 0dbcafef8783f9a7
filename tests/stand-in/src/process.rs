//! What both drivers share in the process that loaded them: the machine and the log of calls.

use std::ffi::c_char;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, ptr, thread};

use crate::machine::Machine;

pub const MACHINE_VARIABLE: &str = "STAND_IN_MACHINE";
pub const CALLS: &str = "calls";
pub const VIOLATIONS: &str = "violations";
pub const ROOT: &str = "root";

static DESCRIPTION: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os(MACHINE_VARIABLE).expect("STAND_IN_MACHINE is set").into());

pub static MACHINE: LazyLock<Machine> = LazyLock::new(|| {
    Machine::parse(&fs::read_to_string(&*DESCRIPTION).expect("a readable description"))
});

/// The folder of the description, which also holds the logs and the sysroot.
pub fn folder() -> &'static Path {
    DESCRIPTION.parent().expect("a file lies in a folder")
}

/// Notes a call, if the test asked for that.
pub fn record(call: &str) {
    static LOG: LazyLock<Option<File>> =
        LazyLock::new(|| File::options().append(true).open(folder().join(CALLS)).ok());
    if let Some(log) = &*LOG {
        append(log, call);
    }
}

/// Writes a line with one system call, so that lines from several processes do not mix.
pub fn append(mut log: &File, line: &str) {
    log.write_all(format!("{line}\n").as_bytes()).expect("a writable log");
}

pub fn hang() -> ! {
    loop {
        thread::park();
    }
}

/// Writes a C string, or returns `None` if it does not fit.
///
/// # Safety
/// `buffer` has room for `capacity` bytes.
pub unsafe fn write_text(text: &str, buffer: *mut c_char, capacity: usize) -> Option<()> {
    // SAFETY: the text and its terminator fit in the room that the caller promised.
    (text.len() < capacity).then(|| unsafe {
        ptr::copy_nonoverlapping(text.as_ptr().cast(), buffer, text.len());
        buffer.add(text.len()).write(0);
    })
}
