//! What each commit of a batch or decision says of the whole. That serves a repeat's answer, and
//! shows when a restore has kept only a part.

use super::{
    draft::Drafts,
    proposal::{CommandOutcome, Submission},
};
use crate::{encoding::json_text, failure::Result, log::Outlined};
use foldbook_core::StreamId;

pub(super) struct Outline<'a> {
    /// Each command of a batch; or each stream that a decision writes, its home first. Empty if none is needed.
    parts: Vec<Outlined>,
    home: Option<&'a StreamId>,
}

impl<'a> Outline<'a> {
    /// `drafts` are those with events.
    pub fn of(submission: &Submission<'a>, outcomes: &[CommandOutcome], drafts: &Drafts<'_>) -> Self {
        let own = outcomes.iter().map(|outcome| Outlined::new(outcome.version, outcome.events.len()));
        let others = drafts.values().filter(|draft| !submission.names(draft.stream)).map(|draft| Outlined {
            stream: Some(draft.stream.clone()),
            ..Outlined::new(draft.version(), draft.events.len())
        });
        let mut parts: Vec<_> = own.chain(others).collect();
        if !is_needed(parts.len(), drafts.len(), submission.request.key.is_some()) {
            parts.clear();
        }
        Self { parts, home: submission.decision().map(|decision| decision.home) }
    }

    /// Only a decision's home names the other streams. In every commit, the names would be paid for many times.
    pub fn for_commit_in(&self, stream: &StreamId) -> Result<Option<String>> {
        if self.parts.is_empty() {
            return Ok(None);
        }
        let unnamed = || self.parts.iter().map(Outlined::unnamed).collect();
        json_text(&if self.home == Some(stream) { self.parts.clone() } else { unnamed() }).map(Some)
    }
}

/// A lone part is plain from its commit. Several parts in one commit matter only to a repeat, which needs a key.
fn is_needed(parts: usize, commits: usize, has_key: bool) -> bool {
    parts != 1 && (has_key || commits != 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use foldbook_core::Version;

    #[test]
    fn an_outline_is_stored_for_several_commits_or_for_a_keyed_batch() {
        for (parts, commits, has_key, expected) in
            [(1, 1, false, false), (1, 1, true, false), (2, 1, false, false), (2, 1, true, true), (2, 2, false, true)]
        {
            assert_eq!(
                is_needed(parts, commits, has_key),
                expected,
                "{parts} parts, {commits} commits, key: {has_key}"
            );
        }
    }

    #[test]
    fn only_the_home_of_a_decision_names_the_other_streams() {
        let home: StreamId = "order-1".parse().unwrap();
        let other: StreamId = "stock-1".parse().unwrap();
        let named = Outlined { stream: Some(other.clone()), ..Outlined::new(Version::new(7), 1) };
        let outline = Outline { parts: vec![Outlined::new(Version::new(3), 2), named], home: Some(&home) };
        assert_eq!(outline.for_commit_in(&home).unwrap().as_deref(), Some(r#"[[3,2],[7,1,"stock-1"]]"#));
        assert_eq!(outline.for_commit_in(&other).unwrap().as_deref(), Some("[[3,2],[7,1]]"));
        assert_eq!(Outline { parts: Vec::new(), ..outline }.for_commit_in(&home).unwrap(), None);
    }
}
