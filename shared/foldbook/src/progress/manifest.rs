//! What the store knows of the code that runs on it: its last deploys, and every form that a stored event may have.
//!
//! It lies beside the registry, so that a process gets both with its first read. It changes only with a deploy.

use super::{
    event_type::EventType,
    followers::{FollowerId, Starts},
    registry::Registry,
};
use crate::{
    aws::{Export, Key, Record, RecordKind, Table},
    encoding::{UnknownFields, short_hash},
};
use foldbook_core::{
    Timestamp,
    erased::{AggregateDef, Domain, Form},
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A deploy of any of these builds again is a rollback.
const DEPLOYS_KEPT: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Oldest first, and each build once.
    pub deploys: Vec<Deploy>,
    pub aggregates: BTreeMap<String, KnownAggregate>,
    /// Those of the build that ran last, and those that earlier builds had, each with its `SINCE`.
    pub followers: Starts,
    pub former_followers: Starts,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl Record for Manifest {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "registry", export: Export::Never };
}

/// A build that has passed the check, and what the check has found must be done for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Deploy {
    /// From 1. Code with a lower number than the registry's has been replaced.
    pub number: u64,
    pub build: String,
    /// Before any of its functions served. Its new followers start here.
    pub at: Timestamp,
    /// False until its first tick, so also if the deploy has failed.
    pub has_run: bool,
    /// For each view whose code has been seen to give other rows, the deploy at which that was last so.
    pub revisions: BTreeMap<String, u64>,
    /// The names of unique values that it claims in the sample.
    pub unique_names: BTreeSet<String>,
    /// Those whose values must be taken for earlier events.
    pub backfill: BTreeSet<String>,
    /// In a rollback, the followers that must not run, each with the cause.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stopped: BTreeMap<FollowerId, String>,
}

impl Deploy {
    /// Whether `again` is the same build, with nothing further to rebuild or backfill.
    pub fn asks_all_of(&self, again: &Self) -> bool {
        let is_alike = self.revisions == again.revisions && again.unique_names.is_subset(&self.unique_names);
        self.build == again.build && self.stopped == again.stopped && is_alike && again.backfill.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownAggregate {
    pub is_common: bool,
    /// A hash of its state's fields, its `STATE_VERSION` and its events' versions.
    pub state_shape: u32,
    /// By `EventType`. A type has several forms if the newest does not cover those before it.
    pub forms: BTreeMap<EventType, Vec<Form>>,
    /// In a store that is older than its manifest, every type that the first build could read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub perhaps_stored: BTreeSet<EventType>,
}

impl Manifest {
    pub fn key() -> Key<Self> {
        Key::unowned("manifest")
    }

    pub fn deploy_of(&self, build: &str) -> Option<&Deploy> {
        self.deploys.iter().find(|deploy| deploy.build == build)
    }

    /// The deploy that has last worked on the registry.
    pub fn running(&self, registry: &Registry) -> Option<&Deploy> {
        let older = || self.deploys.iter().rfind(|deploy| deploy.has_run);
        self.deploys.iter().find(|deploy| deploy.number == registry.deploy).or_else(older)
    }

    /// The types of each aggregate that have been stored, as far as is known.
    pub fn stored_types<'a>(&'a self, registry: &'a Registry) -> BTreeMap<&'a str, BTreeSet<&'a EventType>> {
        let older = self.aggregates.iter().map(|(name, known)| (name, &known.perhaps_stored));
        let mut all = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, types) in registry.stored.iter().chain(older).filter(|(_, types)| !types.is_empty()) {
            all.entry(name.as_str()).or_default().extend(types);
        }
        all
    }

    /// The names of unique values that an earlier build claimed, and the running one does not.
    pub fn lapsed_names(&self, registry: &Registry) -> BTreeSet<&String> {
        let claimed_now = |name: &String| self.running(registry).is_some_and(|now| now.unique_names.contains(name));
        let earlier = self.deploys.iter().filter(|deploy| deploy.has_run);
        earlier.flat_map(|deploy| &deploy.unique_names).filter(|name| !claimed_now(name)).collect()
    }

    /// Whether this code would go on using the states that the running build has stored.
    pub fn passes_on_states(&self, to: &AggregateDef) -> bool {
        to.keeps_states && self.aggregates.get(to.name).is_none_or(|known| known.state_shape == short_hash(&to.shape))
    }

    pub fn next_number(&self, registry: &Registry) -> u64 {
        self.deploys.last().map_or(0, |last| last.number).max(registry.deploy) + 1
    }

    /// Deploys that have failed go first, so that they never push out a build that may come back.
    pub fn add(&mut self, mut deploy: Deploy) {
        deploy.has_run = self.deploy_of(&deploy.build).is_some_and(|earlier| earlier.has_run);
        self.deploys.retain(|earlier| earlier.build != deploy.build);
        if self.deploys.len() >= DEPLOYS_KEPT {
            let but_the_last = &self.deploys[..self.deploys.len() - 1];
            self.deploys.remove(but_the_last.iter().position(|earlier| !earlier.has_run).unwrap_or(0));
        }
        self.deploys.push(deploy);
    }

    /// Notes that this build runs, and so may have stored anything that it can write.
    pub fn note_running(&mut self, build: &str, domain: &Domain, registry: &Registry) {
        self.deploys.iter_mut().filter(|deploy| deploy.build == build).for_each(|deploy| deploy.has_run = true);
        // While one is stopped, the next build must still answer for the one that it looks like.
        if self.deploy_of(build).is_none_or(|deploy| deploy.stopped.is_empty()) {
            self.former_followers.append(&mut std::mem::replace(&mut self.followers, FollowerId::all_of(domain)));
            self.former_followers.retain(|id, _| !self.followers.contains_key(id));
        }
        let has_unnoted_history = self.aggregates.is_empty() && !registry.notes_every_type;
        for aggregate in &domain.aggregates {
            let known = self.aggregates.entry(aggregate.name.into()).or_default();
            if has_unnoted_history {
                known.perhaps_stored = readable_types(aggregate).collect();
            }
            known.is_common = aggregate.is_common;
            known.state_shape = short_hash(&aggregate.shape);
            known.add_forms(aggregate, registry.stored.get(aggregate.name));
        }
    }
}

impl KnownAggregate {
    fn add_forms(&mut self, aggregate: &AggregateDef, noted: Option<&BTreeSet<EventType>>) {
        let is_stored =
            |kind: &EventType| self.perhaps_stored.contains(kind) || noted.is_some_and(|all| all.contains(kind));
        // A type that an upcaster still writes may yet be stored in the form that it had.
        let older = BTreeSet::from_iter(aggregate.codec.older_types());
        self.forms.retain(|kind, _| is_stored(kind) || older.contains(&(kind.kind.as_str(), kind.schema)));
        for (kind, form) in aggregate.event_forms() {
            let Some(&schema) = aggregate.codec.current.get(kind) else { continue };
            let forms = self.forms.entry(EventType { kind: kind.clone(), schema }).or_default();
            forms.retain(|older| !form.covers(older));
            forms.push(form.clone());
        }
    }
}

fn readable_types(aggregate: &AggregateDef) -> impl Iterator<Item = EventType> {
    let current = aggregate.codec.current.iter().map(|(kind, schema)| (kind.as_str(), *schema));
    let older = aggregate.codec.older_types().map(|(kind, schema)| (kind as &str, schema));
    current.chain(older).map(|(kind, schema)| EventType { kind: kind.into(), schema })
}
