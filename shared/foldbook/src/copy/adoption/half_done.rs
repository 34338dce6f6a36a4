//! Finding the work that another system has left half done, by running the sagas dry. Nothing here makes a call.
//!
//! Such history does not say which event followed from which. So each step that a saga would send is decided on its
//! stream as the history leaves it. If the stream already has the events that this gives, the step was done. If the
//! stream refuses, it has moved on. Otherwise the step could still run, and nothing ever will run it.

use super::report::Flaw;
use crate::{streams::Evolved, vault::withheld};
use foldbook_core::{
    Caller, Refusal, StreamId, Tenant, Timestamp,
    erased::{Action, Domain, Folded, NamedStep, Occasion, Order, SagaDef, StoredEvent, TimerTime},
};
use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
};

/// A step, and those that would follow its refusal.
struct DryStep {
    name: String,
    order: Order,
    otherwise: Vec<DryStep>,
}

/// The commands that a saga would send for one event, or one timer's.
struct DryReaction {
    saga: &'static str,
    place: String,
    time: Timestamp,
    steps: Vec<DryStep>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StepStanding {
    Done,
    /// Its stream refuses it or has nothing to do, or it is a decision over several streams, which is not judged.
    Moot,
    Undone,
}

#[derive(Default)]
pub(super) struct DryRun {
    reactions: Vec<DryReaction>,
    /// Those that are set and not cancelled, by stream, saga and name.
    timers: BTreeMap<(StreamId, &'static str, String), DryReaction>,
    /// How often the history has each event, by a hash of it and its stream.
    events: HashMap<u64, u32>,
}

/// Each stream as the history leaves it.
pub(super) struct FinalStates<'a> {
    pub domain: &'a Domain,
    pub tenant: &'a Tenant,
    pub of: &'a dyn Fn(&StreamId) -> Option<&'a dyn Folded>,
}

fn hash_of(stream: &StreamId, event: &StoredEvent) -> u64 {
    let mut hasher = DefaultHasher::new();
    (stream.as_str(), &event.kind, withheld(&event.data).unwrap_or_default()).hash(&mut hasher);
    hasher.finish()
}

fn sends(steps: Vec<NamedStep>) -> impl Iterator<Item = DryStep> {
    steps.into_iter().filter_map(|NamedStep { name, action }| match action {
        Action::Send(order) => Some(DryStep { name, order, otherwise: Vec::new() }),
        Action::SetTimer(..) | Action::CancelTimer => None,
    })
}

impl DryRun {
    pub fn add(&mut self, domain: &Domain, evolved: &Evolved<'_>, place: &str) {
        let at = evolved.at;
        if !domain.sagas.is_empty() {
            *self.events.entry(hash_of(at.stream, at.event)).or_default() += 1;
        }
        let acts =
            |saga: &&SagaDef| saga.source == at.stream.aggregate() && saga.since.is_none_or(|from| from <= at.time);
        domain.sagas.iter().filter(acts).for_each(|saga| self.react(saga, evolved, place));
    }

    /// A saga never runs for adopted events, so one that fails on them does no harm.
    fn react(&mut self, saga: &SagaDef, Evolved { at, event, state }: &Evolved<'_>, place: &str) {
        let plan = (saga.react)(&**event, state.state()).unwrap_or_default();
        let reaction = |time, steps| DryReaction { saga: saga.name, place: place.into(), time, steps };
        for NamedStep { name, action } in plan.all().cloned() {
            let timer = (at.stream.clone(), saga.name, name.clone());
            match action {
                Action::SetTimer(time, order) => {
                    let due = match time {
                        TimerTime::At(due) => due,
                        TimerTime::Every(schedule) => schedule.next_after(at.time).unwrap_or(at.time),
                    };
                    self.timers.insert(timer, reaction(due, vec![DryStep { name, order, otherwise: Vec::new() }]));
                }
                Action::CancelTimer => drop(self.timers.remove(&timer)),
                Action::Send(_) => {}
            }
        }
        let branches = plan.branches.into_iter().map(|branch| (Some(branch.name), branch.steps));
        for (branch, steps) in [(None, plan.steps)].into_iter().chain(branches) {
            let mut steps = Vec::from_iter(sends(steps));
            for step in &mut steps {
                let refusal = Refusal::new("unknown", "unknown");
                let answer = (saga.refused)(branch.as_deref(), &step.name, &refusal, &**event, state.state());
                step.otherwise.extend(sends(answer.ok().flatten().unwrap_or_default().all().cloned().collect()));
            }
            self.reactions.extend((!steps.is_empty()).then(|| reaction(at.time, steps)));
        }
    }

    /// The streams that its steps go to.
    pub fn streams(&self) -> impl Iterator<Item = &StreamId> {
        let steps = self.reactions.iter().chain(self.timers.values()).flat_map(|reaction| &reaction.steps);
        steps.flat_map(|step| step.otherwise.iter().chain([step])).map(|step| &step.order.stream)
    }

    pub fn half_done(mut self, states: &FinalStates<'_>) -> Vec<Flaw> {
        let reactions = std::mem::take(&mut self.reactions).into_iter().map(|reaction| ("step", reaction));
        let timers = std::mem::take(&mut self.timers).into_values().map(|timer| ("timer", timer));
        let flaw = |(what, DryReaction { saga, place, time, steps })| {
            let DryStep { name, order, .. } = self.first_undone(&steps, time, states)?;
            Some(Flaw::at(&place, format!("the saga {saga} has yet to send its {what} {name} to {}", order.stream)))
        };
        reactions.chain(timers).filter_map(flaw).collect()
    }

    /// Steps run in order, so all before one that was done were done too.
    fn first_undone<'a>(
        &mut self,
        steps: &'a [DryStep],
        time: Timestamp,
        states: &FinalStates<'_>,
    ) -> Option<&'a DryStep> {
        let standings = Vec::from_iter(steps.iter().map(|step| self.standing(&step.order, time, states)));
        let done = standings.iter().rposition(|standing| *standing == StepStanding::Done).map_or(0, |last| last + 1);
        for (step, standing) in steps.iter().zip(standings).skip(done) {
            if step.otherwise.is_empty() {
                if standing == StepStanding::Undone {
                    return Some(step);
                }
                continue;
            }
            // It may have been refused back then. The saga's answer to that then shows in its place.
            let undone = self.first_undone(&step.otherwise, time, states)?;
            return Some(if std::ptr::eq(undone, &step.otherwise[0]) { step } else { undone });
        }
        None
    }

    /// An event counts for one step only.
    fn standing(&mut self, order: &Order, time: Timestamp, states: &FinalStates<'_>) -> StepStanding {
        let Some(event) = first_event_of(order, time, states) else { return StepStanding::Moot };
        match self.events.get_mut(&hash_of(&order.stream, &event)).filter(|count| **count > 0) {
            Some(count) => {
                *count -= 1;
                StepStanding::Done
            }
            None => StepStanding::Undone,
        }
    }
}

fn first_event_of(
    Order { stream, internal, command }: &Order,
    time: Timestamp,
    states: &FinalStates<'_>,
) -> Option<StoredEvent> {
    let aggregate = states.domain.aggregate(stream.aggregate())?;
    let command = aggregate.decode(*internal, command).ok()?;
    let initial = aggregate.initial();
    let occasion =
        Occasion { tenant: states.tenant, stream, time, caller: &Caller::system("adopted"), scheduled: None };
    (states.of)(stream).unwrap_or(&*initial).decide(&command, occasion, &[]).ok()?.events.into_iter().next()
}
