//! The promises of views, the outbox and the feed.

use super::{Ending, Finding};
use crate::simulation::{
    journal::{Journal, POTS, Read, Seen, Target},
    pots::SHARED_VIEWS,
};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

/// Every row is the fold of some version, never an older one than was seen before, and at last the newest.
/// Under `min_version` it is never older than that.
pub fn views_count_each_event_once(journal: &Journal, ending: &Ending) -> Finding {
    let mut floors = BTreeMap::<(&str, usize), u64>::new();
    for (index, seen @ Seen { after, what: read, .. }) in journal.reads.iter().enumerate() {
        if let Target::CurrentRow(_, least) = read.of {
            require!((least..=after[read.pot]).any(|version| shows(journal, read, version)), "a reader saw {seen:?}");
        }
        let Target::View(view) = read.of else { continue };
        let is_shared = SHARED_VIEWS.contains(&view);
        let (pot, is_last) = (if is_shared { 0 } else { read.pot }, index >= ending.reads_before);
        let floor = floors.entry((view, pot)).or_default();
        let reached = if is_shared {
            let so_far = || (0..POTS).flat_map(|pot| journal.facts(pot).filter(move |at| at.0.version <= after[pot]));
            let (events, balance) = (so_far().count() as u64, so_far().map(|at| at.1.change()).sum::<i64>());
            let shown = |field: &str| read.body["data"][field].as_i64().unwrap_or(0);
            let least = if is_last { events } else { *floor };
            let adds_up = shown("events") < events as i64 || shown("balance") == balance;
            Some(shown("events") as u64).filter(|count| (least..=events).contains(count) && adds_up)
        } else {
            let least = if is_last { after[pot] } else { *floor };
            (least..=after[pot]).find(|version| shows(journal, read, *version))
        };
        *floor = reached.ok_or_else(|| format!("after {floor}, a reader saw {seen:?}"))?;
    }
    Ok(())
}

/// Whether a read of a pot's own row is right for this version.
fn shows(journal: &Journal, read: &Read, version: u64) -> bool {
    let state = journal.state(read.pot, version).unwrap_or_default();
    let has_row = match read.of {
        Target::View("odd") | Target::CurrentRow("odd", _) => state.balance % 2 != 0,
        _ => journal.facts(read.pot).any(|at| at.0.version <= version),
    };
    let row = &read.body["data"];
    if has_row { row["balance"] == state.balance && row["trail"] == state.trail } else { read.status == 404 }
}

pub fn listings_end_equal_to_a_sort(journal: &Journal) -> Finding {
    for Seen { after, what: read, .. } in &journal.reads {
        let Target::Listing(listing) = read.of else { continue };
        let states = (0..POTS).map(|pot| (pot, journal.state(pot, after[pot]).unwrap_or_default()));
        let mut due: Vec<_> = states.filter(|(_, state)| state.balance % 2 != 0).collect();
        due.sort_by_key(|(_, state)| if listing == "trail" { state.trail.into() } else { state.balance });
        let due = due.iter().map(|(pot, state)| json!([pot.to_string(), state.trail]));
        let listed =
            read.body["items"].as_array().into_iter().flatten().map(|row| json!([row["key"], row["data"]["trail"]]));
        require!(due.eq(listed), "the listing {listing} ends as {}", read.body);
    }
    Ok(())
}

pub fn every_message_goes_out_in_order(journal: &Journal, ending: &Ending) -> Finding {
    let (mut bodies, mut firsts) = (BTreeMap::new(), Vec::new());
    for message in &ending.published {
        match bodies.insert(message["id"].as_str(), message) {
            None => firsts.push(message),
            Some(first) => {
                require!(first == message, "{first} came again as {message}");
            }
        }
    }
    for pot in 0..POTS {
        let own = firsts.iter().filter(|message| message["subject"] == format!("pot-{pot}"));
        let place = |message: &&&serde_json::Value| {
            (message["sequence"].as_str().and_then(|text| text.parse().ok()), message["data"]["trail"].as_u64())
        };
        let sent: Vec<_> = own.map(|message| place(&message)).collect();
        let due: Vec<_> = journal.facts(pot).map(|at| (Some(at.0.version), Some(at.0.state.trail.into()))).collect();
        let versions = Vec::from_iter(sent.iter().filter_map(|sent| sent.0));
        require!(sent == due, "pot {pot} published the versions {versions:?}, and has {} events", due.len());
    }
    Ok(())
}

pub fn the_feed_has_each_event_once(journal: &Journal) -> Finding {
    for (partition, events) in &journal.feed {
        let hole = (1..).zip(events).find(|(position, event)| event.position != Some(*position));
        require!(hole.is_none(), "partition {partition} has {hole:?}");
    }
    for pot in 0..POTS {
        let all =
            journal.feed.iter().flat_map(|(partition, events)| events.iter().map(move |event| (partition, event)));
        let own: Vec<_> = all.filter(|at| at.1.stream.id() == pot.to_string()).collect();
        require!(BTreeSet::from_iter(own.iter().map(|at| at.0)).len() <= 1, "pot {pot} is in two partitions");
        let got = own.iter().map(|at| (at.1.version.get(), at.1.commit_id.clone()));
        let due = journal.events[pot].iter().map(|event| (event.version, hex::encode(event.commit)));
        let versions = Vec::from_iter(own.iter().map(|at| at.1.version.get()));
        require!(got.eq(due), "the feed has the versions {versions:?} of pot {pot}'s {}", journal.heads()[pot]);
    }
    Ok(())
}
