//! One empty database with the tables of both libraries, behind a meter.

use crate::{Result, meter::Meter, peer};
use aws_lambda_events::dynamodb::{Event, EventRecord};
use foldbook::{Platform, Resources, Store, lambda::handlers};
use foldbook_cli::local::{self, Emulator, ShardReader};
use foldbook_core::{App, Timestamp};
use futures::future::{join, join_all};
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};
use tempfile::TempDir;
use tokio::time::Instant;

pub struct Rig {
    pub meter: Meter,
    pub emulator: Emulator,
    pub resources: Resources,
    pub folder: TempDir,
    shards: ShardReader,
    sqs: aws_sdk_sqs::Client,
    /// Its instances' clocks start here, and follow simulated time too.
    started: Instant,
}

const START: Timestamp = Timestamp::from_millis(1_773_144_000_000);

pub fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(900)
}

impl Rig {
    /// The feed is off until `resources` says otherwise.
    pub async fn new() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Self::on(Emulator::in_memory(folder.path())?, folder).await
    }

    /// For many commits: in memory, each write reads all of the table's stream.
    pub async fn on_disk() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Self::on(Emulator::on_disk(folder.path())?, folder).await
    }

    async fn on(emulator: Emulator, folder: TempDir) -> Result<Self> {
        let (config, mut resources) = (emulator.sdk_config(), local::resources(local::TABLE_PREFIX));
        resources.feed_partitions = 0;
        local::create_missing_tables(&config, local::TABLE_PREFIX).await?;
        peer::create_tables(&aws_sdk_dynamodb::Client::new(&config)).await?;
        let shards = ShardReader::open(&config, &resources.events_table).await?;
        let (meter, sqs) = (Meter::new(emulator.clone()), aws_sdk_sqs::Client::new(&config));
        Ok(Self { meter, emulator, resources, folder, shards, sqs, started: Instant::now() })
    }

    /// A new instance of Foldbook, with an empty cache.
    pub fn instance(&self, app: App) -> Result<Store> {
        instance(&local::sdk_config(self.meter.clone()), &self.resources, self.started, app)
    }

    /// Makes instances also once the rig has been handed on.
    pub fn instances(&self, app: fn() -> App) -> impl Fn() -> Result<Store> + use<> {
        let (config, resources, started) =
            (local::sdk_config(self.meter.clone()), self.resources.clone(), self.started);
        move || instance(&config, &resources, started, app())
    }

    /// An instance whose calls are free, and take no simulated time.
    pub fn observer(&self, app: App) -> Result<Store> {
        instance(&self.emulator.sdk_config(), &self.resources, self.started, app)
    }

    /// An instance for the relay, with the app's views built and the meter at zero.
    pub async fn deployed(&self, app: App) -> Result<Store> {
        let store = self.instance(app)?;
        handlers::tick(&store, deadline()).await?;
        self.meter.take();
        Ok(store)
    }

    pub fn client(&self) -> aws_sdk_dynamodb::Client {
        aws_sdk_dynamodb::Client::new(&local::sdk_config(self.meter.clone()))
    }

    /// The stream's new records. Lambda's own reads of a stream are free, so these pass the meter.
    pub async fn records(&mut self) -> Result<Vec<EventRecord>> {
        let mut records = Vec::new();
        while let page = self.shards.read(1000).await?
            && !page.is_empty()
        {
            records.extend(page);
        }
        Ok(records)
    }

    /// Relays in batches of `size` until sagas cause no more.
    pub async fn relay(&mut self, store: &Store, size: usize) -> Result {
        while let records = self.records().await?
            && !records.is_empty()
        {
            deliver(store, &records, size).await?;
        }
        Ok(())
    }

    /// The next batch of the work queue. Lambda's own polling is not metered either.
    pub async fn work(&self) -> Result<Vec<String>> {
        let received = self.sqs.receive_message().queue_url(local::WORK_QUEUE).max_number_of_messages(10).send();
        Ok(received.await?.messages.into_iter().flatten().filter_map(|message| message.body).collect())
    }

    /// As `relay`, with a relay for each shard side by side, and a worker for what they hand off.
    pub async fn relay_by_shard(&mut self, relays: &[Store], worker: &Store, size: usize) -> Result {
        while let (records, work) = (self.records().await?, self.work().await?)
            && !(records.is_empty() && work.is_empty())
        {
            let shard = async |(number, store)| {
                let own = Vec::from_iter(records.iter().filter(|one| shard_of(one, relays.len()) == number).cloned());
                for batch in own.chunks(size) {
                    deliver_until_done(store, batch).await;
                }
            };
            join(join_all(relays.iter().enumerate().map(shard)), handlers::work(worker, &work, deadline())).await;
        }
        Ok(())
    }

    pub fn published(&self) -> Result<usize> {
        Ok(std::fs::read_to_string(self.folder.path().join(local::PUBLISHED))?.lines().count())
    }
}

fn instance(config: &aws_config::SdkConfig, resources: &Resources, started: Instant, app: App) -> Result<Store> {
    Ok(Store::new(app, Platform::new(config, resources.clone()).with_clock(move || START + started.elapsed()))?)
}

pub async fn deliver(store: &Store, records: &[EventRecord], size: usize) -> Result {
    for records in records.chunks(size) {
        let mut batch = Event::default();
        batch.records = records.to_vec();
        let failures = handlers::relay(store, batch, deadline()).await.batch_item_failures;
        ensure(failures.is_empty(), "the relay failed a record")?;
    }
    Ok(())
}

pub async fn deliver_until_done(store: &Store, records: &[EventRecord]) {
    while deliver(store, records, records.len()).await.is_err() {}
}

pub fn stream_of(record: &EventRecord) -> String {
    serde_json::json!(record.change.keys)["s"]["S"].as_str().unwrap_or_default().into()
}

/// A stream's records all lie in one shard.
pub fn shard_of(record: &EventRecord, shards: usize) -> usize {
    let mut hasher = DefaultHasher::new();
    stream_of(record).hash(&mut hasher);
    hasher.finish() as usize % shards
}

/// A figure counts only if the work was done.
pub fn ensure(holds: bool, otherwise: &str) -> Result {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
