//! Sealing, forgetting and unique claims.

use crate::{
    history::archiving::objects,
    tally::{self, Command, rebuild, with_total},
};
use aws_sdk_dynamodb::types::AttributeValue::{L, S};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use foldbook::{
    audit::Verifier,
    copy::Copier,
    operate::{ArchiveAdmin, Rebuild},
};
use foldbook_core::Personal;
use foldbook_tests::{Answer, Api, Fault, Stack, assert_views_match_history};
use futures::future::join_all;
use serde_json::{Value, json};
use std::{io::Read, time::Duration};

const NAME: &str = "Zenobia Quillfeather";
const EMAIL: &str = "zq.marmalade@example.org";

async fn open(api: &Api, id: &str, name: &str, email: &str) -> Answer {
    api.post(&format!("/accounts/{id}/open"), json!({"currency": "USD", "holder": {"name": name, "email": email}}))
        .await
}

async fn forget(api: &Api, subject: &str) -> Answer {
    api.post(&format!("/subjects/{subject}/forget"), json!({})).await
}

async fn holder(api: &Api, id: &str) -> Value {
    api.get(&format!("/accounts/{id}")).await.ok()["state"]["holder"].take()
}

/// Everything that the stack has stored or sent, by where it lies.
async fn traces(stack: &Stack) -> Vec<(&'static str, String)> {
    let mut export = Vec::new();
    Copier::of(&stack.store).export(true, &mut export).await.unwrap();
    let mut archive = String::new();
    for object in objects(stack) {
        flate2::read::GzDecoder::new(std::fs::File::open(object).unwrap()).read_to_string(&mut archive).unwrap();
    }
    assert!(archive.contains("$sealed") && !stack.published().is_empty());
    let mut traces = vec![
        ("archive", archive),
        ("export", String::from_utf8(export).unwrap()),
        ("messages", json!(stack.published()).to_string()),
        ("calls to AWS", format!("{:?}", stack.faults.take_calls())),
    ];
    for table in ["events", "state", "views", "keys"] {
        traces.push((table, format!("{:?}", stack.scan(table).await)));
    }
    traces
}

#[tokio::test]
async fn a_holder_is_in_no_table_log_archive_export_or_message_before_or_after_forgetting() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let lines = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(log.reopen().unwrap());
    let _logging = tracing::subscriber::set_default(lines.finish());
    let stack = Stack::ledger().await;
    let keyed = stack.api.with("Idempotency-Key", "first");
    open(&keyed, "a", NAME, EMAIL).await.ok();
    // Requests that fail are the ones that get logged.
    open(&stack.api, "b", NAME, EMAIL).await.refused("email-taken");
    stack.faults.always(Fault::dynamodb("AccessDeniedException"), |call| call.table == "keys");
    open(&stack.api, "b", NAME, EMAIL).await.problem(500);
    stack.faults.heal();
    // Enough events for a snapshot, which holds the holder too.
    let deposits = json!({"commands": vec![json!({"path": "/accounts/a/deposit", "body": {"amount": 1}}); 50]});
    for _ in 0..2 {
        stack.api.post("/batch", deposits.clone()).await.ok();
    }
    stack.settle().await;
    stack.clock.advance(Duration::from_hours(48));
    assert_eq!(ArchiveAdmin::of(&stack.store).archive(1, None, |_| {}).await.unwrap().commits, 2);
    assert_eq!(holder(&stack.api, "a").await, json!({"name": NAME, "email": EMAIL}));

    for forgotten in [false, true] {
        if forgotten {
            forget(&stack.api, "account-a").await.ok();
        }
        let mut traces = traces(&stack).await;
        traces.push(("log", std::fs::read_to_string(log.path()).unwrap()));
        assert!(traces.last().unwrap().1.contains("AccessDenied"), "the log was not captured");
        for (place, text) in traces {
            let text = text.to_lowercase();
            assert!(!["zenobia", "quillfeather", "marmalade"].iter().any(|word| text.contains(word)), "{place}");
        }
    }
    assert_eq!(holder(&stack.api, "a").await, json!({"forgotten": true}));
    let verified = Verifier::of(&stack.store).verify(None, std::io::sink()).await.unwrap();
    assert_eq!((verified.events, verified.snapshots, verified.problem_count), (101, 1, 0));
    assert_eq!(stack.api.account("a").await, (101, 100));
}

#[tokio::test]
async fn no_stored_fingerprint_confirms_a_guess() {
    let mut stored = Vec::new();
    for (name, email) in [(NAME, EMAIL), (NAME, EMAIL), ("Someone Else", "else@example.org")] {
        let stack = Stack::ledger().await;
        let keyed = stack.api.with("Idempotency-Key", "k");
        open(&keyed, "a", name, email).await.ok();
        let commit = stack.scan("events").await.remove(0);
        let mut keys = stack.scan("keys").await.into_iter().map(|item| item["pk"].as_s().unwrap().clone());
        stored.push((commit["g"].clone(), commit["x"].clone(), keys.find(|key| key.starts_with("claim#")).unwrap()));

        open(&keyed, "a", "A Guess", email).await.refused("idempotency-key-reused");
        forget(&stack.api, "account-a").await.ok();
        let (right, wrong) =
            (open(&keyed, "a", name, email).await.ok(), open(&keyed, "a", "A Guess", email).await.ok());
        assert_eq!((&right, &right["events"][0]["data"]["holder"]), (&wrong, &json!({"forgotten": true})));
        assert!(!format!("{:?}", stack.scan("keys").await).contains("claim#"));
    }
    // The open fingerprint is the same for anyone. The others cannot be made again from the values alone.
    assert_eq!(stored[0].0, stored[2].0);
    assert!(stored[0].1 != stored[1].1 && stored[0].2 != stored[1].2);
}

#[tokio::test]
async fn a_sealed_value_moved_to_another_subject_does_not_open() {
    let stack = Stack::new(with_total::<1>).await;
    for (id, name) in [("a", NAME), ("b", "Someone Else")] {
        tally::run(&stack.store, id, Command::Sign { name: Personal::new(name.into()) }).await;
    }
    stack.relay().await;
    let of = |items: &[foldbook_tests::Item], name: &str, key: &str| {
        items.iter().find(|item| item[name] == S(key.into())).unwrap().clone()
    };
    let put = |table, item| stack.dynamodb().put_item().table_name(stack.table(table)).set_item(Some(item));
    let rows = stack.scan("views").await;
    let moved = of(&rows, "pk", "total@1#a")["b"].as_s().unwrap().replace("tally-a/", "tally-b/");
    put("views", of(&rows, "pk", "total@1#b")).item("b", S(moved)).send().await.unwrap();
    assert!(!stack.api.get("/views/total/b").await.problem(500).to_string().contains(NAME));

    // Nor does it help to move the wrapped key along with it.
    let key = of(&stack.scan("keys").await, "pk", "subject#tally-a");
    put("keys", key).item("pk", S("subject#tally-b".into())).send().await.unwrap();
    stack.api.get("/views/total/b").await.problem(500);
    assert_eq!(stack.api.get("/views/total/a").await.ok()["data"]["signed"], NAME);

    // What is stored is not the value in another encoding.
    let commit = of(&stack.scan("events").await, "s", "tally-a");
    let L(event) = &commit["e"].as_l().unwrap()[0] else { panic!("{commit:?}") };
    let data: Value = serde_json::from_str(event[2].as_s().unwrap()).unwrap();
    let sealed = data["name"]["$sealed"].as_str().unwrap().strip_prefix("tally-a/").unwrap();
    assert!(!String::from_utf8_lossy(&BASE64_URL_SAFE_NO_PAD.decode(sealed).unwrap()).contains(NAME));
}

#[tokio::test]
async fn of_20_concurrent_claims_to_one_address_one_wins() {
    let stack = Stack::ledger().await;
    let instances = join_all((0..20).map(|_| stack.another())).await;
    let claims = instances.iter().enumerate().map(async |(number, instance)| {
        let email = if number % 2 == 0 { EMAIL.to_owned() } else { format!(" {}", EMAIL.to_uppercase()) };
        open(&instance.api, &number.to_string(), NAME, &email).await
    });
    let (won, lost): (Vec<_>, Vec<_>) = join_all(claims).await.into_iter().partition(|answer| answer.status == 200);
    assert_eq!((won.len(), stack.scan("events").await.len()), (1, 1));
    lost.into_iter().for_each(|answer| answer.refused("email-taken"));
}

#[tokio::test]
async fn a_claim_is_released_by_closing_or_forgetting_and_only_by_its_holder() {
    let stack = Stack::ledger().await;
    open(&stack.api, "a", NAME, EMAIL).await.ok();
    stack.api.post("/accounts/a/close", json!({})).await.ok();
    open(&stack.api, "b", NAME, EMAIL).await.ok();
    forget(&stack.api, "account-a").await.ok();
    open(&stack.api, "c", NAME, EMAIL).await.refused("email-taken");
    forget(&stack.api, "account-b").await.ok();
    open(&stack.api, "c", NAME, EMAIL).await.ok();
    stack.api.post("/accounts/b/close", json!({})).await.ok();
    open(&stack.api, "d", NAME, EMAIL).await.refused("email-taken");
}

#[tokio::test]
async fn a_command_with_no_personal_field_calls_no_kms_and_reads_no_key() {
    let stack = Stack::ledger().await;
    open(&stack.api, "a", NAME, EMAIL).await.ok();
    let cold = stack.another().await;
    cold.api.deposit("a", 5).await.ok();
    cold.api.open_account("b", 0).await;
    cold.api.post("/accounts/b/close", json!({})).await.ok();
    stack.relay_on(&cold).await;
    for call in cold.faults.take_calls() {
        let kms = ["Decrypt", "GenerateDataKey"].contains(&call.operation.as_str());
        let is_the_lease = call.is("GetItem", "keys") && call.json()["Key"]["pk"]["S"] == "tenant";
        assert!(!kms && (is_the_lease || !call.body.contains(stack.table("keys"))), "{call:?}");
    }
}

#[tokio::test]
async fn once_forgotten_no_warm_instance_returns_the_value_and_nothing_brings_the_key_back() {
    let stack = Stack::new(with_total::<1>).await;
    let warm = stack.another().await;
    let sign = async |key| warm.api.with("Idempotency-Key", key).post("/tallies/a/sign", json!({"name": NAME})).await;
    sign("k").await.ok();
    stack.relay().await;
    let assert_all = async |expected: Value| {
        for (path, field) in [
            ("/tallies/a", "/state/signed"),
            ("/tallies/a?version=1", "/state/signed"),
            ("/tallies/a/events", "/items/0/data/name"),
            ("/views/total/a", "/data/signed"),
            ("/feed", "/items/0/data/name"),
        ] {
            assert_eq!(warm.api.get(path).await.ok().pointer(field), Some(&expected), "{path}");
        }
        assert_eq!(sign("k").await.ok()["events"][0]["data"]["name"], expected);
    };
    assert_all(json!(NAME)).await;
    // The clock stands still: the bound is the next request.
    forget(&stack.api, "tally-a").await.ok();
    assert_all(json!({"forgotten": true})).await;

    let tombstone = stack.scan("keys").await;
    sign("late").await.refused("subject-forgotten");
    rebuild(&warm.store, "total", Rebuild::default()).await;
    assert_all(json!({"forgotten": true})).await;
    assert_eq!(stack.scan("keys").await, tombstone);
}

#[tokio::test]
async fn forgetting_is_for_staff_is_recorded_and_changes_no_balance() {
    let stack = Stack::ledger().await;
    let (owner, staff) = (stack.api.caller("zenobia", ""), stack.api.caller("dana", "ledger/staff"));
    open(&owner, "a", NAME, EMAIL).await.ok();
    staff.deposit("a", 30).await.ok();
    forget(&owner, "account-a").await.problem(403);
    forget(&staff, "account-typo").await.problem(404);
    let first = forget(&staff, "account-a").await.ok();
    assert_eq!(first["forgotten"], json!({"by": "jwt:dana", "at": stack.clock.now()}));
    stack.settle().await;
    assert_eq!(forget(&stack.api, "account-a").await.ok(), first);
    owner.withdraw("a", 10).await.ok();
    stack.relay().await;
    rebuild(&stack.store, "monthly-statement", Rebuild::default()).await;
    assert_views_match_history(&stack.api, &["a"]).await;
    assert_eq!(stack.api.account("a").await, (3, 20));
}

#[tokio::test]
async fn a_legal_hold_refuses_forgetting_until_it_is_lifted() {
    let stack = Stack::new(tally::bare).await;
    tally::run(&stack.store, "a", Command::Sign { name: Personal::new(NAME.into()) }).await;
    tally::run(&stack.another().await.store, "a", Command::Hold { held: true }).await;
    forget(&stack.api, "tally-a").await.refused("legal-hold");
    assert_eq!(stack.api.get("/tallies/a").await.ok()["state"]["signed"], NAME);
    tally::run(&stack.store, "a", Command::Hold { held: false }).await;
    forget(&stack.api, "tally-a").await.ok();
}

#[tokio::test]
async fn a_key_that_cannot_be_reached_is_an_error_and_never_forgotten() {
    let stack = Stack::ledger().await;
    open(&stack.api, "a", NAME, EMAIL).await.ok();
    let cold = stack.another().await;
    cold.faults.always(Fault::Unreachable, |call| call.operation == "Decrypt");
    cold.api.get("/accounts/a").await.problem(503);
    cold.api.deposit("a", 1).await.ok();
    cold.faults.heal();
    assert_eq!(holder(&cold.api, "a").await["name"], NAME);

    let delete = stack.dynamodb().delete_item().table_name(stack.table("keys"));
    delete.key("pk", S("subject#account-a".into())).key("sk", S("subject".into())).send().await.unwrap();
    cold.api.get("/accounts/a").await.problem(500);
}

#[tokio::test]
async fn code_that_lacks_the_aggregate_cannot_forget_its_stream() {
    let stack = Stack::ledger().await;
    open(&stack.api, "a", NAME, EMAIL).await.ok();
    let other = stack.another_with(tally::bare()).await;
    forget(&other.api, "account-a").await.problem(400);
    assert_eq!(holder(&stack.api, "a").await["name"], NAME);
}
