//! The `next` of a view's page: the place of its last item, in a form that fits in a URL.

use crate::{
    encoding::derived_id,
    failure::{Failure, Result},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use foldbook_core::Tenant;

/// DynamoDB fails a query whose start key is much longer.
const MAX_PLACE_BYTES: usize = 1000;

pub(super) fn write(place: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(place)
}

/// The place in a cursor, which must start with `prefix` to belong to this query.
pub(super) fn read(cursor: &str, prefix: &str) -> Result<String> {
    let place = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let place = place.filter(|place| (1..=MAX_PLACE_BYTES).contains(&place.len()) && place.starts_with(prefix));
    place.ok_or_else(not_of_this_query)
}

/// What the cursors that a tenant is given start with, so that no other takes them.
pub(super) fn tenant_prefix(tenant: &Tenant) -> String {
    if tenant.is_default() { String::new() } else { format!("{}~", &derived_id(&[tenant.as_str().as_bytes()])[..8]) }
}

pub(super) fn not_of_this_query() -> Failure {
    Failure::invalid("cursor is not the `next` of an earlier answer to this query")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_cursor_needs_no_escaping_and_serves_only_its_own_query(rest in ".{0,100}") {
            let place = format!("r/{rest}");
            let cursor = write(&format!("r/{rest}"));
            prop_assert!(cursor.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c)));
            prop_assert_eq!((read(&cursor, "r/").ok(), read(&cursor, "l/").ok()), (Some(place), None));
        }
    }

    #[test]
    fn what_dynamodb_would_fail_on_is_refused() {
        for cursor in ["", "not base64", "_w", &write(&"a".repeat(1001))] {
            assert!(read(cursor, "").is_err(), "{cursor}");
        }
    }
}
