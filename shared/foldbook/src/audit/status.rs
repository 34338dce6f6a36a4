//! How a store is doing, and whether it is complete up to a time. Nothing here writes.

use super::lag::{Behind, LagSurvey, Surveyed};
use crate::{
    aws::{Aws, Clearance},
    deploys::unfit_code,
    encoding::earlier_by,
    error::Error,
    handles::Handles,
    inbox::{InboxStatus, Received},
    maintenance::{Backlogs, FailedBatch, PAUSED_TENANT, TenantUpkeep},
    migrate::{Format, Migrator, StoreFormat},
    operate::{InboxAdmin, InboxMessage, ParkedWork, RefusedStep, TaskState, work_in},
    progress::{ConsumerId, Generations, ParkedStream, Registrar, Registry},
    reactions::{StepRefusal, Timers, Unfired},
    recovery::Recoverer,
    schedules::unrostered,
    store::Store,
    tasks::ListedTask,
    tenants::{ListedTenant, TenantState},
    work::{Concern, ConcernKind, Fix, OVERDUE_AFTER, Retry},
};
use foldbook_core::{StreamId, Tenant, Timestamp};
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// Backlogs are counted up to here.
const COUNT_LIMIT: usize = 1000;
/// The longest list in a [`Completeness`].
const LIST_LIMIT: usize = 100;

/// Only a Scan finds it, and the relay's lag has alarms of its own.
const LATE_CONSUMER: ConcernKind = ConcernKind { name: "late-consumer", alarm: None };
/// It is usual during a deploy. If it lasts, maintenance fails or the relay stalls, and each has its alarm.
const NOT_MIGRATED: ConcernKind = ConcernKind { name: "not-migrated", alarm: None };

/// A store at a glance. Each backlog is counted up to 1,000.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub time: Timestamp,
    /// None if nothing needs attention, but some streams have not been looked at.
    pub healthy: Option<bool>,
    pub attention: Vec<Concern>,
    pub format: StoreFormat,
    /// How many streams `lag` and `outbox` cover, and whether those are all.
    pub streams: usize,
    pub all_streams: bool,
    /// The consumers that are behind.
    pub lag: BTreeMap<String, Lag>,
    /// The outbox's entry in `lag`, or zeros.
    pub outbox: Lag,
    pub parked: Vec<ParkedWork>,
    pub refused_steps: Vec<RefusedStep>,
    pub inbox: InboxCounts,
    pub timers_due: Vec<DueTimer>,
    /// Those that are neither done nor dismissed.
    pub tasks: Vec<TaskState>,
    pub failed_batches: usize,
    pub views: Vec<ViewState>,
    /// Reconciles under way.
    pub reconciles: usize,
    /// The tenants that are paused or being removed. What waits in a paused one counts only if it is asked for by name.
    pub tenants: Vec<ListedTenant>,
    /// Whether an import, adoption or rewrite is under way, or was interrupted.
    pub importing: bool,
}

/// How far one consumer is behind, over all streams.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Lag {
    pub streams: u64,
    pub events: u64,
    /// The age of the oldest event that it has not handled.
    pub seconds: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct InboxCounts {
    pub pending: usize,
    pub parked: usize,
    pub refused: usize,
}

/// A timer whose time has come, and that has not fired.
#[derive(Clone, Debug, Serialize)]
pub struct DueTimer {
    #[serde(skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    pub stream: StreamId,
    /// `saga/name`.
    pub timer: String,
    pub due: Timestamp,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ViewState {
    pub name: String,
    /// `ready`, `building`, `rebuilding`, `held`, `catching-up` or `retired`.
    pub state: &'static str,
    /// The generation that queries get.
    pub generation: Option<u32>,
}

/// What is still undone of all that happened up to a time. Each list holds at most 100.
#[derive(Clone, Debug, Serialize)]
pub struct Completeness {
    pub through: Timestamp,
    pub complete: bool,
    pub streams: usize,
    /// How many entries `behind` would have with no limit.
    pub behind_count: usize,
    pub behind: Vec<Behind>,
    /// Messages that are pending or parked.
    pub inbox: Vec<InboxMessage>,
    pub timers: Vec<DueTimer>,
    pub attention: Vec<Concern>,
    pub importing: bool,
}

impl InboxCounts {
    fn of(messages: &[Received]) -> Self {
        let count = |status| messages.iter().filter(|message| message.status == status).count();
        Self {
            pending: count(InboxStatus::Pending),
            parked: count(InboxStatus::Parked),
            refused: count(InboxStatus::Refused),
        }
    }
}

impl DueTimer {
    /// Those that fall due by `through`.
    fn earliest_first(timers: Vec<Unfired>, through: Timestamp) -> Vec<Self> {
        let mut due = Vec::new();
        for Unfired { tenant, stream, name, pending } in timers.into_iter().filter(|timer| timer.pending.due <= through)
        {
            due.push(Self {
                tenant,
                stream,
                timer: name,
                due: pending.due,
                error: pending.retry.reason().map(Into::into),
            });
        }
        due.sort_by(|a, b| (a.due, &a.stream, &a.timer).cmp(&(b.due, &b.stream, &b.timer)));
        due
    }
}

impl ViewState {
    fn of(name: String, generations: &Generations) -> Self {
        let state = match (generations.active, generations.candidate) {
            _ if generations.retired.is_some() => "retired",
            (_, Some(candidate)) if generations.is_complete(candidate) => "held",
            (None, _) => "building",
            (Some(_), Some(_)) => "rebuilding",
            (Some(active), None) if generations.is_complete(active) => "ready",
            (Some(_), None) => "catching-up",
        };
        Self { name, state, generation: generations.active }
    }
}

fn late_consumer(Behind { tenant, stream, consumer, since, error, .. }: &Behind, now: Timestamp) -> Concern {
    let what =
        format!("{consumer} is behind on {stream}: {}", error.as_deref().unwrap_or("it is over five minutes late"));
    LATE_CONSUMER.concern(tenant, since.unwrap_or(now), what, Fix::InStack(&["reconcile"]))
}

/// No reconcile would help it.
fn paused_feed(since: Timestamp) -> Concern {
    let what = "the feed pauses for the first 15 minutes of a migration from format 1, and then catches up".into();
    NOT_MIGRATED.concern(&Tenant::default(), since, what, Fix::DOCTOR)
}

/// Until the store is migrated nothing but commands runs.
fn held_up_by_migration(format: Format, now: Timestamp) -> Option<Concern> {
    let what = match format.require_newest() {
        Err(waits) => waits.to_string(),
        Ok(()) if format.report(now).is_stalled => "the store's migration has stopped".into(),
        Ok(()) => return None,
    };
    Some(NOT_MIGRATED.concern(&Tenant::default(), now, what, Fix::DOCTOR))
}

fn older_import(now: Timestamp) -> Concern {
    let what = "an earlier release's import was interrupted, so no side effect runs: run that again".into();
    NOT_MIGRATED.concern(&Tenant::default(), now, what, Fix::InStack(&["import", "--help"]))
}

fn hidden_by_migration() -> Concern {
    let what = "work that older code has left may be waiting for the store's migration".into();
    NOT_MIGRATED.concern(&Tenant::default(), Timestamp::default(), what, Fix::DOCTOR)
}

/// `foldbook status`, and the month-end check.
pub struct Health {
    aws: Arc<Aws>,
    registrar: Arc<Registrar>,
    migrator: Migrator,
    recoverer: Recoverer,
    tenants: TenantUpkeep,
    /// For the queues, which pass over paused tenants.
    handles: Handles,
    lag: LagSurvey,
    inbox: InboxAdmin,
    timers: Timers,
}

impl Health {
    pub fn of(store: &Store) -> Self {
        // It must say how a store stands while that is closed too.
        let handles = &store.handles().with_clearance(Clearance::Always);
        Self {
            aws: handles.aws.clone(),
            registrar: handles.registrar.clone(),
            migrator: Migrator::new(&handles.whole_stack().aws),
            recoverer: Recoverer::new(handles),
            tenants: TenantUpkeep::new(handles),
            handles: handles.clone(),
            lag: LagSurvey::new(handles),
            inbox: InboxAdmin::new(handles),
            timers: Timers::new(handles),
        }
    }

    /// Lag takes a Scan and two reads a stream, so it is measured on at most `streams` streams.
    pub async fn status(&self, streams: usize) -> Result<Status, Error> {
        let registry = self.registrar.read().await?;
        let time = self.aws.now();
        let mut lag = BTreeMap::<String, Lag>::new();
        let mut late = BTreeMap::new();
        let watched = self.tenants.watched().await?;
        let paused = watched.paused();
        let add = |behind: Behind| {
            let age = time.since(behind.since.unwrap_or(time));
            let waits = paused.contains(&behind.tenant) && ConsumerId::from(behind.consumer.clone()).has_side_effects();
            if !waits && (behind.error.is_some() || (age > OVERDUE_AFTER && behind.waits.is_none())) {
                let is_feed = matches!(ConsumerId::from(behind.consumer.clone()), ConsumerId::Feed { .. });
                let concern = || {
                    if is_feed && registry.feed_is_paused { paused_feed(time) } else { late_consumer(&behind, time) }
                };
                late.entry(behind.consumer.clone()).or_insert_with(concern);
            }
            let lag = lag.entry(behind.consumer).or_default();
            lag.streams += 1;
            lag.events += behind.head.get().saturating_sub(behind.position.get());
            lag.seconds = lag.seconds.max(age.as_secs());
        };
        let surveyed = self.lag.survey(&registry, streams, add).await?;
        let passed_over = if self.aws.lacks_a_tenant() { paused.clone() } else { BTreeSet::new() };
        let mut waiting = Backlogs::new(&self.handles.passing_over(passed_over)).survey(COUNT_LIMIT).await?;
        // A paused tenant's work is late for that reason.
        waiting.concerns.retain(|concern| !paused.contains(&concern.tenant));
        let parked = Vec::from_iter(waiting.take::<ParkedStream>().into_iter().flat_map(work_in));
        // A consumer that is parked is late for that reason.
        late.retain(|consumer, _| parked.iter().all(|work| work.consumer != *consumer));
        let mut attention = Vec::from_iter(held_up_by_migration(registry.format, time));
        attention.extend(self.recoverer.concern().await?);
        attention.extend(unfit_code(&registry));
        attention.extend(unrostered(&registry, earlier_by(time, OVERDUE_AFTER)));
        attention.extend(registry.importing.then(|| older_import(time)));
        attention.extend(self.tenants.concerns(&watched).await?);
        attention.append(&mut waiting.concerns);
        attention.extend(late.into_values());
        Ok(Status {
            time,
            healthy: if attention.is_empty() { surveyed.is_all.then_some(true) } else { Some(false) },
            attention,
            format: registry.format.report(time),
            streams: surveyed.streams,
            all_streams: surveyed.is_all,
            outbox: lag.get(&ConsumerId::Outbox.to_string()).copied().unwrap_or_default(),
            lag,
            parked,
            refused_steps: waiting.take::<StepRefusal>().into_iter().map(RefusedStep::of).collect(),
            inbox: InboxCounts::of(&waiting.take::<Received>()),
            timers_due: DueTimer::earliest_first(waiting.take::<Unfired>(), time),
            tasks: waiting.take::<ListedTask>().into_iter().map(TaskState::of).collect(),
            failed_batches: waiting.take::<FailedBatch>().len(),
            views: self.view_states(&registry),
            reconciles: registry.jobs.values().filter(|job| job.scope.is_a_reconcile()).count(),
            tenants: watched.listed().filter(|tenant| tenant.state != TenantState::Open).collect(),
            importing: registry.importing || watched.held_by_a_copy().is_some(),
        })
    }

    /// Whether every consumer has handled every event up to `through` (by default, now), every inbox
    /// message received by then is handled, every timer due by then has fired, and nothing from before then needs
    /// attention. It scans all streams.
    pub async fn check(&self, through: Option<Timestamp>) -> Result<Completeness, Error> {
        let now = self.aws.now();
        let through = through.unwrap_or(now);
        if through > now {
            return Err(Error::Invalid(format!("{through} lies in the future: it is now {now}")));
        }
        // The queues first: what leaves one meanwhile has become a commit that the Scan then sees.
        let mut inbox = self.inbox.inbox(InboxStatus::Pending, usize::MAX).await?;
        inbox.extend(self.inbox.inbox(InboxStatus::Parked, usize::MAX).await?);
        inbox.retain(|message| message.received <= through);
        inbox.truncate(LIST_LIMIT);
        let mut timers = self.due_timers(through, usize::MAX).await?;
        timers.truncate(LIST_LIMIT);

        let registry = self.registrar.read().await?;
        let mut behind = Vec::new();
        let mut behind_count = 0;
        let add = |found: Behind| {
            if found.since.is_none_or(|since| since <= through) {
                behind_count += 1;
                behind.extend((behind_count <= LIST_LIMIT).then_some(found));
            }
        };
        let Surveyed { streams, .. } = self.lag.survey(&registry, usize::MAX, add).await?;
        // These come last: work that was refused during the Scan no longer shows as waiting or behind.
        // What a migration moves meanwhile goes from the older queues to the backlogs.
        let mut attention = Vec::from_iter(self.migrator.hides_work(registry.format).await?.then(hidden_by_migration));
        let waiting = Backlogs::new(&self.handles).survey(usize::MAX).await?;
        let watched = self.tenants.watched().await?;
        let of_tenants = self.tenants.concerns(&watched).await?;
        let (pauses, others): (Vec<_>, Vec<_>) = of_tenants.into_iter().partition(|one| one.kind == PAUSED_TENANT.name);
        attention.extend(
            unfit_code(&registry)
                .chain(unrostered(&registry, through))
                .chain(waiting.concerns)
                .chain(waiting.unfinished),
        );
        attention.retain(|concern| concern.since <= through);
        attention.extend(self.recoverer.concern().await?.into_iter().chain(others));
        attention.truncate(LIST_LIMIT);
        let importing = registry.importing || watched.held_by_a_copy().is_some();
        let complete = behind.is_empty() && inbox.is_empty() && timers.is_empty() && attention.is_empty() && !importing;
        // A pause alone leaves nothing undone, but may be why something is.
        attention.extend(pauses.into_iter().filter(|_| !complete));
        Ok(Completeness { through, complete, streams, behind_count, behind, inbox, timers, attention, importing })
    }

    /// The registry's views, and those of this code that no relay has registered yet.
    fn view_states(&self, registry: &Registry) -> Vec<ViewState> {
        let mut views = registry.views.clone();
        views.retain(|_, generations| generations.retired.is_some() || !generations.all.is_empty());
        for view in self.registrar.code().views() {
            views.entry(view.name.into()).or_default();
        }
        views.into_iter().map(|(name, generations)| ViewState::of(name, &generations)).collect()
    }

    /// The timers that fall due by `through` and have not fired, earliest first.
    pub async fn due_timers(&self, through: Timestamp, limit: usize) -> Result<Vec<DueTimer>, Error> {
        // One that was told "not yet" stands in its queue at its next try.
        let tried_by = through.max(self.aws.now()) + Retry::LONGEST_PAUSE;
        Ok(DueTimer::earliest_first(self.timers.unfired(tried_by, limit).await?, through))
    }
}
