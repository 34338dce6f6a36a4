//! An SDK `HttpClient` that bills each request at the wire, and can delay it or replay its answer.

use crate::{bill::Bill, partitions::Partitions};
use aws_smithy_runtime_api::client::{
    http::{HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
    runtime_components::RuntimeComponents,
};
use axum::body::Bytes;
use foldbook_cli::local::Emulator;
use serde_json::Value;
use std::{
    collections::VecDeque,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

#[derive(Default)]
pub struct Dial {
    pub bill: Bill,
    pub delay: Duration,
    /// It throttles only while there is a delay: without one, no simulated time passes.
    partitions: Partitions,
    /// The replies so far, while recording.
    pub recorded: Option<Vec<Bytes>>,
    /// Replies to give in place of the database's.
    pub replay: VecDeque<Bytes>,
}

#[derive(Clone)]
pub struct Meter {
    emulator: Emulator,
    dial: Arc<Mutex<Dial>>,
}

impl Meter {
    pub fn new(emulator: Emulator) -> Self {
        Self { emulator, dial: Arc::default() }
    }

    pub fn dial(&self) -> MutexGuard<'_, Dial> {
        self.dial.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The bill since it was last taken.
    pub fn take(&self) -> Bill {
        std::mem::take(&mut self.dial().bill)
    }

    async fn send(self, mut request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let unusable = |error: serde_json::Error| ConnectorError::user(error.into());
        if let Some(body) = self.dial().replay.pop_front() {
            return Ok(HttpResponse::new(axum::http::StatusCode::OK.into(), body.into()));
        }
        let delay = self.dial().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let target = request.headers().get("x-amz-target").and_then(|name| name.strip_prefix("DynamoDB_20120810."));
        let Some(operation) = target.map(str::to_owned) else {
            let is_publish = request.body().bytes().is_some_and(|body| body.starts_with(b"Action=PublishBatch"));
            self.dial().bill.publishes += f64::from(u8::from(is_publish));
            self.dial().bill.other_calls += 1.0;
            return self.emulator.call(request).await;
        };
        let mut asked: Value = serde_json::from_slice(request.body().bytes().unwrap_or_default()).map_err(unusable)?;
        if !delay.is_zero() && !self.dial().partitions.admit(&operation, &asked) {
            let throttled = r#"{"__type": "ThrottlingException"}"#;
            return Ok(HttpResponse::new(axum::http::StatusCode::BAD_REQUEST.into(), throttled.into()));
        }
        asked["ReturnConsumedCapacity"] = "TOTAL".into();
        *request.body_mut() = asked.to_string().into();
        let reply = self.emulator.call(request).await?;
        let body = reply.body().bytes().unwrap_or_default();
        let mut dial = self.dial();
        dial.bill.add(&operation, &asked, &serde_json::from_slice(body).map_err(unusable)?);
        dial.recorded.iter_mut().for_each(|replies| replies.push(Bytes::copy_from_slice(body)));
        drop(dial);
        Ok(reply)
    }
}

impl HttpConnector for Meter {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().send(request))
    }
}

impl HttpClient for Meter {
    fn http_connector(&self, _: &HttpConnectorSettings, _: &RuntimeComponents) -> SharedHttpConnector {
        SharedHttpConnector::new(self.clone())
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Meter")
    }
}
