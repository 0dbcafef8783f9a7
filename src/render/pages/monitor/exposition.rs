//! Prometheus's text format, as node_exporter's textfile collector takes it: without timestamps.

use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;

use crate::render::printable;

/// One series: its labels as (name, value) pairs, and its value.
pub(in crate::render::pages) type Sample = (Vec<(&'static str, String)>, f64);

#[derive(Default)]
pub(in crate::render::pages) struct Exposition(pub(in crate::render) String);

impl Exposition {
    /// Adds a gauge, unless it has no sample. If several samples have the same labels, only the
    /// first is kept, because a collector refuses a series that is given twice.
    pub(in crate::render::pages) fn gauge(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = Sample>,
    ) {
        let finite = samples.into_iter().filter(|(_, value)| value.is_finite());
        let series = finite.map(|(labels, value)| (braced(&labels), value));
        let series = series.unique_by(|(labels, _)| labels.clone());
        let lines = series.map(|(labels, value)| format!("{name}{labels} {value}\n")).join("");
        if !lines.is_empty() {
            self.0 += &format!("# HELP {name} {help}\n# TYPE {name} gauge\n{lines}");
        }
    }

    /// Adds a gauge without labels, if its value is known.
    pub(in crate::render::pages) fn single(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.gauge(name, help, value.map(|value| (Vec::new(), value)));
    }
}

pub(in crate::render::pages) fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as f64
}

fn braced(labels: &[(&str, String)]) -> String {
    let quoted = |value: &str| printable(value).replace('\\', r"\\").replace('"', r#"\""#);
    let mut labels = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", quoted(value)));
    match labels.join(",") {
        none if none.is_empty() => none,
        some => format!("{{{some}}}"),
    }
}
