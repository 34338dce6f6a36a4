//! Integration events: CloudEvents on an SNS FIFO topic, grouped by stream.

mod messages;
mod past;
mod resend;
mod sending;

pub(crate) use messages::{Messages, OutgoingMessage};
pub(crate) use past::{OutboxHistory, PastMessage};
pub use resend::Resent;
pub(crate) use resend::{Resend, ResendRound, Resender, times_between};
pub(crate) use sending::Outbox;
