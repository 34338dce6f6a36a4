//! `forget` erases all that a user takes it to, or fails.

mod any_store;
mod notes;

use crate::{
    processes::{concerns, pass},
    tables::Backup,
    tenants::{store_of, with_tenants},
    tickets::{box_office, buying, state},
};
use foldbook::{Error, Store, copy::Copier, operate::TenantAdmin};
use foldbook_core::{App, Call, Caller, Effect, EffectError, Personal, Steps, StreamId};
use foldbook_tests::{Fault, Stack};
use notes::{Heard, Note, OldNote};
use serde_json::{Value, json};
use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

const GRACE: Duration = Duration::from_secs(60);

fn forgotten() -> Value {
    json!({"forgotten": true})
}

async fn forget(store: &Store, subject: &str) -> Result<(), Error> {
    store.forget(&subject.parse().unwrap(), &Caller::local()).await.map(drop)
}

#[track_caller]
fn refusal<T: std::fmt::Debug>(outcome: Result<T, Error>) -> (String, String) {
    match outcome {
        Err(Error::Refused(refusal)) => (refusal.code.to_string(), refusal.detail.to_string()),
        other => panic!("it was not refused: {other:?}"),
    }
}

/// All items of all tables.
async fn stored(stack: &Stack) -> String {
    let mut text = String::new();
    for table in ["events", "state", "keys", "views"] {
        text += &format!("{:?}", stack.scan(table).await);
    }
    text
}

#[tokio::test]
async fn forgetting_an_order_fails_and_names_the_customer_whose_email_it_has() {
    let (stack, shop, _) = box_office().await;
    shop.api.caller("ada", "").post("/orders/a/buy", buying(1)).await.ok();
    stack.settle().await;
    let (code, detail) = refusal(forget(&stack.store, "order-a").await);
    assert!(code == "personal-data-remains" && detail.contains("customer-ada"), "{detail}");
    forget(&stack.store, "customer-ada").await.unwrap();
    assert_eq!(state(&stack, "/orders/a").await["email"], forgotten());
    forget(&stack.store, "order-a").await.unwrap();
}

#[tokio::test]
async fn an_open_order_refuses_its_buyers_erasure_until_it_has_lapsed() {
    let (stack, shop, _) = box_office().await;
    let ada = shop.api.caller("ada", "");
    ada.post("/orders/a/buy", buying(1)).await.ok();
    let refused = ada.post("/subjects/customer-ada/forget", json!({})).await;
    assert!(refused.json["detail"].as_str().unwrap().starts_with("order-a: "), "{}", refused.text);
    refused.refused("order-open");
    stack.settle().await;
    ada.post("/subjects/customer-ada/forget", json!({})).await.ok();
}

#[tokio::test]
async fn a_legal_hold_holds_against_forgetting_its_customer_and_removing_its_tenant() {
    let stack = with_tenants(|| notes::app(Heard::default())).await;
    let api = stack.api.with("X-Foldbook-Tenant", "acme");
    api.post("/notes/n/write", json!({"about": "customer-ada", "text": "secret"})).await.ok();
    api.post("/notes/n/hold", json!({"held": true})).await.ok();
    let acme = "acme".parse().unwrap();
    assert_eq!(refusal(forget(&store_of(&stack.store, "acme"), "customer-ada").await).0, "legal-hold");
    assert_eq!(refusal(TenantAdmin::of(&stack.store).close_tenant(&acme, "sam").await).0, "legal-hold");
    assert_eq!(api.get("/notes/n").await.ok()["state"]["texts"], json!(["secret"]));
    api.post("/notes/n/hold", json!({"held": false})).await.ok();
    forget(&store_of(&stack.store, "acme"), "customer-ada").await.unwrap();
    TenantAdmin::of(&stack.store).close_tenant(&acme, "sam").await.unwrap();
}

#[tokio::test]
async fn a_legal_hold_holds_in_a_store_that_has_imported_it() {
    let source = Stack::new(|| notes::app(Heard::default())).await;
    source.api.post("/notes/n/write", json!({"about": "customer-ada", "text": "secret"})).await.ok();
    source.api.post("/notes/n/hold", json!({"held": true})).await.ok();
    let mut file = Vec::new();
    Copier::of(&source.store).export(true, &mut file).await.unwrap();
    let copy = Stack::new(|| notes::app(Heard::default())).await.beside(&source);
    Copier::of(&copy.store).import(std::io::Cursor::new(file)).await.unwrap();
    assert_eq!(refusal(forget(&copy.store, "customer-ada").await).0, "legal-hold");
}

#[tokio::test]
async fn a_value_that_another_stream_has_claimed_is_free_once_its_subject_is_forgotten() {
    let stack = Stack::new(|| notes::app(Heard::default())).await;
    let address = async |note: &str, about: &str| {
        stack.api.post(&format!("/notes/{note}/address"), json!({"about": about, "text": "ada@example.com"})).await
    };
    address("first", "customer-ada").await.ok();
    address("second", "customer-eve").await.refused("address-taken");
    forget(&stack.store, "customer-ada").await.unwrap();
    address("second", "customer-eve").await.ok();
}

#[tokio::test]
async fn values_from_before_a_field_was_personal_are_hidden_and_forget_says_that_a_rewrite_removes_them() {
    let stack = Stack::new(|| App::new("notes").aggregate::<OldNote>()).await;
    stack.api.post("/notes/n/write", json!({"text": "from before"})).await.ok();
    stack.relay().await;
    let new = stack.deploy(App::new("notes").aggregate::<Note>()).await;
    new.api.post("/notes/n/write", json!({"text": "since"})).await.ok();
    stack.relay_on(&new).await;
    assert_eq!(new.api.get("/notes/n").await.ok()["state"]["texts"], json!(["from before", "since"]));

    let (code, detail) = refusal(forget(&new.store, "note-n").await);
    assert!(code == "personal-data-remains" && detail.contains("foldbook rewrite"), "{detail}");
    assert_eq!(new.api.get("/notes/n").await.ok()["state"]["texts"], json!([forgotten(), forgotten()]));
    for path in ["/notes/n/events", "/feed"] {
        assert!(!new.api.get(path).await.ok().to_string().contains("from before"), "{path}");
    }

    let copy = Stack::new(|| App::new("notes").aggregate::<Note>()).await.beside(&stack);
    copy.clock.advance(Duration::from_secs(60));
    let rewritten = Copier::of(&copy.store).rewrite(&Copier::of(&new.store), Default::default(), std::io::sink()).await;
    assert_eq!(rewritten.unwrap().adopted.problems, [""; 0]);
    forget(&copy.store, "note-n").await.unwrap();
    assert!(!stored(&copy).await.contains("from before"));
}

#[tokio::test]
async fn forgetting_a_customer_names_the_stream_that_has_older_values_beside_hers() {
    let stack = Stack::new(|| App::new("notes").aggregate::<OldNote>()).await;
    for (note, text) in [("n", "from before"), ("blank", "")] {
        stack.api.post(&format!("/notes/{note}/write"), json!({"text": text})).await.ok();
    }
    let new = stack.deploy(App::new("notes").aggregate::<Note>()).await;
    for note in ["n", "blank"] {
        new.api.post(&format!("/notes/{note}/write"), json!({"about": "customer-ada", "text": "since"})).await.ok();
    }
    assert!(refusal(forget(&new.store, "customer-ada").await).1.contains(": note-n also hold"));
    refusal(forget(&new.store, "note-n").await);
    forget(&new.store, "customer-ada").await.unwrap();
}

#[tokio::test]
async fn a_subject_that_is_an_email_address_is_not_stored_and_still_owns_its_streams() {
    let stack = Stack::ledger().await;
    let ada = stack.api.caller("ada@example.com", "");
    ada.post("/accounts/a/open", json!({"currency": "USD"})).await.ok();
    stack.relay().await;
    ada.get("/accounts/a").await.ok();
    assert_ne!(stack.api.caller("eve@example.com", "").get("/accounts/a").await.status, 200);
    assert!(!format!("{}{:?}", stored(&stack).await, stack.published()).contains("example.com"));
}

#[tokio::test]
async fn the_app_hears_of_every_subject_of_a_removed_tenant_also_of_one_whose_notice_was_waiting() {
    let heard = Heard::default();
    let listener = heard.clone();
    let stack = with_tenants(move || notes::app(listener.clone())).await;
    for about in ["customer-ada", "customer-bob"] {
        stack
            .api
            .with("X-Foldbook-Tenant", "acme")
            .post("/notes/n/write", json!({"about": about, "text": "x"}))
            .await
            .ok();
    }
    forget(&store_of(&stack.store, "acme"), "customer-ada").await.unwrap();
    let acme = "acme".parse().unwrap();
    TenantAdmin::of(&stack.store).close_tenant(&acme, "sam").await.unwrap();
    stack.clock.advance(10 * GRACE);
    TenantAdmin::of(&stack.store).delete_tenant(&acme, GRACE).await.unwrap();
    stack.settle().await;
    assert_eq!(Vec::from_iter(heard.lock().unwrap().clone()), ["acme/customer-ada", "acme/customer-bob"]);
    assert!(!stored(&stack).await.contains("customer-"));
}

#[tokio::test]
async fn the_app_hears_of_an_erasure_that_was_cut_short_and_finished_after_a_restore() {
    let heard = Heard::default();
    let listener = heard.clone();
    let stack = Stack::new(move || notes::app(listener.clone())).await;
    stack.api.post("/notes/n/write", json!({"about": "customer-ada", "text": "x"})).await.ok();
    stack.settle().await;
    let backup = Backup::of(&stack, &["state"]).await;
    stack.faults.always(Fault::Reply(403, String::new()), |call| call.operation == "S3 PUT");
    forget(&stack.store, "customer-ada").await.unwrap_err();
    stack.faults.heal();
    let stack = backup.restore(stack).await;
    stack.tick().await;
    forget(&stack.store, "customer-ada").await.unwrap();
    pass(&stack, GRACE).await;
    assert_eq!(Vec::from_iter(heard.lock().unwrap().clone()), ["customer-ada"]);
}

#[tokio::test]
async fn an_effects_timer_about_a_forgotten_subject_is_refused_and_its_call_is_not_repeated() {
    #[derive(Clone, Default)]
    struct Reminder(Arc<AtomicU32>);
    impl Effect for Reminder {
        type Source = Note;
        const NAME: &str = "reminder";

        fn wants(event: &notes::Event) -> bool {
            matches!(event, notes::Event::Held { .. })
        }

        async fn run(&self, call: Call<Note>) -> Result<Steps, EffectError> {
            self.0.fetch_add(1, Relaxed);
            let mut steps = Steps::default();
            let text = Personal::new("secret".to_owned()).about("customer-ada".parse::<StreamId>()?);
            steps.set_timer::<Note>("remind", call.time + GRACE, "n", notes::Command::Write { about: None, text });
            Ok(steps)
        }
    }
    let reminder = Reminder::default();
    let calls = reminder.0.clone();
    let stack = Stack::new(move || notes::app(Heard::default()).effect(reminder.clone())).await;
    stack.api.post("/notes/n/write", json!({"about": "customer-ada", "text": "hers"})).await.ok();
    forget(&stack.store, "customer-ada").await.unwrap();
    stack.api.post("/notes/n/hold", json!({"held": false})).await.ok();
    pass(&stack, 10 * GRACE).await;
    assert_eq!((calls.load(Relaxed), concerns(&stack.store).await), (1, vec!["refused-step"]));
    assert!(!stored(&stack).await.contains("secret"));
}
