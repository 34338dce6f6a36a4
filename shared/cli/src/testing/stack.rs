//! The stack, and what AWS would do for it: deliver the table's stream and the work queue, and tick.

use super::client::Client;
use crate::{
    causes,
    dev::{deliver, due_messages},
    local::{self, Emulator, ShardReader},
};
use anyhow::Result;
use foldbook::{
    Error, Executed, Platform, Request, Store,
    audit::{Health, Upcoming},
    http::router,
    lambda::handlers,
    operate::InboxAdmin,
};
use foldbook_core::{Aggregate, App, Caller, JointDecision, Projection, Timestamp};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};
use tempfile::TempDir;
use tokio::{sync::Mutex, time::Instant};

/// 2030-01-01T00:00:00Z.
const START_MILLIS: u64 = 1_893_456_000_000;
const BATCH_SIZE: i32 = 100;
/// More rounds of work at one instant than this are taken for a loop, as of a timer that sets itself for now.
const MAX_ROUNDS: usize = 1000;

/// An app on tables of its own, which last as long as this value. Its clock starts at 2030-01-01T00:00:00Z.
///
/// Methods that give no `Result` panic with the cause if the stack cannot do as asked.
#[derive(Clone)]
pub struct TestStack {
    whole: Store,
    /// The same, or bound to a tenant.
    store: Store,
    millis: Arc<AtomicU64>,
    commits: Arc<Mutex<ShardReader>>,
    sqs: aws_sdk_sqs::Client,
    folder: Arc<TempDir>,
}

/// Starting, and sending.
impl TestStack {
    /// A stack with no settings.
    pub async fn start(app: App) -> Self {
        Self::with_settings(app, []).await
    }

    /// A stack whose effects and routes have these settings and secrets. The environment is not read.
    pub async fn with_settings<'a>(app: App, settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let settings = settings.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let stack = or_panic(Self::open(app, settings).await);
        stack.settle().await;
        stack
    }

    async fn open(app: App, settings: BTreeMap<String, String>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let config = Emulator::in_memory(folder.path())?.sdk_config();
        let resources = local::resources(local::TABLE_PREFIX);
        local::create_missing_tables(&config, local::TABLE_PREFIX).await?;
        let commits = Arc::new(Mutex::new(ShardReader::open(&config, &resources.events_table).await?));
        let millis = Arc::new(AtomicU64::new(START_MILLIS));
        let clock = millis.clone();
        let platform = Platform::new(&config, resources)
            .with_clock(move || Timestamp::from_millis(clock.load(SeqCst)))
            .with_variables(move |name| settings.get(name).cloned());
        let store = Store::new(app, platform)?;
        Ok(Self {
            whole: store.clone(),
            store,
            millis,
            commits,
            sqs: aws_sdk_sqs::Client::new(&config),
            folder: folder.into(),
        })
    }

    /// The same stack, with its commands and reads in one tenant. The app must have [`App::tenants`].
    pub fn tenant(&self, name: &str) -> Self {
        Self { store: or_panic(self.whole.for_tenant(&or_panic(name.parse()))), ..self.clone() }
    }

    /// The store, for any typed call.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Runs a command as the developer, for whom no rule is asked.
    pub async fn execute<A: Aggregate>(&self, id: &str, command: A::Command) -> Result<Executed, Error> {
        self.store.execute::<A>(id, command, Request::by(Caller::local())).await
    }

    /// Runs a decision over several streams in the same way.
    pub async fn decide<D: JointDecision>(&self, id: &str, decision: D) -> Result<Executed, Error> {
        self.store.decide(id, decision, Request::by(Caller::local())).await
    }

    /// The HTTP API, with the app's own routes, as this caller sees it.
    pub fn api(&self, caller: Caller) -> Client {
        Client { caller: Some(caller), ..self.anonymous() }
    }

    /// The HTTP API for a request with no token, such as a webhook.
    pub fn anonymous(&self) -> Client {
        Client { router: router(self.store.clone()), caller: None, headers: Vec::new() }
    }

    /// Hands the inbox a message, in any form that its queue takes. The error says why it is refused,
    /// is parked or waits.
    pub async fn message(&self, body: impl ToString) -> Result<(), String> {
        let message = or_panic(InboxAdmin::of(&self.whole).receive(&body.to_string()).await);
        message.reason.map_or(Ok(()), Err)
    }
}

/// Letting time pass.
impl TestStack {
    /// The time on the stack's clock.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_millis(self.millis.load(SeqCst))
    }

    /// Runs views, sagas, effects, the outbox and whatever is due, until nothing is left. The clock stands still.
    pub async fn settle(&self) {
        for _ in 0..MAX_ROUNDS {
            self.relay().await;
            let tick = or_panic(handlers::tick(&self.whole, deadline()).await);
            if tick.was_idle() && !self.work().await {
                return;
            }
        }
        panic!("the stack is still busy after {MAX_ROUNDS} rounds: does a timer keep setting itself for now?");
    }

    /// Moves the clock on. It stops and settles at each timer, occurrence and retry on the way, so each comes at its own
    /// time. Work that has failed for over an hour is tried only at the other stops.
    pub async fn advance(&self, span: Duration) {
        let end = self.now() + span;
        self.settle().await;
        while self.now() < end {
            self.millis.store(or_panic(Upcoming::of(&self.whole).next_stop(end).await).millis(), SeqCst);
            self.settle().await;
        }
    }

    /// Gives workers the messages that are due, and says whether there were any.
    async fn work(&self) -> bool {
        let mut found_any = false;
        while let bodies = or_panic(due_messages(&self.sqs).await)
            && !bodies.is_empty()
        {
            handlers::work(&self.whole, &bodies, deadline()).await;
            found_any = true;
        }
        found_any
    }

    /// Goes on until the relay and the workers cause no more commits.
    async fn relay(&self) {
        let mut commits = self.commits.lock().await;
        loop {
            let mut records = or_panic(commits.read(BATCH_SIZE).await);
            if records.is_empty() && !self.work().await {
                return;
            }
            assert!(deliver(&self.whole, &mut records).await, "the relay could not take its batch");
        }
    }
}

/// Looking. Settle first for all but a stream's own state.
impl TestStack {
    /// A stream's state, which is the default if it has no event.
    pub async fn state<A: Aggregate>(&self, id: &str) -> A {
        or_panic(self.store.load::<A>(id, &Caller::local()).await).map(|loaded| loaded.state).unwrap_or_default()
    }

    /// The row of a view with this key, which is as in its URL.
    pub async fn row<P: Projection>(&self, key: &str) -> Option<P> {
        or_panic(self.store.row::<P>(key, &Caller::local()).await).map(|row| row.data)
    }

    /// The integration events that have been published, as CloudEvents, in order.
    pub fn published(&self) -> Vec<Value> {
        let lines = std::fs::read_to_string(self.folder.path().join(local::PUBLISHED)).unwrap_or_default();
        lines.lines().map(|line| or_panic(serde_json::from_str(line))).collect()
    }

    /// What would need an operator, in words: parked work, parked and refused messages, failing timers, tasks and
    /// jobs, and refused steps that nothing has answered. A test of a happy path ends by checking that there is none.
    pub async fn problems(&self) -> Vec<String> {
        or_panic(Health::of(&self.whole).status(0).await).attention.into_iter().map(|concern| concern.what).collect()
    }
}

fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(600)
}

#[track_caller]
fn or_panic<T>(outcome: Result<T, impl Into<anyhow::Error>>) -> T {
    outcome.unwrap_or_else(|error| panic!("the test stack failed: {}", causes(&*error.into())))
}
