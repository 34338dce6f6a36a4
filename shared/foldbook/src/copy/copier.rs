//! One end of a copy. Export, import, adopt and rewrite each add their methods in a file of their own.

use super::pending::PendingWork;
use crate::{handles::Handles, operate::Walker, store::Store};

/// A copy carries every kind of record, so this holds all of its tenant's handles.
#[derive(Clone)]
pub struct Copier {
    pub(super) handles: Handles,
    pub(super) walker: Walker,
    /// Whether an import passes over a step without its cause, and half a batch.
    pub(super) allows_torn: bool,
    /// Whether it takes a file whose personal values will not open here.
    pub(super) allows_missing_keys: bool,
    pub(super) pending_work: PendingWork,
}

impl Copier {
    pub fn of(store: &Store) -> Self {
        Self {
            handles: store.handles().clone(),
            walker: Walker::new(store.handles()),
            allows_torn: false,
            allows_missing_keys: false,
            pending_work: PendingWork::default(),
        }
    }

    /// For a store whose torn steps and batches are known, and have been settled by other means.
    pub fn allowing_torn(self, allows_torn: bool) -> Self {
        Self { allows_torn, ..self }
    }

    /// For a copy whose keys come later, or that nobody is to read personal values from.
    pub fn allowing_missing_keys(self, allows_missing_keys: bool) -> Self {
        Self { allows_missing_keys, ..self }
    }

    pub fn with_pending_work(self, pending_work: PendingWork) -> Self {
        Self { pending_work, ..self }
    }

    /// The same, on a tenant's handles.
    pub(super) fn on(&self, handles: &Handles) -> Self {
        Self { handles: handles.clone(), walker: Walker::new(handles), ..*self }
    }
}
