//! What an operator's commands do to a running store. It is not part of the public API, and changes without notice.
//!
//! Each file has one struct, made by `of(&store)`, that holds only what its commands need. It consults no rule of the
//! app, and answers with plain reports. Unless its store is bound to a tenant, its lists cover all tenants, and a name
//! that it is given is the default tenant's.
//!
//! To add a command, write such a file here, or in `audit` if none of its subcommands writes. Its flags and output go into a file of
//! `foldbook-cli`'s `operate/`, which `command_line.rs` lists. `tasks.rs` is a short example in both places.

mod archiving;
mod builds;
mod deploys;
mod generations;
mod inbox;
mod losses;
mod outbox;
mod parked;
mod recovery;
mod refused;
mod signed;
mod tasks;
mod tenants;
mod timer_reports;
mod timers;
mod walk;

pub use crate::{
    deploys::{Comparison, parameter_refusals},
    erasure::REMOVAL_GRACE,
    inbox::InboxStatus,
    migrate::StoreFormat,
    outbox::Resent,
    progress::{Finding, FindingKind},
    reactions::TimerAction,
    recovery::Recovering,
    tenants::{ListedTenant, RestoreRun, Tables, TenantState},
};
pub use archiving::{ArchiveAdmin, ArchiveRun};
pub use builds::{BuildAdmin, JobOverview, Overview, Progress, Rebuild, ViewOverview};
pub use deploys::DeployAdmin;
pub use generations::{Built, GenerationAdmin, Redone, Removed};
pub use inbox::{InboxAdmin, InboxMessage};
pub use losses::{Loss, Losses};
pub use outbox::{OutboxAdmin, Outgoing, Selection};
pub(crate) use parked::work_in;
pub use parked::{ParkedAdmin, ParkedAt, ParkedWork, Skipped};
pub use recovery::RecoveryAdmin;
pub use refused::{RefusedAdmin, RefusedStep};
pub use signed::Signed;
pub use tasks::{TaskAdmin, TaskState};
pub use tenants::{RemovedTenant, Resumed, TenantAdmin};
pub use timer_reports::{ListedTimer, TimerLogEntry};
pub use timers::{TimerAdmin, TimerRequest};
pub(crate) use walk::{Visit, Walker};

/// Where this crate was built from, for `foldbook new` to name.
pub const SOURCE: &str = env!("CARGO_MANIFEST_DIR");
