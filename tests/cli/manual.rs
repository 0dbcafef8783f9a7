//! Keeps the manual true. `UPDATE=1` rewrites what it shows.

use std::fs;
use std::process::Command;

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
            if in_console && let Some(command) = line.strip_prefix("$ ") {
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
    let commands = "check tree path graph pick nccl compare snapshot diff".split(' ');
    for command in commands.chain([""]) {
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

/// The commands of an `sh` block need a machine or files, so only their arguments are tried here.
#[test]
fn every_shown_command_line_is_accepted() {
    let mut commands = Vec::new();
    for page in pages().iter().map(|page| fs::read_to_string(page).unwrap()) {
        let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for (_, rest) in blocks.flat_map(str::lines).filter_map(|line| line.split_once("topo ")) {
            commands.push(rest.split([')', '\'', '#']).next().unwrap().to_owned());
        }
    }
    assert!(commands.len() > 15, "{commands:?}");
    for arguments in commands {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("\"$0\" {arguments} --help")]).arg(binary());
        shell.envs([("gpus", "4"), ("LOCAL_RANK", "0"), ("DIR", "fleet")]).gives(0);
    }
}

/// The table of findings is what `topo explain` lists, and each code has its page.
#[test]
fn every_check_that_a_known_error_advises_is_accepted() {
    let table = fs::read_to_string(repository("data/messages.tsv")).unwrap();
    let commands = table.split('`').filter_map(|quoted| quoted.strip_prefix("topo check"));
    let flags = std::collections::BTreeSet::from_iter(commands);
    assert!(flags.iter().any(|flags| flags.contains("--cluster")));
    for flags in flags {
        topo(&format!("check{flags} --help")).gives(0);
    }
}

#[test]
fn the_table_of_findings_is_made_from_the_rules() {
    let table = topo("explain --format markdown").gives(0).out;
    let path = repository("docs/findings.md");
    let page = fs::read_to_string(&path).unwrap();
    let (before, rest) = page.split_at(page.find("| **Code").unwrap());
    let after = &rest[rest.find("\n\n").unwrap()..];
    stand_in::assert_current(path, &[before, table.trim_end(), after].concat());

    let list = topo("explain").env("COLUMNS", "200").gives(0).out;
    for code in list.lines().skip(1).filter_map(|row| row.split_whitespace().next()) {
        let text = topo(&format!("explain {code}")).gives(0).out;
        assert!(text.starts_with(code) && text.contains("Without root\n"), "{text}");
    }
    assert!(topo("explain acs-redirec").gives(2).err.contains("acs-redirect"));
}
