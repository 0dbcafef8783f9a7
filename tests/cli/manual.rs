//! Keeps the manual true. `UPDATE=1` rewrites what it shows.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

fn pages() -> Vec<std::path::PathBuf> {
    let docs = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|kind| kind == "md"))
        .chain([repository("README.md")])
        .collect()
}

/// In a `console` block, each `$` line is run and the lines after it are what it prints.
#[test]
fn every_shown_output_is_what_the_command_prints() {
    let path =
        format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
    for page in pages() {
        let (mut current, mut in_console) = (String::new(), false);
        for line in fs::read_to_string(&page).unwrap().lines() {
            in_console &= line != "```";
            if !in_console || line.starts_with("$ ") {
                current += &format!("{line}\n");
            }
            if let Some(command) = line.strip_prefix("$ ").filter(|_| in_console) {
                let mut shell = Command::new("sh");
                shell.env_clear().env("PATH", &path).args(["-c", &format!("({command}) 2>&1")]);
                current += &String::from_utf8(shell.output().unwrap().stdout).unwrap();
            }
            in_console |= line == "```console";
        }
        stand_in::assert_current(page, &current);
    }
}

#[test]
fn the_pictures_are_drawn_from_todays_dot() {
    for name in ["nvswitch", "cube-mesh"] {
        let dot = topo(&format!("graph --example {name}")).gives(0).out;
        stand_in::assert_current(repository(format!("docs/pictures/{name}.dot")), &dot);
    }
}

#[test]
fn every_flag_has_a_man_page_a_completion_and_a_place_in_the_manual() {
    let folder = tempfile::tempdir().unwrap();
    topo("man").arg(folder.path()).gives(0);
    let (manual, completions) = (
        fs::read_to_string(repository("docs/commands.md")).unwrap(),
        topo("completions bash").gives(0).out,
    );
    for command in ["", "check", "tree", "path", "graph", "pick", "compare", "snapshot", "diff"] {
        let name = format!("topo {command}").trim().replace(' ', "-");
        let man =
            fs::read_to_string(folder.path().join(format!("{name}.1"))).unwrap().replace('\\', "");
        let help = topo(&format!("{command} -h")).gives(0).out;
        let flags = help
            .split([' ', '\n'])
            .filter(|word| word.starts_with("--") && !word.ends_with([':', ',', '`']));
        for flag in flags {
            assert!(
                [&man, &manual, &completions].iter().all(|text| text.contains(flag)),
                "{flag} of {name}"
            );
        }
    }
}

/// The names of a value's fields, with bus ids as `*`.
fn fields(value: &Value, at: &str, found: &mut std::collections::BTreeSet<String>) {
    for (key, member) in value.as_object().into_iter().flatten() {
        let is_id = key.contains(':') || at.ends_with(".nodes");
        let at = format!("{at}.{}", if is_id { "*" } else { key });
        fields(member, &at, found);
        found.insert(at);
    }
    value.as_array().into_iter().flatten().for_each(|item| fields(item, &format!("{at}[]"), found));
}

/// The fields are promised: lines may be added to that file, and none may go.
#[test]
fn every_promised_json_field_is_there() {
    let rig = Rig::named("dual-gpu-board", "fault 0 1 ones way=kernel-read\ngpu 2 processes=1");
    fs::copy(repository("tests/fixtures/pastes/escapes.txt"), rig.path("paste.txt")).unwrap();
    let cases = [
        ("matrix", "--example nvswitch", 0),
        ("check", "check --sysroot root --driver --save a.json", 1),
        ("check", "check --from tests/fixtures/released/v1-concurrent.json", 0),
        ("path", "path --example nvswitch 0 4", 0),
        ("graph", "graph --example nvswitch", 0),
        ("graph", "graph --from a.json", 0),
        ("pick", "pick --example nvswitch 2", 0),
        ("compare", "compare --from a.json paste.txt", 1),
        ("diff", "diff --example nvswitch a.json", 1),
        ("fleet", "diff a.json a.json tests/fixtures/released/v1-faults.json paste.txt", 1),
    ];
    std::os::unix::fs::symlink(repository("tests"), rig.path("tests")).unwrap();
    let mut found = Default::default();
    for (name, arguments, status) in cases {
        fields(
            &rig.bare(&format!("{arguments} --format json")).gives(status).json(),
            name,
            &mut found,
        );
    }
    let list: String = found.iter().map(|field| format!("{field}\n")).collect();
    stand_in::assert_current(repository("tests/fixtures/released/json-fields.txt"), &list);
}
