//! The list of migrations.

use super::{migration::Migration, to_format_2, to_format_3};
use crate::{aws::Raw, failure::Result};

const MIGRATIONS: &[Migration] = &[to_format_2::MIGRATION, to_format_3::MIGRATION];

pub(crate) const NEWEST_FORMAT: u32 = MIGRATIONS[MIGRATIONS.len() - 1].to;

/// Those that a store of this format needs, in order.
pub(super) fn migrations_from(level: u32) -> impl Iterator<Item = &'static Migration> {
    MIGRATIONS.iter().filter(move |migration| migration.to > level)
}

/// A record of the state table that comes from an export or another store, of any format.
pub(crate) fn in_newest_format(record: Raw) -> Result<Raw> {
    Ok(converted(&record, 1)?.unwrap_or(record))
}

/// What the migrations from a format make of a record. None if they leave it as it is.
pub(super) fn converted(record: &Raw, level: u32) -> Result<Option<Raw>> {
    migrations_from(level)
        .try_fold(None, |so_far, migration| Ok((migration.convert)(so_far.as_ref().unwrap_or(record))?.or(so_far)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_has_one_migration() {
        assert!(migrations_from(1).map(|migration| migration.to).eq(2..=NEWEST_FORMAT));
    }
}
