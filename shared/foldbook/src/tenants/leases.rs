//! Knowing that a tenant is open, and closing one.
//!
//! A busy writer's cache never expires, a deleted commit no longer guards its version, and a stream
//! record can come again. So a removal is safe only if every process soon stops by itself: each call
//! for a tenant needs a lease, which only a read renews.

use crate::{
    aws::{Aws, Export, Gate, Key, Record, RecordKind, Records, Table, Turns, lock},
    failure::{Failure, Result},
    migrate::FirstTenants,
};
use foldbook_core::{Tenant, Timestamp};
use futures::{FutureExt, future::BoxFuture};
use lru::LruCache;
use serde::{Deserialize, Serialize};
use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex},
    time::Duration,
};

pub(crate) const LEASE: Duration = Duration::from_secs(10);
const LEASES_KEPT: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// All that stays of a removed tenant. It lies in the keys table, so that restoring the others does not reopen it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Closed {
    pub by: String,
    pub at: Timestamp,
    /// When the last of its data was deleted.
    pub emptied: Option<Timestamp>,
}

impl Record for Closed {
    const KIND: RecordKind = RecordKind { table: Table::Keys, prefix: "closed", export: Export::Never };
}

pub(crate) fn removed(tenant: &Tenant) -> Failure {
    Failure::not_found(format!("the tenant {tenant} has been removed"))
}

fn key(tenant: &Tenant) -> Key<Closed> {
    Key::new(tenant, "tenant")
}

#[derive(Clone, Copy)]
struct Lease {
    is_open: bool,
    /// When the read that showed this was begun.
    from: Timestamp,
}

pub(crate) struct Leases {
    aws: Arc<Aws>,
    records: Records,
    first_tenants: FirstTenants,
    held: Mutex<LruCache<Tenant, Lease>>,
    /// So that many calls at once renew a lease with one read.
    renewals: Turns<Tenant>,
}

impl Leases {
    /// `aws` is of the whole stack.
    pub fn new(aws: &Arc<Aws>) -> Self {
        Self {
            aws: aws.clone(),
            records: Records::new(aws),
            first_tenants: FirstTenants::new(aws),
            held: Mutex::new(LruCache::sparse(LEASES_KEPT)),
            renewals: Turns::default(),
        }
    }

    /// Spares the read that shows whether the store can take tenants.
    pub fn allow_tenants(&self) {
        self.first_tenants.allow();
    }

    pub async fn closed(&self, tenant: &Tenant) -> Result<Option<Closed>> {
        self.records.get(&key(tenant)).await
    }

    /// Closes a tenant permanently. A repeat gives the first answer.
    pub async fn close(&self, tenant: &Tenant, by: &str) -> Result<Closed> {
        let new = || Closed { by: by.into(), at: self.aws.now(), emptied: None };
        Ok(self.records.update(&key(tenant), |old| Ok(old.is_none().then(new))).await?.unwrap_or_else(new))
    }

    pub async fn note_emptied(&self, tenant: &Tenant, closed: Closed) -> Result<()> {
        self.records.put(&key(tenant), &Closed { emptied: Some(self.aws.now()), ..closed }).await
    }

    /// Deletes a closed tenant's record that waits in a queue, where it would keep others from their turn.
    pub(super) async fn clear_away<T: Record>(&self, waiting: &Key<T>) -> Result<()> {
        // Until the last lease has ended, a worker could take its absence for work that was never done.
        match self.closed(&waiting.tenant()).await? {
            Some(closed) if self.aws.now().since(closed.at) > 6 * LEASE => self.records.delete(waiting).await,
            _ => Ok(()),
        }
    }

    fn known(&self, tenant: &Tenant) -> Option<bool> {
        let lease = *lock(&self.held).get(tenant)?;
        let now = self.aws.now();
        (!lease.is_open || (lease.from..lease.from + LEASE).contains(&now)).then_some(lease.is_open)
    }

    async fn renew(&self, tenant: &Tenant) -> Result<bool> {
        let _turn = self.renewals.wait_for([tenant.clone()].into()).await?;
        self.first_tenants.require_allowed().await?;
        loop {
            if let Some(is_open) = self.known(tenant) {
                return Ok(is_open);
            }
            let from = self.aws.now();
            let is_open = self.closed(tenant).await?.is_none();
            lock(&self.held).put(tenant.clone(), Lease { is_open, from });
        }
    }
}

impl Gate for Leases {
    fn is_open<'a>(&'a self, tenant: &'a Tenant) -> BoxFuture<'a, Result<bool>> {
        match self.known(tenant) {
            Some(is_open) => std::future::ready(Ok(is_open)).boxed(),
            None => self.renew(tenant).boxed(),
        }
    }
}
