//! Reading all events once: to find the time that they go back to, what the restore has torn, and what the archive's
//! index lacks.

use super::{
    phase::{Phase, RecoveryProgress, Role, TORN_WITHIN},
    run::{PageDone, Recovery, unless_damaged},
    torn::LastMinutes,
};
use crate::{
    aws::{all_of, lock},
    failure::Result,
    handles::Handles,
    log::{Commit, Head, NO_END, TenantStream},
    progress::Registry,
    relay::Consumers,
    tenants::{Pause, Place, StoreEntry, TenantEntry},
};
use foldbook_core::{StreamId, Tenant, Timestamp};
use futures::{FutureExt, TryStreamExt};
use std::{collections::BTreeSet, ops::Range, sync::Mutex};

impl Recovery {
    /// It is one page, since ties are found in memory.
    pub(super) async fn read_history(&self, progress: &mut RecoveryProgress) -> Result<PageDone<Phase>> {
        let lost = progress.lost.into_iter().chain(self.need.lost).min();
        let last_minutes = Mutex::new(LastMinutes::before(lost));
        let mut half_imported = BTreeSet::new();
        let mut pages = self.handles.log.stream_pages(None);
        while let Some(page) = pages.try_next().await? {
            let work = page.streams.iter().map(|name| self.read_stream(name, progress, &last_minutes).boxed());
            half_imported.extend(all_of(work.collect()).await?.into_iter().flatten());
        }
        let last_minutes = std::mem::take(&mut *lock(&last_minutes));
        let torn = last_minutes.torn();
        if !torn.is_empty() && self.role == Role::Maintenance {
            progress.needs_an_operator =
                Some(format!("{} commits are torn, and maintenance may not set those aside", torn.len()));
            return Ok(PageDone { items: 0, more_after: Some(Phase::History) });
        }
        progress.events_to = torn.iter().map(|commit| commit.time).fold(last_minutes.whole_to(), Timestamp::min);
        let parted = self.time_of_parting(progress).await?;
        progress.has_crossed = parted.is_some();
        let whole_to = parted.unwrap_or(progress.events_to).min(progress.state_to);
        self.note_whole_to(whole_to).await?;
        for commit in torn {
            self.handles.of(&commit.tenant).log.set_aside(commit).await?;
        }
        for tenant in half_imported {
            self.pause_for_its_import(&tenant).await?;
        }
        let whole_to = self.need.whole_to.into_iter().fold(whole_to, Timestamp::min);
        progress.horizon =
            Some(Timestamp::from_millis(whole_to.millis().saturating_sub(TORN_WITHIN.as_millis() as u64)));
        progress.needs_an_operator = None;
        Ok(PageDone { items: 0, more_after: None })
    }

    /// If the events end in a history that an earlier recovery has left, and the state table is from after that, when the two parted.
    async fn time_of_parting(&self, progress: &RecoveryProgress) -> Result<Option<Timestamp>> {
        let lost = Place::in_the_bucket(&self.handles.aws).await?.into_iter().flat_map(|place| place.lost);
        let is_between = |span: &Range<Timestamp>| {
            span.start < progress.events_to && progress.events_to < span.end && span.end <= progress.state_to
        };
        Ok(lost.filter(is_between).map(|span| span.start).min())
    }

    /// A recovery that starts again must know it, though this one has removed the clues.
    async fn note_whole_to(&self, time: Timestamp) -> Result<()> {
        let note = |store: &mut StoreEntry| {
            if let Some(need) = &mut store.recovery {
                need.whole_to = Some(need.whole_to.map_or(time, |earlier| earlier.min(time)));
            }
            Ok(())
        };
        self.handles.leases.change_store(note).await.map(drop)
    }

    /// Gives its tenant if the restore has gone back into an import of it.
    async fn read_stream(
        &self,
        name: &TenantStream,
        progress: &RecoveryProgress,
        all: &Mutex<LastMinutes>,
    ) -> Result<Option<Tenant>> {
        let Some(owner) = self.meet(&name.tenant).await? else { return Ok(None) };
        let mut imported = None;
        let mut see = |commit: Commit| {
            imported = imported.max(commit.imported.map(|time| (time, commit.adopted)));
            lock(all).add(commit);
        };
        if let Some(head) = read_up_to_a_hole(&owner, &name.stream, &mut see).await? {
            unless_damaged(read_on_past_holes(&owner, &name.stream, head, all).await)?;
        }
        let Some((time, is_adopted)) = imported else { return Ok(None) };
        let was_running = progress.import_at.is_some_and(|beat| time + TORN_WITHIN >= beat);
        let is_unknown = !is_adopted && time >= progress.state_to && lacks_its_positions(&owner, &name.stream).await?;
        Ok((was_running || is_unknown).then(|| name.tenant.clone()))
    }

    async fn pause_for_its_import(&self, tenant: &Tenant) -> Result<()> {
        let reason = "a restore has gone back to before its import had ended: run that again".into();
        let pause = Pause { by: "recovery".into(), reason, since: self.handles.aws.now(), is_for_pending_work: true };
        let hold = |entry: &mut TenantEntry, _| {
            entry.pause.get_or_insert_with(|| pause.clone());
            Ok(())
        };
        self.handles.leases.change(tenant, hold).await.map(drop)
    }
}

/// Shows each commit to `see`. If one is missing from the bucket too, it gives the head before that.
async fn read_up_to_a_hole(owner: &Handles, stream: &StreamId, mut see: impl FnMut(Commit)) -> Result<Option<Head>> {
    let mut head = Head::default();
    let mut looked_at = None;
    loop {
        let mut commits = owner.log.read(stream, head.version.next(), NO_END).commits();
        loop {
            match commits.try_next().await {
                Ok(None) => return Ok(None),
                Ok(Some(commit)) => {
                    head = commit.head();
                    see(commit);
                }
                Err(failure) if failure.is_fault() => break,
                Err(failure) => return Err(failure),
            }
        }
        if looked_at.replace(head.version) == Some(head.version) || !owner.log.find_in_the_bucket(stream, head).await? {
            return Ok(Some(head));
        }
    }
}

/// A read fails for a whole page, so the first of these commits may well follow `head`.
async fn read_on_past_holes(owner: &Handles, stream: &StreamId, head: Head, all: &Mutex<LastMinutes>) -> Result<()> {
    let mut reach = head.version;
    while let page = owner.log.in_the_table_after(stream, reach).await?
        && !page.is_empty()
    {
        for commit in page {
            if std::mem::replace(&mut reach, commit.last()).next() != commit.version {
                lock(all).note_hole_before(&commit);
            }
            lock(all).add(commit);
        }
    }
    Ok(())
}

/// Its side effects would then run for all that was imported.
async fn lacks_its_positions(owner: &Handles, stream: &StreamId) -> Result<bool> {
    let has_side_effects =
        Consumers::new(owner).of(stream, &Registry::default()).iter().any(|own| own.id.has_side_effects());
    Ok(has_side_effects && owner.positions.get(stream).await?.consumers.is_empty())
}
