//! Nothing depends on how a value is spelled or happens to be ordered, and no number is rounded on its way.

use super::{adopt_with, compare::differences, event, unchecked};
use foldbook::{
    audit::Verifier,
    copy::{Adoption, Copier, record},
};
use foldbook_core::{
    PastEvent,
    erased::{Domain, RawEvent},
    prelude::*,
};
use foldbook_tests::Stack;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json, value::RawValue};
use std::collections::{HashMap, HashSet};

/// A number as it is spelled.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Reading(#[schemars(with = "Value")] Box<RawValue>);

impl PartialEq for Reading {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Filing {
    Tag { tags: HashSet<String>, counts: HashMap<String, u64>, order: Vec<u64>, note: Option<String> },
    Measure { total: u128, readings: Vec<Reading> },
}

/// With `OFF`, it is a build whose total is one more than it should be.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Folder<const OFF: bool = false> {
    tags: HashSet<String>,
    total: u128,
    readings: Vec<Reading>,
}

impl<const OFF: bool> Aggregate for Folder<OFF> {
    const NAME: &str = "folder";
    const COLLECTION: &str = "folders";
    const SNAPSHOT_EVERY: u64 = 1;
    type Command = Filing;
    type Internal = ();
    type Event = Filing;

    fn decide(&self, filing: Filing, _: &Context<Self>) -> Decision<Filing> {
        Ok(vec![filing])
    }

    fn evolve(&mut self, event: &Recorded<Filing>) {
        match event.data.clone() {
            Filing::Tag { tags, .. } => self.tags.extend(tags),
            Filing::Measure { total, readings } => (self.total, self.readings) = (total + u128::from(OFF), readings),
        }
    }

    fn upcasters() -> Vec<Upcaster> {
        vec![Upcaster::new("Measure", 1, |data| rename(data, "values", "readings"))]
    }
}

fn rename(data: &mut Value, from: &str, to: &str) {
    data[to] = data.as_object_mut().unwrap().remove(from).unwrap();
}

fn app() -> App {
    App::new("files").aggregate::<Folder>().transformation("turn", |mut event: PastEvent| {
        rename(&mut event.data, "sum", "total");
        event.data["values"].as_array_mut().unwrap().reverse();
        vec![event]
    })
}

/// One command, in any of the ways that JSON can spell it.
fn spelling(random: &mut StdRng, order: [u64; 2]) -> String {
    let mut number =
        |n: u64| [format!("{n}"), format!("{n}.0"), format!("{n}0e-1")][random.random_range(..3usize)].clone();
    let counts = Vec::from_iter((1..6).map(|n| format!(r#""k{n}": {}"#, number(n))));
    let order = order.map(number).join(",");
    let accent = [r#""é""#, r#""\u00e9""#][random.random_range(..2usize)];
    let tags = [accent, r#""a""#, r#""b""#, r#""c""#, r#""d""#].map(String::from).to_vec();
    let note = random.random_bool(0.5).then(|| r#""note": null"#.to_owned());
    let mut shuffled = |mut parts: Vec<String>| {
        parts.shuffle(random);
        parts.join([",", " ,\n"][random.random_range(..2usize)])
    };
    let (tags, counts) = (shuffled(tags), shuffled(counts));
    let fields = [format!(r#""tags":[{tags}]"#), format!(r#""counts":{{{counts}}}"#), format!(r#""order":[{order}]"#)];
    format!("{{{}}}", shuffled(fields.into_iter().chain(note).collect()))
}

#[tokio::test]
async fn two_spellings_of_one_command_have_one_fingerprint() {
    let stack = Stack::new(app).await;
    let api = stack.api.with("Idempotency-Key", "k");
    let send = async |body: String| api.send("POST", "/folders/a/tag", body).await.unwrap();
    let mut random = StdRng::seed_from_u64(1);
    let first = send(spelling(&mut random, [1, 2])).await.ok();
    for _ in 0..50 {
        assert_eq!(send(spelling(&mut random, [1, 2])).await.ok(), first);
    }
    send(spelling(&mut random, [2, 1])).await.refused("idempotency-key-reused");
}

#[tokio::test]
async fn a_key_has_the_fingerprint_that_format_2_stored() {
    let stack = Stack::new(app).await;
    let body = json!({"tags": ["é"], "counts": {"b": 2, "a": 1}, "order": [2, 1]});
    stack.api.with("Idempotency-Key", "k").post("/folders/a/tag", body).await.ok();
    assert_eq!(stack.scan("events").await[0]["g"].as_s().unwrap(), "76293d7bd25cc5aa9ebc92195fe74c97");
}

#[tokio::test]
async fn hashed_collections_are_adopted_rewritten_verified_and_compared_like_any_other() {
    let (stack, copy) = (Stack::new(app).await, Stack::new(app).await);
    let mut random = StdRng::seed_from_u64(2);
    let tagged =
        |_| RawEvent { data: spelling(&mut random, [1, 2]), ..event("folder-a", "Tag", json!({}), "2020-01-01") };
    let history = Vec::from_iter((0..5).map(tagged));
    assert_eq!(adopt_with(&stack.store, &history, unchecked()).await.new_events, 5);
    let again = adopt_with(&stack.store, &history, unchecked()).await;
    assert_eq!((again.new_events, again.problem_count), (0, 0));

    stack.settle().await;
    let verified = Verifier::of(&stack.store).verify(None, std::io::sink()).await.unwrap();
    assert_eq!((verified.snapshots, verified.problem_count), (1, 0));
    let rewrite =
        Copier::of(&copy.store).rewrite(&Copier::of(&stack.store), Adoption::default(), std::io::sink()).await;
    assert_eq!(rewrite.unwrap().adopted.new_events, 5);
    let (export, recording) = recorded(&stack).await;
    assert!(differences(app(), &export, &recording).is_empty());
}

/// An export, and what `app` makes of it.
async fn recorded(stack: &Stack) -> (Vec<u8>, Vec<u8>) {
    let (mut export, mut recording) = (Vec::new(), Vec::new());
    Copier::of(&stack.store).export(false, &mut export).await.unwrap();
    record(&Domain::of(app()).unwrap(), &export[..], &mut recording).unwrap();
    (export, recording)
}

/// Numbers of every form that no `f64` holds, in pairs that round to the same one.
fn numbers(random: &mut StdRng) -> Vec<String> {
    let mut all = vec!["-0".to_owned(), "1.50".into(), "1E+2".into()];
    for _ in 0..5 {
        let digits = random.random_range(u128::from(u64::MAX)..u128::MAX >> 8);
        let sign = ["", "-"][random.random_range(..2usize)];
        let point = ["", "0.", "7.00"][random.random_range(..3usize)];
        let power = ["", "e5", "E-300"][random.random_range(..3usize)];
        all.extend([digits, digits + 1].map(|digits| format!("{sign}{point}{digits}{power}")));
    }
    all
}

#[tokio::test]
async fn every_number_survives_a_transformation_an_upcaster_and_compare_as_it_was_spelled() {
    let stack = Stack::new(app).await;
    let mut random = StdRng::seed_from_u64(3);
    let (mut history, mut states) = (Vec::new(), Vec::new());
    for id in 10..50 {
        let total = if id == 10 { 20_000_000_000_000_000_001 } else { random.random::<u128>() >> 1 };
        let mut readings = numbers(&mut random);
        let data = format!(r#"{{"sum": {total}, "values": [{}]}}"#, readings.join(", "));
        history.push(RawEvent {
            data,
            schema: Some(1),
            ..event(&format!("folder-{id}"), "Measure", json!({}), "2020-01-01")
        });
        readings.reverse();
        states.push((id, total, readings.join(",")));
    }
    let adopted = adopt_with(&stack.store, &history, Adoption { through: Some("turn"), ..unchecked() }).await;
    assert_eq!(adopted.problem_count, 0, "{adopted:?}");

    let (export, recording) = recorded(&stack).await;
    let found = differences(App::new("files").aggregate::<Folder<true>>(), &export, &recording);
    assert_eq!(found.len(), states.len());
    for ((id, total, readings), difference) in states.into_iter().zip(found) {
        let served = stack.api.get(&format!("/folders/{id}")).await.text;
        assert!(served.contains(&format!(r#""total":{total},"readings":[{readings}]"#)), "{served}");
        let state = |total| format!(r#"{{"readings":[{readings}],"tags":[],"total":{total}}}"#);
        assert_eq!(difference.before.unwrap().get(), state(total));
        assert_eq!(difference.after.unwrap().get(), state(total + 1));
    }
}

#[tokio::test]
async fn verify_finds_a_snapshot_that_is_off_by_one_past_64_bits() {
    let stack = Stack::new(|| App::new("files").aggregate::<Folder<true>>()).await;
    let body = r#"{"total": 20000000000000000001, "readings": []}"#;
    stack.api.send("POST", "/folders/a/measure", body).await.unwrap().ok();
    stack.settle().await;
    let mended = stack.another_with(app()).await;
    assert_eq!(Verifier::of(&mended.store).verify(None, std::io::sink()).await.unwrap().problem_count, 1);
}
