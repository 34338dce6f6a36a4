//! Conditional requests (RFC 9110, section 13). Every route's preconditions are read here, so that
//! none is ever ignored. A stream's entity tag is its version, and a view's is a hash of the answer.

use super::problem::problem;
use crate::{
    commands::{Preconditions, Versions},
    error::Error,
    failure::{Failure, Result},
};
use axum::{
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use foldbook_core::{Version, erased::quoted};

/// What a request that writes to one stream expects of it.
pub(super) fn of_a_write(headers: &HeaderMap) -> Result<Preconditions> {
    if headers.contains_key(header::IF_UNMODIFIED_SINCE) {
        return Err(Failure::invalid("If-Unmodified-Since does not apply to a write: use If-Match"));
    }
    Ok(Preconditions { one_of: versions(headers, "If-Match")?, none_of: versions(headers, "If-None-Match")? })
}

/// For a write that has no version to compare.
pub(super) fn refuse_any(headers: &HeaderMap) -> Result<()> {
    if of_a_write(headers)?.is_set() {
        return Err(Failure::invalid("If-Match and If-None-Match do not apply to this route"));
    }
    Ok(())
}

/// Marks an answer with personal values. Forgetting changes it and not its version, so it is never "not modified".
#[derive(Clone, Copy)]
pub(super) struct Erasable;

/// Answers a read as its preconditions say, given the answer that it would get without them.
pub(super) fn on_a_read(headers: &HeaderMap, answer: Response) -> Result<Response> {
    let one_of = tags(headers, "If-Match")?;
    // A cache may send a tag that it made up. That matches nothing, so it gets the whole answer.
    let none_of = tags(headers, "If-None-Match").unwrap_or(None);
    if !answer.status().is_success() {
        return Ok(answer);
    }
    let tag = answer.headers().get(header::ETAG);
    let own = tag.and_then(|tag| Some(tag.to_str().ok()?.trim_matches('"')));
    let has = |tags: &Tags| match tags {
        Tags::Any => true,
        Tags::Listed(listed) => listed.iter().any(|tag| Some(tag.as_str()) == own),
    };
    if one_of.is_some_and(|tags| !has(&tags)) {
        if let Some(version) = own.and_then(|own| own.parse().ok()) {
            return Err(Error::VersionMismatch(Version::new(version)).into());
        }
        let detail = if own.is_some() { "the answer has another ETag" } else { "this route has no ETag" };
        return Ok(problem(StatusCode::PRECONDITION_FAILED, "version-mismatch", detail, None));
    }
    if none_of.as_ref().is_some_and(has) && answer.extensions().get::<Erasable>().is_none() {
        return Ok((StatusCode::NOT_MODIFIED, tag.map(|tag| [(header::ETAG, tag.clone())]), ()).into_response());
    }
    Ok(answer)
}

enum Tags {
    Any,
    Listed(Vec<String>),
}

/// A tag that is no version is left out, as it matches nothing.
fn versions(headers: &HeaderMap, name: &str) -> Result<Option<Versions>> {
    Ok(tags(headers, name)?.map(|tags| match tags {
        Tags::Any => Versions::Any,
        Tags::Listed(tags) => Versions::Listed(tags.iter().flat_map(|tag| tag.parse()).map(Version::new).collect()),
    }))
}

fn tags(headers: &HeaderMap, name: &str) -> Result<Option<Tags>> {
    let lines: Vec<_> = headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
    let text = lines.join(",");
    let wrong = || Failure::invalid(format!("{name} must be * or tags such as \"3\", not {}", quoted(&text)));
    match text.trim() {
        _ if lines.is_empty() => Ok(None),
        "*" => Ok(Some(Tags::Any)),
        list => tags_in(list).map(|listed| Some(Tags::Listed(listed))).ok_or_else(wrong),
    }
}

/// Proxies weaken tags and shells swallow quotes, so `W/"3"` and `3` count as `"3"`.
fn tags_in(list: &str) -> Option<Vec<String>> {
    const BETWEEN: [char; 3] = [',', ' ', '\t'];
    let mut rest = Some(list.trim_matches(BETWEEN)).filter(|list| !list.is_empty())?;
    let mut tags = Vec::new();
    while !rest.is_empty() {
        rest = rest.trim_start_matches("W/");
        let (tag, after) = match rest.strip_prefix('"') {
            Some(inside) => inside.split_once('"')?,
            None => Some(rest.split_at(rest.find(BETWEEN).unwrap_or(rest.len())))
                .filter(|(bare, _)| bare.parse::<u64>().is_ok())?,
        };
        tags.push(tag.to_owned());
        if !(after.is_empty() || after.trim_start().starts_with(',')) {
            return None;
        }
        rest = after.trim_start_matches(BETWEEN);
    }
    Some(tags)
}
