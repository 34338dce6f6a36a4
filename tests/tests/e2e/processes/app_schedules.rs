//! The app's own schedules, in each tenant and for each row.

use super::{desks::*, *};
use crate::{
    messaging::support::{crashing, is_complete},
    tenants::{store_of, with_tenants},
};
use foldbook::operate::{RefusedAdmin, TenantAdmin};
use foldbook_core::{App, Schedule, erased::Domain};
use futures::future::join;
use rand::{RngExt, SeedableRng, rngs::StdRng};

#[tokio::test]
async fn a_nightly_job_that_is_killed_at_random_reaches_each_row_once() {
    let stack = with_tenants(nightly).await;
    let tenants = [("acme", 230), ("bolt", 100), ("cork", 3)].map(|(name, rows)| (store_of(&stack.store, name), rows));
    for (store, rows) in &tenants {
        for row in 0..*rows {
            mood(store, &row.to_string(), "yes").await;
        }
        mood(store, "left", "gone").await;
    }
    stack.relay().await;
    stack.clock.set("2026-03-11T01:30:00Z");
    let mut dice = StdRng::seed_from_u64(1);
    let mut kills = 0;
    while !is_complete(&stack).await {
        let [one, other] = [(); 2].map(|()| {
            let mut calls_left = dice.random_range(1..500_u32);
            move |_: &foldbook_tests::Call| calls_left.checked_sub(1).map(|left| calls_left = left).is_none()
        });
        let (first, second) = (stack.another().await, stack.another().await);
        let ticks = join(crashing(&first, one, first.tick()), crashing(&second, other, second.tick())).await;
        kills += usize::from(ticks.0.is_none()) + usize::from(ticks.1.is_none());
        stack.relay().await;
    }
    assert!(kills >= 2, "{kills}");
    for (store, rows) in &tenants {
        for row in 0..*rows {
            assert_eq!(notes(store, &row.to_string()).await, ["2026-03-11"], "row {row}");
        }
        assert_eq!(notes(store, "left").await, [""; 0]);
    }
}

#[tokio::test]
async fn a_row_that_refuses_fails_or_waits_holds_up_no_other_and_no_later_night() {
    let stack = Stack::new(nightly).await;
    for (desk, own) in [("a", "no"), ("b", "broken"), ("c", "later"), ("d", "yes")] {
        mood(&stack.store, desk, own).await;
    }
    pass(&stack, 14 * HOUR).await;
    assert_eq!(concerns(&stack.store).await, ["refused-step", "stuck-timer"]);
    mood(&stack.store, "c", "yes").await;
    pass(&stack, DAY).await;
    mood(&stack.store, "b", "yes").await;
    pass(&stack, HOUR).await;
    for desk in ["b", "c", "d"] {
        let mut nights = notes(&stack.store, desk).await;
        nights.sort();
        assert_eq!(nights, ["2026-03-11", "2026-03-12"], "{desk}");
    }
    let kept = RefusedAdmin::of(&stack.store).refused_steps(10).await.unwrap();
    assert_eq!(
        Vec::from_iter(kept.iter().map(|step| format!("{}/{}", step.sender, step.step))),
        ["schedule:nightly/2026-03-11", "schedule:nightly/2026-03-12"]
    );
}

#[tokio::test]
async fn it_runs_in_each_tenant_and_a_paused_one_catches_up_in_order() {
    let daily = || app().schedule::<Desk>("daily", Schedule::new("0 0 * * *", "UTC"), "main", note(""));
    let stack = with_tenants(daily).await;
    let [acme, bolt, late, gone] = ["acme", "bolt", "late", "gone"].map(|name| store_of(&stack.store, name));
    for store in [&acme, &bolt, &gone] {
        mood(store, "any", "yes").await;
    }
    pass(&stack, DAY).await;
    let admin = TenantAdmin::of(&stack.store);
    admin.pause(&"bolt".parse().unwrap(), "sam", "a test").await.unwrap();
    admin.close_tenant(&"gone".parse().unwrap(), "sam").await.unwrap();
    mood(&late, "any", "yes").await;
    assert_eq!(waiting(&late).await, ["schedule late/- daily"]);
    stack.relay().await;
    stack.clock.advance(12 * HOUR);
    assert!(!Health::of(&late).check(None).await.unwrap().complete);
    pass(&stack, 36 * HOUR).await;
    assert_eq!(notes(&bolt, "main").await, ["2026-03-11"]);
    admin.resume(&"bolt".parse().unwrap(), false).await.unwrap();
    pass(&stack, MINUTE).await;
    let days = strings(&["2026-03-11", "2026-03-12", "2026-03-13"]);
    assert_eq!([notes(&acme, "main").await, notes(&bolt, "main").await], [days.clone(), days.clone()]);
    assert_eq!(notes(&late, "main").await, days[1..]);
    assert_eq!(notes(&store_of(&stack.store, "default"), "main").await, [""; 0]);
    admin.delete_tenant(&"gone".parse().unwrap(), Duration::ZERO).await.unwrap();
    assert_eq!(concerns(&stack.store).await, [""; 0]);
    assert_eq!(waiting(&stack.store).await.len(), 4);
    assert!(stack.scan("state").await.iter().all(|item| !item["pk"].as_s().unwrap().contains("gone")));
}

#[tokio::test]
async fn a_tick_between_occurrences_costs_the_same_for_any_number_of_tenants() {
    let stack = with_tenants(nightly).await;
    let mut calls = Vec::new();
    for tenants in [0..1, 1..12] {
        for number in tenants {
            mood(&store_of(&stack.store, &format!("t{number}")), "a", "yes").await;
        }
        pass(&stack, DAY).await;
        stack.faults.take_calls();
        stack.tick().await;
        calls.push(stack.faults.take_calls().len());
    }
    assert_eq!(calls[0], calls[1]);
}

#[tokio::test]
async fn a_row_that_gives_no_command_stops_the_run_in_plain_sight() {
    let nightly = Schedule::new("30 2 * * *", "UTC");
    let stack = Stack::new(move || {
        app().schedule_for_each::<Staffed, Desk>("nightly", nightly.clone(), "all", |_, _| ("no id".into(), note("")))
    })
    .await;
    mood(&stack.store, "a", "yes").await;
    pass(&stack, 15 * HOUR).await;
    let attention = Health::of(&stack.store).status(0).await.unwrap().attention;
    assert!(
        attention[0].what.starts_with("the schedule nightly fails for 2026-03-11T02:30:00.000Z: the row \"a\""),
        "{attention:?}"
    );
}

#[tokio::test]
async fn a_run_that_gets_on_but_is_overtaken_by_the_next_night_needs_attention() {
    let stack = Stack::new(nightly).await;
    for row in 0..150 {
        mood(&stack.store, &row.to_string(), "yes").await;
    }
    stack.relay().await;
    stack.clock.set("2026-03-12T02:00:00Z");
    let mut pages = 0;
    let at_the_second_page = move |call: &foldbook_tests::Call| {
        pages += usize::from(call.is("Query", "views"));
        pages == 2
    };
    assert!(crashing(&stack, at_the_second_page, stack.tick()).await.is_none());
    assert_eq!(notes(&stack.store, "0").await, ["2026-03-11"]);
    assert_eq!(concerns(&stack.store).await, ["stuck-schedule"]);
}

#[test]
fn a_bad_schedule_stops_the_start_and_names_the_cause() {
    let over = |listing| {
        app().schedule_for_each::<Staffed, Desk>("job", Schedule::new("0 0 * * *", "UTC"), listing, |id, _| {
            (id.into(), note(""))
        })
    };
    let one = |app: App, name, rule, zone| app.schedule::<Desk>(name, Schedule::new(rule, zone), "main", note(""));
    for (app, cause) in [
        (one(app(), "job", "0 25 * * *", "UTC"), "the schedule job: the rule \"0 25 * * *\" is not valid"),
        (one(app(), "job", "0 0 * * *", "Europe/Berln"), "the schedule job: \"Europe/Berln\" is not a zone"),
        (one(app(), "A job", "0 0 * * *", "UTC"), "its name must be"),
        (one(nightly(), "nightly", "0 0 * * *", "UTC"), "the schedule nightly is registered twice"),
        (one(App::new("none"), "job", "0 0 * * *", "UTC"), "the aggregate desk is not registered"),
        (over("none"), "has no listing \"none\""),
        (over("by-mood"), "could move in the listing by-mood"),
    ] {
        let mistake = Domain::of(app).err().unwrap();
        assert!(mistake.contains(cause), "{mistake}");
    }
}
