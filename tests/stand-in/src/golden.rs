//! Keeps checked-in files in step with what the code produces.

use std::path::Path;
use std::{env, fs};

/// Fails unless the file holds exactly `actual`. With `UPDATE=1` it rewrites the file instead.
#[track_caller]
pub fn assert_current(path: impl AsRef<Path>, actual: &str) {
    let path = path.as_ref();
    let stored = fs::read_to_string(path);
    if stored.as_ref().is_ok_and(|stored| stored == actual) {
        return;
    }
    if env::var_os("UPDATE").is_some_and(|value| value == "1") {
        let folder = path.parent().expect("a file lies in a folder");
        fs::create_dir_all(folder).and_then(|()| fs::write(path, actual)).expect("a writable file");
        return;
    }
    let path = path.display();
    let stored = match stored {
        Ok(stored) => stored,
        Err(error) => panic!("{path}: {error}; UPDATE=1 writes it"),
    };
    let [stored, actual] = [&stored, actual].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let same = stored.iter().zip(&actual).take_while(|(a, b)| a == b).count();
    let [stored, actual] = [stored, actual].map(|lines| *lines.get(same).unwrap_or(&""));
    panic!(
        "{path}:{} differs; UPDATE=1 rewrites it\nstored: {stored:?}\nactual: {actual:?}",
        same + 1
    );
}
