//! Feeding the relay's handler from the Streams API, as Lambda does.

use super::INVOCATION;
use crate::{
    Connection, causes,
    local::{CHECKPOINT, Checkpoint, ShardReader, write_whole},
};
use anyhow::Result;
use aws_config::SdkConfig;
use aws_lambda_events::dynamodb::{Event, EventRecord};
use foldbook::{
    Store,
    lambda::handlers,
    operate::{BuildAdmin, Rebuild},
};
use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

const BATCH_SIZE: i32 = 100;
/// Lambda polls four times a second. Here that only matters for writes that the API did not make.
const POLL_EVERY: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// How the rest of the process wakes the relay, and waits for it.
#[derive(Default)]
pub(super) struct RelaySignals {
    written: Notify,
    found_nothing: Notify,
}

impl RelaySignals {
    pub fn wake(&self) {
        self.written.notify_one();
    }

    /// It waits for two reads that find nothing, since the first may have begun before this call.
    pub async fn until_caught_up(&self) {
        for _ in 0..2 {
            let found_nothing = self.found_nothing.notified();
            self.wake();
            found_nothing.await;
        }
    }
}

pub(super) struct Relay {
    store: Store,
    config: SdkConfig,
    table: String,
    checkpoint: PathBuf,
    signals: Arc<RelaySignals>,
}

impl Relay {
    pub(super) fn new(connection: &Connection, folder: &Path, signals: Arc<RelaySignals>) -> Self {
        Self {
            store: connection.store.clone(),
            config: connection.config.clone(),
            table: connection.resources.events_table.clone(),
            checkpoint: folder.join(CHECKPOINT),
            signals,
        }
    }

    pub(super) async fn run(self) {
        loop {
            let Err(error) = self.follow().await;
            tracing::warn!(error = causes(&*error), "the relay will start again from its checkpoint");
            sleep(RETRY_AFTER).await;
        }
    }

    async fn follow(&self) -> Result<Infallible> {
        let mut reader = ShardReader::open(&self.config, &self.table).await?;
        let resumed = match self.saved() {
            Some(checkpoint) => reader.resume(checkpoint).await.is_ok(),
            None => false,
        };
        if !resumed {
            // Records may have expired unread. The job is stored, so the ticks finish it even across a crash.
            BuildAdmin::of(&self.store).start_reconcile(Rebuild::default()).await?;
        }
        loop {
            let mut records = reader.read(BATCH_SIZE).await?;
            if records.is_empty() {
                self.signals.found_nothing.notify_waiters();
                let _ = timeout(POLL_EVERY, self.signals.written.notified()).await;
                continue;
            }
            while !deliver(&self.store, &mut records).await {
                sleep(RETRY_AFTER).await;
            }
            write_whole(&self.checkpoint, &serde_json::to_vec(reader.checkpoint())?)?;
        }
    }

    fn saved(&self) -> Option<Checkpoint> {
        serde_json::from_slice(&std::fs::read(&self.checkpoint).ok()?).ok()
    }
}

/// Hands the records to the relay once, and says whether it took all. If not, they now start at the first that failed.
pub(crate) async fn deliver(store: &Store, records: &mut Vec<EventRecord>) -> bool {
    let mut batch = Event::default();
    batch.records = records.clone();
    let failures = handlers::relay(store, batch, Instant::now() + INVOCATION).await.batch_item_failures;
    let failed =
        |record: &EventRecord| failures.iter().any(|failure| failure.item_identifier == record.change.sequence_number);
    records.drain(..records.iter().position(failed).unwrap_or(0));
    failures.is_empty()
}
