//! `foldbook emulator`: the local stand-ins for AWS over HTTP, for functions that run under `sam local`.

use crate::{
    local::{self, Folder},
    shutdown::until_stopped,
    target::DEFAULT_DATA_DIR,
};
use anyhow::Result;
use std::{net::SocketAddr, path::PathBuf};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Anyone who can reach this address can read and change all the data: keep it to a private network
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:8000")]
    listen: SocketAddr,
    /// Where the data lies
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let folder = Folder::hold(&options.data_dir, None).await?;
    local::create_missing_tables(&folder.emulator().sdk_config(), local::TABLE_PREFIX).await?;
    let (listener, address) = local::listen(options.listen).await?;
    let mut router = folder.emulator().router();
    // On a container network, callers use whatever name that network gives this process.
    if address.ip().is_loopback() {
        router = local::refuse_foreign(router);
    }
    crate::terminal::say(&format!("DynamoDB, SNS, KMS and S3 are emulated at http://{address}"));
    until_stopped(axum::serve(listener, router).into_future()).await
}
