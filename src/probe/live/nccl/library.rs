//! Finds the NCCL that a job would load.

use std::path::{Path, PathBuf};
use std::{env, fs};

const NAME: &str = "libnccl.so.2";

/// vLLM's variable, the active Python environment, topo's own, and then the loader's path.
pub(super) fn find() -> PathBuf {
    let variable =
        |name: &str| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let own = env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.into()));
    let mut prefixes =
        [variable("VIRTUAL_ENV"), variable("CONDA_PREFIX"), own].into_iter().flatten();
    let found =
        variable("VLLM_NCCL_SO_PATH").or_else(|| prefixes.find_map(|prefix| within(&prefix)));
    found.unwrap_or(NAME.into())
}

/// Where pip puts it, or else conda.
fn within(prefix: &Path) -> Option<PathBuf> {
    let mut places = Vec::new();
    for entry in fs::read_dir(prefix.join("lib")).ok()?.flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(b"python") {
            for packages in ["site-packages", "dist-packages"] {
                places.push(entry.path().join(packages).join("nvidia/nccl/lib").join(NAME));
            }
        }
    }
    places.sort();
    places.push(prefix.join("lib").join(NAME));
    places.into_iter().find(|path| path.is_file())
}
