//! Branches, schedules and waits through a deploy, a pause, an export and a restore.

use super::{desks::*, *};
use crate::{messaging::support::is_complete, tables::Backup};
use foldbook::{
    copy::{Copier, PendingWork},
    operate::{DeployAdmin, InboxAdmin, TenantAdmin},
};
use foldbook_core::{App, Tenant};

/// A branch, a saga's step and a message wait for the desk `b`. Two schedules are pending.
async fn with_all_waiting() -> Stack {
    let stack = Stack::new(nightly).await;
    mood(&stack.store, "row", "yes").await;
    mood(&stack.store, "b", "later").await;
    send(&stack.store, "hub", fan("branch", &["b"])).await;
    send(&stack.store, "teller", Do::Tell { text: "step".into(), desks: strings(&["b"]) }).await;
    send(&stack.store, "daily", every("0 12 * * *")).await;
    InboxAdmin::of(&stack.store).receive(&letter("message", json!({"desks": ["b"]}))).await.unwrap();
    pass(&stack, 20 * MINUTE).await;
    stack
}

/// It ends on 13 March, at about a quarter past one in Berlin.
async fn assert_all_ends_once(stack: &Stack, instance: &Instance) {
    pass_on(stack, instance, 5 * MINUTE).await;
    mood(&instance.store, "b", "yes").await;
    pass_on(
        stack,
        instance,
        "2026-03-13T12:15:00Z".parse::<foldbook_core::Timestamp>().unwrap().since(stack.clock.now()),
    )
    .await;
    let days = ["2026-03-11", "2026-03-12", "2026-03-13"];
    let mut got = notes(&instance.store, "b").await;
    got.sort();
    assert_eq!(got, [&days[..], &["branch", "message", "step"]].concat());
    assert_eq!([notes(&instance.store, "row").await, notes(&instance.store, "daily").await], [days; 2]);
    assert_eq!([notes(&instance.store, "hub").await, notes(&instance.store, "log").await], [["bell"], ["b"]]);
    assert!(Health::of(&instance.store).check(None).await.unwrap().complete);
}

#[tokio::test]
async fn they_survive_a_deploy() {
    let stack = with_all_waiting().await;
    assert_all_ends_once(&stack, &stack.deploy(nightly().built_from("next")).await).await;
}

#[tokio::test]
async fn they_survive_a_pause_that_is_longer_than_their_patience() {
    let stack = with_all_waiting().await;
    let admin = TenantAdmin::of(&stack.store);
    admin.pause(&Tenant::default(), "sam", "a test").await.unwrap();
    pass(&stack, 2 * DAY).await;
    assert_eq!(notes(&stack.store, "row").await, [""; 0]);
    admin.resume(&Tenant::default(), false).await.unwrap();
    assert_all_ends_once(&stack, &stack).await;
}

async fn import(source: &Stack, copy: &Instance, pending: PendingWork) {
    let mut file = Vec::new();
    Copier::of(&source.store).export(true, &mut file).await.unwrap();
    Copier::of(&copy.store).with_pending_work(pending).import(std::io::Cursor::new(file)).await.unwrap();
}

#[tokio::test]
async fn a_night_that_an_import_owes_waits_for_the_rows() {
    let copy = imported(&with_all_waiting().await, PendingWork::Resume).await;
    copy.records().await;
    for _ in 0..3 {
        copy.tick().await;
    }
    assert_eq!(notes(&copy.store, "row").await, ["2026-03-11"]);
}

async fn imported(source: &Stack, pending: PendingWork) -> Stack {
    let copy = Stack::unstarted(nightly, |_| {}).await;
    // By then the copy has begun the app's schedule by itself, after the night that the source still owes.
    copy.clock.set("2026-03-11T12:00:00Z");
    copy.tick().await;
    import(source, &copy, pending).await;
    copy
}

#[tokio::test]
async fn they_survive_an_export_and_wait_for_the_operators_word() {
    let source = with_all_waiting().await;
    let copy = imported(&source, PendingWork::Pause).await;
    pass(&copy, HOUR / 2).await;
    assert_eq!([notes(&copy.store, "row").await, notes(&copy.store, "daily").await], [[""; 0]; 2]);
    TenantAdmin::of(&copy.store).resume(&Tenant::default(), false).await.unwrap();
    assert_all_ends_once(&copy, &copy).await;
    // A second import of the file takes no schedule back, so a newer row gets no earlier night.
    mood(&copy.store, "newer", "yes").await;
    import(&source, &copy, PendingWork::Resume).await;
    pass(&copy, MINUTE).await;
    assert_eq!(notes(&copy.store, "newer").await, [""; 0]);

    let dropped = imported(&source, PendingWork::Drop).await;
    mood(&dropped.store, "b", "gone").await;
    pass(&dropped, DAY).await;
    assert_eq!([notes(&dropped.store, "b").await, notes(&dropped.store, "daily").await], [[""; 0]; 2]);
    assert_eq!(notes(&dropped.store, "row").await, ["2026-03-12"]);
}

#[tokio::test]
async fn a_copy_into_code_with_another_rule_or_no_such_schedule_is_like_a_deploy() {
    let source = Stack::new(nightly).await;
    mood(&source.store, "row", "yes").await;
    pass(&source, MINUTE).await;
    let monthly = || with_nightly("0 0 1 * *");
    let [imported, rewritten, without] = [Stack::new(monthly).await, Stack::new(monthly).await, Stack::new(app).await];
    for copy in [&imported, &rewritten, &without] {
        copy.clock.set("2026-03-11T12:00:00Z");
        copy.tick().await;
    }
    import(&source, &imported, PendingWork::Resume).await;
    import(&source, &without, PendingWork::Resume).await;
    let rewriter = Copier::of(&rewritten.store).with_pending_work(PendingWork::Resume);
    let report = rewriter.rewrite(&Copier::of(&source.store), Default::default(), std::io::sink()).await.unwrap();
    assert_eq!(report.adopted.problems, [""; 0]);
    for copy in [&imported, &rewritten] {
        pass(copy, 25 * DAY).await;
        assert_eq!(notes(&copy.store, "row").await, ["2026-03-11", "2026-04-01"]);
    }
    pass(&without, MINUTE).await;
    assert_eq!(concerns(&without.store).await, ["stuck-schedule"]);
    TimerAdmin::of(&without.store).cancel(operating::request(None, "nightly")).await.unwrap();
    import(&source, &without, PendingWork::Pause).await;
    mood(&without.store, "row", "unpaused").await;
}

#[tokio::test]
async fn they_survive_a_restore_of_the_events_or_the_state() {
    for tables in [&["events"][..], &["state"], &["events", "state"]] {
        let stack = with_all_waiting().await;
        stack.clock.advance(10 * MINUTE);
        let backup = Backup::of(&stack, tables).await;
        stack.clock.advance(10 * MINUTE);
        mood(&stack.store, "b", "yes").await;
        pass(&stack, 2 * DAY).await;
        assert!(is_complete(&stack).await);
        let stack = backup.restore(stack).await;
        stack.tick().await;
        InboxAdmin::of(&stack.store).receive(&letter("message", json!({"desks": ["b"]}))).await.unwrap();
        assert_all_ends_once(&stack, &stack).await;
    }
}

#[tokio::test]
async fn a_later_export_moves_on_a_schedule_that_has_another_rule_here() {
    let source = Stack::new(nightly).await;
    let copy = Stack::new(|| with_nightly("0 4 * * *")).await;
    mood(&source.store, "row", "yes").await;
    for _ in 0..2 {
        pass(&source, DAY).await;
        copy.clock.advance(DAY);
        import(&source, &copy, PendingWork::Pause).await;
    }
    TenantAdmin::of(&copy.store).resume(&Tenant::default(), false).await.unwrap();
    pass(&copy, DAY).await;
    assert_eq!(notes(&copy.store, "row").await, ["2026-03-11", "2026-03-12", "2026-03-13"]);
}

#[tokio::test]
async fn an_import_goes_by_the_rule_that_is_deployed_and_not_by_its_own() {
    let monthly = || with_nightly("0 0 1 * *").built_from("deployed");
    let (source, copy) = (Stack::new(monthly).await, Stack::new(monthly).await);
    mood(&source.store, "row", "yes").await;
    pass(&source, MINUTE).await;
    let laptop = copy.another_with(nightly()).await;
    import(&source, &laptop, PendingWork::Resume).await;
    pass(&copy, 25 * DAY).await;
    assert_eq!(notes(&copy.store, "row").await, ["2026-04-01"]);
}

async fn findings(stack: &Stack, app: App) -> String {
    let found =
        DeployAdmin::of(&stack.another_with(app.built_from("edited")).await.store).compare().await.unwrap().findings;
    Vec::from_iter(found.iter().map(|finding| format!("{:?}: {finding}", finding.kind))).join("\n")
}

#[tokio::test]
async fn the_check_of_a_deploy_covers_them() {
    let stack = with_all_waiting().await;
    assert_eq!(findings(&stack, nightly()).await, "");
    let without_the_saga = App::new("desks").aggregate::<Desk>().inbox::<Letter>().projection::<Staffed>();
    for (app, expected) in [
        (edited::<1>(), "Refused: the branch \"clerk@b\" waits on desk-hub: this code has no branch \"b\""),
        (edited::<2>(), "Refused: the branch \"clerk@b\" waits on desk-hub: its step \"b/start\" has been sent"),
        (
            edited::<3>(),
            "Warning: the schedule \"clerk/every\" of desk-daily keeps its rule, 0 12 * * * in Europe/Berlin",
        ),
        (without_the_saga, "Refused: saga:clerk has parked work on desk-teller"),
        (app(), "Warning: the schedule nightly ends, and will not run at 2026-03-11T01:30"),
        (
            with_nightly("0 4 * * *"),
            "Warning: the schedule nightly next runs at 2026-03-11T03:00:00.000Z, and not at 2026-03-11T01:30",
        ),
    ] {
        let found = findings(&stack, app).await;
        assert!(found.contains(expected), "{expected}\n\n{found}");
    }
    stack.clock.advance(DAY);
    assert!(
        findings(&stack, app()).await.contains("Refused: the schedule nightly has not finished for 2026-03-11T01:30")
    );
}

#[tokio::test]
async fn the_check_of_a_deploy_covers_the_later_events_of_a_branch() {
    let stack = Stack::new(app).await;
    mood(&stack.store, "b", "later").await;
    for text in ["kept", "dropped"] {
        send(&stack.store, "hub", fan(text, &["b"])).await;
    }
    pass(&stack, 20 * MINUTE).await;
    let found = findings(&stack, edited::<4>()).await;
    assert!(
        found.contains("Refused: the branch \"clerk@b\" waits on desk-hub") && found.contains("version 2"),
        "{found}"
    );
}

#[tokio::test]
async fn a_changed_rule_counts_from_its_deploy_and_a_removed_schedule_owes_nothing() {
    let stack = Stack::new(nightly).await;
    mood(&stack.store, "row", "yes").await;
    pass(&stack, DAY).await;
    pass_on(&stack, &stack.deploy(with_nightly("0 20 11,13 3 *").built_from("changed")).await, 3 * DAY).await;
    pass_on(&stack, &stack.deploy(app().built_from("removed")).await, 400 * DAY).await;
    pass_on(&stack, &stack.deploy(nightly().built_from("again")).await, DAY).await;
    assert_eq!(notes(&stack.store, "row").await, ["2026-03-11", "2026-03-11", "2026-03-13", "2027-04-19"]);
}

#[tokio::test]
async fn a_changed_rule_still_sends_all_that_is_owed_and_nothing_that_was_cancelled() {
    let stack = Stack::new(nightly).await;
    mood(&stack.store, "row", "yes").await;
    stack.relay().await;
    stack.clock.advance(3 * DAY);
    let changed = stack.deploy(with_nightly("0 4 * * *").built_from("changed")).await;
    TimerAdmin::of(&changed.store).cancel(operating::request(None, "nightly")).await.unwrap();
    pass_on(&stack, &stack.deploy(with_nightly("0 4 * 3 *").built_from("again")).await, 2 * DAY).await;
    assert_eq!(notes(&stack.store, "row").await, ["2026-03-11", "2026-03-12", "2026-03-13", "2026-03-15"]);
}

#[tokio::test]
async fn a_rollback_that_lacks_an_owed_schedule_needs_attention_until_that_is_cancelled() {
    let stack = Stack::new(|| app().built_from("first")).await;
    stack.deploy(nightly().built_from("second")).await;
    stack.clock.advance(DAY);
    let back = stack.deploy(app().built_from("first")).await;
    assert_eq!((concerns(&back.store).await, back.tick().await.concerns), (vec!["stuck-schedule"], 1));
    assert!(findings(&stack, nightly()).await.contains("comes back, and sends each occurrence since 2026-03-11T01:30"));
    TimerAdmin::of(&back.store).cancel(operating::request(None, "nightly")).await.unwrap();
    assert_eq!((back.tick().await.concerns, concerns(&back.store).await), (0, vec![]));
}

#[tokio::test]
async fn a_restore_names_an_effects_timer_that_it_cannot_bring_back_and_repeats_its_branches() {
    let phone = Phone::new(|call, steps| {
        steps.set_timer::<Desk>("poll", call.time + DAY, "a", Do::Call);
        steps.branch("slow", |steps| steps.send_internal::<Desk>("note", "slow", note("slow")));
        steps.branch("quick", |steps| steps.send_internal::<Desk>("note", "quick", note("quick")));
        Ok(())
    });
    let stack = Stack::new(move || app().effect(phone.clone())).await;
    send(&stack.store, "a", Do::Call).await;
    pass(&stack, 10 * MINUTE).await;
    // As at a moment when only the second branch had ended.
    let mut backup = Backup::of(&stack, &["events"]).await;
    backup.0[0].1.retain(|commit| commit["s"].as_s().unwrap() != "desk-slow");
    let stack = backup.restore(stack).await;
    stack.tick().await;
    pass(&stack, HOUR).await;
    assert_eq!([notes(&stack.store, "slow").await, notes(&stack.store, "quick").await], [["slow"], ["quick"]]);

    mood(&stack.store, "other", "yes").await;
    pass(&stack, HOUR).await;
    let backup = Backup::of(&stack, &["events"]).await;
    pass(&stack, DAY).await;
    let stack = backup.restore(stack).await;
    stack.tick().await;
    let attention = Health::of(&stack.store).status(0).await.unwrap().attention;
    assert!(
        attention.iter().any(|concern| concern.what == "desk-a refused restore/phone/poll: timer-lost"),
        "{attention:?}"
    );
}

#[tokio::test]
async fn a_restore_that_loses_a_later_setting_keeps_what_an_earlier_one_owed() {
    let stack = Stack::new(app).await;
    for _ in 0..2 {
        send(&stack.store, "daily", every("0 12 * * *")).await;
        stack.relay_without_workers().await;
        stack.clock.advance(DAY);
    }
    let backup = Backup::of(&stack, &["events"]).await;
    send(&stack.store, "daily", every("0 12 * * *")).await;
    pass(&stack, HOUR).await;
    let stack = backup.restore(stack).await;
    stack.tick().await;
    pass(&stack, HOUR).await;
    assert_eq!(notes(&stack.store, "daily").await, ["2026-03-11", "2026-03-12"]);
}

#[tokio::test]
async fn a_step_that_came_late_is_sent_again_after_a_second_restore_into_the_first_history() {
    let phone = Phone::new(|_, steps| {
        steps.send_internal::<Desk>("result", "b", note("charged"));
        Ok(())
    });
    let stack = Stack::new(move || app().effect(phone.clone())).await;
    mood(&stack.store, "b", "broken").await;
    send(&stack.store, "a", Do::Call).await;
    let mut backups = Vec::new();
    for text in ["first", "second", "third"] {
        pass(&stack, 10 * MINUTE).await;
        send(&stack.store, "a", note(text)).await;
        stack.relay().await;
        backups.push(Backup::of(&stack, &["events"]).await);
    }
    let mut stack = stack;
    for backup in &backups[..2] {
        stack.clock.advance(10 * MINUTE);
        stack = backup.restore(stack).await;
        stack.tick().await;
        send(&stack.store, "a", note("since")).await;
        mood(&stack.store, "b", "yes").await;
        pass(&stack, 20 * MINUTE).await;
        assert_eq!(notes(&stack.store, "b").await, ["charged"]);
    }
}
