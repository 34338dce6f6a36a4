//! Trying a whole app in many orders, in memory.
//!
//! A *run* is a list of *moves*: a caller's command, one step of a saga, a timer that comes due. A seed picks the first
//! moves, and then all work that is left is done in a fixed order. A run is decided by its moves alone, so one that
//! fails can be shrunk, and replayed.
//!
//! | Job | Files |
//! |---|---|
//! | What the test says | `exploration`, `setup`, `searching` |
//! | What a store would hold | `world`, `streams`, `deciding`, `holders`, `sealing`, `readers` |
//! | What a store would have yet to do | `backlog`, `timers` |
//! | Making a move | `moves`, `run`, `playing`, `stepping`, `resting` |
//! | Picking one | `picker`, `outside`, `inputs`, `shape`, `values`, `random` |
//! | What comes of it | `fault`, `shrink`, `story`, `coverage`, `diagram`, `trace` |

mod backlog;
mod coverage;
mod deciding;
mod diagram;
mod exploration;
mod fault;
mod holders;
mod inputs;
mod moves;
mod outside;
mod picker;
mod playing;
mod random;
mod readers;
mod resting;
mod run;
mod sealing;
mod searching;
mod setup;
mod shape;
mod shrink;
mod stepping;
mod story;
mod streams;
mod timers;
pub mod trace;
mod values;
mod world;

pub use exploration::{Exploration, explore};
pub use searching::Explored;
pub use world::World;

#[cfg(test)]
mod tests;
