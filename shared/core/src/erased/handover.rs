//! Who holds a unique value after a request. This one rule serves both kinds of value, which differ in how their
//! records are keyed and stored.
//!
//! | Kind | Record's key | Once it is released | The store plans it in |
//! |---|---|---|---|
//! | `Unique` | A hash of name, scope and value | The record stays, with no holder | `commands/unique_values.rs` |
//! | `Claim::take` | An HMAC of name and value | The record is deleted, as it is personal data | `vault/claiming.rs` |

use crate::{Refusal, StreamId};

/// What one event does with one value.
#[derive(Clone, Copy)]
pub struct TakeOrRelease<'a> {
    pub stream: &'a StreamId,
    /// For a take, the answer if another stream holds the value. None releases it.
    pub take_or: Option<&'a Refusal>,
}

impl<'a> TakeOrRelease<'a> {
    /// The value's holder after this change alone.
    pub fn apply(self, holder: Option<&'a StreamId>) -> Result<Option<&'a StreamId>, Refusal> {
        let other_holder = holder.filter(|holder| *holder != self.stream);
        match self.take_or {
            Some(refusal) if other_holder.is_some() => Err(refusal.clone()),
            Some(_) => Ok(Some(self.stream)),
            None => Ok(other_holder),
        }
    }
}

/// The value's holder after a request's changes to it, or the refusal of the first take that finds it held.
///
/// A value may pass between the request's own streams in either order, as in a swap. So if its holder's last change
/// is a release, that release counts first.
pub fn holder_after<'a>(
    before: Option<&'a StreamId>,
    changes: &[TakeOrRelease<'a>],
) -> Result<Option<&'a StreamId>, Refusal> {
    let last_by_holder = changes.iter().rfind(|change| Some(change.stream) == before);
    let is_released = last_by_holder.is_some_and(|change| change.take_or.is_none());
    let first_holder = if is_released { None } else { before };
    changes.iter().try_fold(first_holder, |holder, change| change.apply(holder))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The holder after changes such as `+a -b`, where `a` takes and `b` releases; or the stream that is refused.
    fn outcome(before: Option<&str>, changes: &str) -> String {
        let stream = |id: &str| StreamId::new("product", id).unwrap();
        let parse = |word: &str| (stream(&word[1..]), word.starts_with('+').then(|| Refusal::new("taken", &word[1..])));
        let parsed: Vec<_> = changes.split_whitespace().map(parse).collect();
        let changes: Vec<_> =
            parsed.iter().map(|(stream, refusal)| TakeOrRelease { stream, take_or: refusal.as_ref() }).collect();
        match holder_after(before.map(stream).as_ref(), &changes) {
            Ok(holder) => holder.map_or("free", StreamId::id).into(),
            Err(refusal) => format!("{} is refused", refusal.detail),
        }
    }

    #[test]
    fn a_value_goes_to_the_stream_that_finds_it_free() {
        for (before, changes, expected) in [
            (None, "+a", "a"),
            (None, "-a", "free"),
            (None, "+a +b", "b is refused"),
            (None, "+a -a +b", "b"),
            (Some("a"), "+a", "a"),
            (Some("a"), "-a", "free"),
            (Some("a"), "-b", "a"),
            (Some("a"), "+b", "b is refused"),
            (Some("a"), "+b -b", "b is refused"),
            (Some("a"), "-a +b", "b"),
            (Some("a"), "+b -a", "b"),
            (Some("a"), "+b -a +a", "b is refused"),
            (Some("a"), "-a +b +a", "a is refused"),
            (Some("a"), "-a +b -b +a", "a"),
        ] {
            assert_eq!(outcome(before, changes), expected, "{changes} on a value that {before:?} holds");
        }
    }

    /// Every list of up to five changes by three streams.
    fn all_changes() -> Vec<String> {
        let longer = |lists: &Vec<String>| {
            let with_each =
                |list: &String| ["+a", "-a", "+b", "-b", "+c", "-c"].map(|change| format!("{list} {change}"));
            Some(lists.iter().flat_map(with_each).collect())
        };
        std::iter::successors(Some(vec![String::new()]), longer).take(6).flatten().collect()
    }

    #[test]
    fn every_stream_that_believes_it_holds_the_value_does() {
        for changes in all_changes() {
            for before in [None, Some("a")] {
                let believes = |id: &&str| match changes.split_whitespace().rfind(|word| word.ends_with(id)) {
                    Some(last) => last.starts_with('+'),
                    None => before == Some(id),
                };
                let believers: Vec<_> = ["a", "b", "c"].into_iter().filter(believes).collect();
                let outcome = outcome(before, &changes);
                if !outcome.ends_with("refused") {
                    assert_eq!(believers, Vec::from_iter((outcome != "free").then_some(outcome.as_str())), "{changes}");
                }
            }
        }
    }
}
