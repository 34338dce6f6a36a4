//! `adopt`, `import` and `compare` on a pipe, which can be read only once.

use super::files::{fixture, gzip};
use crate::command_line::FOLDBOOK;
use foldbook_tests::foldbook_command;
use std::{
    fs,
    io::Write,
    path::Path,
    process::{Child, Stdio},
};

/// Starts a command in `folder`, which is also its place for temporary files, and writes to its standard input.
fn start(folder: &Path, line: &str, input: &[u8]) -> Child {
    let mut command = foldbook_command(FOLDBOOK);
    command.current_dir(folder).env("TMPDIR", folder).args(line.split(' '));
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(input).unwrap();
    child
}

#[track_caller]
fn piped(folder: &Path, line: &str, input: &[u8]) -> String {
    let output = start(folder, line, input).wait_with_output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{line}: {said}");
    said
}

#[test]
fn adopt_import_and_compare_read_a_gzipped_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    assert!(piped(folder, "adopt - --data-dir old", &gzip(&fixture("clean.csv"))).contains("Written: events 2"));
    piped(folder, "export all.jsonl --with-keys --data-dir old", b"");
    let export = gzip(&fs::read(folder.join("all.jsonl")).unwrap());
    assert!(piped(folder, "import /dev/stdin --data-dir new", &export).contains("Imported: commits 2"));
    piped(folder, "compare all.jsonl --record before.jsonl", b"");
    assert!(piped(folder, "compare - --against before.jsonl", &export).contains("are the same"));
}

#[test]
fn a_kill_leaves_nothing_of_what_was_piped() {
    let folder = tempfile::tempdir().unwrap();
    // This is more than a pipe holds, so the command has taken most of it when the write returns.
    let mut adopting = start(folder.path(), "adopt - --data-dir store", &fixture("clean.csv").repeat(4000));
    adopting.kill().unwrap();
    adopting.wait().unwrap();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
