//! An effect's cap on its calls at once, over all processes and tenants. Each call holds one of that many slots.

use crate::{
    aws::{Aws, Export, Key, Record, RecordKind, Records, Revision, Span, Table, Turns},
    failure::{Failure, Result},
};
use foldbook_core::Timestamp;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, sync::Arc, time::Duration};
use tokio::time::{Instant, timeout_at};

/// For clocks that differ, and the way from taking a slot to making the call.
const MARGIN: Duration = Duration::from_secs(10);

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

pub(crate) struct Slots {
    aws: Arc<Aws>,
    records: Records,
    /// Only one of a process's calls at a time looks for a slot of an effect.
    looking: Turns<&'static str>,
}

fn sort_key(effect: &str, number: u32) -> String {
    format!("{effect}#{number:03}")
}

impl Slots {
    /// `aws` is of the whole stack.
    pub fn new(aws: &Arc<Aws>) -> Self {
        Self { aws: aws.clone(), records: Records::new(aws), looking: Turns::default() }
    }

    /// Waits for a slot until `give_up`, and takes it for a call that lasts up to `timeout`.
    pub(super) async fn take(
        &self,
        effect: &'static str,
        slots: u32,
        timeout: Duration,
        give_up: Instant,
    ) -> Result<Slot> {
        let busy = || Failure::unavailable(format!("all {slots} slots of the effect {effect} are taken"));
        let _turn = timeout_at(give_up, self.looking.wait_for([effect].into())).await.map_err(|_| busy())??;
        for looks in 0.. {
            if let Some(slot) = self.try_taking(effect, slots, timeout).await? {
                return Ok(slot);
            } else if Instant::now() >= give_up {
                break;
            }
            self.aws.pause(looks).await;
        }
        Err(busy())
    }

    async fn try_taking(&self, effect: &str, slots: u32, timeout: Duration) -> Result<Option<Slot>> {
        let (first, last) = (Key::<TakenUntil>::unowned(sort_key(effect, 0)), sort_key(effect, slots - 1));
        let mut free = BTreeSet::from_iter((0..slots).map(|number| sort_key(effect, number)));
        for stored in self.records.list(&first, Span::UpTo(&last), usize::MAX).await? {
            if stored.read::<TakenUntil>()?.0 > self.aws.now() {
                free.remove(&stored.sk);
            }
        }
        // Processes that all chose the first would collide.
        let choice = usize::from(u16::from_le_bytes(self.aws.random())) % free.len().max(1);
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
