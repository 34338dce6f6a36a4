//! Another store as a source. It is only read.
//!
//! A store gives its events a stream at a time, and a transformation may move them. So a survey first finds which
//! streams feed the same new one. Those are then read together, and put in the order of their times.

use super::{
    arrival::{Arrival, Arrivals},
    report::Flaw,
};
use crate::{
    commands::ONCE,
    failure::{Failure, Result},
    handles::Handles,
    log::{Commit, Head},
    vault::Renames,
};
use foldbook_core::{
    StreamId, Version,
    erased::{Domain, REFUSED, RawEvent, Transformation},
};
use futures::{StreamExt, TryStreamExt, stream};
use std::collections::{BTreeMap, BTreeSet};

const MAX_MERGED_BYTES: usize = 1 << 30;

/// One of the source's streams, as the survey found it. No later reading goes past `head`.
pub(crate) struct OldStream {
    pub name: StreamId,
    pub head: Head,
    /// The streams that get its events.
    pub successors: BTreeSet<StreamId>,
    /// Whether each of its events stays alone in its place.
    pub keeps_versions: bool,
    /// Those of commits of which nothing is left in this stream.
    pub keys_dropped: usize,
}

pub(crate) struct OldStore<'a> {
    pub handles: &'a Handles,
    /// That of the new store.
    pub domain: &'a Domain,
    pub through: Option<Transformation>,
    /// The survey finds them.
    pub renames: Renames,
}

impl OldStore<'_> {
    pub async fn survey(&mut self, progress: impl Fn(u64)) -> Result<Vec<OldStream>> {
        let mut names = self.handles.log.streams(None);
        let mut all = Vec::new();
        let mut events = 0;
        while let Some(name) = names.try_next().await? {
            let old = self.survey_one(name.stream).await?;
            events += old.head.version.get();
            progress(events);
            all.push(old);
        }
        self.renames = renames_in(&all);
        Ok(all)
    }

    async fn survey_one(&self, name: StreamId) -> Result<OldStream> {
        let mut commits = self.handles.log.read_all(&name).commits();
        let mut old = OldStream {
            name: name.clone(),
            head: Head::default(),
            successors: BTreeSet::new(),
            keeps_versions: true,
            keys_dropped: 0,
        };
        let mut has_only_refusals = true;
        while let Some(commit) = commits.try_next().await? {
            old.head = crate::log::chain::extend(old.head, &commit)?;
            if !is_a_refusal(&commit) {
                has_only_refusals = false;
                // The check reports a flaw.
                let arrivals = self.arrivals_of(&commit).await?.unwrap_or_default();
                let staying =
                    arrivals.iter().filter(|arrival| arrival.stream == name).map(|arrival| arrival.events.len());
                let staying: usize = staying.sum();
                old.keeps_versions &= staying == commit.events.len();
                old.keys_dropped += if staying == 0 { commit.keys.len() } else { 0 };
                old.successors.extend(arrivals.into_iter().map(|arrival| arrival.stream));
            }
        }
        old.successors.extend(has_only_refusals.then(|| name.clone()));
        Ok(old)
    }

    async fn arrivals_of(&self, commit: &Commit) -> Result<Result<Vec<Arrival>, Flaw>> {
        let place = place_of(commit);
        let mut opener = self.handles.vault.opener();
        let mut events = Vec::new();
        for at in commit.occurrences() {
            let raw = RawEvent {
                stream: commit.stream.to_string(),
                version: Some(at.version),
                time: commit.time,
                actor: commit.actor.clone(),
                kind: at.event.kind.clone(),
                schema: Some(at.event.schema),
                data: opener.unseal(&at.event.data).await?,
            };
            match self.through.map_or(Ok(vec![raw.clone()]), |through| through.apply(raw)) {
                Ok(changed) => events.extend(changed),
                Err(cause) => return Ok(Err(Flaw::at(&place, cause))),
            }
        }
        let mut arrivals = match Arrival::all_of(events, &place, self.domain) {
            Ok(arrivals) => arrivals,
            Err(cause) => return Ok(Err(Flaw::at(&place, cause))),
        };
        carry_keys(commit, &mut arrivals);
        for arrival in &mut arrivals {
            arrival.correlation = Some(commit.correlation_id());
            self.keep_forgotten(&commit.stream, arrival).await?;
            for event in &mut arrival.events {
                event.data = self.renames.in_json(&event.data)?;
            }
        }
        Ok(Ok(arrivals))
    }

    /// A value that is sealed only now belongs to its new stream. That must not bring back one of a forgotten stream.
    async fn keep_forgotten(&self, from: &StreamId, arrival: &mut Arrival) -> Result<()> {
        const OF_ITS_STREAM: &str = "{\"$clear\":[null,";
        for event in arrival.events.iter_mut().filter(|event| event.data.contains(OF_ITS_STREAM)) {
            if arrival.stream != *from && self.handles.vault.is_forgotten(from).await? {
                event.data = event.data.replace(OF_ITS_STREAM, &format!("{{\"$clear\":[\"{from}\","));
            }
        }
        Ok(())
    }

    pub fn arrivals<'a>(&'a self, all: &'a [OldStream]) -> Arrivals<'a> {
        let read = move |group: Vec<&'a OldStream>| match group[..] {
            [alone] => self.arrivals_in(alone),
            _ => stream::once(self.merged(group)).try_flatten().boxed_local(),
        };
        stream::iter(groups(all)).flat_map(read).boxed_local()
    }

    fn arrivals_in<'a>(&'a self, old: &'a OldStream) -> Arrivals<'a> {
        let read = async move |commit: Commit| {
            let arrivals = match is_a_refusal(&commit) {
                true => Vec::from_iter(refusal_in_its_successor(commit, old).map(Ok)),
                false => self
                    .arrivals_of(&commit)
                    .await?
                    .map_or_else(|flaw| vec![Err(flaw)], |all| all.into_iter().map(Ok).collect()),
            };
            Ok(stream::iter(arrivals).map(Ok))
        };
        let commits = self.handles.log.read(&old.name, Version::ZERO.next(), old.head.version).commits();
        commits.and_then(read).try_flatten().boxed_local()
    }

    async fn merged<'a>(&'a self, group: Vec<&'a OldStream>) -> Result<Arrivals<'a>> {
        let mut all = Vec::new();
        let mut bytes = 0;
        for old in &group {
            let mut arrivals = self.arrivals_in(old);
            while let Some(arrival) = arrivals.try_next().await? {
                bytes += arrival.as_ref().map_or(0, Arrival::size);
                all.push(arrival);
                if bytes > MAX_MERGED_BYTES {
                    let cause = "and the streams that share events with it are too long to be merged in memory";
                    return Err(Failure::too_large(format!("{} {cause}", old.name)));
                }
            }
        }
        all.sort_by_key(|arrival| arrival.as_ref().ok().map(|arrival| arrival.time));
        Ok(stream::iter(all).map(Ok).boxed_local())
    }
}

/// They go with the first that is left of the commit, in its own stream if any is. Once-only keys may name
/// versions, so those that the domain finds in the new events take their place.
fn carry_keys(commit: &Commit, arrivals: &mut [Arrival]) {
    let has_once_keys = arrivals.iter().any(|arrival| !arrival.keys.is_empty());
    let kept = commit.keys.iter().filter(|key| !(has_once_keys && key.starts_with(ONCE))).cloned();
    if let Some(successor) = arrivals.iter_mut().min_by_key(|arrival| arrival.stream != commit.stream) {
        successor.keys.extend(kept);
    }
}

fn place_of(commit: &Commit) -> String {
    format!("{} version {}", commit.stream, commit.version)
}

fn is_a_refusal(commit: &Commit) -> bool {
    commit.events.iter().any(|event| event.kind == REFUSED)
}

/// No domain sees a recorded refusal, and no transformation does. It goes where its stream's events go.
fn refusal_in_its_successor(commit: Commit, old: &OldStream) -> Option<Arrival> {
    let stream = old.successors.get(&old.name).or(old.successors.first())?.clone();
    let place = place_of(&commit);
    let correlation = Some(commit.correlation_id());
    let Commit { time, actor, events, keys, .. } = commit;
    Some(Arrival {
        place,
        stream,
        after: Version::ZERO,
        time,
        actor,
        events,
        keys,
        states_once_keys: true,
        correlation,
    })
}

/// A stream is renamed if all of it goes to one other, which gets nothing else.
fn renames_in(all: &[OldStream]) -> Renames {
    let renamed = |group: Vec<&OldStream>| match group[..] {
        [OldStream { name, successors, .. }] if successors.len() == 1 && !successors.contains(name) => {
            Some((name.clone(), successors.first()?.clone()))
        }
        _ => None,
    };
    Renames(groups(all).into_iter().filter_map(renamed).collect())
}

/// The sets of streams that are joined by common successors, each in the order of their names.
fn groups(all: &[OldStream]) -> Vec<Vec<&OldStream>> {
    let mut givers = BTreeMap::<&StreamId, Vec<&OldStream>>::new();
    all.iter()
        .for_each(|old| old.successors.iter().for_each(|successor| givers.entry(successor).or_default().push(old)));
    let mut taken = BTreeSet::new();
    let mut groups = Vec::new();
    for first in all {
        let mut group = Vec::new();
        let mut found = vec![first];
        while let Some(old) = found.pop() {
            if taken.insert(&old.name) {
                group.push(old);
                found.extend(old.successors.iter().filter_map(|successor| givers.remove(successor)).flatten());
            }
        }
        group.sort_by_key(|old| &old.name);
        groups.extend((!group.is_empty()).then_some(group));
    }
    groups
}
