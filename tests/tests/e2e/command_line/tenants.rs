//! `--tenant`, `tenants` and `remove-tenant`.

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
        api.get("/views/account-summary?prefix=1&min_version=2").await.ok();
    }
    let all = run(folder, "events", 0).0;
    assert!(all.contains("acme/account-1") && all.contains("other/account-1"), "{all}");
    assert_eq!(run(folder, "events --tenant acme", 0).0.lines().count(), 2);
    assert_eq!(value(folder, "verify --tenant acme", 0)["streams"], 1);
    assert_eq!(run(folder, "events --stream acme/account-1", 0).0.lines().count(), 2);
    assert_eq!(value(folder, "verify --stream acme/account-1", 0)["events"], 2);
    let mistyped = dev.console().with("X-Foldbook-Tenant", "Acme").get("/status").await;
    assert!(mistyped.problem(404)["detail"].as_str().unwrap().contains("there is no tenant"));
    for (line, cause) in [
        ("forget account-1", "--tenant"),
        ("rebuild account-summary --tenant acme", "all tenants"),
        ("remove-tenant acme", "nothing was done"),
        ("remove-tenant default --yes", "cannot be removed"),
        ("remove-tenant acne --yes", "there is no tenant"),
        ("verify --tenant acne", "there is no tenant"),
        ("export - --tenant acne", "there is no tenant"),
        ("reconcile --check --tenant Acme", "there is no tenant Acme"),
        ("status --tenant Acme", "there is no tenant"),
        ("events --stream Acme/account-1", "there is no tenant"),
        ("tenants pause Acme", "there is no tenant"),
        ("events --stream acme/account-1 --tenant other", "is of the tenant acme"),
    ] {
        assert!(run(folder, line, 1).1.contains(cause), "{line}");
    }
    let files_have = |text: &str| {
        let read = |file| std::fs::read(folder.join(file)).unwrap_or_default();
        ["dynamodb.sqlite", "dynamodb.sqlite-wal"]
            .iter()
            .any(|file| String::from_utf8_lossy(&read(file)).contains(text))
    };
    assert!(files_have("subject#acme/") && files_have("SEEN-ONLY-BY-ACME"));

    assert!(value(folder, "remove-tenant acme --yes", 0)["items"].as_u64().unwrap() > 4);
    assert_eq!(value(folder, "remove-tenant acme --yes", 0)["items"], 0);
    assert!(run(folder, "status --tenant acme", 1).1.contains("has been removed"));
    assert_eq!(value(folder, "verify", 0)["streams"], 1);
    assert!(!files_have("subject#acme/") && !files_have("SEEN-ONLY-BY-ACME") && !files_have("acme/account-1"));
    let other = dev.api.with("X-Foldbook-Tenant", "other");
    other.deposit("1", 1).await.ok();
    other.get("/views/account-summary?prefix=1&min_version=3").await.ok();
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

#[tokio::test]
async fn an_operator_moves_a_tenant_between_two_folders() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new, file] = &["old", "new", "acme.jsonl"].map(|name| folder.path().join(name));
    let dev = Server::dev(FOLDBOOK, old, &["--tenant-claim", "org", "--no-relay"]);
    let api = dev.api.with("X-Foldbook-Tenant", "acme");
    api.open_account("a", 10).await;
    api.open_account("b", 0).await;
    api.post("/transfers/t/request", json!({"from": "a", "to": "b", "amount": 3})).await.ok();
    drop((dev, Server::dev(FOLDBOOK, new, &["--tenant-claim", "org", "--no-relay"])));

    let history = folder.path().join("history.csv");
    std::fs::write(&history, "stream,type,data,time\n").unwrap();
    let adopt = format!("adopt {} --tenant globex", history.display());
    assert!(run(new, &adopt, 1).1.contains("tenants pause globex --new"));
    run(new, "tenants pause globex --new", 0);
    run(new, &adopt, 0);

    run(old, "tenants pause acme --reason moving --by sam", 0);
    let listed = &value(old, "tenants list", 0)["items"];
    assert_eq!([&listed[0]["name"], &listed[1]["state"], &listed[1]["reason"]], ["default", "paused", "moving"]);
    assert!(run(old, "status --check", 1).0.contains("the tenant acme is paused by sam: moving"));
    run(old, &format!("export {} --tenant acme", file.display()), 0);
    let said = run(new, &format!("import {}", file.display()), 0).1;
    assert!(said.contains("The tenant acme stays paused") && said.contains("tenants resume acme"), "{said}");
    let debits = || run(new, "events --type TransferDebited", 0).0.lines().count();
    assert_eq!(debits(), 0);
    run(new, "tenants resume acme", 0);
    assert_eq!(debits(), 1);
}
