//! The calls that a probe makes.
//!
//! A write whose condition cannot hold shows that it is allowed, and stores nothing. Most of them are of that kind.

use super::{
    arrivals::{REMOVED_AT_ONCE, Signal, Way},
    request::{Attempt, Build, Outcome, ProbeAnswer, ProbeRequest, Run},
};
use crate::{
    aws::{Aws, Deadline, FailedCall, Item, ItemKey, PlannedWrite, Written, from_item, number, unbuilt},
    failure::{Failure, Result, brief},
    handles::Handles,
    inbox::PROBE_TYPE,
    log::PROBE,
    maintenance::FAILED_BATCHES,
    outbox::{Outbox, OutgoingMessage},
    progress::Registrar,
};
use aws_sdk_dynamodb::{
    error::ProvideErrorMetadata,
    types::{AttributeValue::S, ConditionCheck, DeleteRequest, Put, WriteRequest},
};
use aws_sdk_kms::{primitives::Blob, types::DataKeySpec};
use base64::{Engine, prelude::BASE64_STANDARD};
use foldbook_core::{StreamId, erased::Domain};
use serde::Deserialize;
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;

/// Athena and Glue pass over a name that starts with an underscore.
const OBJECT: &str = "archive/_probe";
/// Among the failed batches, maintenance would take it for one.
const OBJECT_OF_THE_RELAY: &str = "_probe";
/// No run lasts this long, so what an earlier one has left may be removed.
const ABANDONED_AFTER: Duration = Duration::from_secs(15 * 60);

impl Run {
    pub(crate) fn last_abandoned(self) -> Self {
        Self(self.0.saturating_sub(ABANDONED_AFTER.as_millis() as u64))
    }

    fn key_among_commits(self) -> Item {
        Item::from([("s".into(), S(PROBE.into())), ("v".into(), number(self.0))])
    }
}

pub(crate) struct Prober {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    registrar: Arc<Registrar>,
    outbox: Arc<Outbox>,
}

impl Prober {
    pub fn new(handles: &Handles) -> Self {
        let handles = &handles.whole_stack();
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            registrar: handles.registrar.clone(),
            outbox: Outbox::of(handles),
        }
    }

    /// Has `make` make each attempt in turn, whatever becomes of the others.
    pub async fn answer(
        &self,
        mut request: ProbeRequest,
        deadline: Deadline,
        make: impl AsyncFn(&Self, Attempt, &mut ProbeRequest) -> Result<()>,
    ) -> ProbeAnswer {
        let mut outcomes = Vec::new();
        for attempt in std::mem::take(&mut request.attempts) {
            let started = Instant::now();
            let error = deadline.allow(Box::pin(make(self, attempt, &mut request))).await.err();
            let milliseconds = started.elapsed().as_millis() as u64;
            outcomes.push(Outcome { attempt, milliseconds, error: error.as_ref().map(brief) });
        }
        ProbeAnswer { build: Build::of(&self.domain, &self.aws.resources), outcomes, wrapped_key: request.wrapped_key }
    }

    pub async fn make_any(&self, attempt: Attempt, request: &mut ProbeRequest) -> Result<()> {
        let run = request.run;
        let names = &self.aws.resources;
        match attempt {
            Attempt::Consume => self.consume().await,
            Attempt::Archive => self.archive().await,
            Attempt::KeepBatch => self.aws.put_object(OBJECT_OF_THE_RELAY, b"").await,
            Attempt::ReplayBatch => self.replay_batch().await,
            Attempt::WriteView => self.write_view(run).await,
            Attempt::WriteBucket => self.aws.put_object(OBJECT, b"").await,
            Attempt::Publish => self.publish(run).await,
            Attempt::CallWorker => self.send(Some(&names.work_queue_url), run, Way::WorkQueue).await,
            Attempt::CallJob => self.send(names.jobs_queue_url.as_deref(), run, Way::JobsQueue).await,
            Attempt::Delete => self.delete_items(run).await,
            _ => self.make_in_the_api(attempt, request).await,
        }
    }

    /// Apart from the rest, whose clients would make the API's functions larger and their cold start longer.
    pub async fn make_in_the_api(&self, attempt: Attempt, request: &mut ProbeRequest) -> Result<()> {
        let run = request.run;
        match attempt {
            Attempt::Read => self.read(run).await,
            Attempt::Append => match self.append(run).await? {
                // The item in its way is that of its own first attempt.
                Written::Rejected { uncertain: true, .. } => Ok(()),
                written => require(written.held()?, "an item was in the way of the append"),
            },
            Attempt::Conflict => require(!self.append(run).await?.held()?, "a second append of one version was stored"),
            Attempt::Transaction => self.transact().await,
            Attempt::Receive => self.may_put(&self.aws.resources.state_table, "inbox#").await,
            Attempt::ReadView => self.read_view(run).await,
            Attempt::MakeKey => self.make_key().await.map(|made| request.wrapped_key = Some(made)),
            Attempt::OpenKey => self.open_key(request.wrapped_key.as_deref().unwrap_or_default()).await,
            Attempt::ReadBucket => self.read_bucket().await,
            Attempt::DenyAppend => self.deny_append().await,
            Attempt::DenyChange => self.deny_change().await,
            Attempt::DenyDelete => self.deny_delete().await,
            other => Err(Failure::fault(format!("the API's functions never attempt {other:?}"))),
        }
    }
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Failure::fault(otherwise)) }
}

fn require_denial<T>(sent: Result<T, FailedCall<impl ProvideErrorMetadata>>, otherwise: &str) -> Result<()> {
    match sent {
        Err(FailedCall { answer: None, failure, .. }) => Err(failure),
        Err(FailedCall { answer: Some(answer), .. }) => {
            require(answer.code().is_some_and(|code| code.starts_with("AccessDenied")), otherwise)
        }
        Ok(_) => Err(Failure::fault(otherwise)),
    }
}

/// For `BatchWriteItem`.
fn deletion_of(key: Item) -> Result<Vec<WriteRequest>> {
    let delete = DeleteRequest::builder().set_key(Some(key)).build().map_err(unbuilt)?;
    Ok(vec![WriteRequest::builder().delete_request(delete).build()])
}

/// The events table.
impl Prober {
    async fn read(&self, run: Run) -> Result<()> {
        self.items_up_to(run).await?;
        self.query(&self.aws.resources.state_table, None, "pk").await?;
        self.registrar.read().await?;
        self.aws.get_item(&self.aws.resources.keys_table, &ItemKey::new(PROBE, PROBE)).await.map(drop)
    }

    async fn items_up_to(&self, run: Run) -> Result<Vec<Item>> {
        let request = (self.aws.dynamodb.query().table_name(&self.aws.resources.events_table).consistent_read(true))
            .key_condition_expression("s = :s AND v <= :v")
            .expression_attribute_values(":s", S(PROBE.into()))
            .expression_attribute_values(":v", number(run.0));
        self.aws.query(request, REMOVED_AT_ONCE).await
    }

    /// The condition is a commit's.
    async fn append(&self, run: Run) -> Result<Written> {
        let put = Put::builder().table_name(&self.aws.resources.events_table).set_item(Some(run.key_among_commits()));
        Ok(self.put(put.condition_expression("attribute_not_exists(s)").build().map_err(unbuilt)?).await)
    }

    async fn put(&self, put: Put) -> Written {
        self.aws.write(vec![PlannedWrite::builder().put(put).build()]).await
    }

    /// The checks that a decision, a personal claim and a unique value put into a transaction.
    async fn transact(&self) -> Result<()> {
        let check = |table: &str, key| {
            let check = ConditionCheck::builder().table_name(table).set_key(Some(key));
            let check = check.condition_expression("attribute_not_exists(absent)").build().map_err(unbuilt)?;
            Ok::<_, Failure>(PlannedWrite::builder().condition_check(check).build())
        };
        let names = &self.aws.resources;
        let random = u32::from_le_bytes(self.aws.random());
        let checks = vec![
            check(&names.events_table, Run(random.into()).key_among_commits())?,
            check(&names.keys_table, ItemKey::new(PROBE, random.to_string()).item())?,
            check(&names.state_table, ItemKey::new(format!("unique#{PROBE}"), random.to_string()).item())?,
        ];
        require(self.aws.write(checks).await.held()?, "a transaction's true condition did not hold")
    }

    async fn deny_append(&self) -> Result<()> {
        let request = (self.aws.dynamodb.put_item().table_name(&self.aws.resources.events_table))
            .set_item(Some(Run(0).key_among_commits()))
            .condition_expression("attribute_exists(s)");
        require_denial(self.aws.call("PutItem", || request.clone().send()).await, "its role may append commits")
    }

    async fn deny_change(&self) -> Result<()> {
        let table = &self.aws.resources.events_table;
        let key = Run(0).key_among_commits();
        let update = (self.aws.dynamodb.update_item().table_name(table).set_key(Some(key.clone())))
            .update_expression("REMOVE e")
            .condition_expression("attribute_exists(s)");
        require_denial(self.aws.call("UpdateItem", || update.clone().send()).await, "its role may update commits")?;
        let batch = self.aws.dynamodb.batch_write_item().request_items(table, deletion_of(key)?);
        let sent = self.aws.call("BatchWriteItem", || batch.clone().send()).await;
        require_denial(sent, "its role may overwrite and delete commits in batches")
    }

    async fn deny_delete(&self) -> Result<()> {
        let request = self.aws.dynamodb.delete_item().table_name(&self.aws.resources.events_table);
        let request = request.set_key(Some(Run(0).key_among_commits()));
        require_denial(self.aws.call("DeleteItem", || request.clone().send()).await, "its role may delete commits")
    }

    /// Deletes this run's item, and those that killed runs have left.
    pub async fn delete_items(&self, run: Run) -> Result<()> {
        let mut keys = self.items_up_to(run.last_abandoned()).await?;
        keys.push(run.key_among_commits());
        for key in keys {
            let request = self.aws.dynamodb.delete_item().table_name(&self.aws.resources.events_table);
            self.aws.call("DeleteItem", || request.clone().set_key(Some(key.clone())).send()).await?;
        }
        Ok(())
    }
}

/// The other tables.
impl Prober {
    /// `kind` is what the partition key starts with, by which IAM can grant.
    async fn may_put(&self, table: &str, kind: &str) -> Result<()> {
        let put = Put::builder().table_name(table).set_item(Some(ItemKey::new(format!("{kind}{PROBE}"), PROBE).item()));
        let put = put.condition_expression("attribute_exists(absent)").build().map_err(unbuilt)?;
        require(!self.put(put).await.held()?, "a put was stored against its condition")
    }

    async fn consume(&self) -> Result<()> {
        let names = &self.aws.resources;
        self.may_put(&names.state_table, "positions#").await?;
        self.may_put(&names.views_table, "rows#").await?;
        let absent = ItemKey::new(PROBE, "absent");
        self.aws.get_item(&names.views_table, &absent).await?;
        self.query(&names.views_table, None, "pk").await?;
        self.aws.delete_item(&names.state_table, &absent).await?;
        let batch = self.aws.dynamodb.batch_write_item().request_items(&names.state_table, deletion_of(absent.item())?);
        self.aws.call("BatchWriteItem", || batch.clone().send()).await?;
        self.scan_commits().await?;
        self.query(&names.state_table, Some("due"), "q").await
    }

    async fn archive(&self) -> Result<()> {
        self.scan_commits().await?;
        self.may_put(&self.aws.resources.state_table, "archive#").await
    }

    async fn scan_commits(&self) -> Result<()> {
        let scan = self.aws.dynamodb.scan().table_name(&self.aws.resources.events_table).limit(1);
        self.aws.call("Scan", || scan.clone().projection_expression("v").send()).await?;
        Ok(())
    }

    async fn query(&self, table: &str, index: Option<&str>, key: &str) -> Result<()> {
        let request = (self.aws.dynamodb.query().table_name(table).set_index_name(index.map(Into::into)))
            .key_condition_expression(format!("{key} = :key"))
            .expression_attribute_values(":key", S(PROBE.into()));
        self.aws.query(request, 1).await.map(drop)
    }

    /// No role may delete a row, so every run uses the one item.
    async fn write_view(&self, run: Run) -> Result<()> {
        let put = Put::builder().table_name(&self.aws.resources.views_table);
        let put = (put.set_item(Some(ItemKey::new(PROBE, PROBE).item())).item("v", number(run.0)))
            .condition_expression("attribute_not_exists(pk) OR v < :v")
            .expression_attribute_values(":v", number(run.0));
        self.put(put.build().map_err(unbuilt)?).await.held().map(drop)
    }

    async fn read_view(&self, run: Run) -> Result<()> {
        #[derive(Deserialize)]
        struct Row {
            v: u64,
        }
        let table = &self.aws.resources.views_table;
        let row = self.aws.get_item(table, &ItemKey::new(PROBE, PROBE)).await?.map(from_item::<Row>).transpose()?;
        require(row.is_some_and(|row| row.v >= run.0), "the row that the relay wrote is not there")?;
        self.query(table, None, "pk").await?;
        self.query(table, Some("listed"), "g").await
    }
}

/// The other services.
impl Prober {
    async fn make_key(&self) -> Result<String> {
        self.may_put(&self.aws.resources.keys_table, "subject#").await?;
        self.aws.delete_item(&self.aws.resources.keys_table, &ItemKey::new(PROBE, PROBE)).await?;
        let request = self.aws.kms().generate_data_key().key_id(&self.aws.resources.kms_key);
        let request = request.key_spec(DataKeySpec::Aes256).encryption_context("subject", PROBE);
        let made = self.aws.call("GenerateDataKey", || request.clone().send()).await?;
        Ok(BASE64_STANDARD.encode(made.ciphertext_blob.unwrap_or_default()))
    }

    /// KMS unwraps only a probe's key under this context, and the key itself goes nowhere.
    async fn open_key(&self, wrapped: &str) -> Result<()> {
        let blob = Blob::new(BASE64_STANDARD.decode(wrapped).map_err(Failure::inner)?);
        let request = self.aws.kms().decrypt().ciphertext_blob(blob).encryption_context("subject", PROBE);
        self.aws.call("Decrypt", || request.clone().send()).await?;
        Ok(())
    }

    async fn read_bucket(&self) -> Result<()> {
        require(self.aws.get_object(OBJECT).await?.is_some(), "the object that the archiver wrote is not there")
    }

    async fn replay_batch(&self) -> Result<()> {
        let absent = format!("{FAILED_BATCHES}_probe");
        self.aws.list_objects(FAILED_BATCHES, 1).await?;
        self.aws.get_object(&absent).await?;
        self.aws.delete_object(&absent).await
    }

    /// All functions send it under one deduplication id, so a subscriber gets it once.
    async fn publish(&self, run: Run) -> Result<()> {
        let signal = Signal { run, way: None };
        let group = StreamId::new("foldbook", "probe")?;
        self.outbox.publish(OutgoingMessage::of_no_event(&group, PROBE_TYPE, signal.id(), signal.cloud_event())).await
    }

    pub async fn send(&self, queue: Option<&str>, run: Run, way: Way) -> Result<()> {
        let queue = queue.ok_or_else(|| Failure::fault("no variable names the queue"))?;
        let signal = Signal { run, way: Some(way) };
        let fifo_id = queue.ends_with(".fifo").then(|| signal.id());
        let request = self.aws.sqs().send_message().queue_url(queue).message_body(signal.cloud_event());
        let request = request.set_message_group_id(fifo_id.clone()).set_message_deduplication_id(fifo_id);
        self.aws.call("SendMessage", || request.clone().send()).await?;
        Ok(())
    }
}
