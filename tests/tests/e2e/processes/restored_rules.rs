//! The app's schedules after a restore that goes back past deploys and cancels.

use super::{desks::*, *};
use crate::{
    tables::Backup,
    tenants::{store_of, with_tenants},
};
use foldbook_core::App;

const EVENTS: &[&str] = &["events"];
const STATE: &[&str] = &["state"];
const BOTH: &[&str] = &["events", "state"];
const NIGHTLY: &str = "30 2 * * *";

/// The days of March for which a row has got the command.
async fn days(store: &Store) -> Vec<u8> {
    notes(store, "row").await.iter().map(|date| date[8..].parse().unwrap()).collect()
}

/// Restores the backup, and runs `app` on it for a day.
async fn a_day_after(backup: Backup, stack: Stack, app: App) -> (Stack, Instance) {
    let stack = backup.restore(stack).await;
    let new = stack.another_with(app).await;
    new.tick().await;
    pass_on(&stack, &new, DAY).await;
    (stack, new)
}

/// The nightly rule runs until noon on 12 March, a day after the backup. Each of `later` is then deployed for two days. The
/// tables go back under the code of `then`, which runs for a day.
async fn days_after_a_restore(tables: &[&'static str], later: Vec<App>, then: &str) -> Vec<u8> {
    let stack = Stack::new(nightly).await;
    mood(&stack.store, "row", "yes").await;
    pass(&stack, DAY).await;
    let backup = Backup::of(&stack, tables).await;
    pass(&stack, DAY).await;
    for (app, name) in later.into_iter().zip(["second", "third"]) {
        pass_on(&stack, &stack.deploy(app.built_from(name)).await, 2 * DAY).await;
    }
    let (_stack, new) = a_day_after(backup, stack, with_nightly(then).built_from("then")).await;
    assert_eq!(concerns(&new.store).await, [""; 0]);
    days(&new.store).await
}

#[tokio::test]
async fn each_rules_occurrences_are_sent_once() {
    for tables in [STATE, BOTH, EVENTS] {
        for (rule, expected) in [("0 4 * * *", &[11, 12, 13, 14, 15][..]), ("0 4 14 * *", &[11, 12, 14])] {
            assert_eq!(days_after_a_restore(tables, vec![with_nightly(rule)], rule).await, expected, "{tables:?}");
        }
    }
}

#[tokio::test]
async fn a_rule_that_was_taken_back_gives_its_time_to_the_one_before() {
    for tables in [BOTH, EVENTS] {
        let days = days_after_a_restore(tables, vec![with_nightly("0 4,5 * * *")], NIGHTLY).await;
        assert_eq!(days, [11, 12, 13, 14, 15], "{tables:?}");
    }
}

#[tokio::test]
async fn no_other_rule_is_sent_in_place_of_one_that_was_undone() {
    for tables in [BOTH, EVENTS] {
        let days = days_after_a_restore(tables, vec![with_nightly("0 4 14 * *")], "0 4 * * *").await;
        assert_eq!(days, [11, 12, 15], "{tables:?}");
    }
}

#[tokio::test]
async fn a_time_with_no_occurrence_or_no_schedule_gets_none() {
    for tables in [STATE, BOTH] {
        let days = days_after_a_restore(tables, vec![with_nightly("0 0 1 * *")], NIGHTLY).await;
        assert_eq!(days, [11, 12, 15], "{tables:?}");
    }
}

#[tokio::test]
async fn a_schedule_that_was_removed_and_added_again_leaves_out_the_time_between() {
    for tables in [STATE, BOTH, EVENTS] {
        let days = days_after_a_restore(tables, vec![app(), nightly()], NIGHTLY).await;
        assert_eq!(days, [11, 12, 15, 16, 17], "{tables:?}");
    }
}

#[tokio::test]
async fn a_schedule_that_is_newer_than_the_backup_counts_from_its_deploy() {
    let stack = Stack::new(app).await;
    mood(&stack.store, "row", "yes").await;
    pass(&stack, DAY).await;
    let backup = Backup::of(&stack, BOTH).await;
    pass(&stack, DAY).await;
    pass_on(&stack, &stack.deploy(nightly().built_from("added")).await, 2 * DAY).await;
    let (_stack, new) = a_day_after(backup, stack, nightly().built_from("added")).await;
    assert_eq!(days(&new.store).await, [13, 14, 15]);
}

#[tokio::test]
async fn a_tenant_that_had_no_occurrence_before_the_backup_gets_the_old_rules_too() {
    let stack = with_tenants(nightly).await;
    pass(&stack, DAY).await;
    mood(&store_of(&stack.store, "acme"), "row", "yes").await;
    pass(&stack, HOUR).await;
    let backup = Backup::of(&stack, BOTH).await;
    pass(&stack, DAY).await;
    let changed = || with_nightly("0 4 * * *").built_from("changed");
    pass_on(&stack, &stack.deploy(changed()).await, DAY).await;
    let (_stack, new) = a_day_after(backup, stack, changed()).await;
    assert_eq!(days(&store_of(&new.store, "acme")).await, [12, 13, 14]);
}

#[tokio::test]
async fn a_cancelled_night_stays_out_and_the_lost_ones_before_it_come_again() {
    let stack = Stack::new(nightly).await;
    mood(&stack.store, "row", "yes").await;
    pass(&stack, DAY).await;
    let backup = Backup::of(&stack, EVENTS).await;
    pass(&stack, DAY).await;
    stack.clock.advance(DAY);
    TimerAdmin::of(&stack.store).cancel(operating::request(None, "nightly")).await.unwrap();
    let stack = backup.restore(stack).await;
    stack.tick().await;
    pass(&stack, DAY).await;
    assert_eq!(days(&stack.store).await, [11, 12, 14]);
}
