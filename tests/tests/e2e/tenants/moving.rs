//! Tenants that come into a stack which is in use.

use super::*;
use crate::messaging::support::{after_calls, crashing};
use foldbook::{
    Error,
    audit::Verifier,
    copy::{Imported, PendingWork},
};
use foldbook_tests::{Call, Fault, column};
use futures::future::join_all;
use std::{io::Cursor, time::Duration};

const PAST_THE_TIMERS: Duration = Duration::from_hours(4 * 24);

async fn import(store: &Store, file: &[u8], pending_work: PendingWork) -> Result<Imported, Error> {
    Copier::of(store).with_pending_work(pending_work).import(Cursor::new(file)).await
}

/// A stack with these tenants, and another with the tenant `live`. Account `b` of each has 9, and a timer for 2 more.
async fn old_and_new(tenants: &[&str]) -> (Stack, Stack) {
    let old = with_tenants(ledger::app).await;
    let new = with_tenants(ledger::app).await.beside(&old);
    for tenant in tenants {
        fill(&old, tenant, 10).await;
    }
    fill(&new, "live", 10).await;
    old.relay().await;
    new.relay().await;
    (old, new)
}

async fn balance(stack: &Stack, tenant: &str) -> i64 {
    staff(&stack.api, tenant).account("b").await.1
}

async fn go_past_the_timers(stack: &Stack) {
    stack.clock.advance(PAST_THE_TIMERS);
    stack.settle().await;
}

fn is_the_second_commit_of_b(call: &Call) -> bool {
    let item = &call.json()["Item"];
    call.is("PutItem", "events") && item["s"]["S"] == "acme/account-b" && item["v"]["N"] == "2"
}

/// The steps are those of docs/tenants.md.
#[tokio::test]
async fn a_timer_that_falls_due_during_a_move_fires_once() {
    let (old, new) = old_and_new(&["acme"]).await;
    pause(&old, "acme").await;
    go_past_the_timers(&old).await;
    let imported = import(&new.store, &export(&store_of(&old.store, "acme")).await, PendingWork::Pause).await.unwrap();
    assert!(imported.ending.paused[0].reason.as_ref().unwrap().contains("timers 1"));
    go_past_the_timers(&new).await;
    assert_eq!([balance(&old, "acme").await, balance(&new, "acme").await, balance(&new, "live").await], [9, 9, 7]);
    new.clock.advance(Duration::from_hours(1));
    assert_eq!(attention(&new).await, ["undecided-copy"]);

    // A message that the old stack has taken meanwhile comes with a second export.
    old.api.post("/dev/inbox", payment("acme", "late", "b", 100)).await.ok();
    import(&new.store, &export(&store_of(&old.store, "acme")).await, PendingWork::Pause).await.unwrap();
    resume(&new, "acme").await;
    for stack in [&old, &new] {
        go_past_the_timers(stack).await;
    }
    assert_eq!([balance(&old, "acme").await, balance(&new, "acme").await], [9, 107]);
}

#[tokio::test]
async fn work_that_is_dropped_never_runs() {
    let (old, new) = old_and_new(&["acme"]).await;
    staff(&old.api, "acme").post("/transfers/t/request", json!({"from": "b", "to": "a", "amount": 3})).await.ok();
    let imported = import(&new.store, &export(&old.store).await, PendingWork::Drop).await.unwrap();
    assert!(imported.ending.paused.is_empty());
    go_past_the_timers(&new).await;
    assert_eq!((balance(&new, "acme").await, attention(&new).await), (9, vec![]));
}

#[tokio::test]
async fn nothing_writes_into_a_half_imported_tenant_which_shows_and_holds_up_no_other() {
    let (old, new) = old_and_new(&["acme"]).await;
    let (file, operator) = (export(&old.store).await, new.another().await);
    let killed = crashing(&operator, is_the_second_commit_of_b, import(&operator.store, &file, PendingWork::Resume));
    assert!(killed.await.is_none());
    let half = items_of(&new, "acme").await.iter().filter(|item| item.contains(r#""s":"#)).count();

    staff(&new.api, "acme").deposit("b", 1).await.problem(503);
    go_past_the_timers(&new).await;
    assert_eq!(items_of(&new, "acme").await.iter().filter(|item| item.contains(r#""s":"#)).count(), half);
    assert_eq!(balance(&new, "live").await, 7);
    assert_eq!((attention(&new).await, new.tick().await.concerns), (vec!["interrupted-copy"], 1));
    assert!(!Health::of(&new.store).check(None).await.unwrap().complete);
    let refusal = TenantAdmin::of(&new.store).resume(&"acme".parse().unwrap(), false).await.unwrap_err();
    assert!(refusal.to_string().contains("--give-up"), "{refusal}");

    import(&new.store, &file, PendingWork::Resume).await.unwrap();
    new.settle().await;
    assert_eq!((balance(&new, "acme").await, attention(&new).await), (7, vec![]));
}

#[tokio::test]
async fn an_import_that_ends_lifts_no_pause_but_its_own() {
    let (old, new) = old_and_new(&["acme", "globex"]).await;
    let (slow, quick) = (export(&store_of(&old.store, "acme")).await, export(&store_of(&old.store, "globex")).await);
    let operator = new.another().await;
    let killed = crashing(&operator, is_the_second_commit_of_b, import(&operator.store, &slow, PendingWork::Resume));
    assert!(killed.await.is_none());

    import(&new.store, &quick, PendingWork::Resume).await.unwrap();
    go_past_the_timers(&new).await;
    assert_eq!(balance(&new, "globex").await, 7);
    staff(&new.api, "acme").deposit("b", 1).await.problem(503);

    import(&new.store, &slow, PendingWork::Resume).await.unwrap();
    new.settle().await;
    assert_eq!((balance(&new, "acme").await, attention(&new).await), (7, vec![]));
}

#[tokio::test]
async fn a_second_run_for_a_tenant_is_refused_while_the_first_is_at_work() {
    let (old, new) = old_and_new(&["acme"]).await;
    let (file, first) = (export(&old.store).await, new.another().await);
    // This one really listens for the other's heartbeat.
    let platform = new.platform(&new.faults).with_wait_for_others(|span| span);
    let second = Store::new(ledger::app(), platform).unwrap();
    tokio::time::pause();
    first.faults.always(Fault::Slow(Duration::from_millis(1500)), |_| true);
    let later = async {
        while new.scan("events").await.iter().all(|item| !item["s"].as_s().unwrap().starts_with("acme/")) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        import(&second, &file, PendingWork::Resume).await
    };
    let (finished, refused) = tokio::join!(import(&first.store, &file, PendingWork::Resume), later);
    finished.unwrap();
    assert!(refused.unwrap_err().to_string().contains("is at work in the tenant acme"));
}

#[tokio::test]
async fn three_imports_with_kills_beside_a_busy_tenant_each_end_equal_to_their_source() {
    let tenants = ["acme", "acme2", "globex"];
    let (old, new) = old_and_new(&tenants).await;
    let import_with_kills = async |(number, tenant): (usize, &str)| {
        let file = export(&store_of(&old.store, tenant)).await;
        let mut kills = 0;
        while let operator = new.another().await
            && let dies = after_calls(20 + 3 * number + 11 * kills)
            && crashing(&operator, dies, import(&operator.store, &file, PendingWork::Resume))
                .await
                .map(Result::unwrap)
                .is_none()
        {
            kills += 1;
            staff(&new.api, "live").deposit("a", 1).await.ok();
            new.relay().await;
            new.tick().await;
        }
        assert!(kills > 1, "{tenant}");
    };
    join_all(tenants.into_iter().enumerate().map(import_with_kills)).await;
    new.settle().await;
    let digest = async |stack: &Stack, tenant| {
        let mut heads = Vec::new();
        let verified = Verifier::of(&store_of(&stack.store, tenant)).verify(None, &mut heads).await.unwrap();
        assert_eq!(verified.problem_count, 0);
        let mut lines = Vec::from_iter(
            String::from_utf8(heads).unwrap().lines().filter(|line| line.contains("hash")).map(String::from),
        );
        lines.sort();
        lines
    };
    for tenant in tenants {
        assert_eq!(digest(&new, tenant).await, digest(&old, tenant).await);
    }
    assert!(column(&new.published(), "/tenant").iter().all(|tenant| tenant == "live"), "something ran again");
    go_past_the_timers(&new).await;
    for tenant in tenants.into_iter().chain(["live"]) {
        assert_eq!(balance(&new, tenant).await, 7, "{tenant}");
    }
}
