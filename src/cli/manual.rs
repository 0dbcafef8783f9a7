//! The commands that describe topo itself.

use std::fs;
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::args::Cli;
use super::output;
use super::status::{Result, Status};
use crate::Error;
use crate::render::pages::{Page, Tone};
use crate::snapshot::Snapshot;
use crate::util::files;

pub(super) fn examples() -> Result {
    let mut rows = Vec::new();
    for (name, summary) in Snapshot::examples() {
        let origin = if Snapshot::example(name)?.modelled { "modelled" } else { "captured" };
        rows.push(vec![Tone::Strong.of(name), origin.into(), summary.into()]);
    }
    let mut page = Page::default();
    page.list(&["Name", "Origin", "Machine"], rows).gap();
    page.text(
        "To use an example instead of this machine, add `--example NAME` to a command: `topo \
        check --example seven-gpu-acs`.",
    );
    output::print(output::terminal().lay_out(&page))?;
    Ok(Status::Fine)
}

pub(super) fn completions(shell: Shell) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "topo", &mut script);
    output::print(script)?;
    Ok(Status::Fine)
}

pub(super) fn man(folder: &Path) -> Result {
    let failed = |source| Error::Write { path: folder.into(), source };
    fs::create_dir_all(folder).map_err(failed)?;
    let mut topo = Cli::command().disable_help_subcommand(true);
    topo.build();
    for command in topo.get_subcommands().chain([&topo]) {
        let man = Man::new(command.clone()).source(concat!("topo ", env!("CARGO_PKG_VERSION")));
        let mut page = Vec::new();
        man.render(&mut page).map_err(failed)?;
        files::write(&folder.join(man.get_filename()), &page)?;
    }
    Ok(Status::Fine)
}
