//! Aggregates behind trait objects.

use super::{
    Claimed, Codec, Command, CommandRoute, DecisionDef, REFUSED, SchemaOf, StoredEvent,
    command::StoredDecision,
    guarded,
    restating::{Restated, Restater},
    text,
    timers::{FormerTimer, reread_whole},
};
use crate::{
    Access, Aggregate, Caller, Context, Invalid, Permit, Recorded, Refusal, Scheduled, StreamId, Tenant, Timestamp,
    Totals, Version,
    codec::{self, Unencoded},
    reading::{self, Form, Misreading},
    request,
    stream::is_name,
};
use serde_json::Value;
use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

type RestoreState = fn(Arc<Codec>, &str) -> Result<Box<dyn Folded>, String>;
type ParseCommand = fn(&CommandRoute, &Value, &str) -> Result<Result<Command, String>, Invalid>;

/// A registered aggregate.
pub struct AggregateDef {
    pub name: &'static str,
    pub collection: &'static str,
    pub snapshot_every: u64,
    pub is_common: bool,
    /// Whether it sets `STATE_VERSION`, so that other builds' states count as its own.
    pub keeps_states: bool,
    /// Text that differs when the state's fields, `STATE_VERSION` or the events' versions do.
    pub shape: String,
    pub codec: Arc<Codec>,
    /// Of its public commands, and then of the decisions that have their home here.
    pub routes: Vec<CommandRoute>,
    pub command_schema: Value,
    decisions: Vec<DecisionDef>,
    pub state_schema: SchemaOf,
    pub event_schema: SchemaOf,
    state: RestoreState,
    initial: Box<dyn Folded>,
    parse: ParseCommand,
    restater: Restater,
    decode: fn(bool, &str) -> Result<Command, String>,
    pub(super) reread_internal: fn(&str) -> Result<String, String>,
    pub(crate) former_timers: Vec<FormerTimer>,
}

impl AggregateDef {
    pub(crate) fn of<A: Aggregate>() -> Result<Self, String> {
        if !is_name(A::NAME, '_') || !is_name(A::COLLECTION, '-') {
            return Err("NAME must be 1 to 40 of a-z 0-9 _, and COLLECTION 1 to 40 of a-z 0-9 -".into());
        }
        let codec = Arc::new(Codec::new::<A::Event>(A::upcasters())?);
        // Its values would be sealed under keys that only the default tenant has.
        if A::COMMON && codec.is_personal {
            return Err("a COMMON aggregate cannot hold personal data".into());
        }
        let (command_schema, routes) = codec::routes::<A::Command>()?;
        let mut shape = schemars::schema_for!(A).to_value();
        strip_prose(&mut shape);
        let upcast: Vec<_> = codec.current.iter().filter(|(_, version)| **version > 1).collect();
        Ok(Self {
            name: A::NAME,
            collection: A::COLLECTION,
            snapshot_every: A::SNAPSHOT_EVERY,
            is_common: A::COMMON,
            keeps_states: A::STATE_VERSION > 0,
            shape: text(&(A::STATE_VERSION, shape, upcast))?,
            initial: Box::new(TypedState { state: A::default(), codec: codec.clone() }),
            codec,
            routes,
            command_schema,
            decisions: Vec::new(),
            restater: Restater::of::<A>(),
            reread_internal: reread_whole::<A::Internal>,
            former_timers: Vec::new(),
            state_schema: |generator| generator.subschema_for::<A>(),
            event_schema: |generator| generator.subschema_for::<A::Event>(),
            state: |codec, json| {
                let state: A = serde_json::from_str(json).map_err(|error| error.to_string())?;
                Ok(Box::new(TypedState { state, codec }))
            },
            parse: |route, root, body| {
                request::parse_variant(&route.variant, body, &route.body, root).map(Command::public::<A>)
            },
            decode: |internal, json| {
                let unread = |error| format!("a stored command no longer reads: {error}");
                if internal {
                    Command::internal::<A>(serde_json::from_str(json).map_err(unread)?)
                } else {
                    Command::public::<A>(serde_json::from_str(json).map_err(unread)?)
                }
            },
        })
    }

    pub(crate) fn add_decision(&mut self, decision: DecisionDef) -> Result<(), String> {
        if self.routes.iter().any(|route| route.path == decision.name) || self.decision(decision.name).is_some() {
            return Err(format!("{} has two commands or decisions named {}", self.name, decision.name));
        }
        self.routes.extend((!decision.is_internal).then(|| decision.route()));
        self.decisions.push(decision);
        Ok(())
    }

    pub fn decision(&self, name: &str) -> Option<&DecisionDef> {
        self.decisions.iter().find(|decision| decision.name == name)
    }

    /// The schema into which the references of a route's body point.
    pub fn root_schema(&self, route: &CommandRoute) -> &Value {
        self.decision(&route.path).map_or(&self.command_schema, |decision| &decision.schema)
    }

    /// The state before the first event.
    pub fn initial(&self) -> Box<dyn Folded> {
        self.initial.duplicate()
    }

    /// A state from its JSON.
    pub fn restore(&self, json: &str) -> Result<Box<dyn Folded>, String> {
        (self.state)(self.codec.clone(), json)
    }

    /// A request body as a command. The outer error is the caller's fault, the inner the domain's.
    pub fn parse(&self, route: &CommandRoute, body: &str) -> Result<Result<Command, String>, Invalid> {
        match self.decision(&route.path) {
            Some(decision) => (decision.parse)(body, &decision.schema),
            None => (self.parse)(route, &self.command_schema, body),
        }
    }

    /// An event from elsewhere as a command would give it.
    pub fn restate(&self, event: &StoredEvent) -> Result<Restated, String> {
        self.restater.restate(&self.codec, event)
    }

    /// Whether a command may use `Needs::once`.
    pub fn may_have_needs(&self) -> bool {
        (self.restater.may_have_needs)()
    }

    /// The form of each current event type. A type's alias has none.
    pub fn event_forms(&self) -> &BTreeMap<String, Form> {
        self.restater.forms()
    }

    /// What this code would get wrong in the events of a type and schema version that had the form `older`.
    pub fn misreadings(&self, kind: &str, schema: u32, older: &Form) -> BTreeSet<Misreading> {
        reading::misreadings(&self.codec, kind, schema, older, self.event_forms())
    }

    /// The fields of a stored event whose values this code passes over. It fails if the event does not read.
    pub fn lost_fields(&self, event: &StoredEvent) -> Result<Vec<String>, String> {
        if event.kind == REFUSED { Ok(Vec::new()) } else { reading::lost_from_event(&self.codec, event) }
    }

    /// A command from the JSON that a step carries.
    pub fn decode(&self, internal: bool, json: &str) -> Result<Command, String> {
        let Ok(StoredDecision::Named(name, body)) = serde_json::from_str::<StoredDecision>(json) else {
            return (self.decode)(internal, json);
        };
        let decision = self.decision(&name).ok_or_else(|| format!("the decision {name} is not registered"))?;
        (decision.decode)(body.get())
    }
}

/// False for a state with a field that serde skips, or with a NaN.
pub(super) fn comes_back_equal<A: Aggregate>(state: &A, json: &str) -> bool {
    guarded(|| Ok(serde_json::from_str(json).is_ok_and(|read: A| read == *state))) == Ok(true)
}

/// Rewording a doc comment must not throw snapshots away.
fn strip_prose(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|key, value| !(matches!(key.as_str(), "description" | "title") && value.is_string()));
            fields.values_mut().for_each(strip_prose);
        }
        Value::Array(items) => items.iter_mut().for_each(strip_prose),
        _ => {}
    }
}

/// A stored event and its place.
#[derive(Clone, Copy)]
pub struct Occurrence<'a> {
    pub tenant: &'a Tenant,
    pub stream: &'a StreamId,
    pub version: Version,
    pub time: Timestamp,
    pub actor: &'a str,
    pub event: &'a StoredEvent,
}

impl Occurrence<'_> {
    pub fn recorded<E>(self, data: E) -> Recorded<E> {
        let Self { tenant, stream, version, time, actor, .. } = self;
        Recorded {
            tenant: tenant.clone(),
            stream: stream.clone(),
            version,
            time,
            actor: actor.into(),
            data,
            lineage: None,
        }
    }
}

/// Where and when a command is decided, and for whom.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub tenant: &'a Tenant,
    pub stream: &'a StreamId,
    pub time: Timestamp,
    pub caller: &'a Caller,
    pub scheduled: Option<&'a Scheduled>,
}

/// What an accepted command causes. Personal values in the events are not sealed yet.
pub struct Decided {
    pub events: Vec<StoredEvent>,
    pub claims: Vec<Claimed>,
}

/// Why a command causes nothing.
#[derive(Debug)]
pub enum Undecided {
    Refused(Refusal),
    /// An event cannot be stored, in words that any caller may read.
    Unstorable(String),
    /// The app's code failed, in words of its own.
    Failed(String),
}

/// What an aggregate's rule says of an adopted event.
pub enum Ruling {
    /// With what it adds to each total.
    Taken(Vec<(String, i64)>),
    Refused(Refusal),
    NoRule,
}

/// Some aggregate's state. After an error it may be half changed, and must be dropped.
pub trait Folded: Send + Sync {
    fn duplicate(&self) -> Box<dyn Folded>;
    fn state(&self) -> &dyn Any;
    fn json(&self) -> Result<String, String>;
    /// Its JSON, if that reads as an equal state.
    fn storable_json(&self) -> Option<String>;
    fn equals(&self, other: &dyn Folded) -> bool;
    /// Applies an event, and returns it as a `Recorded`; a recorded refusal gives nothing.
    fn evolve(&mut self, event: Occurrence<'_>) -> Result<Option<Box<dyn Any + Send + Sync>>, String>;
    fn permit(&self, caller: &Caller, access: Access<&Command>) -> Result<Permit, String>;
    fn may_forget(&self) -> Result<Result<(), Refusal>, String>;
    fn check_adopted(&self, event: Occurrence<'_>) -> Result<Ruling, String>;
    /// What an event takes and releases, if it comes next.
    fn claims(&self, event: &StoredEvent) -> Result<Vec<Claimed>, String>;
    fn decide(
        &self,
        command: &Command,
        occasion: Occasion<'_>,
        earlier: &[Occurrence<'_>],
    ) -> Result<Decided, Undecided>;
}

struct TypedState<A> {
    state: A,
    codec: Arc<Codec>,
}

impl<A: Aggregate> TypedState<A> {
    fn recorded(&self, at: Occurrence<'_>) -> Result<Option<Recorded<A::Event>>, String> {
        if at.event.kind == REFUSED {
            return Ok(None);
        }
        Ok(Some(at.recorded(self.codec.decode_in(at.stream, at.event)?)))
    }
}

impl<A: Aggregate> Folded for TypedState<A> {
    fn duplicate(&self) -> Box<dyn Folded> {
        Box::new(Self { state: self.state.clone(), codec: self.codec.clone() })
    }

    fn state(&self) -> &dyn Any {
        &self.state
    }

    fn json(&self) -> Result<String, String> {
        text(&self.state)
    }

    fn storable_json(&self) -> Option<String> {
        self.json().ok().filter(|json| comes_back_equal(&self.state, json))
    }

    fn equals(&self, other: &dyn Folded) -> bool {
        guarded(|| Ok(other.state().downcast_ref() == Some(&self.state))) == Ok(true)
    }

    fn evolve(&mut self, event: Occurrence<'_>) -> Result<Option<Box<dyn Any + Send + Sync>>, String> {
        guarded(|| {
            let Some(event) = self.recorded(event)? else { return Ok(None) };
            self.state.evolve(&event);
            Ok(Some(Box::new(event) as Box<dyn Any + Send + Sync>))
        })
    }

    fn permit(&self, caller: &Caller, access: Access<&Command>) -> Result<Permit, String> {
        if caller.is_system() {
            return Ok(Permit::Allow);
        }
        let access = access.try_map(Command::to_public::<A>)?;
        guarded(|| Ok(self.state.permit(caller, access)))
    }

    fn claims(&self, event: &StoredEvent) -> Result<Vec<Claimed>, String> {
        if event.kind == REFUSED {
            return Ok(Vec::new());
        }
        guarded(|| Ok(self.state.claims(&self.codec.decode(event)?).into_iter().map(|claim| claim.0).collect()))
    }

    fn check_adopted(&self, event: Occurrence<'_>) -> Result<Ruling, String> {
        guarded(|| {
            let Some(event) = self.recorded(event)? else { return Ok(Ruling::Taken(Vec::new())) };
            let mut totals = Totals::default();
            Ok(match self.state.check_adopted(&event, &mut totals) {
                Err(refusal) => Ruling::Refused(refusal),
                Ok(()) if totals.has_no_rule => Ruling::NoRule,
                Ok(()) => Ruling::Taken(totals.amounts),
            })
        })
    }

    fn may_forget(&self) -> Result<Result<(), Refusal>, String> {
        guarded(|| Ok(self.state.may_forget()))
    }

    fn decide(
        &self,
        command: &Command,
        Occasion { tenant, stream, time, caller, scheduled }: Occasion<'_>,
        earlier: &[Occurrence<'_>],
    ) -> Result<Decided, Undecided> {
        let decided = guarded(|| {
            let earlier = earlier.iter().filter_map(|event| self.recorded(*event).transpose());
            let earlier = earlier.collect::<Result<_, _>>()?;
            let context = Context {
                tenant: tenant.clone(),
                stream: stream.clone(),
                time,
                caller: caller.clone(),
                scheduled: scheduled.cloned(),
                earlier,
            };
            let events = match command.typed()?.decide(&self.state, &context) {
                Ok(events) => events,
                Err(refusal) => return Ok(Err(Undecided::Refused(refusal))),
            };
            let claims = events.iter().flat_map(|event| self.state.claims(event)).map(|claim| claim.0).collect();
            match events.iter().map(|event| self.codec.encode(event)).collect() {
                Ok(events) => Ok(Ok(Decided { events, claims })),
                Err(cause @ Unencoded::NotFinite { .. }) => Ok(Err(Undecided::Unstorable(cause.to_string()))),
                Err(Unencoded::Failed(cause)) => Err(cause),
            }
        });
        decided.map_err(Undecided::Failed)?
    }
}
