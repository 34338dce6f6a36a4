//! A registered domain with its types erased, as the `foldbook` crates run it.
//!
//! This is not part of the public API, and changes without notice.

mod aggregate;
pub(crate) mod command;
pub(crate) mod consumer;
mod decision;
mod handover;
pub mod limits;
mod panics;
mod past;
mod restating;
mod rules;
mod schedule;
mod steps;
mod timers;
mod view;

pub use crate::caller::{is_hashed, pseudonymous};
pub use crate::claim::{Claimed, Take, Taken, UniqueChange};
pub use crate::codec::{Codec, CommandRoute, NO_CHANGE, REFUSED, StoredEvent, UNCHANGED, body_schema};
pub use crate::json::{Fields, Node, canonical, replace_markers, text};
pub use crate::listing::{ListingPlace, SortKey, SortKind};
pub use crate::personal::{MARKERS, UNENCRYPTED};
pub use crate::reading::{Form, Misreading};
pub use crate::request::{body_text, parse};
pub use crate::settings::{Loading, SettingSource};
pub use crate::stream::{is_name, quoted};
pub use crate::time::{is_between_millis, time_bound, time_from};
pub use aggregate::{AggregateDef, Decided, Folded, Occasion, Occurrence, Ruling, Undecided};
pub use command::{Addressed, Command};
pub use consumer::{
    CallFailure, EffectDef, EffectInput, ErasureHandler, InboxDef, PublisherDef, SagaDef, message_data,
};
pub use decision::{DecisionDef, KnownStreams, Plan, Planner};
pub use handover::{TakeOrRelease, holder_after};
pub use panics::{guarded, panic_text};
pub(crate) use panics::{panic_message, quietly, take_panic_place};
pub use past::{RawEvent, Transformation};
pub use restating::Restated;
pub use rules::{Guarded, Rules};
pub use schedule::{EachRow, ScheduleDef, Sends};
pub use steps::{Action, Branch, NamedStep, Order, StepPlan, StepsLeft, TimerTime, step_in};
pub(crate) use timers::FormerTimer;
pub use timers::UnreadTimer;
pub use view::{Change, EncodedRow, JoinDef, ListingDef, LookupDef, Merge, PartsDef, RowChange, SharesDef, ViewDef};

use crate::{App, Caller, StreamId};
use std::{any::Any, borrow::Cow};

/// Where this crate was built from, for `foldbook new` to name.
pub const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

/// Makes a type's JSON Schema.
pub type SchemaOf = fn(&mut schemars::SchemaGenerator) -> schemars::Schema;

/// Gives the name of a token holder's tenant.
pub type TenantOf = Box<dyn Fn(&Caller) -> Option<String> + Send + Sync>;

/// Everything an [`App`] registers.
pub struct Domain {
    pub name: &'static str,
    /// The fingerprint of the app's sources, if its build has given one.
    pub sources: Option<&'static str>,
    pub aggregates: Vec<AggregateDef>,
    pub views: Vec<ViewDef>,
    pub publishers: Vec<PublisherDef>,
    pub sagas: Vec<SagaDef>,
    pub effects: Vec<EffectDef>,
    pub inboxes: Vec<InboxDef>,
    pub schedules: Vec<ScheduleDef>,
    pub(crate) ignored_messages: Vec<&'static str>,
    pub erasure_handlers: Vec<ErasureHandler>,
    pub transformations: Vec<Transformation>,
    pub rules: Rules,
    pub tenant_of: Option<TenantOf>,
    pub has_email_actors: bool,
    /// What the `foldbook` crate registers with an app, in types that this one does not know: its routes.
    pub(crate) extensions: Vec<Box<dyn Any + Send + Sync>>,
}

impl Domain {
    /// The app's registrations, or what is wrong with them.
    pub fn of(app: App) -> Result<Self, String> {
        app.finish()
    }

    pub fn extension<T: Any>(&self) -> Option<&T> {
        self.extensions.iter().find_map(|extension| extension.downcast_ref())
    }

    /// Whether the app has said that it wants no message of this type.
    pub fn ignores(&self, kind: &str) -> bool {
        self.ignored_messages.contains(&kind)
    }

    /// The caller as this app's rules and commits have it.
    pub fn caller<'a>(&self, caller: &'a Caller) -> Cow<'a, Caller> {
        if self.has_email_actors { Cow::Owned(caller.with_its_email()) } else { Cow::Borrowed(caller) }
    }

    /// An actor from elsewhere, as its caller would have it here.
    pub fn stored_actor(&self, actor: &str) -> String {
        if self.has_email_actors || is_hashed(actor) { actor.into() } else { pseudonymous(actor) }
    }

    pub fn is_common(&self, aggregate: &str) -> bool {
        self.aggregate(aggregate).is_some_and(|aggregate| aggregate.is_common)
    }

    /// The saga that follows this stream, by the name that the store knows it by.
    pub fn saga(&self, stored_name: &str, stream: &StreamId) -> Option<&SagaDef> {
        self.sagas.iter().find(|saga| saga.stored_name == stored_name && saga.source == stream.aggregate())
    }

    pub fn schedule(&self, name: &str) -> Option<&ScheduleDef> {
        self.schedules.iter().find(|schedule| schedule.name == name)
    }

    /// The aggregate with this name.
    pub fn aggregate(&self, name: &str) -> Option<&AggregateDef> {
        self.aggregates.iter().find(|aggregate| aggregate.name == name)
    }
}

pub(crate) fn cast<T: 'static>(value: &dyn Any) -> Result<&T, String> {
    value.downcast_ref().ok_or_else(|| format!("{} is not the type that was registered", std::any::type_name::<T>()))
}
