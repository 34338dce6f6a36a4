//! `status`, `parked`, `inbox`, `outbox` and `reconcile` as an operator runs them.

use foldbook::operate::{BuildAdmin, InboxAdmin};
use foldbook_core::{Recorded, Saga, Steps, Timestamp};
use foldbook_tests::{Server, column, eventually, foldbook_command, published_in, write_old_account};
use ledger::{
    account::{Account, AccountEvent},
    transfer::{Transfer, TransferStep},
};
use serde_json::{Value, json};
use std::{fs, path::Path, time::Duration};

use super::FOLDBOOK;

/// Checks the exit code, and gives standard output and standard error.
#[track_caller]
pub fn run(folder: &Path, line: &str, code: i32) -> (String, String) {
    let output = foldbook_command(FOLDBOOK).args(line.split(' ')).arg("--data-dir").arg(folder).output().unwrap();
    let said = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert_eq!(output.status.code(), Some(code), "{line}: {said:?}");
    said
}

#[track_caller]
pub(super) fn value(folder: &Path, line: &str, code: i32) -> Value {
    serde_json::from_str(&run(folder, &format!("{line} --json"), code).0).unwrap()
}

#[tokio::test]
async fn an_operator_sees_and_dismisses_a_refused_step() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let target = foldbook_cli::Target { data_dir: Some(folder.into()), ..Default::default() };
    let connection = target.open_or_create(ledger::app().saga::<StartsEarly>()).await.unwrap();
    let api = foldbook_cli::dev::router(connection.store.clone(), Vec::new());
    let open = axum::http::Request::post("/accounts/1/open").body(r#"{"currency": "USD"}"#.to_owned()).unwrap();
    assert_eq!(tower::ServiceExt::oneshot(api, open).await.unwrap().status(), 200);
    BuildAdmin::of(&connection.store).start_reconcile(Default::default()).await.unwrap();
    foldbook::lambda::handlers::tick(&connection.store, foldbook_tests::deadline()).await.unwrap();
    drop(connection);

    let shown = run(folder, "status --check", 1).0;
    assert!(shown.contains("Refused steps   1") && shown.contains("saga:starts-early/start"), "{shown}");
    let id = value(folder, "refused list", 0)["items"][0]["id"].as_str().unwrap().to_uppercase();
    assert_eq!(
        value(folder, &format!("refused dismiss {id} --reason harmless --by sam"), 0)[0]["dismissed"]["by"],
        "sam"
    );
    assert!(run(folder, "refused list", 0).0.starts_with("No refused step"));
}

#[tokio::test]
async fn a_check_covers_more_than_1000_streams_and_a_type_is_dismissed_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let target = foldbook_cli::Target { data_dir: Some(folder.into()), ..Default::default() };
    let connection = target.open_or_create(ledger::app()).await.unwrap();
    for id in 0..1001 {
        let open = serde_json::from_value(json!({"Open": {"currency": "USD"}})).unwrap();
        let request = foldbook::Request::by(foldbook_core::Caller::local());
        connection.store.execute::<Account>(&id.to_string(), open, request).await.unwrap();
    }
    for id in ["1", "2"] {
        let message = json!({"specversion": "1.0", "source": "s", "id": id, "type": "noise"});
        InboxAdmin::of(&connection.store).receive(&message.to_string()).await.unwrap();
    }
    drop(connection);

    let status = value(folder, "status --check", 1);
    assert_eq!((&status["streams"], &status["attention"][0]["kind"]), (&json!(1001), &json!("unknown-type")));
    assert_eq!(
        column(value(folder, "inbox dismiss --type noise --reason noise --by sam", 0).as_array().unwrap(), "/id"),
        ["1", "2"]
    );
    assert!(run(folder, "status --check --streams 5", 1).1.contains("only 5 streams were checked"));
}

/// Runs each command that `status` prints, in a shell and as it is printed.
fn run_the_fixes(folder: &Path) -> usize {
    let shown = run(folder, "status --check", 1).0;
    let fixes = Vec::from_iter(shown.lines().filter_map(|line| line.trim().strip_prefix("fix: ")));
    for fix in &fixes {
        let programs = Path::new(FOLDBOOK).parent().unwrap();
        let done =
            foldbook_command("/bin/sh").args(["-c", fix]).env("PATH", programs).env("USER", "sam").output().unwrap();
        assert!(done.status.success(), "{fix}: {done:?}");
    }
    fixes.len()
}

#[tokio::test]
async fn the_commands_that_status_prints_fix_a_parked_consumer_a_task_and_a_message_with_any_id() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let server = Server::dev(FOLDBOOK, folder, &[]);
    let data = json!({"account": "late", "amount": 5, "currency": "USD"});
    let id = "--all 'x' $(exit 1); ก";
    let payment = json!({"specversion": "1.0", "source": "psp", "id": id, "type": "payment.received.v1", "data": data});
    assert_eq!(server.api.post("/dev/inbox", payment).await.ok()["status"], "pending");
    server.api.post("/dev/clock", json!({"advance_seconds": 3600})).await.ok();
    server.api.open_account("late", 1).await;
    eventually("it is published", async || !published_in(folder).is_empty()).await;
    // The local topic is a file, so a folder in its place takes it down.
    let topic = folder.join("published.jsonl");
    fs::remove_file(&topic).unwrap();
    fs::create_dir(&topic).unwrap();
    server.api.deposit("late", 1).await.ok();
    for key in ["kept", "given-up"] {
        let asked = server
            .api
            .with("Idempotency-Key", key)
            .post("/integration-events/resend", json!({"stream": "account-late"}))
            .await;
        assert_eq!(asked.status, 202);
    }
    eventually("all four need attention", async || {
        value(folder, "status", 0)["attention"].as_array().unwrap().len() == 4
    })
    .await;
    drop(server);

    let task = value(folder, "tasks list", 0)["items"][0]["id"].as_str().unwrap().to_owned();
    assert!(run(folder, &format!("tasks retry {task}"), 1).1.contains("still fails"));
    assert!(run(folder, "tasks retry 00ff", 1).1.contains("there is no task"));
    assert_eq!(value(folder, &format!("tasks dismiss {task} --reason twice --by sam"), 0)["dismissed"]["by"], "sam");
    fs::remove_dir(&topic).unwrap();
    assert_eq!(run_the_fixes(folder), 3);
    run(folder, "status --check", 0);
    assert!(run(folder, "tasks list", 0).0.starts_with("No task"));
    let published = published_in(folder).len();
    run(folder, &format!("tasks retry {task}"), 0);
    assert!(published_in(folder).len() > published, "a dismissed task can be retried");
}

struct StartsEarly;

impl Saga for StartsEarly {
    type Source = Account;
    const NAME: &str = "starts-early";

    fn react(_: &Recorded<AccountEvent>, _: &Account, steps: &mut Steps) {
        steps.send_internal::<Transfer>("start", "never-requested", TransferStep::Start);
    }
}

#[tokio::test]
async fn an_operator_reconciles_skips_retries_and_resends() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, server) = (folder.path(), Server::dev(FOLDBOOK, folder.path(), &["--no-relay"]));
    server.api.open_account("1", 100).await;
    server.api.withdraw("1", 30).await.ok();
    drop(server);
    assert_eq!(value(folder, "status", 0)["outbox"]["events"], 3);
    assert_eq!(value(folder, "reconcile --check", 1)["complete"], false);
    assert_eq!(value(folder, "reconcile --check --through 2020-01-01T00:00:00Z", 0)["complete"], true);
    assert!(run(folder, "reconcile --check --through 2020-01-01", 2).1.contains("with a zone"));

    // The local topic is a file, so a folder in its place takes it down.
    let topic = folder.join("published.jsonl");
    let _ = fs::remove_file(&topic);
    fs::create_dir(&topic).unwrap();
    assert!(run(folder, "reconcile", 1).1.contains("1 consumers behind"));
    assert!(run(folder, "status --check", 1).0.contains("needs attention"));
    assert_eq!(value(folder, "parked list", 0)["items"][0]["consumer"], "outbox");
    assert!(run(folder, "parked retry --all", 1).1.contains("stay parked"));
    assert!(run(folder, "parked skip account-1 account-summary@1 2 --by ann --reason x", 1).1.contains("cannot skip"));
    run(folder, "parked skip account-1 outbox 2 --by ann --reason phoned", 0);
    assert_eq!(value(folder, "parked skips account-1", 0)["items"][0]["reason"], "phoned");
    assert_eq!(value(folder, "outbox list --unsent", 0)["items"][0]["event"]["data"]["amount"], -30);

    fs::remove_dir(&topic).unwrap();
    run(folder, "parked retry account-1", 0);
    run(folder, "status --check", 0);
    assert_eq!(value(folder, "outbox list --limit 1", 0)["more"], true);
    run(folder, "outbox resend", 2);
    assert_eq!(value(folder, "outbox resend --stream account-1", 0)["messages"], 2);
    assert_eq!(column(&published_in(folder), "/data/amount"), [-30, 100, -30]);
}

#[tokio::test]
async fn a_slow_reconcile_holds_up_no_timer_and_can_be_cancelled() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_old_account(folder, "a", 4).await;
    let server = Server::dev(FOLDBOOK, folder, &[]);
    server.api.open_account("b", 0).await;
    eventually("the start's own reconcile ends", async || value(folder, "status", 0)["reconciles"] == 0).await;
    // At one commit a second, these outlast the test.
    for batch in 0..8 {
        let open = |id| json!({"path": format!("/accounts/{batch}.{id}/open"), "body": {"currency": "USD"}});
        server.api.post("/batch", json!({"commands": (0..50).map(open).collect::<Vec<_>>()})).await.ok();
    }
    let mut slow =
        foldbook_command(FOLDBOOK).args(["reconcile", "--rate", "1", "--data-dir"]).arg(folder).spawn().unwrap();
    eventually("the reconcile starts", async || value(folder, "status --streams 1", 0)["reconciles"] == 1).await;
    slow.kill().and_then(|()| slow.wait()).unwrap();

    let now: Timestamp = server.api.deposit("a", 1).await.ok()["events"][0]["time"].as_str().unwrap().parse().unwrap();
    let execute_at = now + Duration::from_secs(3);
    server
        .api
        .post("/transfers/t/request", json!({"from": "a", "to": "b", "amount": 4, "execute_at": execute_at}))
        .await
        .ok();
    eventually("the timer fires", async || server.api.account("b").await.1 == 4).await;
    assert_eq!(value(folder, "reconcile --cancel", 0)["cancelled"], 1);
    assert_eq!(value(folder, "status --streams 1", 0)["reconciles"], 0);
}

#[tokio::test]
async fn an_operator_retries_and_dismisses_messages_whose_text_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, server) = (folder.path(), Server::dev(FOLDBOOK, folder.path(), &["--no-relay"]));
    let data = json!({"account": "1", "amount": 5, "currency": "USD"});
    let payment =
        json!({"specversion": "1.0", "source": "/pay", "id": "p", "type": "payment.received.v1", "data": data});
    server.api.post("/dev/inbox", payment).await.ok();
    assert!(run(folder, "inbox retry /pay p", 1).1.contains("not been opened"));
    server.api.open_account("1", 0).await;
    assert_eq!(value(folder, "inbox retry /pay p", 0)["status"], "handled");
    assert_eq!(server.api.account("1").await.1, 5);
    assert!(run(folder, "inbox show /pay q", 1).1.contains("no message"));

    let body = "a\u{1b}[2J\u{9b}\u{202e}b";
    server.api.send("POST", "/dev/inbox", body).await.unwrap().ok();
    let id = value(folder, "inbox list", 0)["items"][0]["id"].as_str().unwrap().to_owned();
    let show = format!("inbox show unreadable {id}");
    assert_eq!(value(folder, &show, 0)["body"], body);
    assert!(run(folder, &show, 0).0.is_ascii() && run(folder, &format!("{show} --json"), 0).0.is_ascii());
    run(folder, &format!("inbox dismiss unreadable {id} --by ann --reason noise"), 0);
    assert_eq!(value(folder, "inbox list", 0)["items"], json!([]));
    assert_eq!(value(folder, "inbox list --status dismissed", 0)["items"][0]["dismissed"]["by"], "ann");
}
