//! Each release writes under load, and this code takes over with no command. `scripts/check-upgrade` builds the
//! releases and runs this.

use crate::command_line::FOLDBOOK;
use foldbook_core::Timestamp;
use foldbook_tests::{
    Api, Call, ServedAws, Server, assert_views_match_history, column, eventually, foldbook_command, published_in,
};
use futures::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};
use tokio::time::sleep;

const ACCOUNTS: [&str; 4] = ["a", "b", "c", "d"];
const LATE_ACCOUNT: &str = "late";
const CLIENTS: u64 = 4;
const OPENING_BALANCE: i64 = 100_000;
const COMMANDS_A_PHASE: usize = 80;
/// Until then a migration expects older code to be running. A minute is added for its last ticks.
const MIGRATION_LASTS: Duration = Duration::from_secs(16 * 60);
const TIMER_AMOUNT: i64 = 7;

/// One build of `foldbook`, with a data folder of its own and the tables of all.
struct Release<'a> {
    program: String,
    folder: PathBuf,
    aws: &'a ServedAws,
}

impl Release<'_> {
    fn start(&self) -> Server {
        Server::dev(&self.program, &self.folder, &["--dynamodb-endpoint", &self.aws.url])
    }

    /// What it prints, if it succeeds, and otherwise its error.
    fn run(&self, arguments: &str) -> Result<String, String> {
        let mut command = foldbook_command(&self.program);
        command.args(arguments.split(' ')).args(["--dynamodb-endpoint", &self.aws.url, "--data-dir"]).arg(&self.folder);
        let done = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if done.status.success() { Ok(text(done.stdout)) } else { Err(text(done.stderr)) }
    }
}

/// What an acknowledged command does to each account in the end.
type Changes = Vec<(&'static str, i64)>;

#[derive(Default)]
struct Load {
    /// Where requests go. Those that a killed server leaves unanswered are sent again under their key.
    servers: RefCell<Vec<Api>>,
    acknowledged: RefCell<Vec<Changes>>,
    has_postings: Cell<bool>,
    is_over: Cell<bool>,
}

impl Load {
    async fn client(&self, number: u64) {
        let mut dice = StdRng::seed_from_u64(number);
        for key in (0..).map(|count| format!("{number}-{count}")).take_while(|_| !self.is_over.get()) {
            let (first, amount) = (dice.random_range(0..ACCOUNTS.len()), dice.random_range(1..100));
            let (from, to) = (ACCOUNTS[first], ACCOUNTS[(first + 1) % ACCOUNTS.len()]);
            let entry =
                |account, verb| json!({"path": format!("/accounts/{account}/{verb}"), "body": {"amount": amount}});
            let moved = vec![(from, -amount), (to, amount)];
            let (request, changes) = match dice.random_range(0..6) {
                0 => (
                    json!({"path": format!("/transfers/{key}/request"), "body": {"from": from, "to": to, "amount": amount}}),
                    moved,
                ),
                1 => (
                    json!({"path": "/batch", "body": {"commands": [entry(from, "withdraw"), entry(to, "deposit")]}}),
                    moved,
                ),
                2 if self.has_postings.get() => {
                    let legs = Vec::from_iter(
                        moved.iter().map(|(account, amount)| json!({"account": account, "amount": amount})),
                    );
                    (json!({"path": format!("/postings/{key}/post"), "body": {"legs": legs}}), moved)
                }
                3 => (entry(from, "withdraw"), vec![(from, -amount)]),
                _ => (entry(to, "deposit"), vec![(to, amount)]),
            };
            self.send(&request, &key, &mut dice).await;
            self.acknowledged.borrow_mut().push(changes);
        }
    }

    async fn send(&self, request: &Value, key: &str, dice: &mut StdRng) {
        loop {
            let servers = self.servers.borrow().clone();
            let api = servers[dice.random_range(0..servers.len())].with("Idempotency-Key", key);
            match api.send("POST", request["path"].as_str().unwrap(), request["body"].to_string()).await {
                Ok(answer) if answer.status != 503 => return drop(answer.ok()),
                _ => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    /// Sends the load to these servers until a phase's commands are through.
    async fn phase(&self, servers: &[&Server]) {
        self.servers.replace(servers.iter().map(|server| server.api.clone()).collect());
        let due = self.acknowledged.borrow().len() + COMMANDS_A_PHASE;
        eventually("the phase has ended", async || self.acknowledged.borrow().len() >= due).await;
    }

    fn balance_of(&self, account: &str) -> i64 {
        let all = self.acknowledged.borrow();
        let changes = all.iter().flatten().filter(|change| change.0 == account);
        OPENING_BALANCE + changes.map(|change| change.1).sum::<i64>()
    }
}

/// Gives the server that is left, and the feed as a reader had it from the release.
async fn take_over(load: &Load, new: &Release<'_>, first: Server, format: u32) -> (Server, Vec<Value>) {
    load.has_postings.set(format > 1);
    load.phase(&[&first]).await;
    let read_early = first.api.get("/feed?after=0&limit=1000").await.ok()["items"].as_array().unwrap().clone();
    leave_a_timer(load, &first.api, new.aws).await;
    assert!(new.run("status --check").is_err(), "a store that waits for its migration is not healthy");

    // Both run side by side. The new code is killed as its migration begins, and the release at work.
    let killed = new.start();
    load.phase(&[&first, &killed]).await;
    drop(killed);
    if format > 1 {
        let asked = first.api.post("/integration-events/resend", json!({"stream": "account-a"})).await;
        assert_eq!(asked.status, 202, "the release leaves work in its own shape");
    }
    let serving = new.start();
    load.phase(&[&first, &serving]).await;
    // The release has stopped, but its commands stay valid. It makes one more for the new code to find.
    assert_eq!(first.api.get("/views/account-summary/a").await.status, 500);
    first.api.open_account(LATE_ACCOUNT, OPENING_BALANCE).await;
    drop(first);
    load.has_postings.set(true);
    load.phase(&[&serving]).await;
    load.is_over.set(true);
    (serving, read_early)
}

/// Has the release store a transfer's timer, which falls due after the new code has taken over.
async fn leave_a_timer(load: &Load, api: &Api, aws: &ServedAws) {
    let now = Timestamp::default() + UNIX_EPOCH.elapsed().unwrap();
    let request = json!({"from": "a", "to": "b", "amount": TIMER_AMOUNT, "execute_at": now + Duration::from_secs(180)});
    api.post("/transfers/later/request", request).await.ok();
    let stores_it = |call: &Call| call.is("PutItem", "state") && call.body.contains("timer#transfer-later");
    eventually("the timer is stored", async || aws.faults.take_calls().iter().any(stores_it)).await;
    load.acknowledged.borrow_mut().push(vec![("a", -TIMER_AMOUNT), ("b", TIMER_AMOUNT)]);
}

fn places(events: &[Value]) -> Vec<String> {
    events.iter().map(|event| format!("{} {}", event["stream"], event["version"])).collect()
}

async fn assert_feed_is_whole(api: &Api, new: &Release<'_>, read_early: &[Value]) {
    let mut fed = read_early.to_vec();
    while let page = api.get(&format!("/feed?after={}&limit=1000", fed.last().unwrap()["position"])).await.ok()
        && let Some(items) = page["items"].as_array().filter(|items| !items.is_empty())
    {
        fed.extend_from_slice(items);
    }
    let stored = Vec::from_iter(new.run("events --json").unwrap().lines().map(|line| line.parse::<Value>().unwrap()));
    let (mut fed_places, mut stored_places) = (places(&fed), places(&stored));
    fed_places.sort();
    stored_places.sort();
    assert_eq!(fed_places, stored_places);
    for stream in BTreeSet::from_iter(fed.iter().map(|event| event["stream"].as_str())) {
        let own = fed.iter().filter(|event| event["stream"].as_str() == stream);
        assert!(own.map(|event| event["version"].as_u64()).is_sorted(), "{stream:?} is out of order");
    }
}

async fn assert_all_is_published(api: &Api, folders: [&Path; 2]) {
    let published = folders.map(published_in).concat();
    let sent =
        BTreeSet::from_iter(published.iter().map(|event| format!("{} {}", event["subject"], event["data"]["version"])));
    for account in ACCOUNTS {
        let mut moves = api.items(&format!("/accounts/{account}/events?limit=1000")).await;
        moves.retain(|event| event["type"] != "AccountOpened" && event["type"] != "TransferSettled");
        let unsent = Vec::from_iter(places(&moves).into_iter().filter(|place| !sent.contains(place)));
        assert_eq!(unsent, [""; 0]);
    }
    let ids = BTreeSet::from_iter(column(&published, "/id").into_iter().map(|id| id.to_string()));
    assert_eq!(ids.len(), sent.len(), "the releases gave one event two ids");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the release's binary: run scripts/check-upgrade"]
async fn nothing_is_lost_or_doubled_from_format_1() {
    upgrade_under_load(1, "this release is too old").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the release's binary: run scripts/check-upgrade"]
async fn nothing_is_lost_or_doubled_from_format_2() {
    upgrade_under_load(2, "this release knows only up to 2").await;
}

async fn upgrade_under_load(format: u32, too_old: &str) {
    let (aws, folder) = (&ServedAws::start(None).await, tempfile::tempdir().unwrap());
    let program = std::env::var(format!("FOLDBOOK_FORMAT_{format}")).expect("a variable names the release's binary");
    let old = &Release { program, folder: folder.path().join("old"), aws };
    let new = &Release { program: FOLDBOOK.into(), folder: folder.path().join("new"), aws };
    let (first, load) = (old.start(), &Load::default());
    join_all(ACCOUNTS.map(|account| first.api.open_account(account, OPENING_BALANCE))).await;
    load.servers.replace(vec![first.api.clone()]);

    let clients = join_all((0..CLIENTS).map(|number| load.client(number)));
    let (_, (server, read_early)) = tokio::join!(clients, take_over(load, new, first, format));
    for command in ["status", "reconcile", "rebuild account-summary"] {
        assert!(old.run(command).unwrap_err().contains(too_old), "{command}");
    }
    sleep(MIGRATION_LASTS).await;
    let status: Value = new.run("status --json").unwrap().parse().unwrap();
    assert_eq!(status["format"], json!({"level": 3, "newest": 3, "migrating_until": null}));
    if format > 1 {
        let is_resent = |event: &Value| event["subject"] == "account-a" && event["data"]["version"] == 2;
        assert!(published_in(&new.folder).iter().any(is_resent), "the resend that the release had accepted");
    }
    // A transfer's steps cause further work, so the store is at rest once the money is where it belongs and a check passes.
    let api = &server.api;
    for account in ACCOUNTS {
        eventually("the transfers have ended", async || api.account(account).await.1 == load.balance_of(account)).await;
    }
    let verified = || new.run("verify").unwrap();
    eventually("all consumers have caught up", async || {
        let before = verified();
        new.run("reconcile --check").is_ok() && verified() == before
    })
    .await;

    let accounts = [&ACCOUNTS[..], &[LATE_ACCOUNT]].concat();
    for account in &accounts {
        assert_eq!(api.account(account).await.1, load.balance_of(account));
    }
    assert_views_match_history(api, &accounts).await;
    assert_feed_is_whole(api, new, &read_early).await;
    assert_all_is_published(api, [&old.folder, &new.folder]).await;
    println!("{} commands were acknowledged. {}", load.acknowledged.borrow().len(), verified());
}
