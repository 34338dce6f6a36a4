//! `foldbook doctor` on a local stack, and what its probe must never touch. tests/deploy has it on a deployed one.

use crate::{command_line::FOLDBOOK, command_line::operating::run};
use foldbook::{
    audit::{Attempt, Health, ProbeRequest, Probes, Run, Verifier, Way},
    copy::Copier,
    lambda::handlers,
    operate::{BuildAdmin, Rebuild},
};
use foldbook_tests::{Fault, Server, Stack, assert_views_match_history, column, deadline, published_in};
use serde_json::{Value, json};
use std::{io::Cursor, time::Duration};

fn failed(report: &str) -> Vec<Value> {
    let findings = report.parse::<Value>().unwrap()["findings"].as_array().unwrap().clone();
    findings.into_iter().filter(|finding| !finding["fault"].is_null()).collect()
}

#[tokio::test]
async fn a_running_local_stack_passes_and_its_subscribers_get_one_message() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::dev(FOLDBOOK, folder.path(), &[]);
    let shown = run(folder.path(), "doctor", 0).0;
    for check in ["stream", "append", "conflict", "relay", "view", "topic", "queue", "key", "bucket", "cleanup"] {
        assert!(
            shown.lines().any(|line| line.starts_with(&format!("ok       {check} ")) && line.contains(" ms ")),
            "{shown}"
        );
    }
    assert_eq!(column(&published_in(folder.path()), "/type"), ["foldbook.probe"]);
    let report: Value = run(folder.path(), "doctor --skip TOPIC,append --json", 0).0.parse().unwrap();
    assert_eq!(column(report["skipped"].as_array().unwrap(), "/check"), ["topic", "append", "relay", "conflict"]);
    assert_eq!(published_in(folder.path()).len(), 1);
    assert_eq!(server.api.items("/feed").await, [""; 0]);

    drop(server);
    assert!(run(folder.path(), "doctor", 0).0.contains("`foldbook dev` is not running"));
}

#[tokio::test]
async fn a_relay_that_does_not_run_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let _server = Server::dev(FOLDBOOK, folder.path(), &["--no-relay"]);
    let mut faults = failed(&run(folder.path(), "doctor --wait 1 --json", 1).0);
    faults.sort_by_key(|fault| fault["check"].to_string());
    assert_eq!(column(&faults, "/check"), ["queue", "relay"]);
    assert!(faults[1]["fault"]["mend"].as_str().unwrap().contains("--no-relay"));
}

#[tokio::test]
async fn a_tenant_claim_that_users_can_write_fails() {
    let folder = tempfile::tempdir().unwrap();
    let _server = Server::dev(FOLDBOOK, folder.path(), &["--tenant-claim", "custom:tenant"]);
    let faults = failed(&run(folder.path(), "doctor --json", 1).0);
    assert_eq!(column(&faults, "/check"), ["claim"]);
    assert!(faults[0]["fault"]["cause"].as_str().unwrap().starts_with("custom:tenant is a custom attribute"));
}

async fn probe(stack: &Stack, run: Run, attempts: &[Attempt]) {
    let request = ProbeRequest { run, attempts: attempts.to_vec(), wrapped_key: None };
    for outcome in handlers::probe(&stack.store, request, deadline()).await.outcomes {
        assert_eq!(outcome.error, None, "{:?}", outcome.attempt);
    }
}

/// More than a page of a Scan, so that some page ends at one.
const KILLED_RUNS: usize = 210;

#[tokio::test]
async fn what_killed_runs_leave_shows_nowhere_and_a_later_run_removes_it() {
    let stack = Stack::ledger().await;
    stack.api.open_account("a", 5).await;
    Probes::of(&stack.store).listen_for_probe(Probes::of(&stack.store).new_probe()).await.unwrap();
    for _ in 0..KILLED_RUNS {
        probe(&stack, Probes::of(&stack.store).new_probe(), &[Attempt::Append]).await;
        stack.clock.advance(Duration::from_secs(1));
    }
    probe(&stack, Probes::of(&stack.store).new_probe(), &[Attempt::WriteView, Attempt::WriteBucket, Attempt::MakeKey])
        .await;
    stack.api.open_account("z", 7).await;
    BuildAdmin::of(&stack.store).start_rebuild("account-summary", Rebuild::default()).await.unwrap();
    stack.settle().await;

    assert_views_match_history(&stack.api, &["a", "z"]).await;
    assert_eq!(stack.api.items("/feed").await.len(), 4);
    let verified = Verifier::of(&stack.store).verify(None, std::io::sink()).await.unwrap();
    assert_eq!((verified.commits, verified.problem_count), (4, 0));
    assert!(Health::of(&stack.store).status(usize::MAX).await.unwrap().healthy.unwrap());
    let mut export = Vec::new();
    Copier::of(&stack.store).export(true, &mut export).await.unwrap();
    assert!(!String::from_utf8_lossy(&export).contains("probe"));

    let empty = Stack::ledger().await;
    probe(&empty, Probes::of(&empty.store).new_probe(), &[Attempt::Append, Attempt::WriteView]).await;
    Copier::of(&empty.store).import(Cursor::new(export)).await.unwrap();

    stack.clock.advance(Duration::from_secs(15 * 60));
    let later = Probes::of(&stack.store).new_probe();
    probe(&stack, later, &[Attempt::Append, Attempt::Delete]).await;
    Probes::of(&stack.store).end_probe(later).await.unwrap();
    assert_eq!(stack.scan("events").await.len(), 4);
    assert!(!format!("{:?}", [stack.scan("state").await, stack.scan("keys").await]).contains("probe"));
}

#[tokio::test]
async fn only_a_run_that_listens_is_told_of_an_arrival() {
    let stack = Stack::new(ledger::app).await;
    let run = Probes::of(&stack.store).new_probe();
    let send = async |attempts: &[Attempt]| {
        probe(&stack, run, attempts).await;
        stack.relay().await;
        stack.work().await;
        Vec::from_iter(Probes::of(&stack.store).probe_arrivals(run).await.unwrap().into_keys())
    };
    assert_eq!(send(&[Attempt::CallWorker]).await, []);
    Probes::of(&stack.store).listen_for_probe(run).await.unwrap();
    assert_eq!(send(&[Attempt::Append, Attempt::Conflict, Attempt::CallWorker]).await, [Way::Stream, Way::WorkQueue]);
}

#[tokio::test]
async fn an_append_whose_reply_is_lost_is_no_fault() {
    let stack = Stack::ledger().await;
    stack.faults.once(Fault::LostReply, |call| call.is("PutItem", "events"));
    probe(&stack, Probes::of(&stack.store).new_probe(), &[Attempt::Append, Attempt::Conflict]).await;
    assert_eq!(stack.faults.injected(), 1);
}

#[tokio::test]
async fn an_inbox_keeps_nothing_of_another_service_s_probe() {
    let sender = Stack::ledger().await;
    probe(&sender, Probes::of(&sender.store).new_probe(), &[Attempt::Publish]).await;
    let raw = sender.published()[0].to_string();
    let enveloped = json!({"Type": "Notification", "Message": raw}).to_string();
    for tenant_claim in [None, Some("org".to_owned())] {
        let stack = Stack::unstarted(ledger::app, |resources| resources.tenant_claim = tenant_claim).await;
        let records = [&raw, &enveloped].map(|body| json!({"messageId": "1", "body": body}));
        let batch = serde_json::from_value(json!({"Records": records})).unwrap();
        assert_eq!(handlers::inbox(&stack.store, batch, deadline()).await.batch_item_failures, []);
        assert!(stack.faults.take_calls().iter().all(|call| call.is_read()));
    }
}

#[tokio::test]
async fn a_role_that_may_do_too_much_fails_its_attempts() {
    let stack = Stack::ledger().await;
    let attempts = vec![Attempt::DenyAppend, Attempt::DenyChange, Attempt::DenyDelete];
    let request = ProbeRequest { run: Probes::of(&stack.store).new_probe(), attempts, wrapped_key: None };
    let outcomes = handlers::probe(&stack.store, request, deadline()).await.outcomes;
    let errors = Vec::from_iter(outcomes.into_iter().flat_map(|outcome| outcome.error));
    assert_eq!(errors, ["its role may append commits", "its role may update commits", "its role may delete commits"]);
    assert_eq!(stack.scan("events").await, []);
}
