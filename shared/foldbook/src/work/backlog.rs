//! What each kind of waiting work tells maintenance and `status`.

use super::concern::Concern;
use crate::{aws::Deadline, failure::Result};
use futures::future::BoxFuture;
use std::any::Any;

/// All waiting work of one kind: of one tenant, or of the whole stack.
pub(crate) trait Backlog: Send + Sync {
    /// Its name in a tick's report.
    fn name(&self) -> &'static str;

    /// Tries what has come due, usually through `DueWork`, and says how much that was.
    fn try_due(&self, deadline: Deadline) -> BoxFuture<'_, Result<usize>>;

    /// Looks at the oldest `limit` entries of each of its queues. It writes nothing.
    fn survey(&self, limit: usize) -> BoxFuture<'_, Result<Survey>>;
}

/// What one or more backlogs hold.
#[derive(Default)]
pub(crate) struct Survey {
    pub concerns: Vec<Concern>,
    /// Work that is on time but not done, and that no list of the month-end check shows. That check waits for it.
    pub unfinished: Vec<Concern>,
    /// A `Vec` of each backlog's own type, so that a report which shows them need not read them again.
    lists: Vec<Box<dyn Any + Send + Sync>>,
}

impl Survey {
    pub fn new<T: Send + Sync + 'static>(concerns: Vec<Concern>, unfinished: Vec<Concern>, entries: Vec<T>) -> Self {
        Self { concerns, unfinished, lists: vec![Box::new(entries)] }
    }

    pub fn add(&mut self, other: Self) {
        self.concerns.extend(other.concerns);
        self.unfinished.extend(other.unfinished);
        self.lists.extend(other.lists);
    }

    /// The entries of the one backlog that lists this type.
    pub fn take<T: 'static>(&mut self) -> Vec<T> {
        self.lists.iter_mut().find_map(|list| list.downcast_mut::<Vec<T>>()).map(std::mem::take).unwrap_or_default()
    }
}
