//! Having a build read the work that waits in the store: timers, parked sagas and effects, and kept messages.
//!
//! Each is checked again when its time comes, and then fails in plain sight. So what lies past these limits is late,
//! and never wrong. The one exception is a timer that is renamed, of which one of each name is looked at.

use crate::{
    aws::{Key, all_of},
    failure::Result,
    handles::Handles,
    inbox::{InboxStatus, InboxStore, MessageHandler, MessageId, Received},
    log::TenantStream,
    progress::{ConsumerId, Finding, ParkedStream, Registry, SentStep},
    reactions::{Reaction, Timer, Timers},
    streams::{Evolved, Past, evolve},
    tenants::PerTenant,
};
use foldbook_core::{
    StreamId, Version,
    erased::{Order, SagaDef, UnreadTimer, quoted},
};
use futures::FutureExt;
use std::{collections::BTreeMap, sync::Arc};

/// From each end of the queue. Their keys come in a few calls, and have the timers' names.
const TIMERS_LISTED: usize = 10_000;
const TIMERS_READ: usize = 400;
const PARKED_STREAMS: usize = 200;
const MESSAGES: usize = 100;
/// Each of these needs its stream folded, from the start unless the aggregate keeps its states.
const REACTIONS: usize = 20;
const LATEST_VERSION: Version = Version::new(5000);

/// It is made from the whole stack's handles.
pub(super) struct WaitingWork<'a> {
    handles: &'a Handles,
    tenants: PerTenant<Handles>,
}

struct PendingTimer {
    key: Key<Timer>,
    timer: Timer,
    order: Order,
}

impl PendingTimer {
    fn name(&self) -> &str {
        self.key.sort_key().split_once('/').unwrap_or_default().1
    }

    fn stream(&self) -> TenantStream {
        TenantStream::new(&self.key.tenant(), &self.timer.stream)
    }
}

impl<'a> WaitingWork<'a> {
    pub fn new(handles: &'a Handles) -> Self {
        Self { handles, tenants: handles.per_tenant(Handles::clone) }
    }

    /// Of findings that have the same fix, it gives the first.
    pub async fn findings(&self) -> Result<Vec<Finding>> {
        let mut found = [self.of_timers().await?, self.of_parked().await?, self.of_messages().await?].concat();
        found.sort_by(|a, b| a.fix.cmp(&b.fix));
        found.dedup_by(|a, b| a.fix == b.fix);
        Ok(found)
    }

    async fn of_timers(&self) -> Result<Vec<Finding>> {
        let (keys, is_all) = Timers::new(self.handles).upcoming(TIMERS_LISTED).await?;
        let reads = in_turns_by_name(keys).into_iter().take(TIMERS_READ).map(|key| self.pending(key).boxed());
        let mut timers = Vec::from_iter(all_of(reads.collect()).await?.into_iter().flatten());
        timers.sort_by_key(|pending| (pending.key.sort_key().to_owned(), pending.timer.version(), pending.stream()));
        let mut found = Vec::from_iter(timers.iter().filter_map(|pending| self.of_timer(pending)));
        timers.dedup_by(|a, b| a.key.sort_key() == b.key.sort_key());
        let renames = timers.iter().take(REACTIONS).map(|pending| self.renamed_timer(pending).boxed());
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
        Ok(timer.and_then(|timer| Some(PendingTimer { order: timer.pending.as_ref()?.order.clone(), key, timer })))
    }

    fn of_timer(&self, pending: &PendingTimer) -> Option<Finding> {
        let PendingTimer { timer, order, .. } = pending;
        let which = format!("the pending timer {} of {}", quoted(pending.key.sort_key()), pending.stream());
        if self.saga(&timer.saga, &timer.stream).is_none() {
            let fix = format!("keep the saga {} until its timers have fired. It need not set new ones", timer.saga);
            return Some(Finding::refused(format!("{which} is of a saga that this build lacks"), fix));
        }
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

    /// The saga would cancel or replace it under the new name, and the stored one would still fire.
    async fn renamed_timer(&self, pending: &PendingTimer) -> Result<Option<Finding>> {
        let Some(saga) =
            self.saga(&pending.timer.saga, &pending.timer.stream).filter(|_| !pending.timer.answers_a_refusal())
        else {
            return Ok(None);
        };
        let Some(reaction) = self.reaction(saga, &pending.stream(), pending.timer.version()).await? else {
            return Ok(None);
        };
        let is_kept = reaction.timers().any(|name| name == pending.name());
        let Some(other) = reaction.timers().next().filter(|_| !is_kept) else { return Ok(None) };
        let what = format!(
            "the saga {} has set the timer {} on {}, and would now set {}, so nothing would cancel the first",
            saga.name,
            quoted(pending.name()),
            pending.stream(),
            quoted(other)
        );
        Ok(Some(Finding::refused(what, format!("keep the timer's name {}", quoted(pending.name())))))
    }

    async fn of_parked(&self) -> Result<Vec<Finding>> {
        let parked = self.handles.positions.parked(self.handles.aws.now(), PARKED_STREAMS).await?;
        let mut found = Vec::new();
        let mut half_done = BTreeMap::new();
        for ParkedStream { name, positions } in &parked {
            for consumer in positions.parked.keys() {
                found.extend(self.lacking(consumer, name));
                let sent = positions.partly(consumer).map(|partly| partly.sent).unwrap_or_default();
                if let ConsumerId::Saga(saga) = consumer
                    && let Some(saga) = self.saga(saga, &name.stream)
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
            ConsumerId::Saga(name) => self.saga(name, &on.stream).is_some(),
            ConsumerId::Effect(name) => self.handles.domain.effects.iter().any(|effect| effect.stored_name == name),
            _ => true,
        };
        let fix = format!("keep {consumer} until that work is done, or give it up with `foldbook parked skip`");
        (!is_there)
            .then(|| Finding::refused(format!("{consumer} has parked work on {on}, and this build lacks it"), fix))
    }

    async fn lost_step(&self, saga: &SagaDef, name: &TenantStream, sent: Vec<SentStep>) -> Result<Option<Finding>> {
        let version = Version::new(sent.first().map_or(0, |step| step.event));
        let cause = self.reaction(saga, name, version).await?.and_then(|reaction| reaction.require_sent(&sent).err());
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

    fn saga(&self, stored_name: &str, stream: &StreamId) -> Option<&'a SagaDef> {
        self.handles
            .domain
            .sagas
            .iter()
            .find(|saga| saga.stored_name == stored_name && saga.source == stream.aggregate())
    }

    /// What this build's saga does for one event. None if that is nothing, or cannot be told.
    async fn reaction<'s>(
        &self,
        saga: &'s SagaDef,
        name: &TenantStream,
        version: Version,
    ) -> Result<Option<Reaction<'s>>> {
        let Some(owner) = self.tenants.open(&name.tenant).await?.filter(|_| version <= LATEST_VERSION) else {
            return Ok(None);
        };
        let react = async {
            let before = Past::Version(Version::new(version.get().saturating_sub(1)));
            let mut state = owner.streams.state_at(&name.stream, before).await?.folded;
            let commit = owner.log.commit_holding(&name.stream, version).await?;
            let mut reaction = None;
            evolve(
                &mut *state,
                commit.iter().flat_map(|commit| commit.occurrences()).filter(|at| at.version == version),
                |Evolved { at, event, state }| {
                    reaction = Reaction::to(saga, &Registry::default(), at, &Arc::from(event), state).ok().flatten();
                    Ok(())
                },
            )?;
            Ok(reaction)
        };
        let reaction: Result<_> = react.await;
        reaction.or_else(|failure| if failure.is_fault() { Ok(None) } else { Err(failure) })
    }
}

fn sent_twice(what: String, sender: &str) -> Finding {
    Finding::refused(
        what,
        format!("keep that step's name and stream in {sender} until the work is done, or it would be sent again"),
    )
}

/// The first timer of each name, then the last of each, and so on towards the middle.
fn in_turns_by_name(keys: Vec<Key<Timer>>) -> Vec<Key<Timer>> {
    let mut by_name = BTreeMap::<String, Vec<_>>::new();
    keys.into_iter().for_each(|key| by_name.entry(key.sort_key().into()).or_default().push(key));
    let mut turns = Vec::new();
    for keys in by_name.into_values() {
        let last = keys.len() - 1;
        turns.extend(keys.into_iter().enumerate().map(|(index, key)| (index.min(last - index), key)));
    }
    turns.sort_by_key(|(turn, _)| *turn);
    turns.into_iter().map(|(_, key)| key).collect()
}
