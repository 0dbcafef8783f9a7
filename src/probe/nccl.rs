//! Reads NCCL's settings from where NCCL reads them: the environment, then the user's `nccl.conf`,
//! then the machine's. The first to set a variable wins.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{env, fs};
use strum::IntoEnumIterator;

use crate::snapshot::{Assignment, Cause, Fact, Nccl, TopologyFile, Variable};

type Variables = BTreeMap<Variable, Assignment>;

const MACHINE_CONF: &str = "/etc/nccl.conf";
/// Where a hypervisor's daemon puts a topology for NCCL.
const DEFAULT_TOPOLOGY_FILE: &str = "/var/run/nvidia-topologyd/virtualTopology.xml";
/// The topology file of a machine with eight GPUs has about 10 KiB.
const LIMIT: u64 = 1 << 20;

/// Adds what a job would find if it were started in place of this process.
pub(super) fn add_settings(nccl: &mut Nccl) {
    let users = named_conf().or_else(|| Some(env::home_dir()?.join(".nccl.conf")));
    let variables = variables(users.into_iter().chain([MACHINE_CONF.into()]));
    nccl.topology_file = match variables.get(&Variable::TopoFile) {
        Some(named) => Some(topology_file(&named.value)),
        None => Some(topology_file(DEFAULT_TOPOLOGY_FILE)).filter(|file| file.text != Fact::Absent),
    };
    nccl.variables = Fact::Known(variables);
}

/// Lays this process's environment, and the files that it names, over the settings of another
/// machine or time. This machine's own `nccl.conf` says nothing about those, and is not read.
pub(crate) fn add_environment(nccl: &mut Nccl) {
    for (variable, assignment) in variables(named_conf()) {
        let mut known = nccl.variables.known().cloned().unwrap_or_default();
        if known.get(&variable).is_some_and(|recorded| recorded.value == assignment.value) {
            continue;
        }
        if variable == Variable::TopoFile {
            nccl.topology_file = Some(topology_file(&assignment.value));
        }
        known.insert(variable, assignment);
        nccl.variables = Fact::Known(known);
    }
}

/// The file that takes the place of the user's.
fn named_conf() -> Option<PathBuf> {
    env::var_os("NCCL_CONF_FILE").filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn variables(confs: impl IntoIterator<Item = PathBuf>) -> Variables {
    let mut variables = Variables::new();
    for variable in Variable::iter() {
        if let Some(value) = env::var_os(variable.into_str()) {
            let value = value.to_string_lossy().into_owned();
            variables.insert(variable, Assignment { value, file: None });
        }
    }
    for path in confs {
        // NCCL passes over a file that it cannot read.
        let text = read(&path).unwrap_or_default();
        for (variable, value) in assignments(&text) {
            let file = Some(path.display().to_string());
            variables.entry(variable).or_insert(Assignment { value: value.into(), file });
        }
    }
    variables
}

/// NCCL takes each line as it is. It knows no `export`, and keeps quotes, spaces and, before 2.30,
/// a carriage return as part of the value.
fn assignments(conf: &str) -> impl Iterator<Item = (Variable, &str)> {
    conf.split('\n').filter_map(|line| {
        let (name, value) = line.split_once('=')?;
        Some((Variable::iter().find(|variable| variable.into_str() == name)?, value))
    })
}

fn topology_file(path: &str) -> TopologyFile {
    let text = match read(Path::new(path)) {
        Ok(text) if text.contains("<system") => Fact::Known(text),
        // A snapshot is passed around, so it takes in no other kind of file.
        Ok(_) => Fact::unreadable(Cause::Error, "it has no <system> element"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Fact::Absent,
        Err(error) => Fact::unreadable(Cause::Error, error.to_string()),
    };
    TopologyFile { path: path.into(), text }
}

/// The bytes are NCCL's to interpret, so nothing is decoded or cleaned.
fn read(path: &Path) -> io::Result<String> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > LIMIT {
        return Err(io::Error::other("it is not a regular file of at most 1 MiB"));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(LIMIT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
