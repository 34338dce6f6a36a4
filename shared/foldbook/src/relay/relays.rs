//! Catching up streams of any tenants: each goes to its own tenant's relay.

use super::{
    parking::Parking,
    round::{Round, Thoroughness},
    streams::{Hints, Relay},
};
use crate::{
    aws::{Deadline, all_of, side_by_side},
    failure::{Failure, Result},
    handles::Handles,
    log::{Commit, TenantStream},
    tenants::PerTenant,
    work::Lane,
};
use foldbook_core::Tenant;
use futures::FutureExt;
use std::collections::BTreeMap;

/// Commits that are known to exist, by stream, in any order and with any gaps or repeats.
pub(super) type AllHints = BTreeMap<TenantStream, Vec<Commit>>;
/// The streams whose consumers have neither caught up nor been parked.
pub(super) type Unfinished = BTreeMap<TenantStream, Failure>;

pub(crate) struct Relays {
    relays: PerTenant<Relay>,
    parkings: PerTenant<Parking>,
}

impl Relays {
    pub fn new(handles: &Handles) -> Self {
        Self { relays: handles.per_tenant(Relay::new), parkings: handles.per_tenant(Parking::new) }
    }

    pub(super) async fn catch_up_all(&self, hints: &mut AllHints, round: Round<'_>) -> Unfinished {
        let mut by_tenant = BTreeMap::<&Tenant, Hints<'_>>::new();
        for (name, commits) in hints {
            commits.sort_by_key(|commit| commit.version);
            commits.dedup_by_key(|commit| commit.version);
            by_tenant.entry(&name.tenant).or_default().insert(&name.stream, commits);
        }
        let work = by_tenant.into_iter().map(|(tenant, hints)| self.catch_up_tenant(tenant, hints, round).boxed());
        side_by_side(work.collect()).await.into_iter().flatten().collect()
    }

    async fn catch_up_tenant(&self, tenant: &Tenant, hints: Hints<'_>, round: Round<'_>) -> Unfinished {
        let unfinished = match round.deadline.finish(self.relays.open(tenant)).await {
            Ok(Some(relay)) => relay.catch_up_all(hints, round).await,
            Ok(None) => BTreeMap::new(),
            Err(failure) => hints.into_keys().map(|stream| (stream.clone(), failure.clone())).collect(),
        };
        unfinished.into_iter().map(|(stream, failure)| (TenantStream::new(tenant, &stream), failure)).collect()
    }

    /// Catches a stream up to its head, or parks the whole of it.
    pub(super) async fn retry(&self, name: &TenantStream, deadline: Deadline) -> Result<()> {
        let Some(parking) = self.parkings.open(&name.tenant).await? else { return Ok(()) };
        Box::pin(parking.retry(&name.stream, Thoroughness::Usual, Lane::Quick, deadline)).await
    }

    pub async fn retry_all(&self, streams: &[TenantStream], deadline: Deadline) -> Result<()> {
        all_of(streams.iter().map(|name| deadline.allow(self.retry(name, deadline)).boxed()).collect()).await.map(drop)
    }
}
