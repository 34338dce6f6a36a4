//! Messages from other services. Each is recorded by its source and id, and then handled as steps,
//! so that it takes effect once however often it comes.

mod backlog;
mod bodies;
mod contents;
mod delivery;
mod envelope;
mod handling;
mod queue;
mod receipt;
mod received;
mod router;
mod s3_notification;
mod store;
mod waiting;

pub(crate) use backlog::InboxBacklog;
pub(crate) use bodies::Bodies;
pub(crate) use delivery::PROBE_TYPE;
pub(crate) use handling::MessageHandler;
pub use receipt::Receipt;
pub use received::InboxStatus;
pub(crate) use received::{BodyPart, MessageId, Received};
pub(crate) use router::InboxRouter;
pub(crate) use store::InboxStore;
pub(crate) use waiting::WaitingMessages;
