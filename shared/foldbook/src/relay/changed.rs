//! Calling a worker when a pass has changed something that may be watched. The relay itself never waits for a watcher.

use super::{gather::ChunkWork, round::Pass};
use crate::{
    aws::Aws,
    handles::Handles,
    views::watched_row,
    work::{WatchTarget, WorkMessage, WorkQueue},
};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

const CHANNELS_A_MESSAGE: usize = 100;

pub(super) struct ChangeReporter {
    aws: Arc<Aws>,
    queue: WorkQueue,
}

impl ChangeReporter {
    pub fn new(handles: &Handles) -> Self {
        Self { aws: handles.aws.clone(), queue: WorkQueue::new(&handles.aws) }
    }

    /// The channels of the joint rows that this work will change, in views that are watched.
    pub fn joint_rows(&self, pass: &Pass<'_>, tasks: &ChunkWork<'_>) -> BTreeSet<String> {
        let is_watched = |view| pass.round.registry.watched.get(view).is_some_and(|span| self.aws.now() < span.until);
        let mut channels = BTreeSet::new();
        for (consumer, tasks) in pass.consumers.iter().zip(tasks) {
            let Some(view) = consumer.served_view().filter(|view| is_watched(view.name)) else { continue };
            let keys = tasks.iter().flat_map(|task| task.rows()).flat_map(|row| view.key_changed(pass.stream, row));
            let rows = keys.map(|key| watched_row(view, &key));
            channels.extend(rows.filter(|row| matches!(row, WatchTarget::JointRow { .. })).map(|row| row.channel()));
        }
        channels
    }

    /// A mark that was set during the pass has made its save read the positions again. So either the mark is seen
    /// here, or it was set after the rows were written, and whoever set it sees them.
    pub async fn report(&self, pass: &Pass<'_>, joint_rows: BTreeSet<String>) {
        let is_watched = pass.seen.record.watched_until.is_some_and(|until| self.aws.now() < until);
        let own = is_watched.then(|| WatchTarget::Stream(pass.stream.clone()).channel());
        let all = Vec::from_iter(own.into_iter().chain(joint_rows));
        for channels in all.chunks(CHANNELS_A_MESSAGE).map(<[_]>::to_vec) {
            let message = WorkMessage::Notify { tenant: self.aws.tenant.clone(), channels, from: String::new() };
            self.queue.send(&message, Duration::ZERO).await;
        }
    }
}
