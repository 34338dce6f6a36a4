//! The feed: a log of pointers to events, with positions that have no gap.

mod batch;
mod entries;
mod reader;
mod repair;
mod subscription;
mod window;
mod writer;

pub(crate) use batch::{FeedBatch, FeedPlace};
pub(crate) use entries::FeedLog;
pub use reader::FeedPage;
pub(crate) use reader::FeedReader;
pub(crate) use repair::FeedRepair;
pub use subscription::Subscription;
pub(crate) use writer::{Entered, FeedWriter};
