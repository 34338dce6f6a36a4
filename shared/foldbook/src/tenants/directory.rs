//! Reading and writing the directory of tenants.

use super::entry::{TenantEntry, TenantState};
use crate::{
    aws::{Aws, Export, Key, Limit, Raw, Record, RecordKind, Records, Revised, Revision, Span, Table},
    failure::{Failure, Result},
    migrate::{OlderRemoval, OlderTenants},
};
use foldbook_core::Tenant;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

/// A copy of an entry that is watched, written in one transaction with it. So a tick reads no open tenant's entry.
#[derive(Serialize, Deserialize)]
struct Watched(TenantEntry);

impl Record for Watched {
    const KIND: RecordKind = RecordKind { table: Table::Keys, prefix: "tenant-watched", export: Export::Never };
}

pub(crate) fn is_of_the_directory(raw: &Raw) -> bool {
    TenantEntry::is_type_of(raw) || Watched::is_type_of(raw) || OlderRemoval::is_type_of(raw)
}

fn key<T: Record>(tenant: &Tenant) -> Key<T> {
    Key::unowned(tenant.as_str())
}

pub(super) struct Directory {
    aws: Arc<Aws>,
    records: Records,
    pub older: OlderTenants,
}

impl Directory {
    /// `aws` is of the whole stack.
    pub fn new(aws: &Arc<Aws>) -> Self {
        Self { aws: aws.clone(), records: Records::new(aws), older: OlderTenants::new(aws) }
    }

    pub async fn get(&self, tenant: &Tenant) -> Result<Revised<Option<TenantEntry>>> {
        let mut found = self.records.get_revised(&key(tenant)).await?;
        if found.record.is_none() && !tenant.is_default() {
            let older = self.older.entry_if_removed(tenant).await?;
            found.record = older.map(serde_json::from_value).transpose().map_err(Failure::inner)?;
        }
        Ok(found)
    }

    pub async fn all(&self) -> Result<BTreeMap<Tenant, TenantEntry>> {
        self.list::<TenantEntry>().await
    }

    pub async fn watched(&self) -> Result<BTreeMap<Tenant, TenantEntry>> {
        self.list::<Watched>().await
    }

    async fn list<T: Record>(&self) -> Result<BTreeMap<Tenant, TenantEntry>> {
        let stored = self.records.list(&Key::<T>::unowned(""), Span::All, usize::MAX).await?;
        stored.iter().map(|raw| Ok((raw.sk.parse()?, raw.read()?))).collect()
    }

    /// Lists a tenant as open. False if it has an entry already.
    pub async fn add(&self, tenant: &Tenant) -> Result<bool> {
        Ok(self.records.swap(&key(tenant), &TenantEntry::default(), Revision::ABSENT).await?.is_some())
    }

    /// Gives the entry as it ends. `change` may run several times, and is told whether the tenant was listed.
    pub async fn change(
        &self,
        tenant: &Tenant,
        mut change: impl FnMut(&mut TenantEntry, bool) -> Result<()>,
    ) -> Result<TenantEntry> {
        let mut tries = self.aws.tries(Limit::ONE_RECORD);
        loop {
            let Revised { record, revision } = self.get(tenant).await?;
            let old = record.clone().unwrap_or_default();
            let mut new = old.clone();
            change(&mut new, record.is_some())?;
            // The relay has passed over the tenant's side effects, and nothing else would bring it back to them.
            if old.is_paused() && new.state() == TenantState::Open {
                new.is_quiet = false;
                new.needs_a_job = Some(u32::from_le_bytes(self.aws.random()));
            }
            if new == old {
                return Ok(new);
            }
            let copy = match new.is_watched() {
                true => self.records.plan_put(&key(tenant), &Watched(new.clone()))?,
                false => self.records.plan_delete(&key::<Watched>(tenant))?,
            };
            if self.aws.write(vec![self.records.plan_swap(&key(tenant), &new, revision)?, copy]).await.held()? {
                return Ok(new);
            }
            tries.again().await?;
        }
    }
}
