//! The tenants that wait for a slot of one effect, in order.
//!
//! A tenant has one place, however many of its calls wait. So a flood of one tenant's calls gets one
//! turn for each turn of another tenant.

use crate::aws::{Export, Key, Record, RecordKind, Table};
use foldbook_core::{Tenant, Timestamp};
use serde::{Deserialize, Serialize};

/// The call that holds a place keeps its worker busy, so most workers must stay free for other work.
const MAX_PLACES: usize = 16;

/// Names the waiting call that holds a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ticket(pub u32);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct PlaceInLine {
    pub tenant: Tenant,
    pub ticket: Ticket,
    /// The place lapses then, so that a call which has died keeps no slot free for long.
    pub until: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SlotLine(Vec<PlaceInLine>);

impl Record for SlotLine {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "slot", export: Export::Never };
}

impl SlotLine {
    /// It sorts after the effect's numbered slots.
    pub fn key(effect: &str) -> Key<Self> {
        Key::unowned(format!("{effect}#line"))
    }

    pub fn without_lapsed(mut self, now: Timestamp) -> Self {
        self.0.retain(|place| now < place.until);
        self
    }

    /// How many free slots a call of this tenant must leave to other tenants.
    pub fn ahead_of(&self, tenant: &Tenant) -> usize {
        self.0.iter().take_while(|place| place.tenant != *tenant).count()
    }

    pub fn holds(&self, ticket: Ticket) -> bool {
        self.0.iter().any(|place| place.ticket == ticket)
    }

    /// Does nothing if the tenant has a place, or the line is full.
    pub fn join(&mut self, place: PlaceInLine) {
        if self.0.len() < MAX_PLACES && self.0.iter().all(|other| other.tenant != place.tenant) {
            self.0.push(place);
        }
    }

    pub fn leave(&mut self, ticket: Ticket) {
        self.0.retain(|place| place.ticket != ticket);
    }

    /// Any of a tenant's calls may use its turn. The call that holds its place then waits at the back.
    pub fn end_turn(&mut self, tenant: &Tenant) {
        self.0.sort_by_key(|place| place.tenant == *tenant);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenant(number: u32) -> Tenant {
        format!("t{number}").parse().unwrap()
    }

    /// Each place lapses at the millisecond of its ticket.
    fn line_of(tenants: impl IntoIterator<Item = u32>) -> SlotLine {
        let mut line = SlotLine::default();
        for (ticket, number) in (1..).zip(tenants) {
            line.join(PlaceInLine {
                tenant: tenant(number),
                ticket: Ticket(ticket),
                until: Timestamp::from_millis(ticket.into()),
            });
        }
        line
    }

    #[test]
    fn a_tenant_has_one_place_which_goes_to_the_back_after_its_turn() {
        let mut line = line_of([1, 1, 1, 2, 3]);
        let ahead = |line: &SlotLine| [1, 2, 3, 4].map(|number| line.ahead_of(&tenant(number)));
        assert_eq!(ahead(&line), [0, 1, 2, 3]);
        line.end_turn(&tenant(1));
        assert_eq!(ahead(&line), [2, 0, 1, 3]);
    }

    #[test]
    fn places_are_limited_and_lapse() {
        let line = line_of(0..100);
        assert_eq!(line.ahead_of(&tenant(99)), MAX_PLACES);
        assert_eq!(line.without_lapsed(Timestamp::from_millis(10)).ahead_of(&tenant(99)), MAX_PLACES - 10);
    }
}
