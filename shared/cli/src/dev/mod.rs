//! `foldbook dev`: the Lambda functions' handlers in one process, on the local stand-ins for AWS.

mod api;
mod clock;
mod relay;
mod welcome;
mod workers;

pub use api::router;
pub(crate) use relay::deliver;
pub use workers::{due_messages, run_workers};

use crate::{
    Connection, Target, console,
    local::{self, Folder},
    operate::findings,
    shutdown::until_stopped,
    target::{DEFAULT_DATA_DIR, Deployment},
    terminal::{printable, remark, say},
};
use anyhow::{Result, anyhow, ensure};
use axum::{extract::Request, middleware::Next, serve::ListenerExt};
use foldbook::{
    Store,
    http::Origin,
    lambda::handlers::{self, OlderCode},
    operate::DeployAdmin,
};
use foldbook_core::App;
use std::{net::Ipv4Addr, path::PathBuf, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

const TICK_EVERY: Duration = Duration::from_secs(1);
/// Stands for a Lambda's timeout.
const INVOCATION: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 3000)]
    port: u16,
    /// Where the embedded database and published.jsonl lie
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// Use this DynamoDB, such as DynamoDB Local, and create missing tables
    #[arg(long, value_name = "URL")]
    dynamodb_endpoint: Option<String>,
    /// Let pages of this origin call the API, as in http://localhost:5173; may be repeated
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    cors: Vec<Origin>,
    /// Switch tenants on: the claim of a token that names its holder's tenant
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    tenant_claim: Option<String>,
    /// Allow a change of a setting that is otherwise refused, such as TenantClaim=org; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    confirm: Vec<String>,
    /// Serve commands and queries only; a later start catches up
    #[arg(long)]
    no_relay: bool,
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    let folder = Folder::hold(&options.data_dir, options.dynamodb_endpoint.as_deref()).await?;
    let bound = local::listen((Ipv4Addr::LOCALHOST, options.port).into()).await;
    let (listener, address) = bound.map_err(|error| anyhow!("{error}; choose another port with --port"))?;
    let clock = folder.clock();
    let live_route = folder.emulator().sockets().route();
    let mut deployment = Deployment::local(folder).await?;
    deployment.resources.tenant_claim.clone_from(&options.tenant_claim);
    deployment.resources.confirmed = options.confirm.join(" ");
    let connection = Connection::new(app, deployment)?;
    let store = &connection.store;

    admit(store).await?;
    let older = if options.dynamodb_endpoint.is_some() { OlderCode::MayBeRunning } else { OlderCode::IsGone };
    handlers::migrate(store, older).await?;
    let signals = Arc::new(relay::RelaySignals::default());
    if options.no_relay {
        handlers::register(store, Instant::now() + INVOCATION).await?;
    } else {
        // A new store's views are built by a tick, and should be there for the first request. The
        // short deadline leaves any long job to later ticks.
        note_failure(handlers::tick(store, Instant::now() + Duration::from_secs(3)).await);
        tokio::spawn(maintain(store.clone()));
        tokio::spawn(run_jobs(store.clone()));
        tokio::spawn(run_workers(store.clone(), connection.config.clone()));
        tokio::spawn(relay::Relay::new(&connection, &options.data_dir, signals.clone()).run());
    }
    let clock_route = clock::route(store.clone(), clock.clone(), (!options.no_relay).then(|| signals.clone()));
    let wake_relay = move |request: Request, next: Next| {
        let written = (!request.method().is_safe()).then(|| signals.clone());
        async move {
            let response = next.run(request).await;
            written.inspect(|written| written.wake());
            response
        }
    };
    let secret = Folder::console_secret(&options.data_dir)?;
    let console_url = console::url(address, &secret);
    let target = Target { data_dir: Some(options.data_dir.clone()), ..Target::default() };
    let api = console::with_commands(store, &target, secret).merge(api::router_with(
        clock_route.merge(live_route),
        store.clone(),
        options.cors.clone(),
    ));
    let api = api.layer(axum::middleware::from_fn(wake_relay));

    say(&welcome::text(store.domain(), address, &console_url, &options));
    if !clock.ahead().is_zero() {
        say(&format!("This stack's clock has been moved, and shows {}.", clock.now()));
    }
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    until_stopped(axum::serve(listener, api).into_future()).await
}

/// The check that `sam deploy` makes. It comes before a migration, so that a refusal leaves the store as it was.
async fn admit(store: &Store) -> Result<()> {
    let comparison = DeployAdmin::of(store).admit().await?;
    findings::lines(&comparison).for_each(|line| remark(&printable(&line)));
    ensure!(
        !comparison.refused,
        "this build does not fit the store. To start with an empty one, give another --data-dir"
    );
    Ok(())
}

async fn maintain(store: Store) {
    loop {
        sleep(TICK_EVERY).await;
        note_failure(handlers::tick_without_jobs(&store, Instant::now() + INVOCATION).await);
        handlers::export_spans(&store).await;
    }
}

/// Stands for the jobs queue's workers.
async fn run_jobs(store: Store) {
    loop {
        sleep(TICK_EVERY).await;
        note_failure(handlers::drive_jobs(&store, Instant::now() + INVOCATION).await);
    }
}

fn note_failure<T>(outcome: Result<T, foldbook::Error>) {
    if let Err(error) = outcome {
        tracing::warn!(%error, "maintenance did not finish, and will run again");
    }
}
