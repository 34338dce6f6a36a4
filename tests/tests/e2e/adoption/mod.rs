//! Bringing history in, rewriting it, and comparing builds on it.

mod adopt;
mod compare;
mod files;
mod pipes;
mod postgres_exports;
mod recipes;
mod rewrite;
mod spellings;

use foldbook::{
    Store,
    copy::{Adopted, Adoption, Copier, Entry},
};
use foldbook_core::{Version, erased::RawEvent};
use futures::{StreamExt, stream};
use serde_json::Value;

pub fn event(stream: &str, kind: &str, data: Value, day: &str) -> RawEvent {
    let (time, data) = (format!("{day}T12:00:00Z").parse().unwrap(), data.to_string());
    RawEvent {
        stream: stream.into(),
        version: None,
        time,
        actor: "clerk".into(),
        kind: kind.into(),
        schema: None,
        data,
    }
}

fn at_version(version: u64, event: RawEvent) -> RawEvent {
    RawEvent { version: Some(Version::new(version)), ..event }
}

async fn adopt_with(store: &Store, events: &[RawEvent], terms: Adoption<'_>) -> Adopted {
    let entry = |(line, event): (u64, &RawEvent)| Ok(Entry { place: format!("line {line}"), event: Ok(event.clone()) });
    Copier::of(store).adopt(|| stream::iter((1..).zip(events)).map(entry).boxed_local(), terms).await.unwrap()
}

pub async fn adopt(store: &Store, events: &[RawEvent]) -> Adopted {
    adopt_with(store, events, Adoption::default()).await
}
