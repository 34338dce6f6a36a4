//! Live notices: telling a page over a WebSocket that what it has read has changed.
//!
//! 1. A read that names a socket puts a watch on the work queue, with what it has seen (`asking.rs`).
//! 2. A worker stores the watch, leaves a mark in a record that the relay reads anyway (`marks.rs`), and looks whether
//!    there has been a change already (`watches.rs`).
//! 3. A relay that meets the mark calls a worker, which looks again.
//! 4. A watch ends with one notice, at a change or when its time is up (`sockets.rs`).
//!
//! The page then reads again, which starts the next watch. So each notice follows from a read that the app's rules
//! have allowed, a page that has gone or hangs starts no further watch, and whatever is lost on the way is made up for when the time is up.

mod asking;
mod marks;
mod sockets;
mod watches;

pub(crate) use asking::WatchRequest;
pub(crate) use marks::Marks;
pub(crate) use sockets::Sockets;
pub(crate) use watches::Watches;
