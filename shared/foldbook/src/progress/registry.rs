//! The one record that says which generations of each view exist, which is served, and which jobs are under way.
//!
//! docs/how-it-works.md explains its protocol, under "The registry".

use super::{
    consumer_id::{ConsumerId, GenerationId},
    event_type::EventType,
    followers::{FollowerId, Starts},
    generations::{Generations, ViewCode},
};
use crate::{
    aws::{Export, ItemKey, Record, RecordKind, Table},
    encoding::UnknownFields,
    migrate::{Format, registry_to_read, registry_to_store},
};
use foldbook_core::{Schedule, Tenant, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(crate) struct Registry {
    #[serde(default)]
    pub format: Format,
    /// The name of the app that last worked here.
    pub app: Option<String>,
    /// The claim by which that app finds a tenant, so that an operator's process can do alike.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant_claim: Option<String>,
    /// Whether a named tenant can have been served. It is never taken back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_tenants: bool,
    /// The number of the newest deploy that has worked here.
    #[serde(default)]
    pub deploy: u64,
    /// The last deploy that has ended, and whose long streams have been sent for new snapshots.
    #[serde(default)]
    pub settled: u64,
    /// The last deploy whose unique values have been taken for earlier events.
    #[serde(default)]
    pub backfilled: u64,
    /// From when no invocation of the code before `deploy` can still be running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub older_code_gone: Option<Timestamp>,
    /// What the check holds against the code that runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfit: Vec<String>,
    /// The event types that the relay has met, by aggregate.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stored: BTreeMap<String, BTreeSet<EventType>>,
    /// False in a store that had events before the relay began to note their types.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub notes_every_type: bool,
    /// Whether each subject knows all streams that hold its values. After a migration, a job must find them first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub knows_mentions: bool,
    /// None if the keys table has to be gone through, as after an import.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<KeysPass>,
    /// Views and replayable effects, by name.
    pub views: BTreeMap<String, Generations>,
    /// For each partition count that the feed has had, whether it has all history.
    pub feeds: BTreeMap<u32, bool>,
    /// Scans under way, by id.
    pub jobs: BTreeMap<String, Job>,
    /// When each saga, effect and publisher joined the running app; none if it was there from the start.
    #[serde(rename = "followers")]
    pub joined: Starts,
    /// Those of them that code has run without, as after a rollback. They may have missed events.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub absent: BTreeSet<FollowerId>,
    /// The app's own schedules, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub schedules: BTreeMap<String, KnownSchedule>,
    /// The rows that any stream can change and that somebody may be watching, by their marks or their view's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub watched: BTreeMap<String, WatchedSpan>,
    /// Only format 2 has set it, for an import that did not finish. No tenant's side effects run until one does.
    pub importing: bool,
    /// While set, nothing is added to the feed. Whoever ends the pause marks the feed as incomplete, and a job fills it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub feed_is_paused: bool,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownSchedule {
    pub schedule: Schedule,
    /// A time at which it had that rule.
    pub as_of: Timestamp,
    /// At this occurrence, the tenants that are new get it too.
    pub next: Timestamp,
    /// Once the code lacks the schedule: a tenant that is still owed an occurrence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owed_in: Option<Tenant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WatchedSpan {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Serialize for Registry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = Self::serialize(self, serde_json::value::Serializer).map_err(ser::Error::custom)?;
        registry_to_store(fields).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Registry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = registry_to_read(Value::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Self::deserialize(fields).map_err(de::Error::custom)
    }
}

impl Record for Registry {
    // An export's header carries `joined`. The rest describes this store's own tables.
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "registry", export: Export::Never };
}

/// How far `maintenance/keys.rs` has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeysPass {
    /// The KMS keys that it wraps for.
    pub kms_keys: Vec<String>,
    /// From when a Scan is the last. None once that has ended.
    pub last_from: Option<Timestamp>,
    /// Whether the Scan that is under way, or else the next, is the last.
    pub is_last: bool,
    pub after: Option<ItemKey>,
}

impl KeysPass {
    /// Whether this KMS key opens all data.
    pub fn has_wrapped_for(&self, kms_key: &str) -> bool {
        self.last_from.is_none() && self.kms_keys.iter().any(|own| own == kms_key)
    }
}

/// A consistent Scan that brings consumers up to every stream's head.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Job {
    pub scope: Scope,
    pub segments: u32,
    /// A cap on commits a second, over all segments.
    pub rate: Option<u32>,
    pub started: Timestamp,
    /// Its Scan is done, and its view is about to switch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_ending: bool,
    #[serde(flatten)]
    pub(super) unknown: UnknownFields,
}

/// Which consumers a job is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scope {
    /// Every consumer, as an operator asked: a reconcile.
    Everything,
    /// The same in these tenants, after a pause or a copy.
    Tenants(BTreeSet<Tenant>),
    /// Every consumer, because a saga, effect or publisher has joined or returned.
    #[serde(rename = "followers")]
    Joined,
    /// The feed with this many partitions.
    Feed(u32),
    #[serde(rename = "view")]
    Generation(GenerationId),
    /// No consumer, but the unique values that this deploy must take for earlier events.
    Backfill(u64),
    /// No consumer, but the streams that hold other subjects' values.
    Mentions,
    /// A kind that a later release has added. This code keeps the job, and leaves the work to that release.
    #[serde(untagged)]
    Unknown(Value),
}

impl Scope {
    pub fn is_a_reconcile(&self) -> bool {
        matches!(self, Self::Everything | Self::Tenants(_))
    }
}

impl Registry {
    pub(super) fn of_a_new_store() -> Self {
        Self { format: Format::NEWEST, notes_every_type: true, knows_mentions: true, ..Self::default() }
    }

    /// Whether messages and timers must be left waiting.
    pub fn pauses_side_effects(&self) -> bool {
        self.importing || self.format.awaits_migration()
    }

    /// The jobs that this code can work on, with their ids.
    pub fn known_jobs(&self) -> impl Iterator<Item = (&String, &Job)> {
        self.jobs.iter().filter(|(_, job)| !matches!(job.scope, Scope::Unknown(_)))
    }

    /// Adds a job in place of any other with its scope, whose Scan may have passed what this one is for.
    pub(super) fn add_job(&mut self, id: String, job: Job) {
        // Someone may be waiting for an earlier reconcile, and would take its removal for its end.
        if !job.scope.is_a_reconcile() {
            self.jobs.retain(|_, other| other.scope != job.scope);
        }
        self.jobs.insert(id, job);
    }

    /// Ends a job whose Scan is done. If it has been voided meanwhile, nothing becomes complete.
    pub fn finish_job(&mut self, id: &str) {
        match self.jobs.remove(id).map(|job| job.scope) {
            Some(Scope::Feed(partitions)) => drop(self.feeds.insert(partitions, true)),
            Some(Scope::Generation(GenerationId { view, number })) => {
                let generations = self.views.entry(view).or_default();
                generations.set_complete(number, true);
                if !generations.hold {
                    generations.switch();
                }
            }
            Some(Scope::Backfill(deploy)) => self.backfilled = self.backfilled.max(deploy),
            Some(Scope::Mentions) => self.knows_mentions = true,
            Some(Scope::Everything | Scope::Tenants(_) | Scope::Joined | Scope::Unknown(_)) | None => {}
        }
    }

    /// Makes a new, empty generation the candidate, in place of any other.
    pub fn add_generation(&mut self, code: &ViewCode) -> GenerationId {
        let generation = GenerationId::new(code.name, self.views.entry(code.name.into()).or_default().add(code));
        self.make_candidate(&generation);
        generation
    }

    pub fn make_candidate(&mut self, GenerationId { view, number }: &GenerationId) {
        let replaced = self.views.entry(view.clone()).or_default().candidate.replace(*number);
        if let Some(replaced) = replaced.filter(|replaced| replaced != number) {
            self.invalidate(&GenerationId::new(view, replaced));
        }
    }

    /// Records that a generation has missed something, which voids any Scan under way for it.
    pub fn invalidate(&mut self, generation: &GenerationId) {
        if let Some(generations) = self.views.get_mut(&generation.view) {
            generations.set_complete(generation.number, false);
        }
        self.jobs.retain(|_, job| !matches!(&job.scope, Scope::Generation(own) if own == generation));
    }

    /// Whether the view cannot switch for the next `STEADY_FOR`.
    pub fn is_steady(&self, view: &str) -> bool {
        let is_ending = |job: &Job| job.is_ending && matches!(&job.scope, Scope::Generation(own) if own.view == view);
        let may_be_switched = |all: &Generations| all.live().any(|live| live.is_candidate && live.complete);
        !self.jobs.values().any(is_ending) && !self.views.get(view).is_some_and(may_be_switched)
    }

    pub fn is_active(&self, generation: &GenerationId) -> bool {
        self.views.get(&generation.view).is_some_and(|all| all.active == Some(generation.number))
    }

    pub fn is_candidate(&self, generation: &GenerationId) -> bool {
        self.views.get(&generation.view).is_some_and(|all| all.candidate == Some(generation.number))
    }

    /// Whether this is a generation that is no longer written.
    pub fn has_retired(&self, consumer: &ConsumerId) -> bool {
        let retired = |id: &GenerationId| {
            self.having_numbered(id).is_some_and(|all| all.retired.is_some() || !all.is_live(id.number))
        };
        consumer.generation().is_some_and(retired)
    }

    /// Whether this is a generation whose rows are removed.
    pub fn has_removed(&self, consumer: &ConsumerId) -> bool {
        let removed = |id: &GenerationId| self.having_numbered(id).is_some_and(|all| !all.all.contains_key(&id.number));
        consumer.generation().is_some_and(removed)
    }

    /// None for a generation that was added after this registry was read, and so must be left alone.
    fn having_numbered(&self, generation: &GenerationId) -> Option<&Generations> {
        self.views.get(&generation.view).filter(|all| generation.number <= all.last_number)
    }

    /// Whether a follower should act on an event of this time. It starts at its `SINCE`, or else when it joined.
    pub fn should_act(&self, follower: &FollowerId, since: Option<Timestamp>, time: Timestamp) -> bool {
        since.or_else(|| follower.start_in(&self.joined).flatten()).is_none_or(|start| time >= start)
    }

    /// Every publisher that this aggregate has ever had.
    pub fn publishers_of<'a>(&'a self, aggregate: &'a str) -> impl Iterator<Item = &'a ConsumerId> {
        self.joined.keys().filter_map(move |id| match id {
            FollowerId::Of { source, consumer: consumer @ ConsumerId::Publisher(_) } if source == aggregate => {
                Some(consumer)
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;
    use proptest::{collection::vec, prelude::*};
    use serde_json::json;

    fn job(scope: Scope) -> Job {
        Job {
            scope,
            segments: 1,
            rate: None,
            started: Timestamp::default(),
            is_ending: false,
            unknown: UnknownFields::new(),
        }
    }

    #[test]
    fn a_rewrite_keeps_the_fields_and_jobs_of_a_later_release() {
        let job = |scope| json!({"scope": scope, "segments": 1, "rate": null, "started": "1970-01-01T00:00:00.000Z", "lane": 2});
        let mut stored = json!({
            "app": "bank", "feeds": {"1": true}, "followers": {"mail": null}, "import_under_way": false, "regions": 2,
            "format": {"level": 3}, "deploy": 2, "settled": 1, "backfilled": 0,
            "views": {"total": {
                "active": 1, "candidate": null, "hold": false, "declined": null, "last_generation": 1, "tenants": true,
                "generations": {"1": {"version": 1, "complete": true, "shards": ["by-day"]}},
            }},
            "jobs": {
                "a": job(json!("everything")), "b": job(json!("followers")), "c": job(json!({"feed": 1})),
                "d": job(json!({"view": ["total", 1]})), "e": job(json!({"remove-tenant": "acme"})), "f": job(json!("compact")),
            },
        });
        let mut registry: Registry = serde_json::from_str(&stored.to_string()).unwrap();
        assert_eq!(Vec::from_iter(registry.known_jobs().map(|(id, _)| id)), ["a", "b", "c", "d"]);
        registry.importing = true;
        stored["import_under_way"] = true.into();
        let mut rewritten = json!(registry);
        assert!(rewritten.as_object_mut().unwrap().remove("importing").unwrap().is_string());
        assert_eq!(rewritten, stored);
    }

    #[test]
    fn a_generation_newer_than_the_registry_is_neither_retired_nor_removed() {
        let mut registry = Registry::default();
        let code = |version| ViewCode { name: "total", version, ..ViewCode::default() };
        let [first, second] = [1, 2].map(|version| ConsumerId::from(registry.add_generation(&code(version))));
        let newer = GenerationId::new("total", 3).into();
        assert_eq!([&first, &second, &newer].map(|id| registry.has_retired(id)), [true, false, false]);
        assert!(!registry.has_removed(&first));
        assert_eq!(registry.views.get_mut("total").unwrap().remove_retired(), [1]);
        assert_eq!([&first, &second, &newer].map(|id| registry.has_removed(id)), [true, false, false]);
    }

    #[test]
    fn a_follower_starts_at_its_since_or_else_when_it_joined() {
        let minute = |minute: u64| Timestamp::from_millis(minute * 60_000);
        let [mail, bare] = ["account/saga:mail", "mail"].map(|text| FollowerId::from(text.to_owned()));
        for (stored, since, first) in [(&mail, None, 100), (&mail, Some(10), 10), (&bare, None, 40)] {
            let registry = Registry { joined: [(stored.clone(), Some(minute(100)))].into(), ..Registry::default() };
            let acts = [first - 1, first].map(|time| registry.should_act(&mail, since.map(minute), minute(time)));
            assert_eq!(acts, [false, true], "{stored}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_generation_is_served_only_after_a_scan_that_nothing_voided(actions in vec((0..4, 1..6u32), 1..40)) {
            let mut registry = Registry::default();
            let mut unvoided = BTreeSet::new();
            let active = |registry: &Registry| registry.views.get("total").and_then(|all| all.active);
            for (action, number) in actions {
                let generation = GenerationId::new("total", number);
                let before = active(&registry);
                match action {
                    0 => drop(registry.add_generation(&ViewCode { name: "total", version: 1, ..ViewCode::default() })),
                    1 if registry.is_candidate(&generation) => {
                        registry.add_job(number.to_string(), job(Scope::Generation(generation)));
                        unvoided.insert(number);
                    }
                    2 => {
                        registry.invalidate(&generation);
                        unvoided.remove(&number);
                    }
                    _ => registry.finish_job(&number.to_string()),
                }
                if active(&registry) != before {
                    prop_assert!(active(&registry) == Some(number) && active(&registry) > before && unvoided.contains(&number));
                }
                prop_assert!(registry.jobs.len() <= 1);
            }
        }
    }
}
