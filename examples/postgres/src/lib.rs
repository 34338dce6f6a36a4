//! Keeps the ledger's deposits and withdrawals in PostgreSQL, for queries that DynamoDB cannot serve.
//!
//! Each page of the feed is written in one transaction with the position after it. So every event
//! counts once, wherever the process dies and however many copies of it run.
//!
//! Follow each of the stack's `FeedPartitions`. Another count is another feed: make both tables again then.

use foldbook::{Event, Store};
use foldbook_core::Caller;
use serde::Deserialize;
use std::time::Duration;
use tokio_postgres::{Client, Transaction};

/// A failure of the store or of PostgreSQL. Connect again, and go on.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// Run this once, with your other migrations.
pub const SCHEMA: &str = "
    CREATE TABLE feed_positions (partition integer PRIMARY KEY, position bigint NOT NULL);
    INSERT INTO feed_positions SELECT generate_series(0, 63), 0;
    CREATE TABLE movements (account text NOT NULL, time timestamptz NOT NULL, amount bigint NOT NULL, reference text);
";

/// Follows one partition of the feed until something fails.
pub async fn follow(store: &Store, partition: u8, database: &mut Client) -> Result<(), Error> {
    loop {
        if copy_page(store, partition, database, 1000).await? == 0 {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// Copies up to `limit` events, and says by how many positions that has moved on.
pub async fn copy_page(store: &Store, partition: u8, database: &mut Client, limit: usize) -> Result<u64, Error> {
    let transaction = database.transaction().await?;
    // The lock makes a second copy of this process wait, and then go on from where the first has come.
    let select = "SELECT position FROM feed_positions WHERE partition = $1 FOR UPDATE";
    let row = i32::from(partition);
    let stored: i64 = transaction.query_one(select, &[&row]).await?.get(0);
    let after = u64::try_from(stored)?;
    let page = store.feed(partition.into(), after, limit, &Caller::system("postgres")).await?;
    for event in &page.items {
        apply(&transaction, event).await?;
    }
    let update = "UPDATE feed_positions SET position = $1 WHERE partition = $2";
    transaction.execute(update, &[&i64::try_from(page.position)?, &row]).await?;
    transaction.commit().await?;
    Ok(page.position - after)
}

#[derive(Deserialize)]
struct Movement {
    amount: i64,
    reference: Option<String>,
}

async fn apply(transaction: &Transaction<'_>, event: &Event) -> Result<(), Error> {
    let sign = match (event.stream.aggregate(), event.kind.as_str()) {
        ("account", "Deposited") => 1,
        ("account", "Withdrew" | "DepositReversed") => -1,
        _ => return Ok(()),
    };
    let Movement { amount, reference } = serde_json::from_str(event.data.get())?;
    // PostgreSQL's text cannot hold U+0000, and one such reference would stop the copy permanently.
    let reference = reference.map(|text| text.replace('\0', "\u{fffd}"));
    let insert = "INSERT INTO movements VALUES ($1, $2::text::timestamptz, $3, $4)";
    transaction.execute(insert, &[&event.stream.id(), &event.time.to_string(), &(sign * amount), &reference]).await?;
    Ok(())
}
