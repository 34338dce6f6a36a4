//! Comparing each consumer's position with its stream's head. Nothing here writes.

use crate::{
    aws::Aws,
    aws::all_of,
    failure::{Result, brief},
    handles::Handles,
    log::{Commit, Log, TenantStream},
    operate::{Visit, Walker},
    progress::{ConsumerId, GenerationId, Position, PositionRecords, Registry},
    relay::Consumers,
    streams::Aggregates,
    work::OVERDUE_AFTER,
};
use foldbook_core::{StreamId, Tenant, Timestamp, Version, erased::Domain};
use futures::{FutureExt, TryStreamExt};
use serde::Serialize;
use std::sync::Arc;

const DIVERGED: &str = "it has seen events that the table no longer has, as after a restore";

/// A consumer that has yet to handle some of a stream's events.
#[derive(Clone, Debug, Serialize)]
pub struct Behind {
    #[serde(skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    pub stream: StreamId,
    pub consumer: String,
    pub position: Version,
    pub head: Version,
    /// The time of the first event that it has not handled, if that can be told.
    pub since: Option<Timestamp>,
    /// Why, if it is more than slow.
    pub error: Option<String>,
    /// What it waits for, if it was told "not yet" or has asked for a delay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits: Option<String>,
}

/// What a survey looked at.
pub(crate) struct Surveyed {
    pub streams: usize,
    pub is_all: bool,
}

#[derive(Clone, Copy)]
enum Distance {
    Level,
    /// With the time of the first event not handled.
    Behind(Timestamp),
    Diverged,
}

pub(crate) struct LagSurvey {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    log: Log,
    aggregates: Aggregates,
    positions: PositionRecords,
    consumers: Consumers,
    walker: Walker,
}

impl LagSurvey {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            log: handles.log.clone(),
            aggregates: handles.aggregates.clone(),
            positions: handles.positions.clone(),
            consumers: Consumers::new(handles),
            walker: Walker::new(handles),
        }
    }

    /// Gives `each` whatever is behind in up to `limit` streams.
    pub async fn survey(&self, registry: &Registry, limit: usize, mut each: impl FnMut(Behind)) -> Result<Surveyed> {
        let mut surveyed = Surveyed { streams: 0, is_all: true };
        let mut pages = self.log.stream_pages(None);
        while surveyed.is_all
            && let Some(page) = pages.try_next().await?
        {
            let room = limit - surveyed.streams;
            surveyed.is_all = page.streams.len() <= room;
            surveyed.streams += page.streams.len().min(room);
            let work =
                page.streams.into_iter().take(room).map(|stream| self.behind_or_unread(stream, registry).boxed());
            let mut found = all_of(work.collect()).await?.concat();
            found.sort_by(|a, b| (&a.tenant, &a.stream, &a.consumer).cmp(&(&b.tenant, &b.stream, &b.consumer)));
            found.into_iter().for_each(&mut each);
        }
        Ok(surveyed)
    }

    /// One stream that does not read must not hide the state of all the others.
    async fn behind_or_unread(&self, name: TenantStream, registry: &Registry) -> Result<Vec<Behind>> {
        let Some(Visit { handles, name }) = self.walker.visit(name).await? else { return Ok(Vec::new()) };
        match Self::new(&handles).behind_in(&name.stream, registry).await {
            Err(failure) if failure.is_fault() => Ok(vec![Behind {
                tenant: name.tenant,
                stream: name.stream,
                consumer: ConsumerId::WholeStream.to_string(),
                position: Version::ZERO,
                head: Version::ZERO,
                since: None,
                error: Some(brief(&failure)),
                waits: None,
            }]),
            found => found,
        }
    }

    async fn behind_in(&self, stream: &StreamId, registry: &Registry) -> Result<Vec<Behind>> {
        self.aggregates.of(stream)?;
        // The head first: a consumer that keeps up is then never seen behind a commit that came between.
        let Some(head) = self.log.head_commit(stream).await? else { return Ok(Vec::new()) };
        let positions = self.positions.get(stream).await?;
        let mut found = Vec::new();
        // Consumers mostly stand at the same place, which then needs only one read.
        let mut last: Option<(Position, Distance)> = None;
        let is_expected = |id: &ConsumerId| !matches!(id, ConsumerId::Publisher(_)) || positions.is_apart(id);
        for consumer in self.expected_consumers(stream, registry).into_iter().filter(is_expected) {
            let at = positions.of(&consumer);
            let distance = match last {
                Some((other, distance)) if other == at => distance,
                _ => self.distance(&head, at).await?,
            };
            last = Some((at, distance));
            let (since, error) = match distance {
                Distance::Level => continue,
                Distance::Behind(since) => {
                    let error = positions.parked.get(&consumer).and_then(|parked| parked.retry.error());
                    (Some(since), error.map(Into::into))
                }
                Distance::Diverged => (None, Some(DIVERGED.into())),
            };
            let wait = positions.parked.get(&consumer).and_then(|parked| parked.retry.waiting());
            let waits =
                wait.filter(|wait| self.aws.now().since(wait.until) <= OVERDUE_AFTER).map(|wait| wait.reason.clone());
            let stream = stream.clone();
            let consumer = consumer.to_string();
            found.push(Behind {
                tenant: head.tenant.clone(),
                stream,
                consumer,
                position: at.version,
                head: head.last(),
                since,
                error,
                waits,
            });
        }
        Ok(found)
    }

    async fn distance(&self, head: &Commit, at: Position) -> Result<Distance> {
        if at == Position::after(head) {
            return Ok(Distance::Level);
        }
        let holding = |version| self.log.commit_holding(&head.stream, version);
        if at.version >= head.last() {
            let is_known = holding(at.version).await?.is_some_and(|commit| at == Position::after(&commit));
            return Ok(if is_known { Distance::Level } else { Distance::Diverged });
        }
        let next = holding(at.version.next()).await?.filter(|next| at.leads_to(next));
        Ok(next.map_or(Distance::Diverged, |next| Distance::Behind(next.time)))
    }

    /// Each view counts by the generation that queries get, or will first get: one that is being built
    /// beside it is behind by design. A view that no relay has registered yet counts under its bare name.
    fn expected_consumers(&self, stream: &StreamId, registry: &Registry) -> Vec<ConsumerId> {
        // Under an empty registry these are all but the views.
        let others = self.consumers.of(stream, &Registry::default());
        let mut all: Vec<_> = others.into_iter().map(|consumer| consumer.id).collect();
        let views = self.domain.views.iter().flat_map(|view| view.sources().map(|source| (view.name, source)));
        let effects = self.domain.effects.iter().filter(|effect| effect.replayable.is_some());
        let built = views.chain(effects.map(|effect| (effect.name, effect.source)));
        for (view, _) in built.filter(|(_, source)| *source == stream.aggregate()) {
            let served = registry.views.get(view).and_then(|all| all.live().last());
            // The version that is served may follow fewer aggregates than a newer one.
            let mut versions = self.domain.views.iter().filter(|known| known.name == view);
            let code = versions.find(|known| served.is_some_and(|served| served.version == known.version));
            if code.is_none_or(|code| code.follows(stream.aggregate())) {
                all.push(match served {
                    Some(served) => GenerationId::new(view, served.number).into(),
                    None => ConsumerId::Unknown(view.into()),
                });
            }
        }
        all.sort_by_cached_key(ConsumerId::to_string);
        all.dedup();
        all
    }
}
