//! Knowing how a tenant stands, with one read in ten seconds.
//!
//! A busy writer's cache never expires, a deleted commit no longer guards its version, and a stream record can come
//! again. So a pause or a removal is safe only if every process soon stops by itself: it works for a tenant under a
//! lease, which only a read of the tenant's entry renews.

use super::{directory::Directory, entry::TenantEntry};
use crate::{
    aws::{Aws, Gate, Intent, Key, Record, Records, Turns, lock},
    failure::{Failure, Result},
    migrate::Format,
};
use foldbook_core::{Tenant, Timestamp};
use futures::{FutureExt, future::BoxFuture};
use lru::LruCache;
use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    sync::{Arc, Mutex},
    time::Duration,
};

pub(crate) const LEASE: Duration = Duration::from_secs(10);
/// A write that was sent under a lease has landed or timed out after this long.
const LAST_WRITE: Duration = Duration::from_secs(5);
const LEASES_KEPT: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub(crate) fn removed(tenant: &Tenant) -> Failure {
    Failure::not_found(format!("the tenant {tenant} has been removed"))
}

/// What a read of a tenant's entry has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Seen {
    Unlisted,
    Open,
    Paused,
    Removed,
}

#[derive(Clone, Copy)]
struct Lease {
    seen: Seen,
    /// When that read was begun.
    from: Timestamp,
}

pub(crate) struct Leases {
    aws: Arc<Aws>,
    records: Records,
    directory: Directory,
    held: Mutex<LruCache<Tenant, Lease>>,
    /// So that many calls at once renew a lease with one read.
    renewals: Turns<Tenant>,
}

/// The directory, past any lease.
impl Leases {
    /// `aws` is of the whole stack.
    pub fn new(aws: &Arc<Aws>) -> Self {
        Self {
            aws: aws.clone(),
            records: Records::new(aws),
            directory: Directory::new(aws),
            held: Mutex::new(LruCache::sparse(LEASES_KEPT)),
            renewals: Turns::default(),
        }
    }

    /// Spares the read that shows whether the store can take tenants.
    pub fn learn(&self, format: Format, has_tenants: bool) {
        self.directory.older.learn(format, has_tenants);
    }

    pub async fn entry(&self, tenant: &Tenant) -> Result<Option<TenantEntry>> {
        Ok(self.directory.get(tenant).await?.record)
    }

    pub async fn entries(&self) -> Result<BTreeMap<Tenant, TenantEntry>> {
        self.directory.all().await
    }

    /// Those of the tenants that are paused, are being removed or need a job.
    pub async fn watched_entries(&self) -> Result<BTreeMap<Tenant, TenantEntry>> {
        self.directory.watched().await
    }

    /// Gives the entry as it ends. `change` may run several times, and is told whether the tenant was listed.
    pub async fn change(
        &self,
        tenant: &Tenant,
        change: impl FnMut(&mut TenantEntry, bool) -> Result<()>,
    ) -> Result<TenantEntry> {
        let changed = self.directory.change(tenant, change).await;
        lock(&self.held).pop(tenant);
        changed
    }

    /// Waits until no process can still be acting under a lease that it has now.
    pub async fn outwait(&self) {
        self.aws.wait_for_others(LEASE + LAST_WRITE).await;
    }

    /// Deletes a removed tenant's record that waits in a queue, where it would keep others from their turn.
    pub(super) async fn clear_away<T: Record>(&self, waiting: &Key<T>) -> Result<()> {
        // Until the last lease has ended, a worker could take its absence for work that was never done.
        match self.entry(&waiting.tenant()).await?.and_then(|entry| entry.removal) {
            Some(removal) if self.aws.now().since(removal.at) > 6 * LEASE => self.records.delete(waiting).await,
            _ => Ok(()),
        }
    }
}

/// Leases.
impl Leases {
    fn known(&self, tenant: &Tenant) -> Option<Seen> {
        let lease = *lock(&self.held).get(tenant)?;
        let now = self.aws.now();
        (lease.seen == Seen::Removed || (lease.from..lease.from + LEASE).contains(&now)).then_some(lease.seen)
    }

    async fn renew(&self, tenant: &Tenant) -> Result<Seen> {
        let _turn = self.renewals.wait_for([tenant.clone()].into()).await?;
        loop {
            if let Some(seen) = self.known(tenant) {
                return Ok(seen);
            }
            self.read(tenant).await?;
        }
    }

    async fn read(&self, tenant: &Tenant) -> Result<()> {
        if !tenant.is_default() {
            self.directory.older.require_allowed().await?;
        }
        let from = self.aws.now();
        let seen = match self.entry(tenant).await? {
            Some(entry) if entry.removal.is_some() => Seen::Removed,
            Some(entry) if entry.is_paused() => Seen::Paused,
            None if self.directory.older.may_be_listed().await? => Seen::Unlisted,
            _ => Seen::Open,
        };
        lock(&self.held).put(tenant.clone(), Lease { seen, from });
        Ok(())
    }

    /// Only an open tenant's lease spares the read. A relay that took a resumed tenant for paused would pass over
    /// commits that the resume's job is too early for. And an unlisted tenant is paused with no wait.
    async fn find_whether_paused(&self, tenant: &Tenant, intent: Intent) -> Result<bool> {
        let _turn = self.renewals.wait_for([tenant.clone()].into()).await?;
        let mut has_read = false;
        loop {
            match self.known(tenant) {
                Some(Seen::Open | Seen::Removed) => return Ok(false),
                Some(Seen::Unlisted) if intent == Intent::Act => self.list(tenant).await?,
                Some(seen) if has_read => return Ok(seen == Seen::Paused),
                _ => self.read(tenant).await?,
            }
            has_read = true;
        }
    }

    /// The write fails if a copy has listed the tenant first, as paused.
    async fn list(&self, tenant: &Tenant) -> Result<()> {
        let from = self.aws.now();
        if !self.directory.add(tenant).await? {
            return self.read(tenant).await;
        }
        lock(&self.held).put(tenant.clone(), Lease { seen: Seen::Open, from });
        Ok(())
    }
}

impl Gate for Leases {
    fn is_removed<'a>(&'a self, tenant: &'a Tenant) -> BoxFuture<'a, Result<bool>> {
        match self.known(tenant) {
            Some(seen) => std::future::ready(Ok(seen == Seen::Removed)).boxed(),
            None => async { Ok(self.renew(tenant).await? == Seen::Removed) }.boxed(),
        }
    }

    fn is_paused<'a>(&'a self, tenant: &'a Tenant, intent: Intent) -> BoxFuture<'a, Result<bool>> {
        match self.known(tenant) {
            Some(Seen::Open) => std::future::ready(Ok(false)).boxed(),
            _ => self.find_whether_paused(tenant, intent).boxed(),
        }
    }
}
