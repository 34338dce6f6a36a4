//! The stand-ins for AWS in this process, and which of them a request is for.

use super::{
    dynamodb::DynamoDb,
    kms::Kms,
    layout::DATABASE,
    reply::{Reply, json_error},
    s3::Buckets,
    sns::Topic,
    sqs::Queues,
};
use anyhow::{Result, anyhow};
use aws_smithy_runtime_api::client::{
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use aws_smithy_types::{body::SdkBody, byte_stream::ByteStream};
use axum::{body::Bytes, http::Request};
use std::path::Path;

/// The largest request that is taken over HTTP.
pub(super) const MAX_REQUEST: usize = 256 << 20;

pub(super) struct Services {
    dynamodb: DynamoDb,
    topic: Topic,
    queues: Queues,
    pub kms: Kms,
    buckets: Buckets,
}

impl Services {
    pub(super) fn in_memory(folder: &Path) -> Result<Self> {
        Self::beside(DynamoDb::in_memory()?, folder)
    }

    pub(super) fn on_disk(folder: &Path) -> Result<Self> {
        let file = folder.join(DATABASE);
        let path = file.to_str().ok_or_else(|| anyhow!("the path {file:?} is not valid Unicode"))?;
        Self::beside(DynamoDb::open(path).map_err(|error| anyhow!("cannot open {file:?}: {error}"))?, folder)
    }

    fn beside(dynamodb: DynamoDb, folder: &Path) -> Result<Self> {
        Ok(Self {
            dynamodb,
            topic: Topic::new(folder),
            queues: Queues::default(),
            kms: Kms::open(folder)?,
            buckets: Buckets::new(folder),
        })
    }

    pub(super) async fn call(&self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        // A real call suspends its task. Without this, concurrent requests would never interleave.
        tokio::task::yield_now().await;
        let (head, body) = request.try_into_http1x().map_err(unusable)?.into_parts();
        let body = ByteStream::new(body).collect().await.map_err(unusable)?.into_bytes();
        for_sdk(self.answer(&Request::from_parts(head, body)))
    }

    pub(super) fn answer(&self, request: &Request<Bytes>) -> Reply {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        match header("x-amz-target").and_then(|target| target.split_once('.')) {
            Some((service, operation)) if service.starts_with("DynamoDB") => {
                self.dynamodb.answer(operation, request.body())
            }
            Some(("AmazonSQS", operation)) => self.queues.answer(operation, request.body()),
            Some(("TrentService", operation)) => self.kms.answer(operation, request.body()),
            Some((service, _)) => json_error("UnknownOperationException", &format!("{service} is not emulated")),
            None if request.uri().path() == "/" => self.topic.answer(request.body()),
            None => self.buckets.answer(request),
        }
    }
}

pub(super) fn for_sdk(reply: Reply) -> Result<HttpResponse, ConnectorError> {
    reply.map(SdkBody::from).try_into().map_err(unusable)
}

fn unusable(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> ConnectorError {
    ConnectorError::user(error.into())
}
