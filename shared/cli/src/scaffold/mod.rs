//! `foldbook new` and `foldbook upgrade`: the files around a project's domain.

mod contents;
mod merge;
pub(crate) mod new;
pub(crate) mod upgrade;
