//! A refused message with personal data is neither lost nor left in the clear.

use super::support::*;
use aws_sdk_dynamodb::types::AttributeValue;
use foldbook::{
    copy::{Adoption, Copier},
    operate::{InboxAdmin, InboxStatus},
};
use foldbook_core::prelude::*;
use foldbook_tests::{Item, Stack};
use serde_json::{Value, json};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Fund {
    is_open: bool,
    total: u64,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Deed {
    Open,
    Give { amount: u64, donor: Personal<String> },
}

impl Aggregate for Fund {
    const NAME: &str = "fund";
    const COLLECTION: &str = "funds";
    type Command = Deed;
    type Internal = ();
    type Event = Deed;

    fn decide(&self, deed: Deed, _: &Context<Self>) -> Decision<Deed> {
        match deed {
            Deed::Give { .. } if !self.is_open => Err(Refusal::new("not-open", "the fund is not open")),
            deed => Ok(vec![deed]),
        }
    }

    fn evolve(&mut self, event: &Recorded<Deed>) {
        self.is_open = true;
        self.total += if let Deed::Give { amount, .. } = event.data { amount } else { 0 };
    }
}

#[derive(Deserialize, JsonSchema)]
struct Gift {
    #[serde(alias = "amt")]
    amount: u64,
    donor: Personal<String>,
}

impl Inbox for Gift {
    const TYPE: &str = "gift.v1";

    fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        let donor = self.donor.about(stream("donor-7"));
        steps.send::<Fund>("give", "roof", Deed::Give { amount: self.amount, donor });
        Ok(())
    }
}

fn app() -> App {
    App::new("charity").aggregate::<Fund>().inbox::<Gift>()
}

/// It is long enough to be kept in parts.
fn gift(amount: u64) -> Value {
    let data = json!({"amount": amount, "donor": "Lovelace", "letter": "Lovelace ".repeat(15_000)});
    json!({"specversion": "1.0", "source": "bank", "id": "g", "type": "gift.v1", "data": data})
}

async fn refused_gift() -> Stack {
    let stack = Stack::new(app).await;
    assert_eq!(receive(&stack, vec![message("m", gift(10))]).await, [""; 0]);
    stack
}

async fn is_in_the_clear(stack: &Stack) -> bool {
    format!("{:?}", stack.scan("state").await).contains("Lovelace")
}

/// The fund's total once it is open and the gift is retried.
async fn total_after_a_retry(stack: &Stack) -> Value {
    stack.api.post("/funds/roof/open", json!({})).await.ok();
    InboxAdmin::of(&stack.store).retry_message("bank", "g").await.unwrap();
    state(stack, "/funds/roof").await["total"].take()
}

#[tokio::test]
async fn it_is_sealed_wherever_the_first_try_dies_and_a_retry_pays_it() {
    for step in 0.. {
        let stack = Stack::new(app).await;
        let survived =
            crashing(&stack, after_calls(step), receive(&stack, vec![message("m", gift(10))])).await.is_some();
        receive(&stack, vec![message("m", gift(10))]).await;
        let kept = InboxAdmin::of(&stack.store).message("bank", "g").await.unwrap();
        assert!(kept.status == InboxStatus::Refused && kept.body == Some(gift(10).to_string()), "at call {step}");
        assert!(!is_in_the_clear(&stack).await, "at call {step}");
        assert_eq!(total_after_a_retry(&stack).await, 10);
        if survived {
            return;
        }
    }
}

#[tokio::test]
async fn its_body_goes_when_it_is_dismissed() {
    let stack = refused_gift().await;
    InboxAdmin::of(&stack.store).dismiss("bank", "g", "ann", "sent back", false).await.unwrap();
    assert_eq!(InboxAdmin::of(&stack.store).message("bank", "g").await.unwrap().body, None);
}

#[tokio::test]
async fn it_is_forgotten_with_its_subject_and_a_repeat_brings_back_only_what_is_not_personal() {
    let stack = refused_gift().await;
    stack.api.post("/subjects/donor-7/forget", json!({})).await.ok();
    assert_eq!(InboxAdmin::of(&stack.store).message("bank", "g").await.unwrap().body, None);
    assert_eq!(total_after_a_retry(&stack).await, 0);

    receive(&stack, vec![message("m", gift(10))]).await;
    let kept = InboxAdmin::of(&stack.store).message("bank", "g").await.unwrap();
    assert!(kept.body.is_none() && kept.reason.unwrap().contains(r#""amount":10"#));
    assert!(!is_in_the_clear(&stack).await && !is_complete(&stack).await);
}

#[tokio::test]
async fn a_repeat_brings_back_a_body_that_format_2_dropped() {
    let stack = refused_gift().await;
    let is_the_message = |item: &Item| item["sk"].as_s().unwrap() == "message";
    let mut item = stack.scan("state").await.into_iter().find(is_the_message).unwrap();
    let mut record: Value = item["b"].as_s().unwrap().parse().unwrap();
    (record["body"], record["step_refused"]) = (Value::Null, true.into());
    item.insert("b".into(), AttributeValue::S(record.to_string()));
    stack.dynamodb().put_item().table_name(stack.table("state")).set_item(Some(item)).send().await.unwrap();
    assert!(InboxAdmin::of(&stack.store).retry_message("bank", "g").await.is_err());

    receive(&stack, vec![message("m", gift(10))]).await;
    assert!(!is_in_the_clear(&stack).await);
    assert_eq!(total_after_a_retry(&stack).await, 10);
}

#[tokio::test]
async fn a_repeat_that_dies_leaves_nothing_in_the_clear_once_it_comes_again() {
    let stack = refused_gift().await;
    assert!(crashing(&stack, after_calls(2), receive(&stack, vec![message("m", gift(10))])).await.is_none());
    assert!(is_in_the_clear(&stack).await);
    receive(&stack, vec![message("m", gift(10))]).await;
    assert!(!is_in_the_clear(&stack).await);
}

#[tokio::test]
async fn imported_without_its_keys_it_is_parked_and_fails_no_tick() {
    let (stack, copy, mut export) = (refused_gift().await, Stack::new(app).await, Vec::new());
    Copier::of(&stack.store).export(false, &mut export).await.unwrap();
    Copier::of(&copy.store)
        .with_pending_work(foldbook::copy::PendingWork::Resume)
        .allowing_missing_keys(true)
        .import(std::io::Cursor::new(export))
        .await
        .unwrap();
    assert_eq!(receive(&copy, vec![message("m", gift(10))]).await, [""; 0]);
    let retried = InboxAdmin::of(&copy.store).retry_message("bank", "g").await.unwrap();
    assert!(retried.status == InboxStatus::Parked && retried.reason.unwrap().contains("no data key"));
    copy.clock.advance(std::time::Duration::from_secs(60));
    assert_eq!(copy.tick().await.tried("inbox"), 1);
    InboxAdmin::of(&copy.store).dismiss("bank", "g", "ann", "the keys are lost", false).await.unwrap();
}

#[tokio::test]
async fn another_amount_under_an_alias_is_no_repeat() {
    let stack = Stack::new(app).await;
    stack.api.post("/funds/roof/open", json!({})).await.ok();
    for (amount, status) in [(10, InboxStatus::Handled), (99, InboxStatus::Refused)] {
        let mut message = gift(0);
        message["data"] = json!({"amt": amount, "donor": "Lovelace"});
        assert_eq!(InboxAdmin::of(&stack.store).receive(&message.to_string()).await.unwrap().status, status);
    }
}

#[tokio::test]
async fn it_can_be_retried_in_a_rewritten_store() {
    let (stack, copy) = (refused_gift().await, Stack::new(app).await);
    let rewrite =
        Copier::of(&copy.store).rewrite(&Copier::of(&stack.store), Adoption::default(), std::io::sink()).await;
    assert_eq!(rewrite.unwrap().adopted.problem_count, 0);
    assert!(!is_in_the_clear(&copy).await);
    assert_eq!(total_after_a_retry(&copy).await, 10);
}

#[tokio::test]
async fn what_stays_of_a_handled_one_tells_another_amount_and_cannot_confirm_a_name() {
    let stack = refused_gift().await;
    total_after_a_retry(&stack).await;
    let mut renamed = gift(10);
    renamed["data"]["donor"] = "Babbage".into();
    for (message, status) in [(renamed, InboxStatus::Handled), (gift(11), InboxStatus::Refused)] {
        assert_eq!(InboxAdmin::of(&stack.store).receive(&message.to_string()).await.unwrap().status, status);
    }
}

#[tokio::test]
async fn erasing_a_message_leaves_nothing_in_its_reason() {
    let stack = Stack::new(app).await;
    let mut unread = gift(10);
    unread["data"]["amount"] = "Lovelace".into();
    let parked = InboxAdmin::of(&stack.store).receive(&unread.to_string()).await.unwrap();
    assert!(parked.reason.unwrap().contains("Lovelace"));
    InboxAdmin::of(&stack.store).dismiss("bank", "g", "ann", "it names a person", true).await.unwrap();
    assert!(!is_in_the_clear(&stack).await);
}
