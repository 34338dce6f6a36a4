//! Real HTTP histories of three `foldbook dev` processes on one DynamoDB, judged by a checker that is not ours.

mod clients;
mod model;

use crate::command_line::FOLDBOOK;
use clients::{Client, History, Kind};
use foldbook_tests::{Call, Fault, ServedAws, Server, eventually};
use futures::future::join_all;
use model::{ACCOUNTS, Exchange, Ledger, Told};
use porcupine_rs::{CheckResult, Operation, check_operations_timeout};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::Value;
use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

const PROCESSES: usize = 3;
const CLIENTS: u32 = 6;

fn add_faults(aws: &ServedAws) {
    let mut dice = StdRng::seed_from_u64(1);
    aws.faults.rule(move |call| {
        let a_while = Duration::from_millis(dice.random_range(1..150));
        match dice.random_range(0..40) {
            0 | 1 => Some(Fault::LostReply),
            2 => Some(Fault::Unreachable),
            3 if !call.is_read() => Some(Fault::Late(a_while)),
            4 => Some(Fault::dynamodb("ThrottlingException")),
            5 if call.operation == "TransactWriteItems" => Some(Fault::transaction_conflict()),
            6..10 => Some(Fault::Slow(a_while)),
            _ => None,
        }
    });
}

/// Each client makes this many requests. A third and two thirds of the way, a process is killed and replaced.
async fn record(aws: &ServedAws, requests: usize) -> Vec<(Kind, Operation<Ledger>)> {
    let folder = tempfile::tempdir().unwrap();
    let start = |number: usize| {
        Server::dev(FOLDBOOK, &folder.path().join(number.to_string()), &["--no-relay", "--dynamodb-endpoint", &aws.url])
    };
    let mut servers = Vec::from_iter((0..PROCESSES).map(start));
    let spares = Vec::from_iter((PROCESSES..PROCESSES + 2).map(start));
    for account in 0..ACCOUNTS {
        servers[0].api.open_account(&account.to_string(), 0).await;
    }
    add_faults(aws);

    let processes = Vec::from_iter(servers.iter().map(|server| server.api.clone())).into();
    let history = &History { processes, operations: Default::default(), begun: 0.into(), started: Instant::now() };
    let kill = async {
        for (number, spare) in spares.into_iter().enumerate() {
            let due = (number + 1) * requests * CLIENTS as usize / 3;
            eventually("the clients are under way", async || history.begun.get() >= due).await;
            history.processes.borrow_mut()[number] = spare.api.clone();
            servers[number] = spare;
        }
    };
    tokio::join!(join_all((0..CLIENTS).map(|number| Client::new(history, number).work(requests))), kill);
    history.operations.take()
}

fn verdict(history: Vec<(Kind, Operation<Ledger>)>) -> CheckResult {
    let operations = Vec::from_iter(history.into_iter().map(|(_, operation)| operation));
    check_operations_timeout(&operations, Duration::from_secs(120))
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_reads_batches_and_decisions_are_linearizable_under_faults() {
    let requests = std::env::var("FOLDBOOK_TEST_REQUESTS").map_or(40, |count| count.parse().unwrap());
    let aws = ServedAws::start(None).await;
    let history = record(&aws, requests).await;

    let outcome = |(kind, operation): &(Kind, Operation<Ledger>)| match &operation.op {
        Exchange::Write { told: Told::Nothing, .. } => panic!("{:?} got no answer", operation.op),
        Exchange::Write { told: Told::InsufficientFunds, .. } => (*kind, "refused"),
        _ => (*kind, "done"),
    };
    assert_eq!(BTreeSet::from_iter(history.iter().map(outcome)).len(), 7, "some kind was never refused, or never done");
    assert_eq!(history.len(), requests * CLIENTS as usize);
    assert!(aws.faults.injected() > requests);
    assert_eq!(verdict(history), CheckResult::Ok);
}

/// The processes race freely, so one short history could miss the flaw.
async fn assert_caught(flaw: fn(&Call, &mut Value)) {
    for _ in 0..5 {
        if verdict(record(&ServedAws::start(Some(flaw)).await, 10).await) == CheckResult::Illegal {
            return;
        }
    }
    panic!("five histories of the flawed store passed");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_appends_without_its_condition_is_caught() {
    assert_caught(|call, json| {
        if call.is("PutItem", "events") {
            json.as_object_mut().unwrap().remove("ConditionExpression");
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_whose_reads_are_sometimes_stale_is_caught() {
    static READS: AtomicU64 = AtomicU64::new(0);
    assert_caught(|call, json| {
        if call.is("Query", "events") && call.body.contains("v >= :v") && READS.fetch_add(1, Relaxed).is_multiple_of(2)
        {
            json["ExpressionAttributeValues"][":v"]["N"] = "1000000".into();
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_writes_part_of_a_transaction_is_caught() {
    assert_caught(|call, json| {
        if call.operation == "TransactWriteItems" {
            json["TransactItems"].as_array_mut().unwrap().remove(0);
        }
    })
    .await;
}
