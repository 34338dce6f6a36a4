//! A domain in which a lost, repeated or reordered event shows, and a quick way to give it a long history.

use aws_sdk_dynamodb::types::{PutRequest, WriteRequest};
use foldbook_core::{erased::StoredEvent, prelude::*};
use foldbook_tests::{Answer, Api, Commit, Head, Stack};
use serde_json::{Value, json};

/// Snapshots every `EVERY` events.
#[derive(Default, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally<const EVERY: u64, const STATE: u32 = 1> {
    pub sum: i64,
    /// Depends on the order of the events.
    pub trail: i64,
    pub notes: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    /// One event for each amount. The sum may not end below zero.
    Add {
        amounts: Vec<i64>,
    },
    Note {
        text: String,
    },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Added { by: i64 },
    Noted { text: String },
}

impl<const EVERY: u64, const STATE: u32> Aggregate for Tally<EVERY, STATE> {
    const NAME: &str = "tally";
    const COLLECTION: &str = "tallies";
    const SNAPSHOT_EVERY: u64 = EVERY;
    const STATE_VERSION: u32 = STATE;
    type Command = Command;
    type Internal = ();
    type Event = Event;

    fn decide(&self, command: Command, _: &Context<Self>) -> Decision<Event> {
        match command {
            Command::Add { amounts } if self.sum + amounts.iter().sum::<i64>() < 0 => {
                Err(Refusal::new("below-zero", "the sum would fall below zero"))
            }
            Command::Add { amounts } => Ok(amounts.into_iter().map(|by| Event::Added { by }).collect()),
            Command::Note { text } => Ok(vec![Event::Noted { text }]),
        }
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        match &event.data {
            Event::Added { by } => (self.sum, self.trail) = (self.sum + by, (self.trail * 31 + by) % 1_000_003),
            Event::Noted { text } => self.notes += text,
        }
    }
}

pub fn app<const EVERY: u64>() -> App {
    App::new("tally").aggregate::<Tally<EVERY>>()
}

/// The answer to a GET of a stream that holds just these additions.
pub fn expected(id: &str, amounts: &[i64]) -> Value {
    let trail = amounts.iter().fold(0, |trail, by| (trail * 31 + by) % 1_000_003);
    let state = json!({"sum": amounts.iter().sum::<i64>(), "trail": trail, "notes": ""});
    json!({"stream": format!("tally-{id}"), "version": amounts.len(), "state": state})
}

pub async fn add(api: &Api, id: &str, amounts: &[i64]) -> Answer {
    api.post(&format!("/tallies/{id}/add"), json!({"amounts": amounts})).await
}

/// Appends commits of `size` additions of 1 straight to the table, far faster than commands could.
pub async fn seed(stack: &Stack, id: &str, mut head: Head, commits: usize, size: usize) -> Head {
    let mut puts = Vec::new();
    for _ in 0..commits {
        let event = StoredEvent { kind: "Added".into(), schema: 1, data: r#"{"by":1}"#.into() };
        let mut commit = Commit {
            tenant: Default::default(),
            format: 1,
            stream: format!("tally-{id}").parse().unwrap(),
            version: head.version.next(),
            id: u128::from(head.version.get()).to_be_bytes(),
            time: stack.clock.now(),
            actor: "seed".into(),
            correlation: None,
            causation: None,
            traceparent: None,
            hops: 0,
            keys: Vec::new(),
            fingerprint: None,
            sealed_fingerprint: None,
            batch: None,
            events: vec![event; size],
            previous: head.hash,
            hash: [0; 32],
        };
        commit.hash = commit.computed_hash();
        head = commit.head();
        let put = PutRequest::builder().set_item(Some(commit.item())).build().unwrap();
        puts.push(WriteRequest::builder().put_request(put).build());
    }
    for group in puts.chunks(25) {
        let write = stack.dynamodb().batch_write_item().request_items(stack.table("events"), group.to_vec());
        assert!(write.send().await.unwrap().unprocessed_items.unwrap_or_default().is_empty());
    }
    head
}
