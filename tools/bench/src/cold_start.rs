//! The real Lambda binaries as processes: their time to a first answer over TLS, and peak memory.

use crate::{
    Result,
    ledger_costs::payload,
    median, peak_megabytes,
    rig::{Rig, ensure},
    table,
};
use axum::{
    Router,
    routing::{get, post},
    serve::Listener,
};
use serde_json::{Value, json};
use std::{
    net::SocketAddr,
    path::Path,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Mutex, mpsc},
    task::AbortHandle,
};
use tokio_rustls::{TlsAcceptor, rustls, server::TlsStream};

const STARTS: usize = 41;
/// More than the cache holds.
const STREAMS: usize = 20_000;

pub async fn run(lambdas: &Path) -> Result {
    let rig = Rig::on_disk().await?;
    let endpoint = serve_over_tls(&rig).await?;
    let open =
        |account: usize| payload(&format!("/accounts/{account}/open"), Some(json!({"currency": "USD"})), account);
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for start in 0..STARTS {
        for (name, times) in [("command", &mut ours), ("bare-lambda", &mut bare)] {
            let mut lambda = Lambda::start(&rig, &lambdas.join(name), &endpoint, "").await?;
            lambda.invoke(open(start)).await?;
            times.push(lambda.started.elapsed());
        }
    }
    let (ours, bare) = (median(ours), median(bare));
    table(&["The command function", "Foldbook", "A bare Lambda"]);
    println!("| Process start to first answer, over TLS | {ours:.1} ms, {:.2} times | {bare:.1} ms |", ours / bare);

    let mut lambda = Lambda::start(&rig, &lambdas.join("command"), &endpoint, "").await?;
    let holder = json!({"currency": "USD", "holder": {"name": "A. Holder", "email": "holder@example.com"}});
    lambda.invoke(payload("/accounts/sealed/open", Some(holder), 0)).await?;
    let at_first = peak_megabytes(lambda.process.id())?;
    for account in STARTS..STREAMS {
        lambda.invoke(open(account)).await?;
    }
    println!(
        "| Peak memory: one command; 20,000 streams | {at_first:.1} MB; {:.1} MB | |",
        peak_megabytes(lambda.process.id())?
    );

    let mut lambda = Lambda::start(&rig, &lambdas.join("command"), &endpoint, "org").await?;
    for account in 0..STREAMS {
        let mut payload = open(account);
        payload["headers"]["x-foldbook-tenant"] = format!("tenant-{}", account % 1000).into();
        lambda.invoke(payload).await?;
    }
    println!("| Peak memory: 20,000 streams of 1,000 tenants | {:.1} MB | |", peak_megabytes(lambda.process.id())?);
    Ok(())
}

struct Tls(TcpListener, TlsAcceptor);

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (plain, address) = Listener::accept(&mut self.0).await;
            if let (Ok(()), Ok(stream)) = (plain.set_nodelay(true), self.1.accept(plain).await) {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// Serves the emulator under a new certificate, which is left in the rig's folder. Gives its URL.
async fn serve_over_tls(rig: &Rig) -> Result<String> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    std::fs::write(rig.folder.path().join("trusted.pem"), made.cert.pem())?;
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], made.signing_key.serialize_der().try_into()?)?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(Tls(listener, Arc::new(config).into()), rig.emulator.router()).into_future());
    Ok(url)
}

/// A function's process, with the two routes of Lambda's runtime API that it calls.
struct Lambda {
    process: Child,
    started: Instant,
    payloads: mpsc::UnboundedSender<String>,
    answers: mpsc::UnboundedReceiver<String>,
    runtime_api: AbortHandle,
}

impl Lambda {
    async fn start(rig: &Rig, folder: &Path, endpoint: &str, tenant_claim: &str) -> Result<Self> {
        let ((payloads, waiting), (answered, answers)) =
            (mpsc::unbounded_channel::<String>(), mpsc::unbounded_channel());
        let waiting = Arc::new(Mutex::new(waiting));
        let headers = [("lambda-runtime-aws-request-id", "1"), ("lambda-runtime-deadline-ms", "4102444800000")];
        let next = async move || (headers, waiting.lock().await.recv().await.unwrap_or_default());
        let routes = Router::new()
            .route("/2018-06-01/runtime/invocation/next", get(next))
            .fallback(post(async move |answer: String| drop(answered.send(answer))));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let resources = &rig.resources;
        let program = folder.join("bootstrap");
        let mut command = Command::new(&program);
        command.env_clear().stdout(Stdio::null()).env("SSL_CERT_FILE", rig.folder.path().join("trusted.pem")).envs([
            ("AWS_LAMBDA_RUNTIME_API", listener.local_addr()?.to_string().as_str()),
            ("AWS_LAMBDA_FUNCTION_NAME", "bench"),
            ("AWS_LAMBDA_FUNCTION_VERSION", "1"),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128"),
            ("AWS_ENDPOINT_URL", endpoint),
            ("AWS_REGION", "local"),
            ("AWS_ACCESS_KEY_ID", "local"),
            ("AWS_SECRET_ACCESS_KEY", "local"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("FOLDBOOK_EVENTS_TABLE", &resources.events_table),
            ("FOLDBOOK_STATE_TABLE", &resources.state_table),
            ("FOLDBOOK_VIEWS_TABLE", &resources.views_table),
            ("FOLDBOOK_KEYS_TABLE", &resources.keys_table),
            ("FOLDBOOK_TOPIC_ARN", &resources.topic_arn),
            ("FOLDBOOK_WORK_QUEUE_URL", &resources.work_queue_url),
            ("FOLDBOOK_TENANT_CLAIM", tenant_claim),
            ("FOLDBOOK_BUCKET", &resources.bucket),
            ("FOLDBOOK_KMS_KEY", &resources.kms_key),
        ]);
        let runtime_api = tokio::spawn(axum::serve(listener, routes).into_future()).abort_handle();
        let started = Instant::now();
        let process = command.spawn().map_err(|error| format!("cannot start {}: {error}", program.display()))?;
        Ok(Self { process, started, payloads, answers, runtime_api })
    }

    async fn invoke(&mut self, payload: Value) -> Result {
        self.payloads.send(payload.to_string())?;
        let answer = tokio::time::timeout(Duration::from_secs(30), self.answers.recv()).await?.unwrap_or_default();
        ensure(serde_json::from_str::<Value>(&answer)?["statusCode"] == 200, &answer)
    }
}

impl Drop for Lambda {
    fn drop(&mut self) {
        // An error means that it has already ended.
        let _ = self.process.kill().and_then(|()| self.process.wait());
        self.runtime_api.abort();
    }
}
