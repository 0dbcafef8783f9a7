//! Reads the error messages that `nvidia-smi` prints instead of its output, and maps them to NVML's
//! error codes.

use std::collections::BTreeMap;

use crate::import::parts::after;
use crate::import::{build, parts};
use crate::snapshot::{BusId, Cause, Fact, FunctionId, Gpu, ReadError, Snapshot, Source};

pub(in crate::import) const NO_HANDLE: &str = "Unable to determine the device handle for ";
const NO_START: &str = "Failed to initialize NVML: ";

/// Other fatal messages of `nvidia-smi`, each with NVML's code (if it has one) and its meaning.
const REFUSALS: [(&str, Option<u32>, &str); 4] = [
    ("couldn't communicate with the NVIDIA driver", Some(9), "could not reach the driver"),
    ("couldn't communicate with NVIDIA driver", Some(9), "could not reach the driver"),
    ("couldn't find libnvidia-ml.so", Some(12), "could not find NVML"),
    ("No devices were found", None, "found no GPU"),
];

pub(in crate::import) fn read(text: &str) -> Option<Snapshot> {
    let mut snapshot = build::blank(Source::SmiError);
    let lost: BTreeMap<FunctionId, Gpu> = after(text, NO_HANDLE).filter_map(lost_gpu).collect();
    if !lost.is_empty() {
        snapshot.pci = lost.keys().map(|&id| (id, parts::bare_gpu())).collect();
        snapshot.gpus = Fact::Known(lost.into_values().collect());
    } else if let Some((words, code)) = after(text, NO_START).find_map(named_in) {
        let reason = format!("nvidia-smi could not start NVML: {words}");
        let is_denied = matches!(code, NO_PERMISSION | BLOCKED);
        let cause = if is_denied { Cause::Permission } else { Cause::Error };
        snapshot.nvml = ReadError { cause, code: Some(code), reason }.into();
    } else {
        let (_, code, meaning) = REFUSALS.into_iter().find(|(words, ..)| text.contains(words))?;
        let reason = format!("nvidia-smi {meaning}");
        snapshot.nvml = ReadError { cause: Cause::Error, code, reason }.into();
    }
    Some(snapshot)
}

/// Whether a line is one that [`read`] explains.
pub(in crate::import) fn is_known(line: &str) -> bool {
    let is_named = [NO_HANDLE, NO_START].iter().any(|words| line.contains(words));
    is_named && named_in(line).is_some() || REFUSALS.iter().any(|(words, ..)| line.contains(words))
}

/// `GPU 0000:68:00.0: GPU is lost`, `GPU0000:68:00.0: Unknown Error`, or `GPU2: 0000:68:00.0: …`.
fn lost_gpu(message: &str) -> Option<(FunctionId, Gpu)> {
    let (words, code @ (GPU_LOST | UNKNOWN_ERROR)) = named_in(message)? else {
        return None;
    };
    let mut fields = message.get(3..)?.split(": ").map(str::trim).peekable();
    let number =
        fields.next_if(|field| !field.contains(':')).and_then(|number| number.parse().ok());
    let id = FunctionId::Address(fields.next()?.parse::<BusId>().ok()?);
    let reason = format!("nvidia-smi cannot open the GPU at {id}: {words}");
    let error = Some(ReadError { cause: Cause::GpuLost, code: Some(code), reason });
    Some((
        id,
        Gpu { function: Fact::Known(id), number: Fact::if_stated(number), error, ..Gpu::default() },
    ))
}

pub(super) const NO_PERMISSION: u32 = 4;
pub(super) const GPU_LOST: u32 = 15;
pub(super) const BLOCKED: u32 = 17;
/// NVML also prints "Unknown Error" for any code that it does not know.
pub(super) const UNKNOWN_ERROR: u32 = 999;

const CODES: [(&str, u32); 20] = [
    ("Uninitialized", 1),
    ("Invalid Argument", 2),
    ("Not Supported", 3),
    ("Insufficient Permissions", NO_PERMISSION),
    ("Not Found", 6),
    ("Insufficient External Power", 8),
    ("Driver Not Loaded", 9),
    ("Timeout", 10),
    ("Interrupt Request Issue", 11),
    ("Function Not Found", 13),
    ("GPU is lost", GPU_LOST),
    ("GPU requires reset", 16),
    ("GPU access blocked by the operating system", BLOCKED),
    ("Driver/library version mismatch", 18),
    ("Insufficient Memory", 20),
    ("Insufficient Resources", 23),
    ("System is not in ready state", 27),
    ("No supported GPUs were found", 28),
    ("Resource not in correct state", 29),
    ("Unknown Error", UNKNOWN_ERROR),
];

/// The first error that a message names, with its code.
pub(in crate::import) fn named_in(message: &str) -> Option<(&'static str, u32)> {
    let named = CODES.into_iter().filter_map(|code| Some((message.find(code.0)?, code)));
    named.min().map(|(_, code)| code)
}
