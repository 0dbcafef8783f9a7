//! The result of `topo compare`.

use serde_json::{Value, json};

use super::junit::{self, Entry, Grade};
use super::{Export, Format, Page, Tone, key, names, path};
use crate::answers::compare::{Cell, Comparison, Mismatch};
use crate::util::json::Object;

impl Export for Comparison<'_> {
    fn page(&self) -> Page {
        let tone = match (self.failures(), self.not_compared) {
            (0, 0) => Tone::Good,
            (0, _) => Tone::Caution,
            _ => Tone::Bad,
        };
        let mut page = Page::default();
        page.text(tone.of(self.summary()));
        for difference in &self.differences {
            let tone = if self.fails(difference) { Tone::Bad } else { Tone::Caution };
            page.gap().lead(tone.of(format!("{}:", self.title(difference))), difference.values());
            if let Some(route) = self.evidence(difference) {
                page.item("Route that topo found:", route);
            }
            if let Some(known_cause) = difference.known_cause {
                page.item("Known issue:", format!("{known_cause}."));
            }
        }
        page
    }

    fn json(&self) -> Object {
        let differences = self.differences.iter().map(|difference| {
            let key = |row: usize| key(self.ours.rows[row].bus_id(), &self.ours.rows[row].name);
            let (what, devices) = match &difference.cell {
                Cell::Presence(name) => ("device".into(), vec![name.clone()]),
                Cell::Label(a, b) => ("label".into(), vec![key(*a), key(*b)]),
                Cell::Affinity(gpu, column) => {
                    (column.to_lowercase().replace(' ', "-"), vec![key(*gpu)])
                }
            };
            json!({
                "what": what,
                "devices": devices,
                "nvidia_smi": difference.theirs,
                "topo": difference.ours,
                "route": self.evidence(difference),
                "known": difference.known_cause,
                "fails": self.fails(difference),
            })
        });
        json!({
            "summary": self.summary(),
            "compared": self.compared,
            "not_compared": self.not_compared,
            "differences": differences.collect::<Value>(),
        })
        .into()
    }

    fn special(&self, format: Format) -> Result<String, String> {
        match format {
            Format::Junit => Ok(self.junit()),
            _ => Err(format.lacking()),
        }
    }
}

impl Comparison<'_> {
    fn junit(&self) -> String {
        let grade = match (self.failures(), self.not_compared) {
            (0, 0) => Grade::Passed,
            (0, _) => Grade::Skipped,
            _ => Grade::Failed,
        };
        let whole = Entry { name: "nvidia-smi agrees".into(), grade, message: self.summary() };
        let differences = self.differences.iter().map(|difference| {
            let notes = self
                .evidence(difference)
                .into_iter()
                .chain(difference.known_cause.map(String::from));
            Entry {
                name: self.title(difference),
                grade: if self.fails(difference) { Grade::Failed } else { Grade::Passed },
                message: itertools::join([difference.values()].into_iter().chain(notes), " "),
            }
        });
        junit::report(
            "topo compare",
            [("compare", [whole].into_iter().chain(differences).collect())],
        )
    }

    fn evidence(&self, difference: &Mismatch) -> Option<String> {
        let topology = self.topology;
        let device = |row: usize| self.device(row);
        match difference.cell {
            Cell::Presence(_) => None,
            Cell::Label(a, b) => path::one_line(topology, device(a)?, device(b)?),
            Cell::Affinity(gpu, _) => {
                let bridge = topology.host_bridge_of(device(gpu)?)?;
                Some(format!(
                    "{}, whose CPUs are {}",
                    names::name(bridge.node),
                    bridge.cpus.as_ref()?
                ))
            }
        }
    }
}
