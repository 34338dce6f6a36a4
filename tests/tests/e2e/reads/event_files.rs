//! `events --into`, here on the stack's own bucket. tests/deploy/sql has DuckDB read a folder.

use crate::{
    tables::Backup,
    tally::{self, add, bare, killed_after},
    tenants::{staff, with_tenants},
};
use foldbook::{Error, Store, audit::EventFiles, copy::Copier, lambda::handlers, operate::TenantAdmin};
use foldbook_cli::local::BUCKET;
use foldbook_core::prelude::*;
use foldbook_tests::{Fault, Stack, column, deadline, eventually};
use serde_json::{Value, json};
use std::{collections::BTreeMap, io::Read, time::Duration};

async fn hourly(store: &Store) -> Value {
    handlers::maintenance(store, json!({"task": "event-files"}), deadline()).await.unwrap()
}

fn s3(stack: &Stack) -> aws_sdk_s3::Client {
    aws_sdk_s3::Client::new(&stack.sdk_config())
}

async fn keys(stack: &Stack, bucket: &str) -> Vec<String> {
    let listed = s3(stack).list_objects_v2().bucket(bucket).prefix("events/").send().await.unwrap();
    listed.contents.into_iter().flatten().filter_map(|object| object.key).collect()
}

async fn lines(stack: &Stack) -> Vec<Value> {
    let mut text = String::new();
    for key in keys(stack, BUCKET).await {
        let object = s3(stack).get_object().bucket(BUCKET).key(key).send().await.unwrap();
        let packed = object.body.collect().await.unwrap().to_vec();
        flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut text).unwrap();
    }
    text.lines().map(|line| line.parse().unwrap()).collect()
}

/// Each stream's versions in the files, in their order there.
async fn versions(stack: &Stack) -> BTreeMap<String, Vec<u64>> {
    let mut all = BTreeMap::<String, Vec<u64>>::new();
    for line in lines(stack).await {
        all.entry(line["stream"].as_str().unwrap().into()).or_default().push(line["version"].as_u64().unwrap());
    }
    all
}

async fn add_and_write(stack: &Stack, times: u64) -> Value {
    add(&stack.store, "a", times).await;
    stack.relay().await;
    hourly(&stack.store).await
}

#[tokio::test]
async fn files_are_by_tenant_withhold_personal_values_and_go_with_their_tenant() {
    let stack = with_tenants(ledger::app).await;
    for tenant in ["acme", "acme2"] {
        let holder = json!({"name": "Ada", "email": "ada@example.com"});
        staff(&stack.api, tenant).post("/accounts/a/open", json!({"currency": "USD", "holder": holder})).await.ok();
    }
    stack.relay().await;
    assert_eq!(hourly(&stack.store).await, json!({"events": 2, "files": 2, "deleted": 0, "waiting": []}));
    let all = lines(&stack).await;
    assert_eq!(column(&all, "/tenant"), ["acme", "acme2"]);
    assert_eq!(all[0]["data"]["holder"], json!({"withheld": true}));
    assert_eq!((&all[0]["aggregate"], &all[0]["type"]), (&json!("account"), &json!("AccountOpened")));

    let files = EventFiles::of(&stack.store);
    let elsewhere = files.bucket("lake", "/events//").unwrap();
    files.write(&elsewhere).await.unwrap();
    assert!(files.bucket(BUCKET, "mine").is_err_and(|error| error.to_string().contains("remove-tenant")));

    let (admin, acme) = (TenantAdmin::of(&stack.store), "acme".parse().unwrap());
    admin.close_tenant(&acme, "sam").await.unwrap();
    stack.clock.advance(Duration::from_secs(600));
    admin.delete_tenant(&acme, Duration::ZERO).await.unwrap();
    assert_eq!(column(&lines(&stack).await, "/tenant"), ["acme2"]);
    assert_eq!(files.write(&elsewhere).await.unwrap().deleted, 1);
    assert_eq!(keys(&stack, "lake").await, keys(&stack, BUCKET).await);
}

#[tokio::test]
async fn a_second_run_reads_only_what_is_new() {
    let stack = Stack::new(bare).await;
    for stream in 0..200 {
        add(&stack.store, &stream.to_string(), 10).await;
    }
    assert_eq!(add_and_write(&stack, 1).await["events"], 2001);
    add(&stack.store, "a", 2).await;
    stack.relay().await;
    stack.faults.take_items_read("events");
    stack.faults.take_calls();
    assert_eq!(hourly(&stack.store).await["events"], 2);
    assert!(stack.faults.take_items_read("events") <= 3);
    assert!(stack.faults.take_calls().iter().all(|call| call.operation != "Scan"));
    assert_eq!(hourly(&stack.store).await["files"], 0);
}

#[tokio::test]
async fn runs_that_are_killed_at_every_call_or_race_write_each_event_once() {
    let stack = Stack::unstarted(bare, |resources| resources.feed_partitions = 3).await;
    stack.tick().await;
    let add_to_each = async || {
        for id in ["a", "b", "c", "d", "e"] {
            add(&stack.store, id, 1).await;
        }
        stack.relay().await;
    };
    let mut rounds = 0;
    loop {
        add_to_each().await;
        rounds += 1;
        let doomed = stack.another().await;
        if killed_after(&doomed, rounds, hourly(&doomed.store)).await.is_some() {
            break;
        }
    }
    assert!(rounds > 10);
    add_to_each().await;
    let (one, other) = (stack.another().await, stack.another().await);
    let (first, second) = tokio::join!(hourly(&one.store), hourly(&other.store));
    assert_eq!(first["events"].as_u64().unwrap() + second["events"].as_u64().unwrap(), 5);
    assert_eq!(Vec::from_iter(versions(&stack).await.into_values()), vec![Vec::from_iter(1..=rounds as u64 + 1); 5]);
}

#[tokio::test]
async fn after_a_restore_the_files_lose_what_the_store_has_lost() {
    for tables in [&["events", "state"][..], &["events"]] {
        let stack = Stack::new(bare).await;
        add_and_write(&stack, 1).await;
        add(&stack.store, "a", 1).await;
        stack.relay().await;
        let backup = Backup::of(&stack, tables).await;
        stack.clock.advance(Duration::from_secs(600));
        add_and_write(&stack, 3).await;
        add_and_write(&stack, 3).await;
        let stack = backup.restore(stack).await;
        stack.tick().await;
        assert_eq!(add_and_write(&stack, 1).await, json!({"events": 2, "files": 1, "deleted": 2, "waiting": []}));
        assert_eq!(versions(&stack).await["tally-a"], [1, 2, 3]);
        assert_eq!(add_and_write(&stack, 1).await["deleted"], 0);
    }
}

#[tokio::test]
async fn a_missing_or_damaged_file_is_written_again() {
    let stack = Stack::new(bare).await;
    for _ in 0..3 {
        add_and_write(&stack, 1).await;
    }
    s3(&stack).delete_object().bucket(BUCKET).key(&keys(&stack, BUCKET).await[1]).send().await.unwrap();
    assert_eq!(hourly(&stack.store).await["events"], 2);
    let damage = s3(&stack).put_object().bucket(BUCKET).key(&keys(&stack, BUCKET).await[1]);
    damage.body(vec![0x1f, 0x8b].into()).send().await.unwrap();
    assert_eq!(hourly(&stack.store).await["events"], 2);
    assert_eq!(versions(&stack).await["tally-a"], [1, 2, 3]);
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct NewerTally {}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum NewerEvent {
    Added { by: u64 },
}

impl Aggregate for NewerTally {
    const NAME: &str = "tally";
    const COLLECTION: &str = "tallies";
    type Command = NewerEvent;
    type Internal = ();
    type Event = NewerEvent;

    fn decide(&self, command: NewerEvent, _: &Context<Self>) -> Decision<NewerEvent> {
        Ok(vec![command])
    }

    fn evolve(&mut self, _: &Recorded<NewerEvent>) {}

    fn upcasters() -> Vec<Upcaster> {
        vec![Upcaster::new("Added", 1, |data| data["by"] = 1.into())]
    }
}

#[tokio::test]
async fn a_new_upcaster_or_another_feed_has_all_files_written_again_and_a_new_view_has_not() {
    let stack = Stack::new(bare).await;
    add_and_write(&stack, 2).await;
    assert_eq!(hourly(&stack.deploy(tally::with_total::<1>()).await.store).await["events"], 0);

    let newer = stack.another_with(App::new("tallies").aggregate::<NewerTally>()).await;
    assert_eq!(hourly(&newer.store).await, json!({"events": 2, "files": 1, "deleted": 1, "waiting": []}));
    let all = lines(&stack).await;
    assert_eq!((column(&all, "/schema"), column(&all, "/data/by")), (vec![json!(2); 2], vec![json!(1); 2]));

    let mut resources = stack.resources.clone();
    resources.feed_partitions = 2;
    let stack = stack.deployed_with(resources).await;
    assert_eq!(hourly(&stack.store).await, json!({"events": 0, "files": 0, "deleted": 0, "waiting": ["default"]}));
    stack.settle().await;
    assert_eq!(hourly(&stack.store).await["deleted"], 1);
    assert_eq!(versions(&stack).await["tally-a"], [1, 2]);
}

#[tokio::test]
async fn another_stores_files_are_refused_and_kept() {
    let (stack, other) = (Stack::new(bare).await, Stack::new(bare).await);
    for own in [&stack, &other] {
        add_and_write(own, 2).await;
    }
    let key = &keys(&other, BUCKET).await[0];
    let theirs = s3(&other).get_object().bucket(BUCKET).key(key).send().await.unwrap().body.collect().await.unwrap();
    s3(&stack).put_object().bucket("lake").key(key).body(theirs.to_vec().into()).send().await.unwrap();
    let files = EventFiles::of(&stack.store);
    let refusal = files.write(&files.bucket("lake", "events").unwrap()).await.unwrap_err();
    assert!(matches!(&refusal, Error::Invalid(text) if text.contains("not this store's")), "{refusal}");
    assert_eq!(keys(&stack, "lake").await.len(), 1);
}

async fn copy_files(from: &Stack, to: &Stack) {
    for key in keys(from, BUCKET).await {
        let object = s3(from).get_object().bucket(BUCKET).key(&key).send().await.unwrap();
        let body = object.body.collect().await.unwrap().to_vec();
        s3(to).put_object().bucket(BUCKET).key(key).body(body.into()).send().await.unwrap();
    }
}

#[tokio::test]
async fn a_stores_files_are_written_anew_by_its_imported_copy() {
    let (source, copy) = (Stack::new(bare).await, Stack::new(bare).await);
    for (index, id) in ["a", "b", "c", "a", "b", "c", "a"].into_iter().enumerate() {
        add(&source.store, id, 1).await;
        source.relay().await;
        if index == 2 {
            hourly(&source.store).await;
        }
    }
    let mut file = Vec::new();
    Copier::of(&source.store).export(true, &mut file).await.unwrap();
    Copier::of(&copy.store).import(std::io::Cursor::new(file)).await.unwrap();
    copy.settle().await;
    copy_files(&source, &copy).await;
    hourly(&copy.store).await;
    assert_eq!(Vec::from_iter(versions(&copy).await.into_values()), [vec![1, 2, 3], vec![1, 2], vec![1, 2]]);
}

#[tokio::test]
async fn a_run_that_another_builds_has_overlapped_says_so() {
    let stack = Stack::new(bare).await;
    add_and_write(&stack, 1).await;
    add(&stack.store, "a", 1).await;
    stack.relay().await;
    let ours = keys(&stack, BUCKET).await.remove(0);
    let theirs = format!("{}-00000000.jsonl.gz", ours.rsplit_once('-').unwrap().0);
    let run = stack.another().await;
    run.faults.once(Fault::Slow(Duration::from_secs(1)), |call| call.operation == "S3 PUT");
    let rival = async {
        eventually("the file's write", async || run.faults.injected() == 1).await;
        s3(&stack).put_object().bucket(BUCKET).key(theirs).send().await.unwrap();
    };
    let (ended, ()) =
        tokio::join!(handlers::maintenance(&run.store, json!({"task": "event-files"}), deadline()), rival);
    assert!(ended.unwrap_err().to_string().contains("another build"));
    assert_eq!(hourly(&stack.store).await["deleted"], 1);
}
