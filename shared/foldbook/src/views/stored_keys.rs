//! Any text as a row's key or a listing's group. Callers often choose these, so no text may make a view fail.
//!
//! Text that fits DynamoDB's keys is stored as it is. Any other keeps its start, and ends in a hash of the whole.
//! No text that is stored as it is looks like that, so nobody can name another's row or group by its stored form.

use super::order::MAX_LISTING_BYTES;
use crate::encoding::derived_id;

const MAX_KEY_BYTES: usize = 500;
/// Of a first segment that is hashed. It leaves room for the rest of the key.
const KEPT_OF_THE_FIRST: usize = 200;
/// A control character, which no key that is stored as it is holds.
const BEFORE_A_HASH: char = '\u{7f}';

/// The first segment is stored the same whatever follows it, since it names the partition.
pub(super) fn stored_key(key: &str) -> String {
    let (first, rest) = key.split_once('/').map_or((key, None), |(first, rest)| (first, Some(rest)));
    let first = if fits(first, MAX_KEY_BYTES) { first.into() } else { hashed(first, KEPT_OF_THE_FIRST) };
    let room = MAX_KEY_BYTES.saturating_sub(first.len() + 1);
    match rest {
        None => first,
        Some(rest) if fits(rest, room) => format!("{first}/{rest}"),
        Some(rest) => format!("{first}/{}", hashed(rest, room)),
    }
}

/// What the stored keys start with of all rows whose keys start with `prefix`.
pub(super) fn stored_prefix(prefix: &str) -> Result<String, String> {
    let (first, rest) = prefix.split_once('/').unwrap_or((prefix, ""));
    let first = stored_key(first);
    let room = MAX_KEY_BYTES.saturating_sub(first.len() + 1);
    if prefix.is_empty() || rest.len() > room || rest.contains(char::is_control) {
        return Err(format!("a prefix must be 1 to {MAX_KEY_BYTES} bytes, with no control character"));
    }
    Ok(format!("{first}/{rest}"))
}

/// A hashed one is longer than any that is stored as it is.
pub(super) fn stored_group(group: &str) -> String {
    if group.len() <= MAX_LISTING_BYTES {
        return group.into();
    }
    format!("{}{}", &group[..group.floor_char_boundary(MAX_LISTING_BYTES)], derived_id(&[group.as_bytes()]))
}

fn fits(text: &str, room: usize) -> bool {
    text.len() <= room && !text.split('/').any(str::is_empty) && !text.contains(char::is_control)
}

fn hashed(text: &str, kept: usize) -> String {
    let start = text[..text.floor_char_boundary(kept)].split(char::is_control).next().unwrap_or_default();
    format!("{start}{BEFORE_A_HASH}{}", derived_id(&[text.as_bytes()]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;
    use proptest::prelude::*;

    const ANY_KEY: &str = "([aé/\n]|x{240}){0,6}";

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_two_keys_are_stored_alike_and_a_prefix_finds_its_keys(key in ANY_KEY, more in ANY_KEY) {
            let stored = stored_key(&key);
            let longer = format!("{key}/{more}");
            prop_assert!(stored.len() <= 540 && stored != stored_key(&longer));
            prop_assert!(stored == key || stored_key(&stored) != stored);
            if let Ok(prefix) = stored_prefix(&key) {
                prop_assert!(stored_key(&longer).starts_with(&prefix));
            }
        }
    }
}
