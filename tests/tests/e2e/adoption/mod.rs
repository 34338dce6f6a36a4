//! Bringing history in, rewriting it, and comparing builds on it.

mod adopt;
mod beside_live_work;
mod compare;
mod files;
mod pipes;
mod postgres_exports;
mod recipes;
mod rewrite;
mod sense;
mod spellings;

use foldbook::{
    Store,
    copy::{Adopted, Adoption, Copier, Entry},
};
use foldbook_core::{Version, erased::RawEvent};
use foldbook_tests::Api;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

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

pub fn opened(id: &str, email: &str) -> RawEvent {
    let mut data = json!({"owner": "jwt:ada", "currency": "USD", "overdraft_limit": 0});
    if !email.is_empty() {
        data["holder"] = json!({"name": "Ada", "email": email});
    }
    event(&format!("account-{id}"), "AccountOpened", data, "1994-01-01")
}

fn deposited(id: &str, amount: i64, day: &str) -> RawEvent {
    event(&format!("account-{id}"), "Deposited", json!({"amount": amount}), day)
}

async fn open_with(api: &Api, id: &str, email: &str) -> u16 {
    let body = json!({"currency": "USD", "holder": {"name": "Eve", "email": email}});
    api.post(&format!("/accounts/{id}/open"), body).await.status
}

fn at_version(version: u64, event: RawEvent) -> RawEvent {
    RawEvent { version: Some(Version::new(version)), ..event }
}

pub async fn adopt_with(store: &Store, events: &[RawEvent], terms: Adoption<'_>) -> Adopted {
    let entry = |(line, event): (u64, &RawEvent)| Ok(Entry { place: format!("line {line}"), event: Ok(event.clone()) });
    Copier::of(store).adopt(|| stream::iter((1..).zip(events)).map(entry).boxed_local(), terms).await.unwrap()
}

pub async fn adopt(store: &Store, events: &[RawEvent]) -> Adopted {
    adopt_with(store, events, Adoption::default()).await
}

/// For an aggregate that has no rule.
fn unchecked() -> Adoption<'static> {
    Adoption { unchecked: true, ..Adoption::default() }
}
