//! The routes that only read.

use super::{
    conditions::Erasable,
    incoming::{Parameters, caller},
    problem::{json, tagged_json, with_etag},
};
use crate::{
    audit::PersonalValues,
    encoding::raw_json,
    failure::{Failure, Result},
    feed::{FeedPage, FeedReader},
    handles::Handles,
    live::WatchRequest,
    streams::{Event, Past, State},
    vault::OpenFor,
    views::{Bound, RowRead, RowSelection, ViewQuery, ViewReader},
    work::{Extent, Observation, WatchTarget},
};
use axum::{
    Extension,
    http::request::Parts,
    response::{IntoResponse, Response},
};
use foldbook_core::{StreamId, Unique, Version, erased::quoted};
use serde::Serialize;
use serde_json::value::RawValue;

const VIEW_PARAMETERS: [&str; 5] = ["limit", "cursor", "min_version", "stream", "generation"];
const LIST_PARAMETERS: [&str; 7] = ["prefix", "listing", "group", "order", "from", "to", "count"];

#[derive(Serialize)]
struct Events {
    items: Vec<Event>,
    next: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
}

/// Only the console asks for personal values to be withheld.
fn reader(parts: &Parts) -> OpenFor {
    parts.extensions.get::<PersonalValues>().map_or(OpenFor::Caller, |wanted| wanted.reader())
}

pub(super) async fn state(handles: &Handles, stream: StreamId, parts: &Parts) -> Result<Response> {
    #[derive(Serialize)]
    struct Answer {
        stream: StreamId,
        version: Version,
        state: Box<RawValue>,
    }
    let parameters = Parameters::of(parts, &["version", "at", "watch"])?;
    let past = match (parameters.number("version")?, parameters.time("at")?) {
        (Some(_), Some(_)) => return Err(Failure::invalid("give version or at, not both")),
        (Some(version), None) => Some(Past::Version(Version::new(version))),
        (None, time) => time.map(Past::Time),
    };
    let watch = watch_request(handles, parts, &parameters, past.is_some())?;
    let found = handles.streams.read_even_if_absent(&stream, past, caller(parts)?).await?;
    if let Some(watch) = watch {
        let seen = Extent { version: found.version.get(), parts: 0 };
        watch.send(Observation { of: WatchTarget::Stream(stream.clone()), seen }, Vec::new()).await?;
    }
    let State { folded, version, .. } = match (found.exists.then_some(found), past) {
        (Some(found), Some(Past::Version(wanted))) if found.version < wanted => {
            return Err(Failure::not_found(format!("{stream} has no version {wanted}; it is at {}", found.version)));
        }
        (Some(found), _) => found,
        (None, Some(_)) => return Err(Failure::not_found(format!("there was no stream {stream} at that point"))),
        (None, None) => return Err(Failure::no_stream(&stream)),
    };
    let sealed = folded.json().map_err(Failure::inner)?;
    let mut state = raw_json(sealed.clone())?;
    handles.vault.open_each(reader(parts), vec![&mut state]).await?;
    let erasable = (state.get() != sealed).then_some(Extension(Erasable));
    Ok((erasable, with_etag(json(&Answer { stream, version, state }), version)).into_response())
}

/// `is_not_current` says that the read is of the past, or of a generation that is not served.
fn watch_request(
    handles: &Handles,
    parts: &Parts,
    parameters: &Parameters,
    is_not_current: bool,
) -> Result<Option<WatchRequest>> {
    let Some(socket) = parameters.text("watch") else { return Ok(None) };
    if is_not_current {
        return Err(Failure::invalid("watch does not go with version, at or generation: only what is current changes"));
    }
    WatchRequest::new(handles, socket, parts.uri.path()).map(Some)
}

pub(super) async fn events(handles: &Handles, stream: StreamId, parts: &Parts) -> Result<Response> {
    let parameters = Parameters::of(parts, &["limit", "cursor"])?;
    let from = Version::new(parameters.number("cursor")?.unwrap_or(1));
    let limit = parameters.limit()?;
    handles.streams.authorize_history(&stream, caller(parts)?).await?;
    let page = handles.history().page(&stream, from, limit, reader(parts)).await?;
    let next = page.next().map(|version| version.to_string());
    Ok(json(&Events { items: page.events, next, position: None }))
}

pub(super) async fn view(handles: &Handles, name: &str, key: &[&str], parts: &Parts) -> Result<Response> {
    let own: &[&str] = if key.is_empty() { &LIST_PARAMETERS } else { &["watch"] };
    let parameters = Parameters::of(parts, &[&VIEW_PARAMETERS, own].concat())?;
    let query = ViewQuery {
        view: name,
        caller: caller(parts)?,
        open_for: reader(parts),
        limit: parameters.limit()?,
        cursor: parameters.text("cursor"),
        min_version: parameters.number("min_version")?.map(Version::new),
        stream: parameters.text("stream").map(str::parse).transpose()?,
        candidate: parameters.choice("generation", "active", "candidate")?,
        takes_stale: true,
    };
    if key.is_empty() {
        let selection = selection(&parameters)?;
        if parameters.choice("count", "false", "true")? {
            return Ok(tagged_json(&ViewReader::new(handles).count(&selection, query).await?));
        }
        return Ok(tagged_json(&ViewReader::new(handles).rows(&selection, query).await?));
    }
    let key = key.join("/");
    let watch = watch_request(handles, parts, &parameters, query.candidate)?;
    let RowRead { answer, own, looked_up } = ViewReader::new(handles).row(&key, query).await?;
    if let Some(watch) = watch {
        watch.send(own, looked_up).await?;
    }
    let missing = || Failure::not_found(format!("the view {name} has no row {}", quoted(&key)));
    Ok(tagged_json(&answer.ok_or_else(missing)?))
}

fn selection(parameters: &Parameters) -> Result<RowSelection> {
    let text = |name| parameters.text(name).map(str::to_owned);
    // A form sends a field that was left blank.
    let bound = |name| text(name).filter(|text| !text.is_empty()).map(Bound::FromUrl);
    Ok(RowSelection {
        prefix: text("prefix"),
        listing: text("listing"),
        group: text("group"),
        is_descending: parameters.choice("order", "asc", "desc")?,
        from: bound("from"),
        to: bound("to"),
    })
}

pub(super) async fn holder(handles: &Handles, name: &str, parts: &Parts) -> Result<Response> {
    let parameters = Parameters::of(parts, &["value", "within"])?;
    let value = parameters.text("value").ok_or_else(|| Failure::invalid("the parameter value is missing"))?;
    let value = Unique::new(name, value).within(parameters.text("within").unwrap_or_default());
    let holder = handles.commands.holder(&value, caller(parts)?).await?;
    let stream = holder.ok_or_else(|| Failure::not_found(format!("no stream holds {value}")))?;
    Ok(json(&serde_json::json!({"stream": stream, "id": stream.id()})))
}

pub(super) async fn feed(handles: &Handles, parts: &Parts) -> Result<Response> {
    let parameters = Parameters::of(parts, &["after", "cursor", "limit", "partition"])?;
    let after = parameters.number("cursor")?.or(parameters.number("after")?).unwrap_or(0);
    let partition = match (parameters.number("partition")?, handles.aws.resources.feed_partitions) {
        (Some(partition), _) => partition.try_into().unwrap_or(u32::MAX),
        (None, 0 | 1) => 0,
        (None, count) => {
            return Err(Failure::invalid(format!("the feed has {count} partitions: read each with ?partition=N")));
        }
    };
    let FeedPage { items, position, more } =
        FeedReader::new(handles).page(partition, after, parameters.limit()?, caller(parts)?).await?;
    Ok(json(&Events { items, next: more.then(|| position.to_string()), position: Some(position) }))
}
