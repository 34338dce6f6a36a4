//! Integration events.

use crate::{Aggregate, Recorded};
use schemars::JsonSchema;
use serde::Serialize;

/// An event for other services. The implementing type is the `data` of a CloudEvent.
///
/// ```
#[doc = include_str!("hidden_example.txt")]
/// #[derive(Serialize, JsonSchema)]
/// struct TotalChanged { total: i64 }
///
/// impl Publisher for TotalChanged {
///     type Source = Till;
///     const TYPE: &str = "shop.total-changed.v1";
///
///     fn publish(_: &Recorded<Event>, till: &Till) -> Vec<Self> {
///         vec![Self { total: till.total }]
///     }
/// }
/// ```
pub trait Publisher: Serialize + JsonSchema + Sized + 'static {
    /// The aggregate whose events it follows.
    type Source: Aggregate;
    /// The CloudEvent type, with a version: `ledger.money-moved.v1`.
    const TYPE: &'static str;
    /// For a publisher whose type has been renamed: the first that it had. Its start and its messages' ids stay.
    const FORMERLY: Option<&'static str> = None;
    /// A publisher that is added to a running app starts at its deploy, or with the events of this RFC 3339 time.
    /// Those that the outbox has passed by then go out only with `foldbook outbox resend`.
    const SINCE: Option<&'static str> = None;

    /// The messages that an event gives rise to. `state` is the stream's state just after the event.
    fn publish(event: &Recorded<<Self::Source as Aggregate>::Event>, state: &Self::Source) -> Vec<Self>;
}
