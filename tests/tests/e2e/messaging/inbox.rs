//! Incoming messages take effect once, and none is lost.

use super::{shop, support::*};
use aws_lambda_events::sqs::SqsMessage;
use foldbook::{
    Error,
    audit::Health,
    operate::{InboxAdmin, InboxStatus},
};
use foldbook_tests::{Fault, Stack, column};
use futures::future::join_all;
use serde_json::json;

async fn ids(stack: &Stack, status: InboxStatus) -> Vec<String> {
    InboxAdmin::of(&stack.store).inbox(status, 100).await.unwrap().into_iter().map(|message| message.id).collect()
}

#[tokio::test]
async fn a_payment_delivered_100_times_deposits_once_wherever_the_first_try_dies() {
    let stack = Stack::ledger().await;
    stack.api.open_account("1", 0).await;
    for step in 0.. {
        let bodies = envelopes(&payment(&format!("p{step}"), "1", 10));
        let workers = join_all((0..4).map(|_| stack.another())).await;
        let first = receive(&workers[0], vec![message("first", &bodies[step % 4])]);
        let survived = crashing(&workers[0], after_calls(step), first).await.is_some();

        let deliveries = (0..100).map(|n| receive(&workers[n / 25], vec![message("again", &bodies[n % 4])]));
        assert_eq!(join_all(deliveries).await.concat(), [""; 0], "after a crash at call {step}");
        assert_eq!(stack.api.account("1").await, (step as u64 + 2, 10 * (step as i64 + 1)), "crash at call {step}");
        let recorded = InboxAdmin::of(&stack.store).message("/payments", &format!("p{step}")).await.unwrap();
        assert_eq!((recorded.status, recorded.body), (InboxStatus::Handled, None));
        if survived {
            assert!(step >= 4, "recording, reading, depositing and settling are a call each");
            assert_eq!(ids(&stack, InboxStatus::Handled).await.len(), step + 1);
            return;
        }
    }
}

#[tokio::test]
async fn maintenance_finishes_a_recorded_message_that_never_comes_again() {
    let stack = Stack::ledger().await;
    stack.api.open_account("1", 0).await;
    let delivery = receive(&stack, vec![message("m", payment("p", "1", 10))]);
    assert!(crashing(&stack, |call| call.is("PutItem", "events"), delivery).await.is_none());
    assert_eq!(ids(&stack, InboxStatus::Pending).await, ["p"]);
    assert_eq!(Health::of(&stack.store).check(None).await.unwrap().inbox.len(), 1);

    stack.settle().await;
    assert_eq!(stack.api.account("1").await, (2, 10));
    assert!(is_complete(&stack).await);
}

#[tokio::test]
async fn a_poison_message_holds_back_its_own_fifo_group_only() {
    let stack = Stack::ledger().await;
    stack.api.open_account("a", 0).await;
    stack.api.open_account("b", 0).await;
    let batch = |delivery: u32, ids: &[&str]| -> Vec<SqsMessage> {
        let member = |id: &&str| {
            let mut member = if *id == "a2" { message(id, "{not json") } else { message(id, payment(id, &id[..1], 1)) };
            member.event_source_arn = Some("arn:aws:sqs:eu-west-1:123456789012:inbox.fifo".into());
            member.attributes.insert("MessageGroupId".into(), id[..1].into());
            member.attributes.insert("ApproximateReceiveCount".into(), delivery.to_string());
            member
        };
        ids.iter().map(member).collect()
    };
    let deposits = async |account: &str| {
        column(&stack.api.items(&format!("/accounts/{account}/events")).await[1..], "/data/reference")
    };

    assert_eq!(receive(&stack, batch(1, &["a1", "b1", "a2", "b2", "a3", "b3"])).await, ["a2", "a3"]);
    assert_eq!(deposits("a").await, ["a1"]);
    assert_eq!(deposits("b").await, ["b1", "b2", "b3"]);
    assert_eq!(receive(&stack, batch(3, &["a2", "a3"])).await, ["a2", "a3"]);
    assert_eq!(receive(&stack, batch(4, &["a2", "a3"])).await, [""; 0]);
    assert_eq!(deposits("a").await, ["a1", "a3"]);

    let kept = ids(&stack, InboxStatus::Parked).await;
    assert_eq!(kept.len(), 1);
    assert_eq!(InboxAdmin::of(&stack.store).message("unreadable", &kept[0]).await.unwrap().body.unwrap(), "{not json");
}

#[tokio::test]
async fn on_a_standard_queue_a_bad_message_holds_back_none_of_its_group() {
    let stack = Stack::ledger().await;
    stack.api.open_account("1", 0).await;
    let mut batch = vec![message("bad", "{not json")];
    batch.extend((1..10).map(|n| message(&n.to_string(), payment(&n.to_string(), "1", 1))));
    for member in &mut batch {
        member.event_source_arn = Some("arn:aws:sqs:eu-west-1:123456789012:inbox".into());
        member.attributes.insert("MessageGroupId".into(), "acme".into());
    }
    assert_eq!(receive(&stack, batch).await, [""; 0]);
    assert_eq!(stack.api.account("1").await.1, 9);
}

#[tokio::test]
async fn a_refusal_stands_against_repeats_until_an_operator_retries() {
    let stack = Stack::ledger().await;
    let deliver = async || assert_eq!(receive(&stack, vec![message("m", payment("p", "1", 10))]).await, [""; 0]);
    let its_hour = async || crate::processes::pass(&stack, std::time::Duration::from_secs(3600)).await;
    deliver().await;
    its_hour().await;
    let again = InboxAdmin::of(&stack.store).retry_message("/payments", "p").await.unwrap();
    assert_eq!((again.status, again.round), (InboxStatus::Pending, 1));
    assert!(again.reason.unwrap().contains("not been opened"));
    its_hour().await;
    stack.api.get("/accounts/1").await.problem(404);

    stack.api.open_account("1", 0).await;
    deliver().await;
    assert_eq!(stack.api.account("1").await.1, 0);
    assert_eq!(ids(&stack, InboxStatus::Refused).await, ["p"]);

    let inbox = InboxAdmin::of(&stack.store);
    for retried in join_all((0..3).map(|_| inbox.retry_message("/payments", "p"))).await {
        retried.unwrap();
    }
    deliver().await;
    assert_eq!(
        InboxAdmin::of(&stack.store).retry_message("/payments", "p").await.unwrap().status,
        InboxStatus::Handled
    );
    assert_eq!(stack.api.account("1").await.1, 10);
    assert!(matches!(InboxAdmin::of(&stack.store).retry_message("/payments", "q").await, Err(Error::NotFound(_))));
    assert!(matches!(
        InboxAdmin::of(&stack.store).dismiss("/payments", "p", "ann", "why", false).await,
        Err(Error::Invalid(_))
    ));
}

#[tokio::test]
async fn a_message_parked_by_an_outage_is_handled_afterwards() {
    let stack = Stack::ledger().await;
    stack.api.open_account("1", 0).await;
    stack.faults.always(Fault::dynamodb("AccessDeniedException"), |call| call.is("PutItem", "events"));
    assert_eq!(receive(&stack, vec![message("m", payment("p", "1", 10))]).await, [""; 0]);
    assert_eq!(Health::of(&stack.store).status(0).await.unwrap().inbox.parked, 1);
    stack.faults.heal();
    stack.settle().await;
    assert_eq!(stack.api.account("1").await, (2, 10));
}

#[tokio::test]
async fn an_unreadable_message_is_kept_whole_and_alarms_until_dismissed() {
    let stack = Stack::ledger().await;
    let body = "ก\"".repeat(60_000);
    receive(&stack, vec![message("m", &body)]).await;
    let id = ids(&stack, InboxStatus::Parked).await.remove(0);
    stack.settle().await;
    assert!(!Health::of(&stack.store).status(usize::MAX).await.unwrap().healthy.unwrap() && !is_complete(&stack).await);
    assert!(matches!(
        InboxAdmin::of(&stack.store).dismiss("unreadable", &id, "ann", " ", false).await,
        Err(Error::Invalid(_))
    ));

    InboxAdmin::of(&stack.store).dismiss("unreadable", &id, "ann", "a test message", false).await.unwrap();
    assert_eq!(receive(&stack, vec![message("m", &body)]).await, [""; 0]);
    assert!(Health::of(&stack.store).status(usize::MAX).await.unwrap().healthy.unwrap() && is_complete(&stack).await);
    let kept = InboxAdmin::of(&stack.store).message("unreadable", &id).await.unwrap();
    assert!(kept.body == Some(body));
    assert_eq!(kept.dismissed.unwrap().by, "ann");

    InboxAdmin::of(&stack.store).dismiss("unreadable", &id, "bob", "it names a person", true).await.unwrap();
    assert!(!format!("{:?}", stack.scan("state").await).contains('ก'));
    assert!(matches!(InboxAdmin::of(&stack.store).retry_message("unreadable", &id).await, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn one_apps_topic_feeds_anothers_inbox() {
    let (ledger, shop) = (Stack::ledger().await, Stack::new(|| shop::app().inbox::<shop::MoneyMoved>()).await);
    ledger.api.open_account("1", 50).await;
    ledger.api.with("X-Correlation-Id", "visit-7").withdraw("1", 20).await.ok();
    ledger.relay().await;

    // With raw delivery and without, so each also comes twice.
    for event in ledger.published() {
        let batch = envelopes(&event)[..2].iter().map(|body| message("m", body)).collect();
        assert_eq!(receive(&shop, batch).await, [""; 0]);
    }
    let events = shop.api.items("/orders/1/events").await;
    assert_eq!(column(&events, "/data"), [json!({"amount": 50}), json!({"amount": -20})]);
    assert_eq!(column(&events, "/correlation_id"), column(&ledger.published(), "/correlationid"));
}

#[tokio::test]
async fn no_part_of_a_long_message_outlives_its_handling_and_a_repeat() {
    let stack = Stack::ledger().await;
    stack.api.open_account("1", 0).await;
    let mut event = payment("p", "1", 10);
    event["padding"] = "ก".repeat(50_000).into();
    let is_erasure = |call: &foldbook_tests::Call| call.body.contains("part#") && call.body.len() < 1000;
    let first = receive(&stack, vec![message("m", &event)]);
    assert!(crashing(&stack, move |call| !call.is_read() && is_erasure(call), first).await.is_none());
    assert!(format!("{:?}", stack.scan("state").await).contains('ก'));
    assert_eq!(receive(&stack, vec![message("m", &event)]).await, [""; 0]);
    assert!(!format!("{:?}", stack.scan("state").await).contains('ก'));
    assert_eq!(stack.api.account("1").await, (2, 10));
}

#[tokio::test]
async fn a_short_list_of_handled_messages_has_the_oldest() {
    let stack = Stack::ledger().await;
    stack.api.open_account("42", 0).await;
    for id in 0..12 {
        let data = json!({"account": "42", "amount": 1, "currency": "USD"});
        let message = json!({"specversion": "1.0", "source": "s", "id": id.to_string(), "type": "payment.received.v1", "data": data});
        InboxAdmin::of(&stack.store).receive(&message.to_string()).await.unwrap();
        stack.clock.advance(std::time::Duration::from_secs(1));
    }
    let listed = InboxAdmin::of(&stack.store).inbox(InboxStatus::Handled, 3).await.unwrap();
    assert_eq!(listed.iter().map(|message| &message.id).collect::<Vec<_>>(), ["0", "1", "2"]);
}
