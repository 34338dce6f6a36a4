//! Tenants in a store of an older format, which has no directory of them.

use super::{
    format::Format,
    registry::{RegistryJson, format_of},
};
use crate::{
    aws::{Aws, Export, Key, KeyShape, Record, RecordKind, Records, Revision, ScanPlace, Table, all_of},
    failure::Result,
};
use foldbook_core::Tenant;
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// How format 2 marks a removed tenant: `by`, `at` and `emptied`.
#[derive(Serialize, Deserialize)]
pub(crate) struct OlderRemoval(Value);

impl Record for OlderRemoval {
    const KIND: RecordKind = RecordKind { table: Table::Keys, prefix: "closed", export: Export::Never };
}

/// A tenant's entry in the directory of format 3.
#[derive(Serialize, Deserialize)]
struct TenantJson(Value);

impl Record for TenantJson {
    const KIND: RecordKind = RecordKind { table: Table::Keys, prefix: "tenant", export: Export::Never };
}

/// Its copy, by which maintenance finds a removal that has not ended.
#[derive(Serialize, Deserialize)]
struct WatchedJson(Value);

impl Record for WatchedJson {
    const KIND: RecordKind = RecordKind { table: Table::Keys, prefix: "tenant-watched", export: Export::Never };
}

/// How far the search for tenants has come.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct TenantSearch {
    tables_done: usize,
    after: Option<ScanPlace>,
}

pub(crate) struct OlderTenants {
    aws: Arc<Aws>,
    records: Records,
    /// Neither ever goes back, so a process needs one read for both.
    are_allowed: AtomicBool,
    is_raised: AtomicBool,
}

impl OlderTenants {
    /// `aws` is of the whole stack.
    pub fn new(aws: &Arc<Aws>) -> Self {
        Self { aws: aws.clone(), records: Records::new(aws), are_allowed: false.into(), is_raised: false.into() }
    }

    /// For a process that has read the registry.
    pub fn learn(&self, format: Format, has_tenants: bool) {
        self.is_raised.fetch_or(!format.awaits_migration(), Relaxed);
        self.are_allowed.fetch_or(has_tenants || !format.awaits_migration(), Relaxed);
    }

    async fn read_format(&self) -> Result<Format> {
        let registry = self.records.get(&RegistryJson::key()).await?.map(|RegistryJson(registry)| registry);
        let format = registry.as_ref().map_or(Ok(Format::NEWEST), format_of)?;
        self.learn(format, registry.is_some_and(|registry| registry["has_tenants"] == true));
        Ok(format)
    }

    /// Keeps named tenants out of an older store that has had none. If the deploy that switches them on rolled back,
    /// older code would find streams that it cannot place, and would take each tenant's callers for the default's.
    pub async fn require_allowed(&self) -> Result<()> {
        if self.are_allowed.load(Relaxed) {
            return Ok(());
        }
        let format = self.read_format().await?;
        if self.are_allowed.load(Relaxed) { Ok(()) } else { format.require_newest() }
    }

    /// Whether the directory may be written. Older code refuses to export a store that has one.
    pub async fn may_be_listed(&self) -> Result<bool> {
        Ok(self.is_raised.load(Relaxed) || !self.read_format().await?.awaits_migration())
    }

    /// The entry that a tenant must get if format 2 has removed it.
    pub async fn entry_if_removed(&self, tenant: &Tenant) -> Result<Option<Value>> {
        let removal = self.records.get(&Key::new(tenant, "tenant")).await?;
        Ok(removal.map(|OlderRemoval(removal)| json!({"removal": removal})))
    }

    /// Lists the tenants that one more page shows, and gives where to go on. None at the end.
    pub(super) async fn search_further(&self, search: TenantSearch) -> Result<Option<TenantSearch>> {
        let names = &self.aws.resources;
        let mut tables = vec![(&names.keys_table, KeyShape::Record), (&names.state_table, KeyShape::Record)];
        // With a feed, each stream has a record of its positions, or the relay has yet to come and list its tenant.
        tables.extend((names.feed_partitions == 0).then_some((&names.events_table, KeyShape::Commit)));
        let Some(&(table, shape)) = tables.get(search.tables_done).filter(|_| self.aws.tenancy.is_on) else {
            return Ok(None);
        };
        let page = self.aws.scan_keys(&self.aws, table, shape, search.after.as_ref()).await?;
        let removed = page.partitions().filter_map(|partition| partition.strip_prefix("closed#")?.parse().ok());
        let found = BTreeSet::from_iter(page.tenants().chain(removed));
        all_of(found.iter().filter(|tenant| !tenant.is_default()).map(|tenant| self.list(tenant).boxed()).collect())
            .await?;
        let tables_done = search.tables_done + usize::from(page.next.is_none());
        Ok(Some(TenantSearch { tables_done, after: page.next }))
    }

    async fn list(&self, tenant: &Tenant) -> Result<()> {
        let key = Key::<TenantJson>::unowned(tenant.as_str());
        if self.records.get(&key).await?.is_some() {
            return Ok(());
        }
        let entry = self.entry_if_removed(tenant).await?.unwrap_or_else(|| json!({}));
        let mut writes = vec![self.records.plan_swap(&key, &TenantJson(entry.clone()), Revision::ABSENT)?];
        if entry["removal"].is_object() && entry["removal"]["emptied"].is_null() {
            writes.push(self.records.plan_put(&Key::unowned(tenant.as_str()), &WatchedJson(entry))?);
        }
        self.aws.write(writes).await.held().map(drop)
    }
}
