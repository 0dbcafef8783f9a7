//! Hands a text to every reader whose format it may hold.

use std::borrow::Cow;
use std::ops::Range;

use itertools::Itertools;
use memchr::memmem;

use super::xml::Format;
use super::{ParseError, Reading, bug_report, fragments, hwloc, log, lspci, matrix, nccl, smi};
use crate::snapshot::Snapshot;
use crate::util::clean::{clean, lines_from};

impl Reading {
    pub(super) fn add_text(&mut self, text: &str) {
        // A report as its script wrote it is too large to clean whole.
        if let Some(span) = bug_report::find(text)
            && text[..span.start].ends_with('\n')
        {
            return self.add_bug_report(text, span.clone(), &text[span]);
        }
        let cleaned = clean(text);
        if let Some(span) = bug_report::find(&cleaned) {
            let report = lines_from(&cleaned[..span.end], span.start).join("\n");
            return self.add_bug_report(&cleaned, span, &report);
        }
        let rest = self.take_xml(cleaned, hwloc::FORMAT, hwloc::read);
        let rest = self.take_xml(rest, nccl::FORMAT, nccl::read);
        self.parts.extend(lspci::read(&rest));
        self.parts.extend(log::read(&rest));
        self.add_smi(&rest);
        self.fragments.extend(fragments::find(&rest, &self.parts));
    }

    /// A report holds logs that would mislead the other readers, so they get only the text around
    /// it.
    fn add_bug_report(&mut self, text: &str, span: Range<usize>, report: &str) {
        let report = bug_report::read(report);
        self.parts.push(report.machine);
        self.parts.extend(report.log);
        self.add_smi(&report.smi);

        let mut after = &text[span.end..];
        if let Some(second) = bug_report::find(after) {
            self.warnings.push("there are several bug reports; this is the first".into());
            after = &after[..second.start];
        }
        self.add_text(&[&text[..span.start], "\n", after].concat());
    }

    /// Reads a document, and gives the text with empty lines in its place.
    fn take_xml<'a>(
        &mut self,
        text: Cow<'a, str>,
        format: Format,
        read: fn(&str) -> Result<Snapshot, ParseError>,
    ) -> Cow<'a, str> {
        let Some(span) = format.find(&text) else { return text };
        match read(&text) {
            Ok(part) => self.parts.push(part),
            Err(error) => {
                self.errors.push(error);
                return text;
            }
        }
        if format.find(&text[span.end..]).is_some() {
            let name = format.name;
            self.warnings.push(format!("there is more than one {name}; this is the first"));
        }
        let lines = memchr::memchr_iter(b'\n', text[span.clone()].as_bytes()).count();
        [&text[..span.start], &"\n".repeat(lines), &text[span.end..]].concat().into()
    }

    /// The reader of tables cleans the text in its own way, which keeps the user's line numbers.
    fn add_smi(&mut self, cleaned: &str) {
        self.parts.extend(smi::errors::read(cleaned));
        self.parts.extend(smi::query::read(cleaned));
        self.parts.extend(smi::nvlink::read(cleaned));

        let bytes = cleaned.as_bytes();
        let names_a_gpu = |start: usize| bytes.get(start + 3).is_some_and(u8::is_ascii_digit);
        if memmem::find_iter(bytes, "GPU").any(names_a_gpu) {
            let (pastes, p2p) = matrix::read_tables(cleaned);
            match pastes {
                Ok(pastes) => self.pastes.extend(pastes),
                Err(error) => {
                    self.damaged_matrix = Some(error.clone());
                    self.errors.push(error);
                }
            }
            self.parts.extend(p2p);
        }
    }
}
