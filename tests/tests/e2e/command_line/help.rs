//! `--help` of a project's own binary.

use foldbook_tests::foldbook_command;

fn help(words: &[&str]) -> String {
    let output = foldbook_command(env!("CARGO_BIN_EXE_marketplace")).args(words).arg("--help").output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_projects_help_has_headings_and_its_own_name_and_examples() {
    let all = help(&[]);
    assert!(all.contains("Usage: marketplace [COMMAND]") && all.contains("marketplace status --stack marketplace"));
    let (_, under_a_heading) = all.split_once("\nFix what is stuck:\n").unwrap();
    assert!(under_a_heading.starts_with("  parked "), "{all}");

    let (listing, _) = all.split_once("\nOptions").unwrap();
    let commands = Vec::from_iter(listing.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next()));
    assert!(commands.len() > 20, "{commands:?}");
    for text in commands.iter().map(|command| help(&[command])).chain([all.clone()]) {
        for foreign in
            ["  foldbook ", "Usage: foldbook", "account-42", "account-summary", "--stack bank", "--stack ledger"]
        {
            assert!(!text.contains(foreign), "{foreign} in {text}");
        }
    }
}
