//! Clients that send random requests over HTTP to any process, and note when each began and ended.

use super::model::{ACCOUNTS, Account, Exchange, Ledger, Leg, Told};
use foldbook_tests::{Answer, Api};
use porcupine_rs::Operation;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

/// Far more than a sound store needs under these faults.
const TRIES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Read,
    Command,
    Batch,
    Decision,
}

pub struct History {
    /// The processes' addresses, which change when one is killed.
    pub processes: RefCell<Vec<Api>>,
    pub operations: RefCell<Vec<(Kind, Operation<Ledger>)>>,
    /// Also those requests that left no operation.
    pub begun: Cell<usize>,
    pub started: Instant,
}

pub struct Client<'a> {
    history: &'a History,
    number: u32,
    dice: StdRng,
}

impl<'a> Client<'a> {
    pub fn new(history: &'a History, number: u32) -> Self {
        Self { history, number, dice: StdRng::seed_from_u64(number.into()) }
    }

    pub async fn work(mut self, requests: usize) {
        for request in 0..requests {
            let kind =
                [Kind::Read, Kind::Command, Kind::Command, Kind::Batch, Kind::Decision][self.dice.random_range(0..5)];
            self.history.begun.update(|begun| begun + 1);
            let call_time = self.now();
            let exchange = match kind {
                Kind::Read => self.read().await,
                _ => Some(self.write(kind, &format!("{}-{request}", self.number)).await),
            };
            let Some(op) = exchange else { continue };
            let is_open = matches!(op, Exchange::Write { told: Told::Nothing, .. });
            let return_time = if is_open { i64::MAX } else { self.now() };
            let operation = Operation { client_id: Some(self.number), call_time, return_time, op, metadata: None };
            self.history.operations.borrow_mut().push((kind, operation));
        }
    }

    fn now(&self) -> i64 {
        self.history.started.elapsed().as_nanos() as i64
    }

    /// Asks one process after another, under one idempotency key, until one answers for sure.
    async fn send(&mut self, method: &str, path: &str, body: &str, key: &str) -> Option<Answer> {
        for _ in 0..TRIES {
            let processes = self.history.processes.borrow().clone();
            let api = processes[self.dice.random_range(0..processes.len())].with("Idempotency-Key", key);
            match api.send(method, path, body).await {
                Ok(answer) if answer.status == 500 => return None,
                Ok(answer) if answer.status < 500 => return Some(answer),
                _ => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
        None
    }

    async fn read(&mut self) -> Option<Exchange> {
        let account = self.dice.random_range(0..ACCOUNTS);
        let found = self.send("GET", &format!("/accounts/{account}"), "", "read").await?.ok();
        let found = Account { version: found["version"].as_u64()?, balance: found["state"]["balance"].as_i64()? };
        Some(Exchange::Read { account, found })
    }

    async fn write(&mut self, kind: Kind, key: &str) -> Exchange {
        let (from, amount) = (self.dice.random_range(0..ACCOUNTS), self.dice.random_range(1..10));
        let to = (from + self.dice.random_range(1..ACCOUNTS)) % ACCOUNTS;
        let mut legs = vec![Leg { account: from, amount: -amount }, Leg { account: to, amount }];
        let request = match kind {
            Kind::Batch => json!({"path": "/batch", "body": {"commands": Vec::from_iter(legs.iter().map(command))}}),
            Kind::Decision => {
                let legs = legs.iter().map(|leg| json!({"account": leg.account.to_string(), "amount": leg.amount}));
                json!({"path": format!("/postings/{key}/post"), "body": {"legs": Vec::from_iter(legs)}})
            }
            _ => {
                legs.remove(self.dice.random_range(0..2));
                command(&legs[0])
            }
        };
        let answer = self.send("POST", request["path"].as_str().unwrap(), &request["body"].to_string(), key).await;
        let told = answer.map_or(Told::Nothing, |answer| told_by(answer, &legs));
        Exchange::Write { legs, told }
    }
}

fn command(Leg { account, amount }: &Leg) -> Value {
    let verb = if *amount > 0 { "deposit" } else { "withdraw" };
    json!({"path": format!("/accounts/{account}/{verb}"), "body": {"amount": amount.abs()}})
}

fn told_by(answer: Answer, legs: &[Leg]) -> Told {
    if answer.status != 200 {
        answer.refused("insufficient-funds");
        return Told::InsufficientFunds;
    }
    let listed = ["results", "others"].iter().filter_map(|list| answer.json[list].as_array()).flatten();
    let streams = Vec::from_iter(listed.chain([&answer.json]));
    let version = |leg: &Leg| {
        let own = streams.iter().find(|moved| moved["stream"] == format!("account-{}", leg.account));
        own.and_then(|moved| moved["version"].as_u64()).expect("the answer has a version for each leg")
    };
    Told::Stored(legs.iter().map(version).collect())
}
