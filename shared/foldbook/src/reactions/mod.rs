//! What the app does because of an event: sagas' steps and branches, effects' calls, and timers.

mod effects;
mod interventions;
mod plans;
mod reaction;
mod refusals;
mod repeats;
mod retracing;
mod sagas;
mod set_aside;
mod slots;
mod timer;
mod timers;

pub(crate) use effects::{CommitInHand, EffectCall, Effects, call_key, run_within};
pub use interventions::TimerAction;
pub(crate) use interventions::{Intervention, Interventions};
pub(crate) use plans::{refusal_in, run_plan};
pub(crate) use reaction::{Reaction, step_identity};
pub(crate) use refusals::{Refusals, StepRefusal};
pub(crate) use repeats::Repeats;
pub(crate) use retracing::RetracedStep;
pub(crate) use sagas::Sagas;
pub(crate) use timer::{BranchEvent, OwnerKind, SetBy, TimedCommand, Timer, TimerOwner};
pub(crate) use timers::{Timers, Unfired};
