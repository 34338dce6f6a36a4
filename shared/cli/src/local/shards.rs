//! Reading a table's DynamoDB stream, as Lambda's event source mapping does.

use anyhow::{Context, Result, anyhow, bail};
use aws_config::SdkConfig;
use aws_lambda_events::dynamodb::EventRecord;
use aws_sdk_dynamodbstreams::{
    Client,
    types::{Record, ShardIteratorType},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

/// How far a stream has been read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The stream's ARN. A table that is made again has another.
    pub stream: String,
    /// The last sequence number read in each shard.
    pub shards: BTreeMap<String, String>,
}

/// Reads every shard of one table's stream.
pub struct ShardReader {
    client: Client,
    checkpoint: Checkpoint,
    iterators: BTreeMap<String, String>,
    ended: BTreeSet<String>,
}

impl ShardReader {
    /// A reader at the oldest record of `table`'s stream.
    pub async fn open(config: &SdkConfig, table: &str) -> Result<Self> {
        let described = aws_sdk_dynamodb::Client::new(config).describe_table().table_name(table).send().await?;
        let stream = described.table.and_then(|table| table.latest_stream_arn);
        let stream = stream.ok_or_else(|| anyhow!("the table {table} has no stream: turn on NEW_IMAGE"))?;
        let checkpoint = Checkpoint { stream, shards: BTreeMap::new() };
        Ok(Self { client: Client::new(config), checkpoint, iterators: BTreeMap::new(), ended: BTreeSet::new() })
    }

    /// The place just after the last record that was returned.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// Goes to `checkpoint`. If that fails, as it does once its records have expired, the reader is at
    /// the oldest record.
    pub async fn resume(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.rewind();
        if checkpoint.stream != self.checkpoint.stream {
            bail!("the checkpoint belongs to another stream");
        }
        self.checkpoint = checkpoint;
        let found = self.find_shards().await.and_then(|()| {
            let gone = self.checkpoint.shards.keys().find(|shard| !self.iterators.contains_key(*shard));
            gone.map_or(Ok(()), |shard| Err(anyhow!("the shard {shard} has expired")))
        });
        found.inspect_err(|_| self.rewind())
    }

    fn rewind(&mut self) {
        self.checkpoint.shards.clear();
        self.iterators.clear();
        self.ended.clear();
    }

    /// Up to `limit` further records of one shard, in the shape that Lambda delivers. After an
    /// error, call it again: no record is passed over.
    pub async fn read(&mut self, limit: i32) -> Result<Vec<EventRecord>> {
        if self.iterators.is_empty() {
            self.find_shards().await?;
        }
        for (shard, iterator) in self.iterators.clone() {
            let page = self.client.get_records().shard_iterator(iterator).limit(limit).send().await;
            // Iterators expire; the next call makes new ones from the checkpoint.
            let page = page.inspect_err(|_| self.iterators.clear())?;
            let records = page.records.unwrap_or_default().into_iter().map(|record| self.for_lambda(record));
            let records = records.collect::<Result<Vec<_>, _>>()?;
            if let Some(last) = records.last().and_then(|record| record.change.sequence_number.clone()) {
                self.checkpoint.shards.insert(shard.clone(), last);
            }
            match page.next_shard_iterator {
                Some(next) => drop(self.iterators.insert(shard, next)),
                None => {
                    // Its children are found by the next call.
                    self.ended.insert(shard);
                    self.iterators.clear();
                    return Ok(records);
                }
            }
            if !records.is_empty() {
                return Ok(records);
            }
        }
        Ok(Vec::new())
    }

    async fn find_shards(&mut self) -> Result<()> {
        let stream = &self.checkpoint.stream;
        let mut iterators = BTreeMap::new();
        let mut start = None;
        loop {
            let page = self.client.describe_stream().stream_arn(stream).set_exclusive_start_shard_id(start).send();
            let page = page.await?.stream_description.context("DescribeStream returned no description")?;
            let shards = page.shards().iter().filter_map(|shard| shard.shard_id());
            for shard in shards.filter(|shard| !self.ended.contains(*shard)) {
                let after = self.checkpoint.shards.get(shard).cloned();
                let kind = match after {
                    Some(_) => ShardIteratorType::AfterSequenceNumber,
                    None => ShardIteratorType::TrimHorizon,
                };
                let request = self.client.get_shard_iterator().stream_arn(stream).shard_id(shard);
                let found = request.shard_iterator_type(kind).set_sequence_number(after).send().await?;
                iterators.extend(found.shard_iterator.map(|iterator| (shard.to_owned(), iterator)));
            }
            start = page.last_evaluated_shard_id;
            if start.is_none() {
                self.iterators = iterators;
                return Ok(());
            }
        }
    }

    fn for_lambda(&self, record: Record) -> Result<EventRecord> {
        let change = record.dynamodb.context("a stream record has no dynamodb field")?;
        let item = |image: Option<_>| serde_dynamo::Item::from(image.unwrap_or_else(std::collections::HashMap::new));
        Ok(serde_json::from_value(json!({
            "eventID": record.event_id.unwrap_or_default(),
            "eventName": record.event_name.as_ref().map_or("", |name| name.as_str()),
            "eventSource": "aws:dynamodb",
            "eventSourceARN": self.checkpoint.stream,
            "awsRegion": record.aws_region.unwrap_or_default(),
            "dynamodb": {
                "ApproximateCreationDateTime": change.approximate_creation_date_time.map_or(0, |time| time.secs()),
                "Keys": item(change.keys),
                "NewImage": item(change.new_image),
                "SequenceNumber": change.sequence_number,
                "SizeBytes": change.size_bytes.unwrap_or_default(),
            },
        }))?)
    }
}
