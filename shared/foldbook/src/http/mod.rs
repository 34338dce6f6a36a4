//! The HTTP API. Its routes follow from the app's registrations.
//!
//! An app adds its own as [`axum`] handlers whose state is the [`Store`](crate::Store).
//!
//! ```
//! use foldbook::{Error, Executed, Store, http::{AppRoutes, Incoming, Route, axum}};
//! use axum::extract::{Path, State};
//! # use foldbook_core::prelude::*;
//! # #[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)] struct Order;
//! # #[derive(Clone, Serialize, Deserialize, JsonSchema)] enum Command { Place { price: u64 } }
//! # impl Aggregate for Order {
//! #     const NAME: &str = "order"; const COLLECTION: &str = "orders";
//! #     type Command = Command; type Internal = (); type Event = Command;
//! #     fn decide(&self, command: Command, _: &Context<Self>) -> Decision<Command> { Ok(vec![command]) }
//! #     fn evolve(&mut self, _: &Recorded<Command>) {}
//! # }
//! # async fn price_of(_: &str) -> u64 { 5 }
//!
//! #[derive(Serialize, Deserialize, JsonSchema)]
//! struct Buy { item: String }
//!
//! async fn buy(State(store): State<Store>, Path(id): Path<String>, buy: Incoming<Buy>) -> Result<Executed, Error> {
//!     let price = price_of(&buy.body.item).await;
//!     store.execute::<Order>(&id, Command::Place { price }, buy.request).await
//! }
//!
//! let app = App::new("shop")
//!     .aggregate::<Order>()
//!     .route(Route::post("/orders/{id}/buy", buy).body::<Buy>().answer::<Executed>());
//! ```

mod commands;
mod conditions;
mod cors;
mod incoming;
mod openapi;
mod own_routes;
mod paths;
mod problem;
mod queries;
mod resend;
mod routing;
mod signatures;
mod tenant;
mod unpacking;
mod webhook;
mod whole_answer;

pub use axum;
pub use cors::AppCors;
#[doc(hidden)]
pub use cors::{Origin, allow_origins};
pub use incoming::Incoming;
#[doc(hidden)]
pub use incoming::MAX_BODY_BYTES;
#[doc(hidden)]
pub use own_routes::public_paths;
pub use own_routes::{AppRoutes, Route};
#[doc(hidden)]
pub use problem::whole_problem;
#[doc(hidden)]
pub use routing::in_time;
pub use routing::router;
pub use signatures::verify_signature;
#[doc(hidden)]
pub use tenant::named_tenant;
pub use webhook::Webhook;
