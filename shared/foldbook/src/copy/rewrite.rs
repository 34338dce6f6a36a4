//! Copying a store into an empty one through a transformation, with what it knows besides its events.

use super::{
    adoption::{Adopted, Adoption, Checked, Flaw, OldStore, OldStream, Stage, check},
    carried::Carried,
    copier::Copier,
};
use crate::{
    audit::{Behind, LagSurvey},
    aws::{Raw, Record, Table},
    commands::UniqueRecord,
    error::Error,
    failure::{Failure, Result},
    inbox::{Bodies, BodyPart, Received},
    lines::{unwritten, write_line},
    log::Head,
    migrate::in_newest_format,
    progress::{ConsumerId, Positions},
    reactions::{Timer, Timers},
    relay::Skip,
    vault::Subject,
};
use foldbook_core::{StreamId, Timestamp};
use futures::TryStreamExt;
use serde::Serialize;
use std::{collections::BTreeMap, io::Write};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Rewritten {
    #[serde(flatten)]
    pub adopted: Adopted,
    /// Streams in which some event has another version now, or is gone.
    pub streams_renumbered: u64,
    /// Idempotency keys that no longer guard their stream, since nothing of their commits is left in it.
    pub keys_dropped: u64,
    pub timers_pending: u64,
    /// Consumers with side effects that were behind in the source, and that will never catch up here.
    pub unfinished: u64,
    /// Streams that have got new events in the source during the run.
    pub streams_moved_on: u64,
}

/// A line of the report's file.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
enum ReportLine<'a> {
    Stream {
        name: &'a StreamId,
        old: Head,
        new: BTreeMap<&'a StreamId, Head>,
        keeps_versions: bool,
        keys_dropped: usize,
    },
    Timer {
        stream: &'a StreamId,
        name: &'a str,
        due: Timestamp,
    },
    Unfinished(&'a Behind),
}

impl Copier {
    /// Copies `source` into this store, which must hold nothing else. Unless `leaves_unfinished`, the source's
    /// sagas, effects and outbox must have caught up.
    pub async fn rewrite(
        &self,
        source: &Copier,
        terms: Adoption<'_>,
        leaves_unfinished: bool,
        mut report: impl Write,
    ) -> Result<Rewritten, Error> {
        source.handles.aws.require_a_tenant()?;
        source.walker.require_tenant_has_data().await?;
        let format = source.handles.registrar.read().await?.format.require_at_rest()?;
        let old_store = OldStore {
            handles: &source.handles,
            domain: &self.handles.domain,
            through: self.prepare_to_adopt(terms).await?,
        };
        let old = old_store.survey(|events| (terms.progress)(Stage::Checking, events)).await?;
        let unfinished = source.unfinished_side_effects().await?;
        let mut checked = check(&self.handles, old_store.arrivals(&old), terms).await?;
        self.check_holds_nothing_else(&mut checked).await?;
        for Behind { stream, consumer, position, .. } in unfinished.iter().filter(|_| !leaves_unfinished) {
            let cure = "let it finish in the source, or give --leave-unfinished";
            checked
                .report
                .note(Flaw::at(stream.as_str(), format!("{consumer} has come only to version {position}: {cure}")));
        }

        let mut rewritten = Rewritten { unfinished: unfinished.len() as u64, ..Rewritten::default() };
        if checked.report.problem_count == 0 && !terms.dry_run {
            self.copy_tombstones(source).await?;
            self.write_checked(&mut checked, old_store.arrivals(&old), terms).await?;
            rewritten.timers_pending = self.copy_open_work(source, &mut report).await?;
            source.handles.registrar.read().await?.format.require_still(format)?;
            rewritten.streams_moved_on = source.count_moved_on(&old).await?;
        }
        unfinished.iter().try_for_each(|behind| write_line(&mut report, &ReportLine::Unfinished(behind)))?;
        report_streams(&old, &checked, &mut rewritten, &mut report)?;
        report.flush().map_err(unwritten)?;
        Ok(Rewritten { adopted: checked.report, ..rewritten })
    }

    async fn unfinished_side_effects(&self) -> Result<Vec<Behind>> {
        let registry = self.handles.registrar.read().await?;
        let mut unfinished = Vec::new();
        if registry.importing {
            return Err(Failure::invalid("an import into the source has not finished: run it again first"));
        }
        let has_side_effects = |behind: &Behind| ConsumerId::from(behind.consumer.clone()).has_side_effects();
        LagSurvey::new(&self.handles)
            .survey(&registry, usize::MAX, |behind| unfinished.extend(Some(behind).filter(has_side_effects)))
            .await?;
        Ok(unfinished)
    }

    async fn check_holds_nothing_else(&self, checked: &mut Checked) -> Result<()> {
        let mut names = self.handles.log.streams(None);
        while let Some(name) = names.try_next().await? {
            if checked.report.problem_count == 0 && !checked.courses.contains_key(&name.stream) {
                checked.report.note(Flaw::at(name.stream.as_str(), "the new store has this stream, and must be empty"));
            }
        }
        Ok(())
    }

    /// Before any event, so that a value which the rewrite seals is not brought back for a subject that is forgotten.
    async fn copy_tombstones(&self, source: &Copier) -> Result<()> {
        let vault = &self.handles.vault;
        let mut records = source.handles.records.scan(Table::Keys);
        while let Some(raw) = records.try_next().await? {
            let Some(forgotten) = read_if::<Subject>(&raw)?.and_then(|subject| subject.forgotten) else { continue };
            let subject: StreamId = raw.key::<Subject>().owner().parse()?;
            while !vault.is_forgotten(&subject).await? {
                vault.destroy(&subject, &vault.subject(subject.as_str()).await?, &forgotten, None).await?;
            }
        }
        Ok(())
    }

    /// Timers, inbox messages and whatever else an export carries. They go last, since their commands need the streams.
    /// Gives how many timers are pending.
    async fn copy_open_work(&self, source: &Copier, report: &mut impl Write) -> Result<u64> {
        let mut records = source.handles.records.scan(Table::State);
        let mut pending = 0;
        while let Some(raw) = records.try_next().await?.map(in_newest_format).transpose()? {
            if let Some(timer) = read_if::<Timer>(&raw)? {
                if let Some(due) = timer.pending.as_ref().map(|pending| pending.due) {
                    write_line(report, &ReportLine::Timer { stream: &timer.stream, name: &raw.sk, due })?;
                    pending += 1;
                }
                Timers::new(&self.handles)
                    .take_over(&raw.key(), timer, &source.handles.vault, &self.handles.domain)
                    .await?;
            } else if Received::is_type_of(&raw) || BodyPart::is_type_of(&raw) {
                // A later run must bring what has been dismissed since. Steps have keys, so none can count twice.
                Bodies::new(&self.handles).take_over(&raw, &source.handles.vault).await?;
            } else if Carried::type_of(Table::State, &raw).is_some() && !is_tied_to_the_old_events(&raw) {
                self.handles.records.put_raw(Table::State, &raw).await?;
            }
        }
        Ok(pending)
    }

    async fn count_moved_on(&self, old: &[OldStream]) -> Result<u64> {
        let heads = BTreeMap::from_iter(old.iter().map(|old| (&old.name, old.head.version)));
        let mut names = self.handles.log.streams(None);
        let mut moved_on = 0;
        while let Some(name) = names.try_next().await? {
            moved_on += u64::from(heads.get(&name.stream) != Some(&self.handles.log.head_version(&name.stream).await?));
        }
        Ok(moved_on)
    }
}

/// The rewrite makes positions and unique values from the new events, and a skip names an old version.
fn is_tied_to_the_old_events(raw: &Raw) -> bool {
    Positions::is_type_of(raw) || UniqueRecord::is_type_of(raw) || Skip::is_type_of(raw)
}

fn read_if<T: Record>(raw: &Raw) -> Result<Option<T>> {
    T::is_type_of(raw).then(|| raw.read()).transpose()
}

fn report_streams(old: &[OldStream], checked: &Checked, totals: &mut Rewritten, report: &mut impl Write) -> Result<()> {
    for OldStream { name, head, successors, keeps_versions, keys_dropped } in old {
        let has_same_length = checked.courses.get(name).is_some_and(|course| course.end.version == head.version);
        let keeps_versions = *keeps_versions && has_same_length;
        let new =
            successors.iter().filter_map(|successor| Some((successor, checked.courses.get(successor)?.head))).collect();
        write_line(report, &ReportLine::Stream { name, old: *head, new, keeps_versions, keys_dropped: *keys_dropped })?;
        totals.streams_renumbered += u64::from(!keeps_versions);
        totals.keys_dropped += *keys_dropped as u64;
    }
    Ok(())
}
