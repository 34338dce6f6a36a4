//! Event sourcing on AWS Lambda and DynamoDB.
//!
//! A domain is written against [`foldbook_core`] and registered in an [`App`](foldbook_core::App).
//! This crate runs it: [`lambda`] has the functions, [`http`] the API, and [`Store`] executes
//! commands and loads state for Rust callers.

#![warn(missing_docs)]

// Each module imports only from those above it; scripts/check_layers.py holds them to this order.
// docs/how-it-works.md says what each is for. The blank lines keep rustfmt from sorting them.

mod secrets;

mod error;

mod failure;

mod encoding;

mod lines;

mod aws;

mod log;

mod vault;

mod streams;

mod commands;

mod migrate;

mod tenants;

mod work;

mod progress;

mod handles;

mod views;

mod live;

mod feed;

mod event_files;

mod outbox;

mod reactions;

mod schedules;

mod tasks;

mod relay;

mod inbox;

mod erasure;

mod recovery;

mod deploys;

mod maintenance;

mod store;

#[doc(hidden)]
pub mod operate;

#[doc(hidden)]
pub mod audit;

#[doc(hidden)]
pub mod copy;

pub mod http;

pub mod lambda;

pub use aws::{Platform, Resources};
pub use commands::{Appended, Batch, Created, Executed, Moved, Request};
pub use error::Error;
pub use feed::{FeedPage, Subscription};
pub use inbox::Receipt;
#[doc(hidden)]
pub use secrets::blanked;
pub use store::{Loaded, Store};
pub use streams::{Event, Page};
pub use vault::Forgotten;
pub use views::{Count, Row, Select};

/// Makes a property test try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
