//! Putting a story together, depth first.

use super::super::masking::PersonalValues;
use super::{
    causes::{Causes, is_caused_by, sender_follows},
    line::{Story, StoryKind, StoryLine},
    sequels::{Sequel, Sequels},
};
use crate::{
    commands::StepSender, error::Error, failure::Result, handles::Handles, log::Commit, progress::Registry,
    store::Store,
};
use foldbook_core::{StreamId, Timestamp, Version};
use futures::TryStreamExt;
use std::collections::{BTreeMap, BTreeSet};

/// How many of the stream's own versions one story tells.
const VERSIONS_TOLD: u64 = 100;
const MAX_LINES: usize = 1000;
/// The commits of a stream that are looked through for an effect's steps.
const LOOKED_THROUGH: usize = 20;

/// A commit's stream and first version.
type CommitPlace = (StreamId, Version);

fn place_of(commit: &Commit) -> CommitPlace {
    (commit.stream.clone(), commit.version)
}

/// A sequel that has yet to be told.
struct Untold {
    sequel: Sequel,
    depth: usize,
    /// The time of its cause.
    since: Option<Timestamp>,
}

/// `foldbook story`, and the console's.
pub struct Storyteller {
    handles: Handles,
    causes: Causes,
    sequels: Sequels,
    /// Commits that have been read, and may yet turn out to follow from another.
    at_hand: BTreeMap<CommitPlace, Commit>,
    told: BTreeSet<CommitPlace>,
    lines: Vec<StoryLine>,
}

impl Storyteller {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self {
            handles: handles.clone(),
            causes: Causes::new(handles),
            sequels: Sequels::new(handles),
            at_hand: BTreeMap::new(),
            told: BTreeSet::new(),
            lines: Vec::new(),
        }
    }

    /// The story of a stream's last hundred versions, or of those up to `until`.
    pub async fn tell(
        mut self,
        stream: &StreamId,
        until: Option<Version>,
        personal: PersonalValues,
    ) -> Result<Story, Error> {
        self.handles.aggregates.of(stream)?;
        self.handles.log.require(stream).await?;
        let registry = &self.handles.registrar.read().await?;
        let head = self.handles.log.head_version(stream).await?;
        let last = until.map_or(head, |until| until.clamp(Version::new(1), head));
        let own = self.read(stream, Version::new(last.get().saturating_sub(VERSIONS_TOLD - 1)), last).await?;
        let first = own.first().map_or(last, |commit| commit.version);
        let mut is_cut = false;
        for commit in own {
            if !is_cut && !self.told.contains(&place_of(&commit)) {
                let root = self.first_cause_of(commit).await?;
                is_cut = !self.tell_from(root, registry).await?;
            }
        }
        self.lines.extend(self.sequels.timers_before(stream, first).await?);
        let values = self.lines.iter_mut().flat_map(|line| &mut line.events).map(|event| &mut event.data);
        self.handles.vault.open_each(personal.reader(), values.collect()).await?;
        let earlier = first.get().checked_sub(1).filter(|version| *version > 0).map(Version::new);
        Ok(Story { lines: self.lines, earlier, is_cut })
    }

    async fn read(&mut self, stream: &StreamId, first: Version, last: Version) -> Result<Vec<Commit>> {
        let commits: Vec<_> = self.handles.log.read_around(stream, first, last).await?.commits().try_collect().await?;
        self.keep_at_hand(commits.clone());
        Ok(commits)
    }

    fn keep_at_hand(&mut self, commits: impl IntoIterator<Item = Commit>) {
        self.at_hand.extend(commits.into_iter().map(|commit| (place_of(&commit), commit)));
    }

    /// A long chain, as of timers that set the next, is not followed to its start.
    async fn first_cause_of(&mut self, mut commit: Commit) -> Result<Commit> {
        for _ in 0..LOOKED_THROUGH {
            let cause = self.causes.of(&commit).await?;
            let Some(cause) = cause.filter(|cause| !self.told.contains(&place_of(cause))) else { break };
            self.keep_at_hand([std::mem::replace(&mut commit, cause)]);
        }
        Ok(commit)
    }

    /// False if the story has reached its limit.
    async fn tell_from(&mut self, root: Commit, registry: &Registry) -> Result<bool> {
        let mut untold = vec![Untold { sequel: Sequel::Commit(root.into(), None), depth: 0, since: None }];
        while let Some(Untold { sequel, depth, since }) = untold.pop() {
            if self.lines.len() >= MAX_LINES {
                return Ok(false);
            }
            let line = match sequel {
                Sequel::Other(line) => line,
                Sequel::Commit(commit, _) if !self.told.insert(place_of(&commit)) => continue,
                Sequel::Commit(commit, step) => {
                    let sequels = self.sequels_of(&commit, registry).await?.into_iter().rev();
                    untold.extend(sequels.map(|sequel| Untold { sequel, depth: depth + 1, since: Some(commit.time) }));
                    self.line_of(&commit, step, depth)?
                }
            };
            let after_ms = since.zip(line.time).map(|(since, time)| time.since(since).as_millis() as u64);
            self.lines.push(StoryLine { depth, after_ms, ..line });
        }
        Ok(true)
    }

    /// Those that the app's code gives, and then any other commit at hand that names this one as its cause.
    async fn sequels_of(&mut self, commit: &Commit, registry: &Registry) -> Result<Vec<Sequel>> {
        let mut sequels = self.sequels.of(commit, registry).await?;
        if sequels.iter().any(|sequel| matches!(sequel, Sequel::Other(line) if line.kind == StoryKind::Effect)) {
            let last = Version::new(commit.last().get() + LOOKED_THROUGH as u64);
            self.read(&commit.stream, commit.last().next(), last).await?;
            for stream in self.sequels.reached_by_effects(&commit.stream) {
                let newest = self.handles.log.newest(&stream, LOOKED_THROUGH as i32).await?;
                self.keep_at_hand(newest);
            }
        }
        let mut caused = Vec::from_iter(self.at_hand.values().filter(|other| is_caused_by(other, commit)).cloned());
        caused.sort_by_key(|other| other.time);
        sequels.extend(caused.into_iter().map(|other| Sequel::Commit(other.into(), None)));
        Ok(sequels)
    }

    fn line_of(&self, commit: &Commit, step: Option<String>, depth: usize) -> Result<StoryLine> {
        let history = self.handles.history();
        let cause = commit.causation.as_ref().filter(|_| depth == 0).map(|id| {
            if !StepSender::follows_a_commit(&commit.actor) {
                return format!("caused by the message {id}");
            }
            let sources = sender_follows(&self.handles.domain, commit).join(" or ");
            format!("caused by the commit {id} of some {sources}, which the console's Correlation page can find")
        });
        Ok(StoryLine {
            time: Some(commit.time),
            detail: cause,
            events: commit.occurrences().map(|at| history.shown(commit, at)).collect::<Result<_>>()?,
            ..StoryLine::new(StoryKind::Commit, &commit.stream, step.unwrap_or(commit.actor.clone()))
        })
    }
}
