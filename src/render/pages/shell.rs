//! Variables for a POSIX shell's `eval`.

use super::printable;

/// One `export` on each line. Each value is quoted, so that the shell cannot interpret it.
pub(super) fn exports(
    variables: impl IntoIterator<Item = (impl std::fmt::Display, String)>,
) -> String {
    let mut lines = String::new();
    for (name, value) in variables {
        lines += &format!("export {name}='{}'\n", printable(&value).replace('\'', r"'\''"));
    }
    lines
}
