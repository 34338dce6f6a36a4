//! The feed: a log of pointers to events, with positions that have no gap.

mod batch;
mod cutting;
mod entries;
mod reader;
mod recent;
mod subscription;
mod tears;
mod window;
mod writer;

pub(crate) use batch::{FeedBatch, FeedPlace};
pub(crate) use cutting::{FeedCut, FeedCutter};
pub use reader::FeedPage;
pub(crate) use reader::FeedReader;
pub(crate) use recent::{FeedBackwards, PositionRun};
pub use subscription::Subscription;
pub(crate) use tears::FeedTears;
pub(crate) use writer::{Entered, FeedWriter};
