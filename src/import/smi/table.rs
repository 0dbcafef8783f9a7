//! Reads the table that `nvidia-smi` prints when it is given no option.
//!
//! ```text
//! |   1  NVIDIA A100 80GB PCIe    On | 00000000:65:00.0 Off |            0 |
//! | N/A   31C    P0      43W /  300W |     1MiB /  81920MiB |  0%  Default |
//! |                                  |                      |     Disabled |
//! ```

use itertools::Itertools;

use crate::import::{build, parts};
use crate::snapshot::logs::nccl::release;
use crate::snapshot::{BusId, Fact, FunctionId, Gpu, Indicator, Snapshot, Source};
use crate::util::pattern::Pattern;

/// A GPU's first line: its number, its name, its persistence mode and its address.
static FIRST_LINE: Pattern = Pattern::new(
    r"\|\ +\d+\ +[^|\n]+\ \S+\ *\|\ *([[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2}\.\d)\ +\S+\ *\|",
);

/// `Tue Mar  3 09:14:02 2026`, on the line above the table.
static TIME: Pattern = Pattern::new(
    r"(\w{3}\ \w{3}\ [\ \d]?\d\ \d\d:\d\d:\d\d\ \d{4})\ *\n[^\n]*---[^\n]*\n[^\n]*NVIDIA-SMI",
);

/// If a text has several tables, as from `nvidia-smi -l`, the worst readings are kept.
pub(in crate::import) fn read(text: &str) -> Option<Snapshot> {
    parts::mentions(text, "MiB").chain(parts::mentions(text, "ERR!")).next()?;
    let mut snapshot = build::blank(Source::SmiTable);
    let mut gpus: Vec<Gpu> = Vec::new();
    for first in FIRST_LINE.regex().find_iter(text.as_bytes()) {
        let rows = text[first.start()..].lines().take(3).map_while(cells).collect_vec();
        let Some((number, name, id)) = rows.first().and_then(identity) else { continue };
        let known = gpus
            .iter()
            .position(|gpu| gpu.function.get() == Some(id) || gpu.number.get() == Some(number));
        match known.map(|place| &mut gpus[place]) {
            Some(gpu) if gpu.function.get() == Some(id) => add_readings(gpu, &rows),
            Some(_) => {
                snapshot.leave_unread(
                    "the text has nvidia-smi tables from several machines, and only the first was \
                     read"
                        .into(),
                );
                break;
            }
            None => {
                let name = Fact::if_stated((name != "ERR!").then_some(name));
                let mut gpu = Gpu {
                    function: Fact::Known(id),
                    number: Fact::Known(number),
                    name,
                    ..Gpu::default()
                };
                add_readings(&mut gpu, &rows);
                snapshot.pci.insert(id, parts::bare_gpu());
                gpus.push(gpu);
            }
        }
    }
    let driver = parts::after(text, "Driver Version:").chain(parts::after(text, "KMD Version:"));
    snapshot.host.driver = Fact::if_stated(driver.map(str::trim).find_map(release));
    snapshot.origin.local_time = TIME.group(text).map(String::from);
    (!gpus.is_empty()).then_some(Snapshot { gpus: Fact::Known(gpus), ..snapshot })
}

/// Whether a line is a row of the table that shows `ERR!`.
pub(in crate::import) fn is_row(line: &str) -> bool {
    cells(line).is_some() && line.contains("ERR!")
}

/// The three cells of a row. Any text before the first bar is ignored.
fn cells(line: &str) -> Option<[&str; 3]> {
    let [_, third, second, first, _] = line.rsplitn(5, '|').map(str::trim).collect_array()?;
    Some([first, second, third])
}

fn identity([first, second, _]: &[&str; 3]) -> Option<(u32, String, FunctionId)> {
    let words = first.split_whitespace().collect_vec();
    let [number, name @ .., _persistence] = &words[..] else { return None };
    let address: BusId = second.split(' ').next()?.parse().ok()?;
    Some((number.parse().ok()?, name.join(" "), address.into()))
}

fn add_readings(gpu: &mut Gpu, rows: &[[&str; 3]]) {
    let mut note = |indicator: Indicator, value: u64| {
        let reading = gpu.health.entry(indicator).or_default();
        *reading = Fact::Known(value.max(reading.get().unwrap_or(0)));
    };
    if let Ok(errors) = rows[0][2].parse() {
        note(Indicator::UncorrectedEcc, errors);
    }
    // The second row starts with the fan, the temperature, the state and the power.
    let sensors = rows.get(1).map_or(Vec::new(), |row| row[0].split_whitespace().collect_vec());
    let has_error = |text: &&str| text.contains("ERR!");
    let vital = sensors.iter().skip(1).take(2).chain(rows.iter().flat_map(|row| &row[1..]));
    if vital.into_iter().any(has_error) {
        note(Indicator::NotAnswering, 1);
    } else if rows.iter().flatten().any(has_error) {
        note(Indicator::SensorFails, 1);
    }
    let total = rows
        .get(1)
        .and_then(|row| row[1].split_once('/')?.1.trim().strip_suffix("MiB")?.parse().ok());
    gpu.memory_mib = Fact::if_stated(total);
    gpu.mig = match rows.get(2).map(|row| row[2]) {
        Some("Enabled") => Fact::Known(true),
        Some("Disabled") => Fact::Known(false),
        _ => Fact::NotCollected,
    };
}
