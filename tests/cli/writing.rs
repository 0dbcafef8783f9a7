//! Writing files: whole or not at all, and leaving alone what is not ours to replace.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use gpu_topo::Snapshot;

use crate::support::*;

#[test]
fn a_file_is_replaced_whole_and_keeps_its_mode_and_links() {
    let rig = plain(1, "");
    fs::write(rig.path("old.json"), "old").unwrap();
    fs::set_permissions(rig.path("old.json"), Permissions::from_mode(0o600)).unwrap();
    symlink("old.json", rig.path("link.json")).unwrap();

    rig.bare("--from - snapshot -o link.json").fed("{", 2);
    assert_eq!(fs::read_to_string(rig.path("old.json")).unwrap(), "old");
    rig.sysfs("snapshot -o link.json").gives(0);
    Snapshot::load(rig.path("old.json")).unwrap();
    assert_eq!(fs::metadata(rig.path("old.json")).unwrap().permissions().mode() & 0o777, 0o600);
    rig.sysfs("snapshot -o no/folder.json").gives(2).warns("cannot write no/folder.json");
}

#[test]
fn a_dangling_link_is_written_through() {
    let rig = plain(1, "");
    symlink("new.json", rig.path("link.json")).unwrap();
    rig.sysfs("snapshot -o link.json").gives(0);
    assert!(rig.path("link.json").is_symlink());

    Snapshot::load(rig.path("new.json")).unwrap();
}

#[test]
fn a_read_only_file_is_refused() {
    let rig = plain(1, "");
    fs::write(rig.path("kept.json"), "kept").unwrap();
    fs::set_permissions(rig.path("kept.json"), Permissions::from_mode(0o444)).unwrap();
    rig.sysfs("snapshot -o kept.json").gives(2).warns("read-only");
    assert_eq!(fs::read_to_string(rig.path("kept.json")).unwrap(), "kept");
}

#[test]
fn a_file_keeps_its_owner() {
    let rig = plain(1, "");
    fs::write(rig.path("theirs.json"), "old").unwrap();
    if chown(rig.path("theirs.json"), Some(1234), Some(5678)).is_err() {
        return skip("only root can give a file away");
    }
    rig.sysfs("snapshot -o theirs.json").gives(0);
    let metadata = fs::metadata(rig.path("theirs.json")).unwrap();
    assert_eq!((metadata.uid(), metadata.gid(), metadata.len() > 3), (1234, 5678, true));
}

#[test]
fn saving_to_standard_output_keeps_a_log_and_moves_the_report() {
    let rig = plain(1, "");
    let run = rig.sysfs("check --save -").gives(0);
    Snapshot::from_json(&run.warns("no data transfer was tested").out).unwrap();
    assert!(!rig.path("-").exists());

    for name in ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"] {
        fs::write(rig.path("log"), "earlier\n").unwrap();
        let log = File::options().append(true).open(rig.path("log")).unwrap();
        assert!(rig.sysfs("check --save").arg(name).stdout(log).output().unwrap().status.success());
        assert!(fs::read_to_string(rig.path("log")).unwrap().starts_with("earlier\n{"), "{name}");
    }
}
