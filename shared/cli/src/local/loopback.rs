//! Servers that only this machine's programs can use.

use anyhow::{Result, anyhow};
use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, Uri, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use foldbook::http::Origin;
use std::net::{IpAddr, SocketAddr};
use tokio::net::TcpListener;

const FOREIGN_HOST: &str = "the Host header names another site; a local server answers only localhost and 127.0.0.1";
const FOREIGN_PAGE: &str = "the Origin header names a page of another host or port; `foldbook dev --cors ORIGIN` lets \
                            such a page call the API";

/// Binds `address`, and returns it with the port that was picked if it asked for 0.
pub async fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address).await.map_err(|error| anyhow!("cannot listen on {address}: {error}"))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// Refuses requests that name another host, or come from a page that this server did not serve. Any web page
/// can make a browser call 127.0.0.1, directly or by DNS rebinding, and so can one on another local port.
pub fn refuse_foreign(router: Router) -> Router {
    refuse_foreign_but(router, Vec::new())
}

/// Like [`refuse_foreign`], but lets pages of these origins through.
pub(crate) fn refuse_foreign_but(router: Router, origins: Vec<Origin>) -> Router {
    router.layer(middleware::from_fn_with_state(origins, guard))
}

async fn guard(State(origins): State<Vec<Origin>>, request: Request, next: Next) -> Response {
    match objection(request.headers(), &origins) {
        Some(detail) => forbidden("foreign-origin", detail),
        None => next.run(request).await,
    }
}

pub(super) fn forbidden(code: &str, detail: &str) -> Response {
    let problem = serde_json::json!({"title": "Forbidden", "status": 403, "code": code, "detail": detail});
    (StatusCode::FORBIDDEN, [(header::CONTENT_TYPE, "application/problem+json")], problem.to_string()).into_response()
}

/// Why a request with these headers is refused, if it is.
fn objection(headers: &HeaderMap, origins: &[Origin]) -> Option<&'static str> {
    if !headers.get_all(header::HOST).iter().all(|host| host.to_str().is_ok_and(is_loopback)) {
        return Some(FOREIGN_HOST);
    }
    let is_allowed = |page: &HeaderValue| is_own_page(page, headers) || origins.iter().any(|named| named.0 == page);
    if !headers.get_all(header::ORIGIN).iter().all(is_allowed) {
        return Some(FOREIGN_PAGE);
    }
    None
}

/// Whether the page came from the very host and port that it calls.
fn is_own_page(origin: &HeaderValue, headers: &HeaderMap) -> bool {
    let served_by = origin.as_bytes().strip_prefix(b"http://");
    headers.get(header::HOST).is_some_and(|host| served_by == Some(host.as_bytes()))
}

fn is_loopback(host: &str) -> bool {
    let Ok(uri) = host.parse::<Uri>() else { return false };
    uri.host().is_some_and(|host| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn only_this_machine_counts_as_loopback() {
        for ours in ["localhost", "LOCALHOST:3000", "127.0.0.1:3000", "[::1]:3000"] {
            assert!(is_loopback(ours), "{ours}");
        }
        for theirs in ["", "null", "example.test", "localhost.example.test", "127.0.0.1.example.test"] {
            assert!(!is_loopback(theirs), "{theirs}");
        }
    }
}
