//! Letting pages of other origins call the API.

use super::problem::problem;
use crate::{error::Error, store::Store};
use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header::ACCESS_CONTROL_REQUEST_HEADERS},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use foldbook_core::{App, erased::quoted};
use std::{str::FromStr, sync::Arc, time::Duration};
use tower_http::cors::CorsLayer;

/// What pages may send to every app. A browser asks for the first three only if a value is unusual.
const ALLOWED_HEADERS: [&str; 18] = [
    "accept",
    "accept-language",
    "content-language",
    "authorization",
    "baggage",
    "content-encoding",
    "content-type",
    "idempotency-key",
    "if-match",
    "if-none-match",
    "traceparent",
    "tracestate",
    "x-amz-content-sha256",
    "x-amz-date",
    "x-amz-security-token",
    "x-amz-user-agent",
    "x-correlation-id",
    "x-foldbook-tenant",
];
/// template.yaml gives API Gateway the same list.
const EXPOSED_HEADERS: [&str; 3] = ["etag", "location", "retry-after"];
const PREFLIGHT_KEPT: Duration = Duration::from_secs(3600);

/// A page's origin, as a browser spells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(pub HeaderValue);

/// Takes an origin as it is copied from an address bar: in any letter case, with a final slash or the default port.
impl FromStr for Origin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let wrong = || {
            let rule = "give a scheme, a host and any port, as in https://shop.example, with no path or *";
            Error::Invalid(format!("{} is not an origin: {rule}", quoted(text)))
        };
        let uri: Uri = text.trim().to_ascii_lowercase().parse().map_err(|_| wrong())?;
        let (Some(scheme), Some(host), "/" | "", None, false) =
            (uri.scheme_str(), uri.host(), uri.path(), uri.query(), text.contains('*'))
        else {
            return Err(wrong());
        };
        if !matches!(scheme, "http" | "https") {
            let rule = "API Gateway allows only http and https origins. A mobile app can use its native HTTP client";
            return Err(Error::Invalid(format!("{} cannot be deployed: {rule}", quoted(text))));
        }
        let origin = match (scheme, uri.port_u16()) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
            (_, Some(port)) => format!("{scheme}://{host}:{port}"),
        };
        origin.parse().map(Self).map_err(|_| wrong())
    }
}

/// Gives [`App`] the method `cors_header`.
pub trait AppCors {
    /// Lets pages of the allowed origins send this header too, wherever the app runs.
    fn cors_header(self, name: &str) -> Self;
}

impl AppCors for App {
    fn cors_header(self, name: &str) -> Self {
        self.extend(|OwnHeaders(own)| {
            let header = HeaderName::try_from(name).ok().filter(|_| name != "*");
            own.push(header.ok_or_else(|| format!("cors_header: {} is not the name of a header", quoted(name)))?);
            Ok(())
        })
    }
}

#[derive(Default)]
struct OwnHeaders(Vec<HeaderName>);

/// Has `router` answer these origins' preflights, which need no caller, and lets their pages read its answers.
pub fn allow_origins(router: Router, store: &Store, origins: &[Origin], more_headers: &[&'static str]) -> Router {
    if origins.is_empty() {
        return router;
    }
    let built_in = ALLOWED_HEADERS.iter().chain(more_headers).copied().map(HeaderName::from_static);
    let own = store.handles().domain.extension::<OwnHeaders>().into_iter().flat_map(|own| own.0.clone());
    let allowed = Vec::from_iter(built_in.chain(own));
    let cors = CorsLayer::new()
        .allow_origin(origins.iter().map(|origin| origin.0.clone()).collect::<Vec<_>>())
        .allow_methods([Method::GET, Method::HEAD, Method::POST])
        .allow_headers(allowed.clone())
        .expose_headers(EXPOSED_HEADERS.map(HeaderName::from_static))
        .max_age(PREFLIGHT_KEPT);
    router.layer(cors).layer(from_fn_with_state(Arc::from(allowed), refuse_other_headers))
}

/// API Gateway replaces a function's CORS headers with its own, and keeps the status. So the status must say no.
async fn refuse_other_headers(State(allowed): State<Arc<[HeaderName]>>, request: Request, next: Next) -> Response {
    if request.method() == Method::OPTIONS
        && let Some(name) = first_unlisted(request.headers(), &allowed)
    {
        let detail = format!("pages may not send the header {}: the app can allow it with cors_header", quoted(&name));
        return problem(StatusCode::FORBIDDEN, "header-not-allowed", &detail, None);
    }
    next.run(request).await
}

fn first_unlisted(preflight: &HeaderMap, allowed: &[HeaderName]) -> Option<String> {
    let lists = preflight.get_all(ACCESS_CONTROL_REQUEST_HEADERS).iter();
    let mut asked = lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii);
    let is_listed = |name: &[u8]| allowed.iter().any(|listed| name.eq_ignore_ascii_case(listed.as_ref()));
    asked.find(|name| !name.is_empty() && !is_listed(name)).map(|name| String::from_utf8_lossy(name).into_owned())
}
