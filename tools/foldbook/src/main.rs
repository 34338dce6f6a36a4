//! The `foldbook` command, with the bank ledger as its domain.

fn main() -> std::process::ExitCode {
    foldbook_cli::run(ledger::app().built_from(env!("FOLDBOOK_SOURCES")))
}
