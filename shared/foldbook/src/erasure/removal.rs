//! Deleting all that a closed tenant has, a page at a time. Its entry says how far that has come, so the operator's
//! command and maintenance can each go on where the other has stopped.

use super::erased::erasures_of;
use crate::{
    aws::{Aws, KeyPage, KeyShape, all_of},
    event_files::event_files_of,
    failure::Result,
    handles::Handles,
    log::{objects_of, torn_commits_of},
    tasks::Tasks,
    tenants::{LEASE, Leases, Removal, Sweep, TenantEntry},
    vault::first_name,
};
use foldbook_core::{Tenant, Timestamp};
use futures::FutureExt;
use std::{sync::Arc, time::Duration};

/// How long a call to AWS that was sent under the last lease may still be on its way.
pub const REMOVAL_GRACE: Duration = Duration::from_secs(5 * 60);
const TABLES_BEFORE_EVENTS: usize = 3;

impl Removal {
    /// Whether only commits and archive objects are left. Maintenance's role may delete neither, so that no bug in it,
    /// and no record that a function has written, can take history away.
    pub fn needs_an_operator(&self) -> bool {
        self.sweep.tables_done >= TABLES_BEFORE_EVENTS
    }

    /// From when nothing can still be written for the tenant.
    pub fn is_quiet_from(&self, grace: Duration) -> Timestamp {
        self.at + LEASE + grace
    }
}

pub(crate) struct Remover {
    aws: Arc<Aws>,
    leases: Arc<Leases>,
    /// The default tenant's, which outlast the removed one's.
    tasks: Tasks,
}

impl Remover {
    pub fn new(handles: &Handles) -> Self {
        let handles = &handles.whole_stack();
        Self { aws: handles.aws.clone(), leases: handles.leases.clone(), tasks: Tasks::new(handles) }
    }

    /// Deletes one more page, and gives the removal as it then stands.
    pub async fn go_on(&self, tenant: &Tenant, removal: Removal) -> Result<Removal> {
        let further = self.delete_a_page(tenant, removal.clone()).await?;
        let save = |entry: &mut TenantEntry, _| {
            // Otherwise another process has gone on meanwhile.
            if entry.removal.as_ref() == Some(&removal) {
                entry.removal = Some(further.clone());
            }
            Ok(())
        };
        Ok(self.leases.change(tenant, save).await?.removal.unwrap_or(further))
    }

    /// The keys go first, since that makes every copy of a personal value unreadable. It ends with a pass over all
    /// tables and the bucket that finds nothing.
    async fn delete_a_page(&self, tenant: &Tenant, mut removal: Removal) -> Result<Removal> {
        let names = &self.aws.resources;
        let tables = [
            (&names.keys_table, KeyShape::Record),
            (&names.views_table, KeyShape::Row),
            (&names.state_table, KeyShape::Record),
            (&names.events_table, KeyShape::Commit),
        ];
        let sweep = &mut removal.sweep;
        if let Some(&(table, shape)) = tables.get(sweep.tables_done) {
            let page = self.aws.scan_keys(&self.aws.for_tenant(tenant), table, shape, sweep.after.as_ref()).await?;
            self.tell_the_app(tenant, &page, removal.at).await?;
            let deleted = self.aws.delete_keys(table, &page).await?;
            sweep.items += deleted;
            sweep.has_found_any |= deleted > 0;
            sweep.tables_done += usize::from(page.next.is_none());
            sweep.after = page.next;
        } else {
            self.aws.delete_objects_for_good(&erasures_of(tenant)).await?;
            self.aws.delete_objects_for_good(&torn_commits_of(tenant)).await?;
            let deleted = self.aws.delete_objects_for_good(&event_files_of(tenant)).await?
                + self.aws.delete_objects_for_good(&objects_of(tenant)).await?;
            removal.emptied = (!sweep.has_found_any && deleted == 0).then(|| self.aws.now());
            *sweep = Sweep { items: sweep.items, objects: sweep.objects + deleted, ..Sweep::default() };
        }
        sweep.moved = Some(self.aws.now());
        Ok(removal)
    }

    /// Also of the subjects that were forgotten before, since a notice that still waits is deleted with its tenant.
    async fn tell_the_app(&self, tenant: &Tenant, page: &KeyPage, at: Timestamp) -> Result<()> {
        let names = page.partitions().filter_map(|partition| partition.strip_prefix("subject#"));
        let subjects = names.flat_map(|name| Tenant::split(name).1.parse()).map(|subject| first_name(&subject));
        all_of(subjects.map(|subject| self.tasks.tell_of_removal(tenant, subject, at).boxed()).collect())
            .await
            .map(drop)
    }
}
