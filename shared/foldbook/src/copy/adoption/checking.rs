//! The first reading: every event against the domain, and every stream against the store. Nothing here writes.

use super::{
    arrival::{Arrival, Arrivals, Reach, next_chunk},
    holdings::Holdings,
    report::{Adopted, Adoption, Flaw, Stage},
};
use crate::{
    aws::all_of,
    failure::Result,
    handles::Handles,
    log::{Commit, Head},
    streams::Past,
};
use foldbook_core::{
    StreamId, Timestamp, Version,
    erased::{Folded, Occurrence},
};
use futures::{FutureExt, TryFutureExt};
use std::collections::{BTreeMap, btree_map::Entry};

const CHUNK: usize = 2000;

/// What is to be done for one stream.
#[derive(Clone, Copy, Default)]
pub(crate) struct Course {
    /// Where the source starts and ends.
    pub start: Reach,
    pub end: Reach,
    /// Where the store has the stream.
    pub stored: Reach,
    pub head: Head,
}

pub(crate) struct Checked {
    pub report: Adopted,
    pub courses: BTreeMap<StreamId, Course>,
    pub holdings: Holdings,
}

/// A stream as far as it has been read.
struct Track {
    course: Course,
    /// None after a flaw, since whatever follows it cannot be judged.
    state: Option<Box<dyn Folded>>,
    time: Timestamp,
    place: String,
}

struct Checking<'a> {
    handles: &'a Handles,
    tracks: BTreeMap<StreamId, Track>,
    holdings: Holdings,
    report: Adopted,
}

pub(crate) async fn check(handles: &Handles, mut source: Arrivals<'_>, terms: Adoption<'_>) -> Result<Checked> {
    let mut checking =
        Checking { handles, tracks: BTreeMap::new(), holdings: Holdings::default(), report: Adopted::default() };
    while let chunk = next_chunk(&mut source, CHUNK).await?
        && !chunk.is_empty()
    {
        checking.start_tracks(&chunk).await?;
        for arrival in chunk {
            if let Err(flaw) = arrival.and_then(|arrival| checking.follow(&arrival)) {
                checking.report.note(flaw);
            }
        }
        (terms.progress)(Stage::Checking, checking.report.events);
    }
    checking.finish().await
}

fn reach_of(commit: &Commit) -> Reach {
    Reach { version: commit.last(), id: commit.id }
}

fn diverged(stream: &StreamId, version: Version) -> String {
    format!(
        "the source and the store have diverged: {stream} differs at or before version {version}, and nothing is overwritten"
    )
}

impl Checking<'_> {
    async fn start_tracks(&mut self, chunk: &[Result<Arrival, Flaw>]) -> Result<()> {
        let mut firsts = BTreeMap::new();
        for arrival in chunk.iter().flatten().filter(|arrival| !self.tracks.contains_key(&arrival.stream)) {
            if let Entry::Vacant(slot) = firsts.entry(&arrival.stream) {
                slot.insert(arrival);
            }
        }
        let starts =
            firsts.into_values().map(|first| start(self.handles, first).map_ok(move |track| (first, track)).boxed());
        for (first, track) in all_of(starts.collect()).await? {
            let track = track.unwrap_or_else(|cause| {
                self.report.note(Flaw::at(&first.place, cause));
                Track { course: Course::default(), state: None, time: Timestamp::default(), place: String::new() }
            });
            self.tracks.insert(first.stream.clone(), track);
        }
        Ok(())
    }

    fn follow(&mut self, arrival: &Arrival) -> Result<(), Flaw> {
        let Arrival { place, stream, time, actor, events, .. } = arrival;
        let flaw = |cause: String| Flaw::at(place, cause);
        let [first, last] = self.report.span.unwrap_or([*time; 2]);
        self.report.span = Some([first.min(*time), last.max(*time)]);
        self.report.events += events.len() as u64;
        events.iter().for_each(|event| *self.report.types.entry(event.kind.clone()).or_default() += 1);
        let Some(track) = self.tracks.get_mut(stream) else { return Ok(()) };
        let Some(mut state) = track.state.take() else { return Ok(()) };
        if *time < track.time {
            return Err(flaw(format!("time goes back in {stream}: {time} follows {} at {}", track.time, track.place)));
        } else if *time > self.handles.aws.now() {
            return Err(flaw(format!(
                "{time} is in the future, and the stream's later events would all get that time"
            )));
        }
        let Course { end: before, stored, .. } = track.course;
        let end = before.after(arrival).map_err(|failure| flaw(failure.to_string()))?;
        // After a flaw elsewhere, an event of this stream may be missing.
        if before.version < stored.version
            && stored.version <= end.version
            && end != stored
            && self.report.problem_count == 0
        {
            return Err(flaw(diverged(stream, stored.version)));
        }
        for event in events {
            state.claims(event).map_err(flaw)?.into_iter().for_each(|claim| self.holdings.note(stream, claim, place));
        }
        for (version, event) in (before.version.get() + 1..).map(Version::new).zip(events) {
            let tenant = &self.handles.aws.tenant;
            state.evolve(Occurrence { tenant, stream, version, time: *time, actor, event }).map_err(flaw)?;
        }
        *track =
            Track { course: Course { end, ..track.course }, state: Some(state), time: *time, place: place.clone() };
        Ok(())
    }

    async fn finish(mut self) -> Result<Checked> {
        self.check_those_ahead().await?;
        let Self { handles, tracks, mut holdings, mut report } = self;
        let courses = BTreeMap::from_iter(tracks.into_iter().map(|(stream, track)| (stream, track.course)));
        let new_in = |course: &Course| course.end.version.get().saturating_sub(course.stored.version.get());
        (report.streams, report.new_events) = (courses.len() as u64, courses.values().map(new_in).sum());
        holdings.retain(|stream| courses.get(stream).is_some_and(|course| new_in(course) > 0));
        holdings.clashes(handles).await?.into_iter().for_each(|flaw| report.note(flaw));
        Ok(Checked { report, courses, holdings })
    }

    /// A stream may have gone on in the store, if all that the source has is its beginning.
    async fn check_those_ahead(&mut self) -> Result<()> {
        let is_ahead = |track: &Track| track.state.is_some() && track.course.stored.version > track.course.end.version;
        let ahead = Vec::from_iter(self.tracks.iter().filter(|(_, track)| is_ahead(track)));
        self.report.streams_ahead = ahead.len() as u64;
        if self.report.problem_count > 0 {
            return Ok(());
        }
        for some in ahead.chunks(CHUNK) {
            let reads = some
                .iter()
                .map(|(stream, track)| flaw_at_the_end(self.handles, stream, track.course.end, &track.place).boxed());
            all_of(reads.collect()).await?.into_iter().flatten().for_each(|flaw| self.report.note(flaw));
        }
        Ok(())
    }
}

async fn flaw_at_the_end(handles: &Handles, stream: &StreamId, end: Reach, place: &str) -> Result<Option<Flaw>> {
    let stored = handles.log.commit_holding(stream, end.version).await?;
    Ok((stored.as_ref().map(reach_of) != Some(end)).then(|| Flaw::at(place, diverged(stream, end.version))))
}

/// Finds where the store has a stream, and where the source takes it up.
async fn start(handles: &Handles, Arrival { stream, after, .. }: &Arrival) -> Result<Result<Track, String>> {
    if let Err(failure) = handles.log.check_may_write(stream) {
        return Ok(Err(failure.to_string()));
    }
    let newest = handles.log.head_commit(stream).await?;
    let (stored, head) = newest.as_ref().map(|commit| (reach_of(commit), commit.head())).unwrap_or_default();
    let course = Course { stored, head, ..Course::default() };
    let place = "the store's last event".to_owned();
    if *after == Version::ZERO {
        let state = Some(handles.aggregates.of(stream)?.initial());
        return Ok(Ok(Track { course, state, time: Timestamp::default(), place }));
    }
    let Some(before) = handles.log.commit_holding(stream, *after).await?.filter(|commit| commit.last() >= *after)
    else {
        let next = after.next();
        return Ok(Err(format!(
            "{stream} has a hole: it starts at version {next}, and the store has it up to {}",
            stored.version
        )));
    };
    if !before.adopted || before.last() != *after {
        return Ok(Err(diverged(stream, *after)));
    }
    let start = reach_of(&before);
    let state = handles.streams.state_at(stream, Past::Version(*after)).await?.folded;
    Ok(Ok(Track { course: Course { start, end: start, ..course }, state: Some(state), time: before.time, place }))
}
