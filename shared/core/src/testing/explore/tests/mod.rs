//! Each check is shown to fail, on a small app with one flaw at a time.

mod checks;
mod desk;
mod inputs;
mod telling;

use super::Exploration;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What a test that must fail says.
fn failure_of<T>(test: impl FnOnce() -> T) -> String {
    let panic = catch_unwind(AssertUnwindSafe(test)).err().expect("it has passed");
    crate::erased::panic_message(&*panic).into()
}

fn failure(exploration: Exploration) -> String {
    failure_of(|| exploration.seeds(0..200).run())
}

/// The numbered lines of a story, without their numbers.
fn moves_in(story: &str) -> Vec<&str> {
    let numbered = story.lines().filter_map(|line| line.trim_start().split_once(". "));
    numbered.filter(|(number, _)| number.parse::<u32>().is_ok()).map(|(_, told)| told).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "there is no {part:?} in\n{text}");
    }
}
