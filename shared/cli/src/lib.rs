//! The command line for any Foldbook app: a local stack and operator commands.
//!
//! ```no_run
//! # fn app() -> foldbook_core::App { foldbook_core::App::new("shop") }
//! fn main() -> std::process::ExitCode {
//!     foldbook_cli::run(app())
//! }
//! ```

#![warn(missing_docs)]

mod command_line;
mod console;
#[doc(hidden)]
pub mod dev;
mod doctor;
mod failure;
mod help;
#[doc(hidden)]
pub mod local;
mod operate;
mod scaffold;
mod serve_emulator;
mod shutdown;
mod target;
mod terminal;
pub mod testing;

pub use command_line::run;
#[doc(hidden)]
pub use operate::adopt::entries_of_file;
#[doc(hidden)]
pub use target::{Connection, Target};

use failure::causes;
