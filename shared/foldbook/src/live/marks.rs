//! The marks by which the relay learns, at no cost, that somebody may be watching.

use crate::{
    aws::Aws,
    failure::Result,
    handles::Handles,
    progress::{PositionRecords, Positions, Registrar, Registry},
    work::WatchTarget,
};
use foldbook_core::Timestamp;
use std::{sync::Arc, time::Duration};

/// A mark outlasts its watch by this much, so that the watches which follow need not write it again.
const SPARE: Duration = Duration::from_secs(5 * 60);
/// A relay that read the registry before a view was marked may still write a row, and tell nobody.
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

pub(super) struct Marks {
    aws: Arc<Aws>,
    positions: PositionRecords,
    registrar: Arc<Registrar>,
}

impl Marks {
    pub fn new(handles: &Handles) -> Self {
        Self { aws: handles.aws.clone(), positions: handles.positions.clone(), registrar: handles.registrar.clone() }
    }

    /// A stream is marked in its positions. Any stream may change a joint row, so its whole view is marked in the registry.
    pub async fn keep(&self, watched: &WatchTarget, until: Timestamp) -> Result<Marked> {
        match watched {
            WatchTarget::Stream(stream) | WatchTarget::OwnRow { stream, .. } => {
                let extend = |positions: &mut Positions| {
                    let is_short = positions.watched_until < Some(until);
                    if is_short {
                        positions.watched_until = Some(until + SPARE);
                    }
                    is_short
                };
                self.positions.update(stream, extend).await.map(|_| Marked::Surely)
            }
            WatchTarget::JointRow { view, .. } => {
                self.registrar.amend_for(|registry| Ok(self.mark_view(registry, view, until))).await
            }
        }
    }

    fn mark_view(&self, registry: &mut Registry, view: &str, until: Timestamp) -> Marked {
        let now = self.aws.now();
        let span = registry.watched.entry(view.into()).or_default();
        if span.until <= now {
            span.since = now;
        }
        if span.until < until {
            span.until = until + SPARE;
        }
        if now.since(span.since) < UNAWARE_FOR { Marked::Recently } else { Marked::Surely }
    }
}
