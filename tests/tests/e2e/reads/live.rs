//! Live notices: who hears of a change, when, and at whose cost.

use super::{announce, box_office, pay_cash, place};
use crate::{
    command_line::FOLDBOOK,
    tables::Backup,
    tally::{Everyone, add, bare, with_total},
    tenants::{staff, with_tenants},
};
use foldbook::{
    audit::{Health, Verifier},
    lambda::handlers,
};
use foldbook_cli::local::Socket;
use foldbook_tests::{Api, Call, Fault, Server, Stack, deadline};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use std::time::Duration;
use tokio_tungstenite::{connect_async, tungstenite::client::IntoClientRequest};

/// A page's end of a socket.
struct Page(Socket);

impl Page {
    fn on(stack: &Stack) -> Self {
        Self(stack.emulator.sockets().open())
    }

    /// Reads and watches, and gives the answer's status.
    async fn watch(&self, api: &Api, path: &str) -> u16 {
        api.get(&format!("{path}{}watch={}", if path.contains('?') { '&' } else { '?' }, self.0.id)).await.status
    }

    fn notices(&mut self) -> Vec<Value> {
        std::iter::from_fn(|| self.0.messages.try_recv().ok()).map(|text| text.parse().unwrap()).collect()
    }

    #[track_caller]
    fn hears_nothing(&mut self) {
        assert_eq!(self.notices(), [Value::Null; 0]);
    }

    #[track_caller]
    fn hears(&mut self, path: &str, version: u64) {
        assert_eq!(self.notices(), [json!({"path": path, "version": version})]);
    }
}

/// The bodies of the messages that these calls have sent with a delay. The emulator's queue goes by real time.
fn delayed(calls: &[Call]) -> Vec<String> {
    let sent = calls.iter().filter(|call| call.operation == "SendMessage").map(Call::json);
    sent.filter(|sent| sent["DelaySeconds"] != 0).map(|sent| sent["MessageBody"].as_str().unwrap().into()).collect()
}

async fn stored_watches(stack: &Stack) -> usize {
    stack.scan("state").await.iter().filter(|item| item["pk"].as_s().unwrap().starts_with("watch#")).count()
}

#[tokio::test]
async fn a_watch_of_a_stream_or_a_row_ends_with_one_notice_at_its_first_change() {
    let stack = Stack::new(with_total::<1>).await;
    let mut page = Page::on(&stack);
    for (id, path) in [("a", "/tallies/a"), ("b", "/views/total/b")] {
        assert_eq!(page.watch(&stack.api, path).await, 404);
        add(&stack.store, "other", 1).await;
        stack.relay().await;
        page.hears_nothing();
        add(&stack.store, id, 2).await;
        stack.relay().await;
        page.hears(path, 2);
        add(&stack.store, id, 1).await;
        stack.relay().await;
        page.hears_nothing();

        // The change comes after the read, and is relayed before any worker has the watch.
        assert_eq!(page.watch(&stack.api, path).await, 200);
        add(&stack.store, id, 1).await;
        stack.relay_without_workers().await;
        stack.work().await;
        page.hears(path, 4);
    }
    assert_eq!(stored_watches(&stack).await, 0);
}

#[tokio::test]
async fn a_watch_that_starts_in_the_middle_of_a_pass_hears_of_it() {
    let stack = Stack::new(with_total::<1>).await;
    let (mut page, relay) = (Page::on(&stack), stack.another().await);
    add(&stack.store, "a", 1).await;
    relay.faults.once(Fault::Slow(Duration::from_secs(2)), |call| call.is("PutItem", "views"));
    let watching = async {
        foldbook_tests::eventually("the row's write", async || relay.faults.injected() == 1).await;
        page.watch(&stack.api, "/views/total/a").await;
        stack.work().await;
    };
    tokio::join!(relay.deliver(stack.records().await), watching);
    stack.work().await;
    page.hears("/views/total/a", 1);
}

#[tokio::test]
async fn a_reader_that_is_ahead_of_the_relay_or_of_a_refusal_is_not_told_what_it_knows() {
    let stack = Stack::ledger().await;
    let (api, mut page) = (&stack.api, Page::on(&stack));
    api.open_account("a", 10).await;
    assert_eq!(page.watch(api, "/views/account-summary/a?min_version=2").await, 200);
    stack.work().await;
    stack.relay().await;
    page.hears_nothing();

    let mut page = Page::on(&stack);
    api.post("/transfers/t/request", json!({"from": "a", "to": "nobody", "amount": 1})).await.ok();
    stack.relay().await;
    assert_eq!(page.watch(api, "/accounts/nobody").await, 404);
    stack.work().await;
    page.hears_nothing();
}

#[tokio::test]
async fn a_rows_watch_covers_its_lookups_parts_and_shares() {
    let stack = box_office().await;
    place(&stack.api, "a").await;
    stack.relay().await;
    let mut pages = ["/views/order-page/a", "/views/guest-list/tosca", "/views/venue-sales/opera"]
        .map(|path| (Page::on(&stack), path));
    for (page, path) in &pages {
        page.watch(&stack.api, path).await;
    }
    stack.work().await;
    let [(order, _), (guests, _), (sales, _)] = &mut pages;

    stack.api.post("/shows/tosca/reprice", json!({"price": 5})).await.ok();
    stack.relay().await;
    order.hears("/views/order-page/a", 2);
    guests.hears_nothing();
    sales.hears_nothing();

    pay_cash(&stack.api, "a").await;
    stack.relay().await;
    guests.hears("/views/guest-list/tosca", 1);
    sales.hears("/views/venue-sales/opera", 1);
}

#[tokio::test]
async fn a_shared_row_that_is_written_by_a_relay_which_missed_the_mark_is_looked_at_again() {
    let stack = Stack::new(|| bare().projection::<Everyone>()).await;
    let (mut page, relay) = (Page::on(&stack), stack.another().await);
    add(&stack.store, "a", 1).await;
    relay.faults.once(Fault::Slow(Duration::from_secs(2)), |call| call.operation == "TransactWriteItems");
    let watching = async {
        foldbook_tests::eventually("the row's write", async || relay.faults.injected() == 1).await;
        page.watch(&stack.api, "/views/everyone/all").await;
        stack.work().await;
    };
    tokio::join!(relay.deliver(stack.records().await), watching);
    handlers::work(&stack.store, &delayed(&stack.faults.take_calls())[..1], deadline()).await;
    page.hears("/views/everyone/all", 1);
}

#[tokio::test]
async fn no_notice_reaches_another_tenant_or_a_caller_whom_the_rule_denies() {
    let stack = with_tenants(ledger::app).await;
    let (acme, globex) = (staff(&stack.api, "acme"), staff(&stack.api, "globex"));
    let stranger = stack.api.caller("eve", "").with("X-Dev-Claims", r#"{"org": "acme"}"#);
    acme.open_account("a", 0).await;
    globex.open_account("a", 0).await;
    stack.relay().await;
    for path in ["/accounts/a", "/views/account-summary/a"] {
        let [mut own, mut foreign, mut denied] = [(); 3].map(|()| Page::on(&stack));
        assert_eq!(own.watch(&acme, path).await, 200);
        assert_eq!(foreign.watch(&globex, path).await, 200);
        assert_eq!(denied.watch(&stranger, path).await, 403);
        stack.work().await;
        let version = acme.deposit("a", 1).await.ok()["version"].as_u64().unwrap();
        stack.relay().await;
        own.hears(path, version);
        foreign.hears_nothing();
        denied.hears_nothing();
    }
}

#[tokio::test]
async fn watchers_that_have_gone_or_hang_delay_neither_the_relay_nor_another_watcher() {
    let stack = Stack::new(with_total::<1>).await;
    let [gone, mut hanging, mut sound] = [(); 3].map(|()| Page::on(&stack));
    for (page, path) in [(&gone, "/tallies/a"), (&hanging, "/views/total/a"), (&sound, "/tallies/a")] {
        page.watch(&stack.api, path).await;
    }
    stack.work().await;
    drop(gone);
    stack.faults.always(Fault::Hang, |call| call.operation == "PostToConnection" && call.body.contains("/views/"));
    add(&stack.store, "a", 1).await;
    stack.faults.take_calls();
    stack.relay_without_workers().await;
    assert!(stack.faults.take_calls().iter().all(|call| call.operation != "PostToConnection"));

    let hearing = async {
        sound.0.messages.recv().await.unwrap();
        // The worker has not given the hanging call up yet, or it would have queued its watch again.
        assert_eq!(delayed(&stack.faults.take_calls()), [""; 0]);
    };
    tokio::join!(stack.work(), hearing);
    assert_eq!((stack.faults.injected(), stored_watches(&stack).await), (1, 1));

    let retry = delayed(&stack.faults.take_calls());
    add(&stack.store, "a", 1).await;
    stack.relay().await;
    assert_eq!(stack.faults.injected(), 1, "a further change has tried the notice again");
    hanging.hears_nothing();
    stack.faults.heal();
    handlers::work(&stack.store, &retry, deadline()).await;
    hanging.hears("/views/total/a", 2);
}

#[tokio::test]
async fn the_notice_at_a_watchs_end_comes_whichever_call_fails() {
    for operation in ["GetItem", "PutItem", "PostToConnection"] {
        let stack = Stack::new(bare).await;
        let mut page = Page::on(&stack);
        add(&stack.store, "a", 1).await;
        stack.relay().await;
        page.watch(&stack.api, "/tallies/a").await;
        stack.work().await;
        stack.clock.advance(Duration::from_secs(9 * 60));
        stack.faults.always(Fault::dynamodb("AccessDeniedException"), move |call| call.operation == operation);
        for _ in 0..2 {
            handlers::work(&stack.store, &delayed(&stack.faults.take_calls()), deadline()).await;
        }
        page.hears_nothing();
        stack.faults.heal();
        handlers::work(&stack.store, &delayed(&stack.faults.take_calls()), deadline()).await;
        page.hears("/tallies/a", 1);
    }
}

#[tokio::test]
async fn the_end_of_one_watch_reads_no_other() {
    let stack = Stack::new(bare).await;
    add(&stack.store, "a", 1).await;
    stack.relay().await;
    for _ in 0..20 {
        Page::on(&stack).watch(&stack.api, "/tallies/a").await;
        stack.work().await;
    }
    let at_the_end = delayed(&stack.faults.take_calls());
    stack.clock.advance(Duration::from_secs(9 * 60));
    handlers::work(&stack.store, &at_the_end[..1], deadline()).await;
    assert_eq!(stored_watches(&stack).await, 19);
}

#[tokio::test]
async fn watches_of_what_never_begins_leave_nothing_stored() {
    let stack = Stack::new(|| bare().projection::<Everyone>()).await;
    let stored = async || {
        let items = stack.scan("state").await;
        (items.len(), items.iter().any(|item| item["b"].as_s().unwrap().contains("watched")))
    };
    let before = stored().await;
    for path in ["/tallies/never", "/views/everyone/nobody"] {
        Page::on(&stack).watch(&stack.api, path).await;
    }
    stack.work().await;
    assert_eq!(stored().await, (before.0 + 3, true));
    stack.clock.advance(Duration::from_secs(15 * 60));
    handlers::work(&stack.store, &delayed(&stack.faults.take_calls()), deadline()).await;
    stack.tick().await;
    assert_eq!(stored().await, before);
}

#[tokio::test]
async fn a_watch_of_a_shared_row_costs_other_tenants_nothing_and_any_number_are_heard() {
    let stack = with_tenants(|| bare().projection::<Everyone>()).await;
    let of = |tenant: &str| stack.api.with("X-Foldbook-Tenant", tenant);
    let mut pages = Vec::from_iter((0..60).map(|number| (Page::on(&stack), format!("t{number}"))));
    for (count, (page, tenant)) in pages.iter().enumerate() {
        page.watch(&of(tenant), "/views/everyone/all").await;
        stack.work().await;
        if count == 0 {
            add(&stack.store, "a", 1).await;
            stack.faults.take_calls();
            stack.relay().await;
            assert!(stack.faults.take_calls().iter().all(|call| call.operation != "SendMessage"));
        }
    }
    for (page, tenant) in &mut pages {
        add(&stack.store.for_tenant(&tenant.parse().unwrap()).unwrap(), "a", 1).await;
        stack.relay().await;
        page.hears("/views/everyone/all", 1);
    }
}

#[tokio::test]
async fn a_watch_that_nothing_ends_gets_a_notice_when_its_time_is_up_and_leaves_no_cost() {
    let stack = Stack::new(with_total::<1>).await;
    let mut page = Page::on(&stack);
    add(&stack.store, "a", 1).await;
    page.watch(&stack.api, "/tallies/a").await;
    stack.relay().await;
    let at_the_end = delayed(&stack.faults.take_calls());
    handlers::work(&stack.store, &at_the_end, deadline()).await;
    page.hears_nothing();
    stack.clock.advance(Duration::from_secs(9 * 60));
    handlers::work(&stack.store, &at_the_end, deadline()).await;
    page.hears("/tallies/a", 1);
    assert_eq!(stored_watches(&stack).await, 0);

    stack.clock.advance(Duration::from_secs(6 * 60));
    add(&stack.store, "a", 1).await;
    stack.faults.take_calls();
    stack.relay().await;
    assert!(stack.faults.take_calls().iter().all(|call| call.operation != "SendMessage"));
}

#[tokio::test]
async fn a_stream_that_nobody_watches_makes_the_same_calls_as_with_notices_off() {
    let mut made = Vec::new();
    for is_live in [false, true] {
        let stack = Stack::unstarted(tickets::app, |resources| drop(resources.live_url.take_if(|_| !is_live))).await;
        stack.tick().await;
        announce(&stack.api).await;
        let status = Page::on(&stack).watch(&stack.api, "/orders/other").await;
        assert_eq!(status, if is_live { 404 } else { 400 });
        stack.relay().await;
        stack.faults.take_calls();
        place(&stack.api, "a").await;
        stack.relay().await;
        pay_cash(&stack.api, "a").await;
        stack.relay().await;
        let mut calls = Vec::from_iter(stack.faults.take_calls().into_iter().map(|call| (call.operation, call.table)));
        calls.sort();
        made.push(calls);
    }
    assert_eq!(made[0], made[1]);
}

#[tokio::test]
async fn each_of_more_watchers_than_one_worker_takes_hears_once() {
    let stack = Stack::new(bare).await;
    let mut pages = Vec::from_iter((0..520).map(|_| Page::on(&stack)));
    for page in &pages {
        page.watch(&stack.api, "/tallies/a").await;
        stack.work().await;
    }
    add(&stack.store, "a", 1).await;
    stack.relay().await;
    pages.iter_mut().for_each(|page| page.hears("/tallies/a", 1));
}

#[tokio::test]
async fn a_store_with_watches_verifies_and_recovers_from_a_restore() {
    let stack = Stack::ledger().await;
    let mut page = Page::on(&stack);
    stack.api.open_account("a", 1).await;
    for path in ["/accounts/a", "/accounts/never"] {
        page.watch(&stack.api, path).await;
    }
    stack.relay().await;
    assert!(!stack.reconcile().await, "a mark on no stream was taken for a restore");
    let stack = Backup::of(&stack, &["events", "state"]).await.restore(stack).await;
    stack.tick().await;
    stack.relay().await;
    let found = Verifier::of(&stack.store).verify(None, std::io::sink()).await.unwrap();
    assert!(found.problems.is_empty() && Health::of(&stack.store).check(None).await.unwrap().complete);
    stack.api.deposit("a", 1).await.ok();
    stack.relay().await;
    page.hears("/accounts/a", 3);
}

#[tokio::test]
async fn what_cannot_be_watched_is_refused_by_name() {
    let stack = Stack::unstarted(bare, |resources| resources.feed_partitions = 0).await;
    for (query, cause) in [
        ("watch=abc", "the feed is off"),
        ("watch=", "the id that a socket"),
        ("watch=a%20b", "the id that a socket"),
        ("watch=abc&version=1", "only what is current"),
    ] {
        let problem = stack.api.get(&format!("/tallies/a?{query}")).await.problem(400);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
}

#[tokio::test]
async fn dev_serves_the_socket_to_its_own_pages_alone() {
    let folder = tempfile::tempdir().unwrap();
    let dev = Server::dev(FOLDBOOK, folder.path(), &[]);
    let url = format!("{}/dev/live", dev.api.url().replace("http", "ws"));
    let (mut socket, _) = connect_async(&url).await.unwrap();
    socket.send("hello".into()).await.unwrap();
    let mut next = async || socket.next().await.unwrap().unwrap().to_text().unwrap().parse::<Value>().unwrap();
    let id = next().await["socket"].as_str().unwrap().to_owned();
    dev.api.get(&format!("/views/account-summary/a?watch={id}")).await.problem(404);
    dev.api.open_account("a", 0).await;
    assert_eq!(next().await, json!({"path": "/views/account-summary/a", "version": 1}));

    let mut foreign = url.into_client_request().unwrap();
    foreign.headers_mut().insert("Origin", "http://localhost:1".parse().unwrap());
    assert!(connect_async(foreign).await.unwrap_err().to_string().contains("403"));
}
