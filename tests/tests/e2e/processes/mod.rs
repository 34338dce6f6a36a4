//! Long processes: branches, schedules, and work that has to wait.

mod app_schedules;
mod branches;
mod desks;
mod effects;
mod not_yet;
mod operating;
mod restored_rules;
mod schedules;
mod surviving;

use desks::{Desk, Do};
use foldbook::{
    Request, Store,
    audit::{Health, Upcoming},
    operate::TimerAdmin,
};
use foldbook_core::Caller;
use foldbook_tests::{Instance, Stack};
use serde_json::{Value, json};
use std::time::Duration;

async fn send(store: &Store, desk: &str, command: Do) {
    store.execute::<Desk>(desk, command, Request::by(Caller::local())).await.unwrap();
}

async fn mood(store: &Store, desk: &str, mood: &str) {
    send(store, desk, Do::Mood { mood: mood.into() }).await;
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}

fn fan(text: &str, desks: &[&str]) -> Do {
    Do::Fan { text: text.into(), desks: strings(desks) }
}

fn every(rule: &str) -> Do {
    Do::Every { rule: rule.into(), zone: "Europe/Berlin".into(), skips: false }
}

fn letter(id: &str, data: Value) -> String {
    json!({"specversion": "1.0", "source": "/post", "id": id, "type": "letter.v1", "data": data}).to_string()
}

async fn notes(store: &Store, desk: &str) -> Vec<String> {
    store.load::<Desk>(desk, &Caller::local()).await.unwrap().map(|loaded| loaded.state.notes).unwrap_or_default()
}

/// Lets time pass with all functions running.
pub async fn pass(stack: &Stack, span: Duration) {
    pass_on(stack, stack, span).await;
}

async fn pass_on(stack: &Stack, instance: &Instance, span: Duration) {
    let end = stack.clock.now() + span;
    for _ in 0..1000 {
        stack.relay_on(instance).await;
        if !instance.tick().await.was_idle() {
            continue;
        } else if stack.clock.now() >= end {
            return;
        }
        stack.clock.set(&Upcoming::of(&instance.store).next_stop(end).await.unwrap().to_string());
    }
    panic!("the stack does not come to rest: {:?}", instance.tick().await);
}

/// The kinds of what needs attention.
pub async fn concerns(store: &Store) -> Vec<&'static str> {
    Health::of(store).status(usize::MAX).await.unwrap().attention.iter().map(|concern| concern.kind).collect()
}

/// As `kind stream name`.
async fn waiting(store: &Store) -> Vec<String> {
    let timers = TimerAdmin::of(store).timers(1000).await.unwrap().into_iter();
    let stream = |timer: &foldbook::operate::ListedTimer| timer.stream.as_ref().map_or("-".into(), ToString::to_string);
    let mut all = Vec::from_iter(
        timers.map(|timer| format!("{} {} {}", timer.kind, timer.tenant.scoped(stream(&timer)), timer.name)),
    );
    all.sort();
    all
}
