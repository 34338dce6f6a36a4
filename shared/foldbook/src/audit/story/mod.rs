//! A stream's story: its commits, what led to them and what followed from them, across streams. It makes no Scan.
//!
//! Effects of a commit are worked out by the app's pure code (`sequels.rs`). Causes are looked for in the streams that
//! a commit's events name (`causes.rs`). Every link that is shown is proved by a key, an id or an outline.

mod causes;
mod line;
mod sequels;
mod telling;

pub use line::{Story, StoryKind, StoryLine};
pub use telling::Storyteller;
