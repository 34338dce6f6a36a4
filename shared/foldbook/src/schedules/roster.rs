//! Giving each tenant a record of each schedule. It is done at a deploy and at each occurrence, so a tick in between
//! costs nothing, and making a tenant takes no further write. A record that a copy or a restore brings is given the
//! rules of this store here too.

use super::{
    record::{GoneBack, TenantSchedule},
    rule_log::{changes_of, log_rule, undo_rules},
    runner::STUCK_SCHEDULE,
};
use crate::{
    aws::{Aws, Key, Raw, Records, all_of},
    failure::Result,
    handles::Handles,
    progress::{KnownSchedule, Registrar, Registry},
    tenants::{Leases, PerTenant},
    work::{Concern, Fix},
};
use foldbook_core::{
    Schedule, Tenant, Timestamp,
    erased::{Domain, ScheduleDef},
};
use futures::FutureExt;
use std::sync::Arc;

pub(crate) struct Roster {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    records: Records,
    leases: Arc<Leases>,
    registrar: Arc<Registrar>,
    tenants: PerTenant<Handles>,
}

impl Roster {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            records: handles.records.clone(),
            leases: handles.leases.clone(),
            registrar: handles.registrar.clone(),
            tenants: handles.per_tenant(Handles::clone),
        }
    }

    /// The registry is changed last, so a run that is cut short is made again. Code that has been replaced changes nothing.
    /// Gives the registry if that may have changed.
    pub async fn attend(&self, registry: &Registry) -> Result<Option<Registry>> {
        let mut changed = None;
        if !self.registrar.code().leads(registry) {
            return Ok(changed);
        }
        for def in &self.domain.schedules {
            let now = self.aws.now();
            let is_current =
                |known: &KnownSchedule| known.schedule == def.schedule && now < known.next && known.owed_in.is_none();
            if !registry.schedules.get(def.name).is_some_and(is_current) {
                log_rule(&self.aws, def.name, Some(&def.schedule)).await?;
                self.hand_out(def, &self.start_of(def, registry)?).await?;
                changed = Some(self.note(def.name, Some(next_of(&def.schedule, now)?)).await?);
            }
        }
        for (name, known) in registry.schedules.iter().filter(|(name, _)| self.domain.schedule(name).is_none()) {
            changed = self.retire(name, known).await?.or(changed);
        }
        Ok(changed)
    }

    /// What a tenant gets that has no record of the schedule.
    pub fn start_of(&self, def: &ScheduleDef, registry: &Registry) -> Result<KnownSchedule> {
        let known =
            registry.schedules.get(def.name).filter(|known| known.schedule == def.schedule && known.owed_in.is_none());
        known.cloned().map_or_else(|| next_of(&def.schedule, self.aws.now()), Ok)
    }

    /// Those that the schedule runs in. Only the default tenant writes common streams.
    pub async fn tenants_of(&self, def: &ScheduleDef) -> Result<Vec<Tenant>> {
        if self.domain.is_common(def.target) { Ok(vec![Tenant::default()]) } else { self.all_tenants().await }
    }

    async fn all_tenants(&self) -> Result<Vec<Tenant>> {
        let listed = if self.aws.tenancy.is_on { self.leases.entries().await? } else { Default::default() };
        let named = listed.into_iter().filter(|(tenant, entry)| !tenant.is_default() && entry.removal.is_none());
        Ok([Tenant::default()].into_iter().chain(named.map(|(tenant, _)| tenant)).collect())
    }

    async fn hand_out(&self, def: &ScheduleDef, start: &KnownSchedule) -> Result<()> {
        let bring_up_to_date = |stored: Option<&TenantSchedule>| match stored {
            Some(own) => {
                (own.repeats.schedule != start.schedule).then(|| own.under(&start.schedule, self.aws.now())).transpose()
            }
            None => Ok(Some(TenantSchedule::new(start, &self.aws))),
        };
        self.update_all(def, bring_up_to_date).await
    }

    async fn update_all(
        &self,
        def: &ScheduleDef,
        change: impl Fn(Option<&TenantSchedule>) -> Result<Option<TenantSchedule>> + Sync,
    ) -> Result<()> {
        let give = async |tenant: Tenant| {
            let Some(owner) = self.tenants.open(&tenant).await? else { return Ok(()) };
            owner.records.update(&TenantSchedule::key(def.name), &change).await.map(drop)
        };
        all_of(self.tenants_of(def).await?.into_iter().map(|tenant| give(tenant).boxed()).collect()).await.map(drop)
    }

    /// Stores a copy's record, and says whether that gives this store anything to do. It replaces one which this store has begun
    /// by itself, and from then on only moves forward. If the rule here is another, or there is none, all is as after a deploy.
    pub async fn take_over(&self, key: &Key<TenantSchedule>, theirs: &TenantSchedule) -> Result<bool> {
        let name = key.owner();
        let registry = self.registrar.read().await?;
        // The code that copies may not be the code that is deployed.
        let rule = registry.schedules.get(name).map_or(&theirs.repeats.schedule, |known| &known.schedule);
        let here = theirs.under(rule, self.aws.now())?;
        let is_behind = |ours: &TenantSchedule| {
            let has_its_rule = ours.repeats.schedule == theirs.repeats.schedule;
            ours.repeats.last_occurrence() < theirs.repeats.last_occurrence() || (has_its_rule && ours.due < theirs.due)
        };
        let mut is_taken = false;
        let take = |ours: Option<&TenantSchedule>| {
            is_taken = ours.is_none_or(|ours| ours.id != theirs.id || is_behind(ours));
            Ok(is_taken.then(|| here.clone()))
        };
        self.records.update(key, take).await?;
        if self.domain.schedule(name).is_some() {
            return Ok(is_taken);
        }
        let to_retire =
            KnownSchedule { schedule: here.repeats.schedule, as_of: here.ruled_at, next: here.due, owed_in: None };
        self.note(name, Some(to_retire)).await.map(|_| false)
    }

    /// After a restore, settles which rule counts for which time. A tenant with no record gets one as of the backup, which
    /// `rewind` then brings up to date like the others.
    pub async fn prepare_to_rewind(&self, registry: &Registry, gone_back: GoneBack) -> Result<()> {
        for def in &self.domain.schedules {
            log_rule(&self.aws, def.name, Some(&def.schedule)).await?;
            let changes = undo_rules(&self.aws, def.name, &def.schedule, gone_back.events_to).await?;
            let mut since = changes.iter().filter(|change| gone_back.horizon <= change.at);
            let added = since.find_map(|change| Some(next_of(change.schedule.as_ref()?, change.at))).transpose()?;
            let known = registry.schedules.get(def.name).filter(|known| known.owed_in.is_none());
            if let Some(start) = known.or(added.as_ref()) {
                self.update_all(def, |own| Ok(own.is_none().then(|| TenantSchedule::new(start, &self.aws)))).await?;
            }
        }
        Ok(())
    }

    pub async fn rewind(&self, raw: &Raw, gone_back: GoneBack) -> Result<()> {
        let changes = changes_of(&self.aws, raw.key::<TenantSchedule>().owner()).await?;
        self.records.put_over(raw, &raw.read::<TenantSchedule>()?.rewound(&changes, gone_back)?).await
    }

    /// An occurrence that is owed stays, for the code that comes after a rollback. So does the schedule's name, as a concern.
    async fn retire(&self, name: &str, known: &KnownSchedule) -> Result<Option<Registry>> {
        if let Some(tenant) = known.owed_in.clone()
            && self.take_away(tenant, name).await?.is_some()
        {
            return Ok(None);
        }
        let all = self.all_tenants().await?.into_iter().map(|tenant| self.take_away(tenant, name).boxed());
        let owed_in = all_of(all.collect()).await?.into_iter().flatten().min();
        if owed_in.is_none() {
            log_rule(&self.aws, name, None).await?;
        }
        self.note(name, owed_in.is_some().then(|| KnownSchedule { owed_in, ..known.clone() })).await.map(Some)
    }

    /// Gives the tenant if it is owed an occurrence.
    async fn take_away(&self, tenant: Tenant, name: &str) -> Result<Option<Tenant>> {
        let Some(owner) = self.tenants.open(&tenant).await? else { return Ok(None) };
        let key = &TenantSchedule::key(name);
        match owner.records.get(key).await? {
            Some(own) if own.is_owed(self.aws.now()) => Ok(Some(tenant)),
            Some(_) => owner.records.delete(key).await.map(|()| None),
            None => Ok(None),
        }
    }

    async fn note(&self, name: &str, known: Option<KnownSchedule>) -> Result<Registry> {
        let note = |registry: &mut Registry| {
            if self.registrar.code().leads(registry) {
                registry.schedules.remove(name);
                registry.schedules.extend(known.clone().map(|known| (name.into(), known)));
            }
            Ok(())
        };
        self.registrar.amend(note).await
    }
}

fn next_of(rule: &Schedule, as_of: Timestamp) -> Result<KnownSchedule> {
    Ok(KnownSchedule { schedule: rule.clone(), as_of, next: rule.next_after(as_of)?, owed_in: None })
}

/// What no tenant's record shows: an occurrence by `time` that new tenants have not got, and a schedule that has
/// left the code while it owed one.
pub(crate) fn unrostered(registry: &Registry, time: Timestamp) -> impl Iterator<Item = Concern> {
    registry.schedules.iter().filter_map(move |(name, known)| match &known.owed_in {
        Some(tenant) => {
            let what = format!("the schedule {name} owes an occurrence, and this code lacks it");
            let fix = Fix::InTenant(&["timers", "cancel", "--reason", "WHY"], &[name]);
            Some(STUCK_SCHEDULE.concern(tenant, Timestamp::default(), what, fix))
        }
        None => (known.next <= time).then(|| {
            let what = format!("the schedule {name} has not begun for {}", known.next);
            STUCK_SCHEDULE.concern(&Tenant::default(), known.next, what, Fix::DOCTOR)
        }),
    })
}
