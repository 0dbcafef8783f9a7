//! Reads the kernel's log of this boot, from `/dev/kmsg`.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use rustix::fs::{Mode, OFlags};

use super::Sysfs;
use crate::snapshot::logs::kernel;
use crate::snapshot::{Cause, Fact, Logged};

/// The kernel's largest buffer for its log is 32 MiB.
const LIMIT: usize = 64 << 20;

impl Sysfs {
    /// The log's events for all devices. The ring buffer may have wrapped, so a missing event
    /// proves nothing.
    pub(in crate::probe) fn kernel_log(&self) -> Fact<Vec<Logged>> {
        match self.records() {
            Ok(records) => Fact::Known(kernel::events(
                String::from_utf8_lossy(&records).lines().filter_map(message),
            )),
            Err(error) if error.kind() == ErrorKind::NotFound => Fact::Absent,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Fact::unreadable(Cause::Permission, "reading it needs root")
            }
            Err(error) => Fact::unreadable(Cause::Error, format!("/dev/kmsg: {error}")),
        }
    }

    fn records(&self) -> io::Result<Vec<u8>> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file =
            File::from(rustix::fs::open(self.folder("dev").path("kmsg"), flags, Mode::empty())?);
        // Each read gives one record, and fails if that does not fit.
        let (mut records, mut record) = (Vec::new(), [0; 8192]);
        while records.len() < LIMIT {
            match file.read(&mut record) {
                Ok(0) => break,
                Ok(length) => records.extend(&record[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // A record was overwritten while it was being read.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Err(error) => return Err(error),
            }
        }
        Ok(records)
    }
}

/// The text of a record, `PRIORITY,NUMBER,TIME,FLAGS;TEXT`, or `None` if a user-space program wrote
/// it. The kernel's own records have a priority below 8.
fn message(record: &str) -> Option<&str> {
    let (header, text) = record.split_once(';')?;
    let priority: u32 = header.split(',').next()?.parse().ok()?;
    (priority < 8).then_some(text)
}
