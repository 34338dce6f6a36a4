//! The work that a copy brings undone. A copy cannot know whether its source still runs, and would then do it too.

use crate::{
    aws::{Key, Raw, Record, all_of},
    failure::Result,
    handles::Handles,
    inbox::{InboxStore, Received},
    log::Commit,
    progress::{ConsumerId, FollowerId, Position, Positions, Registry, Signature},
    reactions::{Timer, Timers},
    schedules::TenantSchedule,
    tasks::{Task, Tasks},
};
use foldbook_core::{StreamId, Tenant};
use futures::FutureExt;
use std::collections::{BTreeMap, BTreeSet};

/// What the operator wants done with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PendingWork {
    /// Its tenant stays paused until the operator resumes it.
    #[default]
    Pause,
    /// The source has stopped, so this store does the work.
    Resume,
    /// This store never does it.
    Drop,
}

enum PendingItem {
    Timer(Key<Timer>, Box<Timer>),
    Message(Box<Received>),
    Task(Key<Task>),
    Schedule(Key<TenantSchedule>),
    /// Sagas, effects or the outbox that have yet to reach a commit.
    Behind {
        stream: StreamId,
        consumers: BTreeSet<ConsumerId>,
        to: Position,
    },
}

#[derive(Default)]
pub(super) struct PendingItems(BTreeMap<Tenant, Vec<PendingItem>>);

impl PendingItems {
    pub fn append(&mut self, other: Self) {
        other.0.into_iter().for_each(|(tenant, items)| self.0.entry(tenant).or_default().extend(items));
    }

    /// Takes a record that has just been copied, if the store now has it as undone.
    pub async fn of_record(handles: &Handles, raw: &Raw) -> Result<Self> {
        let records = &handles.records;
        let item = if Timer::is_type_of(raw) && raw.read::<Timer>()?.pending.is_some() {
            let stored = records.get::<Timer>(&raw.key()).await?.filter(|timer| timer.pending.is_some());
            stored.and(Some(PendingItem::Timer(raw.key(), raw.read()?)))
        } else if Received::is_type_of(raw) && raw.read::<Received>()?.status.is_open() {
            let stored = records.get::<Received>(&raw.key()).await?.filter(|message| message.status.is_open());
            stored.map(|message| PendingItem::Message(message.without_body().into()))
        } else if Task::is_type_of(raw) && raw.read::<Task>()?.waiting().is_some() {
            records.get::<Task>(&raw.key()).await?.and_then(|task| task.waiting()).map(|_| PendingItem::Task(raw.key()))
        } else if TenantSchedule::is_type_of(raw) {
            Some(PendingItem::Schedule(raw.key()))
        } else {
            None
        };
        Ok(Self::of(handles, item))
    }

    /// Takes the consumers with side effects that have yet to handle a commit which has just been copied.
    pub async fn of_commit(handles: &Handles, registry: &Registry, commit: &Commit) -> Result<Self> {
        let mut acting = Vec::new();
        for (follower, since) in &handles.registrar.code().followers {
            if let FollowerId::Of { source, consumer } = follower
                && source == commit.stream.aggregate()
                && registry.should_act(follower, *since, commit.time)
            {
                acting.push(consumer.clone());
            }
        }
        if acting.is_empty() {
            return Ok(Self::default());
        }
        let positions = handles.positions.get(&commit.stream).await?;
        let with_a_position = |consumer| match consumer {
            ConsumerId::Publisher(_) if !positions.is_apart(&consumer) => ConsumerId::Outbox,
            other => other,
        };
        let is_behind = |consumer: &ConsumerId| positions.of(consumer).version < commit.last();
        let consumers = BTreeSet::from_iter(acting.into_iter().map(with_a_position).filter(is_behind));
        let is_any = !consumers.is_empty();
        let item = PendingItem::Behind { stream: commit.stream.clone(), consumers, to: Position::after(commit) };
        Ok(Self::of(handles, is_any.then_some(item)))
    }

    fn of(handles: &Handles, item: Option<PendingItem>) -> Self {
        Self(item.map(|item| (handles.aws.tenant.clone(), vec![item])).into_iter().collect())
    }

    /// As in "timers 2, messages 1". None if the tenant has nothing pending.
    pub fn in_words(&self, tenant: &Tenant) -> Option<String> {
        let mut counts = BTreeMap::<&str, usize>::new();
        for item in self.0.get(tenant)? {
            let kind = match item {
                PendingItem::Timer(..) => "timers",
                PendingItem::Message(_) => "messages",
                PendingItem::Task(_) => "tasks",
                PendingItem::Schedule(_) => "schedules",
                PendingItem::Behind { .. } => "streams with sagas, effects or the outbox behind",
            };
            *counts.entry(kind).or_default() += 1;
        }
        Some(Vec::from_iter(counts.iter().map(|(kind, count)| format!("{kind} {count}"))).join(", "))
    }

    pub async fn drop_all(&self, handles: &Handles) -> Result<()> {
        let signature = &Signature::new("a copy", "its pending work was dropped", handles.aws.now())?;
        for (tenant, items) in &self.0 {
            let owner = &handles.of(tenant);
            all_of(items.iter().map(|item| item.drop_in(owner, signature).boxed()).collect()).await?;
        }
        Ok(())
    }
}

impl PendingItem {
    async fn drop_in(&self, owner: &Handles, signature: &Signature) -> Result<()> {
        match self {
            Self::Timer(key, timer) => Timers::new(owner).drop_copied(key, timer).await,
            Self::Message(message) => InboxStore::new(owner).drop_if_open(message.message_id(), signature).await,
            Self::Task(key) => Tasks::new(owner).drop_copied(key.owner(), signature).await,
            // It is the app's own, and so goes on here with its next occurrence.
            Self::Schedule(key) => {
                let skip = |stored: Option<&TenantSchedule>| {
                    let Some(mut own) = stored.filter(|own| own.is_owed(signature.time)).cloned() else {
                        return Ok(None);
                    };
                    own.skip_through(signature.time.max(own.due)).map(|()| Some(own))
                };
                owner.records.update(key, skip).await.map(drop)
            }
            Self::Behind { stream, consumers, to } => {
                let pass_over = |positions: &mut Positions| {
                    consumers.iter().filter(|consumer| positions.advance(consumer, *to)).count() > 0
                };
                owner.positions.update(stream, pass_over).await.map(drop)
            }
        }
    }
}
