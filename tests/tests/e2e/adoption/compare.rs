//! `compare`, between builds of one app.

use crate::tally::{self, add};
use foldbook::copy::{Copier, Difference, compare, record};
use foldbook_core::{App, erased::Domain};
use foldbook_tests::Stack;

pub fn differences(app: App, export: &[u8], recording: &[u8]) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(&Domain::of(app).unwrap(), export, recording, |difference| found.push(difference)).unwrap();
    found.sort_by(|a, b| (&a.of, &a.what).cmp(&(&b.of, &b.what)));
    found
}

#[tokio::test]
async fn a_recording_equals_what_the_store_serves_and_another_build_differs_from_it() {
    let (stack, mut export, mut recording) = (Stack::new(tally::with_total::<1>).await, Vec::new(), Vec::new());
    for (id, times) in [("a", 2), ("b", 3), ("a", 1)] {
        add(&stack.store, id, times).await;
    }
    stack.relay().await;
    Copier::of(&stack.store).export(false, &mut export).await.unwrap();
    let first = || tally::with_total::<1>().projection::<tally::Everyone>();
    assert_eq!(record(&Domain::of(first()).unwrap(), &export[..], &mut recording).unwrap(), 2 + 2 + 1);
    assert!(differences(first(), &export, &recording).is_empty());

    let found = differences(tally::with_total::<2>(), &export, &recording);
    let places = Vec::from_iter(found.iter().map(|one| (one.of.as_str(), one.after.is_some())));
    assert_eq!(places, [("shared", false), ("tally-a", true), ("tally-b", true)]);
    assert_eq!(serde_json::json!(found[1].before), stack.api.get("/views/total/a").await.ok()["data"]);

    let unread = differences(App::new(stack.store.domain().name), &export, &recording);
    assert_eq!(unread.iter().filter(|one| one.what == "error").count(), 2);
}
