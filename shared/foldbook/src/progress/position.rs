//! A place in one history of a stream.

use crate::log::{Commit, Hash, Head};
use foldbook_core::{Timestamp, Version};
use serde::{Deserialize, Serialize};

/// The end of a commit. Versions recur after a restore, and the time and hash show when that has
/// happened. In JSON it is a list of three numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "(Version, u64, u32)")]
pub(crate) struct Position {
    pub version: Version,
    millis: u64,
    hash_start: u32,
}

impl Position {
    pub fn after(commit: &Commit) -> Self {
        commit.head().into()
    }

    pub fn time(self) -> Timestamp {
        Timestamp::from_millis(self.millis)
    }

    /// Whether `commit` comes next, in the same history.
    pub fn leads_to(self, commit: &Commit) -> bool {
        self.version.next() == commit.version && self.hash_start == start_of(&commit.previous)
    }

    /// A head that is good for comparing as a position, but has only the start of its hash.
    pub fn partial_head(self) -> Head {
        let mut hash = [0; 32];
        hash[..4].copy_from_slice(&self.hash_start.to_be_bytes());
        Head { version: self.version, time: self.time(), hash }
    }
}

fn start_of(hash: &Hash) -> u32 {
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])
}

impl From<Head> for Position {
    fn from(head: Head) -> Self {
        Self { version: head.version, millis: head.time.millis(), hash_start: start_of(&head.hash) }
    }
}

impl From<Position> for (Version, u64, u32) {
    fn from(position: Position) -> Self {
        (position.version, position.millis, position.hash_start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_leads_only_to_the_next_commit_of_its_own_history() {
        let first = Commit::after(Head::default(), 2);
        let (position, other_history) = (Position::after(&first), Head { hash: [1; 32], ..first.head() });
        assert!(position.leads_to(&Commit::after(first.head(), 1)));
        assert!(!position.leads_to(&Commit::after(other_history, 1)) && !position.leads_to(&first));
        assert_eq!(Position::from(position.partial_head()), position);
    }
}
