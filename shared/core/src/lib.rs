//! The traits a Foldbook domain implements. Nothing here does I/O or knows about AWS.
//!
//! A domain is one or more [`Aggregate`]s, plus whatever follows their events: [`Projection`]s,
//! [`Publisher`]s, [`Saga`]s and [`Effect`]s. [`Inbox`] handlers bring outside messages in. One
//! [`App`] value registers them all, and [`testing`] checks them without a database. A rule that
//! spans streams is a [`JointDecision`].

#![warn(missing_docs)]

mod access;
mod aggregate;
mod app;
mod caller;
mod claim;
mod codec;
mod effect;
mod finite;
mod inbox;
mod join;
mod joint;
mod json;
mod listing;
mod past;
mod personal;
mod projection;
mod publisher;
mod reading;
mod request;
mod saga;
mod sample;
mod schedule;
mod settings;
mod steps;
mod stream;
mod tenant;
mod time;
mod upcast;

#[doc(hidden)]
pub mod erased;
pub mod testing;

pub use access::{Access, Ask, Permit};
pub use aggregate::{Aggregate, Context, Decision, Lineage, Needs, Recorded, Refusal, Totals};
pub use app::App;
pub use caller::Caller;
pub use claim::{Claim, Unique};
pub use effect::{Call, Effect, EffectError, Erasure, TryAgain};
pub use inbox::{Inbox, Message, S3Change};
pub use join::{Join, Parts};
pub use joint::{Halt, Joint, JointDecision};
pub use listing::{ListedBy, SortValue};
pub use past::PastEvent;
pub use personal::Personal;
pub use projection::{Projection, Rows};
pub use publisher::Publisher;
pub use saga::Saga;
pub use schedule::{Schedule, Scheduled};
pub use settings::{Secret, SettingError, Settings};
pub use steps::Steps;
pub use stream::{Invalid, StreamId, Version};
pub use tenant::Tenant;
pub use time::Timestamp;
pub use upcast::Upcaster;

/// Everything a domain file usually needs, the derives included.
pub mod prelude {
    pub use crate::{
        Access, Aggregate, App, Ask, Call, Caller, Claim, Context, Decision, Effect, EffectError, Erasure, Halt, Inbox,
        Join, Joint, JointDecision, ListedBy, Message, Needs, Parts, Permit, Personal, Projection, Publisher, Recorded,
        Refusal, Rows, Saga, Schedule, Settings, Steps, StreamId, Tenant, Timestamp, Totals, TryAgain, Unique,
        Upcaster, Version,
    };
    pub use schemars::JsonSchema;
    pub use serde::{Deserialize, Serialize};
}
