//! Output files that appear whole or not at all, and never in place of another.
//!
//! An export can hold data keys, which a later `forget` does not reach. So a file has no name while
//! it is written, and the operating system frees it however this process ends.

use anyhow::{Result, anyhow};
use std::{
    fs::File,
    io::{self, BufWriter, Seek},
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;

pub(super) struct NewFile {
    pub writer: BufWriter<File>,
    path: PathBuf,
}

impl NewFile {
    pub fn create(path: &Path) -> Result<Self> {
        refuse_existing(path)?;
        let file = nameless(folder_of(path)).map_err(|error| anyhow!("cannot write {path:?}: {error}"))?;
        Ok(Self { writer: BufWriter::new(file), path: path.into() })
    }

    /// Gives the file its name.
    pub fn keep(self) -> Result<()> {
        let Self { writer, path } = self;
        refuse_existing(&path)?;
        let kept = writer.into_inner().map_err(io::Error::from).and_then(|file| {
            file.sync_all()?;
            link(&file, &path).or_else(|_| copy(file, &path))
        });
        kept.map_err(|error| anyhow!("cannot write {path:?}: {error}"))
    }
}

fn nameless(folder: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(folder)?;
    // A file system that has no modes may refuse, and can still hold an export.
    #[cfg(unix)]
    if let Err(error) = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600)) {
        tracing::warn!(%error, "other users may be able to read the new file");
    }
    Ok(file)
}

#[cfg(target_os = "linux")]
fn link(file: &File, path: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let open_file = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    Ok(linkat(CWD, open_file, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(not(target_os = "linux"))]
fn link(_: &File, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// For a system that cannot name an open file. The copy is private too.
fn copy(mut file: File, path: &Path) -> io::Result<()> {
    let mut copy = NamedTempFile::with_suffix_in(".partial", folder_of(path))?;
    file.rewind()?;
    io::copy(&mut file, copy.as_file_mut())?;
    copy.as_file().sync_all()?;
    copy.persist_noclobber(path)?;
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn refuse_existing(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(_) => Err(anyhow!("{path:?} exists, and is never overwritten: choose another name")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(anyhow!("cannot write {path:?}: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::{copy, nameless};
    use std::{fs, io::Write};

    #[test]
    fn a_copy_is_whole_and_replaces_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        for (content, is_kept) in [("first", true), ("second", false)] {
            let mut file = nameless(folder.path()).unwrap();
            file.write_all(content.as_bytes()).unwrap();
            assert_eq!(copy(file, &path).is_ok(), is_kept);
        }
        assert_eq!(fs::read_to_string(path).unwrap(), "first");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
