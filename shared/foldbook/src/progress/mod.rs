//! How far each consumer has come, and which generations and jobs exist.
//!
//! All of it is pure but `registrar.rs` and `position_records.rs`, which read and write the two records.

mod code;
mod consumer_id;
mod generations;
mod position_records;
mod positions;
mod registrar;
mod registry;
mod signature;
mod stop;

pub(crate) use code::Code;
pub(crate) use consumer_id::{ConsumerId, GenerationId};
pub(crate) use generations::Generations;
pub(crate) use position_records::{ParkedStream, PositionRecords};
pub(crate) use positions::{InlineState, PARKED, Parked, Partly, Position, Positions, WaitState};
pub(crate) use registrar::{JobTerms, Registrar};
pub(crate) use registry::{Job, Registry, Scope};
pub(crate) use signature::Signature;
pub(crate) use stop::Stop;
