//! Finds what is really installed on the machine that runs the tests.

use std::env;
use std::path::PathBuf;

/// Whether a program is on the path.
pub fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// The real driver's library, for `driver forward=`.
pub fn real_libcuda() -> Option<PathBuf> {
    let usual = format!("/usr/lib/{}-linux-gnu:/usr/lib64:/usr/lib", env::consts::ARCH);
    let folders = format!("{}:{usual}", env::var("LD_LIBRARY_PATH").unwrap_or_default());
    env::split_paths(&folders).map(|folder| folder.join("libcuda.so.1")).find(|path| path.is_file())
}
