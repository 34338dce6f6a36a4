//! A process's use of a data folder.

use super::{
    Clock, Emulator, Forward, Secret,
    holder::{try_lock, unusable},
    layout::{CONSOLE_SECRET, DATABASE, ENDPOINT, SERVER_LOCK, USERS_LOCK},
    private::{self, write_whole},
};
use anyhow::{Result, anyhow};
use std::{
    fs::{self, File},
    io,
    path::Path,
    sync::Arc,
};

/// The use of a data folder, beside any other processes that use it.
pub struct Folder {
    emulator: Emulator,
    company: Company,
    clock: Clock,
    _server_lock: Option<File>,
}

/// The other processes that use a store. Each has a shared lock on one file of the folder.
#[derive(Clone)]
pub(crate) struct Company {
    users: Arc<File>,
    /// An outside DynamoDB can have users that know nothing of the folder.
    is_hidden: bool,
}

impl Company {
    fn join(path: &Path, is_hidden: bool) -> io::Result<Self> {
        let users = private::file().create(true).truncate(false).read(true).write(true).open(path.join(USERS_LOCK))?;
        users.lock_shared()?;
        Ok(Self { users: users.into(), is_hidden })
    }

    /// With none, a pause has nobody to wait for.
    pub fn is_present(&self) -> bool {
        let is_alone = || {
            let is_alone = self.users.try_lock().is_ok();
            self.users.lock_shared().is_ok() && is_alone
        };
        self.is_hidden || !is_alone()
    }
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
        let company = Company::join(path, dynamodb.is_some()).map_err(|error| unusable(path, error))?;
        Ok(Self { emulator, company, clock: Clock::of_folder(path)?, _server_lock: None })
    }

    pub(crate) fn company(&self) -> Company {
        self.company.clone()
    }

    pub(crate) fn clock(&self) -> Clock {
        self.clock.clone()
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
