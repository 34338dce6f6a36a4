//! A deploy together with erasure, archiving, rebuilds and imports.

use super::{club::*, findings, problems};
use foldbook::{
    copy::Copier,
    lambda::handlers,
    operate::{BuildAdmin, Rebuild},
};
use foldbook_tests::{Stack, deadline};
use serde_json::json;
use std::{io::Cursor, time::Duration};

#[tokio::test]
async fn erased_and_archived_streams_rebuild_no_view_and_still_show_a_changed_one() {
    let stack = Stack::new(|| club::<Member>("first").projection::<Card>()).await;
    for id in ["ann", "bob"] {
        join(&stack.api, id, id, id).await.ok();
        pay(&stack.api, id, 40).await.ok();
    }
    stack.api.post("/subjects/member-ann/forget", json!({})).await.ok();
    stack.relay().await;
    stack.clock.advance(Duration::from_hours(48));
    assert_eq!(handlers::archive(&stack.store, 1, deadline()).await.unwrap().commits, 2);
    assert_eq!(findings(&stack, club::<Member>("same").projection::<Card>()).await, [""; 0]);
    assert_eq!(
        findings(&stack, club::<Member>("changed").projection::<Card<30>>()).await,
        ["Handled: the view card is rebuilt, since this build gives member-ann other rows"]
    );
}

#[tokio::test]
async fn a_build_that_earlier_code_has_begun_and_holds_is_given_up() {
    let stack = Stack::new(|| club::<Member>("first").projection::<Card>()).await;
    pay(&stack.api, "ann", 40).await.ok();
    BuildAdmin::of(&stack.store).start_rebuild("card", Rebuild { hold: true, ..Rebuild::default() }).await.unwrap();
    stack.settle().await;
    let next = stack.deploy(club::<Member>("next").projection::<Card<30>>()).await;
    assert_eq!(next.api.get("/views/card/ann").await.ok()["data"]["paid"], 30);
    assert_eq!(problems(&next).await, [""; 0]);
}

#[tokio::test]
async fn an_import_under_a_renamed_saga_is_refused_until_the_name_is_declared() {
    let source = Stack::new(|| club::<Member>("first").saga::<Count<USUAL>>()).await;
    pay(&source.api, "ann", 40).await.ok();
    source.relay().await;
    pay(&source.api, "ann", 2).await.ok();
    let mut file = Vec::new();
    Copier::of(&source.store).export(true, &mut file).await.unwrap();

    let renamed = Stack::new(|| club::<Member>("renamed").saga::<Count<RENAMED>>()).await;
    let error = Copier::of(&renamed.store).import(Cursor::new(&file)).await.unwrap_err().to_string();
    assert!(error.contains(r#"FORMERLY: Option<&str> = Some("count")"#), "{error}");
    let declared = Stack::new(|| club::<Member>("declared").saga::<Count<DECLARED>>()).await;
    Copier::of(&declared.store)
        .with_pending_work(foldbook::copy::PendingWork::Resume)
        .import(Cursor::new(&file))
        .await
        .unwrap();
    declared.settle().await;
    assert_eq!(counted(&declared.api).await, 42);
    // The imported events are known to the check, like those that commands have made.
    assert_eq!(
        findings(&declared, club::<Misreader>("unfit")).await,
        ["Refused: member's stored events Pay v1 would lose the value of amount"]
    );
}
