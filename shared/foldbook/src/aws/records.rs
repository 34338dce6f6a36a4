//! Reading and writing records. Every read is strongly consistent, but for those of a queue.

use super::{
    calls::{Attempts, Setback},
    handle::{Aws, KeyShape},
    items::{Item, ItemKey, from_item, number, to_item, unbuilt},
    record::{Key, QUEUE_SHARDS, Queue, Raw, Record, Revised, Revision, Table, tenant_in},
    tries::Limit,
    writes::PlannedWrite,
};
use crate::{
    encoding::json_text,
    failure::{Failure, Result},
};
use aws_sdk_dynamodb::{
    operation::query::builders::QueryFluentBuilder,
    types::{AttributeValue::S, ConditionCheck, Delete, Put, PutRequest, WriteRequest},
};
use foldbook_core::{Tenant, Timestamp};
use futures::{
    StreamExt, TryStreamExt,
    future::try_join_all,
    stream::{self, BoxStream},
};
use serde::Deserialize;
use std::{collections::BTreeMap, sync::Arc};

/// DynamoDB's limit for `BatchWriteItem`.
const BATCH_ITEMS: usize = 25;
/// How far into a queue one tenant's records are looked past, for those of others.
const FAIRLY_READ: usize = 10_000;

/// Which records of one partition to list, from a key.
#[derive(Clone, Copy)]
pub(crate) enum Span<'a> {
    /// All of them, whatever the key's sort key is.
    All,
    /// From the key to this sort key, both included.
    UpTo(&'a str),
    /// Backwards, from the key or the one before it.
    Down,
}

/// A record in a queue.
pub(crate) struct Due<T> {
    pub key: Key<T>,
    pub at: Timestamp,
}

/// A page of a Scan.
pub(crate) struct RecordPage {
    pub records: Vec<Raw>,
    pub more_after: Option<ItemKey>,
}

/// An item of the index `due`. They sort by time.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Indexed {
    d: u64,
    pk: String,
    sk: String,
}

/// The state table and the keys table. A record's type says which it lies in.
#[derive(Clone)]
pub(crate) struct Records {
    aws: Arc<Aws>,
}

/// Reading.
impl Records {
    pub fn new(aws: &Arc<Aws>) -> Self {
        Self { aws: aws.clone() }
    }

    fn table(&self, table: Table) -> &str {
        match table {
            Table::State => &self.aws.resources.state_table,
            Table::Keys => &self.aws.resources.keys_table,
        }
    }

    pub async fn get<T: Record>(&self, key: &Key<T>) -> Result<Option<T>> {
        Ok(self.get_revised(key).await?.record)
    }

    pub async fn get_revised<T: Record>(&self, key: &Key<T>) -> Result<Revised<Option<T>>> {
        let item = self.aws.get_item(self.table(T::KIND.table), &key.item(&self.aws)).await?;
        item.map_or(Ok(Revised::ABSENT), |item| from_item::<Raw>(item)?.revised())
    }

    pub async fn list<T: Record>(&self, from: &Key<T>, span: Span<'_>, limit: usize) -> Result<Vec<Raw>> {
        let ItemKey { pk, sk } = from.item(&self.aws);
        let request = self.aws.dynamodb.query().table_name(self.table(T::KIND.table)).consistent_read(true);
        let request = request.expression_attribute_values(":pk", S(pk));
        let request = match span {
            Span::All => request.key_condition_expression("pk = :pk"),
            Span::UpTo(last) => (request.key_condition_expression("pk = :pk AND sk BETWEEN :sk AND :last"))
                .expression_attribute_values(":sk", S(sk))
                .expression_attribute_values(":last", S(last.into())),
            Span::Down => (request.key_condition_expression("pk = :pk AND sk <= :sk"))
                .expression_attribute_values(":sk", S(sk))
                .scan_index_forward(false),
        };
        self.aws.query(request, limit).await?.into_iter().map(from_item).collect()
    }

    /// The keys of up to `limit` records that wait in `queue` until `until` or less, earliest first.
    /// The index lags, so read each record before acting on it.
    pub async fn due<T: Record>(&self, queue: Queue, until: Timestamp, limit: usize) -> Result<Vec<Key<T>>> {
        Ok(self.due_with_times(queue, until, limit).await?.into_iter().map(|due| due.key).collect())
    }

    /// Like [`Records::due`], but tenants take turns: first each one's earliest, then each one's second.
    pub async fn due_fairly<T: Record>(&self, queue: Queue, until: Timestamp, limit: usize) -> Result<Vec<Key<T>>> {
        let read = if self.aws.lacks_a_tenant() { limit.max(FAIRLY_READ) } else { limit };
        let mut turns = BTreeMap::<Tenant, usize>::new();
        let mut keys = Vec::new();
        for key in self.due::<T>(queue, until, read).await? {
            let turn = turns.entry(key.tenant()).or_default();
            *turn += 1;
            keys.push((*turn, key));
        }
        keys.sort_by_key(|(turn, _)| *turn);
        Ok(keys.into_iter().take(limit).map(|(_, key)| key).collect())
    }

    pub async fn due_with_times<T: Record>(&self, queue: Queue, until: Timestamp, limit: usize) -> Result<Vec<Due<T>>> {
        let due =
            |Indexed { d, pk, sk }| Due { key: Key::from_item(ItemKey::new(pk, sk)), at: Timestamp::from_millis(d) };
        Ok(self.indexed(T::KIND.table, queue, until, limit).await?.into_iter().map(due).collect())
    }

    async fn indexed(&self, table: Table, queue: Queue, until: Timestamp, limit: usize) -> Result<Vec<Indexed>> {
        let mut entries =
            self.of_each_shard(self.aws.dynamodb.query().table_name(self.table(table)), queue, until, limit).await?;
        entries.sort();
        entries.truncate(limit);
        Ok(entries)
    }

    /// The keys of about `limit` records at the far end of `queue`.
    pub async fn last_waiting<T: Record>(&self, queue: Queue, limit: usize) -> Result<Vec<Key<T>>> {
        let request = self.aws.dynamodb.query().table_name(self.table(T::KIND.table)).scan_index_forward(false);
        let entries = self
            .of_each_shard(request, queue, Timestamp::from_millis(u64::MAX), limit / usize::from(QUEUE_SHARDS))
            .await?;
        Ok(entries.into_iter().map(|entry| Key::from_item(ItemKey::new(entry.pk, entry.sk))).collect())
    }

    async fn of_each_shard(
        &self,
        request: QueryFluentBuilder,
        queue: Queue,
        until: Timestamp,
        limit: usize,
    ) -> Result<Vec<Indexed>> {
        let is_wanted = |item: &Item| match (&self.aws.passed_over, item.get("pk")) {
            (Some(paused), Some(S(partition))) => !paused.contains(&tenant_in(partition)),
            _ => true,
        };
        let shards = (0..QUEUE_SHARDS).map(|shard| {
            let request = request
                .clone()
                .index_name("due")
                .key_condition_expression("q = :queue AND d <= :until")
                .expression_attribute_values(":queue", S(queue.shard(shard)))
                .expression_attribute_values(":until", number(until.millis()));
            self.aws.query_where(self.aws.own_query(request), limit, is_wanted)
        });
        try_join_all(shards).await?.into_iter().flatten().map(from_item).collect()
    }

    /// The keys of up to `limit` records in `queue`, whenever they fall due.
    pub async fn waiting<T: Record>(&self, queue: Queue, limit: usize) -> Result<Vec<Key<T>>> {
        self.due(queue, Timestamp::from_millis(u64::MAX), limit).await
    }

    /// Every record of a table.
    pub fn scan(&self, table: Table) -> BoxStream<'_, Result<Raw>> {
        let request = self.aws.dynamodb.scan().table_name(self.table(table)).consistent_read(true);
        let pages = self.aws.scan(self.aws.own_scan(request, KeyShape::Record));
        pages.map_ok(|items| stream::iter(items).map(from_item)).try_flatten().boxed()
    }
}

/// Planning writes, for a transaction.
impl Records {
    /// A record in its stored form, under a new revision.
    pub fn raw<T: Record>(&self, key: &Key<T>, record: &T) -> Result<Raw> {
        Ok(Raw::new(key.item(&self.aws), json_text(record)?, record.waiting(), self.new_revision()))
    }

    fn new_revision(&self) -> u64 {
        u64::from_le_bytes(self.aws.random()) >> 16
    }

    /// A put that holds only if the record is still at `seen`.
    pub fn plan_swap<T: Record>(&self, key: &Key<T>, record: &T, seen: Revision) -> Result<PlannedWrite> {
        self.plan_raw(T::KIND.table, &self.raw(key, record)?, Some(seen))
    }

    /// A put that holds whatever is there.
    pub fn plan_put<T: Record>(&self, key: &Key<T>, record: &T) -> Result<PlannedWrite> {
        self.plan_raw(T::KIND.table, &self.raw(key, record)?, None)
    }

    /// With no `seen`, the put always holds.
    fn plan_raw(&self, table: Table, raw: &Raw, seen: Option<Revision>) -> Result<PlannedWrite> {
        self.aws.check_may_write(&raw.tenant())?;
        let mut put = Put::builder().table_name(self.table(table)).set_item(Some(to_item(raw)?));
        if let Some(Revision(seen)) = seen {
            // `r = :new` lets a put succeed again whose first attempt landed unseen.
            put = put.expression_attribute_values(":new", number(raw.revision));
            put = match seen {
                Some(old) => {
                    put.condition_expression("r = :old OR r = :new").expression_attribute_values(":old", number(old))
                }
                None => put.condition_expression("attribute_not_exists(pk) OR r = :new"),
            };
        }
        Ok(PlannedWrite::builder().put(put.build().map_err(unbuilt)?).build())
    }

    /// Writes nothing, but fails its transaction unless the record is still at `seen`.
    pub fn plan_check<T: Record>(&self, key: &Key<T>, Revision(seen): Revision) -> Result<PlannedWrite> {
        let check =
            ConditionCheck::builder().table_name(self.table(T::KIND.table)).set_key(Some(key.item(&self.aws).item()));
        let check = match seen {
            Some(old) => check.condition_expression("r = :old").expression_attribute_values(":old", number(old)),
            None => check.condition_expression("attribute_not_exists(pk)"),
        };
        Ok(PlannedWrite::builder().condition_check(check.build().map_err(unbuilt)?).build())
    }

    pub fn plan_delete<T: Record>(&self, key: &Key<T>) -> Result<PlannedWrite> {
        let delete = Delete::builder().table_name(self.table(T::KIND.table)).set_key(Some(self.to_delete(key)?.item()));
        Ok(PlannedWrite::builder().delete(delete.build().map_err(unbuilt)?).build())
    }

    fn to_delete<T: Record>(&self, key: &Key<T>) -> Result<ItemKey> {
        let item = key.item(&self.aws);
        self.aws.check_may_write(&tenant_in(&item.pk)).map(|()| item)
    }
}

/// Writing.
impl Records {
    /// Writes the record if it is still at `seen`, and gives its new revision.
    pub async fn swap<T: Record>(&self, key: &Key<T>, record: &T, seen: Revision) -> Result<Option<Revision>> {
        let raw = self.raw(key, record)?;
        let held = self.aws.write(vec![self.plan_raw(T::KIND.table, &raw, Some(seen))?]).await.held()?;
        Ok(held.then_some(Revision(Some(raw.revision))))
    }

    /// Writes the record in place of one that a Scan has given. It fails if that has changed, so a write that lands late does no harm.
    pub async fn put_over<T: Record>(&self, seen: &Raw, record: &T) -> Result<()> {
        self.swap(&seen.key(), record, seen.revision()).await?.map(drop).ok_or_else(Failure::contention)
    }

    /// Reads, changes and writes a record until no other writer comes between. `change` may run
    /// several times, and answers `None` to leave things as they are. Gives the record as it ends.
    pub async fn update<T: Record>(
        &self,
        key: &Key<T>,
        mut change: impl FnMut(Option<&T>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut tries = self.aws.tries(Limit::ONE_RECORD);
        loop {
            let old = self.get_revised(key).await?;
            let Some(new) = change(old.record.as_ref())? else { return Ok(old.record) };
            if self.swap(key, &new, old.revision).await?.is_some() {
                return Ok(Some(new));
            }
            tries.again().await?;
        }
    }

    /// Writes the record whatever is there.
    pub async fn put<T: Record>(&self, key: &Key<T>, record: &T) -> Result<()> {
        self.put_raw(T::KIND.table, &self.raw(key, record)?).await
    }

    pub async fn put_raw(&self, table: Table, raw: &Raw) -> Result<()> {
        self.aws.write(vec![self.plan_raw(table, raw, None)?]).await.held().map(drop)
    }

    /// Writes a record from another store unless this one has its key, and says whether it did.
    pub async fn adopt(&self, table: Table, raw: &Raw) -> Result<bool> {
        let renewed = Raw { revision: self.new_revision(), ..raw.clone() };
        self.aws.write(vec![self.plan_raw(table, &renewed, Some(Revision::ABSENT))?]).await.held()
    }

    /// Writes records with distinct keys, whatever is there.
    pub async fn put_all(&self, table: Table, records: &[Raw]) -> Result<()> {
        let table = self.table(table);
        let request = |raw: &Raw| {
            self.aws.check_may_write(&raw.tenant())?;
            let put = PutRequest::builder().set_item(Some(to_item(raw)?));
            Ok(WriteRequest::builder().put_request(put.build().map_err(unbuilt)?).build())
        };
        for group in records.chunks(BATCH_ITEMS) {
            let mut left = group.iter().map(request).collect::<Result<Vec<_>>>()?;
            let mut attempts = Attempts::new(&self.aws);
            while !left.is_empty() {
                let request = self.aws.dynamodb.batch_write_item().request_items(table, left);
                let answer = self.aws.call("BatchWriteItem", || request.clone().send()).await?;
                left = answer.unprocessed_items.and_then(|mut tables| tables.remove(table)).unwrap_or_default();
                if !left.is_empty() && !attempts.go_on_after(Setback::Busy).await {
                    return Err(Failure::unavailable("BatchWriteItem kept leaving items unprocessed"));
                }
            }
        }
        Ok(())
    }

    pub async fn delete<T: Record>(&self, key: &Key<T>) -> Result<()> {
        self.aws.delete_item(self.table(T::KIND.table), &self.to_delete(key)?).await
    }

    /// Deletes a record unless it has been written again since it was `seen`.
    pub async fn delete_unchanged<T: Record>(&self, key: &Key<T>, Revision(seen): Revision) -> Result<()> {
        let Some(seen) = seen else { return Ok(()) };
        let request = (self.aws.dynamodb.delete_item().table_name(self.table(T::KIND.table)))
            .set_key(Some(self.to_delete(key)?.item()))
            .condition_expression("r = :old")
            .expression_attribute_values(":old", number(seen));
        match self.aws.call("DeleteItem", || request.clone().send()).await {
            Err(failed)
                if !failed.answer.as_ref().is_some_and(|answer| answer.is_conditional_check_failed_exception()) =>
            {
                Err(failed.into())
            }
            _ => Ok(()),
        }
    }
}

/// For work that goes through records as they are stored.
impl Records {
    pub async fn waiting_items(&self, queue: Queue, limit: usize) -> Result<Vec<ItemKey>> {
        let entries = self.indexed(Table::State, queue, Timestamp::from_millis(u64::MAX), limit).await?;
        Ok(entries.into_iter().map(|entry| ItemKey::new(entry.pk, entry.sk)).collect())
    }

    /// Up to `limit` of all tenants' records.
    pub async fn scan_page(&self, table: Table, after: Option<ItemKey>, limit: i32) -> Result<RecordPage> {
        let request = self.aws.dynamodb.scan().table_name(self.table(table)).consistent_read(true).limit(limit);
        let request = request.set_exclusive_start_key(after.map(|last| last.item()));
        let page = self.aws.call("Scan", || request.clone().send()).await?;
        Ok(RecordPage {
            records: page.items.into_iter().flatten().map(from_item).collect::<Result<_>>()?,
            more_after: page.last_evaluated_key.map(from_item).transpose()?,
        })
    }

    /// Puts what `convert` makes of a record in its place, unless that has changed meanwhile. A replacement under
    /// another key is written first and never twice, so a kill at any point loses nothing.
    pub async fn replace(&self, key: &ItemKey, convert: impl Fn(&Raw) -> Result<Option<Raw>>) -> Result<()> {
        let table = self.table(Table::State);
        let Some(old) = self.aws.get_item(table, key).await?.map(from_item::<Raw>).transpose()? else { return Ok(()) };
        let Some(new) = convert(&old)? else { return Ok(()) };
        if new.pk != old.pk || new.sk != old.sk {
            self.adopt(Table::State, &new).await?;
            return self.aws.delete_item(table, key).await;
        }
        let renewed = Raw { revision: self.new_revision(), ..new };
        let put = self.plan_raw(Table::State, &renewed, Some(Revision(Some(old.revision))))?;
        self.aws.write(vec![put]).await.held().map(drop)
    }
}
