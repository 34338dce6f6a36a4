//! Setting timers, sending their commands, and finding them. `relay/timers.rs` decides when one fires.

use super::{
    refusals::Refusals,
    repeats::Repeats,
    timer::{BranchEvent, FAILING, OwnerKind, Pending, SetBy, TimedCommand, Timer, TimerOwner, TimerWork, UPCOMING},
};
use crate::{
    aws::{Aws, Key, Raw, Records, Revised, Span, all_of},
    commands::{Commands, Step, StepSender, Trace, Wait},
    failure::{Failure, Result},
    handles::Handles,
    log::TenantStream,
    streams::Aggregates,
    vault::{Renames, Vault},
    work::{NEAR, WorkMessage, WorkQueue},
};
use foldbook_core::{
    Scheduled, StreamId, Tenant, Timestamp,
    erased::{Action, Domain, NamedStep, Order, TimerTime, UnreadTimer},
};
use futures::FutureExt;
use std::sync::Arc;

const ANNOUNCED_A_TICK: usize = 10_000;

/// A timer that has yet to fire.
pub(crate) struct Unfired {
    pub tenant: Tenant,
    pub stream: StreamId,
    /// `owner/name`, or for a branch `saga@name`.
    pub name: String,
    pub pending: Pending,
}

impl Unfired {
    fn of(key: &Key<Timer>, Timer { stream, pending, .. }: Timer) -> Option<Self> {
        Some(Self { tenant: key.tenant(), stream, name: key.sort_key().into(), pending: pending? })
    }
}

#[derive(Clone)]
pub(crate) struct Timers {
    aws: Arc<Aws>,
    records: Records,
    vault: Arc<Vault>,
    commands: Arc<Commands>,
    aggregates: Aggregates,
    refusals: Refusals,
    queue: WorkQueue,
}

/// Setting.
impl Timers {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            records: handles.records.clone(),
            vault: handles.vault.clone(),
            commands: handles.commands.clone(),
            aggregates: handles.aggregates.clone(),
            refusals: Refusals::new(handles),
            queue: WorkQueue::new(&handles.aws),
        }
    }

    /// Runs a saga's or effect's step that sets or cancels a timer.
    pub(super) async fn set(&self, owner: &TimerOwner<'_>, step: &NamedStep) -> Result<()> {
        self.store(&Timer::key(owner.stream, owner.name, &step.name), &self.timer(owner, &step.action).await?).await
    }

    pub async fn timer(&self, owner: &TimerOwner<'_>, action: &Action) -> Result<Timer> {
        let Action::SetTimer(time, order) = action else { return Ok(Timer::new(owner, None)) };
        // The schedule paces a chain of timers, so one that recurs is no loop.
        let mut command = TimedCommand::new(order.clone(), Trace { hops: 0, ..owner.trace.clone() });
        self.vault.sealer().seal(&mut command.order.command, &order.stream).await?;
        let due = match time {
            TimerTime::At(due) => *due,
            TimerTime::Every(schedule) => {
                command.repeats.insert(Repeats::new(schedule, schedule.next_after(owner.set_by.time)?)).first
            }
        };
        Ok(Timer::new(owner, Some(command.at(due))))
    }

    /// Stores a timer unless a later step has set it, and calls a worker if it is near.
    pub async fn store(&self, key: &Key<Timer>, timer: &Timer) -> Result<()> {
        let replace = |old: Option<&Timer>| match old {
            Some(old) if timer.clashes_with(old) => Err(Failure::fault(format!(
                "two branches set the timer {:?}: give each a name of its own",
                Timer::name_in(key)
            ))),
            Some(old) => Ok((old.set_by < timer.set_by).then(|| timer.clone().in_place_of(old))),
            None => Ok(Some(timer.clone())),
        };
        self.change(key, replace).await
    }

    /// Leaves a branch to a timer, behind the earlier events that wait for it.
    pub(super) async fn set_aside(
        &self,
        key: &Key<Timer>,
        owner: &TimerOwner<'_>,
        event: &BranchEvent,
        failure: Option<&Failure>,
    ) -> Result<()> {
        let add = |old: Option<&Timer>| {
            let mut timer = old.cloned().unwrap_or_else(|| Timer::new(owner, None));
            if timer.has_taken_over(event.set_by) {
                return Ok(None);
            }
            timer.add_event(event, self.aws.now())?;
            failure.inspect(|failure| timer.put_off_event(event, failure, self.aws.now()));
            Ok(Some(timer))
        };
        failure.inspect(|failure| self.log_failure(key, failure));
        self.change(key, add).await
    }

    /// `change` may run several times, and answers `None` to leave the timer as it is.
    pub async fn change(
        &self,
        key: &Key<Timer>,
        change: impl FnMut(Option<&Timer>) -> Result<Option<Timer>>,
    ) -> Result<()> {
        if let Some(timer) = self.records.update(key, change).await? {
            self.announce(key, &timer).await;
        }
        Ok(())
    }

    /// Has a worker come at each near timer's time. Without one, the next tick after that time fires it.
    pub async fn announce_those_near(&self) -> Result<()> {
        let now = self.aws.now();
        let near = self.records.due_with_times::<Timer>(UPCOMING, now + NEAR, ANNOUNCED_A_TICK).await?;
        let mut work = Vec::new();
        for due in near.iter().filter(|due| due.at > now) {
            let stream = TenantStream { stream: due.key.owner().parse()?, tenant: due.key.tenant() };
            work.push(self.announce_if_near(stream, due.key.sort_key(), due.at).map(Ok).boxed());
        }
        all_of(work).await.map(drop)
    }

    async fn announce(&self, key: &Key<Timer>, timer: &Timer) {
        let retry = timer.pending.as_ref().map(|pending| &pending.retry).filter(|retry| !retry.has_failed());
        if let Some(due) = retry.and_then(|retry| retry.next_try()) {
            self.announce_if_near(TenantStream::new(&self.aws.tenant, &timer.stream), key.sort_key(), due).await;
        }
    }

    async fn announce_if_near(&self, stream: TenantStream, name: &str, due: Timestamp) {
        let delay = due.since(self.aws.now());
        if delay <= NEAR {
            self.queue.send(&WorkMessage::Timer { stream, name: name.into(), due }, delay).await;
        }
    }

    pub fn log_failure(&self, key: &Key<Timer>, error: &Failure) {
        if Wait::in_failure(error).is_none() {
            tracing::error!(tenant = %self.aws.tenant, stream = key.owner(), timer = key.sort_key(), %error, "a timer or branch has failed");
        }
    }
}

/// Firing.
impl Timers {
    /// Sends a timer's command. A refusal is an answer too, and is kept for an operator.
    pub async fn send(&self, key: &Key<Timer>, timer: &Timer) -> Result<()> {
        let no_command = || Failure::fault("the timer has no command");
        let pending = timer.pending.as_ref().ok_or_else(no_command)?;
        let TimedCommand { order, trace, cause_is_elsewhere, repeats, scheduled } =
            pending.command().ok_or_else(no_command)?;
        let unread = |UnreadTimer { cause, .. }| Failure::inner(format!("a stored command no longer reads: {cause}"));
        let order = &self.aggregates.of(&order.stream)?.timer_order(order).map_err(unread)?;
        let occurrence = repeats.as_ref().map(|repeats| repeats.occurrence(pending.due, pending.due)).transpose()?;
        let identity = identity(key, timer, trace, occurrence.as_ref());
        let step = Step {
            sender: match timer.kind {
                OwnerKind::Saga | OwnerKind::Effect => StepSender::Timer(&timer.owner),
                OwnerKind::Inbox => StepSender::Inbox(&timer.owner),
                OwnerKind::Schedule => StepSender::Schedule(&timer.owner),
            },
            identity: &identity.each_ref().map(Vec::as_slice),
            order,
            trace: Trace { causation: trace.causation.clone().filter(|_| !cause_is_elsewhere), ..trace.clone() },
            scheduled: occurrence.or(scheduled.clone()),
            last_wait: pending.retry.last_wait(),
        };
        if let Some(refusal) = self.commands.run_step(&step).await? {
            let name = step.scheduled.as_ref().filter(|_| repeats.is_none()).map_or(Timer::name_in(key), |of| &of.date);
            self.refusals.keep(&step, name, &timer.stream, pending.due, refusal).await?;
        }
        Ok(())
    }

    /// Notes what `send` gave, and gives the timer as it then is.
    pub async fn note_try(&self, key: &Key<Timer>, seen: Revised<Timer>, outcome: Result<()>) -> Result<Timer> {
        let mut timer = seen.record;
        let now = self.aws.now();
        if let Err(failure) = outcome.and_then(|()| timer.note_fired(now)) {
            self.log_failure(key, &failure);
            timer.pending.iter_mut().for_each(|pending| pending.retry.put_off(&failure, now));
        }
        // If this loses, the saga has set the timer again or another worker has fired it. Either stands.
        if self.records.swap(key, &timer, seen.revision).await?.is_some() && !timer.is_due(now) {
            self.announce(key, &timer).await;
        }
        Ok(timer)
    }

    /// Makes a failing timer due again.
    pub async fn retry_now(&self, key: &Key<Timer>) -> Result<()> {
        let bring_forward = |stored: Option<&Timer>| {
            let mut timer = stored?.clone();
            timer.pending.as_mut().filter(|pending| pending.retry.has_failed())?.retry.reschedule(Some(self.aws.now()));
            Some(timer)
        };
        self.records.update(key, |stored| Ok(bring_forward(stored))).await.map(drop)
    }
}

/// An occurrence's does not name the event that set the schedule, so setting it again cannot have one sent twice.
fn identity(key: &Key<Timer>, timer: &Timer, trace: &Trace, occurrence: Option<&Scheduled>) -> [Vec<u8>; 4] {
    match occurrence {
        Some(Scheduled { time, .. }) => {
            [timer.stream.as_str().into(), time.millis().to_be_bytes().into(), "every".into(), key.sort_key().into()]
        }
        None => identity_of_a_single(key, trace.causation.as_deref().unwrap_or_default(), timer.set_by),
    }
}

/// That of a timer which is no schedule. `cause` is the id of the commit that has set it.
pub(super) fn identity_of_a_single(key: &Key<Timer>, cause: &str, set_by: SetBy) -> [Vec<u8>; 4] {
    let SetBy { version, refusals, .. } = set_by;
    [cause.into(), version.get().to_be_bytes().into(), vec![refusals as u8], key.sort_key().into()]
}

/// Copying.
impl Timers {
    /// Stores a timer of another store, whose keys `theirs` has, and gives it as it is here. Its command is read by today's
    /// code, so that a field which has become personal is sealed. One that no longer reads will fail when it is due.
    pub async fn take_over(&self, raw: &Raw, theirs: &Vault, renames: &Renames, domain: &Domain) -> Result<Raw> {
        let mut timer: Timer = raw.read()?;
        timer.stream = renames.of(&timer.stream);
        timer.fired = None;
        if let Some(Pending { work: TimerWork::Command(command), .. }) = &mut timer.pending {
            let TimedCommand { order, cause_is_elsewhere, .. } = &mut **command;
            *cause_is_elsewhere = true;
            order.stream = renames.of(&order.stream);
            order.command = renames.in_json(&theirs.opener().unseal(&order.command).await?)?;
            if let Some(aggregate) = domain.aggregate(order.stream.aggregate())
                && let Ok(today) = aggregate.timer_order(order)
                && let Ok(command) = aggregate.decode(today.internal, &today.command)
            {
                *order = Order { command: command.json, ..today };
            }
            self.vault.sealer().seal_history(&mut order.command, &order.stream).await?;
        }
        let key = Key::new(&timer.stream, &raw.sk);
        self.store_if_newer(&key, &timer).await?;
        self.records.raw(&key, &timer)
    }

    /// Ends a timer that a copy has brought, unless its saga has set it again here.
    pub async fn drop_copied(&self, key: &Key<Timer>, copied: &Timer) -> Result<()> {
        let is_it = |stored: &&Timer| stored.set_by == copied.set_by && stored.pending.is_some();
        let end = |mut timer: Timer| {
            timer.pending = None;
            timer
        };
        self.records.update(key, |stored| Ok(stored.filter(is_it).cloned().map(end))).await.map(drop)
    }

    /// Says whether it was newer than the stored one.
    pub async fn store_if_newer(&self, key: &Key<Timer>, timer: &Timer) -> Result<bool> {
        let mut is_newer = false;
        let replace = |old: Option<&Timer>| {
            is_newer = old.is_none_or(|old| old.set_by < timer.set_by);
            Ok(is_newer.then(|| timer.clone()))
        };
        self.records.update(key, replace).await?;
        Ok(is_newer)
    }
}

/// Finding.
impl Timers {
    pub async fn get(&self, key: &Key<Timer>) -> Result<Revised<Option<Timer>>> {
        self.records.get_revised(key).await
    }

    /// The keys of the first `limit` timers that wait for their time, of about as many of the last, and whether those are all.
    pub async fn upcoming(&self, limit: usize) -> Result<(Vec<Key<Timer>>, bool)> {
        let mut keys = self.records.waiting(UPCOMING, limit).await?;
        let is_all = keys.len() < limit;
        if !is_all {
            keys.extend(self.records.last_waiting(UPCOMING, limit).await?);
        }
        Ok((keys, is_all))
    }

    /// The keys of up to `limit` whose last try has failed.
    pub async fn failing(&self, limit: usize) -> Result<Vec<Key<Timer>>> {
        self.records.waiting(FAILING, limit).await
    }

    /// A stream's timers that have yet to fire.
    pub async fn pending_on(&self, stream: &StreamId) -> Result<Vec<(Key<Timer>, Timer)>> {
        let stored = self.records.list(&Key::<Timer>::new(stream, ""), Span::All, usize::MAX).await?;
        let mut all: Vec<(_, Timer)> = stored.iter().map(|raw| Ok((raw.key(), raw.read()?))).collect::<Result<_>>()?;
        all.retain(|(_, timer)| timer.pending.is_some());
        Ok(all)
    }

    pub async fn unfired_on(&self, stream: &StreamId) -> Result<Vec<Unfired>> {
        Ok(self.pending_on(stream).await?.into_iter().filter_map(|(key, timer)| Unfired::of(&key, timer)).collect())
    }

    /// Up to `limit` whose next try is by `time`, and as many that have failed.
    pub async fn unfired(&self, time: Timestamp, limit: usize) -> Result<Vec<Unfired>> {
        let mut keys = self.records.due::<Timer>(UPCOMING, time, limit).await?;
        keys.extend(self.failing(limit).await?);
        let read = async |key: Key<Timer>| Ok(self.records.get(&key).await?.and_then(|timer| Unfired::of(&key, timer)));
        Ok(all_of(keys.into_iter().map(|key| read(key).boxed()).collect()).await?.into_iter().flatten().collect())
    }
}
