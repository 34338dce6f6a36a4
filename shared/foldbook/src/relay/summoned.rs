//! What a worker does with a message from the work queue.

use super::{
    firing::Firing,
    round::{Only, Thoroughness},
};
use crate::{
    aws::{Deadline, Key, side_by_side},
    failure::{Failure, Result},
    log::TenantStream,
    progress::{ConsumerId, Positions},
    tenants::PerTenant,
    work::{Lane, Summons},
};
use foldbook_core::Timestamp;
use futures::FutureExt;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// After this long a worker saves its progress and queues the rest, so that others get their turn.
const TURN: Duration = Duration::from_secs(30);
/// Before a consumer that could not get on is tried again.
const PAUSE: Duration = Duration::from_secs(5);
/// A timer's message comes up to a second early. One that is earlier than this is left to a later message.
const EARLIEST: Duration = Duration::from_secs(3);

pub(crate) struct Summoned {
    pub tenants: PerTenant<Firing>,
}

impl Summoned {
    /// No message ever has to come again: what is left undone still waits in the tables, where maintenance finds it.
    pub async fn answer_all(&self, all: &[Summons], deadline: Deadline) {
        let work = all.iter().map(|summons| deadline.allow(self.answer(summons, deadline)).boxed());
        for error in side_by_side(work.collect()).await.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "a worker left its work for another try");
        }
    }

    async fn answer(&self, summons: &Summons, deadline: Deadline) -> Result<()> {
        let (Summons::CatchUp { stream, .. } | Summons::Timer { stream, .. }) = summons;
        let Some(owner) = self.tenants.open(&stream.tenant).await? else { return Ok(()) };
        match summons {
            Summons::CatchUp { consumer, .. } => catch_up(&owner, stream, consumer, deadline).await,
            Summons::Timer { name, due, .. } => fire(&owner, stream, name, *due, deadline).await,
        }
    }
}

async fn catch_up(owner: &Firing, name: &TenantStream, consumer: &ConsumerId, deadline: Deadline) -> Result<()> {
    let (Firing { aws, positions, relay, timers, .. }, stream) = (owner, &name.stream);
    let (until, mut is_ours) = (aws.now() + deadline.hard.saturating_duration_since(Instant::now()), false);
    let claim = positions.update(stream, |positions| {
        is_ours = positions.claim(consumer, aws.now(), until);
        is_ours
    });
    let progress = |positions: &Positions| (positions.of(consumer), positions.partly(consumer));
    let from = progress(&claim.await?);
    if !is_ours {
        return Ok(());
    }
    // A view's candidate must never be behind the generation that is served. Each of an effect's has its own worker.
    let of_a_view = consumer.generation().filter(|of| !relay.registrar.code.is_effect(&of.view));
    let only = of_a_view.map_or(Only::One(consumer), |generation| Only::View(&generation.view));
    let outcome = relay.catch_up_to_head(stream, only, Thoroughness::Usual, Lane::Worker, deadline.within(TURN)).await;

    // Commits that came meanwhile called no worker, since this one had the claim.
    let mut next = None;
    let release = positions.update(stream, |positions| {
        let has_more = positions.release(consumer, until);
        next = match progress(positions) != from {
            true => Some(Duration::ZERO),
            false => outcome.as_ref().is_err_and(Failure::is_transient).then_some(PAUSE),
        }
        .filter(|_| has_more);
        next.inspect(|_| positions.hand_off(consumer, aws.now()));
        has_more
    });
    release.await?;
    let Some(delay) = next else { return outcome.map(drop) };
    if let Err(error) = outcome {
        tracing::warn!(tenant = %name.tenant, %stream, %consumer, %error, "a worker will try again");
    }
    timers.queue.send(&Summons::CatchUp { stream: name.clone(), consumer: consumer.clone() }, delay).await;
    Ok(())
}

async fn fire(owner: &Firing, name: &TenantStream, timer: &str, due: Timestamp, deadline: Deadline) -> Result<()> {
    let early = due.since(owner.aws.now());
    if early > EARLIEST || owner.relay.registrar.read().await?.importing {
        return Ok(());
    }
    sleep(due.since(owner.aws.now()) + Duration::from_millis(1)).await;
    owner.fire(Key::new(&name.stream, timer), deadline).await.map(drop)
}
