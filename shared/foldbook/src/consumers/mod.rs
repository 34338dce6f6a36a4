//! What each kind of consumer does with events. When, and with which events, is the relay's business.
//!
//! `consumer.rs` lists the kinds, and joins them to the files below it.

mod consumer;
mod effects;
mod feed;
mod lanes;
mod outbox;
mod refusals;
mod sagas;
mod slots;
mod stop;
mod timers;
mod views;

pub(crate) use consumer::{Consumer, Consumers, Task};
pub(crate) use effects::{Effects, run_within};
pub(crate) use feed::{Entered, FeedBatch, FeedLog, FeedPlace, FeedReader, FeedRepair, FeedWriter, Tails};
pub use feed::{FeedPage, Subscription};
pub(crate) use lanes::{Lane, QUICK, Summons, WorkQueue};
pub use outbox::Resent;
pub(crate) use outbox::{Message, Messages, Outbox, Past, PastMessage, Resend, Resender, Round, times_between};
pub(crate) use refusals::{Refusals, Unanswered};
pub(crate) use sagas::Sagas;
pub(crate) use slots::Slots;
pub(crate) use stop::Stop;
pub(crate) use timers::{Timer, Timers, Unfired};
pub(crate) use views::{Bound, Redo, RowSelection, RowsTable, Serving, ViewQuery, ViewReader, ViewWriter};
pub use views::{Count, Row, Select};
