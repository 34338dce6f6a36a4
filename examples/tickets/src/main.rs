fn main() -> std::process::ExitCode {
    foldbook_cli::run(tickets::app().built_from(env!("FOLDBOOK_SOURCES")))
}
