//! Giving each tenant a record of each schedule. It is done at a deploy and at each occurrence, so a tick in between
//! costs nothing, and making a tenant takes no further write.

use super::record::TenantSchedule;
use crate::{
    aws::{Aws, all_of},
    failure::Result,
    handles::Handles,
    progress::{KnownSchedule, Registrar, Registry},
    tenants::{Leases, PerTenant},
};
use foldbook_core::{
    Tenant,
    erased::{Domain, ScheduleDef},
};
use futures::FutureExt;
use std::sync::Arc;

pub(crate) struct Roster {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    leases: Arc<Leases>,
    registrar: Arc<Registrar>,
    tenants: PerTenant<Handles>,
}

impl Roster {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            leases: handles.leases.clone(),
            registrar: handles.registrar.clone(),
            tenants: handles.per_tenant(Handles::clone),
        }
    }

    /// The registry is changed last, so a run that is cut short is made again. Code that has been replaced changes nothing.
    pub async fn attend(&self, registry: &Registry) -> Result<()> {
        if !self.registrar.code().leads(registry) {
            return Ok(());
        }
        for def in &self.domain.schedules {
            let known = registry.schedules.get(def.name);
            let now = self.aws.now();
            if known.is_none_or(|known| known.schedule != def.schedule || known.next <= now) {
                self.hand_out(def, &self.start_of(def, registry)?).await?;
                let next = KnownSchedule { schedule: def.schedule.clone(), next: def.schedule.next_after(now)? };
                self.note(def.name, Some(next)).await?;
            }
        }
        for name in registry.schedules.keys().filter(|name| self.domain.schedule(name).is_none()) {
            all_of(self.all_tenants().await?.into_iter().map(|tenant| self.take_away(tenant, name).boxed()).collect())
                .await?;
            self.note(name, None).await?;
        }
        Ok(())
    }

    /// What a tenant gets that has no record of the schedule.
    pub fn start_of(&self, def: &ScheduleDef, registry: &Registry) -> Result<KnownSchedule> {
        match registry.schedules.get(def.name).filter(|known| known.schedule == def.schedule) {
            Some(known) => Ok(known.clone()),
            None => {
                Ok(KnownSchedule { schedule: def.schedule.clone(), next: def.schedule.next_after(self.aws.now())? })
            }
        }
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
            Some(own) => Ok((own.repeats.schedule != start.schedule).then(|| own.under(start, self.aws.now()))),
            None => Ok(Some(TenantSchedule::new(start))),
        };
        let give = async |tenant: Tenant| {
            let Some(owner) = self.tenants.open(&tenant).await? else { return Ok(()) };
            owner.records.update(&TenantSchedule::key(def.name), bring_up_to_date).await.map(drop)
        };
        all_of(self.tenants_of(def).await?.into_iter().map(|tenant| give(tenant).boxed()).collect()).await.map(drop)
    }

    /// An occurrence that is owed stays, for the code that comes after a rollback.
    async fn take_away(&self, tenant: Tenant, name: &str) -> Result<()> {
        let Some(owner) = self.tenants.open(&tenant).await? else { return Ok(()) };
        let key = &TenantSchedule::key(name);
        match owner.records.get(key).await? {
            Some(own) if !own.is_owed(self.aws.now()) => owner.records.delete(key).await,
            _ => Ok(()),
        }
    }

    async fn note(&self, name: &str, known: Option<KnownSchedule>) -> Result<()> {
        let note = |registry: &mut Registry| {
            if self.registrar.code().leads(registry) {
                registry.schedules.remove(name);
                registry.schedules.extend(known.clone().map(|known| (name.into(), known)));
            }
            Ok(())
        };
        self.registrar.amend(note).await.map(drop)
    }
}
