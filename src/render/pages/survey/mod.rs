//! The report of `topo check` on a fleet, for people: the count, then each finding with its nodes.

mod cluster;
mod data;
mod ranking;

use std::cmp::Reverse;

use itertools::Itertools;

use super::check::add_details;
use super::{Export, Format, Page, Span, Tone, roster};
use crate::answers::Answer;
use crate::answers::check::{Finding, Remedy, Severity, Standing};
use crate::answers::fleet::{Concerned, NodeId, Survey};
use crate::util::json::Object;
use crate::util::words;

impl Export for Survey {
    const SHOWS_UNKNOWNS: bool = true;

    fn page(&self) -> Page {
        let mut page = Page::default();
        page.text(tone(self.worst()).of(self.summary())).gap();
        if self.may_be_one_machine() {
            let text = "These files look like parts of one machine, but each was checked as a \
                        separate node. To merge them, put `--from` before each file name, as in \
                        `topo check --from A --from B`.";
            page.text(text).gap();
        }
        for standing in [Standing::Failed, Standing::Incomplete, Standing::Untested] {
            self.add_standing(&mut page, standing);
        }
        self.add_standing(&mut page, Standing::Passed);

        let (detailed, notes): (Vec<_>, Vec<_>) =
            self.findings().partition(|one| one.example.severity > Severity::Note || self.verbose);
        for concerned in detailed {
            self.add_finding(page.gap(), concerned);
        }
        cluster::add(&mut page, self);
        ranking::add(&mut page, self);
        self.add_domains(page.gap());
        let mut limits = Vec::new();
        for (&(Reverse(incomplete), topic), concerned) in &self.summary.unknowns {
            if incomplete {
                let title = format!("incomplete ({topic}), on {}:", count(concerned));
                page.gap().lead(Tone::Caution.of(title), self.names(&concerned.all()));
                page.item(self.first_of(concerned), &concerned.example);
            } else {
                limits.push(format!("{} (on {})", concerned.example, count(concerned)));
            }
        }
        roster::add_unreadable(&mut page, &self.roster);

        page.gap();
        if !notes.is_empty() {
            let notes =
                notes.iter().map(|note| format!("{} on {}", note.example.code(), count(note)));
            page.lead(Tone::Strong.of("Notes:"), format!("{}.", words::list(notes)));
        }
        if !limits.is_empty() {
            page.lead(Tone::Strong.of("Could not determine:"), format!("{}.", limits.join("; ")));
        }
        if let Some((time, node)) = self.summary.oldest {
            let (node, time) = (self.roster.name(node), humantime::format_rfc3339_seconds(time));
            page.lead(Tone::Strong.of("Oldest data:"), format!("{node}, read at {time}."));
        }
        page
    }

    fn json(&self) -> Object {
        data::json(self)
    }

    fn special(&self, format: Format) -> Result<String, String> {
        match format {
            Format::Junit => Ok(data::junit(self)),
            Format::Line => Ok(data::line(self)),
            Format::Prometheus => Ok(data::metrics(self)),
            _ => Err(format.lacking()),
        }
    }
}

impl Survey {
    fn worst(&self) -> Standing {
        if self.found() {
            return Standing::Failed;
        }
        let found = Standing::ALL.into_iter().find(|&any| !self.nodes(any).is_empty());
        found.unwrap_or(Standing::NotChecked)
    }

    /// The first sentence, such as `Of 200 nodes: 6 failed, 1 unreadable and 193 passed.`
    fn summary(&self) -> String {
        let counts = Standing::ALL.map(|standing| (self.nodes(standing).len(), standing));
        let total = counts.iter().map(|(count, _)| count).sum();
        let shown = counts.into_iter().filter(|&(count, _)| count > 0);
        let shown = shown.map(|(count, standing)| match standing {
            Standing::NotChecked => format!("{count} unreadable"),
            _ => format!("{count} {standing}"),
        });
        let counts = format!("Of {}: {}.", words::count(total, "node"), words::list(shown));
        match &self.miscount {
            Some(finding) => format!("{} {counts}", finding.summary),
            None => counts,
        }
    }

    fn add_domains(&self, page: &mut Page) {
        let domains = self.summary.domains.iter().filter(|(domain, _)| domain.can_span_nodes());
        for (domain, members) in domains.sorted_by_key(|(_, members)| Reverse(members.gpus)) {
            let (gpus, nodes) =
                (words::count(members.gpus, "GPU"), words::count(members.nodes.len(), "node"));
            let names = words::some(
                self.roster.names(&members.nodes),
                if self.verbose { usize::MAX } else { 3 },
            );
            page.lead(
                Tone::Strong.of(format!("NVLink domain of {gpus} on {nodes}:")),
                format!("{domain} ({names})."),
            );
        }
    }

    fn add_standing(&self, page: &mut Page, standing: Standing) {
        let title = match standing {
            Standing::Passed if !self.verbose => return,
            Standing::Untested => "No fault found, but no data transfer was tested".into(),
            _ => words::capitalised(&standing.to_string()),
        };
        if !self.nodes(standing).is_empty() {
            page.lead(tone(standing).of(format!("{title}:")), self.names(self.nodes(standing)));
        }
    }

    fn add_finding(&self, page: &mut Page, concerned: &Concerned<Finding>) {
        let finding = &concerned.example;
        let tone = if self.policy.objects_to(finding) { Tone::Bad } else { Tone::Caution };
        let (severity, code) = (finding.severity, finding.code());
        let allowed = if self.policy.allows(finding) { " (allowed)" } else { "" };
        let title = format!("{severity} {code}{allowed}, on {}:", count(concerned));
        let by_devices = concerned.nodes.iter().sorted_by_key(|(_, nodes)| nodes[0]);
        let mut places = by_devices.map(|(devices, nodes)| match devices.as_str() {
            "" => self.names(nodes),
            _ => format!("{} ({devices})", self.names(nodes)),
        });
        let mut text = places.by_ref().take(self.most()).join("; ");
        if places.next().is_some() {
            text += "; and more, which `--verbose` lists";
        }
        page.lead(tone.of(title), text);
        page.item(self.first_of(concerned), &finding.summary);
        add_details(
            page,
            &finding.evidence,
            finding.advice.iter().filter(|fix| fix.remedy != Remedy::NowWithCare),
        );
    }

    fn first_of<T>(&self, concerned: &Concerned<T>) -> Span {
        Tone::Faint.of(format!("{}:", self.roster.name(concerned.first)))
    }

    fn names(&self, nodes: &[NodeId]) -> String {
        words::some(self.roster.names(nodes), self.most())
    }

    fn most(&self) -> usize {
        if self.verbose { usize::MAX } else { roster::MOST }
    }
}

fn count<T: Clone>(concerned: &Concerned<T>) -> String {
    words::count(concerned.all().len(), "node")
}

fn tone(standing: Standing) -> Tone {
    match standing {
        Standing::Failed => Tone::Bad,
        Standing::Passed => Tone::Good,
        _ => Tone::Caution,
    }
}
