//! Sending to a WebSocket, through API Gateway. It takes a message without waiting for the page.

use crate::{
    aws::Aws,
    failure::{Failure, Result},
    handles::Handles,
    work::QUICK,
};
use aws_sdk_apigatewaymanagement::primitives::Blob;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::time::timeout;

pub(crate) struct Sockets {
    aws: Arc<Aws>,
}

impl Sockets {
    pub fn new(handles: &Handles) -> Self {
        Self { aws: handles.aws.clone() }
    }

    /// Tells a socket its own id, which API Gateway does not.
    pub async fn greet(&self, socket: &str) -> Result<()> {
        self.post(socket, json!({"socket": socket})).await
    }

    /// A notice never holds data, so rules and erasure have only the read that follows to guard.
    pub(super) async fn notify(&self, socket: &str, path: &str, version: u64) -> Result<()> {
        let posted = timeout(QUICK, self.post(socket, json!({"path": path, "version": version}))).await;
        posted.unwrap_or_else(|_| Err(Failure::unavailable("API Gateway is slow")))
    }

    /// A socket that has gone, or never was, is no failure.
    async fn post(&self, socket: &str, message: Value) -> Result<()> {
        let Some(client) = self.aws.sockets() else { return Ok(()) };
        let request = client.post_to_connection().connection_id(socket).data(Blob::new(message.to_string()));
        let Err(failed) = self.aws.call("PostToConnection", || request.clone().send()).await else { return Ok(()) };
        let code = failed.answer.as_ref().and_then(|answer| answer.meta().code());
        if matches!(code, Some("GoneException" | "BadRequestException")) { Ok(()) } else { Err(failed.into()) }
    }
}
