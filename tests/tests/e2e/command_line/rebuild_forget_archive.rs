//! `foldbook rebuild`, `forget` and `archive` as processes, on a data folder.

use foldbook_tests::{Server, assert_views_match_history, eventually, foldbook_command};
use serde_json::{Value, json};
use std::path::Path;

use super::FOLDBOOK;

/// Runs a command with `--json`, and gives its result or its complaint.
fn run(folder: &Path, arguments: &str) -> Result<Value, String> {
    let output =
        foldbook_command(FOLDBOOK).args(arguments.split(' ')).args(["--json", "--data-dir"]).arg(folder).output();
    let output = output.unwrap();
    match output.status.success() {
        true => Ok(serde_json::from_slice(&output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

async fn ledger(folder: &Path) -> Server {
    let server = Server::dev(FOLDBOOK, folder, &[]);
    let holder = json!({"currency": "USD", "holder": {"name": "Ada", "email": "ada@example.org"}});
    server.api.post("/accounts/a/open", holder).await.ok();
    server.api.deposit("a", 5).await.ok();
    for view in ["account-summary", "monthly-statement", "overdrawn-accounts"] {
        let path = format!("/views/{view}?prefix=a&min_version=2");
        eventually("the view has caught up", async || server.api.get(&path).await.status != 503).await;
    }
    server
}

#[tokio::test]
async fn rebuild_holds_switches_goes_back_and_cleans_up_beside_a_running_stack() {
    let folder = tempfile::tempdir().unwrap();
    let server = ledger(folder.path()).await;
    let rebuild = |flags: &str| run(folder.path(), format!("rebuild account-summary {flags}").trim());
    for (flags, status, generation) in [
        ("--hold --segments 3", "held", 2),
        ("--hold", "held", 2),
        ("--switch", "serving", 2),
        ("--back", "serving", 1),
        ("--hold", "held", 3),
        ("--discard", "discarded", 3),
        ("--rate 1000", "serving", 4),
    ] {
        assert_eq!(rebuild(flags), Ok(json!({"view": "account-summary", "status": status, "generation": generation})));
    }
    assert_eq!(rebuild("--back").unwrap()["generation"], 1);
    assert!(rebuild("--back").unwrap_err().contains("already gone back"));
    assert_eq!(rebuild("--remove-old").unwrap()["generations"], json!([2, 3, 4]));
    assert_eq!(rebuild("--stream account-a").unwrap()["corrected"], 0);
    assert_views_match_history(&server.api, &["a"]).await;

    assert!(rebuild("--switch").unwrap_err().contains("no generation waiting"));
    assert!(rebuild("--switch --back").unwrap_err().contains("cannot be used with"));
    let unknown = run(folder.path(), "rebuild \u{1b}[2J").unwrap_err();
    assert!(unknown.contains("there is no view") && !unknown.contains('\u{1b}'), "{unknown}");
}

#[tokio::test]
async fn forget_is_recorded_and_a_running_stack_sees_it_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let server = ledger(folder.path()).await;
    let first = run(folder.path(), "forget account-a --by dana").unwrap();
    assert_eq!(first["forgotten"]["by"], "system:cli:dana");
    assert_eq!(server.api.get("/accounts/a").await.ok()["state"]["holder"], json!({"forgotten": true}));
    assert_eq!(run(folder.path(), "forget account-a --by other"), Ok(first));
    assert!(run(folder.path(), "forget account-typo").unwrap_err().contains("there is no subject"));
}

/// The binary has the real clock, so the old commits are written by a store whose clock is set back.
#[tokio::test]
async fn archive_moves_old_commits_and_a_rebuild_that_cannot_read_them_fails() {
    let folder = tempfile::tempdir().unwrap();
    foldbook_tests::write_old_account(folder.path(), "a", 3).await;
    let elsewhere = run(folder.path(), "archive --older-than-days 1 --dynamodb-endpoint http://127.0.0.1:1");
    assert!(elsewhere.unwrap_err().contains("name its folder"));
    assert!(run(folder.path(), "archive --older-than-days 0").unwrap_err().contains("--older-than-days"));
    assert!(run(folder.path(), "archive --older-than-days 1 --stream account-x").unwrap_err().contains("no stream"));
    assert_eq!(
        run(folder.path(), "archive --older-than-days 1"),
        Ok(json!({"commits": 3, "streams": 1, "failed": []}))
    );
    assert_eq!(run(folder.path(), "rebuild account-summary").unwrap()["status"], "serving");

    std::fs::remove_dir_all(folder.path().join("s3")).unwrap();
    let complaint = run(folder.path(), "rebuild account-summary").unwrap_err();
    assert!(complaint.contains("the projection failed") && complaint.contains("is missing"), "{complaint}");
}

#[tokio::test]
async fn another_apps_store_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let target = foldbook_cli::Target { data_dir: Some(folder.path().into()), ..Default::default() };
    let counter = target.open_or_create(counter::app()).await.unwrap();
    foldbook::lambda::handlers::tick(&counter.store, foldbook_tests::deadline()).await.unwrap();
    drop(counter);
    assert!(run(folder.path(), "forget counter-1").unwrap_err().contains("of the app \"counter\""));
}
