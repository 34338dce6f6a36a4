//! Going through the streams of a store, each with its own tenant's handles.

use crate::{failure::Result, handles::Handles, log::TenantStream};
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
        Ok((!handles.aws.is_removed().await?).then_some(handles))
    }

    pub async fn visit(&self, name: TenantStream) -> Result<Option<Visit>> {
        Ok(self.open(&name.tenant).await?.map(|handles| Visit { handles, name }))
    }

    /// Every stream, or `only` one. What is left of a removed tenant is passed over.
    pub fn walk(&self, only: Option<&StreamId>) -> BoxStream<'_, Result<Visit>> {
        self.handles.log.streams(only).try_filter_map(move |name| self.visit(name)).boxed()
    }
}
