//! The marks by which the relay learns, at no cost, that somebody may be watching.

use crate::{
    aws::Aws,
    failure::Result,
    handles::Handles,
    progress::{PositionRecords, Positions, Registrar, Registry, WatchedSpan},
    work::{LiveWork, WatchTarget, WorkMessage, WorkQueue},
};
use foldbook_core::{StreamId, Timestamp};
use std::{sync::Arc, time::Duration};

/// A message can come a second early, and clocks differ.
pub(super) const PAST_THE_END: Duration = Duration::from_secs(3);
/// A mark outlasts its watch by this much, so that the watches which follow need not write it again.
const SPARE: Duration = Duration::from_secs(5 * 60);
/// Every relay reads the registry. Past this many marks there, a whole view is marked in place of a row.
const MAX_MARKED_ROWS: usize = 50;
/// A relay that read the registry before a row was marked may still write a row, and tell nobody.
const UNAWARE_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Marked {
    /// Every change from now on is reported.
    Surely,
    /// Those of the next moments may not be.
    #[default]
    Recently,
}

impl Marked {
    /// After which delays the row must be looked at without a report.
    pub fn further_looks(self) -> &'static [Duration] {
        const LOOKS: [Duration; 2] = [Duration::from_secs(2), UNAWARE_FOR];
        if self == Self::Recently { &LOOKS } else { &[] }
    }
}

pub(crate) struct Marks {
    aws: Arc<Aws>,
    positions: PositionRecords,
    registrar: Arc<Registrar>,
}

impl Marks {
    pub fn new(handles: &Handles) -> Self {
        Self { aws: handles.aws.clone(), positions: handles.positions.clone(), registrar: handles.registrar.clone() }
    }

    /// A stream is marked in its positions. Any stream may change a joint row, so that is marked in the registry.
    pub(super) async fn keep(&self, watched: &WatchTarget, until: Timestamp) -> Result<Marked> {
        match watched {
            WatchTarget::Stream(stream) | WatchTarget::OwnRow { stream, .. } => {
                self.mark_stream(stream, until).await.map(|()| Marked::Surely)
            }
            WatchTarget::JointRow { view, .. } => {
                let row = watched.mark(&self.aws.tenant);
                self.registrar.amend_for(|registry| Ok(self.mark_row(registry, &row, view, until))).await
            }
        }
    }

    async fn mark_stream(&self, stream: &StreamId, until: Timestamp) -> Result<()> {
        let extend = |positions: &mut Positions| {
            let is_short = positions.watched_until < Some(until);
            if is_short {
                positions.watched_until = Some(until + SPARE);
            }
            is_short
        };
        let positions = self.positions.update(stream, extend).await?;
        if let Some(end) = positions.watched_until.filter(|_| positions.is_untouched()) {
            let unmark = WorkMessage::live(&self.aws.tenant, LiveWork::Unmark(stream.clone()));
            WorkQueue::new(&self.aws).send(&unmark, end.since(self.aws.now()) + PAST_THE_END).await;
        }
        Ok(())
    }

    /// A watch of a stream that never begins must leave no record.
    pub(super) async fn unmark(&self, stream: &StreamId) -> Result<()> {
        let seen = self.positions.get_revised(stream).await?;
        if seen.record.is_untouched() && seen.record.watched_until.is_some_and(|until| until <= self.aws.now()) {
            self.positions.delete_unchanged(stream, seen.revision).await?;
        }
        Ok(())
    }

    fn mark_row(&self, registry: &mut Registry, row: &str, view: &str, until: Timestamp) -> Marked {
        let now = self.aws.now();
        let marks = &mut registry.watched;
        marks.retain(|_, span| now < span.until);
        let name = if marks.len() < MAX_MARKED_ROWS || marks.contains_key(row) { row } else { view };
        let span = marks.entry(name.into()).or_insert(WatchedSpan { since: now, until: now });
        if span.until < until {
            span.until = until + SPARE;
        }
        if now.since(span.since) < UNAWARE_FOR { Marked::Recently } else { Marked::Surely }
    }

    /// The tick's part, so that the registry does not stay larger.
    pub async fn drop_those_over(&self, registry: &Registry) -> Result<()> {
        let now = self.aws.now();
        if registry.watched.values().all(|span| now < span.until) {
            return Ok(());
        }
        let prune = |registry: &mut Registry| {
            registry.watched.retain(|_, span| now < span.until);
            Ok(())
        };
        self.registrar.amend(prune).await.map(drop)
    }
}
