//! Keeping tenants out of an older store that has had none, until it is migrated.
//!
//! If the deploy that switches them on rolled back, older code would find streams that it cannot place, and would take
//! each tenant's callers for the default tenant's.

use super::registry::{RegistryJson, format_of};
use crate::{
    aws::{Aws, Records},
    failure::Result,
};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

pub(crate) struct FirstTenants {
    records: Records,
    /// It never goes back, so a process needs one read.
    are_allowed: AtomicBool,
}

impl FirstTenants {
    /// `aws` is of the whole stack.
    pub fn new(aws: &Arc<Aws>) -> Self {
        Self { records: Records::new(aws), are_allowed: AtomicBool::new(false) }
    }

    /// For a process that has seen in the registry that they are.
    pub fn allow(&self) {
        self.are_allowed.store(true, Relaxed);
    }

    pub async fn require_allowed(&self) -> Result<()> {
        if !self.are_allowed.load(Relaxed)
            && let Some(RegistryJson(registry)) = self.records.get(&RegistryJson::key()).await?
            && registry["has_tenants"] != true
        {
            format_of(&registry)?.require_newest()?;
        }
        self.are_allowed.store(true, Relaxed);
        Ok(())
    }
}
