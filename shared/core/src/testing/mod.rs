//! Given, when, then: tests of a domain with no database.
//!
//! [`explore`] tries a whole app in many orders, and finds its races.
//!
//! Events pass through their stored form, as they do in the store, so a serde mistake fails here.
//!
//! ```
//! # use foldbook_core::{prelude::*, testing::given};
//! # #[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)] struct Door { open: bool }
//! # #[derive(Clone, Serialize, Deserialize, JsonSchema)] enum Command { Open }
//! # #[derive(Clone, Serialize, Deserialize, JsonSchema)] enum Event { Opened }
//! # impl Aggregate for Door {
//! #     const NAME: &str = "door"; const COLLECTION: &str = "doors";
//! #     type Command = Command; type Internal = (); type Event = Event;
//! #     fn decide(&self, _: Command, _: &Context<Self>) -> Decision<Event> {
//! #         if self.open { Err(Refusal::new("already-open", "it is open")) } else { Ok(vec![Event::Opened]) }
//! #     }
//! #     fn evolve(&mut self, _: &Recorded<Event>) { self.open = true }
//! # }
//! given::<Door>([]).when(Command::Open).then([Event::Opened]);
//! given::<Door>([Event::Opened]).when(Command::Open).then_refused("already-open");
//! ```

mod explore;
mod failing;
mod planned;
mod recorded;
mod rules;
mod scenario;
mod together;

#[doc(hidden)]
pub use explore::trace;
pub use explore::{Exploration, Explored, World, explore};
pub use planned::{Planned, received, received_as};
pub use recorded::assert_events_still_read;
pub use rules::{Allowed, allowed};
pub use scenario::{Scenario, When, given, given_on};
pub use together::{Together, WhenTogether, together};
