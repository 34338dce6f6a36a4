//! The route by which a subscriber asks for integration events again.

use super::{
    conditions,
    incoming::{Parameters, body_bytes, terms},
    problem::json,
};
use crate::{
    encoding::{derived_id, json_text},
    failure::{Failure, Result},
    handles::Handles,
    outbox::{Resend, times_between},
    tasks::Tasks,
};
use axum::{
    body::Body,
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use foldbook_core::{
    Invalid, StreamId, Timestamp,
    erased::{self, Guarded, time_bound, time_from},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Serialize, Deserialize)]
struct ResendBody {
    stream: Option<StreamId>,
    from: Option<String>,
    to: Option<String>,
}

pub(super) async fn ask(handles: &Handles, parts: &Parts, body: Body) -> Result<Response> {
    Parameters::of(parts, &[])?;
    conditions::refuse_any(&parts.headers)?;
    let request = terms(parts)?;
    request.check()?;
    let schema = json!({"type": "object", "properties": {"stream": true, "from": true, "to": true}});
    let wanted: ResendBody = erased::parse(erased::body_text(&body_bytes(body).await?)?, &schema)?;
    handles.aggregates.authorize(Guarded::Resend, &request.caller, wanted.stream.as_ref())?;

    let times = times_between(
        bound("from", &wanted.from, time_from)?,
        bound("to", &wanted.to, time_bound)?,
        handles.aws.now(),
    )?;
    match (&wanted.stream, &wanted.from) {
        (Some(stream), _) if handles.aggregates.know(stream) => drop(handles.log.require(stream).await?),
        (Some(stream), _) => return Err(Failure::no_stream(stream)),
        // An empty body must not send all of history to every subscriber.
        (None, None) => return Err(Failure::invalid("give a stream, or the time from which to send every stream's")),
        (None, Some(_)) => {}
    }
    let id = match &request.key {
        Some(key) => derived_id(&[request.key_owner(), key, &json_text(&wanted)?].map(str::as_bytes)),
        None => hex::encode(handles.aws.random::<16>()),
    };
    Tasks::new(handles).ask_for_resend(&id, Resend::new(wanted.stream, times)).await?;
    tracing::info!(request = id, by = request.caller.actor(), "a resend was asked for");
    Ok((StatusCode::ACCEPTED, json(&json!({"request": id}))).into_response())
}

fn bound(name: &str, text: &Option<String>, read: fn(&str) -> Result<Timestamp, Invalid>) -> Result<Option<Timestamp>> {
    text.as_deref().map(read).transpose().map_err(|error| Failure::invalid(format!("{name}: {error}")))
}
