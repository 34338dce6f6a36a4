//! `--help`: the commands under headings, and examples in the words of the program that shows them.

use clap::{Command, builder::StyledStr};
use foldbook_core::{App, erased::Domain};
use std::path::PathBuf;

pub(crate) const GROUPS: [(&str, &[&str]); 6] = [
    ("Develop", &["dev", "new", "upgrade", "compare"]),
    ("Look at a store", &["console", "status", "events", "story", "verify", "doctor"]),
    ("Fix what is stuck", &["parked", "timers", "refused", "inbox", "outbox", "tasks", "reconcile", "rebuild"]),
    ("Tenants and personal data", &["tenants", "remove-tenant", "forget"]),
    ("Keep and restore", &["export", "restore", "archive"]),
    ("Bring data in", &["import", "adopt", "rewrite"]),
];

/// The name that this program was started by.
pub(crate) fn program() -> String {
    let path = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    path.file_name().map_or("foldbook".into(), |name| name.display().to_string())
}

/// Help texts are written for `foldbook` and the ledger. These are an app's own words for theirs.
pub(crate) struct Examples(Vec<(&'static str, String)>);

impl Examples {
    pub fn of(app: &App) -> Self {
        let Domain { name, aggregates, views, sagas, .. } = app.registered();
        let mut words = vec![("foldbook", program())];
        words.extend(["bank", "ledger"].map(|stack| (stack, name.to_string())));
        words.extend(aggregates.first().map(|aggregate| ("account-42", format!("{}-42", aggregate.name))));
        words.extend(views.first().map(|view| ("account-summary", view.name.into())));
        let event_type = aggregates.first().and_then(|aggregate| aggregate.codec.current.keys().last());
        words.extend(event_type.map(|kind| ("Withdrew", kind.clone())));
        words.extend(sagas.first().map(|saga| ("transfer-credit", saga.stored_name.into())));
        Self(words)
    }

    /// It replaces whole words only, so `.foldbook` stays, and nothing is replaced twice.
    fn translate(&self, text: &StyledStr) -> String {
        let text = text.to_string();
        let mut rest = text.as_str();
        let mut done = String::new();
        while let Some(next) = rest.chars().next() {
            let starts_a_word = !done.ends_with(|last: char| last.is_alphanumeric() || last == '.');
            let ends_a_word = |after: &str| !after.starts_with(char::is_alphanumeric);
            let mut known = self.0.iter().filter_map(|(ours, theirs)| Some((theirs, rest.strip_prefix(ours)?)));
            match known.find(|(_, after)| starts_a_word && ends_a_word(after)) {
                Some((theirs, after)) => {
                    done.push_str(theirs);
                    rest = after;
                }
                None => {
                    done.push(next);
                    rest = &rest[next.len_utf8()..];
                }
            }
        }
        realigned(&done)
    }

    fn apply(&self, mut command: Command) -> Command {
        if let Some(examples) = command.get_after_help().map(|text| self.translate(text)) {
            command = command.after_help(examples);
        }
        let translated = |arg: clap::Arg| match arg.get_help().map(|text| self.translate(text)) {
            Some(help) => arg.help(help),
            None => arg,
        };
        command.mut_args(translated).mut_subcommands(|inner| self.apply(inner))
    }
}

/// Puts the remarks beside examples back into one column.
fn realigned(text: &str) -> String {
    fn split(line: &str) -> Option<(&str, &str)> {
        line.strip_prefix("  ")?.split_once("  ")
    }
    let width = text.lines().filter_map(split).map(|(example, _)| example.chars().count()).max().unwrap_or(0);
    let aligned = |line: &str| match split(line) {
        Some((example, remark)) => format!("  {example:width$}   {}", remark.trim_start()),
        None => line.into(),
    };
    Vec::from_iter(text.lines().map(aligned)).join("\n")
}

/// clap has one heading for all commands, so they are listed here.
pub(crate) fn for_app(command: Command, examples: &Examples) -> Command {
    let mut listing = String::new();
    for (heading, names) in GROUPS {
        listing += &format!("{heading}:\n");
        for own in names.iter().filter_map(|name| command.find_subcommand(name)) {
            listing += &format!("  {:15}{}\n", own.get_name(), own.get_about().cloned().unwrap_or_default());
        }
        listing += "\n";
    }
    let template = format!(
        "{{about}}\n\nUsage: {} [COMMAND] [OPTIONS]\n\n{listing}Options, which are those of dev:\n{{options}}{{after-help}}",
        program()
    );
    examples.apply(command).help_template(template)
}
