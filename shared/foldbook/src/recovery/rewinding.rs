//! Moving sagas, effects, the outbox and timers back to where their work is known to be stored.
//!
//! Work that is done again finds by its keys the steps that are left, so going too far back does no harm but cost.

use super::{phase::RecoveryProgress, run::unless_damaged};
use crate::{
    aws::{Key, Raw},
    failure::Result,
    handles::Handles,
    log::Commit,
    progress::{ConsumerId, Position, Positions, Registry, Stepped},
    reactions::{Reaction, Refusals, Sagas, SetBy, Timer, call_key},
    relay::Divergence,
    streams::{Evolved, evolve, failed_at},
};
use foldbook_core::{StreamId, Timestamp, Version};
use futures::TryStreamExt;
use std::collections::{BTreeMap, BTreeSet};

/// Which commits a consumer may keep as done.
#[derive(Clone, Copy)]
struct Kept {
    at: Position,
    /// It has lost no step of a commit that is older than this, or ends at `floor` or before.
    before: Timestamp,
    floor: Version,
}

impl Kept {
    /// A commit that was made since the restore is newer than any that a lost position names.
    fn covers(self, commit: &Commit) -> bool {
        let has_seen =
            Position::after(commit) == self.at || (commit.last() < self.at.version && commit.time <= self.at.time());
        has_seen && (commit.time < self.before || commit.last() <= self.floor)
    }
}

pub(super) struct Rewinder<'a> {
    /// One tenant's.
    handles: &'a Handles,
    registry: &'a Registry,
    horizon: Timestamp,
    has_crossed: bool,
}

impl<'a> Rewinder<'a> {
    pub fn new(handles: &'a Handles, registry: &'a Registry, progress: &RecoveryProgress) -> Self {
        Self { handles, registry, horizon: progress.horizon.unwrap_or_default(), has_crossed: progress.has_crossed }
    }

    pub async fn rewind_consumers(&self, stream: &StreamId, positions: &Positions) -> Result<()> {
        let mut kept = BTreeMap::new();
        let known = positions.consumers.keys().chain(positions.stepped.keys()).filter(|id| id.has_side_effects());
        for consumer in known.collect::<BTreeSet<_>>() {
            kept.extend(self.kept_unless_all(stream, consumer, positions).await?.map(|own| (consumer, own)));
        }
        if kept.is_empty() && positions.parked.is_empty() {
            return Ok(());
        }
        let mut back_to = BTreeMap::from_iter(kept.keys().map(|consumer| (*consumer, Position::default())));
        let mut head = Version::ZERO;
        let mut commits = self.handles.log.read_all(stream).commits();
        while let Some(commit) = commits.try_next().await? {
            head = commit.last();
            let covered = kept.iter().filter(|(_, own)| own.covers(&commit));
            back_to.extend(covered.map(|(consumer, _)| (*consumer, Position::after(&commit))));
        }
        let rewind = |positions: &mut Positions| {
            back_to.iter().for_each(|(consumer, to)| positions.go_back(consumer, *to));
            positions.parked.retain(|_, parked| parked.until <= head);
            true
        };
        self.handles.positions.update(stream, rewind).await.map(drop)
    }

    /// None if its position and all its steps are stored.
    async fn kept_unless_all(
        &self,
        stream: &StreamId,
        consumer: &ConsumerId,
        positions: &Positions,
    ) -> Result<Option<Kept>> {
        let at = positions.of(consumer);
        let is_stored = Divergence::new(self.handles).is_in_the_log(stream, at).await?;
        if self.has_crossed && !is_stored {
            // Its versions say nothing of this history's commits.
            let stepped = positions.stepped.get(consumer).map(Stepped::without_its_versions);
            let before = stepped.as_ref().and_then(|own| own.in_doubt_from(self.horizon)).unwrap_or(self.horizon);
            let floor = match &stepped {
                Some(stepped) => self.floor_unless_whole(stream, consumer, stepped, before).await?,
                None => None,
            };
            return Ok(Some(Kept { at, before, floor: floor.unwrap_or(Version::ZERO) }));
        }
        if let Some(stepped) = positions.stepped.get(consumer)
            && let Some(before) = stepped.in_doubt_from(self.horizon)
            && let Some(floor) = self.floor_unless_whole(stream, consumer, stepped, before).await?
        {
            return Ok(Some(Kept { at, before, floor }));
        }
        Ok((!is_stored).then_some(Kept { at, before: Timestamp::default(), floor: at.version }))
    }

    /// The version up to which its steps are known to be stored; none if all are. Only an effect's are looked for, since a call
    /// costs more to repeat than a saga's step. Its earlier steps are sought where its last one went.
    async fn floor_unless_whole(
        &self,
        stream: &StreamId,
        consumer: &ConsumerId,
        stepped: &Stepped,
        before: Timestamp,
    ) -> Result<Option<Version>> {
        let (ConsumerId::Effect(effect), Some((last, name, target))) = (consumer, &stepped.last) else {
            return Ok(Some(stepped.floor));
        };
        let mut event = self.handles.log.head_version(stream).await?.get().min(*last);
        while event > stepped.floor.get()
            && let Some(cause) = self.handles.log.commit_holding(stream, Version::new(event)).await?
            && (cause.time >= before || event == *last)
        {
            let key = call_key(effect, &cause, event, 0);
            if self.handles.commands.recorded_outcome(target, &[key.as_bytes(), name.as_bytes()]).await?.is_some() {
                return Ok((event < *last).then(|| Version::new(event)));
            }
            event -= 1;
        }
        Ok(Some(stepped.floor))
    }

    pub async fn rewind_timer(&self, raw: &Raw) -> Result<()> {
        let key = &raw.key();
        let mut timer: Timer = raw.read()?;
        let records = &self.handles.records;
        if Timer::is_a_branch(key) {
            timer.drop_events_since(self.horizon, self.handles.aws.now());
            return records.put_over(raw, &timer).await;
        }
        let SetBy { time, version, .. } = timer.set_by;
        if time >= self.horizon && version > Version::ZERO && !self.has_the_event_of(&timer).await? {
            if timer.first_set.is_some_and(|first| first < time) {
                Refusals::new(self.handles).keep_lost_timer(&timer.stream, key.sort_key(), time).await?;
            }
            // It must not fire, even if the stream no longer folds.
            let earlier = unless_damaged(self.timer_by_history(key, &timer).await)?;
            return match earlier {
                Some(earlier) => records.put_over(raw, &earlier).await,
                None => records.delete(key).await,
            };
        }
        match timer.unfired_if_since(self.horizon)? {
            Some(unfired) => records.put_over(raw, &unfired).await,
            None => Ok(()),
        }
    }

    async fn has_the_event_of(&self, timer: &Timer) -> Result<bool> {
        let commit = self.handles.log.commit_holding(&timer.stream, timer.set_by.version).await?;
        Ok(commit.is_some_and(|commit| commit.time == timer.set_by.time))
    }

    /// The timer as the events that are left have set it.
    async fn timer_by_history(&self, key: &Key<Timer>, lost: &Timer) -> Result<Option<Timer>> {
        let Some(saga) = self.handles.domain.saga(&lost.owner, &lost.stream) else {
            return Ok(None);
        };
        let sagas = Sagas::new(self.handles);
        let mut state = self.handles.aggregates.of(&lost.stream)?.initial();
        let mut timer = None;
        let mut commits = self.handles.log.read_all(&lost.stream).commits();
        while let Some(commit) = commits.try_next().await? {
            let mut reactions = Vec::new();
            evolve(&mut *state, commit.occurrences(), |Evolved { at, event, state }| {
                reactions.extend(Reaction::to(saga, self.registry, at, &event.into(), state).map_err(failed_at(at))?);
                Ok(())
            })?;
            for reaction in reactions.into_iter().filter(|_| !commit.adopted) {
                timer = match (sagas.timer_after(&commit, &reaction, Timer::name_in(key)).await?, timer) {
                    (Some(new), Some(old)) => Some(new.in_place_of(&old)),
                    (new, old) => new.or(old),
                };
            }
        }
        timer.map(|timer| timer.past_what_is_safe(lost, self.horizon)).transpose()
    }
}
