//! A message or a step that comes before its stream is ready.

use super::{desks::*, *};
use crate::{
    messaging::{
        native_messages::s3_record,
        support::{is_complete, parked, payment},
    },
    tickets::{BANK_SECRET, box_office},
};
use foldbook::operate::{InboxAdmin, InboxStatus};
use foldbook_core::{S3Change, prelude::*};
use foldbook_tests::Api;
use hmac::{Hmac, KeyInit, Mac};

async fn bank_says(api: &Api, transfer: &str, order: &str) -> Value {
    let body = json!({"transfer_id": transfer, "order": order, "amount": 4000}).to_string();
    let signature =
        Hmac::<sha2::Sha256>::new_from_slice(BANK_SECRET.as_bytes()).unwrap().chain_update(&body).finalize();
    let signed = api.with("X-Bank-Signature", &hex::encode(signature.into_bytes()));
    signed.send("POST", "/_public/bank", body).await.unwrap().ok()["status"].take()
}

#[tokio::test]
async fn a_webhook_that_comes_before_its_order_is_paid_in_with_no_operator() {
    let (stack, _, _) = box_office().await;
    let buy = async |order: &str| {
        let body = json!({"show": "tosca", "seats": 1, "email": "ada@example.com"});
        stack.api.post(&format!("/orders/{order}/buy"), body).await.ok();
    };
    assert_eq!(bank_says(&stack.api, "t1", "early").await, "waiting");
    pass(&stack, 20 * MINUTE).await;
    assert_eq!(concerns(&stack.store).await, [""; 0]);
    assert!(!is_complete(&stack).await);
    buy("early").await;
    buy("unheld").await;
    assert_eq!(bank_says(&stack.api, "t2", "unheld").await, "waiting");
    pass(&stack, 20 * MINUTE).await;
    for order in ["early", "unheld"] {
        assert_eq!(stack.api.get(&format!("/orders/{order}")).await.ok()["state"]["status"], "paid");
    }
    assert_eq!(bank_says(&stack.api, "t1", "early").await, "handled");
    assert!(is_complete(&stack).await);
}

#[tokio::test]
async fn a_webhook_whose_order_never_comes_ends_as_refused_and_raises_the_alarm() {
    let (stack, _, _) = box_office().await;
    assert_eq!(bank_says(&stack.api, "t1", "never").await, "waiting");
    pass(&stack, 59 * MINUTE).await;
    assert_eq!((bank_says(&stack.api, "t1", "never").await, stack.tick().await.concerns), (json!("waiting"), 0));
    pass(&stack, MINUTE).await;
    assert_eq!((bank_says(&stack.api, "t1", "never").await, stack.tick().await.concerns), (json!("refused"), 1));
    assert_eq!(concerns(&stack.store).await, ["refused-message"]);
    stack.api.get("/orders/never/events").await.problem(404);
}

#[tokio::test]
async fn the_ledgers_payment_waits_for_its_account_and_a_caller_does_not() {
    let stack = Stack::ledger().await;
    let message = InboxAdmin::of(&stack.store).receive(&payment("p", "new", 5).to_string()).await.unwrap();
    assert_eq!(
        (message.status, message.reason.unwrap().as_str()),
        (InboxStatus::Pending, "not yet: not-open: the account has not been opened")
    );
    stack.api.deposit("new", 1).await.refused("not-open");
    stack.api.open_account("new", 0).await;
    pass(&stack, MINUTE).await;
    assert_eq!(stack.api.account("new").await, (2, 5));
}

#[tokio::test]
async fn a_sagas_step_waits_in_order_with_no_alarm_and_is_then_refused() {
    let stack = Stack::new(app).await;
    mood(&stack.store, "a", "later").await;
    mood(&stack.store, "b", "later").await;
    send(&stack.store, "hub", Do::Tell { text: "hi".into(), desks: strings(&["a", "b", "c"]) }).await;
    pass(&stack, 40 * MINUTE).await;
    assert_eq!((concerns(&stack.store).await, parked(&stack).await), (vec![], vec![]));
    assert_eq!(waiting(&stack.store).await, ["consumer desk-hub saga:clerk"]);
    assert!(!is_complete(&stack).await);
    mood(&stack.store, "a", "yes").await;
    // The second step has an hour of its own.
    pass(&stack, 59 * MINUTE).await;
    assert_eq!([notes(&stack.store, "a").await, notes(&stack.store, "hub").await], [strings(&["hi"]), vec![]]);
    pass(&stack, 15 * MINUTE).await;
    assert_eq!([notes(&stack.store, "hub").await, notes(&stack.store, "c").await], [strings(&["refused b"]), vec![]]);
    assert!(is_complete(&stack).await);
}

#[tokio::test]
async fn a_branch_and_a_timer_wait_and_the_month_end_check_knows() {
    let stack = Stack::new(app).await;
    mood(&stack.store, "hub", "later").await;
    mood(&stack.store, "a", "later").await;
    send(&stack.store, "hub", fan("hi", &["a"])).await;
    pass(&stack, 30 * MINUTE).await;
    let found = Health::of(&stack.store).check(None).await.unwrap();
    assert_eq!(Vec::from_iter(found.timers.iter().map(|timer| timer.timer.as_str())), ["clerk@a", "clerk/bell"]);
    assert_eq!(concerns(&stack.store).await, [""; 0]);
    mood(&stack.store, "hub", "yes").await;
    pass(&stack, 30 * MINUTE).await;
    assert_eq!(notes(&stack.store, "hub").await, ["bell", "a refused note"]);
}

#[tokio::test]
async fn the_branches_of_a_message_each_wait_their_time() {
    let stack = Stack::new(app).await;
    let inbox = InboxAdmin::of(&stack.store);
    for desk in ["soon", "ever"] {
        mood(&stack.store, desk, "later").await;
    }
    inbox.receive(&letter("m", json!({"desks": ["ever", "no1", "quick", "soon"]}))).await.unwrap();
    assert_eq!(notes(&stack.store, "quick").await, ["m"]);
    pass(&stack, 30 * MINUTE).await;
    mood(&stack.store, "soon", "yes").await;
    pass(&stack, 30 * MINUTE).await;
    assert_eq!([notes(&stack.store, "quick").await, notes(&stack.store, "soon").await], [["m"], ["m"]]);
    assert_eq!(concerns(&stack.store).await, ["refused-message"]);
}

#[tokio::test]
async fn each_record_of_an_s3_notification_waits_its_time_once() {
    #[derive(Deserialize, JsonSchema)]
    struct Uploaded(S3Change);
    impl Inbox for Uploaded {
        const TYPE: &str = S3Change::CREATED;

        fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
            steps.send_internal::<Desk>("note", &self.0.key, note("uploaded"));
            Ok(())
        }
    }
    let stack = Stack::new(|| app().inbox::<Uploaded>()).await;
    // These streams have no commit, so the first refusal is stored nowhere but in the message.
    let body = json!({"Records": [s3_record("later1", "01"), s3_record("later2", "01")]});
    InboxAdmin::of(&stack.store).receive(&body.to_string()).await.unwrap();
    pass(&stack, 119 * MINUTE).await;
    assert_eq!(concerns(&stack.store).await, [""; 0]);
    pass(&stack, MINUTE).await;
    assert_eq!(concerns(&stack.store).await, ["refused-message"]);
}
