//! Having a build read the work that waits in the store: timers, branches, schedules, parked sagas and effects, and kept messages.
//!
//! Each is checked again when its time comes, and then fails in plain sight. So what lies past these limits is late,
//! and never wrong. The one exception is a timer that is renamed, of which one of each name is looked at.

use super::{
    reacting::{LATEST_VERSION, Reactor},
    schedules::schedule_findings,
};
use crate::{
    aws::{Key, all_of},
    failure::Result,
    handles::Handles,
    inbox::{InboxStatus, InboxStore, MessageHandler, MessageId, Received},
    log::TenantStream,
    progress::{ConsumerId, Finding, FollowerId, ParkedStream, Registry, SentStep},
    reactions::{BranchEvent, Timer, Timers},
    tenants::PerTenant,
};
use foldbook_core::{
    StreamId, Version,
    erased::{SagaDef, TimerTime, UnreadTimer, quoted},
};
use futures::FutureExt;
use std::collections::BTreeMap;

/// From each end of the queue. Their keys come in a few calls, and have the timers' names.
const TIMERS_LISTED: usize = 10_000;
const TIMERS_READ: usize = 400;
const PARKED_STREAMS: usize = 200;
const MESSAGES: usize = 100;
/// Each of these needs its stream folded, from the start unless the aggregate keeps its states.
const REACTIONS: usize = 20;

/// It is made from the whole stack's handles.
pub(super) struct WaitingWork<'a> {
    handles: &'a Handles,
    tenants: PerTenant<Handles>,
    reactor: Reactor<'a>,
    registry: &'a Registry,
}

struct PendingTimer {
    key: Key<Timer>,
    timer: Timer,
}

impl PendingTimer {
    fn name(&self) -> &str {
        Timer::name_in(&self.key)
    }

    fn stream(&self) -> TenantStream {
        TenantStream::new(&self.key.tenant(), &self.timer.stream)
    }
}

impl<'a> WaitingWork<'a> {
    pub fn new(handles: &'a Handles, registry: &'a Registry) -> Self {
        Self { handles, tenants: handles.per_tenant(Handles::clone), reactor: Reactor::new(handles), registry }
    }

    /// Of findings that have the same fix, it gives the first.
    pub async fn findings(&self) -> Result<Vec<Finding>> {
        let mut found = [self.of_timers().await?, self.of_parked().await?, self.of_messages().await?].concat();
        found.sort_by(|a, b| a.fix.cmp(&b.fix));
        found.dedup_by(|a, b| a.fix == b.fix);
        found.extend(schedule_findings(self.handles, self.registry).await?);
        Ok(found)
    }

    async fn of_timers(&self) -> Result<Vec<Finding>> {
        let stored = Timers::new(self.handles);
        let (mut keys, is_all) = stored.upcoming(TIMERS_LISTED).await?;
        // A failing timer is in an operator's hands already. A failing branch may have sent some of its steps.
        keys.extend(stored.failing(TIMERS_LISTED).await?.into_iter().filter(Timer::is_a_branch));
        let by_name = in_turns(from_both_ends(keys), |key| key.sort_key().into());
        let by_saga = in_turns(by_name, |key| key.sort_key().split(['/', '@']).next().unwrap_or_default().into());
        let reads = by_saga.into_iter().take(TIMERS_READ).map(|key| self.pending(key).boxed());
        let mut timers = Vec::from_iter(all_of(reads.collect()).await?.into_iter().flatten());
        timers
            .sort_by_key(|pending| (pending.key.sort_key().to_owned(), pending.timer.set_by.version, pending.stream()));
        let mut found = Vec::from_iter(timers.iter().filter_map(|pending| self.of_timer(pending)));
        timers.dedup_by(|a, b| a.key.sort_key() == b.key.sort_key());
        let in_turn = in_turns(Vec::from_iter(&timers), |pending| pending.timer.owner.clone());
        let renames = in_turn.into_iter().take(REACTIONS).map(|pending| self.of_its_reaction(pending).boxed());
        found.extend(all_of(renames.collect()).await?.into_iter().flatten());
        if !is_all {
            let what = format!("of the pending timers, only the first and the last {TIMERS_LISTED} were considered");
            found.push(Finding::warning(
                what,
                "any other whose command no longer reads will show in `foldbook status` when it is due",
            ));
        }
        Ok(found)
    }

    async fn pending(&self, key: Key<Timer>) -> Result<Option<PendingTimer>> {
        let Some(owner) = self.tenants.open(&key.tenant()).await? else { return Ok(None) };
        let timer = owner.records.get(&key).await?;
        Ok(timer.filter(|timer| timer.pending.is_some()).map(|timer| PendingTimer { key, timer }))
    }

    fn of_timer(&self, pending: &PendingTimer) -> Option<Finding> {
        let timer = &pending.timer;
        let which = format!("the pending timer {} of {}", quoted(pending.key.sort_key()), pending.stream());
        if timer.kind.is_saga() && self.reactor.saga(&timer.owner, &timer.stream).is_none() {
            let fix = format!("keep the saga {} until its timers have fired. It need not set new ones", timer.owner);
            let what = format!("{which} is of a saga that this build lacks");
            return Some(self.of_a_removal(&ConsumerId::Saga(timer.owner.clone()), &timer.stream, what, fix));
        }
        let order = &timer.pending.as_ref()?.command()?.order;
        let target = order.stream.aggregate();
        let Some(aggregate) = self.handles.domain.aggregate(target) else {
            let what = format!("{which} is for the aggregate {target}, which this build lacks");
            return Some(Finding::refused(what, format!("keep an aggregate whose NAME is {target:?}")));
        };
        let UnreadTimer { command, cause } = aggregate.timer_order(order).err()?;
        let fix = format!(
            "add `.former_timer::<TYPE>({command:?}, \"NEW\", |fields| …)` to the app, for the aggregate {target}"
        );
        Some(Finding::refused(
            format!("{which} holds the command {command}, which no longer reads whole: {cause}"),
            fix,
        ))
    }

    async fn of_its_reaction(&self, pending: &PendingTimer) -> Result<Option<Finding>> {
        let PendingTimer { timer, .. } = pending;
        let Some(saga) = self.reactor.saga(&timer.owner, &timer.stream).filter(|_| timer.kind.is_saga()) else {
            return Ok(None);
        };
        for event in timer.branch_events().iter().take(REACTIONS) {
            if let Some(lost) = self.lost_branch(saga, pending, event).await? {
                return Ok(Some(lost));
            }
        }
        if Timer::is_a_branch(&pending.key) || timer.set_by.refusals > 0 {
            return Ok(None);
        }
        self.changed_timer(saga, pending).await
    }

    async fn lost_branch(
        &self,
        saga: &SagaDef,
        pending: &PendingTimer,
        event: &BranchEvent,
    ) -> Result<Option<Finding>> {
        let version = event.set_by.version;
        let cause = match self.reactor.reaction(saga, &pending.stream(), version).await? {
            Some(reaction) => reaction.require_branch(pending.name(), event).err(),
            None => (version <= LATEST_VERSION).then(|| format!("this code has no step for version {version}")),
        };
        let what =
            |cause| format!("the branch {} waits on {}: {cause}", quoted(pending.key.sort_key()), pending.stream());
        let fix = format!(
            "keep that branch and its steps' names in {} until it has ended, or give it up with `foldbook timers cancel`",
            saga.name
        );
        Ok(cause.map(|cause| Finding::refused(what(cause), fix)))
    }

    /// If it is renamed, the saga would cancel or replace it under the new name, and the stored one would still fire.
    async fn changed_timer(&self, saga: &SagaDef, pending: &PendingTimer) -> Result<Option<Finding>> {
        let Some(reaction) = self.reactor.reaction(saga, &pending.stream(), pending.timer.set_by.version).await? else {
            return Ok(None);
        };
        if let Some((_, time)) = reaction.timers().find(|(name, _)| *name == pending.name()) {
            return Ok(changed_rule(pending, time));
        }
        let Some(other) = self.first_unset(pending, reaction.timers().map(|(name, _)| name).collect()).await? else {
            return Ok(None);
        };
        let what = format!(
            "the saga {} has set the timer {} on {}, and would now set {}, so nothing would cancel the first",
            saga.name,
            quoted(pending.name()),
            pending.stream(),
            quoted(other)
        );
        Ok(Some(Finding::refused(what, format!("keep the timer's name {}", quoted(pending.name())))))
    }

    /// Of these names, the first that the saga has never set on the timer's stream.
    async fn first_unset<'n>(&self, pending: &PendingTimer, names: Vec<&'n str>) -> Result<Option<&'n str>> {
        let Some(owner) = self.tenants.open(&pending.key.tenant()).await? else { return Ok(None) };
        for name in names {
            if owner.records.get(&Timer::key(&pending.timer.stream, &pending.timer.owner, name)).await?.is_none() {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    async fn of_parked(&self) -> Result<Vec<Finding>> {
        let parked = self.handles.positions.held_up(self.handles.aws.now(), PARKED_STREAMS).await?;
        let mut found = Vec::new();
        let mut half_done = BTreeMap::new();
        for ParkedStream { name, positions } in &parked {
            for consumer in positions.parked.keys() {
                found.extend(self.lacking(consumer, name));
                let sent = positions.partly(consumer).map(|partly| partly.sent).unwrap_or_default();
                if let ConsumerId::Saga(saga) = consumer
                    && let Some(saga) = self.reactor.saga(saga, &name.stream)
                    && let Some(last) = sent.last()
                {
                    half_done.entry((saga.name, last.name.clone())).or_insert((saga, name, sent));
                }
            }
        }
        let checks =
            half_done.into_values().take(REACTIONS).map(|(saga, name, sent)| self.lost_step(saga, name, sent).boxed());
        found.extend(all_of(checks.collect()).await?.into_iter().flatten());
        Ok(found)
    }

    fn lacking(&self, consumer: &ConsumerId, on: &TenantStream) -> Option<Finding> {
        let is_there = match consumer {
            ConsumerId::Saga(name) => self.reactor.saga(name, &on.stream).is_some(),
            ConsumerId::Effect(name) => self.handles.domain.effects.iter().any(|effect| effect.stored_name == name),
            _ => true,
        };
        let fix = format!("keep {consumer} until that work is done, or give it up with `foldbook parked skip`");
        let what = format!("{consumer} has parked work on {on}, and this build lacks it");
        (!is_there).then(|| self.of_a_removal(consumer, &on.stream, what, fix))
    }

    /// After a rollback the running code lacks it too, and a fix to that code must not be held up.
    fn of_a_removal(&self, consumer: &ConsumerId, on: &StreamId, what: String, fix: String) -> Finding {
        let id = FollowerId::Of { source: on.aggregate().into(), consumer: consumer.clone() };
        let is_gone_already = self.registry.absent.iter().any(|absent| absent.means(&id));
        if is_gone_already { Finding::warning(what, fix) } else { Finding::refused(what, fix) }
    }

    async fn lost_step(&self, saga: &SagaDef, name: &TenantStream, sent: Vec<SentStep>) -> Result<Option<Finding>> {
        let version = Version::new(sent.first().map_or(0, |step| step.event));
        let cause =
            self.reactor.reaction(saga, name, version).await?.and_then(|reaction| reaction.require_sent(&sent).err());
        Ok(cause.map(|cause| sent_twice(format!("the saga {} is parked on {name}: {cause}", saga.name), saga.name)))
    }

    async fn of_messages(&self) -> Result<Vec<Finding>> {
        let mut checks = Vec::new();
        for status in [InboxStatus::Pending, InboxStatus::Parked, InboxStatus::Refused] {
            let kept = InboxStore::new(self.handles).list(status, MESSAGES).await?.into_iter();
            // One that has failed or was refused before any step is in an operator's hands already.
            let begun = kept.filter(|message| status == InboxStatus::Pending || !message.sent.is_empty());
            checks.extend(begun.map(|message| self.of_message(message).boxed()));
        }
        Ok(all_of(checks).await?.into_iter().flatten().collect())
    }

    async fn of_message(&self, Received { tenant, source, id, kind, .. }: Received) -> Result<Option<Finding>> {
        let Some(owner) = self.tenants.open(&tenant).await? else { return Ok(None) };
        let (message, body) = match InboxStore::new(&owner).get(MessageId { source: &source, id: &id }).await {
            Err(failure) if failure.is_fault() => return Ok(None),
            read => read?,
        };
        let cause = body.and_then(|body| MessageHandler::new(&owner).why_not_resumable(&message, &body));
        let handler = format!("the handler of {}", quoted(&kind.unwrap_or_default()));
        Ok(cause.map(|cause| {
            let what = format!("the message {} from {} is {}: {cause}", quoted(&id), quoted(&source), message.status);
            if message.sent.is_empty() {
                Finding::refused(what, format!("have {handler} take it"))
            } else {
                sent_twice(what, &handler)
            }
        }))
    }
}

fn changed_rule(pending: &PendingTimer, now: &TimerTime) -> Option<Finding> {
    let stored = &pending.timer.pending.as_ref()?.repeats()?.schedule;
    let what =
        format!("the schedule {} of {} keeps its rule, {stored}", quoted(pending.key.sort_key()), pending.stream());
    let fix = "for the new rule to apply to the streams that have it already, give them an event that sets it again";
    (*now != TimerTime::Every(stored.clone())).then(|| Finding::warning(what, fix))
}

fn sent_twice(what: String, sender: &str) -> Finding {
    Finding::refused(
        what,
        format!("keep that step's name and stream in {sender} until the work is done, or it would be sent again"),
    )
}

/// The first item of each group, then the second of each, and so on.
fn in_turns<T>(items: Vec<T>, group: impl Fn(&T) -> String) -> Vec<T> {
    let mut counts = BTreeMap::<String, usize>::new();
    let mut turns = Vec::new();
    for item in items {
        let turn = counts.entry(group(&item)).or_default();
        *turn += 1;
        turns.push((*turn, item));
    }
    turns.sort_by_key(|(turn, _)| *turn);
    turns.into_iter().map(|(_, item)| item).collect()
}

/// The first, the last, the second, and so on towards the middle.
fn from_both_ends<T>(items: Vec<T>) -> Vec<T> {
    let count = items.len();
    let mut numbered = Vec::from_iter(items.into_iter().enumerate());
    numbered.sort_by_key(|(index, _)| (*index).min(count - 1 - index));
    numbered.into_iter().map(|(_, item)| item).collect()
}
