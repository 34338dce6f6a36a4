//! Another store as a source of the pipeline, through a transformation, with what it knows besides its events.

use super::{
    adoption::{Adopted, Adoption, Checked, Flaw, OldStore, OldStream, Provenance, Stage, check},
    carried::Carried,
    copier::Copier,
    pending::{PendingItems, PendingWork},
    pipeline::{Brought, CopyPlan, HistorySource},
};
use crate::{
    audit::{Behind, LagSurvey},
    aws::{Raw, Record, Table},
    commands::UniqueRecord,
    error::Error,
    failure::Result,
    inbox::{Bodies, BodyPart, Received},
    lines::{unwritten, write_line},
    log::Head,
    migrate::{Format, in_newest_format},
    progress::{ConsumerId, Positions},
    reactions::{Timer, Timers},
    relay::Skip,
    schedules::{Roster, TenantSchedule},
    vault::{Renames, Subject},
};
use foldbook_core::{StreamId, Timestamp};
use futures::TryStreamExt;
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Rewritten {
    #[serde(flatten)]
    pub adopted: Adopted,
    /// Streams in which some event has another version now, or is gone.
    pub streams_renumbered: u64,
    /// Idempotency keys that no longer guard their stream, since nothing of their commits is left in it.
    pub keys_dropped: u64,
    pub timers_pending: u64,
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

struct StoreSource<'a, W> {
    from: &'a Copier,
    into: &'a Copier,
    old_store: OldStore<'a>,
    old: Vec<OldStream>,
    format: Format,
    /// Consumers with side effects that are behind in the source, and that will never catch up here.
    unfinished: Vec<Behind>,
    terms: Adoption<'a>,
    report: W,
    totals: Rewritten,
}

impl<W: Write> HistorySource for StoreSource<'_, W> {
    type Findings = Checked;

    async fn check(&mut self) -> Result<Checked> {
        let arrivals = self.old_store.arrivals(&self.old);
        let mut checked = check(&self.into.handles, arrivals, Provenance::AnotherStore, self.terms).await?;
        self.into.check_holds_nothing_else(&mut checked).await?;
        for Behind { stream, consumer, position, .. } in &self.unfinished {
            let flaw = Flaw::at(stream.as_str(), format!("{consumer} has come only to version {position}"));
            checked.report.note_unfinished(flaw, self.terms);
        }
        if checked.report.problem_count == 0 && self.into.pending_work != PendingWork::Drop {
            self.check_timers_can_fire(&mut checked.report).await?;
        }
        Ok(checked)
    }

    fn plan(&self, checked: &Checked) -> Option<CopyPlan> {
        self.into.plan_for(checked, "rewrite", self.terms)
    }

    async fn write(&mut self, checked: &mut Checked) -> Result<Brought> {
        self.copy_tombstones().await?;
        self.into.write_checked(checked, self.old_store.arrivals(&self.old), self.terms).await?;
        let pending = self.copy_open_work().await?;
        self.from.handles.registrar.read().await?.format.require_still(self.format)?;
        self.totals.streams_moved_on = self.from.count_moved_on(&self.old).await?;
        Ok(Brought { has_news: true, pending })
    }
}

impl<W: Write> StoreSource<'_, W> {
    fn renames(&self) -> &Renames {
        &self.old_store.renames
    }

    /// A timer follows a stream that is renamed, but not one that is split, merged or dropped. It also needs its saga.
    async fn check_timers_can_fire(&self, report: &mut Adopted) -> Result<()> {
        let domain = &self.into.handles.domain;
        let is_gone = |old: &&OldStream| !old.successors.contains(&self.renames().of(&old.name));
        let gone = BTreeSet::from_iter(self.old.iter().filter(is_gone).map(|old| &old.name));
        let is_lost =
            |old: &StreamId| gone.contains(old) || domain.aggregate(self.renames().of(old).aggregate()).is_none();
        let mut records = self.from.handles.records.scan(Table::State);
        while let Some(raw) = records.try_next().await? {
            const CURE: &str = "let it end in the source, or give --pending-work drop";
            if read_if::<TenantSchedule>(&raw)?.is_some_and(|own| own.reached.is_some()) {
                report
                    .note(Flaw::at(raw.key::<TenantSchedule>().owner(), format!("this schedule is under way: {CURE}")));
            }
            let Some(Timer { stream, owner: saga, kind, pending: Some(pending), .. }) = read_if(&raw)? else {
                continue;
            };
            let Some(command) = pending.command() else {
                report.note(Flaw::at(stream.as_str(), format!("its branch {} needs the old events: {CURE}", raw.sk)));
                continue;
            };
            let lost = [&stream, &command.order.stream].into_iter().find(|stream| is_lost(stream));
            let has_its_saga = !kind.is_saga() || domain.saga(&saga, &self.renames().of(&stream)).is_some();
            let missing = lost.map(StreamId::to_string).or((!has_its_saga).then(|| format!("the saga {saga}")));
            if let Some(missing) = missing {
                let cure = "let it fire in the source, or give --pending-work drop";
                report.note(Flaw::at(
                    stream.as_str(),
                    format!("its timer {} needs {missing}, which is gone: {cure}", raw.sk),
                ));
            }
        }
        Ok(())
    }

    /// Before any event, so that a value which the rewrite seals is not brought back for a subject that is forgotten.
    async fn copy_tombstones(&self) -> Result<()> {
        let vault = &self.into.handles.vault;
        let mut records = self.from.handles.records.scan(Table::Keys);
        while let Some(raw) = records.try_next().await? {
            let Some(forgotten) = read_if::<Subject>(&raw)?.and_then(|subject| subject.forgotten) else { continue };
            let subject = self.renames().of(&raw.key::<Subject>().owner().parse()?);
            while !vault.is_forgotten(&subject).await? {
                vault.destroy(&subject, &vault.subject(subject.as_str()).await?, &forgotten, Vec::new()).await?;
            }
        }
        Ok(())
    }

    /// Timers, inbox messages and whatever else an export carries.
    async fn copy_open_work(&mut self) -> Result<PendingItems> {
        let ours = &self.into.handles;
        let theirs = &self.from.handles;
        let mut records = theirs.records.scan(Table::State);
        let mut pending = PendingItems::default();
        while let Some(mut raw) = records.try_next().await?.map(in_newest_format).transpose()? {
            if Timer::is_type_of(&raw) {
                raw = Timers::new(ours).take_over(&raw, &theirs.vault, self.renames(), &ours.domain).await?;
                if let Timer { stream, pending: Some(timer), .. } = raw.read()? {
                    write_line(
                        &mut self.report,
                        &ReportLine::Timer { stream: &stream, name: &raw.sk, due: timer.due },
                    )?;
                    self.totals.timers_pending += 1;
                }
            } else if TenantSchedule::is_type_of(&raw) {
                Roster::new(ours).take_over(&raw.key(), &raw.read()?).await?;
            } else if Received::is_type_of(&raw) || BodyPart::is_type_of(&raw) {
                // A later run must bring what has been dismissed since. Steps have keys, so none can count twice.
                Bodies::new(ours).take_over(&raw, &theirs.vault, self.renames()).await?;
            } else if Carried::type_of(Table::State, &raw).is_some() && !is_tied_to_the_old_events(&raw) {
                ours.records.put_raw(Table::State, &raw).await?;
            }
            pending.append(PendingItems::of_record(ours, &raw).await?);
        }
        Ok(pending)
    }
}

impl Copier {
    /// Copies the store `from` into this one, which must hold nothing else.
    pub async fn rewrite(&self, from: &Copier, terms: Adoption<'_>, report: impl Write) -> Result<Rewritten, Error> {
        from.handles.aws.require_a_tenant()?;
        let format = from.require_a_whole_source().await?.format;
        let through = self.prepare_to_adopt(terms).await?;
        let mut old_store =
            OldStore { handles: &from.handles, domain: &self.handles.domain, through, renames: Renames::default() };
        let old = old_store.survey(|events| (terms.progress)(Stage::Checking, events)).await?;
        let unfinished = from.unfinished_side_effects().await?;
        let totals = Rewritten::default();
        let mut source = StoreSource { from, into: self, old_store, old, format, unfinished, terms, report, totals };
        let (checked, ending) = Box::pin(self.bring_in(&mut source)).await?;

        let StoreSource { old, unfinished, mut report, mut totals, .. } = source;
        unfinished.iter().try_for_each(|behind| write_line(&mut report, &ReportLine::Unfinished(behind)))?;
        report_streams(&old, &checked, &mut totals, &mut report)?;
        report.flush().map_err(unwritten)?;
        Ok(Rewritten { adopted: Adopted { ending, ..checked.report }, ..totals })
    }

    async fn unfinished_side_effects(&self) -> Result<Vec<Behind>> {
        let registry = self.handles.registrar.read().await?;
        let mut unfinished = Vec::new();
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
