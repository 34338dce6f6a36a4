//! The subcommands, and the way from arguments to an exit code.

use crate::{
    causes, dev,
    help::{self, Examples},
    serve_emulator, terminal,
};
use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use foldbook_core::App;
use std::process::ExitCode;

const WRONG_USAGE: u8 = 2;

/// Event sourcing on AWS Lambda and DynamoDB. With no command, runs `dev`.
#[derive(Debug, Parser)]
#[command(name = "foldbook", version, args_conflicts_with_subcommands = true)]
#[command(after_help = "Examples:
  foldbook                                the local stack, on 127.0.0.1:3000
  foldbook new shop                       a project of your own
  foldbook events --stream account-42     a stream's history, from the local stack
  foldbook status --stack bank            lag and backlogs of a deployed stack

`foldbook COMMAND --help` has more.")]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    dev: dev::Options,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the API, relay, inbox and maintenance on this machine, with no AWS account
    #[command(after_help = "Examples:
  foldbook dev --port 8080 --data-dir scratch
  foldbook dev --cors http://localhost:5173
  foldbook dev --dynamodb-endpoint http://127.0.0.1:8000")]
    Dev(dev::Options),
    /// Make a project with a small domain of its own
    New(crate::scaffold::new::Options),
    /// Bring a project's template and functions to this release, and keep its own changes
    Upgrade(crate::scaffold::upgrade::Options),
    /// Check a stack's setup, and send a probe through each of its functions
    Doctor(crate::doctor::Options),
    /// Show lag, parked work, and the inbox and outbox backlogs
    Status(crate::operate::status::Options),
    /// List, retry or skip the work of consumers that have failed
    Parked(crate::operate::parked::Options),
    /// List, cancel or fire timers, schedules and branches that wait
    Timers(crate::operate::timers::Options),
    /// List or dismiss steps that were refused, and that no saga answered
    Refused(crate::operate::refused::Options),
    /// List, show, retry or dismiss incoming messages
    Inbox(crate::operate::inbox::Options),
    /// List, retry or dismiss erasure notices and resends that wait
    Tasks(crate::operate::tasks::Options),
    /// List integration events, or send them again
    Outbox(crate::operate::outbox::Options),
    /// Catch up every stream that is behind, or check that none is
    Reconcile(crate::operate::reconcile::Options),
    /// Take a deployed stack back to an earlier time, or onto copied tables
    Restore(crate::operate::restore::Options),
    /// List events by stream, time, type or actor, or write them as files for SQL
    Events(crate::operate::events::Options),
    /// Show what led to a stream's events and what followed from them, across streams
    Story(crate::operate::story::Options),
    /// Check hash chains, snapshots, rows and unique values, and heads against an earlier digest
    Verify(crate::operate::verify::Options),
    /// Build a view again beside the one being served, and switch to it
    Rebuild(crate::operate::rebuild::Options),
    /// Erase a subject's personal data permanently
    Forget(crate::operate::forget::Options),
    /// List the tenants, or pause or resume one
    Tenants(crate::operate::tenants::Options),
    /// Close a tenant permanently, and delete all that it has
    RemoveTenant(crate::operate::remove_tenant::Options),
    /// Move old commits from the events table to the bucket
    Archive(crate::operate::archive::Options),
    /// Write a quiet store out as JSON Lines
    Export(crate::operate::export::Options),
    /// Read an export into a store, without repeating its side effects
    Import(crate::operate::import::Options),
    /// Bring history in from a file or a dynamo-es table, with its times and with no side effect
    Adopt(crate::operate::adopt::Options),
    /// Copy another store into an empty one, through a transformation
    Rewrite(crate::operate::rewrite::Options),
    /// Say what a deploy of this build would do to a store, or how it changes an export's states and rows
    Compare(crate::operate::compare::Options),
    /// Serve a web page to read streams, views and backlogs, and to fix what is stuck
    Console(crate::console::Options),
    /// Serve the local stand-ins for AWS over HTTP, for `sam local`
    #[command(hide = true)]
    Emulator(serve_emulator::Options),
}

/// Runs the command line for `app`. Call it from a `main` that is not async.
pub fn run(app: App) -> ExitCode {
    let parsed = help::for_app(Arguments::command(), &Examples::of(&app)).try_get_matches();
    let arguments = match parsed.and_then(|matches| Arguments::from_arg_matches(&matches)) {
        Ok(arguments) => arguments,
        Err(usage) => return show_usage(&usage),
    };
    terminal::show_panics();
    terminal::show_warnings();
    let command = arguments.command.unwrap_or(Command::Dev(arguments.dev));
    let runtime = tokio::runtime::Runtime::new().map_err(anyhow::Error::from);
    match runtime.and_then(|runtime| runtime.block_on(dispatch(command, app))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::remark(&format!("error: {}", terminal::printable(&causes(&*error))));
            ExitCode::FAILURE
        }
    }
}

/// Prints help, the version or a complaint. Left to itself, clap repeats a wrong argument raw.
fn show_usage(usage: &clap::Error) -> ExitCode {
    let text = usage.render().to_string();
    if usage.use_stderr() {
        terminal::remark(text.trim_end());
        return ExitCode::from(WRONG_USAGE);
    }
    terminal::say(text.trim_end());
    ExitCode::SUCCESS
}

async fn dispatch(command: Command, app: App) -> Result<()> {
    match command {
        Command::Dev(options) => dev::run(app, options).await,
        Command::Doctor(options) => crate::doctor::run(app, options).await,
        Command::Status(options) => crate::operate::status::run(app, options).await,
        Command::Parked(options) => crate::operate::parked::run(app, options).await,
        Command::Timers(options) => crate::operate::timers::run(app, options).await,
        Command::Refused(options) => crate::operate::refused::run(app, options).await,
        Command::Inbox(options) => crate::operate::inbox::run(app, options).await,
        Command::Tasks(options) => crate::operate::tasks::run(app, options).await,
        Command::Outbox(options) => crate::operate::outbox::run(app, options).await,
        Command::Reconcile(options) => crate::operate::reconcile::run(app, options).await,
        Command::Restore(options) => crate::operate::restore::run(app, options).await,
        Command::Events(options) => crate::operate::events::run(app, options).await,
        Command::Story(options) => crate::operate::story::run(app, options).await,
        Command::Verify(options) => crate::operate::verify::run(app, options).await,
        Command::Rebuild(options) => crate::operate::rebuild::run(app, options).await,
        Command::Forget(options) => crate::operate::forget::run(app, options).await,
        Command::Tenants(options) => crate::operate::tenants::run(app, options).await,
        Command::RemoveTenant(options) => crate::operate::remove_tenant::run(app, options).await,
        Command::Archive(options) => crate::operate::archive::run(app, options).await,
        Command::Export(options) => crate::operate::export::run(app, options).await,
        Command::Import(options) => crate::operate::import::run(app, options).await,
        Command::Adopt(options) => crate::operate::adopt::run(app, options).await,
        Command::Rewrite(options) => crate::operate::rewrite::run(app, options).await,
        Command::Compare(options) => crate::operate::compare::run(app, options).await,
        Command::Console(options) => crate::console::run(app, options).await,
        Command::New(options) => crate::scaffold::new::run(options),
        Command::Upgrade(options) => crate::scaffold::upgrade::run(options),
        Command::Emulator(options) => serve_emulator::run(options).await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_lists_each_command_once() {
        let command = Arguments::command();
        let mut names =
            Vec::from_iter(command.get_subcommands().filter(|own| !own.is_hide_set()).map(|own| own.get_name()));
        let mut listed = Vec::from_iter(help::GROUPS.iter().flat_map(|(_, names)| names.iter().copied()));
        names.sort();
        listed.sort();
        assert_eq!(names, listed);
    }
}
