//! Which tenant a caller is of, how each tenant stands, and going from the whole stack to one tenant.
//!
//! What keeps tenants apart is `aws/handle.rs`.

mod directory;
mod entry;
mod finding;
mod heartbeat;
mod leases;
mod per_tenant;
mod removal;

pub(crate) use directory::is_of_the_directory;
pub(crate) use entry::{CopyRun, Intake, Pause, Removal, TenantEntry};
pub use entry::{ListedTenant, TenantState};
pub(crate) use finding::{TENANT_HEADER, check_names_a_tenant, tenant_of};
pub(crate) use heartbeat::Heartbeats;
pub(crate) use leases::{LEASE, Leases, removed};
pub(crate) use per_tenant::PerTenant;
pub use removal::REMOVAL_GRACE;
pub(crate) use removal::Remover;
