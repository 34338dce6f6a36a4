//! The one check that a commit is sound and follows the one before.

use super::commit::{Commit, FORMAT, Head};
use crate::failure::{Failure, Result};
use foldbook_core::{
    Version,
    erased::limits::{MAX_COMMIT_BYTES, MAX_COMMIT_EVENTS},
};

/// What is wrong with a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ChainFlaw {
    #[error("the commit's format {0} is unknown to this code")]
    UnknownFormat(u64),
    #[error("a commit holds 1 to {MAX_COMMIT_EVENTS} events and at most {} KiB", MAX_COMMIT_BYTES / 1024)]
    WrongSize,
    #[error("the commit does not match its hash")]
    Changed,
    #[error("version {0} must come next: a commit is missing, repeated or moved")]
    OutOfPlace(Version),
    #[error("the commit does not follow the one before")]
    Unlinked,
    #[error("the commit is older than the one before")]
    BackInTime,
}

impl ChainFlaw {
    pub fn at(self, commit: &Commit) -> Failure {
        Failure::fault(self.to_string()).at(&commit.stream, commit.version)
    }
}

/// All that can be checked of a commit, given the head before it.
pub(crate) fn check(before: Head, commit: &Commit) -> Result<(), ChainFlaw> {
    if commit.format != FORMAT {
        return Err(ChainFlaw::UnknownFormat(commit.format));
    }
    if commit.hash != commit.computed_hash() {
        return Err(ChainFlaw::Changed);
    }
    if !(1..=MAX_COMMIT_EVENTS).contains(&commit.events.len()) || commit.size() > MAX_COMMIT_BYTES {
        return Err(ChainFlaw::WrongSize);
    }
    check_link(before, commit)?;
    if commit.time < before.time { Err(ChainFlaw::BackInTime) } else { Ok(()) }
}

/// The part of [`check`] that a fold relies on. It computes no hash, so every load can afford it.
pub(crate) fn check_link(before: Head, commit: &Commit) -> Result<(), ChainFlaw> {
    if commit.version != before.version.next() {
        return Err(ChainFlaw::OutOfPlace(before.version.next()));
    }
    if commit.previous != before.hash { Err(ChainFlaw::Unlinked) } else { Ok(()) }
}

/// The head after a commit that passes [`check`].
pub(crate) fn extend(before: Head, commit: &Commit) -> Result<Head> {
    check(before, commit).map(|()| commit.head()).map_err(|flaw| flaw.at(commit))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;
    use foldbook_core::Timestamp;
    use proptest::{collection::vec, prelude::*, sample::Index};

    fn history(sizes: &[usize]) -> Vec<Commit> {
        let mut head = Head::default();
        let next = |size: &usize| {
            let commit = Commit::after(head, *size);
            head = commit.head();
            commit
        };
        sizes.iter().map(next).collect()
    }

    fn follow(commits: &[Commit]) -> Result<Head> {
        commits.iter().try_fold(Head::default(), extend)
    }

    /// One change to each field that the hash covers.
    const CHANGES: [fn(&mut Commit); 17] = [
        |commit| commit.tenant = "acme".parse().unwrap(),
        |commit| commit.stream = "account-2".parse().unwrap(),
        |commit| commit.version = commit.version.next(),
        |commit| commit.id[15] ^= 1,
        |commit| commit.time = Timestamp::from_millis(commit.time.millis() + 1),
        |commit| commit.actor.push('x'),
        |commit| commit.correlation = Some("x".into()),
        |commit| commit.causation = Some("x".into()),
        |commit| commit.traceparent = Some("x".into()),
        |commit| commit.hops += 1,
        |commit| commit.keys.push(String::new()),
        |commit| commit.fingerprint = Some("x".into()),
        |commit| commit.sealed_fingerprint = Some("x".into()),
        |commit| commit.batch = Some("x".into()),
        |commit| commit.events[0].data.push(' '),
        |commit| commit.events[0].schema += 1,
        |commit| commit.previous[0] ^= 1,
    ];

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_sound_history_ends_at_its_number_of_events(sizes in vec(1..5usize, 0..8)) {
            prop_assert_eq!(follow(&history(&sizes)).unwrap().version.get(), sizes.iter().sum::<usize>() as u64);
        }

        #[test]
        fn any_change_shows_even_if_the_hash_is_made_again(sizes in vec(1..5usize, 2..8), at: Index, change: Index) {
            let mut commits = history(&sizes);
            let at = at.index(sizes.len() - 1);
            change.get(&CHANGES)(&mut commits[at]);
            prop_assert_eq!(check(follow(&commits[..at]).unwrap(), &commits[at]), Err(ChainFlaw::Changed));
            commits[at].hash = commits[at].computed_hash();
            prop_assert!(follow(&commits).is_err());
        }

        #[test]
        fn a_missing_commit_is_reported_at_the_one_after_it(sizes in vec(1..5usize, 2..8), at: Index) {
            let mut commits = history(&sizes);
            let at = at.index(sizes.len() - 1);
            commits.remove(at);
            prop_assert_eq!(follow(&commits).unwrap_err().version(), Some(commits[at].version));
        }
    }

    #[test]
    fn time_may_stand_still_but_not_go_back() {
        let commit = Commit::after(Head::default(), 1);
        let before = |millis| Head { time: Timestamp::from_millis(millis), ..Head::default() };
        assert_eq!((check(before(1000), &commit), check(before(1001), &commit)), (Ok(()), Err(ChainFlaw::BackInTime)));
    }

    #[test]
    fn a_commit_holds_1_to_1000_events() {
        let checked = [0, 1000, 1001].map(|events| check(Head::default(), &Commit::after(Head::default(), events)));
        assert_eq!(checked, [Err(ChainFlaw::WrongSize), Ok(()), Err(ChainFlaw::WrongSize)]);
    }
}
