//! Looking at a store: its health, its history and its deployment. It is not part of the public API.
//!
//! Its structs are made as those of `operate` are. Only a probe writes, and nothing of the app's. `verify` also
//! closes a store that it finds to have gone back in time.

mod activity;
mod browse;
mod digest;
mod events;
mod findings;
mod lag;
mod masking;
mod probe;
mod probing;
mod status;
mod story;
mod upcoming;
mod verify;

pub use crate::{
    event_files::{BucketPrefix, Destination, EventFiles, FilesWritten},
    work::Concern,
};
pub use activity::{Activity, RecentEvents};
pub use browse::{Browser, Found, StreamHead};
pub use digest::DigestCheck;
pub use events::{EventFilter, EventLister, Followed};
pub use findings::{Problem, Verified};
pub use lag::Behind;
pub(crate) use lag::LagSurvey;
pub use masking::PersonalValues;
pub use probe::{Attempt, Build, Outcome, ProbeAnswer, ProbeRequest, Run, Way};
pub(crate) use probe::{ProbeArrivals, Prober, Signal};
pub use probing::Probes;
pub use status::{Completeness, DueTimer, Health, InboxCounts, Lag, Status, ViewState};
pub use story::{Story, StoryKind, StoryLine, Storyteller};
pub use upcoming::Upcoming;
pub use verify::Verifier;
