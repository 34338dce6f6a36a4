//! Hands any bytes to one of Foldbook's parsers. None may panic, and none may make the API answer a 5xx other than 503.

mod import;

use axum::Router;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use foldbook::{
    Platform, Store,
    copy::{Adoption, Copier, record},
    lambda::handlers,
    operate::InboxAdmin,
};
use foldbook_cli::local::{self, Emulator};
use foldbook_core::App;
use serde_json::{Value, json};
use std::{fs, io, path::Path, time::Duration};
use tempfile::TempDir;
use tokio::{runtime::Runtime, time::Instant};

/// Each has a folder of first inputs in `seeds/`.
pub const PARSERS: [&str; 6] = ["gateway", "envelope", "cursor", "export", "import", "adopt"];

/// Every kind of list, each with a page of one.
const LISTS: [&str; 6] = [
    "/views/show-list?listing=price&group=opera&limit=1",
    "/views/show-list?listing=seats-left&order=desc&from=1&to=9&limit=1",
    "/views/overdrawn-accounts?limit=1",
    "/views/monthly-statement?prefix=1&limit=1",
    "/views/monthly-statement/1/2026-03?limit=1",
    "/accounts/1/events?limit=1",
];

fn app() -> App {
    ledger::app().aggregate::<tickets::show::Show>().projection::<tickets::show_list::ShowRow>()
}

async fn empty_store(folder: &Path, tenant_claim: Option<&str>) -> Store {
    let (config, mut resources) =
        (Emulator::in_memory(folder).unwrap().sdk_config(), local::resources(local::TABLE_PREFIX));
    resources.tenant_claim = tenant_claim.map(Into::into);
    local::create_missing_tables(&config, local::TABLE_PREFIX).await.unwrap();
    Store::new(app(), Platform::new(&config, resources).with_clock(|| "2026-03-10T12:00:00Z".parse().unwrap())).unwrap()
}

/// A small store, in memory.
pub struct Parsers {
    runtime: Runtime,
    store: Store,
    router: Router,
    /// What the cursors of each of [`LISTS`] start with before their place.
    tags: Vec<String>,
    folder: TempDir,
}

impl Default for Parsers {
    fn default() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let store = runtime.block_on(empty_store(folder.path(), None));
        let router = foldbook::http::router(store.clone());
        let mut parsers = Self { runtime, store, router, tags: Vec::new(), folder };
        parsers.fill();
        parsers
    }
}

impl Parsers {
    fn fill(&mut self) {
        for id in 1..=2 {
            self.send("POST", &format!("/accounts/{id}/open"), json!({"currency": "USD", "overdraft_limit": 99}));
            for _ in 0..2 {
                self.send("POST", &format!("/accounts/{id}/withdraw"), json!({"amount": 5}));
            }
            self.send("POST", &format!("/shows/{id}/announce"), json!({"venue": "opera", "price": id, "seats": id}));
        }
        self.runtime.block_on(handlers::tick(&self.store, deadline())).unwrap();
        let tag = |list: &&str| {
            let answer = self.send("GET", list, Value::Null);
            assert_eq!(answer["statusCode"], 200, "{list}: {answer}");
            let page: Value = answer["body"].as_str().unwrap().parse().unwrap();
            let next = page["next"].as_str().unwrap_or_default();
            next.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "-_".contains(c)).to_owned()
        };
        self.tags = LISTS.iter().map(tag).collect();
    }

    /// Panics if the parser does wrong, and otherwise says whether it took the input.
    pub fn feed(&self, parser: &str, input: &[u8]) -> bool {
        match parser {
            "gateway" => serde_json::from_slice(input).is_ok_and(|payload| self.invoke(payload)["statusCode"] == 200),
            "envelope" => {
                str::from_utf8(input).is_ok_and(|body| InboxAdmin::of(&self.store).check_message(body).is_ok())
            }
            "cursor" => self.cursor(input),
            "export" => record(self.store.domain(), input, &mut io::sink()).is_ok(),
            "import" => {
                str::from_utf8(input).is_ok_and(|lines| self.runtime.block_on(import::into_an_empty_store(lines)))
            }
            "adopt" => self.adopt(input),
            other => panic!("there is no parser {other}; there are {PARSERS:?}"),
        }
    }

    fn invoke(&self, payload: Value) -> Value {
        let answer = self.runtime.block_on(handlers::gateway(&self.store, &self.router, payload, true, deadline()));
        // A 503 is the due answer to a `min_version` that no view has reached.
        assert!(answer["statusCode"].as_u64().is_some_and(|status| status < 500 || status == 503), "{answer}");
        answer
    }

    fn send(&self, method: &str, target: &str, body: Value) -> Value {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (context, body) = (json!({"http": {"method": method}}), body.to_string());
        self.invoke(json!({"version": "2.0", "rawPath": path, "rawQueryString": query, "requestContext": context, "body": body}))
    }

    /// The first byte picks a list, and whether the rest is the cursor as it stands or the place that one encodes.
    fn cursor(&self, input: &[u8]) -> bool {
        let Some((choice, rest)) = input.split_first() else { return false };
        let list = usize::from(choice / 2) % LISTS.len();
        let cursor = match choice % 2 {
            0 => format!("{}{}", self.tags[list], BASE64_URL_SAFE_NO_PAD.encode(rest)),
            _ => String::from_utf8_lossy(rest).into_owned(),
        };
        self.send("GET", &format!("{}&cursor={cursor}", LISTS[list]), Value::Null)["statusCode"] == 200
    }

    /// What reads is then checked against the domain.
    fn adopt(&self, input: &[u8]) -> bool {
        let path = self.folder.path().join("history");
        fs::write(&path, input).unwrap();
        let entries = || foldbook_cli::entries_of_file(&path, "--zone Europe/Amsterdam --epoch seconds");
        let copier = Copier::of(&self.store);
        let passes = |unchecked| {
            let dry_run = copier.adopt(entries, Adoption { dry_run: true, unchecked, ..Adoption::default() });
            self.runtime.block_on(dry_run).is_ok_and(|checked| checked.problem_count == 0)
        };
        // Only some of the app's aggregates have a rule.
        passes(false) || passes(true)
    }
}

/// Short, since a query can ask to wait for a view.
fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(5)
}
