//! Listing integration events, and sending them again.

use super::walk::{Visit, Walker};
use crate::{
    aws::Aws,
    encoding::raw_json,
    error::Error,
    failure::Result,
    handles::Handles,
    log::Log,
    outbox::{OutboxHistory, PastMessage, Resend, Resender, Resent, times_between},
    progress::ConsumerId,
    store::Store,
};
use foldbook_core::{StreamId, Timestamp};
use futures::TryStreamExt;
use serde::Serialize;
use serde_json::value::RawValue;
use std::{ops::RangeInclusive, sync::Arc, time::Duration};

/// An operator's process has no deadline, so this only says how often a long stream is folded again.
const RESEND_ROUND: Duration = Duration::from_secs(3600);

/// Which events' messages are meant. Both times are inclusive; without a stream, it takes a Scan.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub stream: Option<StreamId>,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

/// One integration event.
#[derive(Clone, Debug, Serialize)]
pub struct Outgoing {
    /// Whether the outbox has passed it: SNS has accepted it, or an operator skipped it.
    pub sent: bool,
    /// The CloudEvent.
    pub event: Box<RawValue>,
}

/// `foldbook outbox`.
pub struct OutboxAdmin {
    aws: Arc<Aws>,
    log: Log,
    resender: Resender,
    walker: Walker,
}

impl OutboxAdmin {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self {
            aws: handles.aws.clone(),
            log: handles.log.clone(),
            resender: Resender::new(handles),
            walker: Walker::new(handles),
        }
    }

    /// Up to `limit` messages, each stream's in order; with `unsent`, only those that still wait.
    pub async fn outbox(&self, selection: &Selection, unsent: bool, limit: usize) -> Result<Vec<Outgoing>, Error> {
        let times = self.checked(selection).await?;
        let mut found = Vec::new();
        let mut streams = self.walker.walk(selection.stream.as_ref());
        while found.len() < limit
            && let Some(Visit { handles, name }) = streams.try_next().await?
        {
            let past = OutboxHistory::new(&handles);
            let stream = name.stream;
            if !past.has_a_publisher(&stream) || (unsent && !has_unsent(&handles, &stream).await?) {
                continue;
            }
            let mut messages = past.of(&stream, times.clone()).await?;
            while found.len() < limit
                && let Some(PastMessage { message, sent }) = messages.next().await?
            {
                if !(unsent && sent) {
                    found.push(Outgoing { sent, event: raw_json(message.body)? });
                }
            }
        }
        Ok(found)
    }

    /// Publishes again what the outbox has sent, under the same event ids.
    pub async fn resend(&self, selection: &Selection) -> Result<Resent, Error> {
        self.aws.require_a_tenant()?;
        let mut resend = Resend::new(selection.stream.clone(), self.checked(selection).await?);
        while !resend.is_finished() {
            let round = self.resender.resend_for(RESEND_ROUND, resend).await;
            resend = round.failure.map_or(Ok(round.left), Err)?;
        }
        Ok(resend.sent)
    }

    /// Gives the selection's times, once its stream is known to exist.
    async fn checked(&self, selection: &Selection) -> Result<RangeInclusive<Timestamp>> {
        let times = times_between(selection.from, selection.to, Timestamp::from_millis(u64::MAX))?;
        if let Some(stream) = &selection.stream {
            self.log.require(stream).await?;
        }
        Ok(times)
    }
}

async fn has_unsent(handles: &Handles, stream: &StreamId) -> Result<bool> {
    let sent = handles.positions.get(stream).await?.of(&ConsumerId::Outbox).version;
    Ok(handles.log.head_version(stream).await? > sent)
}
