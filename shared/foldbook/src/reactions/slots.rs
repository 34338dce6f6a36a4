//! An effect's cap on its calls at once, over all processes and tenants. Each call holds one of that many slots.
//!
//! When all are taken, tenants take turns: see `slots/line.rs`. An app without tenants has no line.

mod line;

use crate::{
    aws::{Aws, Export, Key, Record, RecordKind, Records, Revision, Span, Table, Turns},
    failure::{Failure, Result},
};
use foldbook_core::{Tenant, Timestamp};
use line::{PlaceInLine, SlotLine, Ticket};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, sync::Arc, time::Duration};
use tokio::time::{Instant, timeout_at};

/// For clocks that differ, and the way from taking a slot to making the call.
const MARGIN: Duration = Duration::from_secs(10);
/// A call that waits for longer takes a new place in the line.
const PLACE_KEPT: Duration = Duration::from_secs(30);

/// A slot is free once this time has passed, so that one whose holder has died comes back.
#[derive(Serialize, Deserialize)]
struct TakenUntil(Timestamp);

impl Record for TakenUntil {
    const KIND: RecordKind = RecordKind { table: Table::State, prefix: "slot", export: Export::Never };
}

pub(super) struct Slot {
    key: Key<TakenUntil>,
    revision: Revision,
}

/// A call's request for one of its effect's slots.
pub(super) struct SlotRequest<'a> {
    pub effect: &'static str,
    pub slots: u32,
    /// How long the call may take.
    pub timeout: Duration,
    pub tenant: &'a Tenant,
    pub give_up: Instant,
    /// The same for the one call that holds its tenant's place in the line. It must be there when its turn comes.
    pub give_up_in_line: Instant,
}

impl SlotRequest<'_> {
    fn all_taken(&self) -> Failure {
        Failure::unavailable(format!("all {} slots of the effect {} are taken", self.slots, self.effect))
    }
}

pub(super) struct Slots {
    aws: Arc<Aws>,
    records: Records,
    /// In one process, only one call of a tenant at a time looks for a slot of an effect.
    looking: Turns<(&'static str, Tenant)>,
}

fn sort_key(effect: &str, number: u32) -> String {
    format!("{effect}#{number:03}")
}

impl Slots {
    /// `aws` is of the whole stack.
    pub fn new(aws: &Arc<Aws>) -> Self {
        Self { aws: aws.clone(), records: Records::new(aws), looking: Turns::default() }
    }

    /// Waits for a slot, and takes it.
    pub(super) async fn take(&self, request: &SlotRequest<'_>) -> Result<Slot> {
        let turn = self.looking.wait_for([(request.effect, request.tenant.clone())].into());
        let _turn = timeout_at(request.give_up, turn).await.map_err(|_| request.all_taken())??;
        if self.aws.tenancy.is_on { self.take_in_line(request).await } else { self.take_any(request).await }
    }

    async fn take_any(&self, request: &SlotRequest<'_>) -> Result<Slot> {
        for looks in 0.. {
            if let Some(slot) = self.try_taking(request, 0).await? {
                return Ok(slot);
            } else if Instant::now() >= request.give_up {
                break;
            }
            self.aws.pause(looks).await;
        }
        Err(request.all_taken())
    }

    async fn take_in_line(&self, request: &SlotRequest<'_>) -> Result<Slot> {
        let ticket = Ticket(u32::from_le_bytes(self.aws.random()));
        let taken = self.wait_in_line(request, ticket).await;
        let left = self.change_line(request.effect, |line| {
            line.leave(ticket);
            if taken.is_ok() {
                line.end_turn(request.tenant);
            }
        });
        if let Err(error) = left.await {
            tracing::warn!(%error, effect = request.effect, "a place in the line for slots stays until it lapses");
        }
        taken
    }

    async fn wait_in_line(&self, request: &SlotRequest<'_>, ticket: Ticket) -> Result<Slot> {
        let stored = self.records.get(&SlotLine::key(request.effect)).await?;
        let mut line = stored.unwrap_or_default().without_lapsed(self.aws.now());
        for looks in 0.. {
            if let Some(slot) = self.try_taking(request, line.ahead_of(request.tenant)).await? {
                return Ok(slot);
            }
            self.aws.pause(looks).await;
            let place = PlaceInLine { tenant: request.tenant.clone(), ticket, until: self.aws.now() + PLACE_KEPT };
            line = self.change_line(request.effect, |line| line.join(place.clone())).await?;
            if Instant::now() >= if line.holds(ticket) { request.give_up_in_line } else { request.give_up } {
                break;
            }
        }
        Err(request.all_taken())
    }

    /// Gives the line as it ends. It is written only if `change` has changed it.
    async fn change_line(&self, effect: &str, change: impl Fn(&mut SlotLine)) -> Result<SlotLine> {
        let now = self.aws.now();
        let changed = |stored: Option<&SlotLine>| {
            let old = stored.cloned().unwrap_or_default();
            let mut new = old.clone().without_lapsed(now);
            change(&mut new);
            Ok((new != old).then_some(new))
        };
        Ok(self.records.update(&SlotLine::key(effect), changed).await?.unwrap_or_default())
    }

    /// Takes a slot if more than `reserved` are free.
    async fn try_taking(&self, request: &SlotRequest<'_>, reserved: usize) -> Result<Option<Slot>> {
        let SlotRequest { effect, slots, timeout, .. } = *request;
        let first = Key::<TakenUntil>::unowned(sort_key(effect, 0));
        let last = sort_key(effect, slots - 1);
        let mut free = BTreeSet::from_iter((0..slots).map(|number| sort_key(effect, number)));
        for stored in self.records.list(&first, Span::UpTo(&last), usize::MAX).await? {
            if stored.read::<TakenUntil>()?.0 > self.aws.now() {
                free.remove(&stored.sk);
            }
        }
        if free.len() <= reserved {
            return Ok(None);
        }
        // Processes that all chose the first would collide.
        let choice = usize::from(u16::from_le_bytes(self.aws.random())) % free.len();
        let Some(key) = free.into_iter().nth(choice).map(Key::<TakenUntil>::unowned) else { return Ok(None) };
        let seen = self.records.get_revised(&key).await?;
        if seen.record.is_some_and(|TakenUntil(until)| until > self.aws.now()) {
            return Ok(None);
        }
        let taken = self.records.swap(&key, &TakenUntil(self.aws.now() + timeout + MARGIN), seen.revision).await?;
        Ok(taken.map(|revision| Slot { key, revision }))
    }

    pub(super) async fn give_back(&self, Slot { key, revision }: Slot) {
        if let Err(error) = self.records.swap(&key, &TakenUntil(Timestamp::default()), revision).await {
            tracing::warn!(%error, slot = key.sort_key(), "a slot stays taken until it expires");
        }
    }
}
