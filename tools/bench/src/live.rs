//! What live notices cost a stream that nobody watches, and one that a page follows. Time is simulated.

use crate::{
    Result,
    ledger_costs::Caller,
    rig::{Rig, deadline, ensure},
    table,
};
use foldbook::lambda::handlers;
use serde_json::json;

const DEPOSITS: usize = 100;

pub async fn run() -> Result {
    table(&["A ledger deposit, alone in its batch", "DynamoDB requests", "Write units", "Read units", "Other calls"]);
    deposits("Live notices off", None).await?;
    deposits("On, while another account is watched", Some("other")).await?;
    deposits("Watched by one page, with its next read", Some("0")).await
}

async fn deposits(case: &str, watched: Option<&str>) -> Result {
    let mut rig = Rig::new().await?;
    rig.resources.feed_partitions = 1;
    rig.resources.live_url.take_if(|_| watched.is_none());
    let relay = rig.deployed(ledger::app()).await?;
    let mut caller = Caller::of(rig.instance(ledger::app())?);
    let mut socket = rig.emulator.sockets().open();
    for account in ["0", "other"] {
        caller.send(&format!("/accounts/{account}/open"), Some(json!({"currency": "USD"}))).await?;
    }
    rig.relay(&relay, 1).await?;
    let watch = watched.map(|account| format!("/views/account-summary/{account}?watch={}", socket.id));
    let mut notices = 0;
    let mut must_read = true;
    for deposit in 0..=DEPOSITS {
        if let Some(path) = watch.as_ref().filter(|_| must_read) {
            caller.send(path, None).await?;
            handlers::work(&relay, &rig.work().await?, deadline()).await;
        }
        match deposit {
            0 => drop(rig.meter.take()),
            DEPOSITS => break,
            _ => {}
        }
        caller.send("/accounts/0/deposit", Some(json!({"amount": 100}))).await?;
        rig.relay(&relay, 1).await?;
        handlers::work(&relay, &rig.work().await?, deadline()).await;
        must_read = socket.messages.try_recv().is_ok();
        notices += usize::from(must_read);
    }
    ensure(notices == if watched == Some("0") { DEPOSITS } else { 0 }, "the page has heard too much or too little")?;
    let bill = rig.meter.take();
    let each =
        [bill.requests, bill.writes, bill.reads, bill.other_calls].map(|sum| format!("{:.2}", sum / DEPOSITS as f64));
    println!("| {case} | {} |", each.join(" | "));
    Ok(())
}
