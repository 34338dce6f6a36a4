//! What an invariant is shown.

use super::{
    readers::Readers,
    streams::{Entry, Streams},
};
use crate::{
    Aggregate, Effect, Inbox, Projection, Publisher, Recorded, StreamId, Timestamp,
    erased::{Domain, message_data},
    testing::failing::or_fail,
};
use serde_json::value::RawValue;
use std::{collections::BTreeMap, rc::Rc};

/// 2029-12-31T18:00:00Z. A night, a month and a year all begin within hours, so schedules soon come round.
pub const START: Timestamp = Timestamp::from_millis(1_893_434_400_000);

pub struct Answered {
    pub effect: &'static str,
    pub with: &'static str,
    pub cause: Rc<Entry>,
}

/// Everything that one run of an exploration has stored so far. Personal values in it are sealed, as `evolve` sees them.
///
/// Each method panics if the app has no such part.
pub struct World {
    pub(super) domain: Rc<Domain>,
    pub(super) now: Timestamp,
    pub(super) streams: Streams,
    pub(super) readers: Readers,
    /// Each effect's name, and the names of its answers.
    pub(super) answers: Rc<[(&'static str, &'static str)]>,
    pub(super) answered: Vec<Answered>,
    /// By id, the type and data of each message of which no command has been refused or is left.
    pub(super) handled: BTreeMap<String, (String, Box<RawValue>)>,
}

impl World {
    /// The time on the run's clock, which starts at 2029-12-31T18:00:00Z.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// A stream's state, which is the default if it has no event.
    #[track_caller]
    pub fn state<A: Aggregate>(&self, id: &str) -> A {
        require(self.domain.aggregate(A::NAME).is_some(), "aggregate", A::NAME);
        let stream = StreamId::of::<A>(id).ok().and_then(|stream| self.streams.by_name.get(&stream));
        stream.and_then(|stream| stream.state.state().downcast_ref()).cloned().unwrap_or_default()
    }

    /// The state of each stream that has an event, by id.
    #[track_caller]
    pub fn states<A: Aggregate>(&self) -> BTreeMap<&str, &A> {
        require(self.domain.aggregate(A::NAME).is_some(), "aggregate", A::NAME);
        let streams = self.streams.by_name.iter().filter(|(_, stream)| stream.has_events);
        streams.filter_map(|(name, stream)| Some((name.id(), stream.state.state().downcast_ref()?))).collect()
    }

    /// The events of all its streams, in the order of their commits.
    #[track_caller]
    pub fn events<A: Aggregate>(&self) -> impl DoubleEndedIterator<Item = &Recorded<A::Event>> {
        require(self.domain.aggregate(A::NAME).is_some(), "aggregate", A::NAME);
        let entries = self.streams.entries.iter().filter(|entry| entry.stream.aggregate() == A::NAME);
        entries.filter_map(|entry| entry.recorded().downcast_ref())
    }

    /// A view's rows with their joins, by the key that is in their URL. They can lag, except at rest.
    #[track_caller]
    pub fn rows<P: Projection>(&self) -> BTreeMap<String, P> {
        let view = self.domain.views.iter().find(|view| (view.name, view.version) == (P::NAME, P::VERSION));
        let view = or_fail(view.ok_or_else(|| missing("view", P::NAME)));
        let read = |json: String| or_fail(serde_json::from_str(&json).map_err(|error| error.to_string()));
        or_fail(self.readers.rows(&self.domain, view, None)).into_iter().map(|(key, json)| (key, read(json))).collect()
    }

    /// The integration events of this type, in the order in which they have gone out. They can lag, except at rest.
    #[track_caller]
    pub fn published<P: Publisher>(&self) -> Vec<P> {
        let source = <P::Source as Aggregate>::NAME;
        let mut publishers = self.domain.publishers.iter();
        require(publishers.any(|own| (own.kind, own.source) == (P::TYPE, source)), "publisher", P::TYPE);
        let is_its = |cause: &&Rc<Entry>| cause.stream.aggregate() == source;
        let causes = self.readers.published.iter().filter(|message| message.kind == P::TYPE);
        // A message need not be `Deserialize`, so it is made again.
        let mut folds = BTreeMap::<&StreamId, (usize, P::Source)>::new();
        let mut messages = Vec::new();
        for cause in causes.map(|message| &message.cause).filter(is_its) {
            let (folded, state) = folds.entry(&cause.stream).or_default();
            let unfolded = self.streams.entries_of(&cause.stream)[*folded..].iter();
            for entry in unfolded.take_while(|entry| entry.version <= cause.version) {
                *folded += 1;
                let Some(event) = entry.recorded().downcast_ref() else { continue };
                state.evolve(event);
                messages.extend(P::publish(event, state));
            }
        }
        messages
    }

    /// The events for which an effect has had this [answer](super::Exploration::answer), such as each card that was charged.
    #[track_caller]
    pub fn answered<E: Effect>(
        &self,
        answer: &str,
    ) -> impl Iterator<Item = &Recorded<<E::Source as Aggregate>::Event>> {
        require(self.answers.contains(&(E::NAME, answer)), "answer", answer);
        let calls = self.answered.iter().filter(move |call| (call.effect, call.with) == (E::NAME, answer));
        calls.filter_map(|call| call.cause.recorded().downcast_ref())
    }

    /// The incoming messages of this type that have been handled to their end, with no refusal.
    #[track_caller]
    pub fn handled<I: Inbox>(&self) -> Vec<I> {
        require(self.domain.inboxes.iter().any(|inbox| inbox.kind == I::TYPE), "inbox handler", I::TYPE);
        let own = self.handled.values().filter(|(kind, _)| kind == I::TYPE);
        own.map(|(_, data)| or_fail(message_data(data.get()))).collect()
    }
}

/// An invariant over nothing would always hold.
#[track_caller]
fn require(is_there: bool, kind: &str, name: &str) {
    assert!(is_there, "{}", missing(kind, name));
}

fn missing(kind: &str, name: &str) -> String {
    format!("the exploration has no {kind} {name}")
}
