//! The one way out to a person's terminal, where users' text must stay text.
//!
//! Whatever is written here is escaped, whether or not its caller thought of that. `clippy.toml`
//! bars the other ways out.

#![expect(clippy::disallowed_methods, reason = "this is the module that escapes")]

use anyhow::anyhow;
use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io::{self, Write},
};
use tracing::Level;
use tracing_subscriber::{
    field::MakeExt,
    fmt::format::{Writer, debug_fn},
};

/// Whether a terminal would act on `c` rather than show it.
fn is_obeyed(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` as part of one line: control characters are escaped, line breaks among them.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if is_obeyed(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// The same JSON value on one line, with nothing left in it that a terminal would obey.
pub(crate) fn inert(json: &str) -> String {
    // JSON allows these only between values.
    escaped(&json.replace(['\t', '\n', '\r'], " "))
}

/// One line of JSON for a terminal.
pub(crate) fn json(value: &impl serde::Serialize) -> anyhow::Result<String> {
    Ok(inert(&serde_json::to_string(value)?))
}

/// Escapes all that a terminal would obey but line breaks. It does so as JSON does, so JSON keeps its value.
fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c != '\n' && is_obeyed(c) {
            true => safe.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => safe.push(c),
        }
    }
    safe
}

/// Prints to standard output. Unlike `println!`, it does not panic when the reader has gone.
pub(crate) fn say(text: &str) {
    let _ = try_say(text);
}

/// Like [`say`], for a command that should stop when the reader has gone.
pub(crate) fn try_say(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escaped(text))
}

/// Prints to standard error.
pub(crate) fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{}", escaped(&foldbook::blanked(text)));
}

/// Puts a question on standard error, and reads a line.
pub(crate) fn ask(question: &str) -> io::Result<String> {
    write!(io::stderr(), "{} ", escaped(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer)
}

/// Fails unless the answer is `word`. With nobody to answer, it fails too.
pub(crate) fn confirm(warning: &str, word: &str) -> anyhow::Result<()> {
    if ask(&format!("{warning} Type {word} to go on:"))?.trim() == word {
        return Ok(());
    }
    Err(anyhow!("the answer was not {word}, so nothing was done; --yes does not ask"))
}

/// Sends panics this way too. An app's code can panic with an event's text in the message.
pub(crate) fn show_panics() {
    std::panic::set_hook(Box::new(|panic| {
        remark(&panic.to_string());
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            remark(&backtrace.to_string());
        }
    }));
}

/// Sends warnings and errors to standard error, one a line.
pub(crate) fn show_warnings() {
    let field = |line: &mut Writer<'_>, field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
        let text = printable(&foldbook::blanked(&format!("{value:?}")));
        if field.name() == "message" { line.write_str(&text) } else { write!(line, "{field}={text}") }
    };
    let log = tracing_subscriber::fmt().with_max_level(Level::WARN).with_target(false).with_writer(io::stderr);
    // An app may have installed a subscriber of its own.
    let _ = log.fmt_fields(debug_fn(field).delimited(" ")).try_init();
}

#[cfg(test)]
mod tests {
    use super::{escaped, printable};

    #[test]
    fn escaping_keeps_lines_and_the_value_of_json() {
        assert_eq!(escaped("a\u{1b}[2J\r\nb"), "a\\u001b[2J\\u000d\nb");
        let value = serde_json::json!({"by": "\\\u{9b}\u{202e}\n"});
        let shown = escaped(&value.to_string());
        assert!(shown.is_ascii(), "{shown}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&shown).unwrap(), value);
    }

    #[test]
    fn controls_are_escaped_and_scripts_are_kept() {
        assert_eq!(printable("a\u{1b}[2J\n\u{202e}b"), r"a\u{1b}[2J\n\u{202e}b");
        assert_eq!(printable("น้ำ می\u{200c}روم"), "น้ำ می\u{200c}روم");
    }
}
