//! Making the state table agree with the events.

use super::{
    evidence::unless_unreadable,
    phase::RecoveryProgress,
    rewinding::Rewinder,
    run::{PageDone, Recovery, unless_damaged},
};
use crate::{
    aws::{ItemKey, Raw, Record, Table, all_of, lock},
    commands::UniqueRecord,
    failure::Result,
    handles::Handles,
    inbox::Received,
    log::TenantStream,
    progress::{Positions, Registry},
    reactions::Timer,
    relay::{Backfiller, Divergence},
    schedules::{GoneBack, Roster, TenantSchedule},
    tenants::Heartbeats,
};
use foldbook_core::Timestamp;
use futures::{FutureExt, TryStreamExt};
use std::sync::Arc;

/// A stream with more unique values than this is folded once for all of them.
const LARGE_HOLDER: usize = 20;

/// What one record says of the time that the tables have gone back to.
#[derive(Default)]
struct Clue {
    state_to: Timestamp,
    lost: Option<Timestamp>,
    import_at: Option<Timestamp>,
}

impl Recovery {
    /// Drops what is made again from the events, and takes note of the clues in it.
    pub(super) async fn drop_positions(
        &self,
        after: Option<ItemKey>,
        progress: &mut RecoveryProgress,
    ) -> Result<PageDone<ItemKey>> {
        let registry = &self.handles.registrar.read().await?;
        let drop = |owner, raw| async move { drop_the_derived(&owner, &raw, registry).await }.boxed();
        let (page, clues) = self.for_each_record(Table::State, after, drop).await?;
        for clue in clues {
            progress.state_to = progress.state_to.max(clue.state_to);
            progress.lost = progress.lost.into_iter().chain(clue.lost).min();
            progress.import_at = progress.import_at.max(clue.import_at);
        }
        Ok(page)
    }

    pub(super) async fn mend_records(
        &self,
        after: Option<ItemKey>,
        progress: &RecoveryProgress,
    ) -> Result<PageDone<ItemKey>> {
        let horizon = progress.horizon.unwrap_or_default();
        let gone_back = GoneBack { horizon, events_to: progress.events_to };
        let registry = &self.handles.registrar.read().await?;
        if after.is_none() {
            Box::pin(Roster::new(&self.handles).prepare_to_rewind(registry, gone_back)).await?;
        }
        let mend = |owner: Handles, raw: Raw| {
            async move {
                let rewinder = Rewinder::new(&owner, registry, progress);
                if Positions::is_type_of(&raw) {
                    rewinder.rewind_consumers(&raw.key::<Positions>().stream()?.stream, &raw.read()?).await?;
                } else if Timer::is_type_of(&raw) {
                    rewinder.rewind_timer(&raw).await?;
                } else if TenantSchedule::is_type_of(&raw) {
                    Roster::new(&owner).rewind(&raw, gone_back).await?;
                } else if UniqueRecord::is_type_of(&raw) {
                    self.release_unless_due(&owner, raw.read()?).await?;
                } else if Received::is_type_of(&raw)
                    && let Some(doubted) = raw.read::<Received>()?.doubted_if_since(horizon)
                {
                    owner.records.put_over(&raw, &doubted).await?;
                }
                Ok(None::<()>)
            }
            .boxed()
        };
        Ok(self.for_each_record(Table::State, after, mend).await?.0)
    }

    async fn release_unless_due(&self, owner: &Handles, record: UniqueRecord) -> Result<()> {
        let Some((holder, value)) = record.held() else { return Ok(()) };
        let claims = Backfiller::new(owner);
        let name = owner.log.name_of(&holder);
        let known = lock(&self.large_holders).get(&name).cloned();
        let due = match known {
            Some(due) => due,
            None => Arc::new(claims.due_claims(&holder).await?),
        };
        if due.count() > LARGE_HOLDER {
            lock(&self.large_holders).insert(name, due.clone());
        }
        claims.release_unless_due(&holder, &due, value).await
    }

    /// Adds what each stream's history asks for, now that all else is freed.
    pub(super) async fn mend_streams(
        &self,
        after: Option<TenantStream>,
        horizon: Option<Timestamp>,
    ) -> Result<PageDone<TenantStream>> {
        let Some(page) = self.handles.log.stream_pages(after).try_next().await? else {
            return Ok(PageDone { items: 0, more_after: None });
        };
        let mend = async |TenantStream { tenant, stream }: &TenantStream| {
            let Some(owner) = self.meet(tenant).await? else { return Ok(()) };
            if owner.aggregates.of(stream)?.codec.is_personal {
                owner.vault.note_all_mentions(stream).await?;
            }
            if let Some(horizon) = horizon {
                owner.snapshots.take_again_if_since(stream, horizon).await?;
            }
            Backfiller::new(&owner).take_missing(stream).await
        };
        all_of(page.streams.iter().map(|name| mend(name).map(unless_damaged).boxed()).collect()).await?;
        Ok(PageDone { items: page.streams.len(), more_after: page.next })
    }
}

async fn drop_the_derived(owner: &Handles, raw: &Raw, registry: &Registry) -> Result<Option<Clue>> {
    owner.log.unlist_if_restored(raw).await?;
    if !Positions::is_type_of(raw) {
        return Ok(Heartbeats::beat_in(raw).map(|beat| Clue { import_at: Some(beat), ..Clue::default() }));
    }
    let mut positions: Positions = raw.read()?;
    let stream = raw.key::<Positions>().stream()?.stream;
    let state_to = positions.consumers.values().map(|at| at.time()).max().unwrap_or_default();
    // The archive's index may have gone back too, and is mended later.
    let lost = unless_unreadable(Divergence::new(owner).lost_commit(&stream, &positions, registry).await)?;
    positions.drop_the_derived();
    owner.records.put_over(raw, &positions).await?;
    Ok(Some(Clue { state_to, lost, import_at: None }))
}
