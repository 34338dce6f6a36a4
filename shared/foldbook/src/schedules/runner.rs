//! Sending the commands of the app's schedules.
//!
//! A command's key is made of the schedule, the occurrence and the row, and a run's place is saved after each page.
//! So a run can be killed anywhere, or made twice at once, and reaches each row once.

use super::record::{ListPlace, TenantSchedule};
use crate::{
    aws::{Aws, Deadline, Intent, Key, Records, Revised, all_of},
    commands::Trace,
    encoding::derived_id,
    failure::{Failure, Result},
    handles::Handles,
    log::Log,
    progress::{Job, Registrar, Scope},
    reactions::{OwnerKind, SetBy, TimedCommand, Timer, TimerOwner, Timers},
    tenants::Leases,
    vault::Vault,
    views::{Select, ViewReader},
    work::{Alarm, Backlog, Concern, ConcernKind, DueWork, Fix, Retry, Survey},
};
use foldbook_core::{
    Caller, Scheduled, Timestamp,
    erased::{Domain, EachRow, Order, ScheduleDef, Sends, quoted},
};
use futures::{FutureExt, future::BoxFuture};
use std::{sync::Arc, time::Duration};

pub(super) const STUCK_SCHEDULE: ConcernKind =
    ConcernKind { name: "stuck-schedule", alarm: Some(Alarm::TimersOverdue) };

const ROWS_A_PAGE: usize = 100;
/// A run then leaves the rest, before the next minute's tick would start on it too.
const RUN_FOR: Duration = Duration::from_secs(45);

pub(crate) struct ScheduleRunner {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    records: Records,
    leases: Arc<Leases>,
    registrar: Arc<Registrar>,
    log: Log,
    vault: Arc<Vault>,
    views: ViewReader,
    timers: Timers,
    due: DueWork<Self>,
}

/// One occurrence of one schedule.
#[derive(Clone, Copy)]
struct ScheduledRun<'a> {
    name: &'a str,
    occurrence: &'a Scheduled,
}

impl ScheduleRunner {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            records: handles.records.clone(),
            leases: handles.leases.clone(),
            registrar: handles.registrar.clone(),
            log: handles.log.clone(),
            vault: handles.vault.clone(),
            views: ViewReader::new(handles),
            timers: Timers::new(handles),
            due: DueWork::new(&handles.aws, handles.per_tenant(Self::new)),
        }
    }

    /// Sends what is due, page by page, until the deadline. Says whether there was anything.
    pub async fn run(&self, key: &Key<TenantSchedule>, deadline: Deadline) -> Result<bool> {
        let mut was_due = false;
        while !deadline.has_passed()
            && let Revised { record: Some(mut own), revision } = self.records.get_revised(key).await?
            && own.retry.is_due(self.aws.now())
            && !self.aws.is_paused(Intent::Act).await?
            && !self.may_lack_rows(key.owner()).await?
        {
            was_due = true;
            if let Err(error) = Box::pin(self.send_a_page(key.owner(), &mut own)).await {
                tracing::error!(tenant = %self.aws.tenant, schedule = key.owner(), %error, "a schedule has failed");
                own.retry.fail(&error, self.aws.now());
            }
            // If this loses, another process is at it.
            if self.records.swap(key, &own, revision).await?.is_none() {
                break;
            }
        }
        Ok(was_due)
    }

    /// After a copy or a pause, and in a reconcile, a job brings the tenant's views up to date. A run must not end before it.
    async fn may_lack_rows(&self, name: &str) -> Result<bool> {
        if !self.domain.schedule(name).is_some_and(|def| matches!(def.sends, Sends::ForEach(_))) {
            return Ok(false);
        }
        let covers_it = |job: &Job| match &job.scope {
            Scope::Tenants(tenants) => tenants.contains(&self.aws.tenant),
            other => other.is_a_reconcile(),
        };
        // The job is added before the entry stops asking for it.
        let needs_one = self.leases.entry(&self.aws.tenant).await?.is_some_and(|entry| entry.needs_a_job.is_some());
        Ok(needs_one || self.registrar.read().await?.jobs.values().any(covers_it))
    }

    async fn send_a_page(&self, name: &str, own: &mut TenantSchedule) -> Result<()> {
        let def = self.domain.schedule(name).ok_or_else(|| Failure::fault("this code has no such schedule"))?;
        let occurrence = &own.occurrence(self.aws.now())?;
        let run = ScheduledRun { name, occurrence };
        let reached = match &def.sends {
            Sends::One(order) => self.send_one(def, run, order).await.map(|()| None)?,
            Sends::ForEach(rows) => self.send_to_rows(run, rows, own.reached.as_ref()).await?,
        };
        own.repeats.note_work(occurrence.time, self.aws.now());
        match reached {
            Some(_) => {
                *own = TenantSchedule { due: occurrence.time, reached, retry: Retry::at(self.aws.now()), ..own.clone() }
            }
            None => own.move_to(own.repeats.next_after(occurrence.time)?),
        }
        Ok(())
    }

    /// In an app with tenants the default one is mostly empty, and must stay so.
    async fn send_one(&self, def: &ScheduleDef, run: ScheduledRun<'_>, order: &Order) -> Result<()> {
        let may_be_unused =
            self.aws.tenancy.is_on && self.aws.tenant.is_default() && !self.domain.is_common(def.target);
        if may_be_unused && self.log.head_commit(&order.stream).await?.is_none() {
            return Ok(());
        }
        self.send(run, "", order.clone()).await
    }

    /// Gives the place after the page, unless that was the last.
    async fn send_to_rows(
        &self,
        run: ScheduledRun<'_>,
        rows: &EachRow,
        from: Option<&ListPlace>,
    ) -> Result<Option<ListPlace>> {
        let listing = format!("{}/{}", rows.view, rows.listing);
        let from = from.filter(|from| from.listing == listing);
        let select = Select::listing(rows.listing).limit(ROWS_A_PAGE).cursor(from.map(|from| from.cursor.clone()));
        let page = self.views.json_rows(rows.view, &select, &Caller::system("schedule")).await?;
        let mut sends = Vec::new();
        for row in &page.items {
            let failed = |cause| Failure::inner(format!("the row {}: {cause}", quoted(&row.key)));
            let order = (rows.order_for)(&row.key, row.data.get()).map_err(failed)?;
            sends.push(self.send(run, &row.key, order).boxed());
        }
        all_of(sends).await?;
        let rows = from.map_or(0, |from| from.rows) + page.items.len() as u64;
        Ok(page.next.map(|cursor| ListPlace { listing, cursor, rows }))
    }

    /// The command is a timer that is stored only if it fails or has to wait, and then holds up no other.
    async fn send(&self, ScheduledRun { name, occurrence }: ScheduledRun<'_>, row: &str, order: Order) -> Result<()> {
        let stream = &order.stream.clone();
        let id = derived_id(&[&occurrence.time.millis().to_be_bytes(), row.as_bytes()]);
        let key = &Timer::key(stream, &format!("schedule:{name}"), &id);
        let trace = &Trace { correlation: Some(format!("{name}@{}", occurrence.time)), ..Trace::default() };
        let owner = &TimerOwner {
            kind: OwnerKind::Schedule,
            name,
            stream,
            set_by: SetBy::no_event(occurrence.time),
            branch: None,
            trace,
        };
        let mut command = TimedCommand::new(order, trace.clone());
        command.scheduled = Some(occurrence.clone());
        let timer = Timer::new(owner, Some(command.clone().at(occurrence.time)));
        let Err(failure) = self.timers.send(key, &timer).await else { return Ok(()) };
        self.timers.log_failure(key, &failure);
        self.vault.sealer().seal_history(&mut command.order.command, stream).await?;
        let mut pending = command.at(occurrence.time);
        pending.retry.put_off(&failure, self.aws.now());
        self.timers.store(key, &Timer::new(owner, Some(pending))).await
    }

    /// Up to `limit` that are owed, in all tenants that its handles see.
    pub async fn owed(&self, limit: usize) -> Result<Vec<(Key<TenantSchedule>, TenantSchedule)>> {
        let now = self.aws.now();
        let keys = self.records.due::<TenantSchedule>(TenantSchedule::QUEUE, now + Retry::LONGEST_PAUSE, limit).await?;
        let read = async |key| Ok(self.records.get::<TenantSchedule>(&key).await?.map(|own| (key, own)));
        let found = all_of(keys.into_iter().map(|key| read(key).boxed()).collect()).await?;
        Ok(found.into_iter().flatten().filter(|(_, own)| own.is_owed(now)).collect())
    }
}

/// An app with no schedule pays for no read of their queue.
impl Backlog for ScheduleRunner {
    fn name(&self) -> &'static str {
        "schedules"
    }

    fn try_due(&self, deadline: Deadline) -> BoxFuture<'_, Result<usize>> {
        let queues: &[_] = if self.domain.schedules.is_empty() { &[] } else { &[TenantSchedule::QUEUE] };
        let turn = deadline.within(RUN_FOR);
        Box::pin(self.due.try_all(queues, deadline, move |owner, key| async move { owner.run(&key, turn).await }))
    }

    fn survey(&self, limit: usize) -> BoxFuture<'_, Result<Survey>> {
        Box::pin(async move {
            let now = self.aws.now();
            let owed = if self.domain.schedules.is_empty() { Vec::new() } else { self.owed(limit).await? };
            let (stuck, on_time): (Vec<_>, _) = owed.iter().partition(|(_, own)| own.is_stuck(now));
            let concerns = |list: Vec<_>| list.into_iter().map(|found| concern(found, now)).collect();
            Ok(Survey::new(concerns(stuck), concerns(on_time), Vec::<TenantSchedule>::new()))
        })
    }
}

fn concern((key, own): &(Key<TenantSchedule>, TenantSchedule), now: Timestamp) -> Concern {
    let name = key.owner();
    let stuck = |what, fix: Fix<'_>| STUCK_SCHEDULE.concern(&key.tenant(), own.due.min(now), what, fix);
    match own.retry.error() {
        Some(error) => stuck(
            format!("the schedule {name} fails for {}: {error}", own.due),
            Fix::InTenant(&["timers", "fire", "--reason", "WHY"], &[name]),
        ),
        None => stuck(format!("the schedule {name} has not finished for {}", own.due), Fix::DOCTOR),
    }
}
