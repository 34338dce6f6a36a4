//! A run's pause of its tenants, from before its first write until after its last.

use super::pending::{PendingItems, PendingWork};
use crate::{
    aws::{Aws, all_of},
    failure::{Failure, Result},
    handles::Handles,
    progress::Registrar,
    tenants::{CopyRun, Heartbeats, Intake, Leases, Pause, TenantEntry, removed},
};
use foldbook_core::{Tenant, Timestamp};
use futures::FutureExt;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

pub(super) type Intakes = BTreeMap<Tenant, Intake>;
type Entries = BTreeMap<Tenant, TenantEntry>;

pub(super) struct Hold<'a> {
    aws: Arc<Aws>,
    leases: Arc<Leases>,
    registrar: Arc<Registrar>,
    heartbeats: Heartbeats,
    id: String,
    since: Timestamp,
    intakes: &'a Intakes,
}

impl<'a> Hold<'a> {
    pub fn new(handles: &Handles, intakes: &'a Intakes) -> Self {
        let aws = handles.whole_stack().aws;
        Self {
            leases: handles.leases.clone(),
            registrar: handles.registrar.clone(),
            heartbeats: Heartbeats::new(&aws),
            id: hex::encode(aws.random::<8>()),
            since: aws.now(),
            intakes,
            aws,
        }
    }

    fn run_in(&self, tenant: &Tenant) -> Option<CopyRun> {
        Some(CopyRun { id: self.id.clone(), intake: self.intakes.get(tenant)?.clone(), since: self.since })
    }

    async fn entries(&self) -> Result<Vec<(&Tenant, TenantEntry)>> {
        let read = |tenant| async move { Ok((tenant, self.leases.entry(tenant).await?.unwrap_or_default())) }.boxed();
        all_of(self.intakes.keys().map(read).collect()).await
    }

    pub async fn has_an_earlier_run(&self) -> Result<bool> {
        Ok(self.entries().await?.iter().any(|(_, entry)| entry.is_held_by_a_copy()))
    }

    /// The work is dropped if another process ends this run, having taken it for killed.
    pub async fn beat_during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.heartbeats.start(&self.id).await?;
        tokio::select! {
            biased;
            outcome = Box::pin(work) => outcome,
            failure = self.heartbeats.keep_beating(&self.id) => Err(failure),
        }
    }

    /// Returns once nothing else can write there. Says whether anything can have written there before.
    pub async fn pause_its_tenants(&self) -> Result<bool> {
        let killed = self.end_killed_runs().await?;
        // Until a migration has listed them all, a tenant can be in use and have no entry.
        let is_migrating = self.registrar.read().await?.format.is_migrating();
        let was_in_use = AtomicBool::new(false);
        let pause = |tenant: &Tenant, entry: &mut TenantEntry, is_listed: bool| {
            let is_in_the_way = |other: &&CopyRun| other.id != self.id && !killed.contains(&other.id);
            if let Some(other) = entry.run.as_ref().filter(is_in_the_way) {
                return Err(is_at_work(other, tenant));
            }
            was_in_use.fetch_or(is_listed || is_migrating, Relaxed);
            entry.is_quiet |= !is_listed && !is_migrating;
            entry.run = self.run_in(tenant);
            Ok(())
        };
        if !self.change_all(pause).await?.values().all(|entry| entry.is_quiet) {
            self.leases.outwait().await;
        }
        Ok(was_in_use.into_inner())
    }

    /// Gives their ids, or fails if one of them still runs.
    async fn end_killed_runs(&self) -> Result<BTreeSet<String>> {
        let mut killed = BTreeSet::new();
        for (tenant, entry) in self.entries().await? {
            if let Some(other) = entry.run.filter(|other| killed.insert(other.id.clone()))
                && !self.heartbeats.end_if_killed(&other.id).await?
            {
                return Err(is_at_work(&other, tenant));
            }
        }
        Ok(killed)
    }

    /// From here on, only a run that finishes opens the tenants. Says whether an earlier one had begun.
    pub async fn begin_writing(&self) -> Result<bool> {
        let goes_on = AtomicBool::new(false);
        let begin = |_: &Tenant, entry: &mut TenantEntry, _| {
            let run = self.own_run(entry)?;
            entry.is_quiet = true;
            let earlier = entry.unfinished.extract_if(.., |other| run.intake.covers(&other.intake));
            goes_on.fetch_or(earlier.count() > 0, Relaxed);
            entry.unfinished.push(run);
            Ok(())
        };
        self.change_all(begin).await?;
        Ok(goes_on.into_inner())
    }

    /// A pause that an operator has set stays, whatever becomes of the pending work.
    pub async fn finish(&self, pending: &PendingItems, choice: PendingWork) -> Result<Entries> {
        let finish = |tenant: &Tenant, entry: &mut TenantEntry, _| {
            let run = self.own_run(entry)?;
            entry.run = None;
            entry.unfinished.retain(|other| other.id != run.id);
            entry.needs_a_job = Some(u32::from_le_bytes(self.aws.random()));
            let waiting = pending.in_words(tenant);
            entry.pause.take_if(|own| own.is_for_pending_work && (waiting.is_some() || choice != PendingWork::Pause));
            if let Some(waiting) = waiting {
                let by = run.intake.command;
                let reason = format!("it has work that its source may still do too ({waiting})");
                entry.pause.get_or_insert(Pause { by, reason, since: self.aws.now(), is_for_pending_work: true });
            }
            Ok(())
        };
        let entries = self.change_all(finish).await?;
        self.heartbeats.end(&self.id).await?;
        Ok(entries)
    }

    /// Ends a run that has not finished. The tenants are then as they were, unless it has begun to write.
    pub async fn let_go(&self) -> Result<Entries> {
        self.heartbeats.end(&self.id).await?;
        let let_go = |_: &Tenant, entry: &mut TenantEntry, _| {
            entry.run.take_if(|run| run.id == self.id);
            Ok(())
        };
        self.change_all(let_go).await
    }

    fn own_run(&self, entry: &TenantEntry) -> Result<CopyRun> {
        entry.run.clone().filter(|run| run.id == self.id).ok_or_else(Heartbeats::taken_over)
    }

    async fn change_all(
        &self,
        change: impl Fn(&Tenant, &mut TenantEntry, bool) -> Result<()> + Sync,
    ) -> Result<Entries> {
        let change = &change;
        let mut changes = Vec::new();
        for tenant in self.intakes.keys() {
            let unless_removed = move |entry: &mut TenantEntry, is_listed| match entry.removal {
                Some(_) => Err(removed(tenant)),
                None => change(tenant, entry, is_listed),
            };
            changes
                .push(async move { Ok((tenant.clone(), self.leases.change(tenant, unless_removed).await?)) }.boxed());
        }
        Ok(all_of(changes).await?.into_iter().collect())
    }
}

fn is_at_work(other: &CopyRun, tenant: &Tenant) -> Failure {
    Failure::unavailable(format!("{} is at work in the tenant {tenant}: wait until it has ended", other.intake))
}
