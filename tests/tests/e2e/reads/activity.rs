//! The console's recent activity.

use crate::{
    tables::Backup,
    tally::{Command, add, bare, run},
    tenants::store_of,
};
use foldbook::{
    Event, Store,
    audit::{Activity, EventFilter, PersonalValues},
};
use foldbook_tests::Stack;
use std::{collections::BTreeSet, time::Duration};

/// Every page, and how many those were.
async fn all(store: &Store, filter: &EventFilter) -> (Vec<Event>, usize) {
    let (mut events, mut pages, mut cursor) = (Vec::new(), 0, None::<String>);
    loop {
        let page = Activity::of(store).recent(filter, cursor.as_deref(), PersonalValues::Withheld).await.unwrap();
        events.extend(page.items);
        pages += 1;
        cursor = page.next;
        if cursor.is_none() {
            return (events, pages);
        }
    }
}

#[tokio::test]
async fn it_goes_back_through_all_tenants_and_partitions_with_each_event_once() {
    let stack = Stack::unstarted(bare, |resources| {
        resources.tenant_claim = Some("org".into());
        resources.feed_partitions = 2;
    })
    .await;
    stack.tick().await;
    let mut times = Vec::new();
    for round in 0..40 {
        stack.clock.advance(Duration::from_secs(60));
        times.push(stack.clock.now());
        let tenant = store_of(&stack.store, ["acme", "globex"][round % 2]);
        add(&tenant, &(round % 5).to_string(), if round == 7 { 250 } else { 2 }).await;
        run(&tenant, "flags", Command::Flag).await;
        stack.relay().await;
    }
    stack.faults.take_calls();
    let (events, pages) = all(&stack.store, &EventFilter::default()).await;
    let distinct = BTreeSet::from_iter(events.iter().map(|event| (&event.tenant, &event.stream, event.version)));
    assert_eq!((events.len(), distinct.len()), (368, 368));
    assert!(pages > 3 && events[0].time >= times[39] && events[367].time < times[1]);

    let flags = EventFilter { types: vec!["Flagged".into()], ..EventFilter::default() };
    assert_eq!(all(&stack.store, &flags).await.0.len(), 40);
    let ten_rounds = EventFilter { since: Some(times[10]), until: Some(times[19] + Duration::from_secs(59)), ..flags };
    assert_eq!(all(&stack.store, &ten_rounds).await.0.len(), 10);
    assert_eq!(all(&store_of(&stack.store, "acme"), &ten_rounds).await.0.len(), 5);
    assert!(stack.faults.take_calls().iter().all(|call| call.operation != "Scan"));
}

#[tokio::test]
async fn it_goes_back_over_a_restores_jump() {
    let stack = Stack::new(bare).await;
    add(&stack.store, "a", 1).await;
    stack.relay().await;
    let backup = Backup::of(&stack, &["events"]).await;
    stack.clock.advance(Duration::from_secs(600));
    add(&stack.store, "lost", 1).await;
    stack.relay().await;
    let stack = backup.restore(stack).await;
    stack.tick().await;
    add(&stack.store, "b", 1).await;
    stack.relay().await;
    let (events, _) = all(&stack.store, &EventFilter::default()).await;
    assert_eq!(Vec::from_iter(events.iter().map(|event| event.stream.as_str())), ["tally-b", "tally-a"]);
}
