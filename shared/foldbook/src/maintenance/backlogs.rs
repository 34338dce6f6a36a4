//! The list of all kinds of waiting work. Ticks, alarms, `status`, the month-end check and `TestStack` go by it.

use super::failed_batches::FailedBatches;
use crate::{
    aws::Deadline,
    failure::Result,
    handles::Handles,
    inbox::InboxBacklog,
    reactions::Refusals,
    relay::{Parking, Segments, TimerRunner},
    schedules::ScheduleRunner,
    tasks::TaskRunner,
    work::{Backlog, Survey},
};
use futures::future::join_all;
use std::collections::BTreeMap;

pub(crate) struct Backlogs(Vec<Box<dyn Backlog>>);

impl Backlogs {
    pub fn new(handles: &Handles) -> Self {
        Self(vec![
            Box::new(Parking::new(handles)),
            Box::new(Refusals::new(handles)),
            Box::new(InboxBacklog::new(handles)),
            Box::new(TimerRunner::new(handles)),
            Box::new(ScheduleRunner::new(handles)),
            Box::new(TaskRunner::new(handles)),
            Box::new(Segments::new(&handles.whole_stack())),
            Box::new(FailedBatches::new(handles)),
        ])
    }

    /// Side by side, so that effects which hang on many streams cannot starve the rest. Each runs whatever becomes of
    /// the others. Gives how much each has tried, if anything.
    pub(super) async fn try_due(&self, deadline: Deadline) -> Result<BTreeMap<&'static str, usize>> {
        let tried = join_all(self.0.iter().map(|backlog| backlog.try_due(deadline))).await;
        let tried = tried.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(self.0.iter().map(|backlog| backlog.name()).zip(tried).filter(|(_, count)| *count > 0).collect())
    }

    /// Reads the oldest `limit` entries of each queue.
    pub async fn survey(&self, limit: usize) -> Result<Survey> {
        let mut all = Survey::default();
        for backlog in &self.0 {
            all.add(backlog.survey(limit).await?);
        }
        Ok(all)
    }
}
