//! Writing what has been checked, and the store lacks.

use super::super::appending::append;
use super::{
    arrival::{Arrival, Arrivals, Reach, next_chunk},
    checking::Course,
    report::{Adoption, Stage},
};
use crate::{
    aws::all_of,
    failure::{Failure, Result},
    handles::Handles,
    log::{Commit, FORMAT, Head},
};
use foldbook_core::StreamId;
use futures::FutureExt;
use std::{collections::BTreeMap, fmt::Display, time::Duration};
use tokio::time::{Instant, sleep_until};

const CHUNK: usize = 2000;

/// An arrival that the store lacks, and where it takes its stream.
struct Missing {
    arrival: Arrival,
    reach: Reach,
}

fn changed(what: impl Display) -> Failure {
    Failure::invalid(format!("the source has changed since it was checked, and is partly written: {what}"))
}

/// Moves each course's `start` and `head` on as it goes.
pub(crate) async fn write(
    handles: &Handles,
    mut source: Arrivals<'_>,
    courses: &mut BTreeMap<StreamId, Course>,
    terms: Adoption<'_>,
) -> Result<()> {
    let most = terms.rate.map_or(CHUNK, |rate| CHUNK.min(rate as usize));
    let mut events = 0;
    while let chunk = next_chunk(&mut source, most).await?
        && !chunk.is_empty()
    {
        let started = Instant::now();
        let mut missing = BTreeMap::<StreamId, Vec<Missing>>::new();
        // A flaw can only be in what was added since the check. If not, its stream will not reach its end.
        for mut arrival in chunk.into_iter().flatten() {
            events += arrival.events.len() as u64;
            let Some(course) = courses.get_mut(&arrival.stream) else { continue };
            if terms.lift_times {
                arrival.time = arrival.time.max(course.start.time);
            }
            if let Some(reach) = advance(course, &arrival)? {
                missing.entry(arrival.stream.clone()).or_default().push(Missing { arrival, reach });
            }
        }
        let commits = missing.values().map(Vec::len).sum::<usize>();
        let mut appends = Vec::new();
        for (stream, run) in missing {
            let head = courses.get(&stream).map(|course| course.head).unwrap_or_default();
            appends.push(async move { Ok((stream, append_all(handles, head, run).await?)) }.boxed());
        }
        for (stream, head) in all_of(appends).await? {
            courses.entry(stream).and_modify(|course| course.head = head);
        }
        (terms.progress)(Stage::Writing, events);
        if let Some(rate) = terms.rate {
            sleep_until(started + Duration::from_secs(commits as u64) / rate).await;
        }
    }
    let unfinished = courses.iter().find(|(_, course)| course.start != course.end);
    unfinished.map_or(Ok(()), |(stream, _)| Err(changed(stream)))
}

/// None if the store has the arrival, or if it was added to the source after the check. That is left for the next run.
fn advance(course: &mut Course, arrival: &Arrival) -> Result<Option<Reach>> {
    if course.start.version >= course.end.version {
        return Ok(None);
    }
    course.start = course.start.after(arrival)?;
    if [course.stored, course.end].iter().any(|known| known.version == course.start.version && *known != course.start) {
        return Err(changed(&arrival.place));
    }
    Ok(Some(course.start).filter(|reach| reach.version > course.stored.version))
}

/// In order, so that a run that is killed leaves no hole.
async fn append_all(handles: &Handles, mut head: Head, run: Vec<Missing>) -> Result<Head> {
    let mut sealer = handles.vault.sealer();
    for Missing { mut arrival, reach } in run {
        for event in &mut arrival.events {
            sealer.seal_history(&mut event.data, &arrival.stream).await?;
        }
        let place = std::mem::take(&mut arrival.place);
        let commit = commit_of(handles, arrival, reach, head);
        head = match append(handles, &commit).await? {
            None => commit.head(),
            Some(stored) if stored.id == commit.id => stored.head(),
            Some(_) => {
                let cause =
                    format!("the source and the store have diverged: {} has just got another event", commit.stream);
                return Err(Failure::invalid(format!("{place}: {cause}")));
            }
        };
    }
    Ok(head)
}

fn commit_of(handles: &Handles, arrival: Arrival, reach: Reach, head: Head) -> Commit {
    let Arrival { stream, time, actor, events, keys, correlation, .. } = arrival;
    let commit = Commit {
        format: FORMAT,
        tenant: handles.aws.tenant.clone(),
        stream,
        version: head.version.next(),
        id: reach.id,
        time,
        actor,
        correlation,
        causation: None,
        traceparent: None,
        tracestate: None,
        hops: 0,
        keys,
        fingerprint: None,
        sealed_fingerprint: None,
        batch: None,
        events,
        adopted: true,
        previous: head.hash,
        hash: Default::default(),
        imported: Some(handles.aws.now()),
    };
    Commit { hash: commit.computed_hash(), ..commit }
}
