//! The page's files, embedded in the binary, and the headers that confine it.

use axum::{
    Router,
    http::{HeaderValue, header},
    response::Response,
    routing::get,
};

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 16] = [
    ("/console", HTML, include_str!("page/index.html")),
    ("/console/", HTML, include_str!("page/index.html")),
    ("/console/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/console/activity.js", SCRIPT, include_str!("page/activity.js")),
    ("/console/api.js", SCRIPT, include_str!("page/api.js")),
    ("/console/commands.js", SCRIPT, include_str!("page/commands.js")),
    ("/console/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/console/fixes.js", SCRIPT, include_str!("page/fixes.js")),
    ("/console/main.js", SCRIPT, include_str!("page/main.js")),
    ("/console/operations.js", SCRIPT, include_str!("page/operations.js")),
    ("/console/search.js", SCRIPT, include_str!("page/search.js")),
    ("/console/status.js", SCRIPT, include_str!("page/status.js")),
    ("/console/story.js", SCRIPT, include_str!("page/story.js")),
    ("/console/stream.js", SCRIPT, include_str!("page/stream.js")),
    ("/console/views.js", SCRIPT, include_str!("page/views.js")),
];

/// With Trusted Types required and no policy allowed, the browser refuses `innerHTML` and its kin.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

pub(super) fn routes() -> Router {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}

pub(super) async fn add_safety_headers(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // Answers hold personal data, which must not outlive its erasure in a browser's cache.
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
