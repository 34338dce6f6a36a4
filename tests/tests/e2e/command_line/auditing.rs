//! `events`, `verify`, `export` and `import` as a user runs them.

use foldbook_tests::{Server, column, eventually, foldbook_command, published_in};
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use super::FOLDBOOK;

fn command(folder: &Path, line: &str) -> Command {
    let mut command = foldbook_command(FOLDBOOK);
    command.current_dir(folder).args(line.split(' '));
    command
}

#[track_caller]
fn succeeds(folder: &Path, line: &str) -> String {
    let output = command(folder, line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn fails(folder: &Path, line: &str, cause: &str) {
    let output = command(folder, line).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!output.status.success() && said.contains(cause), "{line}: {said}");
}

#[track_caller]
fn values(folder: &Path, line: &str) -> Vec<Value> {
    succeeds(folder, &format!("{line} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn events_are_filtered_and_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, server) = (folder.path(), Server::dev(FOLDBOOK, &folder.path().join(".foldbook"), &[]));
    let holder = json!({"name": "Ada Lovelace", "email": "ada@example.com"});
    server.api.post("/accounts/a/open", json!({"currency": "USD", "holder": holder})).await.ok();
    let hostile = server.api.with("X-Correlation-Id", "=1+1");
    hostile.post("/accounts/a/deposit", json!({"amount": 5, "reference": "x\u{202e}\",=2"})).await.ok();
    server.api.caller("bob", "openid").open_account("b", 0).await;

    let all = values(folder, "events --stream account-a");
    assert_eq!(all[0]["data"]["holder"], json!({"withheld": true}));
    assert_eq!(all[1]["data"]["reference"], "x\u{202e}\",=2");
    assert_eq!(values(folder, "events --type AccountOpened").len(), 2);
    let bob = values(folder, "events --stream account-b").remove(0);
    assert_eq!(values(folder, &format!("events --actor {}", bob["actor"].as_str().unwrap())), [bob]);
    let time = all[1]["time"].as_str().unwrap();
    assert_eq!(values(folder, &format!("events --type Deposited --since {time} --until {time}")), all[1..]);
    assert!(values(folder, "events --until 2001-01-01T00:00:00Z").is_empty());
    assert!(values(folder, "events --since 2999-01-01T00:00:00Z").is_empty());

    assert!(succeeds(folder, "events --csv").contains(r#","'=1+1","#));
    for line in ["events", "events --csv", "events --json"] {
        let shown = succeeds(folder, line);
        assert!(shown.contains("202e") && !shown.contains('\u{202e}') && !shown.contains("Lovelace"), "{shown}");
    }
    fails(folder, "events --type Deposit", "there is no event type");
    fails(folder, "events --stream account-c", "there is no stream account-c");
    fails(folder, "events --since 2026-03-01", "with a zone");
    fails(folder, "events --since 2026-03-01T10:15:60Z", "second 60");
    fails(folder, "events --actor bob", "an actor is jwt:SUBJECT");
    assert_eq!(values(folder, "events --since 0001-01-01T00:00:00Z").len(), 3);
}

#[tokio::test]
async fn a_story_is_printed_as_a_tree() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, server) = (folder.path(), Server::dev(FOLDBOOK, &folder.path().join(".foldbook"), &[]));
    server.api.open_account("a", 50).await;
    server.api.open_account("b", 0).await;
    server.api.post("/transfers/t1/request", json!({"from": "a", "to": "b", "amount": 20})).await.ok();
    eventually("the transfer", async || server.api.get("/transfers/t1").await.ok()["state"]["status"] == "completed")
        .await;

    let story = succeeds(folder, "story transfer-t1");
    let depth_of = |text: &str| story.lines().find_map(|line| line.find(text)).unwrap_or_else(|| panic!("{story}"));
    let depths = ["transfer-t1 v1 ", "account-a v3 TransferDebited", "account-b v2 TransferCredited"].map(depth_of);
    assert!(depths[0] == 0 && depths.is_sorted_by(|cause, effect| cause < effect), "{story}");

    server.api.post("/transfers/t3/request", json!({"from": "a", "to": "nobody", "amount": 1})).await.ok();
    eventually("the refusal's code", async || succeeds(folder, "story transfer-t3").contains(r#"$Refused {"code":"#))
        .await;
    let deposit = json!({"path": "/accounts/b/deposit", "body": {"amount": 1}});
    server.api.post("/batch", json!({"commands": vec![deposit; 3]})).await.ok();
    let story = succeeds(folder, "story account-b");
    assert!(story.contains("account-b v3-5 Deposited,") && story.contains("(3 times)"), "{story}");
    fails(folder, "story transfer-t2", "there is no stream transfer-t2");
}

#[tokio::test]
async fn no_cell_of_the_csv_is_a_formula_whatever_separates_cells() {
    const REFERENCE: &str = r#"a;=1+1;b,+1|-1+1 @A1:=1;"=1;\=1; =1"#;
    let folder = tempfile::tempdir().unwrap();
    let server = Server::dev(FOLDBOOK, &folder.path().join(".foldbook"), &["--tenant-claim", "org"]);
    let claims = json!({"sub": "a;=1+1;b", "org": "a|-A1"}).to_string();
    let api = server.api.with("X-Dev-Claims", &claims).with("X-Dev-Scopes", "ledger/staff");
    api.open_account("a", 0).await;
    let deposit = json!({"amount": 5, "reference": REFERENCE});
    api.with("X-Correlation-Id", "c;@A1|+1").post("/accounts/a/deposit", deposit).await.ok();

    let csv = succeeds(folder.path(), "events --csv");
    for separator in [',', ';', '\t', '|', ' ', ':'] {
        let cells = csv.split(['\n', separator]).map(|cell| cell.trim_start_matches(['"', ' ']));
        let formulas = Vec::from_iter(cells.filter(|cell| cell.starts_with(['=', '+', '-', '@'])));
        assert!(formulas.is_empty(), "with {separator:?}: {formulas:?}");
    }
    let quoted_data = &csv[csv.rfind('{').unwrap()..=csv.rfind('}').unwrap()];
    let data: Value = serde_json::from_str(&quoted_data.replace(r#""""#, r#"""#)).unwrap();
    assert_eq!(data["reference"], REFERENCE);
}

struct Following(Child);

impl Drop for Following {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test]
async fn following_gives_history_and_then_each_new_event_once() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::dev(FOLDBOOK, &folder.path().join(".foldbook"), &[]);
    for (id, line) in [("a", "events --follow --json"), ("b", "events --follow --json --stream account-b")] {
        server.api.open_account(id, 0).await;
        let mut following = Following(command(folder.path(), line).stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(following.0.stdout.take().unwrap()).lines();
        for version in 1..=3 {
            let event: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
            assert_eq!((&event["stream"], &event["version"]), (&json!(format!("account-{id}")), &json!(version)));
            server.api.deposit(id, 1).await.ok();
        }
    }
}

#[tokio::test]
async fn a_copy_serves_the_same_answers_and_an_older_one_fails_a_newer_digest() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, source) = (folder.path(), folder.path().join(".foldbook"));
    let server = Server::dev(FOLDBOOK, &source, &[]);
    let holder = json!({"name": "Ada", "email": "ada@example.com"});
    server.api.post("/accounts/a/open", json!({"currency": "USD", "holder": holder})).await.ok();
    server.api.deposit("a", 5).await.ok();
    let is_recorded = async || succeeds(folder, "export").contains(r#"outbox\":[2,"#);
    eventually("the outbox has recorded the deposit as sent", is_recorded).await;
    let before = server.api.get("/accounts/a").await.ok();
    assert_eq!(column(&values(folder, "export all.jsonl --with-keys"), "/commits"), [2]);
    fails(folder, "export all.jsonl", "never overwritten");
    server.api.deposit("a", 6).await.ok();
    succeeds(folder, "verify --write-digest heads.jsonl");
    assert_eq!(column(&values(folder, "verify --against heads.jsonl"), "/digest_heads"), [1]);

    succeeds(folder, "export keyless.jsonl");
    fails(folder, "import keyless.jsonl --data-dir keyless", "export again with --with-keys");
    let warned = command(folder, "import keyless.jsonl --data-dir keyless --allow-missing-keys").output().unwrap();
    assert!(String::from_utf8_lossy(&warned.stderr).contains("will fail with 500"), "{warned:?}");

    let copy = folder.join("copy");
    fs::create_dir(&copy).unwrap();
    fs::copy(source.join("master.key"), copy.join("master.key")).unwrap();
    fails(folder, "import heads.jsonl --data-dir copy", "line 1");
    assert_eq!(column(&values(folder, "import all.jsonl --data-dir copy"), "/commits"), [2]);
    succeeds(folder, "verify --data-dir copy");
    fails(folder, "verify --data-dir copy --against heads.jsonl --write-digest new.jsonl", "account-a version 3");
    assert!(!folder.join("new.jsonl").exists());
    fails(folder, "verify --stream account-b", "there is no stream");

    let copied = Server::dev(FOLDBOOK, &copy, &["--no-relay"]);
    assert_eq!(copied.api.get("/accounts/a").await.ok(), before);
    assert_eq!(copied.api.get("/views/account-summary/a").await.ok()["data"]["balance"], 5);
    assert!(published_in(&copy).is_empty());
}
