//! Removing a tenant: close it, wait until no process can still be working for it, and delete what it has.

use super::walk::Walker;
use crate::{
    aws::{Aws, KeyShape},
    error::Error,
    failure::{Failure, Result},
    log::objects_of,
    store::Store,
    tenants::{Closed, LEASE, Leases, PerTenant},
};
use foldbook_core::{Tenant, Timestamp};
use serde::Serialize;
use std::{sync::Arc, time::Duration};

/// What one run of a removal has deleted.
#[derive(Clone, Debug, Serialize)]
pub struct RemovedTenant {
    pub tenant: Tenant,
    /// Who closed it, and when.
    pub by: String,
    pub closed: Timestamp,
    /// Of all four tables.
    pub items: u64,
    /// Versions of objects in the archive.
    pub objects: u64,
}

/// `foldbook remove-tenant`.
pub struct TenantAdmin {
    aws: Arc<Aws>,
    whole_stack: Arc<Aws>,
    leases: Arc<Leases>,
    walkers: PerTenant<Walker>,
}

impl TenantAdmin {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self {
            aws: handles.aws.clone(),
            whole_stack: handles.whole_stack().aws,
            leases: handles.leases.clone(),
            walkers: handles.per_tenant(Walker::new),
        }
    }

    /// Closes a tenant permanently, and gives the time by which every process has noticed. A repeat changes nothing.
    pub async fn close_tenant(&self, tenant: &Tenant, by: &str) -> Result<Timestamp, Error> {
        if tenant.is_default() {
            return Err(Error::Invalid("the default tenant cannot be removed".into()));
        }
        let leases = self.leases_for(tenant)?;
        // Closing is permanent, so a mistyped name must not be closed.
        if leases.closed(tenant).await?.is_none() {
            self.walkers.of(tenant).require_tenant_has_data().await?;
        }
        Ok(leases.close(tenant, by).await?.at + LEASE)
    }

    /// A store that is bound to one tenant cannot remove another.
    fn leases_for(&self, tenant: &Tenant) -> Result<&Leases, Error> {
        if self.aws.sees(tenant) { Ok(&self.leases) } else { Err(Error::Forbidden) }
    }

    /// Deletes all that a closed tenant has. It goes by the tables alone, so a repeat finishes what a
    /// killed run left. `grace` is how long a call that was sent under the last lease may be on its way.
    pub async fn delete_tenant(&self, tenant: &Tenant, grace: Duration) -> Result<RemovedTenant, Error> {
        let leases = self.leases_for(tenant)?;
        let is_quiet = |closed: &Closed| closed.at + LEASE + grace <= self.aws.now();
        let early = || Failure::unavailable(format!("the tenant {tenant} has not been closed for long enough"));
        let closed = leases.closed(tenant).await?.filter(is_quiet).ok_or_else(early)?;
        let mut removed =
            RemovedTenant { tenant: tenant.clone(), by: closed.by.clone(), closed: closed.at, items: 0, objects: 0 };
        while self.delete_once_over(&mut removed).await? {}
        leases.note_emptied(tenant, closed).await?;
        Ok(removed)
    }

    /// Says whether it found anything. The keys go first, since that makes every copy of a personal value unreadable.
    async fn delete_once_over(&self, removed: &mut RemovedTenant) -> Result<bool> {
        let whole = &self.whole_stack;
        let before = removed.items + removed.objects;
        let owner = whole.for_tenant(&removed.tenant);
        let names = &whole.resources;
        for (table, shape) in [
            (&names.keys_table, KeyShape::Record),
            (&names.events_table, KeyShape::Commit),
            (&names.views_table, KeyShape::Row),
            (&names.state_table, KeyShape::Record),
        ] {
            removed.items += whole.delete_items_of(&owner, table, shape).await?;
        }
        removed.objects += whole.delete_objects_for_good(&objects_of(&removed.tenant)).await?;
        Ok(removed.items + removed.objects > before)
    }
}
