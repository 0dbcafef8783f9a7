//! The folders of `src` depend on each other in one direction only.

use std::fs;
use std::path::Path;

use crate::support::*;

/// A folder may use those of the rows above its own, and no other.
const LAYERS: [&[&str]; 6] = [
    &["util", "snapshot"],
    &["topology"],
    &["probe", "import", "answers"],
    &["drive"],
    &["render"],
    &["cli"],
];

/// The source of a folder, without comments and unit tests.
fn source(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| source(&entry.unwrap().path())).collect();
    }
    let text =
        if path.ends_with("tests.rs") { String::new() } else { fs::read_to_string(path).unwrap() };
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    code.lines().filter(|line| !line.trim_start().starts_with("//")).collect()
}

fn uses(source: &str, folder: &str) -> bool {
    source.split("crate::").skip(1).any(|rest| match rest.strip_prefix('{') {
        Some(list) => {
            list.split(';').next().unwrap().split(',').any(|one| one.trim().starts_with(folder))
        }
        None => rest.starts_with(folder),
    })
}

#[test]
fn no_folder_uses_one_beside_or_above_it() {
    for (row, folders) in LAYERS.iter().enumerate() {
        for folder in *folders {
            let source = source(&repository("src").join(folder));
            assert!(uses(&source, "snapshot") || *folder == "snapshot", "{folder}");
            for other in LAYERS[row.max(1)..].concat().into_iter().filter(|other| other != folder) {
                assert!(!uses(&source, other), "{folder} uses {other}");
            }
        }
    }
}
