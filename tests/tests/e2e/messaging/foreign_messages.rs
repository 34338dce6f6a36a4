//! Other people's messages follow their own rules, not ours.

use super::support::*;
use base64::{Engine, prelude::BASE64_STANDARD};
use foldbook::{
    audit::Health,
    operate::InboxAdmin,
    operate::InboxStatus::{self, Handled, Parked, Refused},
};
use foldbook_tests::Stack;

const PAYMENT: &str = "payment.received.v1";

/// Sends a CloudEvent with these further members, and gives the status and reason under its own id.
async fn outcome(stack: &Stack, id: &str, kind: &str, members: &str) -> (InboxStatus, String) {
    let body = format!(r#"{{"specversion": "1.0", "source": "psp", "id": "{id}", "type": "{kind}", {members}}}"#);
    receive(stack, vec![message(id, body)]).await;
    let recorded = InboxAdmin::of(&stack.store).message("psp", id).await.unwrap();
    (recorded.status, recorded.reason.unwrap_or_default())
}

fn data(amount: &str, spare: &str) -> String {
    format!(r#"{{{spare} "account": "7", "amount": {amount}, "currency": "USD"}}"#)
}

#[tokio::test]
async fn a_payment_is_paid_in_whatever_its_spare_fields_are_called() {
    let stack = Stack::ledger().await;
    stack.api.open_account("7", 0).await;
    let members = [
        format!(r#""data": {}"#, data("1", r#""$type": "Shop.Paid","#)),
        format!(r#""data": {}"#, data("2", r#""$sealed": "x", "more": [{"$clear": 1}],"#)),
        format!(r#""data": {}"#, data("4.0", "")),
        format!(r#""data": null, "data_base64": "{}""#, BASE64_STANDARD.encode(format!("\u{feff}{}", data("8", "")))),
    ];
    for (id, members) in members.iter().enumerate() {
        assert_eq!(outcome(&stack, &id.to_string(), PAYMENT, members).await, (Handled, String::new()), "{members}");
    }
    assert_eq!(stack.api.account("7").await, (5, 15));
}

#[tokio::test]
async fn data_that_could_be_read_in_two_ways_is_parked_under_its_own_id() {
    let stack = Stack::ledger().await;
    stack.api.open_account("7", 0).await;
    let encoded = BASE64_STANDARD.encode(data("900", ""));
    let cases = [
        (format!(r#""data": {}, "data_base64": "{encoded}""#, data("5", "")), "both data and data_base64"),
        (format!(r#""data": {}, "data": {}"#, data("5", ""), data("900", "")), "data twice"),
        (format!(r#""data": {}"#, data("5", r#""amount": 900,"#)), "is repeated"),
        (r#""data": ["7", 3, "USD"]"#.into(), "not an array"),
        (r#""data_base64": "/w==""#.into(), "not UTF-8"),
    ];
    for (id, (members, cause)) in cases.iter().enumerate() {
        let (status, reason) = outcome(&stack, &id.to_string(), PAYMENT, members).await;
        assert!(status == Parked && reason.contains(cause), "{members}: {status} {reason}");
    }
    assert_eq!(stack.api.account("7").await, (1, 0));
}

#[tokio::test]
async fn a_type_that_the_app_does_not_know_is_refused_whatever_its_data() {
    let stack = Stack::ledger().await;
    for (id, members) in [("text", r#""data_base64": "bm8gSlNPTg==""#), ("bytes", r#""data_base64": "/w==""#)] {
        assert_eq!(outcome(&stack, id, "picture.taken", members).await.0, Refused);
    }
    assert_eq!(Health::of(&stack.store).status(0).await.unwrap().attention.len(), 1);
}

#[tokio::test]
async fn an_unreadable_message_that_equals_a_dismissed_one_gets_a_record_of_its_own() {
    let stack = Stack::ledger().await;
    for id in ["first", "second"] {
        for _delivery in 0..2 {
            receive(&stack, vec![message(id, "pay 5 to 7")]).await;
        }
        let parked = InboxAdmin::of(&stack.store).inbox(Parked, 10).await.unwrap();
        assert_eq!(parked.len(), 1, "{id}");
        InboxAdmin::of(&stack.store).dismiss("unreadable", &parked[0].id, "ann", "paid by hand", false).await.unwrap();
    }
}
