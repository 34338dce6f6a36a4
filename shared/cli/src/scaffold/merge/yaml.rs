//! Merging YAML, and JSON that has one key a line, by its [outline].

use super::{
    outline::{self, Entry, MAX_DEPTH},
    versions::{Clash, Merged, Versions},
};
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use yaml_rust2::{Event, YamlLoader, parser::Parser};

pub(super) fn merge(texts: Versions<&str>) -> Result<Merged> {
    let Versions { base, mine, new } = texts.try_map(outline::read)?;
    let mut merger = Merger::default();
    let entries = merger.siblings(Versions { base: &base, mine: &mine, new: &new });
    Ok(Merged { text: outline::write(&entries), clashes: merger.clashes })
}

/// Fails unless the text is YAML in which no mapping has a key twice.
pub(super) fn check(text: &str) -> Result<()> {
    // The loader finds repeated keys, but it recurses without a limit. So the depth is measured first.
    let mut parser = Parser::new_from_str(text);
    let mut depth = 0;
    loop {
        match parser.next_token()?.0 {
            Event::SequenceStart(..) | Event::MappingStart(..) => depth += 1,
            Event::SequenceEnd | Event::MappingEnd => depth -= 1,
            Event::StreamEnd => break,
            _ => {}
        }
        ensure!(depth <= MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
    }
    YamlLoader::load_from_str(text)?;
    Ok(())
}

#[derive(Default)]
struct Merger {
    /// The keys above what is being merged.
    path: Vec<String>,
    clashes: Vec<Clash>,
}

impl Merger {
    fn siblings(&mut self, lists: Versions<&[Entry]>) -> Vec<Entry> {
        if let Some(agreed) = lists.agreed() {
            return agreed.to_vec();
        }
        let by_key = lists.map(|list| list.iter().map(|entry| (entry.key.as_str(), entry)).collect::<BTreeMap<_, _>>());
        // An item is known by its text, so a changed one looks like a new one. Taking both would double it.
        let is_gone = |entry: &Entry| !by_key.mine.contains_key(&*entry.key) && !by_key.new.contains_key(&*entry.key);
        let levels = lists.map(|list| list.first().filter(|entry| !entry.line.is_empty()).map(Entry::level));
        let is_indented_apart = levels.mine.zip(levels.new).is_some_and(|(mine, new)| mine != new);
        if is_indented_apart || lists.base.iter().any(|entry| entry.is_item() && is_gone(entry)) {
            self.clash(lists.new);
            return lists.mine.to_vec();
        }
        let mut merged = Vec::new();
        for key in order(lists) {
            let find = |entries: &BTreeMap<&str, &'_ Entry>| entries.get(key).map(|entry| (*entry).clone());
            self.path.push(key.lines().next().unwrap_or_default().into());
            merged.extend(self.entry(Versions {
                base: find(&by_key.base),
                mine: find(&by_key.mine),
                new: find(&by_key.new),
            }));
            self.path.pop();
        }
        merged
    }

    fn entry(&mut self, Versions { base, mine, new }: Versions<Option<Entry>>) -> Option<Entry> {
        let (Some(mine), Some(new)) = (&mine, &new) else {
            // One side lacks it. A change of its comments alone is no reason to keep it.
            let meanings =
                Versions { base: &base, mine: &mine, new: &new }.map(|entry| entry.as_ref().map(Entry::meaning));
            return match meanings.agreed() {
                Some(meaning) => meaning.and(mine.or(new)),
                None => {
                    self.clash(new.as_slice());
                    mine
                }
            };
        };
        let base = base.unwrap_or_default();
        let all = Versions { base: &base, mine, new };
        // What lies under a line means something else once that line has changed, as from a list to `!If`.
        // And the items under a function are its arguments, which only their places tell apart.
        let takes_both = mine.line == new.line && !new.line.contains(" !") && !new.line.contains("Fn::");
        let line = match all.map(|entry| &entry.line).agreed() {
            Some(line) if takes_both || all.map(|entry| &entry.under).agreed().is_some() => line.clone(),
            _ => {
                self.clash(std::slice::from_ref(new));
                return Some(mine.clone());
            }
        };
        let under = self.siblings(all.map(|entry| entry.under.as_slice()));
        Some(Entry { key: mine.key.clone(), above: comments(all.map(|entry| &entry.above)), line, under })
    }

    fn clash(&mut self, new: &[Entry]) {
        self.clashes.push(Clash { place: self.path.join(" > "), new: outline::write(new) });
    }
}

/// The team's keys in their order, and each further key of the release after the one that it follows there.
fn order(lists: Versions<&[Entry]>) -> Vec<&str> {
    let mut keys: Vec<&str> = lists.mine.iter().map(|entry| entry.key.as_str()).collect();
    let mut next = 0;
    for Entry { key, .. } in lists.new {
        match keys.iter().position(|known| known == key) {
            Some(place) => next = place,
            None => keys.insert(next, key),
        }
        next += 1;
    }
    keys
}

/// Comments cannot clash: the release's come first, and then those that the team has added.
fn comments(all: Versions<&Vec<String>>) -> Vec<String> {
    let added = all.mine.iter().filter(|line| !all.base.contains(line) && !all.new.contains(line));
    all.agreed().cloned().unwrap_or_else(|| all.new.iter().chain(added).cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn merged(base: &str, mine: &str, new: &str) -> Result<String, Vec<String>> {
        let Merged { text, clashes } = merge(Versions { base, mine, new }).unwrap();
        if clashes.is_empty() { Ok(text) } else { Err(clashes.into_iter().map(|clash| clash.place).collect()) }
    }

    #[test]
    fn the_template_reads_and_writes_back_unchanged() {
        let template = include_str!("../files/template.yaml");
        check(template).unwrap();
        assert_eq!(outline::write(&outline::read(template).unwrap()), template);
    }

    #[test]
    fn additions_at_one_place_both_stay() {
        let yaml = merged("A:\n  B: 1\n", "A:\n  B: 1\n  # Why.\n  Mine: 2\n", "A:\n  B: 3\n  New: 4\n");
        assert_eq!(yaml.unwrap(), "A:\n  B: 3\n  New: 4\n  # Why.\n  Mine: 2\n");
        let list = merged("A:\n  - x\n", "A:\n  - x\n  - mine\n", "A:\n  - new\n  - x\n");
        assert_eq!(list.unwrap(), "A:\n  - new\n  - x\n  - mine\n");
    }

    #[test]
    fn what_one_side_removed_stays_away_unless_the_other_changed_it() {
        assert_eq!(merged("A: 1\nB: 1\nC: 1\n", "B: 1\nC: 1\n", "A: 1\nB: 1\n").unwrap(), "B: 1\n");
        assert_eq!(merged("A: 1\nB: 1\n", "B: 1\n", "A: 2\nB: 1\n").unwrap_err(), ["A"]);
        assert_eq!(merged("A: 1\nB: 1\n", "A: 2\nB: 1\n", "B: 1\n").unwrap_err(), ["A"]);
    }

    #[test]
    fn two_changes_of_one_value_item_or_text_clash() {
        assert_eq!(merged("A:\n  B: 1\n", "A:\n  B: 2\n", "A:\n  B: 3\n").unwrap_err(), ["A > B"]);
        assert_eq!(merged("", "A: 2\n", "A: 3\n").unwrap_err(), ["A"]);
        assert_eq!(merged("A:\n- x: 1\n  y: 1\n", "A:\n- x: 1\n  y: 2\n", "A:\n- x: 1\n  y: 3\n").unwrap_err(), ["A"]);
        assert_eq!(merged("A: |\n  x\n", "A: |\n  x\n  # y\n", "A: |\n  z\n  x\n").unwrap_err(), ["A"]);
    }

    #[test]
    fn the_arguments_of_a_function_are_never_mixed() {
        let branches = |yes, no| format!("A: !If\n  - C\n  - {yes}\n  - {no}\n");
        assert_eq!(merged(&branches(1, 2), &branches(3, 2), &branches(1, 4)).unwrap_err(), ["A"]);
    }

    #[test]
    fn lines_that_are_indented_apart_are_never_mixed() {
        assert_eq!(merged("A:\n  B: 1\n", "A:\n    B: 1\n", "A:\n  B: 1\n  C: 1\n").unwrap_err(), ["A"]);
    }
}
