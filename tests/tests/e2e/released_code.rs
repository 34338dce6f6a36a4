//! The first release and this code on one store under load: side by side, rolled back, forward, and past a raise of
//! the format. `scripts/check-upgrade` builds that release and runs this.

use crate::command_line::FOLDBOOK;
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
    time::Duration,
};
use tokio::time::{Instant, sleep_until};

const ACCOUNTS: [&str; 4] = ["a", "b", "c", "d"];
const LATE_ACCOUNT: &str = "late";
const CLIENTS: u64 = 4;
const OPENING_BALANCE: i64 = 100_000;
const COMMANDS_A_PHASE: usize = 80;
/// For this long after the raise, the feed's entries still go in transactions.
const SWITCH_LASTS: Duration = Duration::from_secs(5 * 60);
const TOO_OLD: &str = "this release is too old";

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
    resumes: Cell<Option<Instant>>,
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
            sleep_until(self.resumes.get().unwrap_or_else(Instant::now)).await;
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

/// Gives the server that is left, and the feed as a reader had it from the first release.
async fn deploy_back_and_forth(
    load: &Load,
    old: &Release<'_>,
    new: &Release<'_>,
    first: Server,
) -> (Server, Vec<Value>) {
    load.phase(&[&first]).await;
    let read_early = first.api.get("/feed?after=0&limit=1000").await.ok()["items"].as_array().unwrap().clone();
    let mut serving = first;
    // Forward, back, and forward again. Each time both run side by side, and then the earlier is killed at work.
    for release in [new, old, new] {
        let next = release.start();
        load.phase(&[&serving, &next]).await;
        serving = next;
        load.phase(&[&serving]).await;
    }
    assert!(old.run("status").is_ok(), "the first release cannot use the store before the raise");
    let straggler = old.start();
    load.phase(&[&serving, &straggler]).await;
    new.run("raise-format --yes").unwrap();
    load.phase(&[&serving, &straggler]).await;
    drop(straggler);
    load.phase(&[&serving]).await;
    load.has_postings.set(true);
    load.phase(&[&serving]).await;
    let resumes = Instant::now() + SWITCH_LASTS;
    load.resumes.set(Some(resumes));
    sleep_until(resumes).await;
    new.aws.faults.take_calls();
    load.phase(&[&serving]).await;
    let is_a_plain_entry = |call: &Call| call.is("PutItem", "state") && call.body.contains("\"feed#");
    assert!(new.aws.faults.take_calls().iter().any(is_a_plain_entry));
    load.is_over.set(true);
    (serving, read_early)
}

/// Its commands stay valid on a stream that it can fold, so it makes one for the new code to find.
async fn assert_stopped(load: &Load, old: &Release<'_>) {
    for command in ["status", "reconcile", "rebuild account-summary"] {
        assert!(old.run(command).unwrap_err().contains(TOO_OLD), "{command}");
    }
    let server = old.start();
    assert_eq!(server.api.get("/views/account-summary/a").await.status, 500);
    // It cannot fold a posting, but a snapshot may spare it that.
    match server.api.deposit("a", 1).await.status {
        200 => load.acknowledged.borrow_mut().push(vec![("a", 1)]),
        status => assert_eq!(status, 500),
    }
    server.api.open_account(LATE_ACCOUNT, OPENING_BALANCE).await;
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
#[ignore = "needs the first release's binary: run scripts/check-upgrade"]
async fn nothing_is_lost_or_doubled_from_the_first_release_to_a_raised_format() {
    let (aws, folder) = (&ServedAws::start(None).await, tempfile::tempdir().unwrap());
    let program = std::env::var("FOLDBOOK_RELEASED").expect("FOLDBOOK_RELEASED names the first release's binary");
    let old = &Release { program, folder: folder.path().join("old"), aws };
    let new = &Release { program: FOLDBOOK.into(), folder: folder.path().join("new"), aws };
    let (first, load) = (old.start(), &Load::default());
    join_all(ACCOUNTS.map(|account| first.api.open_account(account, OPENING_BALANCE))).await;
    load.servers.replace(vec![first.api.clone()]);

    let clients = join_all((0..CLIENTS).map(|number| load.client(number)));
    let (_, (server, read_early)) = tokio::join!(clients, deploy_back_and_forth(load, old, new, first));
    assert_stopped(load, old).await;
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
