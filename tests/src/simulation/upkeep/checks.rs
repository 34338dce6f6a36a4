//! What must hold once an upkeep run has come to rest.

use super::desks::{DESKS, Deed, Done, SEATS, seat};
use crate::{
    Commit,
    simulation::{checks::Finding, process::Process},
};
use aws_lambda_events::dynamodb::EventRecord;
use foldbook::{Store, audit::Verifier};
use foldbook_core::{Caller, StreamId};
use std::collections::{BTreeMap, BTreeSet};

/// The true history of an upkeep run.
#[derive(Clone, Default)]
pub struct Notes {
    /// The commits that the table has, as they landed.
    pub commits: Vec<Commit>,
    pub acknowledged: BTreeSet<u32>,
    pub is_second_release: bool,
    /// After a restore of the events alone, the state table still has the seats of lost commits.
    pub seats_are_stale: bool,
}

fn deed_of(commit: &Commit) -> Deed {
    let event = &commit.events[0];
    serde_json::from_value(serde_json::json!({&event.kind: event.data.parse::<serde_json::Value>().unwrap()})).unwrap()
}

impl Notes {
    pub fn note_record(&mut self, record: &EventRecord) {
        if record.event_name == "INSERT" {
            self.commits.push(Commit::from_item(&record.change.new_image.clone().into()));
        }
    }

    fn of(&self, desk: usize) -> impl Iterator<Item = &Commit> {
        self.commits.iter().filter(move |commit| commit.stream.id() == desk.to_string())
    }
}

pub async fn all(auditor: &mut Process, notes: &Notes) -> Vec<(&'static str, String)> {
    let partitions = auditor.world.resources.feed_partitions;
    let findings = auditor.invoke(async |store, _| {
        [
            ("commands", each_is_stored_once(notes)),
            ("feed", the_feed_has_each_event_once(store, partitions, notes).await),
            ("views", the_deployed_view_is_a_fold(store, notes).await),
            ("unique", a_seat_has_one_holder(store, notes).await),
            ("loads", the_store_verifies(store).await),
        ]
    });
    findings.await.into_iter().flatten().filter_map(|(name, finding)| Some((name, finding.err()?))).collect()
}

fn text(error: foldbook::Error) -> String {
    error.to_string()
}

fn each_is_stored_once(notes: &Notes) -> Finding {
    let stored = BTreeSet::from_iter(notes.commits.iter().map(|commit| deed_of(commit).op()));
    require!(stored.len() == notes.commits.len(), "an operation is stored twice");
    require!(notes.acknowledged.is_subset(&stored), "{:?} are lost", notes.acknowledged.difference(&stored));
    Ok(())
}

async fn the_feed_has_each_event_once(store: &Store, partitions: u32, notes: &Notes) -> Finding {
    let mut fed = Vec::new();
    for partition in 0..partitions {
        let (mut after, mut more) = (0, true);
        while more {
            let page = store.feed(partition, after, 1000, &Caller::local()).await.map_err(text)?;
            (after, more) = (page.position, page.more);
            fed.extend(page.items);
        }
    }
    for desk in 0..DESKS {
        let own = || fed.iter().filter(|event| event.stream.id() == desk.to_string());
        let is_right =
            own().map(|event| event.commit_id.clone()).eq(notes.of(desk).map(|commit| hex::encode(commit.id)));
        let versions = Vec::from_iter(own().map(|event| event.version.get()));
        require!(is_right, "the feed has the versions {versions:?} of desk {desk}'s {}", notes.of(desk).count());
    }
    Ok(())
}

async fn the_deployed_view_is_a_fold(store: &Store, notes: &Notes) -> Finding {
    for desk in 0..DESKS {
        let (key, caller) = (desk.to_string(), Caller::local());
        let shown = match notes.is_second_release {
            true => {
                store.row::<Done<2>>(&key, &caller).await.map_err(text)?.map(|row| (row.data.release, row.data.ops))
            }
            false => {
                store.row::<Done<1>>(&key, &caller).await.map_err(text)?.map(|row| (row.data.release, row.data.ops))
            }
        };
        let ops = Vec::from_iter(notes.of(desk).map(|commit| deed_of(commit).op()));
        let due = (!ops.is_empty()).then_some((1 + u32::from(notes.is_second_release), ops));
        require!(shown == due, "desk {desk}'s row is {shown:?}, and should be {due:?}");
    }
    Ok(())
}

async fn a_seat_has_one_holder(store: &Store, notes: &Notes) -> Finding {
    if notes.seats_are_stale {
        return Ok(());
    }
    let mut holders = BTreeMap::<u64, &StreamId>::new();
    for commit in &notes.commits {
        match deed_of(commit) {
            Deed::Take { seat, .. } => {
                let holder = *holders.entry(seat).or_insert(&commit.stream);
                require!(*holder == commit.stream, "{} took the seat {seat} of {holder}", commit.stream);
            }
            Deed::Leave { seat, .. } => holders.retain(|held, holder| (*held, *holder) != (seat, &commit.stream)),
            Deed::Note { .. } => {}
        }
    }
    for number in 0..SEATS {
        let holder = store.holder(&seat(number), &Caller::local()).await.map_err(text)?;
        require!(holder.as_ref() == holders.get(&number).copied(), "the seat {number} is held by {holder:?}");
    }
    Ok(())
}

async fn the_store_verifies(store: &Store) -> Finding {
    let verified = Verifier::of(store).verify(None, std::io::sink()).await.map_err(text)?;
    require!(verified.problem_count == 0, "{:?}", verified.problems);
    Ok(())
}
