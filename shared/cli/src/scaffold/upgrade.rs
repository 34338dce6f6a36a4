//! `foldbook upgrade`: bringing a project's template and functions to this release.

use super::{
    contents::{self, BASE, Files},
    merge::{Clash, Merged, Versions, merge, parse_toml},
};
use crate::terminal::{printable, say};
use anyhow::{Context, Result, bail, ensure};
use std::{
    collections::BTreeSet,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

const EXAMPLES: &str = "\
Examples:
  foldbook upgrade --check      say what would change, and exit with 1 if anything would
  foldbook upgrade
  foldbook upgrade --keep-mine  once you have settled by hand what both sides changed

It keeps your own changes, and never touches domain/. Where you and this release have changed the same
value, or a file that the release changes is missing, it names the place and writes nothing.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// The project's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Only report
    #[arg(long)]
    check: bool,
    /// Where both have changed the same value, keep yours and take the rest. Missing files stay missing
    #[arg(long)]
    keep_mine: bool,
}

/// What an upgrade would do to a project.
#[derive(Default)]
struct Plan {
    /// The new text of each file that changes.
    writes: Files,
    /// Files and folders that the release no longer has.
    removals: Vec<PathBuf>,
    /// What the team must decide before anything is written.
    questions: Vec<String>,
    /// Foldbook's files that the project lacks.
    missing: Vec<String>,
}

pub(crate) fn run(Options { folder, check, keep_mine }: Options) -> Result<()> {
    let name = project_name(&folder)?;
    let new = contents::foldbooks(&name, "")?;
    let base = read(&folder.join(BASE))?.with_context(|| {
        format!(
            "the project has no {BASE}. If it was deleted, restore it. If the first release made the project, \
             upgrade it first with the `foldbook` of commit c1a89e8"
        )
    })?;
    let plan = Plan::new(&folder, &contents::read_base(&plain(&base))?, &new)?;
    let is_decided = keep_mine || plan.questions.is_empty();
    plan.report(is_decided && !check);
    ensure!(
        is_decided,
        "nothing was written. Settle those places by hand, and run it again, with --keep-mine if any remain"
    );

    let is_behind = !plan.writes.is_empty() || !plan.removals.is_empty();
    if check && is_behind {
        bail!("the project is behind this release: run `foldbook upgrade`");
    }
    if !check {
        plan.apply(&folder)?;
        // Last, so that a run which is cut short can be repeated.
        contents::write(&folder.join(BASE), &contents::as_base(&new))?;
    }
    if is_behind {
        say("Now run `cargo update foldbook foldbook-cli foldbook-core`, and read the changes before you deploy.");
    } else if plan.missing.is_empty() {
        say("The project is up to date.");
    } else {
        say("The files that were found are up to date.");
    }
    Ok(())
}

impl Plan {
    fn new(folder: &Path, base: &Files, new: &Files) -> Result<Self> {
        let mut plan = Self::default();
        for (path, text) in new {
            plan.upgrade(folder, path, base.get(path).map(String::as_str), text)?;
        }
        for path in dropped(base, new) {
            plan.remove(folder, path, base).with_context(|| format!("{} cannot be read", path.display()))?;
        }
        Ok(plan)
    }

    fn upgrade(&mut self, folder: &Path, path: &str, base: Option<&str>, new: &str) -> Result<()> {
        let Some(saved) = read(&folder.join(path))? else {
            self.not_found(path, base, new);
            return Ok(());
        };
        let mine = plain(&saved);
        let has_conflict = mine.lines().any(|line| line.starts_with("<<<<<<<"));
        ensure!(!has_conflict, "{path} has a Git conflict in it: settle that first");
        let Merged { text, clashes } = merge(path, Versions { base: base.unwrap_or_default(), mine: &mine, new })?;
        for Clash { place, new } in clashes {
            let place = if place.is_empty() { String::new() } else { format!(" at {}", printable(&place)) };
            let new = if new.is_empty() { "nothing there.".into() } else { format!("this:\n{new}") };
            self.questions.push(format!("You and this release have both changed {path}{place}. The release has {new}"));
        }
        if text != mine || contents::cannot_run(&folder.join(path), &text) {
            let line_end = if saved.contains("\r\n") { "\r\n" } else { "\n" };
            self.writes.insert(path.into(), text.replace('\n', line_end));
        }
        Ok(())
    }

    /// Adds a file that is new in this release. The team has renamed or deleted any other, so it is not made again.
    fn not_found(&mut self, path: &str, base: Option<&str>, new: &str) {
        let Some(base) = base else {
            self.writes.insert(path.into(), new.into());
            return;
        };
        self.missing.push(path.into());
        if base != new {
            self.questions.push(format!(
                "This release changes {path}. If you have renamed or moved it, put it back for the upgrade. \
                 With --keep-mine, it will never get these changes."
            ));
        }
    }

    fn remove(&mut self, folder: &Path, path: &Path, base: &Files) -> io::Result<()> {
        if !folder.join(path).try_exists()? {
            return Ok(());
        }
        match teams_file(folder, path, base)? {
            None => self.removals.push(path.into()),
            Some(file) => self.questions.push(printable(&format!(
                "This release no longer has {}, but you have changed or added {}. Move what you need, and delete the rest.",
                path.display(),
                file.display()
            ))),
        }
        Ok(())
    }

    fn report(&self, will_apply: bool) {
        for path in self.writes.keys() {
            say(&format!("{} {path}", if will_apply { "Upgrading" } else { "Would upgrade" }));
        }
        for path in &self.removals {
            let verb = if will_apply { "Removing" } else { "Would remove" };
            say(&printable(&format!("{verb} {}", path.display())));
        }
        for path in &self.missing {
            say(&format!("Cannot find {path}"));
        }
        for question in &self.questions {
            say(question);
        }
    }

    fn apply(&self, folder: &Path) -> Result<()> {
        for (path, text) in &self.writes {
            contents::write(&folder.join(path), text)?;
        }
        for path in self.removals.iter().map(|path| folder.join(path)) {
            let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            removed.with_context(|| format!("{} cannot be removed", path.display()))?;
        }
        Ok(())
    }
}

/// What the base has and the release does not. A folder counts as one, since half a crate would not build.
fn dropped<'a>(base: &'a Files, new: &Files) -> BTreeSet<&'a Path> {
    let is_dropped = |path: &&Path| !new.keys().any(|kept| Path::new(kept).starts_with(path));
    base.keys().filter_map(|path| Path::new(path).ancestors().take_while(is_dropped).last()).collect()
}

/// The first file at or under `path` that is not as Foldbook gave it.
fn teams_file(folder: &Path, path: &Path, base: &Files) -> io::Result<Option<PathBuf>> {
    let on_disk = folder.join(path);
    if !on_disk.symlink_metadata()?.is_dir() {
        let given = base.iter().find(|(name, _)| Path::new(name) == path);
        let is_untouched =
            given.is_some_and(|(_, text)| fs::read_to_string(&on_disk).is_ok_and(|mine| plain(&mine) == *text));
        return Ok((!is_untouched).then(|| path.into()));
    }
    for entry in fs::read_dir(on_disk)? {
        if let Some(file) = teams_file(folder, &path.join(entry?.file_name()), base)? {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// The name that `foldbook new` was given. The folder may have another by now.
fn project_name(folder: &Path) -> Result<String> {
    let manifest = plain(&read(&folder.join("Cargo.toml"))?.unwrap_or_default());
    let manifest = parse_toml(&manifest).context("Cargo.toml does not parse")?;
    let keys = ["workspace", "dependencies", "domain", "package"];
    let package = keys.into_iter().try_fold(manifest.as_item(), |item, key| item.get(key));
    let name = package.and_then(|package| package.as_str()?.strip_suffix("-domain"));
    name.map(str::to_owned).with_context(|| {
        let sign = "a Cargo.toml whose dependency `domain` is the package NAME-domain";
        format!("{} is not a project from `foldbook new`, which has {sign}", folder.display())
    })
}

/// None if there is no such file.
fn read(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).with_context(|| format!("{} cannot be read", path.display())),
    }
}

/// Without what an editor or Git on Windows adds.
fn plain(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}
