//! Events as people and other programs are shown them: upcast, and with their commit's facts.

use super::{aggregates::Aggregates, fold::failed_at};
use crate::{
    encoding::raw_json,
    failure::{Failure, Result},
    log::{Commit, Log, NO_END},
    vault::{OpenFor, Vault},
};
use foldbook_core::{
    Aggregate, Lineage, Recorded, Refusal, StreamId, Tenant, Timestamp, Version,
    erased::{NO_CHANGE, Occurrence, REFUSED, StoredEvent, UNCHANGED},
};
use futures::TryStreamExt;
use serde::Serialize;
use serde_json::value::RawValue;
use std::sync::Arc;

/// A page stops growing here, well inside Lambda's 6 MB once it is escaped into a payload.
pub(crate) const MAX_PAGE_BYTES: usize = 2 << 20;

/// An event in today's shape.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// Whose it is. JSON leaves the default tenant out.
    #[serde(skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    /// Its stream.
    pub stream: StreamId,
    /// Its place in the stream.
    pub version: Version,
    /// The name of its variant, or for a step of a saga or the inbox that caused no event, `$Refused` or `$Unchanged`.
    #[serde(rename = "type")]
    pub kind: String,
    /// When it was committed.
    pub time: Timestamp,
    /// Its fields.
    pub data: Box<RawValue>,
    /// Who asked for it.
    pub actor: String,
    /// The id of its commit.
    pub commit_id: String,
    /// Shared by everything that followed from one request.
    pub correlation_id: String,
    /// The commit or message that caused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub causation_id: Option<String>,
    /// Its place in the feed, if it was read from there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<u64>,
}

impl Event {
    fn lineage(&self) -> Lineage {
        Lineage::new(self.commit_id.clone(), self.correlation_id.clone(), self.causation_id.clone())
    }
}

/// Some items of a list.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Page<T, C = String> {
    /// The items, in order.
    pub items: Vec<T>,
    /// Where the next page starts; none on the last.
    pub next: Option<C>,
}

#[derive(Default)]
pub(crate) struct HistoryPage {
    pub events: Vec<Event>,
    pub more: bool,
}

impl HistoryPage {
    pub fn next(&self) -> Option<Version> {
        self.events.last().filter(|_| self.more).map(|last| last.version.next())
    }
}

pub(crate) struct History {
    log: Log,
    aggregates: Aggregates,
    vault: Arc<Vault>,
}

impl History {
    pub fn new(log: &Log, aggregates: &Aggregates, vault: &Arc<Vault>) -> Self {
        Self { log: log.clone(), aggregates: aggregates.clone(), vault: vault.clone() }
    }

    /// Personal values stay sealed in it.
    pub fn shown(&self, commit: &Commit, at: Occurrence<'_>) -> Result<Event> {
        let mut event = self.aggregates.of(at.stream)?.codec.upcast_in(at.stream, at.event).map_err(failed_at(at))?;
        if records_no_change(&event) {
            event = StoredEvent { kind: UNCHANGED.into(), data: "{}".into(), ..event };
        }
        Ok(Event {
            tenant: at.tenant.clone(),
            stream: at.stream.clone(),
            version: at.version,
            kind: event.kind,
            time: at.time,
            data: raw_json(event.data)?,
            actor: commit.actor.clone(),
            commit_id: hex::encode(commit.id),
            correlation_id: commit.correlation_id(),
            causation_id: commit.causation.clone(),
            position: None,
        })
    }

    /// Opens the events' personal values, or withholds them.
    pub async fn open(&self, reader: OpenFor, events: &mut [Event]) -> Result<()> {
        self.vault.open_each(reader, events.iter_mut().map(|event| &mut event.data).collect()).await
    }

    /// Up to `limit` events from version `from`.
    pub async fn page(&self, stream: &StreamId, from: Version, limit: usize, reader: OpenFor) -> Result<HistoryPage> {
        let mut page = self.sealed_page(stream, from, limit).await?;
        self.open(reader, &mut page.events).await?;
        Ok(page)
    }

    /// The same page in the aggregate's own type, which has no place for recorded refusals.
    pub async fn typed_page<A: Aggregate>(
        &self,
        stream: &StreamId,
        from: Version,
        limit: usize,
    ) -> Result<Page<Recorded<A::Event>, Version>> {
        let codec = &self.aggregates.of(stream)?.codec;
        let page = self.page(stream, from, limit, OpenFor::Code).await?;
        let typed = |shown: &Event| {
            let Event { tenant, version, kind, time, data, actor, .. } = shown;
            let schema = codec.schema_of(kind);
            let event = StoredEvent { kind: kind.clone(), schema, data: data.get().into() };
            // Serde's message could quote a personal value.
            let unread = |_| Failure::fault(format!("{kind} does not read once it is opened")).at(stream, *version);
            let at = Occurrence { tenant, stream, version: *version, time: *time, actor, event: &event };
            let mut recorded = at.recorded(codec.decode(&event).map_err(unread)?);
            recorded.lineage = Some(shown.lineage());
            Ok(recorded)
        };
        let items = page
            .events
            .iter()
            .filter(|event| ![REFUSED, UNCHANGED].contains(&event.kind.as_str()))
            .map(typed)
            .collect::<Result<_>>()?;
        Ok(Page { items, next: page.next() })
    }

    async fn sealed_page(&self, stream: &StreamId, from: Version, limit: usize) -> Result<HistoryPage> {
        let mut commits = self.log.read_around(stream, from, NO_END).await?.starting_small(limit + 1).commits();
        let mut page = HistoryPage::default();
        let mut bytes = 0;
        while let Some(commit) = commits.try_next().await? {
            for at in commit.occurrences().filter(|at| at.version >= from) {
                if page.events.len() == limit || bytes > MAX_PAGE_BYTES {
                    return Ok(HistoryPage { more: true, ..page });
                }
                bytes += at.event.data.len() + commit.actor.len();
                page.events.push(self.shown(&commit, at)?);
            }
        }
        Ok(page)
    }
}

fn records_no_change(event: &StoredEvent) -> bool {
    event.kind == REFUSED && serde_json::from_str(&event.data).is_ok_and(|refusal: Refusal| refusal.code == NO_CHANGE)
}

/// The size of a page, if it is allowed.
pub(crate) fn check_limit(limit: usize) -> Result<usize> {
    match limit {
        1..=1000 => Ok(limit),
        _ => Err(Failure::invalid(format!("limit must be from 1 to 1000, not {limit}"))),
    }
}
