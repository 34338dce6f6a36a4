//! What the segments of a path name.

use crate::failure::{Failure, Result};
use foldbook_core::erased::{AggregateDef, CommandRoute, Domain, quoted};

/// A path's segments, decoded. One slash at the end is ignored.
pub(super) fn segments(path: &str) -> Vec<String> {
    let path = path.strip_prefix('/').unwrap_or(path);
    let decoded = |segment| percent_encoding::percent_decode_str(segment).decode_utf8_lossy().into_owned();
    path.strip_suffix('/').unwrap_or(path).split('/').map(decoded).collect()
}

pub(super) fn aggregate_of<'a>(domain: &'a Domain, collection: &str) -> Option<&'a AggregateDef> {
    domain.aggregates.iter().find(|aggregate| aggregate.collection == collection)
}

pub(super) fn route<'a>(aggregate: &'a AggregateDef, name: &str) -> Result<&'a CommandRoute> {
    aggregate.routes.iter().find(|route| route.path == name).ok_or_else(|| {
        let known = aggregate.routes.iter().map(|route| route.path.as_str()).collect::<Vec<_>>().join(", ");
        Failure::not_found(format!("{} have no command {}; they have {known}", aggregate.collection, quoted(name)))
    })
}
