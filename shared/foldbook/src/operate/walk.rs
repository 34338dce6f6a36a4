//! Going through the streams of a store, each with its own tenant's handles.

use crate::{
    aws::Table,
    failure::{Failure, Result},
    handles::Handles,
    log::TenantStream,
};
use foldbook_core::{StreamId, Tenant};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};

/// A stream that a walk has come to.
pub(crate) struct Visit {
    pub handles: Handles,
    pub name: TenantStream,
}

/// It covers one tenant, or all if its handles are the whole stack's.
#[derive(Clone)]
pub(crate) struct Walker {
    handles: Handles,
}

impl Walker {
    pub fn new(handles: &Handles) -> Self {
        Self { handles: handles.clone() }
    }

    /// None if the tenant has been removed.
    pub async fn open(&self, tenant: &Tenant) -> Result<Option<Handles>> {
        let handles = self.handles.of(tenant);
        Ok(handles.aws.is_open().await?.then_some(handles))
    }

    pub async fn visit(&self, name: TenantStream) -> Result<Option<Visit>> {
        Ok(self.open(&name.tenant).await?.map(|handles| Visit { handles, name }))
    }

    /// Every stream, or `only` one. What is left of a removed tenant is passed over.
    pub fn walk(&self, only: Option<&StreamId>) -> BoxStream<'_, Result<Visit>> {
        self.handles.log.streams(only).try_filter_map(move |name| self.visit(name)).boxed()
    }

    /// With no directory of tenants, this is what keeps a mistyped name from passing for an empty tenant.
    pub async fn require_tenant_has_data(&self) -> Result<()> {
        let Handles { aws, records, log, .. } = &self.handles;
        if aws.tenant.is_default()
            || records.scan(Table::State).try_next().await?.is_some()
            || log.streams(None).try_next().await?.is_some()
            || records.scan(Table::Keys).try_next().await?.is_some()
        {
            return Ok(());
        }
        Err(Failure::not_found(format!("there is no tenant {}: no table has anything of it", aws.tenant)))
    }
}
