//! Publishing through an outage of SNS, and sending again.

use super::support::*;
use foldbook::{
    Error,
    audit::Health,
    operate::{OutboxAdmin, Selection},
};
use foldbook_tests::{Fault, Stack, assert_views_match_history, column};
use serde_json::Value;

#[tokio::test]
async fn with_sns_down_views_advance_and_afterwards_every_message_arrives_in_order() {
    let stack = Stack::ledger().await;
    let accounts = ["1", "2", "3"];
    for id in accounts {
        stack.api.open_account(id, 100).await;
    }
    stack.relay().await;
    stack.faults.sns_down(true);
    for round in 1..=4 {
        for id in accounts {
            stack.api.withdraw(id, round).await.ok();
        }
        assert_eq!(stack.deliver(stack.records().await).await, [""; 0]);
    }
    assert_views_match_history(&stack.api, &accounts).await;
    assert_eq!(stack.published().len(), 3);
    let status = Health::of(&stack.store).status(100).await.unwrap();
    assert_eq!((status.outbox.streams, status.outbox.events, status.parked.len()), (3, 12, 3));
    assert_eq!(OutboxAdmin::of(&stack.store).outbox(&Selection::default(), true, 100).await.unwrap().len(), 12);
    assert_eq!(OutboxAdmin::of(&stack.store).outbox(&Selection::default(), false, 7).await.unwrap().len(), 7);

    // A new event must not overtake those that wait, nor may a resend or a half-failed batch.
    stack.faults.sns_down(false);
    stack.api.withdraw("1", 5).await.ok();
    stack.relay().await;
    let second = Selection { stream: Some(stream("account-2")), ..Selection::default() };
    assert_eq!(OutboxAdmin::of(&stack.store).resend(&second).await.unwrap().messages, 1);
    stack.faults.once(Fault::FailFirstEntry, |call| call.operation == "PublishBatch");
    stack.settle().await;
    assert_eq!(published_versions(&stack, "1"), [2, 3, 4, 5, 6, 7]);
    assert_eq!(published_versions(&stack, "2"), [2, 2, 3, 4, 5, 6]);
    assert_eq!(published_versions(&stack, "3"), [2, 3, 4, 5, 6]);
    assert!(Health::of(&stack.store).status(usize::MAX).await.unwrap().healthy.unwrap());
}

#[tokio::test]
async fn a_resend_repeats_the_same_events_past_the_topics_deduplication() {
    let stack = Stack::ledger().await;
    stack.api.open_account("1", 100).await;
    stack.api.open_account("2", 100).await;
    for (time, id) in [("2026-03-11T00:00:00Z", "1"), ("2026-03-12T00:00:00Z", "2"), ("2026-03-13T00:00:00Z", "1")] {
        stack.clock.set(time);
        stack.api.withdraw(id, 1).await.ok();
    }
    stack.relay().await;
    let first = stack.published();
    let resend = async |selection: &Selection| {
        let before = stack.published().len();
        let resent = OutboxAdmin::of(&stack.store).resend(selection).await.unwrap();
        let again = stack.published().split_off(before);
        assert_eq!(resent.messages, again.len() as u64);
        assert!(again.iter().all(|event| first.contains(event)));
        again
    };

    let account = Selection { stream: Some(stream("account-1")), ..Selection::default() };
    let listed = OutboxAdmin::of(&stack.store).outbox(&account, false, 100).await.unwrap();
    let listed: Vec<Value> = listed.iter().map(|message| serde_json::from_str(message.event.get()).unwrap()).collect();
    assert_eq!(column(&listed, "/data/version"), [2, 3, 4]);
    assert_eq!(resend(&account).await, listed);
    assert_eq!(resend(&account).await, listed);

    let (from, to) = ("2026-03-11T00:00:00Z".parse().ok(), "2026-03-12T00:00:00Z".parse().ok());
    assert_eq!(column(&resend(&Selection { stream: None, from, to }).await, "/data/version"), [3, 3]);
    assert!(matches!(
        OutboxAdmin::of(&stack.store).resend(&Selection { stream: None, from: to, to: from }).await,
        Err(Error::Invalid(_))
    ));
    let mistyped = Selection { stream: Some(stream("account-9")), ..Selection::default() };
    assert!(matches!(OutboxAdmin::of(&stack.store).resend(&mistyped).await, Err(Error::NotFound(_))));
}
