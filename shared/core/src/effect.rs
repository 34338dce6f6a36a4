//! A domain's calls to the outside.

use crate::{Aggregate, Recorded, Settings, Steps, StreamId, Tenant, Timestamp};
use std::time::Duration;

/// Why an effect's call failed. The effect is parked on that stream and tried again later.
pub type EffectError = Box<dyn std::error::Error + Send + Sync>;

/// An effect's request to be called again after a delay, as when a service has said "later" or is being polled.
/// Return it as the error: `Err(TryAgain::after(delay).into())`.
///
/// It raises no alarm until the effect has waited for 24 hours on one event. A delay is from a second to 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the effect asks to be called again in {delay:?}")]
#[non_exhaustive]
pub struct TryAgain {
    /// How long to wait.
    pub delay: Duration,
}

impl TryAgain {
    #[doc(hidden)]
    pub const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

    /// Asks for the next call after this delay.
    pub fn after(delay: Duration) -> Self {
        Self { delay: delay.clamp(Duration::from_secs(1), Self::LONGEST) }
    }
}

/// The one place for a domain's I/O: a card charge, an email. It runs at least once for each event,
/// in the stream's order. The implementing value holds its configuration and clients.
///
/// ```
#[doc = include_str!("hidden_example.txt")]
/// # async fn print_receipt(_: &str, _: i64) -> std::io::Result<()> { Ok(()) }
/// struct Receipt;
///
/// impl Effect for Receipt {
///     type Source = Till;
///     const NAME: &str = "receipt";
///
///     fn wants(Event::Taken { amount }: &Event) -> bool {
///         *amount > 0
///     }
///
///     async fn run(&self, call: Call<Till>) -> Result<Steps, EffectError> {
///         print_receipt(&call.key, call.state.total).await?;
///         Ok(Steps::default())
///     }
/// }
/// ```
pub trait Effect: Send + Sync + 'static {
    /// The aggregate whose events it follows.
    type Source: Aggregate;
    /// Its name, from `a-z 0-9 -`. Its progress is stored under this name.
    const NAME: &'static str;
    /// For an effect that has been renamed: the first name that it had. Its positions and keys stay under that.
    const FORMERLY: Option<&'static str> = None;
    /// An effect that is added to a running app starts at its deploy, or with the events of this RFC 3339 time.
    const SINCE: Option<&'static str> = None;
    /// How long one call may take, up to 30 seconds.
    const TIMEOUT: Duration = Duration::from_secs(10);
    /// `Some(version)` if running it again over all history is harmless, as for a search index. It
    /// is then built and rebuilt like a view, ignores `SINCE`, and may return no steps.
    const REPLAYABLE: Option<u32> = None;

    /// The most calls at once, from 1 to 100, over all processes and tenants. It costs two more writes a call.
    const MAX_CONCURRENCY: Option<u32> = None;

    /// Whether an event needs a call.
    fn wants(event: &<Self::Source as Aggregate>::Event) -> bool;

    /// Makes the call, and returns any steps that record its result. To give up, return steps that record that.
    fn run(&self, call: Call<Self::Source>) -> impl Future<Output = Result<Steps, EffectError>> + Send;
}

/// What an effect is given. Personal values in it are open, unless forgotten.
#[non_exhaustive]
pub struct Call<A: Aggregate> {
    /// The event.
    pub event: Recorded<A::Event>,
    /// The stream's state just after the event.
    pub state: A,
    /// The same on every try of this call. Give it to the other service as its idempotency key.
    pub key: String,
    /// From 1. It counts this event's calls that have failed, timed out or asked to [`TryAgain`].
    pub attempt: u32,
    /// The time of this try.
    pub time: Timestamp,
    /// For a replayable effect, which build this call is for: name the outside index after it.
    pub generation: u32,
    /// The W3C `traceparent` to send with the call, if the event is part of a trace.
    pub traceparent: Option<String>,
    /// The W3C `tracestate` to send with it, if the trace has one.
    pub tracestate: Option<String>,
    /// The settings and secrets of effects.
    pub settings: Settings,
}

/// The news that a subject has been forgotten, for [`App::on_forget`](crate::App::on_forget).
#[derive(Clone)]
#[non_exhaustive]
pub struct Erasure {
    /// The tenant that the subject is of.
    pub tenant: Tenant,
    /// Whose personal values are gone.
    pub subject: StreamId,
    /// Since when.
    pub at: Timestamp,
    /// The settings and secrets of effects.
    pub settings: Settings,
}

impl Erasure {
    #[doc(hidden)]
    pub fn new(tenant: Tenant, subject: StreamId, at: Timestamp, settings: Settings) -> Self {
        Self { tenant, subject, at, settings }
    }
}
