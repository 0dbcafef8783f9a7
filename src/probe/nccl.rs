//! Reads NCCL's settings from where NCCL reads them: the environment, then the user's `nccl.conf`,
//! then `/etc/nccl.conf`. The first one that sets a variable wins.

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

/// Adds the settings that a job would have if it were started in this process's environment.
pub(super) fn add_settings(nccl: &mut Nccl) {
    let users = named_conf().or_else(|| Some(env::home_dir()?.join(".nccl.conf")));
    let variables = variables(users.into_iter().chain([MACHINE_CONF.into()]));
    nccl.topology_file = match variables.get(&Variable::TopoFile) {
        Some(named) => Some(topology_file(&named.value)),
        None => Some(topology_file(DEFAULT_TOPOLOGY_FILE)).filter(|file| file.text != Fact::Absent),
    };
    nccl.variables = Fact::Known(variables);
}

/// Applies this process's environment, and the files that it names, on top of settings that were
/// recorded on another machine or at another time. This machine's own `nccl.conf` does not apply to
/// those, so it is not read.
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

/// The file that `NCCL_CONF_FILE` names. It replaces the user's `.nccl.conf`.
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
        // NCCL ignores a file that it cannot read.
        let text = read(&path).unwrap_or_default();
        for (variable, value) in assignments(&text) {
            let file = Some(path.display().to_string());
            variables.entry(variable).or_insert(Assignment { value: value.into(), file });
        }
    }
    variables
}

/// Parses the file literally, as NCCL does. NCCL does not understand `export`. It keeps quotes and
/// spaces as part of the value, and before 2.30 a carriage return too.
fn assignments(conf: &str) -> impl Iterator<Item = (Variable, &str)> {
    conf.split('\n').filter_map(|line| {
        let (name, value) = line.split_once('=')?;
        Some((Variable::iter().find(|variable| variable.into_str() == name)?, value))
    })
}

fn topology_file(path: &str) -> TopologyFile {
    let text = match read(Path::new(path)) {
        Ok(text) if text.contains("<system") => Fact::Known(text),
        // People share snapshots, so the contents of any other kind of file must not be copied into
        // one.
        Ok(_) => Fact::unreadable(Cause::Error, "it has no <system> element"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Fact::Absent,
        Err(error) => Fact::unreadable(Cause::Error, error.to_string()),
    };
    TopologyFile { path: path.into(), text }
}

/// Reads a file without cleaning it, so that topo sees the same text as NCCL.
fn read(path: &Path) -> io::Result<String> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > LIMIT {
        return Err(io::Error::other("it is not a regular file of at most 1 MiB"));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(LIMIT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
