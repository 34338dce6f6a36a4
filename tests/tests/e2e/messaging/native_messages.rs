//! Messages that are no CloudEvents: EventBridge's own, S3's, and plain JSON.

use super::support::{message, receive};
use foldbook::{
    audit::Health,
    operate::{InboxAdmin, InboxStatus},
};
use foldbook_core::{S3Change, prelude::*};
use foldbook_tests::{Fault, Stack, column};
use serde_json::{Value, json};

/// Keeps what it is told, in order.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Notebook;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Note {
    Write { text: String },
}

impl Aggregate for Notebook {
    const NAME: &str = "notebook";
    const COLLECTION: &str = "notebooks";
    type Command = Note;
    type Internal = ();
    type Event = Note;

    fn decide(&self, note: Note, _: &Context<Self>) -> Decision<Note> {
        Ok(vec![note])
    }

    fn evolve(&mut self, _: &Recorded<Note>) {}
}

fn note(steps: &mut Steps, text: String) -> Result<(), Refusal> {
    steps.send::<Notebook>("note", "1", Note::Write { text });
    Ok(())
}

#[derive(Deserialize, JsonSchema)]
struct StateChange {
    state: String,
}

impl Inbox for StateChange {
    const TYPE: &str = "EC2 Instance State-change Notification";

    fn handle(self, message: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        note(steps, format!("{} {}", message.source, self.state))
    }
}

#[derive(Deserialize, JsonSchema)]
struct Uploaded(S3Change);

impl Inbox for Uploaded {
    const TYPE: &str = S3Change::CREATED;

    fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        note(steps, format!("{}/{} {:?}", self.0.bucket, self.0.key, self.0.size))
    }
}

/// Each `RULE` names the same message in another way. The third is a second handler.
#[derive(Deserialize, JsonSchema)]
struct Shipped<const RULE: u8> {
    parcel: u32,
}

impl<const RULE: u8> Inbox for Shipped<RULE> {
    const TYPE: &str = if RULE == 3 { "delivered" } else { "shipped" };

    fn identify(&self) -> Option<Message> {
        (self.parcel > 0).then(|| Message::new("carrier", format!("{RULE}-{}", self.parcel)))
    }

    fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        steps.send::<Notebook>("first", "1", Note::Write { text: format!("parcel {}", self.parcel) });
        steps.send::<Notebook>("second", "2", Note::Write { text: String::new() });
        Ok(())
    }
}

fn base() -> App {
    App::new("notes").aggregate::<Notebook>().inbox::<StateChange>().inbox::<Uploaded>()
}

fn app() -> App {
    base().inbox::<Shipped<1>>()
}

/// Sends each body raw, and then again by way of SNS. Gives the notes.
async fn notes_after(stack: &Stack, bodies: &[Value]) -> Vec<Value> {
    for body in bodies {
        for body in [body.clone(), json!({"Type": "Notification", "Message": format!("{body:#}")})] {
            assert_eq!(receive(stack, vec![message("m", body)]).await, [""; 0]);
        }
    }
    column(&stack.api.items("/notebooks/1/events").await, "/data/text")
}

async fn parked(stack: &Stack) -> Vec<String> {
    let messages = InboxAdmin::of(&stack.store).inbox(InboxStatus::Parked, 100).await.unwrap();
    messages.into_iter().filter_map(|message| message.reason).collect()
}

pub fn s3_record(key: &str, sequencer: &str) -> Value {
    json!({
        "eventVersion": "2.1", "eventSource": "aws:s3", "eventTime": "2026-03-10T12:00:00.000Z", "eventName": "ObjectCreated:Put",
        "s3": {"bucket": {"name": "scans", "arn": "arn:aws:s3:::scans"}, "object": {"key": key, "size": 3, "sequencer": sequencer}},
    })
}

#[tokio::test]
async fn an_eventbridge_event_counts_once_by_its_id() {
    let event = |id: &str| {
        let detail = json!({"state": "stopped", "Message": "not an envelope"});
        json!({"version": "0", "id": id, "detail-type": StateChange::TYPE, "source": "aws.ec2", "resources": [], "detail": detail})
    };
    let stack = Stack::new(app).await;
    assert_eq!(notes_after(&stack, &[event("a"), event("b"), event("a"), event("")]).await, ["aws.ec2 stopped"; 2]);
    assert!(parked(&stack).await[0].contains("the EventBridge event's id must be"));
}

#[tokio::test]
async fn each_change_in_an_s3_notification_counts_once_under_its_real_key() {
    let (first, second, again) =
        (s3_record("in/caf%C3%A9+a%2Bb.pdf", "01"), s3_record("b", "01"), s3_record("b", "02"));
    let test =
        json!({"Service": "Amazon S3", "Event": "s3:TestEvent", "Time": "2026-03-10T12:00:00.000Z", "Bucket": "scans"});
    let bodies = [test, json!({"Records": [first]}), json!({"Records": [first, second]}), json!({"Records": [again]})];
    let stack = Stack::new(app).await;
    assert_eq!(
        notes_after(&stack, &bodies).await,
        ["scans/in/café a+b.pdf Some(3)", "scans/b Some(3)", "scans/b Some(3)"]
    );
    let inbox = Health::of(&stack.store).status(0).await.unwrap().inbox;
    assert_eq!((inbox.parked, inbox.refused), (0, 0));
}

#[tokio::test]
async fn plain_json_counts_once_by_the_apps_rule_and_is_kept_if_no_rule_or_two_take_it() {
    let stack = Stack::new(app).await;
    let bodies =
        [json!({"parcel": 7, "Message": "on its way"}), json!({"parcel": 7, "attempt": 2}), json!({"parcel": 8})];
    assert_eq!(notes_after(&stack, &bodies).await, ["parcel 7", "parcel 8"]);

    let torn = stack.another_with(app().inbox::<Shipped<3>>()).await;
    let own = json!({"specversion": "1.0", "source": "urn:foldbook:self", "id": "1", "type": "foldbook.resend"});
    for (body, cause) in [
        (json!({"parcel": 0}), "no handler's `identify`"),
        (json!({"parcel": 9}), "both identify"),
        (own, "Foldbook's own"),
    ] {
        let kept = InboxAdmin::of(&torn.store).receive(&body.to_string()).await.unwrap();
        assert!(kept.status == InboxStatus::Parked && kept.reason.as_ref().unwrap().contains(cause), "{kept:?}");
        let retried = InboxAdmin::of(&torn.store).retry_message(&kept.source, &kept.id).await.unwrap();
        assert_eq!(retried.status, InboxStatus::Parked);
    }
}

#[tokio::test]
async fn a_half_handled_message_keeps_its_name_when_a_deploy_changes_the_rule() {
    let stack = Stack::new(app).await;
    stack.faults.always(Fault::dynamodb("AccessDeniedException"), |call| call.body.contains("notebook-2"));
    InboxAdmin::of(&stack.store).receive(r#"{"parcel": 7}"#).await.unwrap();
    let deployed = stack.another_with(base().inbox::<Shipped<2>>()).await;
    assert_eq!(
        InboxAdmin::of(&deployed.store).retry_message("carrier", "1-7").await.unwrap().status,
        InboxStatus::Handled
    );
    assert_eq!(notes_after(&stack, &[]).await, ["parcel 7"]);
}
