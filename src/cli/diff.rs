//! `topo diff`.

use std::fs;
use std::path::{Path, PathBuf};

use super::args::ReportFormat;
use super::outcome::{Failure, Outcome, Status};
use super::output;
use super::source::{self, Place, Source};
use crate::diff::{self, Fleet, Profile};
use crate::probe::{Depth, Scope};
use crate::render::diff::{Changes, Groups};
use crate::snapshot::Snapshot;
use crate::{Error, json};

pub(super) fn run(source: &Source, paths: &[PathBuf], format: ReportFormat) -> Outcome {
    let has_folder = paths.iter().any(|path| path.is_dir());
    let is_default = matches!(source.place, Place::Machine { is_default: true, .. });
    match paths {
        [before] if !has_folder => {
            let old = load(before)?;
            let name = match &source.place {
                Place::Machine { .. } => "this machine".into(),
                Place::File(path) => source::title(path),
                Place::Example(name) => format!("the example {name}"),
            };
            let new = source.snapshot(&Scope::of(Depth::Health))?;
            two(source, [(&source::title(before), &old), (&name, &new)], format)
        }
        _ if !is_default => {
            Err(Failure::usage("with several snapshots there is no use for another source"))
        }
        [before, after] if !has_folder => two(
            source,
            [(&source::title(before), &load(before)?), (&source::title(after), &load(after)?)],
            format,
        ),
        _ => fleet(paths, format),
    }
}

fn load(path: &Path) -> Result<Snapshot, Failure> {
    source::read(path)?.into_snapshot()
}

fn two(
    source: &Source,
    [(before, old), (after, new)]: [(&str, &Snapshot); 2],
    format: ReportFormat,
) -> Outcome {
    let [first, second] = [old, new].map(Profile::new);
    let changes = diff::changes(&first, &second);
    let view =
        Changes { before, after, changes: &changes, one_sided: diff::one_sided(&first, &second) };
    let page = || source.headed(Some(new), view.page());
    output::print(match format {
        ReportFormat::Table => output::set(&page()),
        ReportFormat::Markdown => page().markdown(),
        ReportFormat::Json => json::to_text(view.json()),
        ReportFormat::Junit => view.junit(),
    })?;
    Ok(Status::of(!changes.is_empty(), source::all_answered(Some(new))))
}

fn fleet(paths: &[PathBuf], format: ReportFormat) -> Outcome {
    let (mut fleet, mut unreadable) = (Fleet::default(), Vec::new());
    let files = files_in(paths)?;
    let short = paths.len() == 1;
    for file in &files {
        let name = file
            .file_stem()
            .filter(|_| short)
            .map_or_else(|| source::title(file), |stem| stem.to_string_lossy().into());
        match source::text(file).and_then(|text| Snapshot::from_json(&text)) {
            Ok(snapshot) => fleet.add(name, Profile::new(&snapshot)),
            Err(Error::Read { source, .. }) => {
                unreadable.push((source::title(file), source.to_string()))
            }
            Err(error) => unreadable.push((source::title(file), error.to_string())),
        }
    }
    let groups = fleet.groups();
    let view = Groups { groups: &groups, unreadable: &unreadable };
    output::print(match format {
        ReportFormat::Table => output::set(&view.page()),
        ReportFormat::Markdown => view.page().markdown(),
        ReportFormat::Json => json::to_text(view.json()),
        ReportFormat::Junit => view.junit(),
    })?;
    Ok(match (groups.len() > 1, unreadable.is_empty()) {
        (true, _) => Status::Found,
        (false, true) => Status::Fine,
        (false, false) => Status::Usage,
    })
}

/// The files that were named, and those right inside each folder that are not hidden.
fn files_in(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries =
            fs::read_dir(path).map_err(|source| Error::Read { path: path.clone(), source })?;
        let shown =
            entries.flatten().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
        // A pipe would block. A dangling link is kept, so that it is reported.
        let inside =
            shown.map(|entry| entry.path()).filter(|path| path.is_file() || !path.exists());
        let start = files.len();
        files.extend(inside);
        if files.len() == start {
            return Err(Failure::usage(format!("{} holds no files", path.display())));
        }
        files[start..].sort();
    }
    Ok(files)
}
