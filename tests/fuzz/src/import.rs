//! Imports lines as if an export had written them. Without a footer that holds, no changed line would get past the reader.

use crate::{deadline, empty_store};
use foldbook::{
    audit::{Health, Verifier},
    copy::Copier,
    lambda::handlers,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::io::{self, Cursor};

/// What is taken must not make maintenance panic, and what is refused must leave nothing behind.
pub async fn into_an_empty_store(lines: &str) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let store = empty_store(folder.path(), Some("org")).await;
    let Err(refusal) = Copier::of(&store)
        .with_pending_work(foldbook::copy::PendingWork::Resume)
        .allowing_missing_keys(true)
        .import(Cursor::new(with_footer(lines)))
        .await
    else {
        handlers::tick(&store, deadline()).await.ok();
        return true;
    };
    assert!(!Health::of(&store).status(0).await.unwrap().importing, "refused only while it wrote: {refusal}");
    assert_eq!(Verifier::of(&store).verify(None, io::sink()).await.unwrap().commits, 0, "{refusal}");
    false
}

/// The checksum is right for lines that are spelled as an export spells them.
fn with_footer(lines: &str) -> String {
    let (mut commits, mut hasher) = (0, Sha256::new());
    for line in lines.lines() {
        let json: Value = line.parse().unwrap_or_default();
        let hash = json["commit"]["hash"].as_str().and_then(|hash| hex::decode(hash).ok());
        commits += usize::from(hash.is_some());
        hasher.update(hash.as_deref().unwrap_or(line.as_bytes()));
    }
    let records = lines.lines().count().saturating_sub(commits + 1);
    let footer = json!({"end": {"records": records, "commits": commits, "sha256": hex::encode(hasher.finalize())}});
    format!("{lines}\n{footer}")
}
