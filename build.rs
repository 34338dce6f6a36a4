//! Gives each binary of the project one fingerprint of its sources, as `env!("FOLDBOOK_SOURCES")`.
//!
//! A stored state is used only by binaries with the fingerprint of the one that folded it. That covers the lockfile,
//! every file of each crate in the workspace but its tests, and the crates that those name by a path.

use std::{
    collections::BTreeSet,
    env, fs, io,
    path::{Path, PathBuf},
};

/// Beside a manifest, no binary is built from these folders. Deeper down they can be modules.
const PASSED_OVER: [&str; 2] = ["target", "tests"];

fn main() -> io::Result<()> {
    let own = env::current_dir()?;
    let is_the_root = |folder: &&Path| manifest(folder).lines().any(|line| line.trim() == "[workspace]");
    let root = own.ancestors().find(is_the_root).unwrap_or(&own).canonicalize()?;
    let mut sources = Sources::default();
    sources
        .files
        .extend(["Cargo.toml", "Cargo.lock"].map(|name| root.join(name)).into_iter().filter(|file| file.exists()));
    sources.add_folder(&root, manifest(&root).contains("[package]"))?;
    let mut fingerprint = 0u128;
    for file in &sources.files {
        println!("cargo::rerun-if-changed={}", file.display());
        // A sum, and no absolute path, so that it is the same wherever the project lies.
        let name = file.strip_prefix(&root).ok().or(file.file_name().map(Path::new)).unwrap_or(file);
        fingerprint = fingerprint.wrapping_add(hash(name.to_string_lossy().bytes().chain(fs::read(file)?)));
    }
    println!("cargo::rustc-env=FOLDBOOK_SOURCES={fingerprint:032x}");
    Ok(())
}

#[derive(Default)]
struct Sources {
    folders: BTreeSet<PathBuf>,
    files: BTreeSet<PathBuf>,
}

impl Sources {
    fn add_folder(&mut self, folder: &Path, is_in_a_crate: bool) -> io::Result<()> {
        if !self.folders.insert(folder.canonicalize()?) {
            return Ok(());
        }
        let manifest_here = manifest(folder);
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = entry.path();
            let is_passed_over = !manifest_here.is_empty() && PASSED_OVER.contains(&name.as_str());
            if name.starts_with('.') || name == "node_modules" || is_passed_over {
                continue;
            }
            // Outside a crate, a link may lead anywhere.
            if entry.file_type()?.is_dir() || (is_in_a_crate && path.is_dir()) {
                self.add_folder(&path, is_in_a_crate || !manifest(&path).is_empty())?;
            } else if is_in_a_crate && path.is_file() {
                self.files.insert(path);
            }
        }
        for quoted in manifest_here.split("path = \"").skip(1) {
            let named = folder.join(quoted.split('"').next().unwrap_or_default());
            if !manifest(&named).is_empty() {
                self.add_folder(&named.canonicalize()?, true)?;
            }
        }
        Ok(())
    }
}

/// Empty if the folder has none.
fn manifest(folder: &Path) -> String {
    fs::read_to_string(folder.join("Cargo.toml")).unwrap_or_default()
}

/// FNV-1a. The standard library's hasher may change with Rust's version, and a rollback would then not be known as one.
fn hash(bytes: impl Iterator<Item = u8>) -> u128 {
    const OFFSET: u128 = 0x6c62272e07bb014262b821756295c58d;
    const PRIME: u128 = 0x1000000000000000000013b;
    bytes.fold(OFFSET, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
}
