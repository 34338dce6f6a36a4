//! What the command line does to a store. It is not part of the public API, and changes without notice.
//!
//! Each file gives [`Operator`] the methods for one topic. They answer with reports, which are
//! plain structs of this module: of the stored types, only the word in `InboxStatus` leaves the crate.

mod adopting;
mod archiving;
mod browse;
mod builds;
mod carried;
mod compare;
mod digest;
mod events;
mod export;
mod export_file;
mod findings;
mod format;
mod generations;
mod import;
mod import_keys;
mod inbox;
mod lag;
mod lines;
mod mending;
mod operator;
mod outbox;
mod parked;
mod probing;
mod refused;
mod removal;
mod rewrite;
mod signed;
mod status;
mod ties;
mod verify;

pub use crate::adoption::{Adopted, Adoption, Entries, Entry, Stage};
pub use crate::probe::{Attempt, Build, Outcome, ProbeAnswer, ProbeRequest, Run, Way};
pub use crate::{
    inbox::InboxStatus,
    maintenance::{Concern, ConcernKind},
    outbox::Resent,
};
pub use archiving::ArchiveRun;
pub use browse::{Found, StreamHead};
pub use builds::{JobOverview, Overview, Progress, Rebuild, ViewOverview};
pub use compare::{Difference, compare, record};
pub use events::{EventFilter, Followed};
pub use export::Exported;
pub use findings::{Problem, Verified};
pub use format::StoreFormat;
pub use generations::{Built, Removed};
pub use import::Imported;
pub use inbox::InboxMessage;
pub use lag::Behind;
pub use mending::{MendedFeed, Redone};
pub use operator::Operator;
pub use outbox::{Outgoing, Selection};
pub use parked::{ParkedAt, ParkedWork, Skipped};
pub use refused::RefusedStep;
pub use removal::RemovedTenant;
pub use rewrite::Rewritten;
pub use signed::Signed;
pub use status::{Completeness, DueTimer, InboxBacklog, Lag, Status, ViewState};

/// Where this crate was built from, for `foldbook new` to name.
pub const SOURCE: &str = env!("CARGO_MANIFEST_DIR");
