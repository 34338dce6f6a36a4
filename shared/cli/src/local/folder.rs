//! A process's use of a data folder.

use super::{
    Emulator, Forward, Secret,
    holder::{try_lock, unusable},
    layout::{CONSOLE_SECRET, DATABASE, ENDPOINT, SERVER_LOCK},
    private::{self, write_whole},
};
use anyhow::{Result, anyhow};
use std::{
    fs::{self, File},
    path::Path,
};

/// The use of a data folder, beside any other processes that use it.
pub struct Folder {
    emulator: Emulator,
    _server_lock: Option<File>,
}

impl Folder {
    /// Whether `path` has been used as a data folder.
    pub fn exists(path: &Path) -> bool {
        path.join(DATABASE).exists()
    }

    /// Uses the folder as its one server, until the value is dropped. Fails if it has a server already.
    pub async fn hold(path: &Path, dynamodb: Option<&str>) -> Result<Self> {
        let in_use = || anyhow!("another foldbook process is serving {path:?}: stop it, or choose another --data-dir");
        let lock = private::create_folder(path).and_then(|()| try_lock(&path.join(SERVER_LOCK)));
        let lock = lock.map_err(|error| unusable(path, error))?.ok_or_else(in_use)?;
        let folder = Self::hold_or_join(path, dynamodb).await?;
        let endpoint = dynamodb.unwrap_or_default().as_bytes();
        write_whole(&path.join(ENDPOINT), endpoint).map_err(|error| unusable(path, error))?;
        Ok(Self { _server_lock: Some(lock), ..folder })
    }

    /// Uses the folder, making it if need be, whether or not it has a server.
    pub async fn hold_or_join(path: &Path, dynamodb: Option<&str>) -> Result<Self> {
        private::create_folder(path).map_err(|error| unusable(path, error))?;
        let mut emulator = Emulator::shared(path)?;
        if let Some(url) = dynamodb {
            emulator = emulator.with_dynamodb(Forward::to(url)?);
        }
        Ok(Self { emulator, _server_lock: None })
    }

    /// Whether `dev` or `emulator` is running on the folder.
    pub(crate) fn is_served(path: &Path) -> bool {
        matches!(try_lock(&path.join(SERVER_LOCK)), Ok(None))
    }

    /// The outside DynamoDB that the folder was last served with, if any.
    pub(crate) fn endpoint(path: &Path) -> Option<String> {
        fs::read_to_string(path.join(ENDPOINT)).ok().filter(|url| !url.is_empty())
    }

    /// The secret of `dev`'s console. It is kept in the folder, so that an open page outlives a restart.
    pub(crate) fn console_secret(path: &Path) -> Result<Secret> {
        let file = path.join(CONSOLE_SECRET);
        if let Some(kept) = Secret::read(&file) {
            return Ok(kept);
        }
        let secret = Secret::random();
        secret.write(&file).map_err(|error| unusable(path, error))?;
        Ok(secret)
    }

    /// The services whose data lies in the folder.
    pub fn emulator(&self) -> &Emulator {
        &self.emulator
    }
}
