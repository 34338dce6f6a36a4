//! Firing the timers that are due.

use super::{
    round::{Only, Thoroughness},
    streams::Relay,
};
use crate::{
    aws::{Aws, Deadline, Key, Revised, all_of},
    commands::Commands,
    failure::{Failure, Result},
    progress::{ConsumerId, PositionRecords},
    reactions::{Refusals, Timer, Timers},
    tenants::PerTenant,
    work::Lane,
};
use futures::FutureExt;
use std::sync::Arc;

const TIMERS_AT_A_TIME: usize = 500;

pub(crate) struct Firing {
    pub aws: Arc<Aws>,
    pub timers: Timers,
    pub relay: Arc<Relay>,
    pub positions: PositionRecords,
    pub commands: Arc<Commands>,
    pub refusals: Refusals,
}

impl Firing {
    /// Goes on until no tenant's timer is due, and says how many it dealt with.
    pub async fn fire_due(&self, tenants: &PerTenant<Self>, deadline: Deadline) -> Result<usize> {
        let mut total = 0;
        loop {
            let mut work = Vec::new();
            for key in self.timers.due(self.aws.now(), TIMERS_AT_A_TIME).await? {
                let fire = async move {
                    let Some(owner) = tenants.owner_of(&key).await? else { return Ok(false) };
                    owner.fire(key, deadline).await
                };
                work.push(deadline.allow(fire).boxed());
            }
            match all_of(work).await?.into_iter().filter(|was_due| *was_due).count() {
                0 => return Ok(total),
                dealt_with => total += dealt_with,
            }
        }
    }

    /// Says whether the timer was still due. The index that names it lags behind the table.
    pub(super) async fn fire(&self, key: Key<Timer>, deadline: Deadline) -> Result<bool> {
        let Some(timer) = self.timers.get(&key).await?.record else { return Ok(false) };
        // A timer fires only if it was due before the stream's head was read. Catching up may replace it with one
        // that falls due later, and that one may have been cancelled since.
        let before_the_head = self.aws.now();
        if !timer.is_due(before_the_head) {
            return Ok(false);
        }
        // The event that cancels it may be committed and not yet relayed, as after an outage.
        let mut outcome = self.catch_up_its_saga(&timer, deadline).await;
        let Revised { record: Some(timer), revision } = self.timers.get(&key).await? else { return Ok(false) };
        if !timer.is_due(before_the_head) {
            return Ok(true);
        }
        if outcome.is_ok() {
            outcome = timer.fire(&key, &self.commands, &self.refusals).await;
        }
        self.timers.note_try(&key, Revised { record: timer, revision }, outcome, self.aws.now()).await?;
        Ok(true)
    }

    async fn catch_up_its_saga(&self, Timer { stream, saga, .. }: &Timer, deadline: Deadline) -> Result<()> {
        let id = ConsumerId::Saga(saga.clone());
        let head =
            self.relay.catch_up_to_head(stream, Only::One(&id), Thoroughness::Usual, Lane::Any, deadline).await?;
        if self.positions.get(stream).await?.of(&id).version < head {
            return Err(Failure::unavailable(format!("the saga {saga} is behind on {stream}")));
        }
        Ok(())
    }
}
