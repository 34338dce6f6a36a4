//! A YAML or JSON file as a tree of its lines, by their indentation.
//!
//! A parser would lose comments and spelling, and an upgrade must give the team's own lines back as they were.

use anyhow::{Result, ensure};
use std::{collections::BTreeMap, iter::Peekable, vec::IntoIter};

/// Far above any template. It bounds the recursion.
pub(super) const MAX_DEPTH: usize = 100;
/// A list item that starts with one of these is known by that line, however the rest of it changes.
const NAMING_FIELDS: [&str; 4] = ["- PolicyName:", "- Sid:", "- Id:", "- IndexName:"];

/// A line, with the comments above it and the lines under it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Entry {
    /// What tells it from its siblings in every version of the file.
    pub key: String,
    pub above: Vec<String>,
    /// Several lines for a block of text. Empty for the comments that end a file.
    pub line: String,
    pub under: Vec<Entry>,
}

pub(super) fn read(text: &str) -> Result<Vec<Entry>> {
    entries(&mut flat(text).into_iter().peekable(), None, 0)
}

pub(super) fn write(entries: &[Entry]) -> String {
    let lines = |entry: &Entry| {
        let own = entry.above.iter().chain(Some(&entry.line).filter(|line| !line.is_empty()));
        own.map(|line| format!("{line}\n")).collect::<String>() + &write(&entry.under)
    };
    entries.iter().map(lines).collect()
}

impl Entry {
    pub fn is_item(&self) -> bool {
        self.line.trim_start().starts_with("- ")
    }

    /// Greater for a line that lies under another. A key may hold a list at its own indentation.
    pub fn level(&self) -> usize {
        if self.line.is_empty() { 0 } else { 1 + 2 * indentation(&self.line) + usize::from(self.is_item()) }
    }

    /// Its lines, less comments and layout.
    pub fn meaning(&self) -> String {
        let under: String = self.under.iter().map(Self::meaning).collect();
        format!("{}\n{under}", self.line.trim())
    }

    fn name(&self) -> String {
        let line = self.line.trim();
        match line.split_once(": ") {
            _ if NAMING_FIELDS.iter().any(|field| line.starts_with(field)) => line.into(),
            _ if self.is_item() => self.meaning(),
            Some((key, _)) => key.into(),
            None => line.trim_end_matches(':').into(),
        }
    }
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The entries in their order, with nothing under them yet.
fn flat(text: &str) -> Vec<Entry> {
    let mut lines = text.lines().peekable();
    let mut entries = Vec::new();
    let mut above = Vec::new();
    while let Some(line) = lines.next() {
        if line.trim().is_empty() || line.trim_start().starts_with('#') {
            above.push(line.to_owned());
            continue;
        }
        entries.push(Entry { above: std::mem::take(&mut above), line: line.into(), ..Entry::default() });
        let starts_a_text = [" |", " |-", " >", " >-"].iter().any(|mark| line.trim_end().ends_with(mark));
        let is_inside =
            |next: &&str| starts_a_text && (next.trim().is_empty() || indentation(next) > indentation(line));
        while let (Some(next), Some(entry)) = (lines.next_if(is_inside), entries.last_mut()) {
            // Blank lines belong to the text only if more of it follows.
            above.push(next.to_owned());
            if !next.trim().is_empty() {
                entry.line.extend(above.drain(..).map(|line| format!("\n{line}")));
            }
        }
    }
    entries.push(Entry { above, ..Entry::default() });
    entries
}

fn entries(flat: &mut Peekable<IntoIter<Entry>>, parent: Option<usize>, depth: usize) -> Result<Vec<Entry>> {
    ensure!(depth <= MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
    let mut found = Vec::new();
    let mut seen = BTreeMap::<String, usize>::new();
    while let Some(mut entry) = flat.next_if(|entry| parent.is_none_or(|parent| entry.level() > parent)) {
        entry.under = entries(flat, Some(entry.level()), depth + 1)?;
        let name = entry.name();
        let count = seen.entry(name.clone()).or_default();
        *count += 1;
        entry.key = if *count == 1 { name } else { format!("{name} ({count})") };
        found.push(entry);
    }
    Ok(found)
}
