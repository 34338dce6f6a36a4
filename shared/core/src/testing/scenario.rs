//! One stream's history, and what follows from it.

use super::{
    failing::{or_fail, parsed},
    planned::Planned,
};
use crate::{
    Access, Aggregate, Call, Caller, Context, Decision, Effect, EffectError, Permit, Projection, Publisher, Recorded,
    Refusal, Rows, Saga, Schedule, Scheduled, Settings, Steps, StreamId, Tenant, Timestamp, Version,
    erased::{Change, Codec, Command, text},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// Starts a scenario on the stream with id `1`, at noon UTC on 15 January 2026, as [`Caller::local`].
#[track_caller]
pub fn given<A: Aggregate>(events: impl IntoIterator<Item = A::Event>) -> Scenario<A> {
    given_on("1", events)
}

/// Like [`given`], on the stream with this id.
#[track_caller]
pub fn given_on<A: Aggregate>(id: &str, events: impl IntoIterator<Item = A::Event>) -> Scenario<A> {
    let mut scenario = Scenario {
        codec: or_fail(Codec::new::<A::Event>(A::upcasters())).into(),
        stream: or_fail(StreamId::of::<A>(id).map_err(|error| error.to_string())),
        time: Timestamp::from_millis(1_768_478_400_000),
        caller: Caller::local(),
        scheduled: None,
        attempt: 1,
        state: A::default(),
        history: Vec::new(),
        last_open: None,
        state_open: A::default(),
        claimed: BTreeSet::new(),
    };
    scenario.append(events);
    scenario
}

/// A stream's history so far. Its checks panic with the whole story when they fail.
#[derive(Clone)]
pub struct Scenario<A: Aggregate> {
    codec: Arc<Codec>,
    pub(super) stream: StreamId,
    pub(super) time: Timestamp,
    pub(super) caller: Caller,
    /// For the next command.
    scheduled: Option<Scheduled>,
    attempt: u32,
    state: A,
    history: Vec<(Recorded<A::Event>, A)>,
    /// The last event as an effect gets it, with its personal values open.
    last_open: Option<A::Event>,
    /// The state likewise.
    state_open: A,
    claimed: BTreeSet<String>,
}

impl<A: Aggregate> Scenario<A> {
    /// Sets the time of what follows, in RFC 3339.
    #[track_caller]
    pub fn at(mut self, time: &str) -> Self {
        self.time = parsed(time);
        self
    }

    /// Moves the time to a schedule's next occurrence, and has the next command sent for that.
    #[track_caller]
    pub fn at_next(mut self, schedule: &Schedule) -> Self {
        let next = schedule.next_after(self.time).and_then(|due| schedule.occurrence(due, due));
        let next = or_fail(next.map_err(|cause| cause.to_string()));
        self.time = next.time;
        Self { scheduled: Some(next), ..self }
    }

    /// Sets the [`Call::attempt`] of the effects that follow.
    pub fn on_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// Sets the caller of what follows, who is also the actor of its events. Only [`Scenario::permits`] asks a rule.
    pub fn by(mut self, caller: Caller) -> Self {
        self.caller = caller;
        self
    }

    /// Adds more events.
    #[track_caller]
    pub fn and(mut self, events: impl IntoIterator<Item = A::Event>) -> Self {
        self.append(events);
        self
    }

    /// Decides a command.
    #[track_caller]
    pub fn when(mut self, command: A::Command) -> When<A> {
        let command = or_fail(Command::public::<A>(command));
        When { decision: self.decide(&command), scenario: self, asked: command.json }
    }

    /// Decides an internal command.
    #[track_caller]
    pub fn when_internal(mut self, command: A::Internal) -> When<A> {
        let command = or_fail(Command::internal::<A>(command));
        When { decision: self.decide(&command), scenario: self, asked: command.json }
    }

    #[track_caller]
    pub(super) fn decide(&mut self, command: &Command) -> Decision<A::Event> {
        let context = Context { scheduled: self.scheduled.take(), ..self.context(&command.earlier) };
        if let Some((_, refusal)) = command.once.iter().find(|once| self.claimed.contains(&once.0)) {
            return Err(refusal.clone());
        }
        let events = or_fail(command.typed()).decide(&self.state, &context)?;
        if !events.is_empty() {
            self.claimed.extend(command.once.iter().map(|once| once.0.clone()));
        }
        Ok(events)
    }

    /// The events so far, a line each.
    pub(super) fn story(&self) -> String {
        lines(self.history.iter().map(|entry| &entry.0.data))
    }

    /// The state after the history.
    pub fn state(&self) -> &A {
        &self.state
    }

    /// The rows that the history gives a view, by the key that `project` used. Lines are left out.
    #[track_caller]
    pub fn rows<P: Projection<Source = A>>(&self) -> BTreeMap<String, P> {
        let mut changes = Rows::<P>::new();
        self.history.iter().for_each(|(event, state)| P::project(event, state, &mut changes));
        let mut rows = BTreeMap::<String, String>::new();
        for row in changes.changes.into_iter().filter(|row| !matches!(row.change, Change::Line(_))) {
            let new = or_fail(row.change.apply(rows.remove(&row.key).as_deref()));
            rows.extend(new.map(|new| (row.key, new.json)));
        }
        let read = |json: String| or_fail(serde_json::from_str(&json).map_err(|error| error.to_string()));
        rows.into_iter().map(|(key, json)| (key, read(json))).collect()
    }

    /// The integration events that the history gives.
    pub fn published<P: Publisher<Source = A>>(&self) -> Vec<P> {
        self.history.iter().flat_map(|(event, state)| P::publish(event, state)).collect()
    }

    /// What [`Aggregate::permit`] answers the caller now. [`allowed`](super::allowed) asks an app's other rules too.
    pub fn permits(&self, access: Access<A::Command>) -> Permit {
        self.state.permit(&self.caller, access)
    }

    /// The steps and timers with which a saga answers the last event.
    #[track_caller]
    pub fn saga<S: Saga<Source = A>>(&self) -> Planned {
        let mut steps = Steps::default();
        S::react(self.last_event(), &self.state, &mut steps);
        Planned::new(or_fail(steps.finish()), None)
    }

    /// The steps with which a saga answers the refusal of `step`, after the last event. It panics if
    /// the saga neither gives a step nor accepts the refusal.
    #[track_caller]
    pub fn saga_refused<S: Saga<Source = A>>(&self, step: &str, refusal: Refusal) -> Planned {
        self.answer::<S>(None, step, refusal)
    }

    /// Like [`Scenario::saga_refused`], for a step of this branch.
    #[track_caller]
    pub fn saga_refused_in<S: Saga<Source = A>>(&self, branch: &str, step: &str, refusal: Refusal) -> Planned {
        self.answer::<S>(Some(branch), step, refusal)
    }

    #[track_caller]
    fn answer<S: Saga<Source = A>>(&self, branch: Option<&str>, step: &str, refusal: Refusal) -> Planned {
        let mut steps = Steps::of_branch(branch);
        S::refused(step, &refusal, self.last_event(), &self.state, &mut steps);
        let unanswered = || format!("the saga {} has no answer to the refusal of {step:?}", S::NAME);
        Planned::new(or_fail(steps.finish_answer().and_then(|steps| steps.ok_or_else(unanswered))), branch)
    }

    /// Runs an effect on the last event, which it must want, and gives the steps that it answers with.
    pub async fn effect<E: Effect<Source = A>>(&self, effect: &E, settings: Settings) -> Result<Planned, EffectError> {
        let event = self.last_event();
        assert!(E::wants(&event.data), "the effect {} does not want {}", E::NAME, or_fail(text(&event.data)));
        let event = event.with_data(self.last_open.clone().unwrap_or_else(|| event.data.clone()));
        let key = format!("{}-{}", self.stream, event.version);
        let generation = u32::from(E::REPLAYABLE.is_some());
        effect
            .run(Call {
                event,
                state: self.state_open.clone(),
                key,
                generation,
                attempt: self.attempt,
                time: self.time,
                traceparent: None,
                tracestate: None,
                settings,
            })
            .await
            .map(|steps| Planned::new(or_fail(steps.finish_outside_a_saga()), None))
    }

    #[track_caller]
    fn last_event(&self) -> &Recorded<A::Event> {
        or_fail(self.history.last().map(|(event, _)| event).ok_or_else(|| "the scenario has no event yet".into()))
    }

    fn context(&self, wanted: &[Version]) -> Context<A> {
        let earlier = self.history.iter().map(|entry| &entry.0).filter(|event| wanted.contains(&event.version));
        Context {
            tenant: Tenant::default(),
            stream: self.stream.clone(),
            time: self.time,
            caller: self.caller.clone(),
            scheduled: None,
            earlier: earlier.cloned().collect(),
        }
    }

    #[track_caller]
    pub(super) fn append(&mut self, events: impl IntoIterator<Item = A::Event>) {
        for event in events {
            let mut stored = or_fail(self.codec.encode(&event).map_err(|cause| cause.to_string()));
            // `evolve` never sees a personal value in the store, so it must not here.
            let mut seal = |_: &str| Ok(r#"{"$sealed":""}"#.to_owned());
            stored.data = or_fail(crate::json::replace_markers(&stored.data, "$clear", &mut seal));
            let data = or_fail(self.codec.decode(&stored));
            let version = Version::new(self.history.len() as u64).next();
            let actor = self.caller.actor().into();
            let recorded = Recorded {
                tenant: Tenant::default(),
                stream: self.stream.clone(),
                version,
                time: self.time,
                actor,
                data,
                lineage: None,
            };
            self.state.evolve(&recorded);
            self.state_open.evolve(&recorded.with_data(event.clone()));
            self.last_open = Some(event);
            self.history.push((recorded, self.state.clone()));
        }
    }
}

/// A decided command, waiting for its check.
#[must_use = "check the outcome with `then` or `then_refused`"]
pub struct When<A: Aggregate> {
    scenario: Scenario<A>,
    asked: String,
    decision: Decision<A::Event>,
}

impl<A: Aggregate> When<A> {
    /// Checks that exactly these events result, and adds them to the history.
    #[track_caller]
    pub fn then(self, expected: impl IntoIterator<Item = A::Event>) -> Scenario<A> {
        let expected: Vec<A::Event> = expected.into_iter().collect();
        let value = |events: &Vec<A::Event>| or_fail(serde_json::to_value(events).map_err(|error| error.to_string()));
        if !self.decision.as_ref().is_ok_and(|events| value(events) == value(&expected)) {
            self.fail(&lines(expected.iter()));
        }
        self.scenario.and(expected)
    }

    /// Checks that the command is refused with this code.
    #[track_caller]
    pub fn then_refused(self, code: &str) -> Scenario<A> {
        if !self.decision.as_ref().is_err_and(|refusal| refusal.code == code) {
            self.fail(&format!("    refused with {code}"));
        }
        self.scenario
    }

    /// Checks that the command is refused with this code and [`Refusal::not_yet`], so that a step would be tried again.
    #[track_caller]
    pub fn then_not_yet(self, code: &str) -> Scenario<A> {
        if !self.decision.as_ref().is_err_and(|refusal| refusal.code == code && !refusal.patience().is_zero()) {
            self.fail(&format!("    not yet, with {code}"));
        }
        self.scenario
    }

    #[track_caller]
    fn fail(&self, expected: &str) -> ! {
        let given = self.scenario.story();
        let got = match &self.decision {
            Ok(events) => lines(events.iter()),
            Err(refusal) => format!("    refused with {refusal}"),
        };
        panic!("\ngiven\n{given}\nwhen\n    {}\nexpected\n{expected}\nbut got\n{got}\n", self.asked)
    }
}

pub(super) fn lines<'a, E: serde::Serialize + 'a>(events: impl Iterator<Item = &'a E>) -> String {
    let lines: Vec<String> = events.map(|event| format!("    {}", or_fail(text(event)))).collect();
    if lines.is_empty() { "    no events".into() } else { lines.join("\n") }
}
