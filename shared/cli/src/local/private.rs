//! Files and folders that only their owner can read. Outside Unix they inherit their parent's rules.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    path::Path,
};

/// Ends the name of a file that [`write_whole`] is still writing.
pub(super) const DRAFT: &str = ".draft";

/// Options under which a new file is private.
pub(super) fn file() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Makes a folder and its missing parents, all private.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Replaces a file so that a reader, or the start after a crash, finds the old content or the new.
pub(crate) fn write_whole(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(DRAFT);
    let written = file().write(true).create(true).truncate(true).open(&draft)?.write_all(content);
    // On a full disk, half a draft would hold on to the last free space.
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Takes other users' access away from what Foldbook keeps in a data folder.
///
/// The folder itself changes only if it holds nothing else, as `--data-dir` may name one that is shared.
#[cfg(unix)]
pub(super) fn restrict(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    const STICKY: u32 = 0o1000;
    let mut is_shared = fs::metadata(folder)?.permissions().mode() & STICKY != 0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_name().to_str().is_some_and(super::layout::is_ours) {
            true => restrict_tree(&entry.path())?,
            false => is_shared = true,
        }
    }
    if is_shared { Ok(()) } else { restrict_tree(&folder.canonicalize()?) }
}

/// A folder changes after its entries, so one that is private already need not be walked.
#[cfg(unix)]
fn restrict_tree(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    const OTHERS: u32 = 0o077;
    let found = match fs::symlink_metadata(path) {
        // Another process has given a draft its name.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        found => found?,
    };
    let mode = found.permissions().mode();
    if found.is_symlink() || mode & OTHERS == 0 {
        return Ok(());
    }
    if found.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| restrict_tree(&entry?.path()))?;
    }
    fs::set_permissions(path, fs::Permissions::from_mode(mode & !OTHERS))
}

#[cfg(not(unix))]
pub(super) fn restrict(_: &Path) -> io::Result<()> {
    Ok(())
}
