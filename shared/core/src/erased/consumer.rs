//! Publishers, sagas, effects and inbox handlers behind function pointers.
//!
//! Each takes an event as a `Recorded` of its source's event type, and that source's state.

use super::{SchemaOf, StepPlan, StepsLeft, aggregate::comes_back_equal, cast, guarded, step_in, text};
use crate::{
    Aggregate, Call, Effect, EffectError, Erasure, Inbox, Message, Publisher, Recorded, Refusal, Saga, Settings, Steps,
    Timestamp, TryAgain,
};
use serde_json::Value;
use std::{any::Any, pin::Pin, sync::Arc, time::Duration};

const UNOPENABLE: &str =
    "the state does not come back equal from serde, so its personal values cannot be opened: skip no field of it";

/// How many refusals in a row a saga may answer with further steps. The next is kept for an operator.
const MAX_COMPENSATIONS: usize = 100;

type RecordedOf<A> = Recorded<<A as Aggregate>::Event>;
type Follow<T> = fn(&dyn Any, &dyn Any) -> Result<T, String>;

pub struct PublisherDef {
    pub kind: &'static str,
    /// The type that the store knows it by, which is the first that it had.
    pub stored_name: &'static str,
    pub source: &'static str,
    pub since: Option<Timestamp>,
    pub schema: SchemaOf,
    pub publish: Follow<Vec<String>>,
}

impl PublisherDef {
    pub(crate) fn of<P: Publisher>() -> Result<Self, String> {
        Ok(Self {
            kind: P::TYPE,
            stored_name: P::FORMERLY.unwrap_or(P::TYPE),
            source: P::Source::NAME,
            since: since(P::SINCE)?,
            schema: |generator| generator.subschema_for::<P>(),
            publish: |event, state| guarded(|| P::publish(cast(event)?, cast(state)?).iter().map(text).collect()),
        })
    }
}

fn since(declared: Option<&str>) -> Result<Option<Timestamp>, String> {
    declared.map(str::parse).transpose().map_err(|error| format!("SINCE: {error}"))
}

/// It is given the refused step's branch and whole name. It gives none if the saga has no answer to the refusal.
type Compensate = fn(Option<&str>, &str, &Refusal, &dyn Any, &dyn Any) -> Result<Option<StepPlan>, String>;

pub struct SagaDef {
    pub name: &'static str,
    /// The name in its positions and keys, which is the first that it had.
    pub stored_name: &'static str,
    pub source: &'static str,
    pub since: Option<Timestamp>,
    pub react: Follow<StepPlan>,
    pub refused: Compensate,
}

impl SagaDef {
    pub(crate) fn of<S: Saga>() -> Result<Self, String> {
        Ok(Self {
            name: S::NAME,
            stored_name: S::FORMERLY.unwrap_or(S::NAME),
            source: S::Source::NAME,
            since: since(S::SINCE)?,
            react: |event, state| {
                guarded(|| {
                    let mut steps = Steps::default();
                    S::react(cast(event)?, cast(state)?, &mut steps);
                    steps.finish()
                })
            },
            refused: |branch, step, refusal, event, state| {
                guarded(|| {
                    let mut steps = Steps::of_branch(branch);
                    let step = step.strip_prefix(&step_in(branch, "")).unwrap_or(step);
                    S::refused(step, refusal, cast(event)?, cast(state)?, &mut steps);
                    steps.finish_answer()
                })
            },
        })
    }

    /// The steps that take the place of those that are left. None if the saga has no answer, or has given too many.
    pub fn after_refusal(
        &self,
        left: &StepsLeft,
        step: &str,
        refusal: &Refusal,
        event: &dyn Any,
        state: &dyn Any,
    ) -> Result<Option<StepsLeft>, String> {
        if left.refused.len() >= MAX_COMPENSATIONS {
            return Ok(None);
        }
        let answer = (self.refused)(left.branch.as_deref(), step, refusal, event, state)?;
        let refused = left.refused.iter().cloned().chain([(step.into(), refusal.clone())]).collect();
        Ok(answer.map(|plan| StepsLeft { branch: left.branch.clone(), refused, plan }))
    }
}

/// An effect's call, with the event's data and the state as JSON so that the store can open them.
pub struct EffectInput {
    pub event: Recorded<String>,
    pub state: String,
    /// The state itself, if it would not come back equal from its JSON.
    unstorable_state: Option<Box<dyn Any + Send + Sync>>,
    pub key: String,
    pub generation: u32,
    pub attempt: u32,
    pub time: Timestamp,
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
}

impl EffectInput {
    pub(crate) fn into_call<A: Aggregate>(self, settings: Settings) -> Result<Call<A>, String> {
        let Self { event, state, unstorable_state, key, generation, attempt, time, traceparent, tracestate } = self;
        // Serde's message could quote a personal value, and this one is stored.
        let unread = |_| "the event or state does not read once it is opened".to_owned();
        let event = event.with_data(serde_json::from_str(&event.data).map_err(unread)?);
        let state = match unstorable_state {
            Some(typed) => cast::<A>(&*typed)?.clone(),
            None => serde_json::from_str(&state).map_err(unread)?,
        };
        Ok(Call { event, state, key, generation, attempt, time, traceparent, tracestate, settings })
    }
}

/// Why an effect's call gave no steps.
pub enum CallFailure {
    Failed(String),
    TryAgain(TryAgain),
    /// It was not made, or has succeeded with steps that are not valid.
    Mistake(String),
}

impl From<String> for CallFailure {
    fn from(cause: String) -> Self {
        Self::Mistake(cause)
    }
}

impl From<EffectError> for CallFailure {
    fn from(error: EffectError) -> Self {
        error.downcast().map_or_else(|other| Self::Failed(other.to_string()), |asked| Self::TryAgain(*asked))
    }
}

type Running = Pin<Box<dyn Future<Output = Result<StepPlan, CallFailure>> + Send>>;
type Prepare = fn(&dyn Any, &dyn Any) -> Result<Option<EffectInput>, String>;

pub struct EffectDef {
    pub name: &'static str,
    /// The name in its positions and keys, which is the first that it had.
    pub stored_name: &'static str,
    pub source: &'static str,
    pub since: Option<Timestamp>,
    pub timeout: Duration,
    pub replayable: Option<u32>,
    pub max_concurrency: Option<u32>,
    /// The call that an event needs, if any, with its key, generation, attempt, time and trace still to be set.
    pub prepare: Prepare,
    pub run: Box<dyn Fn(EffectInput, Settings) -> Running + Send + Sync>,
}

impl EffectDef {
    pub(crate) fn of<E: Effect>(effect: E) -> Result<Self, String> {
        if E::TIMEOUT > Duration::from_secs(30) {
            return Err("TIMEOUT is over the limit of 30 seconds".into());
        }
        if E::MAX_CONCURRENCY.is_some_and(|most| !(1..=100).contains(&most)) {
            return Err("MAX_CONCURRENCY must be from 1 to 100".into());
        }
        if E::REPLAYABLE.is_some() && E::FORMERLY.is_some() {
            return Err("a REPLAYABLE effect is built again under its new name, so it takes no FORMERLY".into());
        }
        let effect = Arc::new(effect);
        Ok(Self {
            name: E::NAME,
            stored_name: E::FORMERLY.unwrap_or(E::NAME),
            source: E::Source::NAME,
            since: since(E::SINCE)?,
            timeout: E::TIMEOUT,
            replayable: E::REPLAYABLE,
            max_concurrency: E::MAX_CONCURRENCY,
            prepare: |event, state| {
                guarded(|| {
                    let event = cast::<RecordedOf<E::Source>>(event)?;
                    if !E::wants(&event.data) {
                        return Ok(None);
                    }
                    let event = event.with_data(text(&event.data)?);
                    let typed = cast::<E::Source>(state)?;
                    let state = text(typed)?;
                    let is_storable = comes_back_equal(typed, &state);
                    if !is_storable && state.contains("{\"$sealed\":") {
                        return Err(UNOPENABLE.into());
                    }
                    Ok(Some(EffectInput {
                        event,
                        state,
                        unstorable_state: (!is_storable).then(|| Box::new(typed.clone()) as _),
                        key: String::new(),
                        generation: 0,
                        attempt: 1,
                        time: Timestamp::default(),
                        traceparent: None,
                        tracestate: None,
                    }))
                })
            },
            run: Box::new(move |input, settings| {
                let effect = effect.clone();
                Box::pin(async move { Ok(effect.run(input.into_call(settings)?).await?.finish_outside_a_saga()?) })
            }),
        })
    }
}

pub type ErasureHandler =
    Box<dyn Fn(Erasure) -> Pin<Box<dyn Future<Output = Result<(), EffectError>> + Send>> + Send + Sync>;

type Handle = fn(&Message, &str) -> Result<Result<StepPlan, Refusal>, String>;

pub struct InboxDef {
    pub kind: &'static str,
    /// Of its data.
    pub schema: fn() -> Value,
    /// Fails if some data does not read as its type.
    pub check: fn(&str) -> Result<(), String>,
    /// Whether its data has a personal field.
    pub personal: fn() -> bool,
    /// Its data with null for whatever may be personal.
    pub without_personal: fn(&str) -> Option<String>,
    pub handle: Handle,
    /// The name of a message of plain JSON, if it is of this kind.
    pub identify: fn(&str) -> Result<Option<Message>, String>,
    /// The tenant that its data names, if that reads.
    pub tenant: fn(&str) -> Result<Option<String>, String>,
}

impl InboxDef {
    pub(crate) fn of<I: Inbox>() -> Self {
        Self {
            kind: I::TYPE,
            schema: || schemars::schema_for!(I).to_value(),
            check: |json| message_data::<I>(json).map(drop),
            personal: || schemars::schema_for!(I).to_value().to_string().contains("\"x-personal\""),
            without_personal: |json| crate::request::without_personal(json, schemars::schema_for!(I).as_value()).ok(),
            identify: |json| guarded(|| Ok(message_data::<I>(json).ok().and_then(|data| data.identify()))),
            tenant: |json| guarded(|| Ok(message_data::<I>(json).ok().and_then(|data| data.tenant()))),
            handle: |message, data| {
                guarded(|| {
                    let data = message_data::<I>(data)?;
                    let mut steps = Steps::default();
                    match data.handle(message, &mut steps) {
                        Ok(()) => steps.finish_for_a_message().map(Ok),
                        Err(refusal) => Ok(Err(refusal)),
                    }
                })
            },
        }
    }
}

pub fn message_data<I: Inbox>(json: &str) -> Result<I, String> {
    crate::request::parse_message(json, schemars::schema_for!(I).as_value())
        .map_err(|error| format!("the data does not read as {}: {error}", I::TYPE))
}
