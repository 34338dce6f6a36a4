//! Sending past messages a second time.

use super::{
    past::{OutboxHistory, PastMessage},
    sending::Outbox,
};
use crate::{
    aws::{Aws, Intent, side_by_side},
    failure::{Failure, Result},
    handles::Handles,
    log::{Log, TenantStream},
};
use foldbook_core::{StreamId, Timestamp};
use futures::{FutureExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use std::{ops::RangeInclusive, sync::Arc, time::Duration};
use tokio::time::Instant;

/// What is left of a resend, in a form that can be stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Resend {
    times: RangeInclusive<Timestamp>,
    /// The streams that have been found and are not finished: at most a page of them.
    streams: Vec<ResendPlace>,
    further: Further,
    /// Of the streams that are finished.
    pub sent: Resent,
}

#[derive(Clone, Serialize, Deserialize)]
struct ResendPlace {
    stream: StreamId,
    /// How many of its messages have been sent.
    done: u64,
}

/// Which streams have yet to be found.
#[derive(Clone, Serialize, Deserialize)]
enum Further {
    All,
    After(TenantStream),
    None,
}

/// What a resend did.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Resent {
    /// How many were sent.
    pub messages: u64,
    /// How many streams those are of.
    pub streams: u64,
}

impl Resend {
    /// Of one stream or of all. Both times are inclusive.
    pub fn new(stream: Option<StreamId>, times: RangeInclusive<Timestamp>) -> Self {
        let further = if stream.is_some() { Further::None } else { Further::All };
        let streams = Vec::from_iter(stream.map(|stream| ResendPlace { stream, done: 0 }));
        Self { times, streams, further, sent: Resent::default() }
    }

    /// Whether it has work beyond one stream.
    pub fn can_be_split(&self) -> bool {
        self.streams.len() + usize::from(!matches!(self.further, Further::None)) > 1
    }

    /// A resend for each stream that has been found, and one for those that have not.
    pub fn split(self) -> Vec<Self> {
        let part = |streams, further| Self { times: self.times.clone(), streams, further, sent: Resent::default() };
        let found = self.streams.into_iter().map(|stream| part(vec![stream], Further::None));
        found.chain([part(Vec::new(), self.further)]).collect()
    }

    pub fn is_finished(&self) -> bool {
        self.streams.is_empty() && matches!(self.further, Further::None)
    }
}

/// The times between two bounds. With no `to`, they end at `end`.
pub(crate) fn times_between(
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    end: Timestamp,
) -> Result<RangeInclusive<Timestamp>> {
    let from = from.unwrap_or_default();
    let to = to.unwrap_or(end);
    if from > to {
        return Err(Failure::invalid(format!("the range starts at {from}, after its end at {to}")));
    }
    Ok(from..=to)
}

pub(crate) struct Resender {
    aws: Arc<Aws>,
    log: Log,
    past: OutboxHistory,
    outbox: Arc<Outbox>,
}

/// How a stretch of work on a resend has ended.
pub(crate) struct ResendRound {
    /// With any stream that failed, at the message that it had reached.
    pub left: Resend,
    pub sent_any: bool,
    pub failure: Option<Failure>,
}

impl Resender {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            log: handles.log.clone(),
            past: OutboxHistory::new(handles),
            outbox: Outbox::of(handles),
        }
    }

    /// Goes on with a resend for about this long, or to the end of a page in which a stream fails.
    pub async fn resend_for(&self, span: Duration, resend: Resend) -> ResendRound {
        let until = Instant::now() + span;
        let mut round = ResendRound { left: resend, sent_any: false, failure: None };
        loop {
            if round.left.streams.is_empty() {
                round.failure = self.find_streams(&mut round.left).await.err();
            }
            self.resend_page(&mut round, until).await;
            if round.failure.is_some() || round.left.is_finished() || Instant::now() >= until {
                return round;
            }
        }
    }

    async fn resend_page(&self, round: &mut ResendRound, until: Instant) {
        let mut work = Vec::new();
        for mut place in round.left.streams.drain(..) {
            let times = round.left.times.clone();
            let before = place.done;
            let advance = async move {
                let finished = self.resend_stream(&mut place, times, until).await;
                Advanced { sent_any: place.done > before, place, finished }
            };
            work.push(advance.boxed());
        }
        for Advanced { place, sent_any, finished } in side_by_side(work).await {
            round.sent_any |= sent_any;
            if let Ok(true) = finished {
                round.left.sent.messages += place.done;
                round.left.sent.streams += u64::from(place.done > 0);
            } else {
                round.left.streams.push(place);
                round.failure = round.failure.take().or(finished.err());
            }
        }
    }

    /// Takes the next page of streams.
    async fn find_streams(&self, resend: &mut Resend) -> Result<()> {
        let after = match &resend.further {
            Further::All => None,
            Further::After(stream) => Some(stream.clone()),
            Further::None => return Ok(()),
        };
        let mut pages = self.log.stream_pages(after);
        while let Some(page) = pages.try_next().await? {
            // A page may end in another tenant's stream, whose name must not be stored in this tenant's task.
            let Some(last) = page.streams.last().cloned() else { continue };
            let streams = self.log.own(page.streams).filter(|stream| self.past.has_a_publisher(stream));
            resend.streams = streams.map(|stream| ResendPlace { stream, done: 0 }).collect();
            resend.further = page.next.map_or(Further::None, |_| Further::After(last));
            return Ok(());
        }
        resend.further = Further::None;
        Ok(())
    }

    /// Says whether it has finished. It sends only what the outbox has sent, since going further
    /// would put first deliveries out of order.
    async fn resend_stream(
        &self,
        place: &mut ResendPlace,
        times: RangeInclusive<Timestamp>,
        until: Instant,
    ) -> Result<bool> {
        let occasion = hex::encode(self.aws.random::<8>());
        let mut messages = self.past.of(&place.stream, times).await?;
        let mut seen = 0;
        while let Some(PastMessage { mut message, sent: true }) = messages.next().await? {
            seen += 1;
            if seen > place.done {
                // The event keeps its id, but SNS must not take it for a repeat.
                message.deduplication_id += &occasion;
                self.aws.require_open(Intent::Act).await?;
                self.outbox.publish(message).await?;
                place.done = seen;
                if Instant::now() >= until {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// How far one stream has come in a round.
struct Advanced {
    place: ResendPlace,
    sent_any: bool,
    finished: Result<bool>,
}
