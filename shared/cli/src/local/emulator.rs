//! An SDK `HttpClient` that answers in process.

use super::{
    LIVE_URL,
    holder::Sharing,
    master_key::MasterKeyCheck,
    services::{MAX_REQUEST, Services, for_sdk},
    sockets::Sockets,
};
use anyhow::Result;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_dynamodb::config::{Credentials, IdentityCache, SharedCredentialsProvider, StalledStreamProtectionConfig};
use aws_smithy_runtime_api::client::{
    http::{HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
    runtime_components::RuntimeComponents,
};
use aws_smithy_types::body::SdkBody;
use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{Request, Response, StatusCode, request::Parts},
    response::IntoResponse,
};
use std::{fmt, path::Path, sync::Arc};

/// DynamoDB, DynamoDB Streams, SNS, SQS, KMS, S3 and WebSockets, as far as Foldbook uses them. Clones share their data.
///
/// Calls run on the caller's task, never on another thread, so a test under paused time replays exactly.
#[derive(Clone)]
pub struct Emulator {
    backend: Backend,
    dynamodb: Option<SharedHttpConnector>,
    sockets: Sockets,
}

#[derive(Clone)]
enum Backend {
    Own(Arc<Services>),
    /// A data folder that other processes may use too.
    Shared(Arc<Sharing>, Arc<MasterKeyCheck>),
}

impl Emulator {
    /// Keeps the tables in memory, and everything else in `folder`. It suits short tests: unlike on
    /// disk, each write to a table with a stream reads all of that stream's records.
    pub fn in_memory(folder: &Path) -> Result<Self> {
        Ok(Self::own(Services::in_memory(folder)?))
    }

    /// Keeps everything in `folder`. [`Folder`](super::Folder) does so under a lock.
    pub fn on_disk(folder: &Path) -> Result<Self> {
        Ok(Self::own(Services::on_disk(folder)?))
    }

    fn own(services: Services) -> Self {
        Self { backend: Backend::Own(Arc::new(services)), dynamodb: None, sockets: Sockets::default() }
    }

    pub(super) fn shared(folder: &Path) -> Result<Self> {
        let backend = Backend::Shared(Arc::new(Sharing::open(folder)?), Arc::new(MasterKeyCheck::of(folder)));
        Ok(Self { backend, dynamodb: None, sockets: Sockets::default() })
    }

    /// Sends DynamoDB and Streams calls, and only those, to `dynamodb`.
    pub fn with_dynamodb(self, dynamodb: impl HttpConnector + 'static) -> Self {
        Self { dynamodb: Some(SharedHttpConnector::new(dynamodb)), ..self }
    }

    /// Makes KMS's data keys predictable, so that a simulation replays.
    pub fn seed_data_keys(&self, seed: u64) {
        if let Backend::Own(services) = &self.backend {
            services.kms.seed(seed);
        }
    }

    /// The WebSockets that live notices go to. They are this process's, whichever holds the data folder.
    pub fn sockets(&self) -> &Sockets {
        &self.sockets
    }

    /// A configuration whose clients all call this emulator.
    pub fn sdk_config(&self) -> SdkConfig {
        sdk_config(self.clone())
    }

    /// The same services over HTTP. No signature is checked.
    pub fn router(&self) -> Router {
        Router::new().fallback(serve).layer(DefaultBodyLimit::max(MAX_REQUEST)).with_state(self.clone())
    }

    async fn answer(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        if let Some(socket) = request.uri().strip_prefix(LIVE_URL).and_then(|path| path.strip_prefix("/@connections/"))
        {
            return for_sdk(self.sockets.post(socket, request.body().bytes().unwrap_or_default()));
        }
        let target = request.headers().get("x-amz-target").unwrap_or_default();
        match (&self.dynamodb, &self.backend) {
            (Some(dynamodb), _) if target.starts_with("DynamoDB") => dynamodb.call(request).await,
            (_, Backend::Own(services)) => services.call(request).await,
            (_, Backend::Shared(sharing, master_key)) => {
                if target == "TrentService.GenerateDataKey"
                    && let Some(refusal) = master_key.clone().refusal(self.sdk_config()).await
                {
                    return for_sdk(refusal);
                }
                sharing.call(request).await
            }
        }
    }
}

/// A configuration that sends every call to `client`. It reads no environment variable, profile or
/// instance metadata, and its credentials are dummies, so it cannot reach an AWS account.
pub fn sdk_config(client: impl HttpClient + 'static) -> SdkConfig {
    SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("local"))
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new("local", "local", None, None, "local")))
        .identity_cache(IdentityCache::no_cache())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        // Never dialled. An IP address makes the S3 client put the bucket in the path.
        .endpoint_url("http://127.0.0.1:1")
        .http_client(client)
        .build()
}

async fn serve(State(emulator): State<Emulator>, head: Parts, body: Bytes) -> Response<Body> {
    let answer = async {
        let response = emulator.answer(Request::from_parts(head, SdkBody::from(body)).try_into()?).await?;
        Ok::<_, anyhow::Error>(response.try_into_http1x()?.map(Body::new))
    };
    answer.await.unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, crate::causes(&*error)).into_response())
}

impl HttpConnector for Emulator {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().answer(request))
    }
}

impl HttpClient for Emulator {
    fn http_connector(&self, _: &HttpConnectorSettings, _: &RuntimeComponents) -> SharedHttpConnector {
        SharedHttpConnector::new(self.clone())
    }
}

impl fmt::Debug for Emulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Emulator")
    }
}
