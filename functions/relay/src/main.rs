#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), foldbook::lambda::Error> {
    foldbook::lambda::relay(ledger::app().built_from(env!("FOLDBOOK_SOURCES"))).await
}
