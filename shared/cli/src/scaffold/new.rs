//! `foldbook new`: a workspace with a small domain, its functions and the template.

use super::contents::{self, BASE, FUNCTIONS};
use crate::terminal::say;
use anyhow::{Context, Result, bail};
use serde_json::json;
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// The crates that a project needs, and where their source lay when this program was built.
const CRATES: [(&str, &str); 3] = [
    ("foldbook", foldbook::operate::SOURCE),
    ("foldbook-cli", env!("CARGO_MANIFEST_DIR")),
    ("foldbook-core", foldbook_core::erased::SOURCE),
];

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  foldbook new shop\n  foldbook new ~/src/shop --git https://example.com/foldbook.git"
)]
pub(crate) struct Options {
    /// The folder to make. Its name, 1 to 40 of a-z, 0-9 and -, is the app's
    name: PathBuf,
    /// Take Foldbook from this Git repository, not from the folders that this program was built from
    #[arg(long, value_name = "URL")]
    git: Option<String>,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let folder = &options.name;
    let name = folder.file_name().and_then(|name| name.to_str()).filter(|name| is_name(name));
    let name = name.context("the project's name must be 1 to 40 of a-z, 0-9 and -, start with a letter, and not be one that a function, Cargo or Foldbook has")?;
    let sources = CRATES.map(|(package, built_from)| source(package, built_from, options.git.as_deref()));
    let sources = sources.into_iter().collect::<Result<Vec<_>>>()?.join("\n");

    let mut files = contents::foldbooks(name, &sources)?;
    files.extend(contents::teams(name));
    files.insert(BASE.into(), contents::as_base(&contents::foldbooks(name, "")?));
    fs::create_dir(folder).with_context(|| format!("the folder {} cannot be made", folder.display()))?;
    for (path, text) in files {
        contents::write(&folder.join(path), &text)?;
    }
    say(&format!("Made {name}. In its folder, `cargo run` starts it and `cargo test` tests it."));
    if !fit_lockfile(folder) {
        say("Its Cargo.lock is Foldbook's own until the first build fits it to the project. Commit it after that.");
    }
    if options.git.is_none() {
        say("Its Cargo.toml takes Foldbook from folders on this machine. Name a Git repository there to share it.");
    }
    Ok(())
}

/// Has Cargo add the project's own crates to the lockfile, and keep every other version. Says whether it could.
fn fit_lockfile(folder: &Path) -> bool {
    let cargo = Command::new("cargo").args(["update", "--workspace", "--offline"]).current_dir(folder).output();
    cargo.is_ok_and(|done| done.status.success())
}

fn is_name(name: &str) -> bool {
    let reserved = FUNCTIONS.contains(&name)
        || ["build", "deps", "examples", "incremental"].contains(&name)
        || name.starts_with("foldbook");
    let allowed = name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    name.len() <= 40 && name.starts_with(|c: char| c.is_ascii_lowercase()) && allowed && !reserved
}

/// A line of `[patch]`. A JSON string is a TOML string too.
fn source(package: &str, built_from: &str, git: Option<&str>) -> Result<String> {
    match git {
        Some(url) => Ok(format!("{package} = {{ git = {} }}", json!(url))),
        None if Path::new(built_from).join("Cargo.toml").is_file() => {
            Ok(format!("{package} = {{ path = {} }}", json!(built_from)))
        }
        None => bail!("the source of {package} is no longer at {built_from}: name a repository with --git"),
    }
}
