//! How work that is found for the whole stack, in a batch, a queue or a Scan, reaches its tenant's handles.

use super::leases::Leases;
use crate::{
    aws::{Gate, Intent, Key, Record},
    failure::Result,
};
use foldbook_core::Tenant;
use std::sync::Arc;

/// Makes a `T` that is bound to any one tenant.
pub(crate) struct PerTenant<T> {
    leases: Arc<Leases>,
    make: Box<dyn Fn(&Tenant) -> T + Send + Sync>,
}

impl<T> PerTenant<T> {
    pub fn new(leases: &Arc<Leases>, make: impl Fn(&Tenant) -> T + Send + Sync + 'static) -> Self {
        Self { leases: leases.clone(), make: Box::new(make) }
    }

    /// Its calls fail if the tenant has been removed.
    pub fn of(&self, tenant: &Tenant) -> T {
        (self.make)(tenant)
    }

    /// None if the tenant has been removed. Its work is then to be dropped.
    pub async fn open(&self, tenant: &Tenant) -> Result<Option<T>> {
        let is_removed = !tenant.is_default() && self.leases.is_removed(tenant).await?;
        Ok((!is_removed).then(|| self.of(tenant)))
    }

    /// None also while the tenant is paused. Its work then stays where it waits.
    pub async fn unless_paused(&self, tenant: &Tenant) -> Result<Option<T>> {
        if self.leases.is_paused(tenant, Intent::Act).await? { Ok(None) } else { self.open(tenant).await }
    }

    /// The same for the tenant of a record that waits in a queue.
    pub async fn owner_of<R: Record>(&self, waiting: &Key<R>) -> Result<Option<T>> {
        let owner = self.unless_paused(&waiting.tenant()).await?;
        if owner.is_none() {
            self.leases.clear_away(waiting).await?;
        }
        Ok(owner)
    }
}
