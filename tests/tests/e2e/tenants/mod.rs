//! Many tenants in one stack.

mod callers;
mod common;
mod copies;
mod isolation;
mod moving;
mod pausing;
mod removal;

use foldbook::{Store, audit::Health, copy::Copier, operate::TenantAdmin};
use foldbook_core::App;
use foldbook_tests::{Api, Stack};
use serde_json::json;

/// A stack that finds tenants by the claim `org`.
pub async fn with_tenants(app: impl Fn() -> App + Send + Sync + 'static) -> Stack {
    let stack = Stack::unstarted(app, |resources| resources.tenant_claim = Some("org".into())).await;
    stack.tick().await;
    stack.faults.take_calls();
    stack
}

/// The ledger, where tokens may name the tenant `default`.
fn open_to_the_default_tenant() -> App {
    ledger::app().allow_tenant("default", |_| true)
}

/// The API for a member of a tenant's staff.
pub fn staff(api: &Api, tenant: &str) -> Api {
    api.caller("sam", "ledger/staff").with("X-Dev-Claims", &json!({"org": tenant, "shops": ["s"]}).to_string())
}

pub fn store_of(store: &Store, tenant: &str) -> Store {
    store.for_tenant(&tenant.parse().unwrap()).unwrap()
}

/// The items of all four tables whose partition is this tenant's, as sorted text.
async fn items_of(stack: &Stack, tenant: &str) -> Vec<String> {
    let mut found = Vec::new();
    for table in ["events", "state", "views", "keys"] {
        for item in stack.scan(table).await {
            if is_of(item.get("pk").or(item.get("s")).unwrap().as_s().unwrap(), tenant) {
                let mut json = json!(serde_dynamo::Item::from(item));
                json.sort_all_objects();
                found.push(json.to_string());
            }
        }
    }
    found.sort();
    found
}

/// Whether a partition key is led by the tenant, as docs/stored-format.md has it.
fn is_of(key: &str, tenant: &str) -> bool {
    key.split_once('/').is_some_and(|(lead, _)| lead.rsplit('#').next() == Some(tenant))
}

fn payment(tenant: &str, id: &str, account: &str, amount: i64) -> serde_json::Value {
    let mut payment = crate::messaging::support::payment(id, account, amount);
    payment["tenant"] = tenant.into();
    payment
}

/// Leaves a tenant something of every kind: sealed data, claims, a snapshot, a timer, a message and a transfer.
async fn fill(stack: &Stack, tenant: &str, amount: i64) {
    let api = staff(&stack.api, tenant);
    let open = json!({"currency": "USD", "holder": {"name": tenant, "email": "ada@example.com"}});
    api.post("/accounts/a/open", open).await.ok();
    api.open_account("b", amount).await;
    let later = stack.clock.now() + std::time::Duration::from_secs(3 * 86_400);
    api.post("/transfers/now/request", json!({"from": "b", "to": "a", "amount": 1})).await.ok();
    api.post("/transfers/later/request", json!({"from": "b", "to": "a", "amount": 2, "execute_at": later})).await.ok();
    stack.api.post("/dev/inbox", payment(tenant, "p", "a", 5)).await.ok();
}

async fn export(store: &Store) -> Vec<u8> {
    let mut file = Vec::new();
    Copier::of(store).export(true, &mut file).await.unwrap();
    file
}

async fn pause(stack: &Stack, tenant: &str) {
    let operator = stack.another().await;
    TenantAdmin::of(&operator.store).pause(&tenant.parse().unwrap(), "sam", "moving").await.unwrap();
}

async fn resume(stack: &Stack, tenant: &str) {
    let operator = stack.another().await;
    TenantAdmin::of(&operator.store).resume(&tenant.parse().unwrap(), false).await.unwrap();
}

/// The kinds of concern that `status` shows.
async fn attention(stack: &Stack) -> Vec<&'static str> {
    Health::of(&stack.store).status(usize::MAX).await.unwrap().attention.iter().map(|concern| concern.kind).collect()
}
