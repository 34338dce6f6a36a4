//! `POST /dev/clock`: moving the local stack's clock.

use super::{INVOCATION, api::answer, relay::RelaySignals};
use crate::local::Clock;
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::State,
    response::Response,
    routing::post,
};
use foldbook::{Error, Store, audit::Upcoming, lambda::handlers};
use foldbook_core::erased::{body_text, parse};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

const MAX_BODY_BYTES: usize = 1024;
const MAX_AHEAD: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
/// The clock then jumps the rest, so that the request gets its answer. To the stack that is an outage.
const STEPPING_FOR: Duration = Duration::from_secs(20);
/// After a jump. The usual ticks do what is left.
const CATCHING_UP_FOR: Duration = Duration::from_secs(6);
const POLL_EVERY: Duration = Duration::from_millis(20);

#[derive(Deserialize, JsonSchema)]
struct Advance {
    advance_seconds: u64,
}

struct MovableClock {
    store: Store,
    clock: Clock,
    /// None with `--no-relay`. Nothing then runs, so there is nothing to stop for.
    relay: Option<Arc<RelaySignals>>,
    /// One request at a time moves it.
    moving: Mutex<()>,
}

pub(super) fn route(store: Store, clock: Clock, relay: Option<Arc<RelaySignals>>) -> Router {
    let clock = MovableClock { store, clock, relay, moving: Mutex::default() };
    Router::new().route("/dev/clock", post(advance)).with_state(Arc::new(clock))
}

async fn advance(State(own): State<Arc<MovableClock>>, body: Body) -> Result<Response, Error> {
    let body = to_bytes(body, MAX_BODY_BYTES).await;
    let body = body.map_err(|_| Error::TooLarge("the body is cut short, or over the limit of 1 KiB".into()))?;
    let Advance { advance_seconds } = parse(body_text(&body)?, schemars::schema_for!(Advance).as_value())?;
    let _moving = own.moving.lock().await;
    let target = own.clock.ahead().saturating_add(Duration::from_secs(advance_seconds));
    if target > MAX_AHEAD {
        return Err(Error::Invalid("advance_seconds would put the clock over the limit of 100 years ahead".into()));
    }
    if let Some(relay) = &own.relay {
        timeout(STEPPING_FOR, own.step_until(target, relay)).await.unwrap_or(Ok(()))?;
    }
    let jump = target.saturating_sub(own.clock.ahead());
    own.move_by(jump)?;
    if let Some(relay) = own.relay.as_ref().filter(|_| !jump.is_zero()) {
        timeout(CATCHING_UP_FOR, own.settle(relay)).await.unwrap_or(Ok(()))?;
    }
    Ok(answer(
        &json!({"now": own.clock.now(), "ahead_seconds": own.clock.ahead().as_secs(), "jumped_seconds": jump.as_secs()}),
    ))
}

impl MovableClock {
    /// Stops wherever something falls due, so that each thing happens at its own time.
    async fn step_until(&self, target: Duration, relay: &RelaySignals) -> Result<(), Error> {
        loop {
            self.settle(relay).await?;
            let left = target.saturating_sub(self.clock.ahead());
            if left.is_zero() {
                return Ok(());
            }
            let now = self.clock.now();
            self.move_by(Upcoming::of(&self.store).next_stop(now + left).await?.since(now))?;
        }
    }

    async fn settle(&self, relay: &RelaySignals) -> Result<(), Error> {
        loop {
            relay.until_caught_up().await;
            if Upcoming::of(&self.store).has_busy_workers().await? {
                sleep(POLL_EVERY).await;
            } else if handlers::tick_without_jobs(&self.store, Instant::now() + INVOCATION).await?.was_idle() {
                // A worker or the usual tick may have done what was due, and left commits for the relay.
                relay.until_caught_up().await;
                return Ok(());
            }
        }
    }

    fn move_by(&self, span: Duration) -> Result<(), Error> {
        self.clock.advance(span).map_err(|error| Error::Fault(format!("the clock cannot be saved: {error}")))
    }
}
