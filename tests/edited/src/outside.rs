//! What a test controls and watches from outside the process.

use std::{env, fs::OpenOptions, io, io::Write};

/// Panics for the wallets that the variable `JAMMED` names, so that work for them is parked.
pub fn fail_if_jammed(id: &str) {
    assert!(!env::var("JAMMED").unwrap_or_default().split(',').any(|jammed| jammed == id), "{id} is jammed");
}

/// Adds a line to the file that the variable `CALLS` names, if it names one.
pub fn call(what: &str, key: &str) -> io::Result<()> {
    let Ok(file) = env::var("CALLS") else { return Ok(()) };
    OpenOptions::new().create(true).append(true).open(file)?.write_all(format!("{what} {key}\n").as_bytes())
}
