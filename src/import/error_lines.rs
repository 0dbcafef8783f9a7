//! Decides whether a line reports an error, and finds where its message starts.
//!
//! The decision uses the form of the line. So it finds errors that topo does not know, and ignores
//! prose such as "we saw no error".

use super::smi;
use crate::snapshot::logs::{is_exception, kernel};
use crate::snapshot::{Kind, Message};
use crate::util::pattern::Pattern;

const SHAPES: &str = r"
      (Error | Exception | (?i: \b(error|failure|failed|fatal))) \ ?: \ *\S   # RuntimeError: ...
    | [a-z]Error \ *$
    | \b(ERROR|FATAL|CRITICAL|FAILED|PANIC)\b | \bERR! | :\ Unknown\ Error
    | (^ | [\d\]:)]\ ) NCCL\ WARN\x20
    | \b(CUDA|Cuda|cuda|NCCL|NVML) \ (error|failure) (\ at\ | \ in: | \ [\d'(] | \( | \ \w+\.cu:)
    | \b(cudaError[A-Z]\w+ | CUDA_ERROR_\w+ | NVML_ERROR_\w+ | nccl\w+Error)\b
    | (^ | [\]:]\ ) (Failed|Unable)\ to\x20
    | \b(failed|exited|terminated) \ (with|on) \ (error|status|signal|code|(exit|return)\ code)\x20
    | (^ | [\]:\ ]) (\[[EF]\d*\ | [EF]\d{4}\ \d\d:)   # The levels of glog and of PyTorch.
    | Traceback\ \(most | Segmentation\ fault | core\ dumped | Bus\ error | terminate\ called
    | (^ | \d\ ) (Killed|Aborted) (\ *$ | \ \( | \ \ ) | panicked\ at | [Tt]imed\ out\ (after|waiting)
";

/// The kernel errors that can stop a job. Others are ignored, because a healthy boot logs errors
/// too, for example from ACPI or USB.
const KERNEL_ERRORS: &str = r"
    (?i: (NVRM|nvidia|nvswitch|mlx[45]|infiniband) .* (fail|error|fatal|invalid|time[d\ ]*out)
    | Hardware\ Error | Out\ of\ memory:\ Kill | lockup | segfault\ at )
";

static ERROR: Pattern = Pattern::new(SHAPES);
static KERNEL_ERROR: Pattern = Pattern::new(KERNEL_ERRORS);

/// The start of a line of dmesg, or the tag that the journal gives it.
static KERNEL: Pattern =
    Pattern::new(r"^\[\ *\d+\.\d{6}\]\ | ^\[\w{3}\ \w{3}\ [\ \d:]+\]\ | \bkernel:\ | NVRM:\ ");

/// The name of a Python exception, after whatever a launcher or a logger has put before it.
static EXCEPTION: Pattern = Pattern::new(
    r"(?: ^ | [\]:)|\dZ] ) \ * ( (?:[a-z_]\w*\.)* (?:[A-Z]\w*)? (?:Error|Exception) (?: :\ | $ ) )",
);

/// A program that mentions an exception at these levels has caught it.
static CAUGHT: Pattern = Pattern::new(r"(?i) warn | \binfo\b | \bdebug\b | \braise\b | \bexcept\b");

/// What launchers and PyTorch put before a message.
static PREFIXES: Pattern = Pattern::new(
    r"^ (?: \[\w*rank\d+\]: | \[\d+,\d+\]<\w+>: | \d+:\x20 | \([\w-]+\ pid=\d+\) | \[[WEF]\d*\ [^\]]*\]
        | [WEF]\d{4}\ [^\]]*\] | ERROR\ [\d-]+\ [\d:]+\ \S+\] | \x20 )*",
);

/// A prefilter pattern that matches every error line, even one that still contains colour codes. It
/// has no anchors.
pub(super) fn marks() -> String {
    let shapes = SHAPES.replace(r"\b", "").replace(['^', '$'], "");
    let words = Message::all().iter().filter(|known| known.kind != Kind::Harmless);
    let words = words.filter_map(|known| known.parts().max_by_key(|part| part.len()));
    let words = itertools::join(words.map(|part| regex::escape(part).replace(' ', r"\x20")), "|");
    format!("{shapes} | {KERNEL_ERRORS} | {words}")
}

/// The offset at which a line's error message starts, and the kind of error. Returns `None` if the
/// line is irrelevant, or another reader handles it.
pub(super) fn find(line: &str) -> Option<(usize, Kind)> {
    /// The most bytes to keep before the words of a known message. Output from several ranks can
    /// share one line.
    const REACH: usize = 150;

    let exception = EXCEPTION.regex().captures(line.as_bytes()).and_then(|found| found.get(1));
    let exception =
        exception.map(|name| name.start()).filter(|&start| is_exception(&line[start..]));
    let after_prefixes =
        PREFIXES.regex().find(line.as_bytes()).map_or(0, |prefixes| prefixes.end());
    let warning = line.find("NCCL WARN ").map(|start| start + "NCCL WARN ".len());
    let Some(known) = Message::of(line) else {
        if !is_error(line) {
            return None;
        }
        let uncaught = exception.filter(|&start| !CAUGHT.is_in(&line[..start]));
        let start = uncaught.or(warning).unwrap_or(0);
        return Some((start, Kind::of(&line[start..])));
    };
    let words = known.parts().next().and_then(|first| line.find(first)).unwrap_or(0);
    // People name these messages in their own sentences too.
    let before = &line[..words];
    let is_prose = before.split(' ').count() > 4
        && !before.contains([':', '[', '='])
        && !before.contains(char::is_numeric);
    let is_mention = is_prose || known.kind == Kind::Follows && after_prefixes == 0;
    if known.kind == Kind::Harmless || is_mention && !is_error(line) {
        return None;
    }
    // DeepSpeed prints the job's whole command line before its exit status. Leave that out, because
    // it may contain secrets.
    let after_arguments = line[..words].rfind("'] ").map(|end| end + 3);
    let starts =
        [after_arguments, warning, exception, Some(after_prefixes), Some(0)].into_iter().flatten();
    let start = starts.into_iter().find(|&start| start <= words && words - start <= REACH);
    Some((start.unwrap_or(words), known.kind))
}

fn is_error(line: &str) -> bool {
    /// A frame of a stack trace, or its line of source code after a logger's prefix.
    static FRAME: Pattern = Pattern::new(r#"frame\ \#\d+: | File\ ".*",\ line\ \d | \d\]\ {4}"#);
    if FRAME.is_in(line)
        || kernel::is_event(line)
        || smi::errors::is_known(line)
        || smi::table::is_row(line)
    {
        return false;
    }
    if KERNEL.is_in(line) { KERNEL_ERROR.is_in(line) } else { ERROR.is_in(line) }
}
