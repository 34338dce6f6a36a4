//! The handle through which the command line works.

use crate::{
    aws::Aws,
    error::Error,
    failure::{Failure, Result},
    log::TenantStream,
    modules::Modules,
    tenants::removed,
};
use foldbook_core::{
    StreamId, Tenant, Timestamp,
    erased::{Domain, quoted},
};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};

/// A stream that a walk has come to, with its tenant's modules.
pub(super) struct Visit {
    pub modules: Modules,
    pub name: TenantStream,
}

/// A store as an operator sees it. No rule of the app is consulted.
///
/// Unless its store is bound to a tenant, its lists cover all tenants, and a name that it is given is the default tenant's.
#[derive(Clone, Copy)]
pub struct Operator<'a> {
    pub(super) modules: &'a Modules,
    /// Whether `verify` and `import` pass over a step without its cause, and half a batch.
    pub(super) allows_torn: bool,
}

impl<'a> Operator<'a> {
    pub(crate) fn new(modules: &'a Modules) -> Self {
        Self { modules, allows_torn: false }
    }

    /// For a store whose torn steps and batches are known, and have been settled by other means.
    pub fn allowing_torn(self, allows_torn: bool) -> Self {
        Self { allows_torn, ..self }
    }

    /// What the app has registered.
    pub fn domain(self) -> &'a Domain {
        &self.modules.domain
    }

    /// The time by the store's clock.
    pub fn now(self) -> Timestamp {
        self.aws().now()
    }

    pub fn has_tenants(self) -> bool {
        self.aws().tenancy.is_on
    }

    /// Fails if the app has tenants and none is named, for work that is always one tenant's.
    pub fn require_a_tenant(self) -> Result<(), Error> {
        if self.aws().lacks_a_tenant() {
            return Err(Error::Invalid("this app has tenants: name one with --tenant".into()));
        }
        Ok(())
    }

    /// Fails if its tenant has been removed.
    pub async fn require_open(self) -> Result<(), Error> {
        if self.aws().is_open().await? { Ok(()) } else { Err(removed(&self.aws().tenant).into()) }
    }

    /// The same operator, on a tenant's modules.
    pub(super) fn on(self, modules: &Modules) -> Operator<'_> {
        Operator { modules, allows_torn: self.allows_torn }
    }

    /// None if the tenant has been removed.
    pub(super) async fn open(self, tenant: &Tenant) -> Result<Option<Modules>> {
        let modules = self.modules.of(tenant);
        Ok(modules.aws.is_open().await?.then_some(modules))
    }

    pub(super) async fn visit(self, name: TenantStream) -> Result<Option<Visit>> {
        Ok(self.open(&name.tenant).await?.map(|modules| Visit { modules, name }))
    }

    /// Every stream, or `only` one. What is left of a removed tenant is passed over.
    pub(super) fn walk(self, only: Option<&StreamId>) -> BoxStream<'a, Result<Visit>> {
        self.modules.log.streams(only).try_filter_map(move |name| self.visit(name)).boxed()
    }

    pub(super) fn aws(self) -> &'a Aws {
        &self.modules.aws
    }
}

pub(super) fn no_view(view: &str) -> Failure {
    Failure::not_found(format!("there is no view {}", quoted(view)))
}
