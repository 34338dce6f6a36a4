//! Sending an SDK request on to a real HTTP endpoint.

use anyhow::{Result, bail};
use aws_smithy_http_client::{
    Connector,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use axum::http::Uri;
use std::{error::Error, io};

/// Sends each request to one endpoint, whatever host the request names.
#[derive(Clone, Debug)]
pub struct Forward {
    base: String,
    connector: SharedHttpConnector,
}

impl Forward {
    /// Fails unless `url` is one of HTTP or HTTPS.
    pub fn to(url: &str) -> Result<Self> {
        let parsed = url.trim().parse::<Uri>().ok().filter(|uri| uri.host().is_some() && uri.query().is_none());
        let connector = match parsed.as_ref().and_then(Uri::scheme_str) {
            Some("http") => Connector::builder().build_http(),
            Some("https") => Connector::builder().tls_provider(Provider::Rustls(CryptoMode::AwsLc)).build(),
            _ => bail!("the endpoint {url:?} is not a URL such as http://127.0.0.1:8000"),
        };
        Ok(Self { base: url.trim().trim_end_matches('/').to_owned(), connector: SharedHttpConnector::new(connector) })
    }

    pub(super) async fn send(&self, mut request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let old: Uri = request.uri().parse().map_err(|error| ConnectorError::user(Box::new(error)))?;
        let path = old.path_and_query().map_or("/", |path| path.as_str());
        request.set_uri(format!("{}{path}", self.base)).map_err(|error| ConnectorError::user(Box::new(error)))?;
        request.headers_mut().remove("host");
        let unreachable = |cause| ConnectorError::io(Box::new(Unreachable { base: self.base.clone(), cause }));
        self.connector.call(request).await.map_err(unreachable)
    }
}

impl HttpConnector for Forward {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let forward = self.clone();
        HttpConnectorFuture::new(async move { forward.send(request).await })
    }
}

/// It has no `source`, because the library reports only the last error of a chain.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach {base}: {}", crate::causes(.cause))]
struct Unreachable {
    base: String,
    cause: ConnectorError,
}

/// Whether nothing was listening, so that the request cannot have run.
pub(super) fn was_refused(error: &ConnectorError) -> bool {
    let unreachable = error.source().and_then(|source| source.downcast_ref::<Unreachable>());
    std::iter::successors(unreachable.and_then(|unreachable| unreachable.cause.source()), |&cause| cause.source())
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
}
