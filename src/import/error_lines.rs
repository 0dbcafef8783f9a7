//! Finds the lines of a text in which a program reports an error.
//!
//! It goes by their shape, so that it finds errors that topo does not know, and passes over a person
//! who writes "we saw no error".

use itertools::Itertools;

use super::parts::mentions;
use super::smi;
use crate::snapshot::logs::{kernel, nccl};
use crate::snapshot::{Line, Message};
use crate::util::clean::unquoted;
use crate::util::pattern::Pattern;

/// Every error line has one of these. Few lines do, and looking for them is quick.
static TROUBLE: Pattern = Pattern::new(
    r"(?i) err[o!] | fail | fatal | warn | abort | fault | time[d\ -] | exception | traceback | killed
    | dumped | unable | invalid | panic | terminate | critical | memory | lockup | exit | died
    | (?-i: [EF]\d{4}\ | \[[EF]\ )",
);

static SHAPES: Pattern = Pattern::new(
    r"
    (Error | Exception | (?i: \b(error|failure|failed|fatal))) \ ?: \ *\S   # RuntimeError: ...
    | \b(ERROR|FATAL|CRITICAL|FAILED|PANIC)\b | \bERR! | :\ Unknown\ Error
    | (^ | [\d\]:)]\ ) NCCL\ WARN\x20
    | \b(CUDA|Cuda|cuda|NCCL|NVML) \ (error|failure) (\ at\ | \ in: | \ [\d'(] | \( | \ \w+\.cu:)
    | \b(cudaError[A-Z]\w+ | CUDA_ERROR_\w+ | NVML_ERROR_\w+ | nccl\w+Error)\b
    | (^ | [\]:]\ ) (Failed|Unable)\ to\x20
    | \b(failed|exited|terminated) \ (with|on) \ (error|status|signal|code|(exit|return)\ code)\x20
    | (^ | [\]:\ ]) (\[[EF]\d*\ | [EF]\d{4}\ \d\d:)   # The levels of glog and of PyTorch.
    | Traceback\ \(most | Segmentation\ fault | core\ dumped | Bus\ error | terminate\ called
    | (^ | \d\ ) (Killed|Aborted) (\ *$ | \ \( | \ \ ) | panicked\ at | died\ unexpectedly
    | Watchdog\ caught | [Tt]imed\ out\ (after|waiting) | CUDA\ out\ of\ memory
    ",
);

/// The start of a line of dmesg, or the tag that the journal gives it.
static KERNEL: Pattern =
    Pattern::new(r"^\[\ *\d+\.\d{6}\]\ | ^\[\w{3}\ \w{3}\ [\ \d:]+\]\ | \bkernel:\ | NVRM:\ ");

/// A healthy boot logs errors too, as of ACPI or USB. Only those of these parts can stop a job.
static KERNEL_ERROR: Pattern = Pattern::new(
    r"(?i) (NVRM|nvidia|nvswitch|mlx[45]|infiniband) .* (fail|error|fatal|invalid|time[d\ ]*out)
    | Hardware\ Error | Out\ of\ memory:\ Kill | lockup | segfault\ at",
);

/// The known messages of a text, and the first few of its other errors. It leaves out the lines that
/// another reader explains.
pub(super) fn find(text: &str) -> Vec<Line> {
    const MOST_UNKNOWN: usize = 8;
    let first_parts = Message::all().iter().filter(|known| known.code.is_some());
    let first_parts = first_parts.filter_map(|known| known.parts().next());
    let known = first_parts.flat_map(|words| mentions(text, words));
    let places =
        known.chain(TROUBLE.regex().find_iter(text.as_bytes()).map(|word| word.start())).sorted();

    let (mut lines, mut seen, mut unknown) = (Vec::<Line>::new(), Vec::new(), 0);
    let (mut end, mut number) = (0, 1);
    for place in places {
        if place < end {
            continue;
        }
        let start = text[..place].rfind('\n').map_or(0, |before| before + 1);
        number +=
            memchr::memchr_iter(b'\n', &text.as_bytes()[end.min(start)..start]).count() as u64;
        end = text[place..].find('\n').map_or(text.len(), |length| place + length);
        let line = unquoted(&text[start..end]);
        let kept = match Message::of(line) {
            Some(known) if known.is_harmless || seen.contains(&known) => continue,
            Some(known) if known.code.is_some() => {
                seen.push(known);
                Line::new(&whole_message(near(line, known), &text[end..]))
            }
            _ if unknown < MOST_UNKNOWN && is_error(line) && !smi::table::is_row(line, text) => {
                unknown += 1;
                Line::new(line)
            }
            _ => continue,
        };
        lines.push(Line { number: Some(number), ..kept });
    }
    lines
}

fn is_error(line: &str) -> bool {
    if kernel::is_event(line) || smi::errors::is_known(line) {
        return false;
    }
    if KERNEL.is_in(line) { KERNEL_ERROR.is_in(line) } else { SHAPES.is_in(line) }
}

/// A line from shortly before the words of its message, since several ranks may share one line.
fn near<'a>(line: &'a str, known: &Message) -> &'a str {
    const REACH: usize = 150;
    let start = known.parts().next().and_then(|words| line.find(words)).unwrap_or(0);
    let from = line[..start].char_indices().rev().take(REACH).last().map_or(start, |(at, _)| at);
    nccl::warning(&line[from..])
        .filter(|text| Message::of(text) == Some(known))
        .unwrap_or(&line[from..])
}

/// The driver breaks a long message into lines that each start with its name.
fn whole_message(line: &str, rest: &str) -> String {
    let Some((_, first)) = line.split_once("NVRM: ") else { return line.into() };
    let more = rest.lines().skip(1).map_while(|line| Some(line.split_once("NVRM: ")?.1.trim()));
    let parts =
        [first].into_iter().chain(more).take(5).take_while_inclusive(|part| !part.ends_with('.'));
    format!("NVRM: {}", parts.format(" "))
}
