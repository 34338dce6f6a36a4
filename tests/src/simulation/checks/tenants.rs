//! The promise of tenants. The other checkers hold it for the watched tenant, whose every read must fit its own history.

use super::{Ending, Finding};
use crate::simulation::{
    journal::{Journal, fact_in},
    neighbours::OPS_OF_A_TENANT,
    pots::Kind,
    world::MAX_SKEW,
};
use std::collections::BTreeSet;

pub fn nothing_crosses_and_nothing_remains(journal: &Journal, ending: &Ending) -> Finding {
    for (place, tenant) in (0..).zip(&journal.tenants).skip(1) {
        let events =
            || journal.of_neighbours.iter().filter(|commit| commit.tenant == *tenant).flat_map(|commit| &commit.events);
        let foreign = events().filter_map(fact_in).find(|fact| fact.op / OPS_OF_A_TENANT != place);
        require!(foreign.is_none(), "{tenant} has another's {foreign:?}");
        if journal.removed.as_ref() != Some(tenant) {
            let seen = ending.neighbours.iter().find(|seen| seen.tenant == *tenant);
            let due = (events().filter_map(fact_in).map(|fact| fact.change()).sum(), events().count());
            require!(
                seen.map(|seen| (seen.sum, seen.events_in_its_feed)) == Some(due),
                "{tenant} has {due:?}, and sees {seen:?}"
            );
        }
    }
    let foreign =
        journal.events.iter().flatten().find_map(|event| event.fact.as_ref().filter(|fact| fact.op >= OPS_OF_A_TENANT));
    require!(foreign.is_none(), "the watched tenant has another's {foreign:?}");
    require!(ending.remains.is_empty(), "of the removed tenant, {:?} remain", ending.remains);
    Ok(())
}

/// A write that was sent before the pause may land late, so a commit counts by when it was decided.
pub fn nothing_is_written_in_a_pause(journal: &Journal) -> Finding {
    for pause in &journal.pauses {
        require!(!pause.took_a_command, "a command was taken in {pause:?}");
        let mut events = journal.events.iter().flatten();
        let inside = events.find(|event| event.time > pause.from + MAX_SKEW && event.landed < pause.until);
        require!(inside.is_none(), "{:?} was written in {pause:?}", inside.map(|event| &event.fact));
    }
    Ok(())
}

pub fn an_import_ends_equal_to_its_source(journal: &Journal) -> Finding {
    let Some(tenant) = journal.tenants.get(3) else { return Ok(()) };
    require!(journal.is_imported, "the import of {tenant} cannot finish");
    let ours = Vec::from_iter(journal.of_neighbours.iter().filter(|commit| commit.tenant == *tenant));
    let (copied, later) = ours.split_at(journal.of_the_source.len().min(ours.len()));
    let is_equal = BTreeSet::from_iter(copied.iter().map(|commit| commit.hash))
        == BTreeSet::from_iter(journal.of_the_source.iter().map(|commit| commit.hash));
    require!(is_equal, "{tenant} does not start with its source's commits, and has {} more", later.len());
    let facts = Vec::from_iter(ours.iter().flat_map(|commit| &commit.events).filter_map(fact_in));
    let count = |op, kinds: &[Kind]| facts.iter().filter(|fact| fact.op == op && kinds.contains(&fact.kind)).count();
    for fact in &facts {
        require!(count(fact.op, &[fact.kind]) == 1, "{tenant} has {fact:?} twice");
        let answers = count(fact.op, &[Kind::Get, Kind::Return]);
        require!(fact.kind != Kind::Send || answers == 1, "{fact:?} of {tenant} has {answers} answers");
    }
    Ok(())
}
