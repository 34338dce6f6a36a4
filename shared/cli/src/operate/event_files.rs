//! `foldbook events --into`

use super::new_file::NewFile;
use crate::{
    Connection, local,
    terminal::{self, say},
};
use anyhow::{Result, bail, ensure};
use foldbook::{
    Error,
    audit::{Destination, EventFiles},
};
use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

pub(super) async fn run(connection: &Connection, into: &Path, is_deployed: bool, json: bool) -> Result<()> {
    let files = EventFiles::of(&connection.store);
    let text = into.to_string_lossy();
    let written = match text.split_once("://") {
        None if text != "-" && !text.starts_with("s3:") => files.write(&LocalFolders(into.into())).await?,
        Some(("s3", path)) => {
            let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
            let is_reached = is_deployed || bucket == connection.resources.bucket;
            ensure!(is_reached, "a local stack reaches no bucket of AWS: give a folder, or name a --stack");
            files.write(&files.bucket(bucket, prefix)?).await?
        }
        _ => bail!("--into takes a folder or s3://BUCKET/PREFIX, not {into:?}"),
    };
    say(&if json {
        terminal::json(&written)?
    } else {
        let deleted = Some(written.deleted).filter(|count| *count > 0);
        let deleted = deleted.map(|count| format!(" Outdated files deleted: {count}."));
        let reach = "The files have what the relay has handled. `reconcile --check` says whether that is all.";
        format!(
            "Events written: {}. New files: {}.{} {reach}",
            written.events,
            written.files,
            deleted.unwrap_or_default()
        )
    });
    let waiting = Vec::from_iter(written.waiting.iter().map(|tenant| tenant.as_str())).join(", ");
    ensure!(
        waiting.is_empty(),
        "nothing was written for {waiting}, whose history is still being added to the feed. That needs the relay; `status` shows its jobs"
    );
    Ok(())
}

/// Folders on this machine, which only their owner can read.
struct LocalFolders(PathBuf);

fn unusable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Invalid(format!("cannot use {path:?}: {error}"))
}

impl Destination for LocalFolders {
    async fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        let path = self.0.join(folder);
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
        match fs::read_dir(&path).and_then(|entries| entries.map(name).collect()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            names => names.map_err(unusable(&path)),
        }
    }

    async fn read(&self, folder: &str, name: &str) -> Result<Vec<u8>, Error> {
        let path = self.0.join(folder).join(name);
        fs::read(&path).map_err(unusable(&path))
    }

    async fn create(&self, folder: &str, name: &str, bytes: &[u8]) -> Result<bool, Error> {
        let folder = self.0.join(folder);
        local::create_folder(&folder).map_err(unusable(&folder))?;
        let path = folder.join(name);
        let created = NewFile::create(&path).and_then(|mut file| {
            file.writer.write_all(bytes)?;
            file.keep()
        });
        match created {
            Ok(()) => Ok(true),
            Err(_) if path.is_file() => Ok(false),
            Err(error) => Err(Error::Invalid(format!("cannot write {path:?}: {error}"))),
        }
    }

    async fn delete(&self, folder: &str, name: &str) -> Result<(), Error> {
        let path = self.0.join(folder).join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(unusable(&path)),
        }
    }
}
