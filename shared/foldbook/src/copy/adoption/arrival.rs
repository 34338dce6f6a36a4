//! A commit to be: events of one stream and one moment, read by the domain and not yet sealed.

use super::report::Flaw;
use crate::{
    commands::ONCE,
    failure::{Failure, Result},
    log::{Commit, CommitId},
    vault::withheld,
};
use foldbook_core::{
    StreamId, Tenant, Timestamp, Version,
    erased::{
        AggregateDef, Domain, RawEvent, Restated, StoredEvent,
        limits::{MAX_COMMIT_BYTES, MAX_COMMIT_EVENTS},
        quoted,
    },
};
use futures::{TryStreamExt, stream::LocalBoxStream};
use sha2::{Digest, Sha256};

const CHUNK_BYTES: usize = 4 << 20;
/// A sealed value has its subject and a nonce, and is in base64.
const ADDED_BY_SEALING: usize = 320;
/// For the rest of a commit.
const ROOM: usize = 2048;

/// A source, from its start. An error ends it, and a flaw does not.
pub(crate) type Arrivals<'a> = LocalBoxStream<'a, Result<Result<Arrival, Flaw>>>;

pub(crate) struct Arrival {
    /// Where the source has it, for messages.
    pub place: String,
    pub stream: StreamId,
    /// In a stream's first arrival: how many of its events the source leaves out, since the store has them.
    pub after: Version,
    pub time: Timestamp,
    pub actor: String,
    pub events: Vec<StoredEvent>,
    pub keys: Vec<String>,
    /// Whether its aggregate implements `once_keys_of`.
    pub states_once_keys: bool,
    pub correlation: Option<String>,
}

impl Arrival {
    /// Events of one stream, time and actor that follow one another become one commit.
    pub fn all_of(events: Vec<RawEvent>, place: &str, domain: &Domain) -> Result<Vec<Self>, String> {
        let mut all = Vec::<Self>::new();
        for raw in events {
            let mut next = Self::of(raw, place, domain)?;
            match all.last_mut().filter(|last| last.can_take(&next)) {
                Some(last) => {
                    last.events.append(&mut next.events);
                    last.keys.append(&mut next.keys);
                }
                None => all.push(next),
            }
        }
        Ok(all)
    }

    fn of(raw: RawEvent, place: &str, domain: &Domain) -> Result<Self, String> {
        let stream: StreamId = raw.stream.parse().map_err(|invalid| format!("{invalid}"))?;
        let aggregate = domain.aggregate(stream.aggregate()).ok_or_else(|| no_aggregate(&stream, domain))?;
        if [".", ".."].contains(&stream.id()) {
            return Err(format!("no URL would reach the stream {stream}"));
        }
        let time = raw.time;
        let actor = domain.stored_actor(&raw.actor);
        let schema = schema_of(&raw, aggregate)?;
        let Restated { event, once_keys } = aggregate.restate(&raw.stored(schema))?;
        let events = vec![event];
        let states_once_keys = once_keys.is_some();
        let keys = once_keys.iter().flatten().map(|key| format!("{ONCE}{key}")).collect();
        let place = place.into();
        let after = Version::ZERO;
        let arrival = Self { place, stream, after, time, actor, events, keys, states_once_keys, correlation: None };
        match arrival.size() <= MAX_COMMIT_BYTES {
            true => Ok(arrival),
            false => Err(format!("the event is over the limit of {} KiB", MAX_COMMIT_BYTES / 1024)),
        }
    }

    fn can_take(&self, next: &Self) -> bool {
        (&self.stream, self.time, &self.actor) == (&next.stream, next.time, &next.actor)
            && self.events.len() < MAX_COMMIT_EVENTS
            && self.size() + next.size() <= MAX_COMMIT_BYTES
    }

    /// At least that of its commit.
    pub fn size(&self) -> usize {
        let size = |StoredEvent { kind, data, .. }: &StoredEvent| match data.matches("{\"$clear\":").count() {
            0 => kind.len() + data.len(),
            values => kind.len() + data.len() * 4 / 3 + values * ADDED_BY_SEALING,
        };
        ROOM + self.actor.len() + self.events.iter().map(size).sum::<usize>()
    }
}

fn no_aggregate(stream: &StreamId, domain: &Domain) -> String {
    let known = Vec::from_iter(domain.aggregates.iter().map(|aggregate| aggregate.name)).join(", ");
    format!("the stream {stream} is of no aggregate of this app, which has {known}")
}

fn schema_of(raw: &RawEvent, aggregate: &AggregateDef) -> Result<u32, String> {
    let current = &aggregate.codec.current;
    let kind = quoted(&raw.kind);
    match (raw.schema, current.get(&raw.kind)) {
        (_, None) if !aggregate.codec.has_upcaster_from(&raw.kind) => {
            let known = Vec::from_iter(current.keys().map(String::as_str)).join(", ");
            Err(format!("the type {kind} is unknown; {} has {known}", aggregate.name))
        }
        (Some(schema), _) => Ok(schema),
        (None, Some(1)) => Ok(1),
        (None, _) => Err(format!("{kind} has had several shapes, so its `schema` must be given")),
    }
}

/// How far a stream's history has come.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Reach {
    pub version: Version,
    /// Of the commit that ends there.
    pub id: CommitId,
    pub time: Timestamp,
}

impl Reach {
    /// Before a stream's first event. Outside services get keys that are made from commits' ids, so no two tenants
    /// may have the same.
    pub fn start_in(tenant: &Tenant) -> Self {
        let id = Sha256::digest(tenant.as_str()).first_chunk().copied().filter(|_| !tenant.is_default());
        Self { id: id.unwrap_or_default(), ..Self::default() }
    }

    pub fn of(commit: &Commit) -> Self {
        Self { version: commit.last(), id: commit.id, time: commit.time }
    }

    /// Personal values are left out of the id, which would otherwise confirm a guess after they are forgotten.
    pub fn after(self, arrival: &Arrival) -> Result<Self> {
        let mut hasher = Sha256::new().chain_update(self.id).chain_update(arrival.time.millis().to_be_bytes());
        let mut add = |text: &str| hasher.update([&(text.len() as u64).to_be_bytes(), text.as_bytes()].concat());
        [arrival.stream.as_str(), &arrival.actor].into_iter().for_each(&mut add);
        for event in &arrival.events {
            [&event.kind, &event.schema.to_string(), &withheld(&event.data)?].into_iter().for_each(|text| add(text));
        }
        let id = hasher.finalize().first_chunk().copied().ok_or_else(|| Failure::fault("a hash is too short"))?;
        Ok(Self { version: Version::new(self.version.get() + arrival.events.len() as u64), id, time: arrival.time })
    }
}

/// Up to `most` more; none at the source's end.
pub(crate) async fn next_chunk(source: &mut Arrivals<'_>, most: usize) -> Result<Vec<Result<Arrival, Flaw>>> {
    let mut chunk = Vec::new();
    let mut bytes = 0;
    while chunk.len() < most
        && bytes < CHUNK_BYTES
        && let Some(next) = source.try_next().await?
    {
        bytes += next.as_ref().map_or(0, |arrival| arrival.size() - ROOM);
        chunk.push(next);
    }
    Ok(chunk)
}
