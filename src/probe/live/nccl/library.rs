//! Finds the NCCL that a job would load.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use crate::probe::program::{self, RunError};

const NAME: &str = "libnccl.so.2";
/// Where pip installs NCCL, relative to `site-packages`.
const PIP: &str = "nvidia/nccl/lib";

/// Prints torch's location, Python's prefix, and its package folders. It imports no third-party
/// package, and nothing from the current folder.
const SCRIPT: &str = r#"
import sys
sys.path[:] = filter(None, sys.path)
from importlib.util import find_spec
torch = find_spec("torch")
print(torch and torch.origin or "", sys.prefix, *sys.path, sep="\n")
"#;

/// Searches in this order: `VLLM_NCCL_SO_PATH`, the `python3` on `PATH`, another Python environment
/// that is active or contains topo, and the dynamic loader's path. Returns an error if the job's
/// own NCCL cannot be identified or loaded and testing another one would be misleading.
pub(in crate::probe::live) fn find(deadline: Duration) -> Result<PathBuf, String> {
    let variable =
        |name: &str| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    if let Some(path) = variable("VLLM_NCCL_SO_PATH") {
        return Ok(path);
    }
    // sudo removes a Python environment from `PATH`, so also look in the one that contains topo.
    let own = env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.into()));
    let mut prefixes =
        [variable("VIRTUAL_ENV"), variable("CONDA_PREFIX"), own].into_iter().flatten();
    let found = of_python(deadline)?.or_else(|| prefixes.find_map(|prefix| within(&prefix)));
    Ok(found.unwrap_or(NAME.into()))
}

fn of_python(deadline: Duration) -> Result<Option<PathBuf>, String> {
    let mut python = Command::new("python3");
    python.args(["-c", SCRIPT]);
    let Some(output) = ask(python, deadline)? else { return Ok(None) };
    let mut lines = output.lines().map(Path::new);
    let (Some(torch), Some(prefix)) = (lines.next(), lines.next()) else { return Ok(None) };
    let cuda = torch.with_file_name("lib/libtorch_cuda.so");
    if torch.is_absolute()
        && cuda.is_file()
        && let Some(path) = linked_by(&cuda, deadline)?
    {
        return Ok(Some(path));
    }
    let folders = lines.map(|packages| packages.join(PIP)).chain([prefix.join("lib")]);
    Ok(folders.map(|folder| folder.join(NAME)).find(|path| path.is_file()))
}

/// Asks `ldd` which NCCL a library loads. Only the loader can say for sure, because the library's
/// run path, `LD_LIBRARY_PATH` and `LD_PRELOAD` all affect it.
fn linked_by(library: &Path, deadline: Duration) -> Result<Option<PathBuf>, String> {
    let mut ldd = Command::new("ldd");
    ldd.arg(library);
    let Some(output) = ask(ldd, deadline)? else { return Ok(None) };
    let Some(line) = output.lines().find(|line| line.contains("libnccl.so")) else {
        return Err(format!(
            "{} has NCCL linked in statically, so topo cannot load that NCCL",
            library.display()
        ));
    };
    // `libnccl.so.2 => /usr/lib/libnccl.so.2 (0x7f00)`, or the path alone if it is preloaded.
    let found = line.rsplit("=>").next().and_then(|rest| rest.rsplit_once(" (0x"));
    Ok(found.and_then(|(path, _)| fs::canonicalize(path.trim()).ok()))
}

/// Runs a program and returns its output, or `None` if it is missing or fails. A hang is an error.
fn ask(command: Command, deadline: Duration) -> Result<Option<String>, String> {
    let name = command.get_program().display().to_string();
    match program::run(command, &[], deadline) {
        Ok(output) => Ok(Some(String::from_utf8_lossy(&output).into())),
        Err(error @ RunError::Hung(_)) => Err(format!("{name} {error}")),
        Err(_) => Ok(None),
    }
}

/// NCCL in a Python environment: where pip installs it, or else where conda does.
fn within(prefix: &Path) -> Option<PathBuf> {
    let mut places = Vec::new();
    for entry in fs::read_dir(prefix.join("lib")).ok()?.flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(b"python") {
            for packages in ["site-packages", "dist-packages"] {
                places.push(entry.path().join(packages).join(PIP).join(NAME));
            }
        }
    }
    places.sort();
    places.push(prefix.join("lib").join(NAME));
    places.into_iter().find(|path| path.is_file())
}
