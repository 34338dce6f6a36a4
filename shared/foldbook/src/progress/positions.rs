//! How far each consumer has come in one stream. They share one record, and so one write.

use super::{
    consumer_id::ConsumerId,
    parked::{Parked, Partly, WaitState},
    position::Position,
    stepped::Stepped,
};
use crate::{
    aws::{Export, Queue, Record, RecordKind, Table, Waiting},
    encoding::UnknownFields,
    failure::Failure,
    streams::{Aggregates, Fold},
};
use foldbook_core::{Timestamp, Version, erased::AggregateDef};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::{collections::BTreeMap, time::Duration};

pub(crate) const PARKED: Queue = Queue("parked");
/// Streams whose consumers all wait of their own accord stand apart, or many of them would hide those that fail.
const PAUSING: Queue = Queue("waiting");

/// A worker that has not come by then is asked again, since its message may be lost.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// What a stream's events have asked of a shared view. Its rows cannot show that, as other streams feed them too.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(into = "(Version, u32)")]
pub(crate) struct ViewDigest {
    /// It covers the events after this version, up to the view's position.
    pub after: Version,
    /// The sum of their hashes.
    pub sum: u32,
}

impl From<ViewDigest> for (Version, u32) {
    fn from(digest: ViewDigest) -> Self {
        (digest.after, digest.sum)
    }
}

/// The stream's state, kept beside the positions. In JSON it is a list of its three fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "(String, Position, Box<RawValue>)")]
pub(crate) struct InlineState {
    pub shape: String,
    pub at: Position,
    pub json: Box<RawValue>,
}

impl InlineState {
    /// None unless this code has folded it. Its head has only the start of a hash.
    pub fn fold(&self, aggregates: &Aggregates, aggregate: &AggregateDef) -> Option<Fold> {
        if self.shape != aggregates.shape(aggregate) {
            return None;
        }
        let state = aggregate.restore(self.json.get()).ok()?;
        Some(Fold { state, head: self.at.partial_head(), ..Fold::empty(aggregate) })
    }
}

impl From<InlineState> for (String, Position, Box<RawValue>) {
    fn from(state: InlineState) -> Self {
        (state.shape, state.at, state.json)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Positions {
    #[serde(rename = "c")]
    pub consumers: BTreeMap<ConsumerId, Position>,
    #[serde(rename = "p", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parked: BTreeMap<ConsumerId, Parked>,
    /// Kept while the record still fits in one write unit. The next batch then needs no read of the history.
    #[serde(rename = "s", default, skip_serializing_if = "Option::is_none")]
    pub state: Option<InlineState>,
    /// Only format 2 has set it: where each feed ended when its position here was moved back. Entries up to there are of a lost history.
    #[serde(rename = "w", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rewound_at: BTreeMap<ConsumerId, u64>,
    #[serde(rename = "d", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub digests: BTreeMap<ConsumerId, ViewDigest>,
    #[serde(rename = "t", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stepped: BTreeMap<ConsumerId, Stepped>,
    /// Until then somebody may be watching the stream or one of its rows.
    #[serde(rename = "l", default, skip_serializing_if = "Option::is_none")]
    pub watched_until: Option<Timestamp>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl Record for Positions {
    const GOES_WITH_ITS_STREAM: bool = true;
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "positions", export: Export::Always };

    fn waiting(&self) -> Option<Waiting> {
        let until = self.parked.values().map(|parked| parked.retry.next_try().unwrap_or_default()).min()?;
        let pauses =
            |parked: &Parked| parked.retry.waiting().is_some_and(|wait| parked.retry.next_try() == Some(wait.until));
        Some(Waiting { queue: if self.parked.values().all(pauses) { PAUSING } else { PARKED }, until })
    }
}

impl Positions {
    pub const QUEUES: &[Queue] = &[PARKED, PAUSING];

    pub fn of(&self, consumer: &ConsumerId) -> Position {
        self.consumers.get(consumer).copied().unwrap_or_default()
    }

    /// Whether no consumer has met its stream yet.
    pub fn is_untouched(&self) -> bool {
        self.consumers.is_empty() && self.parked.is_empty()
    }

    /// The part that another store needs, so as not to publish, send or call anything a second time.
    pub fn of_side_effects(mut self) -> Self {
        self.consumers.retain(|consumer, _| consumer.has_side_effects());
        Self { consumers: self.consumers, ..Self::default() }
    }

    /// Moves a consumer on, never back, and unparks it once it has reached its `until`. Says if it moved.
    pub fn advance(&mut self, consumer: &ConsumerId, to: Position) -> bool {
        if to.version <= self.of(consumer).version {
            return false;
        }
        self.consumers.insert(consumer.clone(), to);
        match self.parked.get_mut(consumer) {
            Some(parked) if parked.until > to.version => parked.note_progress(to),
            _ => drop(self.parked.remove(consumer)),
        }
        true
    }

    pub fn note_steps(&mut self, consumer: &ConsumerId, new: Stepped) {
        let all = self.stepped.remove(consumer).into_iter().chain([new]).reduce(Stepped::and);
        self.stepped.extend(all.map(|all| (consumer.clone(), all)));
    }

    /// Moves a consumer back, after a restore. A job then brings it on again.
    pub fn go_back(&mut self, consumer: &ConsumerId, to: Position) {
        self.consumers.insert(consumer.clone(), to);
        self.parked.remove(consumer);
        if let Some(stepped) = self.stepped.get_mut(consumer) {
            stepped.floor = stepped.floor.min(to.version);
            stepped.last.take_if(|(event, ..)| *event > to.version.get());
        }
    }

    /// Drops all but what the consumers with side effects have. A recovery makes the rest again.
    pub fn drop_the_derived(&mut self) {
        let stays = |id: &ConsumerId| id.has_side_effects() || matches!(id, ConsumerId::Unknown(_));
        self.consumers.retain(|id, _| stays(id));
        self.parked.retain(|id, _| stays(id));
        self.state = None;
        self.rewound_at.clear();
        self.digests.clear();
    }

    pub fn partly(&self, consumer: &ConsumerId) -> Option<Partly> {
        self.parked.get(consumer)?.partly.clone()
    }

    /// The last event whose work a consumer has done.
    pub fn done_through(&self, consumer: &ConsumerId) -> Version {
        self.of(consumer).version.max(self.partly(consumer).map_or(Version::ZERO, |partly| partly.through))
    }

    /// Moves a shared view on, with the sum of the hashes of the events that it passes.
    pub fn advance_shared(&mut self, view: &ConsumerId, to: Position, sum: u32) {
        let after = self.of(view).version;
        let digest = self.digests.entry(view.clone()).or_insert(ViewDigest { after, sum: 0 });
        digest.sum = digest.sum.wrapping_add(sum);
        self.advance(view, to);
    }

    /// Whether a publisher has a position of its own, and is not served with the outbox.
    pub fn is_apart(&self, publisher: &ConsumerId) -> bool {
        self.consumers.contains_key(publisher)
    }

    /// Leaves a publisher where it is, before the outbox goes on without it.
    pub fn set_apart(&mut self, publisher: &ConsumerId) {
        let outbox = self.of(&ConsumerId::Outbox);
        self.consumers.entry(publisher.clone()).or_insert(outbox);
    }

    pub fn rejoin_if_level(&mut self, publisher: &ConsumerId) {
        let is_idle = !self.parked.contains_key(publisher) && self.partly(&ConsumerId::Outbox).is_none();
        if is_idle && self.of(publisher) == self.of(&ConsumerId::Outbox) {
            self.consumers.remove(publisher);
        }
    }

    /// Moves a waiting consumer on inside the commit that comes next for it.
    pub fn advance_partly(&mut self, consumer: &ConsumerId, to: Partly) {
        let at = self.of(consumer).version;
        let reach = |partly: &Partly| (partly.through.max(at), partly.failed_calls, partly.sent.len());
        let stored = self.partly(consumer).filter(|stored| stored.commit == to.commit);
        let is_stale = to.commit.version <= at || stored.as_ref().map_or((at, 0, 0), reach) >= reach(&to);
        if let Some(parked) = self.parked.get_mut(consumer).filter(|_| !is_stale) {
            parked.partly = Some(to);
        }
    }

    /// Parks a consumer where it stands, or puts off its next try if it is parked already.
    pub fn park(&mut self, consumer: &ConsumerId, error: &impl ToString, now: Timestamp) {
        let parked = self.wait(consumer, now);
        parked.retry.fail(error, now);
        parked.claimed_until = None;
    }

    /// The same after a try that may merely have to wait.
    pub fn put_off(&mut self, consumer: &ConsumerId, failure: &Failure, now: Timestamp) {
        let parked = self.wait(consumer, now);
        parked.retry.put_off(failure, now);
        parked.claimed_until = None;
    }

    /// Leaves a consumer to a worker.
    pub fn hand_off(&mut self, consumer: &ConsumerId, now: Timestamp) {
        self.wait(consumer, now).retry.reschedule(Some(now + ASK_AGAIN_AFTER));
    }

    fn wait(&mut self, consumer: &ConsumerId, now: Timestamp) -> &mut Parked {
        let version = self.of(consumer).version.next();
        let new = || Parked { since: now, ..Parked::default() };
        let parked = self.parked.entry(consumer.clone()).or_insert_with(new);
        parked.version = version;
        parked.until = parked.until.max(version);
        parked
    }

    /// Takes a waiting consumer for a worker, unless another has it or it has to wait. Says whether it did.
    pub fn claim(&mut self, consumer: &ConsumerId, now: Timestamp, until: Timestamp) -> bool {
        let is_free = |parked: &&mut Parked| parked.state(now) != WaitState::Claimed && !parked.waits(now);
        let Some(parked) = self.parked.get_mut(consumer).filter(is_free) else {
            return false;
        };
        parked.claimed_until = Some(until);
        true
    }

    /// Ends that claim. False if it has ended already, as when the consumer has caught up or failed.
    pub fn release(&mut self, consumer: &ConsumerId, until: Timestamp) -> bool {
        self.parked.get_mut(consumer).and_then(|parked| parked.claimed_until.take_if(|own| *own == until)).is_some()
    }

    /// Keeps a parked consumer parked until it has handled `version`.
    pub fn keep_parked_until(&mut self, consumer: &ConsumerId, version: Version) {
        if let Some(parked) = self.parked.get_mut(consumer) {
            parked.until = parked.until.max(version);
        }
    }

    pub fn parked_until(&self, consumer: &ConsumerId) -> Option<Version> {
        Some(self.parked.get(consumer)?.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{commands::Wait, log::Head, seeded, work::OVERDUE_AFTER};
    use foldbook_core::TryAgain;
    use proptest::{collection::vec, prelude::*};
    use serde_json::{Value, json};

    const OUTBOX: &ConsumerId = &ConsumerId::Outbox;

    fn at(version: u64) -> Position {
        Head { version: Version::new(version), ..Head::default() }.into()
    }

    #[test]
    fn a_stream_that_only_waits_stands_in_another_queue_than_one_that_fails() {
        let now = Timestamp::default();
        let wait = Wait::asked_for(TryAgain::after(OVERDUE_AFTER), "call", Duration::ZERO, now);
        let mut positions = Positions::default();
        positions.put_off(&ConsumerId::Effect("poll".into()), &wait.into(), now);
        assert_eq!(positions.waiting().unwrap().queue.0, PAUSING.0);
        positions.park(OUTBOX, &"e", now);
        assert_eq!(positions.waiting().unwrap().queue.0, PARKED.0);
    }

    #[test]
    fn work_is_stuck_while_its_workers_get_nowhere_and_no_longer_once_one_does() {
        let mut positions = Positions::default();
        let start = Timestamp::default();
        let late = start + OVERDUE_AFTER * 2;
        positions.hand_off(OUTBOX, start);
        positions.keep_parked_until(OUTBOX, Version::new(9));
        assert!(positions.claim(OUTBOX, late, late + OVERDUE_AFTER) && positions.parked[OUTBOX].is_stuck(late));
        positions.park(OUTBOX, &"e", late);
        positions.claim(OUTBOX, late, late + OVERDUE_AFTER);
        positions.advance(OUTBOX, Head { version: Version::new(3), time: late, ..Head::default() }.into());
        assert!(!positions.parked[OUTBOX].is_stuck(late));
    }

    #[test]
    fn a_rewrite_keeps_what_a_later_release_has_stored() {
        let parked = |attempts: u32, retry_at: &str| {
            json!({"version": 2, "until": 2, "error": "e", "attempts": attempts, "since": "1970-01-01T00:00:00.000Z",
                   "retry_at": retry_at, "lane": "slow"})
        };
        let mut stored = json!({
            "c": {"outbox": [1, 5, 6], "webhook:shop": [3, 7, 8]},
            "p": {"outbox": parked(1, "1970-01-01T00:00:02.000Z")},
            "s": ["0a1b", [3, 7, 8], {"sum": 1}],
            "handed_off": {"outbox": 9},
        });
        let mut positions: Positions = serde_json::from_str(&stored.to_string()).unwrap();
        positions.park(OUTBOX, &"e", Timestamp::default());
        stored["p"]["outbox"] = parked(2, "1970-01-01T00:00:04.000Z");
        assert_eq!(serde_json::to_string(&positions).unwrap().parse::<Value>().unwrap(), stored);
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Each try has a target, and fails if it does not get there, as a pass of the relay does.
        #[test]
        fn a_consumer_never_moves_back_and_is_parked_while_short_of_any_target(tries in vec((0..20u64, 0..20u64), 1..12)) {
            let mut positions = Positions::default();
            let mut highest = 0;
            let mut owed = 0;
            for (reached, target) in tries {
                positions.advance(OUTBOX, at(reached));
                highest = highest.max(reached);
                if highest < target {
                    positions.park(OUTBOX, &"failed", Timestamp::default());
                    positions.keep_parked_until(OUTBOX, Version::new(target));
                    owed = owed.max(target);
                }
                prop_assert_eq!(positions.of(OUTBOX), at(highest));
                let parked_at = positions.parked.get(OUTBOX).map(|parked| parked.version.get());
                prop_assert_eq!(parked_at, (highest < owed).then_some(highest + 1));
                prop_assert_eq!(positions.waiting().is_some(), highest < owed);
            }
        }
    }
}
