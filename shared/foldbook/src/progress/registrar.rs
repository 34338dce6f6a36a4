//! Reading and changing the registry.

use super::{
    code::Code,
    consumer_id::GenerationId,
    differences::tenants_switched_off,
    finding::StoppedPart,
    manifest::Manifest,
    registry::{Job, Registry, Scope},
    standing::Standing,
};
use crate::{
    aws::{Aws, Deadline, ItemKey, Key, Limit, PlannedWrite, Records, Revised, Span, from_item, lock, number, unbuilt},
    commands::Backfills,
    encoding::UnknownFields,
    failure::{Failure, Result},
    streams::Aggregates,
};
use aws_sdk_dynamodb::types::Put;
use foldbook_core::Timestamp;
use futures::future::BoxFuture;
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::{Instant, sleep};

/// With a jobs queue, each segment is a Lambda invocation. Without one they would only run in turn.
const SEGMENTS_WITH_A_QUEUE: u32 = 8;

/// How long queries may go by a registry that they have read. A switch is announced for longer than this.
const STEADY_FOR: Duration = Duration::from_secs(1);
const ANNOUNCED_FOR: Duration = Duration::from_millis(1100);

const MIGRATION_POLL: Duration = Duration::from_secs(2);

/// The registry, and when its read began. A frozen process's own clock may stand still, so it has both.
struct Recent {
    registry: Arc<Registry>,
    instant: Instant,
    time: Timestamp,
}

/// How an operator wants a job to run.
#[derive(Clone, Copy, Default)]
pub(crate) struct JobTerms {
    pub segments: Option<u32>,
    pub rate: Option<u32>,
}

pub(crate) struct Registrar {
    aws: Arc<Aws>,
    records: Records,
    standing: Standing,
    /// The registry's `backfilled` when it was last read.
    backfilled: AtomicU64,
    /// Set once the store has been seen in the newest format, since a format never goes back.
    is_migrated: AtomicBool,
    recent: Mutex<Option<Recent>>,
}

fn key() -> Key<Registry> {
    Key::unowned("registry")
}

/// The item of the views table that holds a view's highest generation. That table outlives a restore of the registry.
fn mark_key(view: &str) -> ItemKey {
    ItemKey::new(view, "generation")
}

impl Registrar {
    pub fn new(aws: &Arc<Aws>, aggregates: &Aggregates) -> Self {
        Self {
            aws: aws.clone(),
            records: Records::new(aws),
            standing: Standing::new(aggregates, aws),
            backfilled: AtomicU64::new(0),
            is_migrated: AtomicBool::new(false),
            recent: Mutex::default(),
        }
    }

    /// This process's code, as of the last read of the registry.
    pub fn code(&self) -> Arc<Code> {
        self.standing.code()
    }

    pub fn build(&self) -> &str {
        self.standing.build(&self.aws)
    }

    /// The registry and the manifest, in one call. The process learns from them how its code stands.
    pub async fn read_with_manifest(&self) -> Result<(Registry, Manifest)> {
        let (registry, manifest) = self.read_both().await?;
        Ok((registry.record.unwrap_or_else(Registry::of_a_new_store), manifest))
    }

    async fn read_both(&self) -> Result<(Revised<Option<Registry>>, Manifest)> {
        let records = self.records.list(&key(), Span::All, usize::MAX).await?;
        let find = |sort_key: &str| records.iter().find(|raw| raw.sk == sort_key);
        let registry = find(key().sort_key()).map_or(Ok(Revised::ABSENT), |raw| raw.revised::<Registry>())?;
        let manifest = find(Manifest::key().sort_key()).map(|raw| raw.read()).transpose()?.unwrap_or_default();
        self.standing.learn(&self.aws, registry.record.as_ref().unwrap_or(&Registry::of_a_new_store()), &manifest);
        Ok((registry, manifest))
    }

    async fn read_revised(&self) -> Result<Revised<Option<Registry>>> {
        if !self.standing.needs_the_manifest() {
            let read = self.records.get_revised(&key()).await?;
            if read.record.as_ref().is_none_or(|registry| self.standing.holds_for(registry)) {
                return Ok(read);
            }
        }
        Ok(self.read_both().await?.0)
    }

    /// The registry as a query has just read it, if no switch of these views can have happened since.
    pub fn recent_if_steady<'a>(&self, mut views: impl Iterator<Item = &'a str>) -> Option<Arc<Registry>> {
        let recent = lock(&self.recent);
        let Recent { registry, instant, time } = recent.as_ref()?;
        let is_recent = instant.elapsed().max(self.aws.now().since(*time)) < STEADY_FOR;
        (is_recent && views.all(|view| registry.is_steady(view))).then(|| registry.clone())
    }

    pub async fn read_for_queries(&self) -> Result<Arc<Registry>> {
        let instant = Instant::now();
        let time = self.aws.now();
        let registry = Arc::new(self.read().await?);
        *lock(&self.recent) = Some(Recent { registry: registry.clone(), instant, time });
        Ok(registry)
    }

    /// Ends a job whose Scan is done. If a view will switch, queries first get time to notice.
    pub async fn finish_job(&self, id: &str) -> Result<Registry> {
        let announce = |registry: &mut Registry| {
            let is_served = |generation: &GenerationId| {
                registry.views.get(&generation.view).is_some_and(|all| all.active.is_some())
            };
            let job =
                registry.jobs.get_mut(id).filter(|job| matches!(&job.scope, Scope::Generation(own) if is_served(own)));
            Ok(job.map(|job| job.is_ending = true).is_some())
        };
        if self.amend_for(announce).await? {
            sleep(ANNOUNCED_FOR).await;
        }
        let finish = |registry: &mut Registry| {
            registry.finish_job(id);
            Ok(())
        };
        self.amend(finish).await
    }

    /// The registry as it is stored, for those who only read.
    pub async fn read(&self) -> Result<Registry> {
        let registry = self.read_revised().await?.record.unwrap_or_else(Registry::of_a_new_store);
        self.backfilled.store(registry.backfilled, Relaxed);
        Ok(registry)
    }

    /// The registry once it agrees with this code. Whoever feeds consumers must act on this, and
    /// must ask for it only after learning of the commits. A generation that is added later then
    /// has a Scan that starts later too, and that Scan finds those commits in the table.
    pub async fn align_with_code(&self) -> Result<Registry> {
        self.amend(|_| Ok(())).await
    }

    /// The same for the relay. Lambda repeats a batch only a few times, so the relay waits as long as it can for a migration.
    pub async fn align_once_migrated(&self, deadline: Deadline) -> Result<Registry> {
        loop {
            let aligned = self.align_with_code().await;
            if aligned.is_ok() || self.is_migrated.load(Relaxed) || deadline.time_left() < MIGRATION_POLL {
                return aligned;
            }
            if !self.read().await?.format.awaits_migration() {
                return self.align_with_code().await;
            }
            sleep(MIGRATION_POLL).await;
        }
    }

    /// For a write that older code would not understand, and that does not go through [`Registrar::amend`].
    pub async fn require_migrated(&self) -> Result<()> {
        if !self.is_migrated.load(Relaxed) {
            self.read().await?.format.require_newest()?;
            self.is_migrated.store(true, Relaxed);
        }
        Ok(())
    }

    /// Aligns and changes the registry, and gives it as it ends. `change` may run several times.
    /// It fails on a store that waits for its migration, and so all consumers and jobs wait too.
    pub async fn amend(&self, mut change: impl FnMut(&mut Registry) -> Result<()>) -> Result<Registry> {
        let mut tries = self.aws.tries(Limit::ONE_RECORD);
        let mut used_numbers = BTreeMap::<String, u32>::new();
        loop {
            let old = self.read_revised().await?;
            let code = self.code();
            require_right_settings(&code)?;
            let mut start = old.record.clone().unwrap_or_else(Registry::of_a_new_store);
            start.format.require_newest()?;
            self.is_migrated.store(true, Relaxed);
            for (view, used) in &used_numbers {
                let generations = start.views.entry(view.clone()).or_default();
                generations.last_number = generations.last_number.max(*used);
            }
            let mut new = start.clone();
            for scope in code.align(&mut new, self.aws.now()) {
                self.add_job(&mut new, scope, JobTerms::default());
            }
            self.align_tenancy(&mut new);
            change(&mut new)?;
            if old.record.as_ref() == Some(&new) {
                return Ok(new);
            }
            let reused = self.reused_numbers(&start, &new).await?;
            if reused.is_empty() && self.records.swap(&key(), &new, old.revision).await?.is_some() {
                *lock(&self.recent) = None;
                return Ok(new);
            }
            used_numbers.extend(reused);
            tries.again().await?;
        }
    }

    fn align_tenancy(&self, registry: &mut Registry) {
        registry.has_tenants |= self.aws.tenancy.is_on;
        if self.aws.tenancy.is_on || !registry.has_tenants {
            registry.tenant_claim.clone_from(&self.aws.resources.tenant_claim);
        }
    }

    /// The one read of a process that is about to take requests or messages. It fails if none may be served.
    pub async fn start(&self) -> Result<Registry> {
        let registry = self.read().await?;
        if let Some(switched_off) = tenants_switched_off(&self.aws, &registry) {
            return Err(Failure::invalid(switched_off.to_string()));
        }
        require_right_settings(&self.code()).map(|()| registry)
    }

    /// Like [`Registrar::amend`], but gives what the run of `change` that held has answered.
    pub async fn amend_for<T: Default>(&self, mut change: impl FnMut(&mut Registry) -> Result<T>) -> Result<T> {
        let mut answer = T::default();
        self.amend(|registry| change(registry).map(|latest| answer = latest)).await?;
        Ok(answer)
    }

    /// Adds a job to a registry that is being amended, and gives its id.
    pub fn add_job(&self, registry: &mut Registry, scope: Scope, JobTerms { segments, rate }: JobTerms) -> String {
        let usual = if self.aws.resources.jobs_queue_url.is_some() { SEGMENTS_WITH_A_QUEUE } else { 1 };
        let id = hex::encode(self.aws.random::<6>());
        let segments = segments.unwrap_or(usual);
        registry.add_job(
            id.clone(),
            Job { scope, segments, rate, started: self.aws.now(), is_ending: false, unknown: UnknownFields::new() },
        );
        id
    }

    /// A restored registry has forgotten generations whose rows are still there. Gives the highest
    /// such number of each view to which `new` adds a generation.
    async fn reused_numbers(&self, old: &Registry, new: &Registry) -> Result<BTreeMap<String, u32>> {
        #[derive(Deserialize)]
        struct Mark {
            v: u32,
        }
        let mut reused = BTreeMap::new();
        for (view, generations) in &new.views {
            let known = old.views.get(view).map_or(0, |generations| generations.last_number);
            if generations.last_number > known
                && let Some(mark) = self.aws.get_item(&self.aws.resources.views_table, &mark_key(view)).await?
                && let Mark { v: highest } = from_item(mark)?
                && highest > known
            {
                reused.insert(view.clone(), highest);
            }
        }
        Ok(reused)
    }

    /// Notes beside the rows that this generation's number has been used.
    pub async fn mark_as_used(&self, generation: &GenerationId) -> Result<()> {
        let used = number(generation.number.into());
        let put = (Put::builder().table_name(&self.aws.resources.views_table))
            .set_item(Some(mark_key(&generation.view).item()))
            .item("v", used.clone())
            .condition_expression("attribute_not_exists(pk) OR v < :v")
            .expression_attribute_values(":v", used);
        self.aws.write(vec![PlannedWrite::builder().put(put.build().map_err(unbuilt)?).build()]).await.held().map(drop)
    }
}

fn require_right_settings(code: &Code) -> Result<()> {
    let wrong = code.refusals.iter().find(|finding| finding.stops == Some(StoppedPart::Everything));
    wrong.map_or(Ok(()), |finding| Err(Failure::invalid(finding.to_string())))
}

/// A process asks the store only while a name that it needs has yet to be backfilled.
impl Backfills for Registrar {
    fn require_done<'a>(&'a self, names: &'a [&'a str]) -> BoxFuture<'a, Result<()>> {
        let pending = || {
            let code = self.code();
            let mut waiting = code.awaiting_backfill(self.backfilled.load(Relaxed));
            waiting.find(|name| names.contains(&name.as_str())).cloned()
        };
        Box::pin(async move {
            if names.is_empty() || (self.standing.is_known() && pending().is_none()) {
                return Ok(());
            }
            self.read().await?;
            let waits =
                |name| format!("the rule for unique {name} values is new, and earlier ones are still being taken");
            pending().map_or(Ok(()), |name| Err(Failure::unavailable(waits(name))))
        })
    }
}
