//! What is deployed is built with the release profile, which no other test uses.

use std::{fs, process::Command};

const REPOSITORY: &str = include_str!("../../../Cargo.toml");
const NEW_PROJECT: &str = include_str!("../../../shared/cli/src/scaffold/files/workspace.toml");

const ADDS_TWO_DEPOSITS: &str = r#"fn main() {
    let deposit = std::hint::black_box(i64::MAX);
    println!("{}", deposit + deposit);
}"#;

/// The profile and its overrides for packages, which end both manifests.
fn release_profile(manifest: &str) -> &str {
    &manifest[manifest.find("[profile.release").unwrap()..]
}

#[test]
fn a_new_project_has_the_release_profile_that_the_ledger_is_measured_with() {
    let with_the_ledgers_names = release_profile(NEW_PROJECT)
        .replace("@NAME@-command", "foldbook-command")
        .replace("@NAME@-domain", "foldbook-ledger");
    assert_eq!(with_the_ledgers_names, release_profile(REPOSITORY));
}

#[test]
fn arithmetic_does_not_wrap_in_a_release_build() {
    let package = "[package]\nname = 'sum'\nedition = '2024'\n[workspace]\n[[bin]]\nname = 'sum'\npath = 'sum.rs'";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("Cargo.toml"), format!("{package}\n{}", release_profile(REPOSITORY))).unwrap();
    fs::write(folder.path().join("sum.rs"), ADDS_TWO_DEPOSITS).unwrap();

    let mut cargo = Command::new(env!("CARGO"));
    let run = cargo.args(["run", "--release", "--offline", "--target-dir", "target"]).current_dir(&folder);
    let output = run.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("attempt to add with overflow"), "{output:?}");
}
