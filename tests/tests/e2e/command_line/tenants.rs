//! `--tenant`, and `remove-tenant`.

use super::{
    FOLDBOOK,
    operating::{run, value},
};
use foldbook_tests::Server;
use serde_json::json;

#[tokio::test]
async fn an_operator_looks_at_one_tenant_and_removes_it_beside_a_running_stack() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, dev) = (folder.path(), Server::dev(FOLDBOOK, folder.path(), &["--tenant-claim", "org"]));
    for (tenant, reference) in [("acme", "SEEN-ONLY-BY-ACME"), ("other", "x")] {
        let api = dev.api.with("X-Foldbook-Tenant", tenant);
        api.post("/accounts/1/open", json!({"currency": "USD", "holder": {"name": "Ada", "email": "a@example.com"}}))
            .await
            .ok();
        api.post("/accounts/1/deposit", json!({"amount": 5, "reference": reference})).await.ok();
        api.get("/views/account-summary/1?min_version=2").await.ok();
    }
    let all = run(folder, "events", 0).0;
    assert!(all.contains("acme/account-1") && all.contains("other/account-1"), "{all}");
    assert_eq!(run(folder, "events --tenant acme", 0).0.lines().count(), 2);
    assert_eq!(value(folder, "verify --tenant acme", 0)["streams"], 1);
    for (line, cause) in [
        ("forget account-1", "--tenant"),
        ("rebuild account-summary --tenant acme", "all tenants"),
        ("remove-tenant acme", "nothing was done"),
        ("remove-tenant default --yes", "cannot be removed"),
        ("remove-tenant acne --yes", "there is no tenant"),
        ("verify --tenant acne", "there is no tenant"),
        ("export - --tenant acne", "there is no tenant"),
    ] {
        assert!(run(folder, line, 1).1.contains(cause), "{line}");
    }
    let files_have = |text: &str| {
        let read = |file| std::fs::read(folder.join(file)).unwrap_or_default();
        ["dynamodb.sqlite", "dynamodb.sqlite-wal"]
            .iter()
            .any(|file| String::from_utf8_lossy(&read(file)).contains(text))
    };
    assert!(files_have("subject#acme/"));

    assert!(value(folder, "remove-tenant acme --yes", 0)["items"].as_u64().unwrap() > 4);
    assert_eq!(value(folder, "remove-tenant acme --yes", 0)["items"], 0);
    assert!(run(folder, "status --tenant acme", 1).1.contains("has been removed"));
    assert_eq!(value(folder, "verify", 0)["streams"], 1);
    assert!(!files_have("subject#acme/"));
}

#[tokio::test]
async fn tenants_cannot_be_switched_off_again() {
    let folder = tempfile::tempdir().unwrap();
    let dev = Server::dev(FOLDBOOK, folder.path(), &["--tenant-claim", "org", "--no-relay"]);
    dev.api.with("X-Foldbook-Tenant", "acme").open_account("1", 0).await;
    drop(dev);
    assert!(run(folder.path(), "dev --port 0", 1).1.contains("--tenant-claim to \"org\""));
    assert_eq!(value(folder.path(), "verify --tenant acme", 0)["streams"], 1);
}
