//! Reads that are current, live notices, event files and stories.

mod activity;
mod current_rows;
mod event_files;
mod live;
mod stories;

use foldbook_tests::{Api, Stack};
use serde_json::json;

/// The tickets example, with one show.
async fn box_office() -> Stack {
    let stack = Stack::new(tickets::app).await;
    announce(&stack.api).await;
    stack.relay().await;
    stack
}

async fn announce(api: &Api) {
    api.post("/shows/tosca/announce", json!({"venue": "opera", "price": 40, "seats": 50})).await.ok();
}

async fn place(api: &Api, order: &str) {
    api.post(&format!("/orders/{order}/buy"), json!({"show": "tosca", "seats": 1, "email": "ada@example.com"}))
        .await
        .ok();
}

async fn pay_cash(api: &Api, order: &str) {
    let api = api.with("X-Dev-Claims", r#"{"sub": "sam", "cognito:groups": ["box-office"]}"#);
    api.post(&format!("/orders/{order}/cash"), json!({"amount": 40})).await.ok();
}
