//! The API as the local stack serves it: headers stand in for the authorizer, and a route for the inbox queue.

use crate::local::refuse_foreign_but;
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, header::CONTENT_TYPE},
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use foldbook::{
    Error, Store,
    http::{Origin, allow_origins, in_time},
    operate::InboxAdmin,
};
use foldbook_core::{Caller, erased::body_text};
use serde_json::{Map, Value, json};
use std::time::Duration;
use tokio::time::Instant;

/// The largest message that SQS takes.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// As long as a deployed function has for a request.
const TIME_TO_ANSWER: Duration = Duration::from_secs(28);
const CALLER_HEADERS: [&str; 3] = ["x-dev-caller", "x-dev-claims", "x-dev-scopes"];

/// The app's API with `/healthz` and `/dev/inbox`. It authenticates nobody: serve it on loopback only.
pub fn router(store: Store, origins: Vec<Origin>) -> Router {
    router_with(Router::new(), store, origins)
}

pub(super) fn router_with(further: Router, store: Store, origins: Vec<Origin>) -> Router {
    let health = get(async || answer(&json!({"status": "ok"})));
    let own = Router::new().route("/healthz", health).route("/dev/inbox", post(inbox)).with_state(store.clone());
    let api = own.merge(further).merge(foldbook::http::router(store.clone())).layer(from_fn(as_the_gateway));
    refuse_foreign_but(allow_origins(api, &store, &origins, &CALLER_HEADERS), origins)
}

async fn as_the_gateway(mut request: Request, next: Next) -> Result<Response, Error> {
    let caller = caller(request.headers())?;
    request.extensions_mut().insert(caller);
    Ok(in_time(Instant::now() + TIME_TO_ANSWER, &request.method().clone(), next.run(request)).await)
}

fn caller(headers: &HeaderMap) -> Result<Caller, Error> {
    let text = |name: &str| {
        let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
        text.map_err(|_| Error::Invalid(format!("the header {name} is not UTF-8 text")))
    };
    let subject = text("X-Dev-Caller")?;
    let scopes = text("X-Dev-Scopes")?;
    let claims = text("X-Dev-Claims")?;
    if [subject, scopes, claims] == [None; 3] {
        return Ok(Caller::local());
    }
    let not_claims = |error| Error::Invalid(format!("X-Dev-Claims must be a JSON object: {error}"));
    let mut claims: Map<String, Value> = serde_json::from_str(claims.unwrap_or("{}")).map_err(not_claims)?;
    if let Some(subject) = subject
        && claims.insert("sub".into(), subject.into()).is_some_and(|claimed| claimed != subject)
    {
        return Err(Error::Invalid("X-Dev-Caller and the \"sub\" of X-Dev-Claims differ".into()));
    }
    // Falling back to the developer would let a test of permissions pass for the wrong reason.
    let unnamed = "X-Dev-Caller must name the token's subject, or X-Dev-Claims must have a text in \"sub\"";
    let caller = Caller::from_claims(claims.into()).map_err(|_| Error::Invalid(unnamed.into()))?;
    let scopes = scopes.unwrap_or_default().split([' ', ',']).filter(|scope| !scope.is_empty());
    Ok(caller.with_scopes(scopes.map(Into::into)))
}

/// Like the queue it takes any text, and the answer says what became of it.
async fn inbox(State(store): State<Store>, body: Body) -> Result<Response, Error> {
    let body = to_bytes(body, MAX_MESSAGE_BYTES).await;
    let body = body.map_err(|_| Error::TooLarge("the message is cut short, or over the limit of 1 MiB".into()))?;
    let message = InboxAdmin::of(&store).receive(body_text(&body)?).await?;
    Ok(answer(&json!({"source": message.source, "id": message.id, "status": message.status, "reason": message.reason})))
}

pub(super) fn answer(body: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
