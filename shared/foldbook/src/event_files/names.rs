//! Where event files lie, and what their names say.

use foldbook_core::{Tenant, erased::Domain};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use std::fmt;

/// Their one place in the stack's own bucket, so that the removal of a tenant finds them.
pub(super) const OWN_PREFIX: &str = "events/";

/// What the names of a tenant's files in the stack's own bucket start with.
pub(crate) fn event_files_of(tenant: &Tenant) -> String {
    format!("{OWN_PREFIX}{}/", folder_of(tenant))
}

/// Some file systems ignore letter case, and some refuse `:` and `|`.
pub(super) fn folder_of(tenant: &Tenant) -> String {
    const ESCAPED: AsciiSet = {
        let mut set = CONTROLS.add(b':').add(b'|');
        let mut letter = b'A';
        while letter <= b'Z' {
            set = set.add(letter);
            letter += 1;
        }
        set
    };
    format!("tenant={}", utf8_percent_encode(tenant.as_str(), &ESCAPED))
}

/// What makes a stored event show differently: the upcasters, and which fields are personal.
pub(super) fn shapes_of(domain: &Domain) -> String {
    let mut facts = Vec::new();
    for aggregate in &domain.aggregates {
        let name = aggregate.name;
        facts.extend(aggregate.codec.older_types().map(|(kind, schema)| format!("{name} {kind}@{schema}")));
        for (kind, form) in aggregate.event_forms() {
            facts.extend(form.personal_paths().iter().map(|path| format!("{name} {kind}{path}")));
        }
    }
    facts.sort();
    facts.join("\n")
}

/// The files of one partition of one feed, with events of one set of shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Series {
    pub partition: u32,
    pub partitions: u32,
    /// A hash of the shapes and of the partition's identity.
    pub edition: u32,
}

/// `0000000000001001-n2-p0of1-811c9dc5.jsonl.gz`
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileName {
    /// The feed position of its first event.
    pub first: u64,
    /// Its place in its series, from 1. It shows when a file is missing.
    pub number: u64,
    pub series: Series,
}

impl FileName {
    /// None for a file that is somebody else's.
    pub fn parse(name: &str) -> Option<Self> {
        let (first, rest) = name.strip_suffix(".jsonl.gz")?.split_once("-n")?;
        let (number, rest) = rest.split_once("-p")?;
        let (partition, rest) = rest.split_once("of")?;
        let (partitions, edition) = rest.split_once('-')?;
        let series = Series {
            partition: partition.parse().ok()?,
            partitions: partitions.parse().ok()?,
            edition: u32::from_str_radix(edition, 16).ok()?,
        };
        Some(Self { first: first.parse().ok()?, number: number.parse().ok()?, series })
            .filter(|parsed| parsed.to_string() == name)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, number, series: Series { partition, partitions, edition } } = self;
        write!(f, "{first:016}-n{number}-p{partition}of{partitions}-{edition:08x}.jsonl.gz")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_was_written_here_is_taken_for_ours() {
        let name = FileName { first: 1001, number: 2, series: Series { partition: 0, partitions: 1, edition: 0xab } };
        assert_eq!(FileName::parse("0000000000001001-n2-p0of1-000000ab.jsonl.gz"), Some(name));
        for other in ["1001-n2-p0of1-000000ab.jsonl.gz", "0000000000001001-n2-p0of1-000000ab (1).jsonl.gz", "notes"] {
            assert_eq!(FileName::parse(other), None, "{other}");
        }
    }

    #[test]
    fn tenants_that_differ_in_letter_case_have_folders_that_differ_in_more() {
        assert_eq!(folder_of(&"Org|a:1".parse().unwrap()), "tenant=%4Frg%7Ca%3A1");
    }
}
