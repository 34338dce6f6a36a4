//! The routes that write.

use super::{
    conditions,
    incoming::{Parameters, body_bytes, caller, terms},
    paths::{aggregate_of, route, segments},
    problem::json,
};
use crate::{
    commands::{Executed, MAX_BATCH},
    erasure::Eraser,
    error::Error,
    failure::{Failure, Result},
    handles::Handles,
};
use axum::{
    body::Body,
    http::request::Parts,
    response::{IntoResponse, Response},
};
use foldbook_core::{
    StreamId,
    erased::{self, Addressed, AggregateDef, CommandRoute, Domain, quoted},
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{json, value::RawValue};

/// What the path `/COLLECTION/ID/COMMAND` names.
pub(super) struct CommandPath<'a> {
    pub aggregate: &'a AggregateDef,
    pub id: &'a str,
    pub route: &'a CommandRoute,
}

impl CommandPath<'_> {
    fn with_body(&self, body: &str) -> Result<Addressed> {
        let stream = StreamId::new(self.aggregate.name, self.id)?;
        Ok(Addressed { stream, command: self.aggregate.parse(self.route, body)?.map_err(Failure::inner)? })
    }
}

pub(super) async fn command(handles: &Handles, path: CommandPath<'_>, parts: &Parts, body: Body) -> Result<Response> {
    Parameters::of(parts, &[])?;
    let request = terms(parts)?;
    let command = path.with_body(erased::body_text(&body_bytes(body).await?)?)?;
    Ok(handles.commands.execute_one(&command, &request).await?.into_response())
}

/// `/COLLECTION/COMMAND`, for a stream whose id the store makes.
pub(super) async fn create(
    handles: &Handles,
    aggregate: &AggregateDef,
    route: &CommandRoute,
    parts: &Parts,
    body: Body,
) -> Result<Response> {
    Parameters::of(parts, &[])?;
    let request = terms(parts)?;
    let command = aggregate.parse(route, erased::body_text(&body_bytes(body).await?)?)?.map_err(Failure::inner)?;
    Ok(handles.commands.create(aggregate.name, command, request).await?.into_response())
}

#[derive(Deserialize)]
struct BatchEntry {
    path: String,
    body: Option<Box<RawValue>>,
}

impl BatchEntry {
    fn read(&self, domain: &Domain) -> Result<Addressed> {
        let unknown = || Failure::invalid(format!("the path {} is not /COLLECTION/ID/COMMAND", quoted(&self.path)));
        let [collection, id, name] = <[String; 3]>::try_from(segments(&self.path)).map_err(|_| unknown())?;
        let aggregate = aggregate_of(domain, &collection).ok_or_else(unknown)?;
        if aggregate.decision(&name).is_some() {
            return Err(Failure::invalid(format!("{name} is a decision over several streams: send it on its own")));
        }
        let path = CommandPath { aggregate, id: &id, route: route(aggregate, &name)? };
        path.with_body(self.body.as_deref().map_or("{}", RawValue::get))
    }
}

pub(super) async fn batch(handles: &Handles, parts: &Parts, body: Body) -> Result<Response> {
    #[derive(Deserialize)]
    struct Batch {
        commands: Vec<BatchEntry>,
    }
    #[derive(Serialize)]
    struct Answer {
        results: Vec<Executed>,
    }
    Parameters::of(parts, &[])?;
    let request = terms(parts)?;
    let entry = json!({"type": "object", "properties": {"path": true, "body": true}});
    let schema = json!({"type": "object", "properties": {"commands": {"type": "array", "items": entry}}});
    let batch: Batch = erased::parse(erased::body_text(&body_bytes(body).await?)?, &schema)?;
    if batch.commands.len() > MAX_BATCH {
        return Err(Failure::too_large(format!("a batch may hold at most {MAX_BATCH} commands")));
    }
    let mut commands = Vec::new();
    for (number, entry) in (1..).zip(&batch.commands) {
        commands.push(entry.read(&handles.domain).map_err(|failure| match failure.for_caller() {
            Error::Invalid(cause) | Error::NotFound(cause) => Failure::invalid(format!("command {number}: {cause}")),
            _ => failure,
        })?);
    }
    Ok(json(&Answer { results: handles.commands.execute(&commands, &request).await? }))
}

pub(super) async fn forget(handles: &Handles, subject: &str, parts: &Parts, body: Body) -> Result<Response> {
    Parameters::of(parts, &[])?;
    conditions::refuse_any(&parts.headers)?;
    let IgnoredAny = erased::parse(erased::body_text(&body_bytes(body).await?)?, &json!({"type": "object"}))?;
    let forgotten = Eraser::new(handles).forget(&subject.parse()?, caller(parts)?).await?;
    Ok(json(&json!({"subject": subject, "forgotten": forgotten})))
}
