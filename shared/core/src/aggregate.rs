//! The state of one stream, and the two pure functions that move it.

use crate::{Access, Caller, Claim, Permit, Scheduled, StreamId, Tenant, Timestamp, Upcaster, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::time::Duration;

/// What [`Aggregate::decide`] answers: the events to append, or why not.
pub type Decision<E> = Result<Vec<E>, Refusal>;

/// The state of one stream. `Default` is the state before its first event.
///
/// Commands and events are plain serde enums in serde's default (externally tagged) form. The
/// command `ReverseDeposit` is served at `POST /{COLLECTION}/{id}/reverse-deposit`. The state is
/// stored in a snapshot only if it comes back equal from serde. If it does not, each load folds all events.
///
/// ```
/// use foldbook_core::prelude::*;
///
/// #[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
/// struct Door { locked: bool }
/// #[derive(Clone, Serialize, Deserialize, JsonSchema)]
/// enum Command { Lock }
/// #[derive(Clone, Serialize, Deserialize, JsonSchema)]
/// enum Event { Locked }
///
/// impl Aggregate for Door {
///     const NAME: &str = "door";
///     const COLLECTION: &str = "doors";
///     type Command = Command;
///     type Internal = ();
///     type Event = Event;
///
///     fn decide(&self, _: Command, _: &Context<Self>) -> Decision<Event> {
///         if self.locked { Err(Refusal::new("locked", "it is locked already")) } else { Ok(vec![Event::Locked]) }
///     }
///
///     fn evolve(&mut self, _: &Recorded<Event>) {
///         self.locked = true;
///     }
/// }
///
/// let app = App::new("house").aggregate::<Door>();
/// ```
pub trait Aggregate:
    Default + Clone + PartialEq + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static
{
    /// The start of its streams' names, from `a-z 0-9 _`: `account`.
    const NAME: &'static str;
    /// The first segment of its routes, from `a-z 0-9 -`: `accounts`.
    const COLLECTION: &'static str;
    /// How many events lie between snapshots. Zero turns them off.
    const SNAPSHOT_EVERY: u64 = 100;
    /// By default a stored state is used only by the build that folded it, so each deploy folds long streams again.
    /// From 1, this keeps states across builds, until it is raised or the state's fields change. A deploy is then
    /// refused if a sample of the stored states differs from what its `evolve` gives.
    const STATE_VERSION: u32 = 0;
    /// Whether all tenants read the same streams, as of a price list. Only the default tenant writes them.
    const COMMON: bool = false;

    /// What callers may ask for; `()` if they reach it only through a [`JointDecision`](crate::JointDecision).
    type Command: Clone + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static;
    /// What only the app's own code may ask for; `()` if nothing. No built-in route reaches these.
    type Internal: Serialize + DeserializeOwned + Send + Sync + 'static;
    /// What can happen.
    type Event: Clone + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static;

    /// Decides what a command causes. It may run more than once for one request.
    fn decide(&self, command: Self::Command, context: &Context<Self>) -> Decision<Self::Event>;

    /// Applies an event. It cannot refuse: the event has happened.
    fn evolve(&mut self, event: &Recorded<Self::Event>);

    /// Decides what an internal command causes.
    fn decide_internal(&self, _command: Self::Internal, _context: &Context<Self>) -> Decision<Self::Event> {
        Err(Refusal::new("no-internal-commands", format!("{} does not implement decide_internal", Self::NAME)))
    }

    /// Says who may do what. [`App::allow_stream`](crate::App::allow_stream) adds rules that also see the
    /// stream's name. With neither, nobody but a local run and the app itself may do anything.
    fn permit(&self, _caller: &Caller, _access: Access<Self::Command>) -> Permit {
        Permit::Deny
    }

    /// Names what a command needs from the history, so that the state need not keep it.
    fn needs(_command: &Self::Command) -> Needs {
        Needs::unstated()
    }

    /// Like [`Aggregate::needs`], for an internal command.
    fn needs_internal(_command: &Self::Internal) -> Needs {
        Needs::unstated()
    }

    /// The unique values that a new event takes or releases, atomically with its commit. `self` is
    /// the state that decided on it.
    fn claims(&self, _event: &Self::Event) -> Vec<Claim> {
        Vec::new()
    }

    /// The [`Needs::once`] keys that the command behind an event has used. It is asked only of adopted and
    /// rewritten events, which have no command. `adopt` refuses an aggregate that has [`Aggregate::needs`] and lacks this.
    fn once_keys_of(_event: &Self::Event) -> Vec<String> {
        vec![UNSTATED_KEYS.into()]
    }

    /// Whether an adopted or rewritten event makes sense after this state. No `decide` has seen it, and it is
    /// stored permanently, so `adopt` refuses an aggregate that lacks this rule.
    fn check_adopted(&self, _event: &Recorded<Self::Event>, totals: &mut Totals) -> Result<(), Refusal> {
        totals.has_no_rule = true;
        Ok(())
    }

    /// Refuses to forget this stream's personal data, as under a legal hold.
    fn may_forget(&self) -> Result<(), Refusal> {
        Ok(())
    }

    /// The steps that turn older stored events into today's, and the fields that are dropped on purpose.
    fn upcasters() -> Vec<Upcaster> {
        Vec::new()
    }
}

/// What [`Aggregate::once_keys_of`] gives unless it is implemented.
pub(crate) const UNSTATED_KEYS: &str = "\0unstated";

/// Sums over all streams of an adoption, for what one stream cannot check alone. Each must come to zero.
#[derive(Debug, Default)]
pub struct Totals {
    pub(crate) amounts: Vec<(String, i64)>,
    pub(crate) has_no_rule: bool,
}

impl Totals {
    /// Adds to the sum with this name, such as `the legs of posting 7`. An error shows the name.
    pub fn add(&mut self, name: impl Into<String>, amount: i64) {
        self.amounts.push((name.into(), amount));
    }
}

/// An event, with where and when it happened.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Recorded<E> {
    /// Whose it is.
    pub tenant: Tenant,
    /// Its stream.
    pub stream: StreamId,
    /// Its place in the stream.
    pub version: Version,
    /// When it was committed. This never goes back within a stream.
    pub time: Timestamp,
    /// Who caused it: `jwt:SUBJECT`, `iam:ARN` or `system:NAME`, as [`Caller::actor`] gives it.
    pub actor: String,
    /// The event.
    pub data: E,
    /// What ties it to other events. Only `Store::history` gives it, so that no state or row can depend on it.
    pub lineage: Option<Lineage>,
}

/// The ids that tie an event to its cause and to its effects.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lineage {
    /// The id of its commit. What it has caused has this as its `causation_id`.
    pub commit_id: String,
    /// Shared by everything that followed from one request.
    pub correlation_id: String,
    /// The id of the commit or the message that caused it; none for a caller's own command.
    pub causation_id: Option<String>,
}

impl Lineage {
    #[doc(hidden)]
    pub fn new(commit_id: String, correlation_id: String, causation_id: Option<String>) -> Self {
        Self { commit_id, correlation_id, causation_id }
    }
}

impl<E> Recorded<E> {
    /// The same event with its data in another form.
    pub(crate) fn with_data<D>(&self, data: D) -> Recorded<D> {
        Recorded {
            tenant: self.tenant.clone(),
            stream: self.stream.clone(),
            version: self.version,
            time: self.time,
            actor: self.actor.clone(),
            data,
            lineage: self.lineage.clone(),
        }
    }
}

/// What a decision may depend on besides the state.
#[non_exhaustive]
pub struct Context<A: Aggregate> {
    /// Whose stream it is.
    pub tenant: Tenant,
    /// The stream being decided on.
    pub stream: StreamId,
    /// The time that the new events will carry.
    pub time: Timestamp,
    /// Who asks.
    pub caller: Caller,
    /// The occurrence that the command is for, if a schedule has sent it.
    pub scheduled: Option<Scheduled>,
    pub(crate) earlier: Vec<Recorded<A::Event>>,
}

impl<A: Aggregate> Context<A> {
    /// An earlier event named in the command's [`Needs`], if the stream has one at that version.
    pub fn event(&self, version: Version) -> Option<&Recorded<A::Event>> {
        self.earlier.iter().find(|event| event.version == version)
    }
}

/// Earlier events and once-only keys that a command depends on: at most 16 of each.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub(crate) events: Vec<Version>,
    pub(crate) once: Vec<(String, Refusal)>,
    /// Whether it is of an aggregate that does not implement the method.
    pub(crate) is_unstated: bool,
}

impl Needs {
    fn unstated() -> Self {
        Self { is_unstated: true, ..Self::default() }
    }

    /// Loads the event at `version` into the [`Context`].
    pub fn event(mut self, version: Version) -> Self {
        self.events.push(version);
        self
    }

    /// Claims `key` (up to 200 bytes) in this stream if the command appends events. If an earlier
    /// command has claimed it, this one is refused with `otherwise`.
    pub fn once(mut self, key: impl Into<String>, otherwise: Refusal) -> Self {
        self.once.push((key.into(), otherwise));
        self
    }
}

/// The domain's "no". Over HTTP it is a 422.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{code}: {detail}")]
#[non_exhaustive]
pub struct Refusal {
    /// A stable name that programs match on: `insufficient-funds`.
    pub code: String,
    /// The cause, for people.
    pub detail: String,
    #[serde(skip)]
    patience: Duration,
}

impl Refusal {
    /// A refusal with a stable code and a sentence that names the cause.
    pub fn new(code: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { code: code.into(), detail: detail.into(), patience: Duration::ZERO }
    }

    /// Makes it "not yet", for a step or message that has come before its stream is ready. That is tried again for
    /// this long, up to 30 days, and only then refused. A caller, who can try again, gets the refusal at once.
    #[must_use]
    pub fn not_yet(self, patience: Duration) -> Self {
        Self { patience: patience.min(Duration::from_secs(30 * 24 * 60 * 60)), ..self }
    }

    /// How long a step or message is tried again. Zero unless it is [`Refusal::not_yet`].
    pub fn patience(&self) -> Duration {
        self.patience
    }
}
