//! Runs `topo`, and makes assertions about the run.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
pub(crate) use stand_in::Rig;

/// The binary under test. `TOPO` names another, such as one that was built on a different machine.
pub(crate) fn binary() -> PathBuf {
    repository(std::env::var("TOPO").unwrap_or(env!("CARGO_BIN_EXE_topo").into()))
}

/// The smallest buffer, which is plenty for the stand-in.
pub(crate) const CHECK: &str = "check --buffer-size 64K";

/// For a run in which something hangs. Its healthy steps must meet the deadline too, and they take
/// milliseconds, so this leaves room for a machine that is very busy.
pub(crate) const IMPATIENT: &str = "--deadline 4";

/// Cargo runs tests in the root of the repository.
pub(crate) fn repository(path: impl AsRef<Path>) -> PathBuf {
    std::path::absolute(path).unwrap()
}

/// Property tests try the same cases on every run.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The options of a GPU of which nothing is known but what the drivers say. Its BAR1 is large.
pub(crate) const UNKNOWN_PRODUCT: &str = "id=10de:2fff bar1=131072";

/// A machine with this many GPUs, each on its own host bridge, and then `extra` lines.
pub(crate) fn plain(gpus: usize, extra: &str) -> Rig {
    let gpu = |n| {
        format!(
            "root 0000:{n:x}0 node=0\n  0000:{n:x}0:01.0 root-port\n    0000:{n:x}1:00.0 gpu {UNKNOWN_PRODUCT}\n"
        )
    };
    let gpus: String = (1..=gpus).map(gpu).collect();
    Rig::new(&format!("package 0 cpus=0-15\nnode 0 cpus=0-15\n{gpus}{extra}\n"))
}

/// Plain GPUs with no L2 cache, so that a timed test may use small buffers and is quick.
pub(crate) fn cacheless(gpus: usize, extra: &str) -> Rig {
    plain(gpus, &format!("gpu 0-{} l2-mib=0\n{extra}", gpus - 1))
}

/// `topo` with no source of its own. Arguments are split at spaces.
pub(crate) fn topo(arguments: &str) -> Command {
    with_arguments(Command::new(binary()), arguments)
}

fn with_arguments(mut command: Command, arguments: &str) -> Command {
    for variable in ["COLUMNS", "NO_COLOR", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"] {
        command.env_remove(variable);
    }
    // A developer's own settings of NCCL, in the environment or in ~/.nccl.conf, stay out.
    for (variable, _) in std::env::vars_os() {
        if variable.to_string_lossy().starts_with("NCCL_") {
            command.env_remove(variable);
        }
    }
    command.env("HOME", "/nonexistent").args(arguments.split_whitespace());
    command
}

pub(crate) trait Sources {
    /// `topo` on the rig's tree and drivers, in the rig's folder.
    fn live(&self, arguments: &str) -> Command;
    /// `topo` on the rig's tree alone.
    fn sysfs(&self, arguments: &str) -> Command;
    /// `topo` in the rig's folder, with no source.
    fn bare(&self, arguments: &str) -> Command;
}

impl Sources for Rig {
    fn live(&self, arguments: &str) -> Command {
        self.bare(&format!("--sysroot root --driver {arguments}"))
    }

    fn sysfs(&self, arguments: &str) -> Command {
        self.bare(&format!("--sysroot root {arguments}"))
    }

    fn bare(&self, arguments: &str) -> Command {
        let mut command = with_arguments(self.command(binary()), arguments);
        command.current_dir(self.path(""));
        command
    }
}

pub(crate) trait Runs {
    /// Runs it with this on standard input, and asserts the exit status.
    fn fed(&mut self, input: impl AsRef<[u8]>, status: i32) -> Run;

    #[track_caller]
    fn gives(&mut self, status: i32) -> Run {
        self.fed("", status)
    }
}

impl Runs for Command {
    #[track_caller]
    fn fed(&mut self, input: impl AsRef<[u8]>, status: i32) -> Run {
        let mut child = self
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // It may refuse its input before reading it all.
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        let (code, run) = Run::of(child);
        assert_eq!(code, Some(status), "{self:?}\n{}\n{}", run.out, run.err);
        run
    }
}

pub(crate) struct Run {
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Run {
    /// Waits for it to end, and gives its status too.
    pub(crate) fn of(child: std::process::Child) -> (Option<i32>, Self) {
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        (output.status.code(), Self { out, err })
    }

    /// Asserts that stdout has these words, however they are wrapped.
    #[track_caller]
    pub(crate) fn says(&self, words: &str) -> &Self {
        assert!(squeezed(&self.out).contains(words), "no {words:?} in:\n{}", self.out);
        self
    }

    #[track_caller]
    pub(crate) fn warns(&self, words: &str) -> &Self {
        assert!(squeezed(&self.err).contains(words), "no {words:?} in:\n{}", self.err);
        self
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    /// The cells of `-m`, without the names of the rows.
    pub(crate) fn cells(&self) -> Vec<Vec<&str>> {
        let rows = self.out.lines().skip(1).take_while(|line| !line.is_empty());
        rows.map(|row| row.split('\t').skip(1).map(str::trim).collect()).collect()
    }

    /// The findings of a check in JSON, as `code:severity`.
    pub(crate) fn findings(&self) -> Vec<String> {
        let json = self.json();
        items(&json["findings"])
            .map(|f| format!("{}:{}", text(&f["code"]), text(&f["severity"])))
            .collect()
    }

    /// The pairs of a check in JSON, by the GPUs' numbers.
    pub(crate) fn pairs(&self) -> Vec<((usize, usize), Value)> {
        let json = self.json();
        let number = |id: &Value| text(&json["gpus"][text(id)]["name"])[3..].parse().unwrap();
        items(&json["pairs"])
            .map(|pair| ((number(&pair["from"]), number(&pair["to"])), pair.clone()))
            .collect()
    }

    pub(crate) fn pair(&self, ends: (usize, usize)) -> Value {
        self.pairs().into_iter().find(|pair| pair.0 == ends).unwrap().1
    }

    /// The pairs that have this verdict.
    pub(crate) fn with_verdict(&self, verdict: &str) -> Vec<(usize, usize)> {
        self.pairs()
            .into_iter()
            .filter(|(_, pair)| pair["verdict"] == verdict)
            .map(|(ends, _)| ends)
            .collect()
    }
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap_or_else(|| panic!("{value} is no array")).iter()
}

#[track_caller]
pub(crate) fn wait_for(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60));
        sleep(Duration::from_millis(10));
    }
}

/// Whether the test runs under `.ci/as-arm64`.
pub(crate) fn is_emulated() -> bool {
    std::env::var_os("TOPO_TEST_EMULATED").is_some()
}

/// Says that the test is skipped, past the harness's capture.
pub(crate) fn skip(why: &str) {
    let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Whether a program that a test needs is installed. If not, the test is skipped; under `.ci/run`,
/// which installs them all, it fails instead.
pub(crate) fn has(program: &str) -> bool {
    let found = stand_in::is_installed(program);
    if !found {
        assert!(std::env::var_os("TOPO_TEST_ALL").is_none(), "{program} is not installed");
        skip(&format!("{program} is not installed"));
    }
    found
}

/// The files of a folder of fixtures that have this extension. There must be some.
pub(crate) fn fixtures(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(repository("tests/fixtures").join(folder)).unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    paths.sort();
    assert!(!paths.is_empty());
    paths
}
