//! The list of migrations.

use super::{migration::Migration, to_format_2, to_format_3};
use crate::{aws::Raw, failure::Result};

const MIGRATIONS: &[Migration] = &[to_format_2::MIGRATION, to_format_3::MIGRATION];

/// Those that a store of this format needs, in order.
pub(super) fn migrations_from(level: u32) -> impl Iterator<Item = &'static Migration> {
    MIGRATIONS.iter().filter(move |migration| migration.to > level)
}

/// A record of the state table that comes from an export or another store, of any format.
pub(crate) fn in_newest_format(record: Raw) -> Result<Raw> {
    migrations_from(1).try_fold(record, |record, migration| Ok((migration.convert)(&record)?.unwrap_or(record)))
}

#[cfg(test)]
mod tests {
    use super::{super::format::NEWEST_FORMAT, *};

    #[test]
    fn each_format_has_one_migration() {
        assert!(migrations_from(1).map(|migration| migration.to).eq(2..=NEWEST_FORMAT));
    }
}
