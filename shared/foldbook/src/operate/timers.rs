//! Listing what waits for a time, and cancelling or firing it.

use super::timer_reports::{ListedTimer, TimerLogEntry};
use crate::{
    aws::{Aws, Deadline, Intent, Key, PlannedWrite, Records, Revised, all_of},
    error::Error,
    failure::{Failure, Result},
    handles::Handles,
    log::Log,
    progress::{ParkedStream, PositionRecords, Registrar, Signature},
    reactions::{Intervention, Interventions, Repeats, Timer, TimerAction, Timers},
    relay::TimerRunner,
    schedules::{Roster, ScheduleRunner, TenantSchedule},
    store::Store,
    tenants::PerTenant,
};
use foldbook_core::{
    StreamId, Timestamp,
    erased::{Domain, is_name, quoted},
};
use futures::FutureExt;
use std::sync::Arc;
use tokio::time::Instant;

/// `foldbook timers`.
pub struct TimerAdmin {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    log: Log,
    records: Records,
    positions: PositionRecords,
    registrar: Arc<Registrar>,
    timers: Timers,
    runner: TimerRunner,
    roster: Roster,
    schedules: ScheduleRunner,
    interventions: Interventions,
    tenants: PerTenant<Records>,
}

/// Listing.
impl TimerAdmin {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            log: handles.log.clone(),
            records: handles.records.clone(),
            positions: handles.positions.clone(),
            registrar: handles.registrar.clone(),
            timers: Timers::new(handles),
            runner: TimerRunner::new(handles),
            roster: Roster::new(handles),
            schedules: ScheduleRunner::new(handles),
            interventions: Interventions::new(handles),
            tenants: handles.per_tenant(|handles: &Handles| handles.records.clone()),
        }
    }

    /// Up to `limit`, by their next try. They come from an index, which may lag by a moment.
    pub async fn timers(&self, limit: usize) -> Result<Vec<ListedTimer>, Error> {
        let timers = self.timers.unfired(Timestamp::from_millis(u64::MAX), limit).await?;
        let consumers = self.positions.waiting(limit).await?;
        let mut all = self.app_schedules().await?;
        all.extend(timers.into_iter().map(ListedTimer::of_timer));
        all.extend(consumers.into_iter().flat_map(ListedTimer::of_consumers));
        Ok(first_of(all, limit))
    }

    /// Those of one stream, strongly consistent.
    pub async fn timers_on(&self, stream: &StreamId, limit: usize) -> Result<Vec<ListedTimer>, Error> {
        let mut all = Vec::from_iter(self.timers.unfired_on(stream).await?.into_iter().map(ListedTimer::of_timer));
        let positions = self.positions.get(stream).await?;
        all.extend(ListedTimer::of_consumers(ParkedStream { name: self.log.name_of(stream), positions }));
        if all.is_empty() {
            self.log.require(stream).await?;
        }
        Ok(first_of(all, limit))
    }

    /// A new tenant has no record of them until their next occurrence.
    async fn app_schedules(&self) -> Result<Vec<ListedTimer>> {
        let mut reads = Vec::new();
        for def in &self.domain.schedules {
            let start = self.roster.start_of(def, &self.registrar.read().await?)?;
            for tenant in self.roster.tenants_of(def).await?.into_iter().filter(|tenant| self.aws.sees(tenant)) {
                let unbegun = TenantSchedule::new(&start, &self.aws);
                let read = async move {
                    let own = self.tenants.of(&tenant).get(&TenantSchedule::key(def.name)).await?;
                    Ok(ListedTimer::of_schedule(tenant, def.name, &own.unwrap_or(unbegun)))
                };
                reads.push(read.boxed());
            }
        }
        all_of(reads).await
    }

    /// What operators have cancelled or fired in one tenant, the newest first.
    pub async fn log(&self, limit: usize) -> Result<Vec<TimerLogEntry>, Error> {
        Ok(self.interventions.list(limit).await?.into_iter().map(TimerLogEntry::of).collect())
    }
}

fn first_of(mut timers: Vec<ListedTimer>, limit: usize) -> Vec<ListedTimer> {
    timers
        .sort_by(|a, b| (a.next_try, &a.tenant, &a.stream, &a.name).cmp(&(b.next_try, &b.tenant, &b.stream, &b.name)));
    timers.truncate(limit);
    timers
}

/// An operator's word on one timer, or with no stream, on one of the app's schedules.
#[derive(Clone, Copy)]
pub struct TimerRequest<'a> {
    pub stream: Option<&'a StreamId>,
    pub name: &'a str,
    pub by: &'a str,
    pub why: &'a str,
    /// Whether it may take an occurrence whose time has not come.
    pub is_early: bool,
}

/// Cancelling and firing.
impl TimerAdmin {
    /// Ends a timer or a stream's schedule. Of a branch it ends the run for its first event, and of the app's
    /// schedule it leaves out one occurrence.
    pub async fn cancel(&self, request: TimerRequest<'_>) -> Result<TimerLogEntry, Error> {
        Ok(TimerLogEntry::of(self.intervene(request, TimerAction::Cancelled).await?))
    }

    /// Tries it now, in this process. A schedule's next occurrence is sent early, and not again at its time.
    /// Also gives the timer as it is afterwards, if it still waits.
    pub async fn fire(
        &self,
        request: TimerRequest<'_>,
        deadline: Instant,
    ) -> Result<(TimerLogEntry, Option<ListedTimer>), Error> {
        self.aws.require_open(Intent::Act).await?;
        let deadline = Deadline::at(deadline);
        let TimerRequest { stream, name, .. } = request;
        if let Some(stream) = stream
            && let Some((_, timer)) = self.pending(stream, name).await?
        {
            deadline.finish(Box::pin(self.runner.bring_up_to_date(&timer, deadline))).await?;
        }
        let entry = TimerLogEntry::of(self.intervene(request, TimerAction::Fired).await?);
        let left = match stream {
            Some(stream) => {
                deadline.finish(Box::pin(self.runner.fire(Key::new(stream, name), deadline))).await?;
                self.timers
                    .unfired_on(stream)
                    .await?
                    .into_iter()
                    .find(|own| own.name == name)
                    .map(ListedTimer::of_timer)
            }
            None => {
                let key = &TenantSchedule::key(name);
                deadline.finish(Box::pin(self.schedules.run(key, deadline))).await?;
                self.records.get(key).await?.map(|own| ListedTimer::of_schedule(self.aws.tenant.clone(), name, &own))
            }
        };
        Ok((entry, left))
    }

    async fn intervene(&self, request: TimerRequest<'_>, action: TimerAction) -> Result<Intervention> {
        let signature = Signature::new(request.by, request.why, self.aws.now())?;
        self.registrar.require_migrated().await?;
        let TimerRequest { stream, name, is_early, .. } = request;
        let made =
            Intervention { action, stream: stream.cloned(), name: name.into(), due: Timestamp::default(), signature };
        match stream {
            Some(stream) => self.on_a_timer(stream, made, is_early).await,
            None => self.on_a_schedule(made, is_early).await,
        }
    }

    /// It lists them, since what an operator has typed may be no valid key.
    async fn pending(&self, stream: &StreamId, name: &str) -> Result<Option<(Key<Timer>, Timer)>> {
        Ok(self.timers.pending_on(stream).await?.into_iter().find(|(key, _)| key.sort_key() == name))
    }

    async fn on_a_timer(&self, stream: &StreamId, mut made: Intervention, is_early: bool) -> Result<Intervention> {
        let hint =
            format!("`timers list --stream {stream}` has the names, and `parked retry` tries a consumer that waits");
        let missing = || Failure::not_found(format!("{stream} has no pending timer {}: {hint}", quoted(&made.name)));
        let (key, _) = &self.pending(stream, &made.name).await?.ok_or_else(missing)?;
        let Revised { record, revision } = self.timers.get(key).await?;
        let mut timer: Timer = record.ok_or_else(missing)?;
        let pending = timer.pending.as_mut().ok_or_else(missing)?;
        made.due = pending.due;
        match made.action {
            TimerAction::Cancelled => timer.cancel(made.signature.time),
            TimerAction::Fired => {
                pending.repeats().map_or(Ok(()), |repeats| check_its_time(repeats, &made, is_early))?;
                pending.retry.reschedule(Some(made.signature.time));
            }
        }
        self.write(self.records.plan_swap(key, &timer, revision)?, made).await
    }

    async fn on_a_schedule(&self, mut made: Intervention, is_early: bool) -> Result<Intervention> {
        let hint = "for a stream's timer, give --stream";
        let missing = || Failure::not_found(format!("the app has no schedule {} here: {hint}", quoted(&made.name)));
        let Some(def) = self.domain.schedule(&made.name) else {
            let key = &TenantSchedule::key(&made.name);
            let may_be_left = made.action == TimerAction::Cancelled && is_name(&made.name, '-');
            let left = if may_be_left { self.records.get(key).await? } else { None };
            made.due = left.ok_or_else(missing)?.due;
            return self.write(self.records.plan_delete(key)?, made).await;
        };
        if !self.roster.tenants_of(def).await?.contains(&self.aws.tenant) {
            return Err(missing());
        }
        let key = &TenantSchedule::key(def.name);
        let Revised { record, revision } = self.records.get_revised(key).await?;
        let start = self.roster.start_of(def, &self.registrar.read().await?)?;
        let mut own = record.unwrap_or(TenantSchedule::new(&start, &self.aws));
        made.due = own.occurrence(made.signature.time)?.time;
        // One that was fired early and has not ended may be tried again, or given up.
        if !own.is_owed(made.signature.time) {
            check_its_time(&own.repeats, &made, is_early)?;
        }
        match made.action {
            TimerAction::Cancelled => own.skip_through(made.due)?,
            TimerAction::Fired => own.retry.reschedule(Some(made.signature.time)),
        }
        self.write(self.records.plan_swap(key, &own, revision)?, made).await
    }

    /// It does not try again, since the timer may no longer be the one that the operator meant.
    async fn write(&self, change: PlannedWrite, made: Intervention) -> Result<Intervention> {
        let changed = || Failure::unavailable("the timer has just changed: look at it again");
        self.aws.write(vec![change, self.interventions.plan(&made)?]).await.held()?.then_some(made).ok_or_else(changed)
    }
}

/// A command that is typed twice, or just after a retry has succeeded, must not take next month's occurrence.
fn check_its_time(repeats: &Repeats, made: &Intervention, is_early: bool) -> Result<()> {
    let now = made.signature.time;
    match repeats.taken_early(now) {
        Some(taken) => Err(Failure::invalid(format!(
            "the occurrence of {taken} has been fired or cancelled already, and the next can be only after that time"
        ))),
        None if now < made.due && !is_early => {
            Err(Failure::invalid(format!("nothing is owed: to take the occurrence of {} now, give --early", made.due)))
        }
        None => Ok(()),
    }
}
