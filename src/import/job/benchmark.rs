//! Reads the output of nccl-tests, line by line.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::writers::Writer;
use crate::snapshot::Timing;
use crate::util::pattern::Pattern;

/// Every line that this reader needs matches one of these patterns.
pub(super) const MARKS: &str = r"
    nThread\ \d | Collective\ test\ starting | \ Pid\ +\d+\ on\x20 | Avg\ bus\ bandwidth
    | \d\ +(float|double|half|bfloat16|u?int\d+|f8e\dm\d)\x20
";

/// mpirun's output tag, which can also appear in the middle of a row.
static TAG: Pattern = Pattern::new(r"\[\d+,\d+\]<std\w+>:");

/// `Rank 0 Group 0 Pid 144 on node1 device 0 [0000:41:00] NVIDIA H100`.
static DEVICE: Pattern =
    Pattern::new(r"Rank\ +(\d+)\ .*Pid\ +(\d+)\ on\ +(\S+)\ device\ +\d+\ \[(\S+)\]\ (.*)");

const TYPES: [&str; 7] = ["float", "double", "half", "bfloat16", "int", "uint", "f8e"];

/// A file may hold many tests, as from a loop over message sizes.
const MOST_TESTS: usize = 256;
const MOST_ROWS: usize = 4096;

#[derive(Default)]
pub(super) struct Benchmarks {
    pub(super) timings: Vec<Timing>,
    pub(super) has_too_many_tests: bool,
    /// The name of the next test's collective, if the output has announced it.
    name: Option<String>,
    is_checked: bool,
    hosts: BTreeSet<String>,
    /// Each GPU's host and PCI address.
    gpus: BTreeSet<(String, String)>,
    models: BTreeSet<String>,
}

impl Benchmarks {
    /// Reads a line, and returns whether it is from nccl-tests. A line from the list of devices
    /// also sets `writer`.
    pub(super) fn take(&mut self, line: &str, writer: &mut Option<Writer>) -> bool {
        let line = TAG.regex().replace_all(line.as_bytes(), &b" "[..]);
        let line = String::from_utf8_lossy(&line);
        if let Some((_, name)) = line.split_once("Collective test starting: ") {
            self.name = Some(name.trim().trim_end_matches("_perf").into());
        } else if line.contains("nThread ") && line.contains(" nGpus ") {
            self.begin();
            self.is_checked = !line.contains("validation: 0");
        } else if let Some(found) = DEVICE.regex().captures(line.as_bytes()) {
            let [rank, pid, host, address, model] = [1, 2, 3, 4, 5]
                .map(|group| String::from_utf8_lossy(&found[group]).trim().to_owned());
            *writer = Some(Writer {
                rank: rank.parse().ok(),
                pid: pid.parse().ok(),
                host: Some(host.clone()),
                label: None,
            });
            self.add_rank(host, address, model);
        } else if line.contains("Avg bus bandwidth") {
            self.timings.last_mut().into_iter().for_each(|timing| timing.finished = true);
        } else {
            return self.add_row(&line).is_some();
        }
        true
    }

    fn begin(&mut self) {
        self.has_too_many_tests |= self.timings.len() == MOST_TESTS;
        self.timings.truncate(MOST_TESTS - 1);
        self.timings.push(Timing { collective: self.name.take(), ..Timing::default() });
        (self.hosts, self.gpus, self.models) = Default::default();
        self.is_checked = true;
    }

    /// The test that is being read. People often paste one without its heading.
    fn current(&mut self) -> &mut Timing {
        if self.timings.last().is_none_or(|timing| timing.finished) {
            self.begin();
        }
        self.timings.last_mut().expect("one has just begun")
    }

    fn add_rank(&mut self, host: String, address: String, model: String) {
        self.current();
        self.hosts.insert(host.clone());
        self.models.insert(model);
        // Old versions print only the bus, such as `0x01`. That does not identify a GPU: in a GH200
        // node, and in many VMs, each GPU has the same bus in a PCI domain of its own.
        let is_shared = address.contains(':') && !self.gpus.insert((host, address));
        let (nodes, model) =
            (self.hosts.len() as u32, self.models.iter().exactly_one().ok().cloned());
        let timing = self.current();
        (timing.ranks, timing.nodes, timing.model) = (timing.ranks.saturating_add(1), nodes, model);
        timing.shares_gpus |= is_shared;
    }

    /// A row has the size, the count and the type, and perhaps an operation and a root. Then come
    /// the time, two bandwidths and the error count, first out of place and then in place.
    fn add_row(&mut self, line: &str) -> Option<()> {
        let words = line.split_whitespace().collect_vec();
        let at = words.iter().position(|word| TYPES.iter().any(|name| word.starts_with(name)))?;
        let [bytes, _count] =
            [words.get(at.checked_sub(2)?)?, &words[at - 1]].map(|word| word.parse::<u64>());
        let (bytes, cells) = (bytes.ok()?, &words[at + 1..]);
        let is_time =
            |cell: &&&str| cell.contains(':') || cell.len() == 10 && cell.matches('-').count() == 2;
        let end = cells.len() - cells.iter().rev().take_while(is_time).count();
        let [_, algorithm, bus, wrong, _, _, bus_in_place, wrong_in_place] =
            *cells[..end].last_chunk()?;
        let rate = |cell: &str| cell.parse::<f64>().ok().filter(|rate| (0.0..1e9).contains(rate));
        let (algorithm, bus, bus_in_place) = (rate(algorithm)?, rate(bus)?, rate(bus_in_place)?);

        self.current();
        let is_checked = self.is_checked;
        let timing = self.current();
        if timing.rates.len() < MOST_ROWS {
            timing.rates.push((bytes, bus.max(bus_in_place)));
        }
        // Old versions print the largest relative error, such as 2e-07, instead of a count.
        for cell in [wrong, wrong_in_place].into_iter().filter(|&cell| is_checked && cell != "N/A")
        {
            timing.wrong =
                Some(timing.wrong.unwrap_or(0).saturating_add(cell.parse().unwrap_or(0)));
        }
        // Old versions do not name the collective, but the ratio of the two bandwidths identifies
        // it.
        if timing.collective.is_none() && algorithm >= 1.0 && timing.ranks > 1 && cells[0] == "sum"
        {
            let ranks = f64::from(timing.ranks);
            let has_root = end == 10 && cells[1] != "-1";
            let is_all_reduce =
                !has_root && (bus / algorithm - 2.0 * (ranks - 1.0) / ranks).abs() < 0.03;
            timing.collective = is_all_reduce.then(|| Timing::ALL_REDUCE.into());
        }
        Some(())
    }
}
