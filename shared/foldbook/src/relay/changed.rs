//! Calling a worker when a pass has changed something that may be watched. The relay itself never waits for a watcher.

use super::{gather::ChunkWork, round::Pass};
use crate::{
    aws::Aws,
    handles::Handles,
    views::watched_row,
    work::{LiveWork, WatchTarget, WorkMessage, WorkQueue},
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

    /// The channels of the watched joint rows that this work will change.
    pub fn joint_rows(&self, pass: &Pass<'_>, tasks: &ChunkWork<'_>) -> BTreeSet<String> {
        let marks = &pass.round.registry.watched;
        let is_marked = |name: &str| marks.get(name).is_some_and(|span| self.aws.now() < span.until);
        let mut channels = BTreeSet::new();
        for (consumer, tasks) in pass.consumers.iter().zip(tasks) {
            let Some(view) = consumer.served_view().filter(|_| !marks.is_empty()) else { continue };
            let keys = tasks.iter().flat_map(|task| task.rows()).flat_map(|row| view.key_changed(pass.stream, row));
            let joint =
                keys.map(|key| watched_row(view, &key)).filter(|row| matches!(row, WatchTarget::JointRow { .. }));
            let watched = joint.filter(|row| is_marked(view.name) || is_marked(&row.mark(&self.aws.tenant)));
            channels.extend(watched.map(|row| row.channel()));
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
            let message = WorkMessage::live(&self.aws.tenant, LiveWork::Changed { channels, from: String::new() });
            self.queue.send(&message, Duration::ZERO).await;
        }
    }
}
