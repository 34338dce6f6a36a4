//! Events for an auditor: filtered, in today's shape, with personal values withheld.

use crate::{
    aws::Aws,
    encoding::raw_json,
    error::Error,
    event_files::EventFiles,
    failure::Failure,
    feed::FeedReader,
    handles::Handles,
    log::{Log, NO_END},
    operate::{Visit, Walker},
    store::Store,
    streams::{Aggregates, Event, History},
    vault::withheld,
};
use foldbook_core::{
    StreamId, Timestamp, Version,
    erased::{Domain, REFUSED, UNCHANGED, quoted},
};
use futures::TryStreamExt;
use std::{collections::BTreeMap, sync::Arc};

const EVENTS_A_PAGE: usize = 1000;

/// Which events to list. Each part that is set must hold.
#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub stream: Option<StreamId>,
    /// At or after.
    pub since: Option<Timestamp>,
    /// At or before.
    pub until: Option<Timestamp>,
    /// Any of these, by today's names.
    pub types: Vec<String>,
    pub actor: Option<String>,
}

/// How far following has come: in one stream, or in each partition of the feed.
#[derive(Clone, Debug, Default)]
pub struct Followed {
    version: Version,
    positions: BTreeMap<u32, u64>,
}

const ACTORS: &str = "but for adopted history, an actor is jwt:SUBJECT, iam:ARN or system:NAME";

impl EventFilter {
    /// An actor of no known kind is a typo, unless adopted history has brought it.
    fn bare_actor(&self) -> Option<&str> {
        self.actor.as_deref().filter(|actor| !["jwt:", "iam:", "system:"].iter().any(|kind| actor.starts_with(kind)))
    }

    fn admits_commit(&self, time: Timestamp, actor: &str) -> bool {
        self.since.is_none_or(|since| time >= since)
            && self.until.is_none_or(|until| time <= until)
            && self
                .actor
                .as_ref()
                .is_none_or(|wanted| wanted == actor || foldbook_core::erased::pseudonymous(wanted) == actor)
    }

    pub(super) fn admits(&self, event: &Event) -> bool {
        self.admits_commit(event.time, &event.actor) && (self.types.is_empty() || self.types.contains(&event.kind))
    }

    /// To an auditor, a typo must not look like proof that nothing happened.
    pub(super) fn check(&self, domain: &Domain) -> Result<(), Error> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since > until) {
            return Err(Error::Invalid("the time range ends before it starts".into()));
        }
        let types = domain.aggregates.iter().flat_map(|aggregate| aggregate.codec.current.keys());
        let known: Vec<&str> = types.map(String::as_str).chain([REFUSED, UNCHANGED]).collect();
        match self.types.iter().find(|kind| !known.contains(&kind.as_str())) {
            Some(kind) => {
                Err(Error::Invalid(format!("there is no event type {}; there are {}", quoted(kind), known.join(", "))))
            }
            None => Ok(()),
        }
    }

    fn pass<E: From<Error>>(&self, mut event: Event, sink: &mut impl FnMut(Event) -> Result<(), E>) -> Result<(), E> {
        if self.admits(&event) {
            event.data = withheld(event.data.get()).and_then(raw_json).map_err(public::<E>)?;
            sink(event)?;
        }
        Ok(())
    }
}

/// A failure as the error type of the caller's sink.
fn public<E: From<Error>>(failure: Failure) -> E {
    Error::from(failure).into()
}

impl EventFiles {
    pub fn of(store: &Store) -> Self {
        Self::new(store.handles())
    }
}

/// `foldbook events`.
pub struct EventLister {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    log: Log,
    aggregates: Aggregates,
    history: History,
    feed: FeedReader,
    walker: Walker,
}

impl EventLister {
    pub fn of(store: &Store) -> Self {
        Self::new(store.handles())
    }

    fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            log: handles.log.clone(),
            aggregates: handles.aggregates.clone(),
            history: handles.history(),
            feed: FeedReader::new(handles),
            walker: Walker::new(handles),
        }
    }

    /// Gives `sink` every matching event, a stream at a time and in order within each.
    pub async fn events<E: From<Error>>(
        &self,
        filter: &EventFilter,
        mut sink: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.check_filter(filter)?;
        let mut streams = self.walker.walk(filter.stream.as_ref());
        let mut found_any = false;
        let mut sink = |event| {
            found_any = true;
            sink(event)
        };
        while let Some(Visit { handles, name }) = streams.try_next().await.map_err(public::<E>)? {
            if Self::new(&handles).stream_events(&name.stream, &mut Version::default(), filter, &mut sink).await? == 0 {
                return Err(public(Failure::no_stream(&name.stream)));
            }
        }
        match filter.bare_actor().filter(|_| !found_any) {
            Some(actor) => {
                Err(Error::Invalid(format!("no such event has the actor {}: {ACTORS}", quoted(actor))).into())
            }
            None => Ok(()),
        }
    }

    /// Gives `sink` the matching events that earlier calls with `followed` have not given, from the
    /// start of history. Without a stream they come from the feed, and so only once relayed.
    pub async fn follow_events<E: From<Error>>(
        &self,
        filter: &EventFilter,
        followed: &mut Followed,
        mut sink: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.check_filter(filter)?;
        if let Some(actor) = filter.bare_actor() {
            return Err(Error::Invalid(format!("the actor {} cannot be followed: {ACTORS}", quoted(actor))).into());
        }
        if let Some(stream) = &filter.stream {
            return self.stream_events(stream, &mut followed.version, filter, &mut sink).await.map(drop);
        }
        self.aws.require_a_tenant().map_err(public::<E>)?;
        let partitions = self.aws.resources.feed_partitions;
        if partitions == 0 {
            return Err(
                Error::Invalid("the feed is switched off, so only a single stream can be followed".into()).into()
            );
        }
        for partition in 0..partitions {
            let position = followed.positions.entry(partition).or_default();
            let mut more = true;
            while more {
                let page = self.feed.sealed_page(partition, *position, EVENTS_A_PAGE).await.map_err(public::<E>)?;
                (*position, more) = (page.position, page.more);
                page.items.into_iter().try_for_each(|event| filter.pass(event, &mut sink))?;
            }
        }
        Ok(())
    }

    /// Reads on from the end of a commit, and says how many commits it met.
    async fn stream_events<E: From<Error>>(
        &self,
        stream: &StreamId,
        after: &mut Version,
        filter: &EventFilter,
        sink: &mut impl FnMut(Event) -> Result<(), E>,
    ) -> Result<u64, E> {
        let history = &self.history;
        let mut met = 0;
        let mut commits = self.log.read(stream, after.next(), NO_END).commits();
        while let Some(commit) = commits.try_next().await.map_err(public::<E>)? {
            met += 1;
            // Time never goes back within a stream.
            if filter.until.is_some_and(|until| commit.time > until) {
                break;
            }
            if filter.admits_commit(commit.time, &commit.actor) {
                for at in commit.occurrences() {
                    filter.pass(history.shown(&commit, at).map_err(public::<E>)?, sink)?;
                }
            }
            *after = commit.last();
        }
        Ok(met)
    }

    fn check_filter(&self, filter: &EventFilter) -> Result<(), Error> {
        if let Some(stream) = &filter.stream {
            self.aggregates.of(stream)?;
        }
        filter.check(&self.domain)
    }
}
