//! `foldbook dev` as a process: what survives when it is killed, and what it refuses.

use foldbook::{Request, lambda::handlers};
use foldbook_core::Caller;
use foldbook_tests::{
    Api, Server, Stack, assert_views_match_history, column, deadline, eventually, foldbook_command, money_moved,
    published_in,
};
use futures::future::join_all;
use ledger::transfer::Transfer;
use serde_json::json;
use std::{cell::RefCell, collections::BTreeSet, path::Path, time::Duration};

use super::FOLDBOOK;

/// Waits until the views and the topic have each account's last event, then checks them.
async fn assert_caught_up(api: &Api, folder: &Path, accounts: &[&str]) {
    for id in accounts {
        let (head, _) = api.account(id).await;
        for view in ["account-summary", "monthly-statement", "overdrawn-accounts"] {
            let path = format!("/views/{view}?prefix={id}&min_version={head}");
            eventually("the view has caught up", async || api.get(&path).await.status != 503).await;
        }
        let mut moves = api.items(&format!("/accounts/{id}/events")).await;
        moves.retain(|event| event["type"] != "AccountOpened" && event["type"] != "TransferSettled");
        let expected = column(&moves, "/version");
        let versions = || column(&money_moved(&published_in(folder), id), "/data/version");
        eventually("the last event is published", async || versions().contains(expected.last().unwrap())).await;
        // Delivery is at least once, and a restart forgets the deduplication ids.
        let (mut firsts, mut seen) = (versions(), BTreeSet::new());
        firsts.retain(|version| seen.insert(version.as_u64()));
        assert_eq!(firsts, expected);
    }
    assert_views_match_history(api, accounts).await;
}

#[tokio::test]
async fn kill_9_under_load_loses_no_acknowledged_command() {
    let folder = tempfile::tempdir().unwrap();
    let accounts = ["a", "b", "c", "d"];
    let acknowledged = RefCell::new(Vec::new());
    for round in 1..=2 {
        let server = Server::dev(FOLDBOOK, folder.path(), &[]);
        let api = server.api.clone();
        if round == 1 {
            join_all(accounts.map(|id| api.open_account(id, 0))).await;
        }
        let load = accounts.map(async |id| {
            for number in 0.. {
                let reference = format!("{round}-{number}");
                let body = json!({"amount": 1, "reference": reference}).to_string();
                let Ok(answer) = api.send("POST", &format!("/accounts/{id}/deposit"), body).await else { break };
                acknowledged.borrow_mut().push((id, answer.ok()["version"].as_u64().unwrap(), reference));
            }
        });
        let kill = async {
            eventually("the load is under way", async || acknowledged.borrow().len() >= 60 * round).await;
            drop(server);
        };
        tokio::join!(join_all(load), kill);
    }

    let server = Server::dev(FOLDBOOK, folder.path(), &[]);
    let acknowledged = acknowledged.into_inner();
    for id in accounts {
        let history = server.api.items(&format!("/accounts/{id}/events")).await;
        for (_, version, reference) in acknowledged.iter().filter(|command| command.0 == id) {
            assert_eq!(&history[*version as usize - 1]["data"]["reference"], reference);
        }
    }
    assert_caught_up(&server.api, folder.path(), &accounts).await;
}

#[tokio::test]
async fn a_start_catches_up_after_no_relay_and_after_a_ruined_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    for (id, checkpoint) in [("a", None), ("b", Some("{not json"))] {
        let server = Server::dev(FOLDBOOK, folder.path(), &["--no-relay"]);
        server.api.open_account(id, 5).await;
        assert_ne!(server.api.get(&format!("/views/account-summary/{id}")).await.status, 200);
        drop(server);
        if let Some(text) = checkpoint {
            std::fs::write(folder.path().join("checkpoint.json"), text).unwrap();
        }
        assert_caught_up(&Server::dev(FOLDBOOK, folder.path(), &[]).api, folder.path(), &[id]).await;
    }
}

#[tokio::test]
async fn the_inbox_timers_and_another_dynamodb_endpoint_work() {
    let (folder, database) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut emulator = foldbook_command(FOLDBOOK);
    let emulator =
        Server::start(emulator.args(["emulator", "--listen", "127.0.0.1:0", "--data-dir"]).arg(database.path()));
    let server = Server::dev(FOLDBOOK, folder.path(), &["--dynamodb-endpoint", emulator.api.url()]);
    let api = &server.api;
    api.open_account("a", 0).await;
    api.open_account("b", 0).await;
    let data = json!({"account": "a", "amount": 9, "currency": "USD"});
    let payment =
        json!({"specversion": "1.0", "type": "payment.received.v1", "source": "psp", "id": "p1", "data": data});
    for _ in 0..2 {
        api.post("/dev/inbox", payment.clone()).await.ok();
    }
    assert_eq!(api.account("a").await, (2, 9));

    let now: foldbook_core::Timestamp =
        api.items("/accounts/a/events").await[1]["time"].as_str().unwrap().parse().unwrap();
    let execute_at = now + Duration::from_secs(1);
    api.post("/transfers/t1/request", json!({"from": "a", "to": "b", "amount": 4, "execute_at": execute_at}))
        .await
        .ok();
    eventually("the transfer completes", async || {
        api.get("/transfers/t1").await.ok()["state"]["status"] == "completed"
    })
    .await;
    assert_caught_up(api, folder.path(), &["a", "b"]).await;

    // The commits lie at the endpoint, and not in the data folder.
    drop(server);
    Server::dev(FOLDBOOK, folder.path(), &[]).api.get("/accounts/a").await.problem(404);
}

/// The handlers that `dev` calls, at its pace, in simulated time.
#[tokio::test(start_paused = true)]
async fn a_timer_costs_the_same_however_many_ticks_of_dev_it_waits_for() {
    const SECOND: Duration = Duration::from_secs(1);
    let calls_for_a_timer = async |seconds_ahead: u32| {
        let stack = Stack::new(ledger::app).await;
        let execute_at = stack.clock.now() + SECOND * seconds_ahead;
        let request = json!({"Request": {"from": "a", "to": "b", "amount": 4, "execute_at": execute_at}});
        let request = serde_json::from_value(request).unwrap();
        stack.store.execute::<Transfer>("t", request, Request::by(Caller::local())).await.unwrap();
        stack.relay().await;
        stack.faults.take_calls();
        let mut fired = 0;
        for _ in 0..seconds_ahead {
            tokio::time::sleep(SECOND).await;
            stack.clock.advance(SECOND);
            fired += handlers::tick_without_jobs(&stack.store, deadline()).await.unwrap().tried("timers");
            stack.work().await;
        }
        assert_eq!(fired, 1);
        stack.faults.take_calls().iter().filter(|call| call.body.contains("transfer-debit/start")).count()
    };
    let soon = calls_for_a_timer(2).await;
    assert!(soon > 0);
    assert_eq!(calls_for_a_timer(60).await, soon);
}

#[tokio::test]
async fn dev_refuses_other_sites_other_customers_and_a_second_start() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::dev(FOLDBOOK, folder.path(), &[]);
    let port = std::fs::read_to_string(folder.path().join("emulator.port")).unwrap();
    server.api.get("/healthz").await.ok();
    for api in [&server.api, &Api::new(format!("http://127.0.0.1:{port}"))] {
        for (header, value) in [("Host", "example.test"), ("Origin", "https://example.test")] {
            let answer = api.with(header, value).post("/accounts/a/open", json!({"currency": "USD"})).await;
            assert_eq!(answer.problem(403)["code"], "foreign-origin");
        }
    }

    server.api.caller("ann", "").open_account("a", 0).await;
    server.api.caller("bob", "").get("/accounts/a").await.problem(403);
    assert_eq!(
        server.api.caller("sam", "openid ledger/staff").get("/accounts/a").await.ok()["state"]["owner"],
        "jwt:ann"
    );

    let second =
        foldbook_command(FOLDBOOK).args(["dev", "--port", "0", "--data-dir"]).arg(folder.path()).output().unwrap();
    assert!(!second.status.success());
    assert!(String::from_utf8_lossy(&second.stderr).contains("another foldbook process"), "{second:?}");
}

#[tokio::test]
async fn a_page_on_another_local_port_writes_only_if_cors_names_it() {
    const NAMED: &str = "http://localhost:5173";
    let folder = tempfile::tempdir().unwrap();
    for flags in [&[][..], &["--cors", NAMED]] {
        let server = Server::dev(FOLDBOOK, folder.path(), flags);
        let open = async |origin: &str| {
            server.api.with("Origin", origin).post("/accounts/a/open", json!({"currency": "USD"})).await
        };
        let with_tls = server.api.url().replace("http", "https");
        for origin in ["http://localhost:8080", "http://127.0.0.1:8080", "http://[::1]", "null", &with_tls] {
            let problem = open(origin).await.problem(403);
            assert!(problem["detail"].as_str().unwrap().contains("--cors"), "{origin}: {problem}");
        }
        server.api.get("/accounts/a").await.problem(404);
        assert_eq!(open(NAMED).await.status, if flags.is_empty() { 403 } else { 200 });
        server.api.with("Origin", server.api.url()).get("/healthz").await.ok();
    }
}
