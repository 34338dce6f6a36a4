//! A place in a listing as text that DynamoDB sorts rightly: the order's value, a separator, and the row's key.

use foldbook_core::erased::SortKey;

pub(super) const MAX_LISTING_BYTES: usize = 200;
/// Sorts before any character of a key or value, so that each sorts before those that it is a prefix of.
pub(super) const END: char = '\u{1}';
const ESCAPE: char = '\u{2}';

pub(super) fn place(value: &SortKey, key: &str) -> String {
    format!("{}{END}{key}", sortable_text(value))
}

/// What every place with this value sorts before, and no place with a greater one.
pub(super) fn just_after(value: &SortKey) -> String {
    format!("{}{ESCAPE}", sortable_text(value))
}

/// The key of the row that stands at this place.
pub(super) fn key_at(place: &str) -> &str {
    place.rsplit(END).next().unwrap_or_default()
}

pub(super) fn is_too_long(value: &SortKey) -> bool {
    matches!(value, SortKey::Text(text) if text.len() > MAX_LISTING_BYTES)
}

fn sortable_text(value: &SortKey) -> String {
    match value {
        SortKey::Integer(number) => format!("{:020}", number - i128::from(i64::MIN)),
        SortKey::Time(time) => format!("{:015}", time.millis()),
        // No character may sort at or before the separator.
        SortKey::Text(text) => {
            start_of(text).replace(ESCAPE, "\u{2}\u{4}").replace(END, "\u{2}\u{3}").replace('\0', "\u{2}\u{2}")
        }
    }
}

/// What a long text sorts by. It is longer than any bound of a range, so it lies on the same side of each as the whole.
fn start_of(text: &str) -> &str {
    &text[..text.ceil_char_boundary(MAX_LISTING_BYTES + 1)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;
    use proptest::prelude::*;

    fn check<T: Ord>(key: impl Fn(&T) -> SortKey, a: (T, String), b: (T, String)) {
        let [of_a, of_b] = [&a, &b].map(|(value, row)| place(&key(value), row));
        assert_eq!((of_a.cmp(&of_b), key_at(&of_a)), (a.cmp(&b), a.1.as_str()));
        assert_eq!(of_a >= place(&key(&b.0), ""), a.0 >= b.0);
        assert_eq!(of_a <= just_after(&key(&b.0)), a.0 <= b.0);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn text_sorts_by_value_and_then_by_key(a in ("[\0-\u{4}aé]{0,2}", "[a/]{1,2}"), b in ("[\0-\u{4}aé]{0,2}", "[a/]{1,2}")) {
            check(|text: &String| SortKey::Text(text.clone()), a, b);
        }

        #[test]
        fn so_do_integers(a in (0..7usize, "[ab]"), b in (0..7usize, "[ab]")) {
            let values = [i64::MIN.into(), -10, -9, 0, 9, 10, u64::MAX.into()];
            check(|index: &usize| SortKey::Integer(values[*index]), a, b);
        }
    }
}
