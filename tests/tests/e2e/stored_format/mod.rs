//! Stores that earlier code wrote, which every later build must open. Never write a released fixture again to make a
//! test pass: deployed tables hold the same items. A new kind of item gets a fixture of its own.

mod fixture;
mod format_1;
mod format_2;
mod migration;

pub use format_1::opened;
