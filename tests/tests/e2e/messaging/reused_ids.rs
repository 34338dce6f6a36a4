//! A message with a known id is a repeat only if it says the same.

use super::support::*;
use foldbook::operate::{InboxAdmin, InboxMessage, InboxStatus};
use foldbook_tests::Stack;
use serde_json::Value;

async fn send(stack: &Stack, message: &Value) -> InboxMessage {
    InboxAdmin::of(&stack.store).receive(&message.to_string()).await.unwrap()
}

#[tokio::test]
async fn a_known_id_with_another_amount_is_kept_once_until_an_operator_decides() {
    let stack = Stack::ledger().await;
    stack.api.open_account("1", 0).await;
    stack.settle().await;
    send(&stack, &payment("p", "1", 10)).await;
    let other = send(&stack, &payment("p", "1", 99)).await;
    assert!(other.status == InboxStatus::Refused && other.reason.unwrap().starts_with("id-reused"));
    assert_eq!(send(&stack, &payment("p", "1", 99)).await.id, other.id);
    stack.settle().await;
    assert!(!is_complete(&stack).await && stack.api.account("1").await.1 == 10);

    for _ in 0..2 {
        InboxAdmin::of(&stack.store).retry_message("/payments", &other.id).await.unwrap();
        for amount in [10, 99] {
            assert_eq!(send(&stack, &payment("p", "1", amount)).await.status, InboxStatus::Handled);
        }
    }
    assert_eq!(stack.api.account("1").await.1, 109);
}

#[tokio::test]
async fn a_repeat_may_differ_in_its_spelling_and_in_what_no_handler_reads() {
    let stack = Stack::ledger().await;
    stack.api.open_account("1", 0).await;
    send(&stack, &payment("p", "1", 10)).await;
    let mut again = payment("p", "1", 10);
    again["data"]["amount"] = 10.0.into();
    again["data"]["attempt"] = 2.into();
    assert_eq!(send(&stack, &again).await.id, "p");

    again["type"] = "payment.refunded.v1".into();
    assert_eq!(send(&stack, &again).await.status, InboxStatus::Refused);
}

#[tokio::test]
async fn a_message_that_is_not_handled_yet_hides_no_other_with_its_id() {
    let stack = Stack::ledger().await;
    for amount in [10, 99, 10] {
        send(&stack, &payment("p", "unopened", amount)).await;
    }
    crate::processes::pass(&stack, std::time::Duration::from_secs(3600)).await;
    assert_eq!(InboxAdmin::of(&stack.store).inbox(InboxStatus::Refused, 9).await.unwrap().len(), 2);
}
