//! Exporting spans by OpenTelemetry's protocol: JSON over HTTP, set up by its usual variables.
//!
//! A Lambda freezes once it has answered, so spans go out at the end of each invocation and not in the background.
//! The crate `opentelemetry-otlp` would still need this buffer, and lets a variable override the header that holds a secret.

use super::{
    concurrency::lock,
    connector::connector,
    handle::Aws,
    settings::{SettingStore, SettingsOf},
    spans::{ENDPOINT, attribute},
};
use aws_sdk_dynamodb::error::BoxError;
use aws_sdk_s3::primitives::SdkBody;
use aws_smithy_runtime_api::client::http::HttpConnector;
use axum::body::{Body, to_bytes};
use foldbook_core::Secret;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

/// The caller's answer waits for the export.
const TIMEOUT: Duration = Duration::from_millis(500);
/// A collector answers with a few lines at most.
const MAX_ANSWER_BYTES: usize = 64 * 1024;
/// The secret that holds the collector's key.
const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";

impl Aws {
    /// Spans that the collector does not take are lost.
    pub async fn export_spans(&self, app: &str, settings: &Arc<SettingStore>) {
        let spans = self.spans().map(|spans| std::mem::take(&mut *lock(spans))).unwrap_or_default();
        if spans.is_empty() {
            return;
        }
        // A collector may need no key. So why there are no headers is logged only if the export fails.
        let headers = settings.settings(SettingsOf::Traces).secret(HEADERS).await;
        let posting = self.post_spans(app, spans, headers.as_ref().map_or("", Secret::expose));
        let sent = tokio::time::timeout(TIMEOUT, posting).await;
        if let Err(error) = sent.unwrap_or_else(|late| Err(late.into())) {
            let without_headers = headers.err().map(|error| error.to_string());
            tracing::warn!(%error, without_headers, "spans were not exported");
        }
    }

    async fn post_spans(&self, app: &str, spans: Vec<Value>, headers: &str) -> Result<(), BoxError> {
        let variable = |name| (self.variables)(name).map(|value| value.trim().to_owned());
        let service = attribute("service.name", variable("OTEL_SERVICE_NAME").as_deref().unwrap_or(app));
        let scope = json!({"scope": {"name": "foldbook", "version": env!("CARGO_PKG_VERSION")}, "spans": spans});
        let body =
            json!({"resourceSpans": [{"resource": {"attributes": [service]}, "scopeSpans": [scope]}]}).to_string();

        let url = format!("{}/v1/traces", variable(ENDPOINT).unwrap_or_default().trim_end_matches('/'));
        let mut request = axum::http::Request::post(url).header("content-type", "application/json");
        for (name, value) in headers.split(',').filter_map(|header| header.split_once('=')) {
            request = request.header(name.trim(), percent_decode_str(value.trim()).collect::<Vec<u8>>());
        }
        let request = request.header("content-length", body.len()).body(SdkBody::from(body))?;
        let answer = self.collector.get_or_init(connector).call(request.try_into()?).await?;
        let status = answer.status();
        // A connection is used again only once its answer has been read to the end.
        to_bytes(Body::new(answer.into_body()), MAX_ANSWER_BYTES).await?;
        if status.is_success() { Ok(()) } else { Err(format!("the collector answered {status}").into()) }
    }
}
