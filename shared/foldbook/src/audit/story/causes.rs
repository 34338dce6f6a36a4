//! Finding the commit that has led to another. A commit has its cause's id but not its stream, so the streams that its
//! events name are searched, around its time.

use crate::{
    commands::StepSender,
    failure::Result,
    handles::Handles,
    log::{Commit, Log},
};
use foldbook_core::{StreamId, Version, erased::Domain};
use futures::TryStreamExt;
use serde_json::Value;
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// Texts in a commit's events that are tried as ids.
const MAX_IDS: usize = 8;
/// How many versions of a stream are searched, back from the commit's time.
const VERSIONS_SEARCHED: u64 = 100;
const CLOCKS_DIFFER_BY: Duration = Duration::from_secs(1);

/// The aggregate whose events the saga or effect follows that has sent this commit's command, itself or by a timer.
pub(super) fn sender_follows(domain: &Domain, commit: &Commit) -> Vec<&'static str> {
    let sagas = domain.sagas.iter().map(|saga| (StepSender::Saga(saga.stored_name), saga.stored_name, saga.source));
    let effects = domain.effects.iter().map(|own| (StepSender::Effect(own.stored_name), own.stored_name, own.source));
    let is_by = |sender: StepSender<'_>| commit.actor == sender.caller().actor();
    let senders = sagas.chain(effects).filter(|(sender, name, _)| is_by(*sender) || is_by(StepSender::Timer(name)));
    senders.map(|(.., source)| source).collect()
}

pub(super) fn is_caused_by(commit: &Commit, cause: &Commit) -> bool {
    commit.causation.as_ref().is_some_and(|id| *id == hex::encode(cause.id))
}

/// The streams and versions that a decision has written beside its home's commit.
pub(super) fn written_with(home: &Commit) -> Vec<(StreamId, Version)> {
    home.outline().into_iter().flatten().filter_map(|part| Some((part.stream?, part.version))).collect()
}

pub(super) struct Causes {
    domain: Arc<Domain>,
    log: Log,
}

impl Causes {
    pub fn new(handles: &Handles) -> Self {
        Self { domain: handles.domain.clone(), log: handles.log.clone() }
    }

    /// The home of the decision that it is a part of, or else its cause.
    pub async fn of(&self, commit: &Commit) -> Result<Option<Commit>> {
        if commit.batch.is_some() && written_with(commit).is_empty() {
            let homes = self
                .domain
                .aggregates
                .iter()
                .filter(|own| own.routes.iter().any(|route| own.decision(&route.path).is_some()));
            let own = (commit.stream.clone(), commit.last());
            let is_its_home = |home: &Commit| written_with(home).contains(&own);
            if let Some(home) = self.search(homes.map(|home| home.name).collect(), commit, is_its_home).await? {
                return Ok(Some(home));
            }
        }
        self.search(sender_follows(&self.domain, commit), commit, |cause| is_caused_by(commit, cause)).await
    }

    async fn search(
        &self,
        aggregates: Vec<&'static str>,
        near: &Commit,
        is_wanted: impl Fn(&Commit) -> bool,
    ) -> Result<Option<Commit>> {
        for stream in named_streams(&aggregates, near) {
            let last = self.version_near(&stream, near).await?;
            let first = Version::new(last.get().saturating_sub(VERSIONS_SEARCHED));
            let mut commits = self.log.read_around(&stream, first, last).await?.commits();
            while let Some(commit) = commits.try_next().await? {
                if is_wanted(&commit) {
                    return Ok(Some(commit));
                }
            }
        }
        Ok(None)
    }

    /// The stream's last version at that commit's time, by bisection: time never goes back within a stream.
    async fn version_near(&self, stream: &StreamId, near: &Commit) -> Result<Version> {
        if *stream == near.stream {
            return Ok(near.version);
        }
        let mut low = 0;
        let mut high = self.log.head_version(stream).await?.get();
        while high - low > VERSIONS_SEARCHED / 10 {
            let middle = low.midpoint(high);
            let commit = self.log.commit_holding(stream, Version::new(middle)).await?;
            if commit.is_some_and(|commit| commit.time <= near.time + CLOCKS_DIFFER_BY) {
                low = middle;
            } else {
                high = middle;
            }
        }
        Ok(Version::new(high))
    }
}

/// The streams of these aggregates that have the commit's own id, or that a text in its events names.
fn named_streams(aggregates: &[&'static str], commit: &Commit) -> BTreeSet<StreamId> {
    let mut values = Vec::from_iter(commit.events.iter().flat_map(|event| event.data.parse::<Value>()));
    let mut ids = BTreeSet::from([commit.stream.id().to_owned()]);
    while let Some(value) = values.pop().filter(|_| ids.len() <= MAX_IDS) {
        match value {
            Value::String(text) if StreamId::new(commit.stream.aggregate(), &text).is_ok() => drop(ids.insert(text)),
            Value::Array(items) => values.extend(items),
            Value::Object(fields) => values.extend(fields.into_iter().map(|(_, value)| value)),
            _ => {}
        }
    }
    let whole =
        ids.iter().flat_map(|id| id.parse::<StreamId>()).filter(|stream| aggregates.contains(&stream.aggregate()));
    let by_id = aggregates.iter().flat_map(|aggregate| ids.iter().flat_map(|id| StreamId::new(aggregate, id)));
    whole.chain(by_id).collect()
}
