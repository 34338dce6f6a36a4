//! The web console for support and operations: `foldbook console`, and `/console` in `foldbook dev`.

mod api;
mod fixes;
mod page;
mod request;

use crate::{
    Target,
    local::{self, Secret},
    shutdown::until_stopped,
    terminal::say,
};
use anyhow::{Result, anyhow};
use axum::{Router, middleware::map_response, response::Redirect, routing::get};
use foldbook::Store;
use foldbook_core::App;
use std::net::{Ipv4Addr, SocketAddr};

/// `page/api.js` takes the secret from the page's address, and sends it in this header.
const SECRET_HEADER: &str = "x-foldbook-console";
const ADVICE: &str = "open the console at the address that foldbook printed when it started, which has its secret";

const EXAMPLES: &str = "\
Examples:
  foldbook console                      The local stack in .foldbook
  foldbook console --stack ledger-prod  A deployed stack, with your AWS credentials

Open the address that it prints. It has a secret, which is new at each start.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 3001)]
    port: u16,
    /// Print the address as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    let connection = options.target.open(app).await?;
    let bound = local::listen((Ipv4Addr::LOCALHOST, options.port).into()).await;
    let (listener, address) = bound.map_err(|error| anyhow!("{error}; choose another port with --port"))?;
    let home = Router::new().route("/", get(async || Redirect::to("/console")));
    let secret = Secret::random();
    let url = url(address, &secret);
    let console = local::refuse_foreign(routes(&connection.store, &options.target, false, secret).merge(home));

    say(&if options.json { serde_json::json!({"url": url}).to_string() } else { format!("The console is at {url}") });
    until_stopped(axum::serve(listener, console).into_future()).await
}

/// The address that lets a browser in.
pub(crate) fn url(address: SocketAddr, secret: &Secret) -> String {
    format!("http://{address}/console?secret={}", secret.text())
}

/// The console with command forms, to merge into the local stack's API, to which they post.
pub(crate) fn with_commands(store: &Store, target: &Target, secret: Secret) -> Router {
    local::refuse_foreign(routes(store, target, true, secret))
}

/// The page's own files need no secret, since they hold nothing of the store.
fn routes(store: &Store, target: &Target, commands: bool, secret: Secret) -> Router {
    page::routes()
        .nest("/console/api", secret.guard(api::routes(store, target, commands), SECRET_HEADER, ADVICE))
        .layer(map_response(page::add_safety_headers))
}
