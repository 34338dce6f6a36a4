//! The promise of tenants. The other checkers hold it for the watched tenant, whose every read must fit its own history.

use super::{Ending, Finding};
use crate::simulation::{
    journal::{Journal, fact_in},
    neighbours::OPS_OF_A_TENANT,
};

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
