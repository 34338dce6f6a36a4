//! What a run has found.

use super::moves::WorkId;
use crate::{StreamId, erased::take_panic_place};

#[derive(Debug)]
pub(super) struct Fault {
    /// What has gone wrong, with no value of this run in it. Shrinking keeps it the same.
    pub headline: String,
    pub detail: String,
    /// Whether the run's last moves would go round for ever.
    pub is_a_loop: bool,
}

impl Fault {
    pub fn new(headline: impl Into<String>, detail: impl Into<String>) -> Self {
        let mut headline = headline.into();
        headline.extend(take_panic_place().map(|place| format!(", at {place}")));
        Self { headline, detail: detail.into(), is_a_loop: false }
    }

    /// For an error or a panic in a part of the app, such as `the saga` `holds`.
    pub fn in_part<'a>(kind: &'a str, name: &'a str) -> impl Fn(String) -> Self + 'a {
        move |cause| Self::new(format!("{kind} {name} fails"), cause)
    }

    pub fn of_work(id: &WorkId, cause: impl ToString) -> Self {
        Self::new(format!("{} fails", id.sender), cause.to_string())
    }

    /// For one in the code that reads, decides or folds the command with this name.
    pub fn of_command(stream: &StreamId, name: &str, cause: String) -> Self {
        Self::new(format!("the command {}/{name} fails", stream.aggregate()), cause)
    }

    pub fn restless(detail: impl Into<String>) -> Self {
        Self { is_a_loop: true, ..Self::new("the work does not come to rest", detail) }
    }

    /// For code that the store runs more than once, and that has given two answers.
    pub fn impure(what: &str, first: &str, second: &str) -> Self {
        let causes = "does it read a clock, draw a random number, or go through a HashMap or a HashSet?";
        Self::new(
            format!("{what} is not deterministic"),
            format!("it gives\n  {first}\nand then\n  {second}\n{causes}"),
        )
    }
}
