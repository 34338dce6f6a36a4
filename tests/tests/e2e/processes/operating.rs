//! `foldbook timers` and `POST /dev/clock`, with the real binary.

use super::{desks::*, *};
use crate::command_line::{FOLDBOOK, operating::run};
use foldbook::operate::TimerRequest;
use foldbook_core::Timestamp;
use foldbook_tests::{Api, Server, column, deadline, eventually};

async fn advance(api: &Api, seconds: u64) -> Timestamp {
    api.post("/dev/clock", json!({"advance_seconds": seconds})).await.ok()["now"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn timers_are_listed_cancelled_and_fired_and_the_clock_outlives_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let start = || Server::dev(FOLDBOOK, folder.path(), &[]);
    let json = |line: &str| serde_json::from_str::<Value>(&run(folder.path(), line, 0).0).unwrap();
    let listed = |line: &str| column(json(line)["items"].as_array().unwrap(), "/stream");
    let server = start();
    server.api.open_account("a", 100).await;
    server.api.open_account("b", 0).await;
    let began = advance(&server.api, 0).await;
    for (id, days) in [("due", 1), ("cancelled", 2), ("fired", 300)] {
        let request = json!({"from": "a", "to": "b", "amount": 10, "execute_at": began + days * DAY});
        server.api.post(&format!("/transfers/{id}/request"), request).await.ok();
    }
    let payment = crate::messaging::support::payment("p", "never", 5);
    assert_eq!(server.api.post("/dev/inbox", payment).await.ok()["status"], "pending");
    advance(&server.api, 0).await;
    assert_eq!(listed("timers list --json"), ["transfer-due", "transfer-cancelled", "transfer-fired"]);
    assert_eq!(listed("timers list --json --stream transfer-fired"), ["transfer-fired"]);
    assert!(run(folder.path(), "timers list --limit 1", 0).0.contains("There are more"));

    run(folder.path(), "timers cancel transfer-debit/start --stream transfer-cancelled --by sam --reason asked", 0);
    run(folder.path(), "timers fire transfer-debit/start --stream transfer-fired --by kim --reason urgent", 0);
    let (_, error) =
        run(folder.path(), "timers fire transfer-debit/start --stream transfer-fired --by kim --reason again", 1);
    assert!(error.contains("has no pending timer"), "{error}");
    eventually("the fired transfer has arrived", async || server.api.account("b").await.1 == 10).await;
    let log = json("timers log --json")["items"].take();
    let entry = |at: usize| ["action", "by", "reason"].map(|field| log[at][field].as_str().unwrap().to_owned());
    assert_eq!([entry(0), entry(1)], [["fired", "kim", "urgent"], ["cancelled", "sam", "asked"]]);

    assert!(advance(&server.api, 3 * 86_400).await >= began + 3 * DAY);
    assert_eq!(server.api.account("b").await.1, 20);
    let credited: Timestamp =
        server.api.items("/accounts/b/events").await[2]["time"].as_str().unwrap().parse().unwrap();
    assert!((began + DAY..began + DAY + HOUR).contains(&credited), "{credited}");
    assert_eq!(json("inbox list --json --status refused")["items"][0]["id"], "p");
    for body in
        [json!({"advance_seconds": -1}), json!({"advance_seconds": u64::MAX}), json!({"seconds": 1}), json!([1])]
    {
        server.api.post("/dev/clock", body).await.problem(400);
    }

    drop(server);
    let (status, _) = run(folder.path(), "status --json", 0);
    assert!(
        serde_json::from_str::<Value>(&status).unwrap()["time"].as_str().unwrap().parse::<Timestamp>().unwrap()
            >= began + 3 * DAY
    );
    assert!(advance(&start().api, 0).await >= began + 3 * DAY);
}

pub(super) fn request<'a>(stream: Option<&'a foldbook_core::StreamId>, name: &'a str) -> TimerRequest<'a> {
    TimerRequest { stream, name, by: "sam", why: "a test", is_early: true }
}

#[tokio::test]
async fn an_occurrence_is_fired_or_cancelled_early_only_once() {
    let stack = Stack::new(nightly).await;
    let admin = TimerAdmin::of(&stack.store);
    let desk = "desk-daily".parse().unwrap();
    mood(&stack.store, "row", "yes").await;
    send(&stack.store, "daily", every("0 12 * * *")).await;
    stack.relay().await;
    for named in [request(None, "nightly"), request(Some(&desk), "clerk/every")] {
        let unmeant = admin.fire(TimerRequest { is_early: false, ..named }, deadline()).await.unwrap_err();
        assert!(unmeant.to_string().contains("give --early"), "{unmeant}");
        admin.fire(named, deadline()).await.unwrap();
        assert!(admin.fire(named, deadline()).await.unwrap_err().to_string().contains("fired or cancelled already"));
    }
    assert_eq!([notes(&stack.store, "row").await, notes(&stack.store, "daily").await], [["2026-03-11"]; 2]);
    pass(&stack, DAY).await;
    admin.cancel(request(None, "nightly")).await.unwrap();
    admin.cancel(request(None, "nightly")).await.unwrap_err();
    admin.cancel(request(Some(&desk), "clerk/every")).await.unwrap();
    pass(&stack, 2 * DAY).await;
    assert_eq!(notes(&stack.store, "row").await, ["2026-03-11", "2026-03-13"]);
    assert_eq!(notes(&stack.store, "daily").await, ["2026-03-11"]);
}

#[tokio::test]
async fn a_cancelled_branch_goes_on_with_its_next_event() {
    let stack = Stack::new(app).await;
    mood(&stack.store, "b", "broken").await;
    send(&stack.store, "hub", fan("first", &["b"])).await;
    send(&stack.store, "hub", fan("second", &["b"])).await;
    stack.relay().await;
    TimerAdmin::of(&stack.store).cancel(request(Some(&"desk-hub".parse().unwrap()), "clerk@b")).await.unwrap();
    mood(&stack.store, "b", "yes").await;
    pass(&stack, HOUR).await;
    assert_eq!((notes(&stack.store, "b").await, concerns(&stack.store).await), (strings(&["second"]), vec![]));
}

#[tokio::test]
async fn a_timer_that_an_unrelayed_event_cancels_is_not_said_to_have_fired() {
    let stack = Stack::new(app).await;
    send(&stack.store, "daily", every("0 12 * * *")).await;
    stack.relay().await;
    send(&stack.store, "daily", Do::Stop).await;
    let admin = TimerAdmin::of(&stack.store);
    let fired = admin.fire(request(Some(&"desk-daily".parse().unwrap()), "clerk/every"), deadline()).await;
    assert!(fired.unwrap_err().to_string().contains("has no pending timer"));
    assert_eq!((admin.log(10).await.unwrap().len(), notes(&stack.store, "daily").await), (0, vec![]));
}
