//! AWS as one tenant sees it. Every module holds this, and so none can forget the tenant.
//!
//! The three gateways to the tables (`Records`, `Log` and `RowsTable`) take each stored name from here.

use super::platform::Platform;
use crate::{
    error::Error,
    failure::{Failure, Result},
};
use aws_sdk_dynamodb::{
    operation::{query::builders::QueryFluentBuilder, scan::builders::ScanFluentBuilder},
    types::AttributeValue::S,
};
use foldbook_core::{Tenant, Timestamp, erased::Domain};
use futures::future::BoxFuture;
use std::{
    collections::BTreeSet,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

/// What the app and its deployment say about tenants.
#[derive(Default)]
pub(crate) struct Tenancy {
    pub is_on: bool,
    common_aggregates: BTreeSet<&'static str>,
    common_views: BTreeSet<&'static str>,
}

impl Tenancy {
    pub fn of(domain: &Domain, platform: &Platform) -> Self {
        let aggregates = domain.aggregates.iter().filter(|aggregate| aggregate.is_common);
        let views = domain.views.iter().filter(|view| domain.is_common(view.source));
        Self {
            is_on: domain.tenant_of.is_some() || platform.resources.tenant_claim.is_some(),
            common_aggregates: aggregates.map(|aggregate| aggregate.name).collect(),
            common_views: views.map(|view| view.name).collect(),
        }
    }

    pub fn is_common(&self, aggregate: &str) -> bool {
        self.common_aggregates.contains(aggregate)
    }
}

/// Says how a tenant and the store stand. `tenants::Leases` is the one gate.
pub(crate) trait Gate: Send + Sync {
    /// True once the tenant has been closed for removal.
    fn is_removed<'a>(&'a self, tenant: &'a Tenant) -> BoxFuture<'a, Result<bool>>;

    fn is_paused<'a>(&'a self, tenant: &'a Tenant, intent: Intent) -> BoxFuture<'a, Result<bool>>;
    /// True while the store is being restored, or has yet to recover from that.
    fn is_closed(&self) -> BoxFuture<'_, Result<bool>>;
    /// When this process last learnt of a recovery. What it had read before may be of a lost history.
    fn trusts_since(&self) -> Timestamp;
    /// False while a rollback could bring back code of an older format.
    fn has_newest_format(&self) -> BoxFuture<'_, Result<bool>>;
}

/// Whether a handle's calls go through while the store is closed.
#[derive(Clone)]
pub(crate) enum Clearance {
    None,
    Always,
    /// A recovery's, until the time in milliseconds at which its claim ends.
    Until(Arc<AtomicU64>),
}

/// Why a process asks whether a tenant is paused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    Look,
    /// It is about to append, or to run a side effect. That puts a new tenant into the directory.
    Act,
}

#[derive(Clone)]
pub(crate) struct Aws {
    platform: Arc<Platform>,
    pub tenancy: Arc<Tenancy>,
    /// None in the gate's own handle.
    gate: Option<Arc<dyn Gate>>,
    /// Whose items its keys name.
    pub tenant: Tenant,
    /// Whether its Scans and queues give every tenant's items. Such a handle is the default tenant's.
    pub sees_all: bool,
    /// Whether its calls stop while its tenant is paused.
    is_acting: bool,
    pub clearance: Clearance,
    /// Its queues leave these tenants' records out.
    pub(super) passed_over: Option<Arc<BTreeSet<Tenant>>>,
    /// In place of the deployment's own.
    other_bucket: Option<Arc<str>>,
}

impl Deref for Aws {
    type Target = Platform;

    fn deref(&self) -> &Platform {
        &self.platform
    }
}

impl Aws {
    /// A handle on the whole stack.
    pub fn new(platform: Platform, tenancy: Tenancy) -> Self {
        let platform = Arc::new(platform);
        let tenancy = Arc::new(tenancy);
        Self {
            platform,
            tenancy,
            gate: None,
            tenant: Tenant::default(),
            sees_all: true,
            is_acting: false,
            clearance: Clearance::None,
            passed_over: None,
            other_bucket: None,
        }
    }

    pub fn behind(&self, gate: Arc<dyn Gate>) -> Self {
        Self { gate: Some(gate), ..self.clone() }
    }

    pub fn for_tenant(&self, tenant: &Tenant) -> Self {
        Self { tenant: tenant.clone(), sees_all: false, ..self.clone() }
    }

    pub fn with_clearance(&self, clearance: Clearance) -> Self {
        Self { clearance, ..self.clone() }
    }

    pub fn on_bucket(&self, name: &str) -> Self {
        Self { other_bucket: Some(name.into()), ..self.clone() }
    }

    /// The bucket that its objects lie in.
    pub(super) fn bucket(&self) -> &str {
        self.other_bucket.as_deref().unwrap_or(&self.resources.bucket)
    }

    pub fn trusts_since(&self) -> Timestamp {
        self.gate.as_ref().map_or_else(Timestamp::default, |gate| gate.trusts_since())
    }

    pub async fn has_newest_format(&self) -> Result<bool> {
        let Some(gate) = &self.gate else { return Ok(true) };
        gate.has_newest_format().await
    }

    /// Fails while the store is closed. So nothing is answered or done from tables that disagree.
    pub async fn require_clearance(&self) -> Result<()> {
        match (&self.clearance, &self.gate) {
            (Clearance::None, Some(gate)) if gate.is_closed().await? => {
                Err(Failure::unavailable("the store is being restored, and is closed until it has recovered"))
            }
            (Clearance::Until(end), _) if self.now().millis() >= end.load(Relaxed) => {
                Err(Failure::unavailable("this process has lost its claim on the recovery"))
            }
            _ => Ok(()),
        }
    }

    /// For appending commands' events. A pause then also ends the repeats of a call that began before it.
    pub fn acting(&self) -> Self {
        Self { is_acting: true, ..self.clone() }
    }

    /// A paused tenant's work stays at the front of each queue, where it would hide that of the others.
    pub fn passing_over(&self, paused: BTreeSet<Tenant>) -> Self {
        Self { passed_over: (!paused.is_empty()).then(|| Arc::new(paused)), ..self.clone() }
    }

    pub async fn is_removed(&self) -> Result<bool> {
        match &self.gate {
            Some(gate) if !self.tenant.is_default() => gate.is_removed(&self.tenant).await,
            _ => Ok(false),
        }
    }

    pub async fn is_paused(&self, intent: Intent) -> Result<bool> {
        let Some(gate) = &self.gate else { return Ok(false) };
        gate.is_paused(&self.tenant, intent).await
    }

    /// Fails if its tenant is paused or removed.
    pub async fn require_open(&self, intent: Intent) -> Result<()> {
        if self.is_paused(intent).await? {
            return Err(Failure::unavailable(format!("the tenant {} is paused", self.tenant)));
        }
        self.require_not_removed().await
    }

    /// The failure counts as passing: work that is under way comes again, and is then seen to be of no tenant.
    pub async fn require_not_removed(&self) -> Result<()> {
        if self.is_removed().await? {
            return Err(Failure::unavailable(format!("the tenant {} is being removed", self.tenant)));
        }
        Ok(())
    }

    /// Every attempt at a call asks this first.
    pub(super) async fn admit_a_call(&self) -> Result<()> {
        self.require_clearance().await?;
        if self.is_acting { self.require_open(Intent::Act).await } else { self.require_not_removed().await }
    }

    /// Whose the streams of this aggregate are.
    pub fn owner_of_streams(&self, aggregate: &str) -> Tenant {
        if self.tenancy.is_common(aggregate) { Tenant::default() } else { self.tenant.clone() }
    }

    pub fn owner_of_rows(&self, view: &str) -> Tenant {
        if self.tenancy.common_views.contains(view) { Tenant::default() } else { self.tenant.clone() }
    }

    /// A tenant reads what is common to all, and writes only its own.
    pub fn check_may_write(&self, owner: &Tenant) -> Result<()> {
        if self.sees(owner) {
            return Ok(());
        }
        Err(Failure::from(Error::Forbidden).because("only the default tenant writes what is common to all"))
    }

    /// Whether the app has tenants, and this handle is not bound to one.
    pub fn lacks_a_tenant(&self) -> bool {
        self.tenancy.is_on && self.sees_all
    }

    /// For an operator's work that is always one tenant's.
    pub fn require_a_tenant(&self) -> Result<()> {
        if self.lacks_a_tenant() {
            return Err(Failure::invalid("this app has tenants: name one with --tenant"));
        }
        Ok(())
    }

    pub fn sees(&self, tenant: &Tenant) -> bool {
        self.sees_all || *tenant == self.tenant
    }

    /// Keeps a Scan to the items that this handle sees.
    pub fn own_scan(&self, request: ScanFluentBuilder, key: KeyShape) -> ScanFluentBuilder {
        let Some((filter, text)) = self.filter(key) else { return request };
        request.filter_expression(filter).expression_attribute_values(":tenant", S(text))
    }

    /// The same for a query of the index of queues, which all tenants share.
    pub(super) fn own_query(&self, request: QueryFluentBuilder) -> QueryFluentBuilder {
        let Some((filter, text)) = self.filter(KeyShape::Record) else { return request };
        request.filter_expression(filter).expression_attribute_values(":tenant", S(text))
    }

    fn filter(&self, key: KeyShape) -> Option<(&'static str, String)> {
        let lead = self.tenant.scoped("");
        Some(match (key, self.tenant.is_default()) {
            _ if self.sees_all => return None,
            (KeyShape::Commit, false) => ("begins_with(s, :tenant)", lead),
            (KeyShape::Row, false) => ("begins_with(pk, :tenant)", lead),
            (KeyShape::Record, false) => ("contains(pk, :tenant)", format!("#{lead}")),
            (KeyShape::Commit, true) => ("NOT contains(s, :tenant)", "/".into()),
            (KeyShape::Row | KeyShape::Record, true) => ("NOT contains(pk, :tenant)", "/".into()),
        })
    }
}

/// Where a table's partition key has its tenant. No other part of any of them holds a `/`.
#[derive(Clone, Copy)]
pub(crate) enum KeyShape {
    /// `TENANT/STREAM`
    Commit,
    /// `TENANT/VIEW@GENERATION#FIRST`
    Row,
    /// `KIND#TENANT/OWNER`. The kind comes first, since IAM grants by it.
    Record,
}
