//! Running a build's sagas dry on stored events, to hold their steps against what earlier code has sent.

use crate::{
    aws::all_of,
    failure::Result,
    handles::Handles,
    log::TenantStream,
    progress::{Finding, FollowerId, Registry},
    reactions::{Reaction, Sagas, step_identity},
    relay::{Witness, Witnesses},
    tenants::PerTenant,
};
use foldbook_core::{StreamId, Version, erased::SagaDef};
use futures::FutureExt;

/// A reaction needs its stream folded, from the start unless the aggregate keeps its states.
pub(super) const LATEST_VERSION: Version = Version::new(5000);
const WITNESSES: usize = 200;
/// For each new saga.
const EVENTS: usize = 20;
const STEPS: usize = 5;

/// It is made from the whole stack's handles.
pub(super) struct Reactor<'a> {
    handles: &'a Handles,
    tenants: PerTenant<Handles>,
}

impl<'a> Reactor<'a> {
    pub fn new(handles: &'a Handles) -> Self {
        Self { handles, tenants: handles.per_tenant(Handles::clone) }
    }

    pub fn saga(&self, stored_name: &str, stream: &StreamId) -> Option<&'a SagaDef> {
        self.handles.domain.saga(stored_name, stream)
    }

    /// What this build's saga does for one event. None if that is nothing, or cannot be told.
    pub async fn reaction<'s>(
        &self,
        saga: &'s SagaDef,
        name: &TenantStream,
        version: Version,
    ) -> Result<Option<Reaction<'s>>> {
        let Some(owner) = self.tenants.open(&name.tenant).await?.filter(|_| version <= LATEST_VERSION) else {
            return Ok(None);
        };
        let reaction = Sagas::new(&owner).reaction_at(saga, &name.stream, version).await;
        let reaction = reaction.map(|found| found.map(|(_, reaction)| reaction));
        reaction.or_else(|failure| if failure.is_fault() { Ok(None) } else { Err(failure) })
    }

    /// A step that moves into a new saga gets another key. Old and new code would both send it during the deploy, and
    /// neither would for work that is parked. With a `SINCE`, the team has said where the one takes over.
    pub async fn moved_steps(&self, registry: &Registry) -> Result<Vec<Finding>> {
        let has_joined = |saga: &&SagaDef| FollowerId::saga(saga).start_in(&registry.joined).is_some();
        let (known, new): (Vec<_>, Vec<_>) = self.handles.domain.sagas.iter().partition(has_joined);
        let mut witnesses = None;
        let mut found = Vec::new();
        for new in new.into_iter().filter(|saga| saga.since.is_none()) {
            for old in known.iter().filter(|old| old.source == new.source) {
                if witnesses.is_none() {
                    witnesses = Some(Witnesses::new(self.handles).list(WITNESSES).await?);
                }
                let own = witnesses.iter().flatten().filter(|witness| witness.stream.stream.aggregate() == new.source);
                let checks = own.take(EVENTS).map(|witness| self.moved_step(old, new, witness).boxed());
                found.extend(all_of(checks.collect()).await?.into_iter().flatten().next());
            }
        }
        Ok(found)
    }

    async fn moved_step(
        &self,
        old: &SagaDef,
        new: &SagaDef,
        Witness { stream, version }: &Witness,
    ) -> Result<Option<Finding>> {
        let Some(taken) = self.reaction(new, stream, *version).await? else { return Ok(None) };
        let kept = self.reaction(old, stream, *version).await?;
        let is_kept = |name| kept.iter().flat_map(Reaction::sends).any(|(own, _)| own == name);
        let Some(owner) = self.tenants.open(&stream.tenant).await? else { return Ok(None) };
        let Some(cause) = owner.log.commit_holding(&stream.stream, *version).await? else { return Ok(None) };
        for (name, target) in Vec::from_iter(taken.sends().filter(|(name, _)| !is_kept(*name)).take(STEPS)) {
            let identity = step_identity(old, &cause, *version, &[], name);
            if owner.commands.has_run(target, &identity.each_ref().map(Vec::as_slice)).await? {
                let what = format!(
                    "the step {name:?} moves from the saga {} to {}, so it could run twice or not at all",
                    old.name, new.name
                );
                let fix = format!(
                    "give {} a SINCE after the deploy, and have {} send it for the events before that",
                    new.name, old.name
                );
                return Ok(Some(Finding::refused(what, fix)));
            }
        }
        Ok(None)
    }
}
