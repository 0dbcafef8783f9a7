//! A temporary folder in which a program runs against a modelled machine.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use tempfile::TempDir;

use crate::process::{CALLS, MACHINE_VARIABLE, ROOT, VIOLATIONS};
use crate::sysroot::{add_for_hwloc, expand};

const DESCRIPTION: &str = "machine.txt";
const LIBRARY_NAMES: [&str; 4] =
    ["libnccl.so.2", "libnvidia-ml.so.1", "libcuda.so", "libcuda.so.1"];

/// One of the descriptions in `tests/machines`.
pub fn description(name: &str) -> &'static str {
    match name {
        "cube-mesh" => include_str!("../../machines/cube-mesh.txt"),
        "dual-gpu-board" => include_str!("../../machines/dual-gpu-board.txt"),
        "nvswitch" => include_str!("../../machines/nvswitch.txt"),
        "seven-gpu-acs" => include_str!("../../machines/seven-gpu-acs.txt"),
        "two-io-hubs" => include_str!("../../machines/two-io-hubs.txt"),
        _ => panic!("no machine is named {name:?}"),
    }
}

/// A machine's sysroot and drivers. They are removed when it is dropped.
pub struct Rig(TempDir);

impl Rig {
    /// Sets up the described machine.
    pub fn new(description: &str) -> Self {
        let rig = Self(TempDir::with_prefix("stand-in-").expect("a temporary folder"));
        rig.write(DESCRIPTION, description);
        expand(description, &rig.root());
        fs::create_dir(rig.path("lib")).expect("a writable rig");
        // Every library name links to this one, so that replacing it replaces them all.
        symlink(built_library(), rig.library()).expect("a writable rig");
        for name in LIBRARY_NAMES {
            symlink(rig.library(), rig.path("lib").join(name)).expect("a writable rig");
        }
        // Hide the developer's own Python, through which topo could find a real NCCL.
        symlink("/bin/false", rig.path("lib/python3")).expect("a writable rig");
        rig
    }

    /// Sets up one of the machines of [`description`], with more lines after its own.
    pub fn named(name: &str, extra_lines: &str) -> Self {
        Self::new(&format!("{}{extra_lines}\n", description(name)))
    }

    /// The folder that holds `sys` and `proc`.
    pub fn root(&self) -> PathBuf {
        self.path(ROOT)
    }

    /// A file in the rig's folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// A command that finds the stand-ins before any real driver.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        // With `forward=`, the real driver may need the inherited path for its own libraries.
        let inherited = env::var_os("LD_LIBRARY_PATH");
        let folders =
            iter::once(self.path("lib")).chain(inherited.iter().flat_map(env::split_paths));
        let mut command = Command::new(program);
        command
            .env("LD_LIBRARY_PATH", env::join_paths(folders).expect("no colon in a path"))
            .env(
                "PATH",
                format!("{}:{}", self.path("lib").display(), env::var("PATH").unwrap_or_default()),
            )
            .env(MACHINE_VARIABLE, self.path(DESCRIPTION))
            .env_remove("CUDA_VISIBLE_DEVICES");
        for names_an_nccl in ["VLLM_NCCL_SO_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"] {
            command.env_remove(names_an_nccl);
        }
        command
    }

    /// Adds the files that hwloc needs, and returns the variables that point hwloc to them. Call it
    /// only once.
    pub fn prepare_for_hwloc(&self) -> [(&'static str, OsString); 2] {
        let description = fs::read_to_string(self.path(DESCRIPTION)).expect("a readable rig");
        add_for_hwloc(&description, &self.root());
        [("HWLOC_FSROOT", self.root().into()), ("HWLOC_COMPONENTS", "-x86".into())]
    }

    /// Makes the drivers lack some symbols, as older ones do.
    #[must_use]
    pub fn without_symbols(self, symbols: &[&str]) -> Self {
        let mut image = fs::read(self.library()).expect("a readable library");
        for symbol in symbols {
            let entry = format!("\0{symbol}\0").into_bytes();
            let windows = image.windows(entry.len()).enumerate();
            let places =
                Vec::from_iter(windows.filter(|(_, bytes)| *bytes == entry).map(|(at, _)| at));
            assert!(!places.is_empty(), "the stand-ins have no {symbol}");
            places.into_iter().for_each(|at| image[at + 1] = b'_');
        }
        self.replace(self.library(), &image);
        self
    }

    /// Makes `libcuda` or `libnvidia-ml` fail to load. An empty file ends the loader's search, so
    /// it does not go on to find a real driver.
    #[must_use]
    pub fn without_library(self, library: &str) -> Self {
        assert!(matches!(library, "libcuda" | "libnvidia-ml"), "no library is named {library:?}");
        for name in LIBRARY_NAMES.into_iter().filter(|name| name.starts_with(library)) {
            self.replace(self.path("lib").join(name), &[]);
        }
        self
    }

    /// Starts the log that [`Rig::calls`] reads.
    #[must_use]
    pub fn recording_calls(self) -> Self {
        self.write(CALLS, "");
        self
    }

    /// The symbols that have been called, in order. An allocation also gives its size.
    pub fn calls(&self) -> Vec<String> {
        let log = fs::read_to_string(self.path(CALLS)).expect("a rig that is recording calls");
        log.lines().map(String::from).collect()
    }

    /// Each misuse of CUDA so far.
    pub fn violations(&self) -> Vec<String> {
        fs::read_to_string(self.path(VIOLATIONS))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    fn library(&self) -> PathBuf {
        self.path("lib/stand-in.so")
    }

    fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).expect("a writable rig");
    }

    /// Replaces a symbolic link with a file, without changing the link's target.
    fn replace(&self, path: PathBuf, contents: &[u8]) {
        fs::remove_file(&path).expect("a writable rig");
        self.write(path, contents);
    }
}

/// The newest build of this crate beside the test executable.
fn built_library() -> PathBuf {
    let executable = env::current_exe().expect("the path of this executable");
    let folder = executable.parent().expect("a file lies in a folder");
    let libraries = fs::read_dir(folder).expect("a readable folder").flatten().filter(|entry| {
        let name = entry.file_name();
        name.to_str().is_some_and(|name| name.starts_with("libstand_in") && name.ends_with(".so"))
    });
    let newest =
        libraries.max_by_key(|entry| entry.metadata().and_then(|data| data.modified()).ok());
    newest.unwrap_or_else(|| panic!("no libstand_in*.so in {}", folder.display())).path()
}
