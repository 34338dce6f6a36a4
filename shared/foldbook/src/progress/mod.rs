//! How far each consumer has come, which generations and jobs exist, and which code the store knows.
//!
//! All of it is pure but `registrar.rs` and `position_records.rs`, which read and write the records.

mod code;
mod consumer_id;
mod differences;
mod event_type;
mod finding;
mod followers;
mod generations;
mod manifest;
mod parked;
mod position;
mod position_records;
mod positions;
mod registrar;
mod registry;
mod sent;
mod signature;
mod standing;
mod stepped;
mod stop;

pub(crate) use code::{Code, unannounced_start};
pub(crate) use consumer_id::{ConsumerId, GenerationId};
pub(crate) use differences::{misread_field, missing_aggregate_named, refusals, renamed_followers};
pub(crate) use event_type::EventType;
pub(crate) use finding::StoppedPart;
pub use finding::{Finding, FindingKind};
pub(crate) use followers::{FollowerId, Starts};
pub(crate) use generations::{Generations, Live, ViewCode};
pub(crate) use manifest::{Deploy, Manifest};
pub(crate) use parked::{Parked, Partly, WaitState};
pub(crate) use position::Position;
pub(crate) use position_records::{ParkedStream, PositionRecords};
pub(crate) use positions::{InlineState, PARKED, Positions, ViewDigest};
pub(crate) use registrar::{JobTerms, Registrar};
pub(crate) use registry::{Job, KeysPass, KnownSchedule, Registry, Scope, WatchedSpan};
pub(crate) use sent::{EarlierTries, SentStep};
pub(crate) use signature::Signature;
pub(crate) use stepped::Stepped;
pub(crate) use stop::Stop;
