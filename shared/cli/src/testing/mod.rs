//! A whole stack inside a test: the real store, relay, inbox and timers on an embedded database.
//!
//! Nothing in it runs by itself, and its clock moves only when told to. So a test neither sleeps nor races.
//! For what needs no database, see [`foldbook_core::testing`].
//!
//! ```
//! # use foldbook_core::prelude::*;
//! # #[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)] struct Door { open: bool }
//! # #[derive(Clone, Serialize, Deserialize, JsonSchema)] enum Command { Open }
//! # impl Aggregate for Door {
//! #     const NAME: &str = "door"; const COLLECTION: &str = "doors";
//! #     type Command = Command; type Internal = (); type Event = Command;
//! #     fn decide(&self, command: Command, _: &Context<Self>) -> Decision<Command> { Ok(vec![command]) }
//! #     fn evolve(&mut self, _: &Recorded<Command>) { self.open = true }
//! # }
//! # #[tokio::main] async fn main() -> Result<(), foldbook::Error> {
//! let stack = foldbook_cli::testing::TestStack::start(App::new("house").aggregate::<Door>()).await;
//! stack.execute::<Door>("front", Command::Open).await?;
//! stack.advance(std::time::Duration::from_secs(3600)).await;
//! assert!(stack.state::<Door>("front").await.open);
//! # Ok(()) }
//! ```

mod client;
mod stack;

pub use client::{Answer, Client};
pub use stack::TestStack;
