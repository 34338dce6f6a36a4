//! What the store promises of any decision.

use super::jars::{self, Jar, Mix, add, amount, mix, operations};
use foldbook::{Error, Request, Store, audit::Verifier};
use foldbook_core::{Halt, Joint, prelude::*};
use foldbook_tests::{Fault, Stack};
use futures::future::join_all;
use serde_json::json;
use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

#[tokio::test(start_paused = true)]
async fn nothing_is_stored_after_a_stream_that_was_only_read_has_moved() {
    let stack = Stack::new(jars::app).await;
    let other = stack.another().await;
    stack.faults.once(Fault::Slow(Duration::from_secs(2)), |call| call.operation == "TransactWriteItems");
    let meanwhile = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        add(&other, "read", 7).await;
    };
    let (answer, ()) = tokio::join!(mix(&stack, "home", json!({"read": ["read"], "expect": 0})), meanwhile);
    assert!(matches!(answer, Err(Error::Refused(refusal)) if refusal.detail == "7"));
    assert_eq!((stack.faults.injected(), stack.scan("events").await.len()), (1, 1));

    add(&other, "read", 1).await;
    mix(&stack, "home", json!({"read": ["read"]})).await.unwrap();
    assert_eq!(amount(&stack, "home").await, 8, "the cached 7 was stale");
}

#[tokio::test]
async fn no_refusal_rests_on_half_of_a_transaction() {
    let stack = Stack::new(jars::app).await;
    add(&stack, "a", 10).await;
    mix(&stack, "mover", json!({"add": [["a", -10], ["b", 10]]})).await.unwrap();

    let reader = stack.another().await;
    let nothing_yet = Fault::Reply(200, json!({"Items": [], "Count": 0}).to_string());
    reader.faults.once(nothing_yet, |call| call.is("Query", "events") && call.body.contains("jar-b"));
    reader.faults.once(Fault::transaction_conflict(), |call| call.operation == "TransactGetItems");
    mix(&reader, "audit", json!({"read": ["a", "b"], "expect": 10})).await.unwrap();
    assert_eq!(reader.faults.injected(), 2);
}

#[tokio::test]
async fn each_kind_of_decision_costs_what_the_docs_say_on_a_warm_instance() {
    let stack = Stack::new(jars::app).await;
    join_all(["home", "a", "b"].map(|id| add(&stack, id, 1))).await;
    for (body, is_accepted, calls) in [
        (json!({"own": 1}), true, &["PutItem"][..]),
        (json!({"read": ["a"], "add": [["b", 1]]}), true, &["TransactWriteItems"]),
        (json!({"peek": ["a"]}), true, &["Query", "PutItem"]),
        (json!({"read": ["a", "b"], "expect": 0}), false, &["TransactGetItems"]),
        (json!({"expect": 1}), false, &["Query"]),
    ] {
        operations(&stack);
        assert_eq!(mix(&stack, "home", body.clone()).await.is_ok(), is_accepted, "{body}");
        assert_eq!(operations(&stack), calls, "{body}");
    }
}

#[tokio::test]
async fn a_peek_is_never_from_the_cache() {
    let stack = Stack::new(jars::app).await;
    add(&stack, "prices", 1).await;
    add(&stack.another().await, "prices", 1).await;
    mix(&stack, "home", json!({"peek": ["prices"], "expect": 2})).await.unwrap();
}

#[tokio::test]
async fn a_repeat_gets_the_first_answer_though_it_would_choose_other_streams() {
    let stack = Stack::new(jars::app).await;
    let body = json!({"read": ["pointer"], "follow": true});
    let first = stack.api.with("Idempotency-Key", "k").post("/jars/home/mix", body.clone()).await.ok();
    assert_eq!(first["others"], json!([{"stream": "jar-n0", "version": 1}]));
    add(&stack, "pointer", 1).await;
    // The key then lies under a snapshot, past a cold load's first page.
    for _ in 0..40 {
        add(&stack, "home", 1).await;
    }
    stack.relay().await;

    let cold = stack.another().await;
    for keyed in [&stack.api, &cold.api].map(|api| api.with("Idempotency-Key", "k")) {
        assert_eq!(keyed.post("/jars/home/mix", body.clone()).await.ok(), first);
        keyed.post("/jars/home/mix", json!({"own": 1})).await.refused("idempotency-key-reused");
        keyed.post("/jars/home/add", json!({"amount": 1})).await.refused("idempotency-key-reused");
    }
    assert_eq!([amount(&stack, "n0").await, amount(&stack, "n1").await], [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn twins_that_wait_for_another_stream_in_one_process_take_effect_once() {
    let stack = Stack::new(jars::app).await;
    stack.faults.once(Fault::Slow(Duration::from_secs(1)), |call| call.operation == "PutItem");
    let twin = async || {
        let request = Request::by(Caller::local()).idempotency_key("k");
        stack.store.decide("home", Mix { add: vec![("busy".into(), 1)], ..Mix::default() }, request).await.unwrap()
    };
    let ((), first, second) = tokio::join!(biased; add(&stack, "busy", 10), twin(), twin());
    assert_eq!((first.others, amount(&stack, "busy").await), (second.others, 11));
}

#[tokio::test]
async fn a_repeat_is_not_answered_before_every_stream_shows_the_first_try() {
    let stack = Stack::new(jars::app).await;
    let (keyed, body) = (stack.api.with("Idempotency-Key", "k"), json!({"ask": ["a"]}));
    keyed.post("/jars/home/mix", body.clone()).await.ok();
    let nothing_yet = Fault::Reply(200, json!({"Items": [], "Count": 0}).to_string());
    stack.faults.always(nothing_yet, |call| call.is("Query", "events") && call.body.contains("jar-a"));
    assert_eq!(keyed.post("/jars/home/mix", body.clone()).await.problem(503)["code"], "outcome-unknown");
    stack.faults.heal();
    keyed.post("/jars/home/mix", body).await.ok();
}

#[tokio::test]
async fn a_decision_sees_the_time_that_its_events_carry_though_the_clock_moves() {
    let stack = Stack::new(jars::app).await;
    let millis = AtomicU64::new(0);
    let ticking = stack.platform(&stack.faults).with_clock(move || Timestamp::from_millis(millis.fetch_add(1, SeqCst)));
    let (store, request) = (Store::new(jars::app(), ticking).unwrap(), Request::by(Caller::local()));
    let done = store.decide("home", Mix { stamp: true, ..Mix::default() }, request).await.unwrap();
    assert_eq!(done.others[0].stream.id(), done.events[0].time.millis().to_string());
}

#[tokio::test]
async fn a_key_and_a_precondition_belong_to_the_home_alone() {
    let stack = Stack::new(jars::app).await;
    let (keyed, body) = (stack.api.with("Idempotency-Key", "k"), json!({"add": [["a", 1], ["b", 1]]}));
    keyed.post("/jars/a/add", json!({"amount": 1})).await.ok();
    assert_eq!(keyed.with("If-Match", "\"1\"").post("/jars/home/mix", body.clone()).await.problem(412)["version"], 0);
    let answer = keyed.with("If-None-Match", "*").post("/jars/home/mix", body).await;
    assert_eq!(answer.header("etag"), "\"1\"");
    keyed.post("/jars/b/add", json!({"amount": 1})).await.ok();
    assert_eq!([amount(&stack, "a").await, amount(&stack, "b").await], [2, 2]);
}

#[tokio::test]
async fn the_decisions_rule_is_asked_first_and_then_that_of_each_public_command() {
    let stack = Stack::new(jars::app).await;
    let ada = stack.api.caller("ada", "");
    ada.post("/jars/bob/mix", json!({"read": ["a", "b"]})).await.problem(403);
    assert!(stack.faults.take_calls().iter().all(|call| call.body.contains("jar-bob") || !call.body.contains("jar-")));
    ada.post("/jars/ada/mix", json!({"ask": ["a"]})).await.problem(403);
    stack.api.caller("ada", "jars").post("/jars/ada/mix", json!({"ask": ["a"]})).await.ok();
    let answer = ada.post("/jars/ada/mix", json!({"add": [["a", 987_654]]})).await;
    assert!(answer.status == 200 && !answer.text.contains("987654"), "another stream's event shows: {}", answer.text);
}

#[tokio::test]
async fn an_internal_command_gets_what_it_needs() {
    let stack = Stack::new(jars::app).await;
    add(&stack, "a", 5).await;
    add(&stack, "a", 20).await;
    stack.api.post("/jars/home/mix", json!({"undo": ["a", 1]})).await.ok();
    let again = stack.api.post("/jars/home/mix", json!({"undo": ["a", 1]})).await.problem(422);
    assert_eq!((&again["detail"], amount(&stack, "a").await), (&json!("jar-a: it is undone"), 20));

    let scenario = foldbook_core::testing::given::<Jar>([jars::Event::Added { amount: 5 }]);
    let undo = || jars::Internal::Undo { version: Version::new(1) };
    scenario
        .when_internal(undo())
        .then([jars::Event::Added { amount: -5 }])
        .when_internal(undo())
        .then_refused("undone");
}

#[tokio::test]
async fn a_decision_past_a_limit_or_against_the_rules_is_named_and_writes_nothing() {
    let stack = Stack::new(jars::app).await;
    let ids = |count| Vec::from_iter((0..count).map(|id: usize| id.to_string()));
    for (body, status, cause) in [
        (json!({"read": ids(100)}), 413, "101 streams, which is over the limit of 100"),
        (json!({"read": ids(10_000)}), 413, "over the limit of 100"),
        (json!({"ask": vec!["a"; 100]}), 413, "101 commands, which is over the limit of 100"),
        (json!({"read": ["no id"]}), 422, "jar: the id \"no id\" must be"),
        (json!({"ask": [""]}), 422, "jar: the id \"\" must be"),
        (json!({"ask": ["a"], "not_at_home": true}), 500, "must cause one in its home stream"),
        (json!({"reed": []}), 400, "unknown field \"reed\""),
    ] {
        let problem = stack.api.post("/jars/home/mix", body).await.problem(status);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
        assert!(stack.faults.take_calls().iter().filter(|call| call.table != "keys").count() <= 3);
    }
    let batch = stack.api.post("/batch", json!({"commands": [{"path": "/jars/home/mix"}]})).await.problem(400);
    assert_eq!(batch["detail"], "command 1: mix is a decision over several streams: send it on its own");
    assert_eq!(stack.scan("events").await.len(), 0);
    let most = stack.api.post("/jars/home/mix", json!({"ask": ids(99)})).await.ok();
    assert_eq!(most["others"].as_array().unwrap().len(), 99);
}

#[tokio::test]
async fn decisions_that_reach_each_others_homes_neither_wait_for_ever_nor_lose_a_write() {
    let stack = Stack::new(jars::app).await;
    let pairs = [["a", "b"], ["b", "c"], ["c", "a"]].into_iter().cycle().take(60);
    let answers =
        join_all(pairs.map(|[home, other]| mix(&stack, home, json!({"own": 1, "peek": ["p"], "add": [[other, 1]]}))))
            .await;
    assert!(answers.iter().all(Result::is_ok), "{answers:?}");
    assert_eq!(operations(&stack).iter().filter(|name| *name == "TransactWriteItems").count(), 60);
    assert_eq!(join_all(["a", "b", "c"].map(|id| amount(&stack, id))).await, [40; 3]);
}

#[tokio::test]
async fn verify_finds_half_of_a_decision() {
    let stack = Stack::new(jars::app).await;
    mix(&stack, "home", json!({"add": [["a", 1], ["a", 1], ["z", 1]]})).await.unwrap();
    let problems = async || Verifier::of(&stack.store).verify(None, std::io::sink()).await.unwrap().problems;
    assert!(problems().await.is_empty());
    let mut key = stack.scan("events").await.into_iter().find(|item| item["s"].as_s().unwrap() == "jar-z").unwrap();
    key.retain(|name, _| name == "s" || name == "v");
    stack.dynamodb().delete_item().table_name(stack.table("events")).set_key(Some(key)).send().await.unwrap();
    assert!(format!("{:?}", problems().await).contains("half-batch"));
}

#[tokio::test]
async fn a_mistake_in_registering_a_decision_is_named() {
    #[derive(Serialize, Deserialize, JsonSchema)]
    struct Add {}
    impl JointDecision for Add {
        type Home = Jar;
        const NAME: &str = "add";
        fn decide(&self, _: &Jar, _: &mut Joint) -> Result<(), Halt> {
            Ok(())
        }
    }
    let stack = Stack::new(jars::app).await;
    for (app, mistake) in [
        (App::new("jars").decision::<Mix>(), "the aggregate jar is the home of mix but not registered"),
        (jars::app().decision::<Mix>(), "jar has two commands or decisions named mix"),
        (jars::app().decision::<Add>(), "jar has two commands or decisions named add"),
    ] {
        let error = Store::new(app, stack.platform(&stack.faults)).err().unwrap();
        assert!(error.to_string().contains(mistake), "{error}");
    }
}
