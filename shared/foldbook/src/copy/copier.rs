//! One end of a copy. Export, import, adopt and rewrite each add their methods in a file of their own.

use crate::{handles::Handles, operate::Walker, store::Store};

/// A copy carries every kind of record, so this holds all of its tenant's handles.
pub struct Copier {
    pub(super) handles: Handles,
    pub(super) walker: Walker,
    /// Whether an import passes over a step without its cause, and half a batch.
    pub(super) allows_torn: bool,
}

impl Copier {
    pub fn of(store: &Store) -> Self {
        Self { handles: store.handles().clone(), walker: Walker::new(store.handles()), allows_torn: false }
    }

    /// For a store whose torn steps and batches are known, and have been settled by other means.
    pub fn allowing_torn(self, allows_torn: bool) -> Self {
        Self { allows_torn, ..self }
    }

    /// The same, on a tenant's handles.
    pub(super) fn on(&self, handles: &Handles) -> Self {
        Self { handles: handles.clone(), walker: Walker::new(handles), allows_torn: self.allows_torn }
    }
}
