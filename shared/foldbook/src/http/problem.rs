//! Answers: JSON, and RFC 9457 problem documents.

use crate::{
    commands::{Created, Executed},
    encoding::{derived_id, json_text},
    error::Error,
    failure::Failure,
    inbox::Receipt,
};
use axum::{
    Extension,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use foldbook_core::Version;
use serde::Serialize;
use serde_json::json;
use std::fmt::Display;

pub(super) fn json(value: &impl Serialize) -> Response {
    json_text(value).map(|text| ([(header::CONTENT_TYPE, "application/json")], text)).into_response()
}

/// Its ETag is a hash of all that it shows. The letter keeps that from ever reading as a stream's version.
pub(super) fn tagged_json(value: &impl Serialize) -> Response {
    let tagged = |text: String| {
        let tag = format!("\"h{}\"", derived_id(&[text.as_bytes()]));
        ([(header::CONTENT_TYPE, "application/json")], [(header::ETAG, tag)], text)
    };
    json_text(value).map(tagged).into_response()
}

pub(super) fn with_etag(mut response: Response, version: Version) -> Response {
    response.headers_mut().extend(HeaderValue::try_from(format!("\"{version}\"")).map(|tag| (header::ETAG, tag)));
    response
}

pub(super) fn problem(status: StatusCode, code: &str, detail: &str, version: Option<Version>) -> Response {
    let more = version.map_or_else(|| json!({}), |version| json!({"version": version}));
    version.into_iter().fold(problem_with(status, code, detail, more), with_etag)
}

/// `more` is an object of further fields.
fn problem_with(status: StatusCode, code: &str, detail: &str, more: serde_json::Value) -> Response {
    let title = status.canonical_reason();
    let mut body =
        json!({"type": "about:blank", "title": title, "status": status.as_u16(), "code": code, "detail": detail});
    for (name, value) in more.as_object().into_iter().flatten() {
        body[name] = value.clone();
    }
    let mut response = (status, [(header::CONTENT_TYPE, "application/problem+json")], body.to_string()).into_response();
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(header::RETRY_AFTER, 1.into());
    }
    response
}

impl IntoResponse for Executed {
    fn into_response(self) -> Response {
        with_etag(json(&self), self.version)
    }
}

impl IntoResponse for Created {
    fn into_response(self) -> Response {
        // A command that gave no event has made no stream.
        let location = (!self.executed.events.is_empty())
            .then(|| [(header::LOCATION, format!("/{}/{}", self.collection, self.id))]);
        with_etag((location, json(&self)).into_response(), self.executed.version)
    }
}

/// Always a 200, so that the sender stops sending the message.
impl IntoResponse for Receipt {
    fn into_response(self) -> Response {
        json(&self)
    }
}

/// The caller is told the failure's kind and place. Its source goes only to the log.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        logged(whole_problem(&self.for_caller()), &self)
    }
}

/// For an app's own route. An [`Error`] holds its whole cause as one text, which can name a role or
/// quote stored data. So the text of a server error goes only to the log.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let in_brief = |what: &str| format!("{what}; the service's log has more");
        let told = match &self {
            Self::Unavailable(_) => Self::Unavailable(in_brief("temporarily unavailable")),
            Self::OutcomeUnknown(_) => Self::OutcomeUnknown(in_brief("temporarily unavailable")),
            Self::Fault(_) => Self::Fault(in_brief("stored data does not read, or the app's code failed")),
            Self::Rejected(_) => Self::Rejected(in_brief("AWS refused a call")),
            Self::Setting(error) => Self::Rejected(in_brief(&format!("the setting {} cannot be used", error.name()))),
            other => other.clone(),
        };
        logged(whole_problem(&told), &self)
    }
}

fn logged(response: Response, error: &impl Display) -> Response {
    if let Some(ProblemCode(code)) = response.extensions().get().filter(|_| response.status().is_server_error()) {
        tracing::error!(code, %error, "a request failed");
    }
    response
}

/// A problem document with all of the error's text. Only an operator may be given one of a server error.
pub fn whole_problem(error: &Error) -> Response {
    let (status, code) = match error {
        Error::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid-request"),
        Error::Unauthenticated | Error::Unverified(_) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        Error::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
        Error::NotFound(_) => (StatusCode::NOT_FOUND, "not-found"),
        Error::FeedCut(position) => {
            let more = json!({"position": position});
            return problem_with(StatusCode::CONFLICT, "feed-cut", &error.to_string(), more);
        }
        Error::VersionMismatch(_) => (StatusCode::PRECONDITION_FAILED, "version-mismatch"),
        Error::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too-large"),
        Error::Refused(refusal) => {
            return problem(StatusCode::UNPROCESSABLE_ENTITY, &refusal.code, &refusal.detail, None);
        }
        Error::Contention => (StatusCode::SERVICE_UNAVAILABLE, "contention"),
        Error::ViewNotReady(_) => (StatusCode::SERVICE_UNAVAILABLE, "view-not-ready"),
        Error::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Error::OutcomeUnknown(_) => (StatusCode::SERVICE_UNAVAILABLE, "outcome-unknown"),
        Error::Fault(_) => (StatusCode::INTERNAL_SERVER_ERROR, "fault"),
        Error::Rejected(_) | Error::Setting(_) => (StatusCode::INTERNAL_SERVER_ERROR, "misconfigured"),
    };
    let version = if let Error::VersionMismatch(current) = error { Some(*current) } else { None };
    (Extension(ProblemCode(code)), problem(status, code, &error.to_string(), version)).into_response()
}

/// A problem's `code`, kept beside the answer for the log.
#[derive(Clone, Copy)]
struct ProblemCode(&'static str);
