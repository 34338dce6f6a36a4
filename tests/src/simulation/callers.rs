//! The app's users: they send commands and messages, read, and note what they were told.

use super::{
    journal::{Operation, PourTry, Pouring, Read, Seen, Target},
    pots::{Command, Fact, Kind, Pot, Pour, SECRET, SHARED_VIEWS, VIEWS},
    process::Process,
    world::World,
};
use axum::body::{Body, to_bytes};
use foldbook::{Batch, Error, Request};
use foldbook_core::{Caller, Personal, StreamId, Version};
use tower::ServiceExt;

/// Does one thing that changes a pot.
pub async fn act(process: &mut Process) {
    let world = process.world.clone();
    match world.below(40) {
        0 => forget(process).await,
        1..=3 => pay(&world),
        4..=11 => retry(process).await,
        _ => {
            let operation = new_operation(&world);
            world.journal().operations.insert(operation.id, operation.clone());
            send(process, &operation).await;
        }
    }
}

/// Adds to some pot, and says whether that was acknowledged.
pub async fn add(process: &mut Process) -> bool {
    let id = process.world.journal().new_id();
    let commands = vec![(process.world.any_pot(), vec![Fact::new(id, Kind::Add, 1)])];
    let operation = Operation { id, commands, keyed: false, expected: None };
    process.world.journal().operations.insert(id, operation.clone());
    send(process, &operation).await;
    process.world.journal().tries.iter().any(|one| matches!(one.what, (tried, Some(Ok(_))) if tried == id))
}

/// Repeats any keyed request: a finished one, a failed one, or one that another process has in hand.
pub async fn retry(process: &mut Process) {
    let keyed: Vec<Operation> = process.world.journal().operations.values().filter(|op| op.keyed).cloned().collect();
    if !keyed.is_empty() {
        let chosen = process.world.index(keyed.len());
        send(process, &keyed[chosen]).await;
    }
}

fn new_operation(world: &World) -> Operation {
    let (id, pot) = (world.journal().new_id(), world.any_pot());
    let neighbour = (pot + 1 + world.index(2)) % 3;
    let fact = |kind| Fact::new(id, kind, 1 + world.below(9) as i64);
    let facts = match world.below(24) {
        0 => Vec::new(),
        1..=4 => vec![fact(Kind::Add)],
        5..=6 => vec![fact(Kind::Add), fact(Kind::Add), fact(Kind::Add)],
        7..=10 => vec![fact(Kind::Take)],
        11..=14 => vec![Fact { other: neighbour as u64, ..fact(Kind::Send) }],
        15..=18 => vec![fact(Kind::Toggle)],
        19..=21 => vec![Fact { other: world.below(20_000), ..fact(Kind::Arm) }],
        22 => vec![fact(Kind::Disarm)],
        // A long name makes the state too large to be kept with the positions.
        _ => vec![Fact { name: Some(Personal::new(SECRET.repeat(1 + world.index(2) * 60))), ..fact(Kind::Name) }],
    };
    let (is_empty, head) = (facts.is_empty(), world.journal().heads()[pot]);
    let mut commands = vec![(pot, facts)];
    if !is_empty && world.one_in(8) {
        commands.push((neighbour, vec![fact(Kind::Add)]));
    }
    let expected = (commands.len() == 1 && head > 1 && world.one_in(6)).then(|| head - world.below(2));
    Operation { id, commands, keyed: !is_empty && !world.one_in(3), expected }
}

async fn send(process: &mut Process, operation: &Operation) {
    let mut request = Request::by(Caller::local());
    if operation.keyed {
        request = request.idempotency_key(&operation.id.to_string());
    }
    if let Some(version) = operation.expected {
        request = request.expected_version(Version::new(version));
    }
    let batch = operation.commands.iter().fold(Batch::default(), |batch, (pot, facts)| {
        batch.with::<Pot>(&pot.to_string(), Command::Record { facts: facts.clone() })
    });
    let before = process.world.journal().heads();
    let started = tokio::time::Instant::now();
    let answer = process.invoke(async |store, _| store.batch(batch, request).await).await;
    if matches!(&answer, Some(Err(error)) if error.to_string().contains("ThrottlingException")) {
        process.world.journal().throttled_requests.push(started.elapsed());
    }
    let answer = answer.map(|answer| Ok(answer?.iter().map(|done| done.version.get()).collect()));
    let mut journal = process.world.journal();
    let after = journal.heads();
    journal.tries.push(Seen { before, after, what: (operation.id, answer) });
}

/// Sends a new decision, or repeats any earlier one.
pub async fn pour(process: &mut Process) {
    let world = process.world.clone();
    let earlier = world.journal().pourings.clone();
    let pouring = if !earlier.is_empty() && world.one_in(3) {
        earlier[world.index(earlier.len())]
    } else {
        let op = world.journal().new_id();
        let pouring = Pouring { home: world.any_pot(), pour: Pour { op, amount: 1 + world.below(9) as i64 } };
        world.journal().pourings.push(pouring);
        pouring
    };
    let request = Request::by(Caller::local()).idempotency_key(&pouring.pour.op.to_string());
    let (home, before) = (pouring.home.to_string(), world.journal().heads());
    let answer = process.invoke(async |store, _| store.decide(&home, pouring.pour, request).await).await;
    let mut journal = world.journal();
    let after = journal.heads();
    journal.pour_tries.push(Seen { before, after, what: PourTry { pouring, answer } });
}

fn pay(world: &World) {
    let op = world.journal().new_id();
    world.journal().payments.push(op);
    world.send_payment(&world.tenants[0], &op.to_string(), world.any_pot(), op);
}

async fn forget(process: &mut Process) {
    let pot = process.world.any_pot();
    let subject = StreamId::of::<Pot>(&pot.to_string()).unwrap();
    process.world.journal().forgetting[pot].0 = true;
    let forgotten = process.attempt(async |store, _| match store.forget(&subject, &Caller::local()).await {
        Err(Error::NotFound(_)) => Ok(false),
        outcome => outcome.map(|_| true),
    });
    if forgotten.await == Some(true) {
        process.world.journal().forgetting[pot].1 = true;
    }
}

/// Reads something of some pot.
pub async fn look(process: &mut Process) {
    let world = process.world.clone();
    let pot = world.any_pot();
    let head = world.journal().heads()[pot];
    match world.below(17) {
        0..=1 => read(process, Target::State, pot).await,
        2 if head > 0 => read(process, Target::StateAt(1 + world.below(head)), pot).await,
        3 => read(process, Target::History, pot).await,
        4..=5 => drop(follow_feed(process, world.below(world.resources.feed_partitions.into()) as u32, 6).await),
        14.. if head > 0 => read(process, Target::CurrentRow(["totals", "odd"][world.index(2)], head), pot).await,
        choice => read(process, Target::View(VIEWS[choice as usize % VIEWS.len()]), pot).await,
    }
}

pub async fn read(process: &mut Process, of: Target, pot: usize) {
    let path = match of {
        Target::State => format!("/pots/{pot}"),
        Target::StateAt(version) => format!("/pots/{pot}?version={version}"),
        Target::History => format!("/pots/{pot}/events?limit=1000"),
        Target::Listing(listing) => format!("/views/odd?listing={listing}"),
        Target::View(view) if SHARED_VIEWS.contains(&view) => format!("/views/{view}/all"),
        Target::View(view) => format!("/views/{view}/{pot}"),
        Target::CurrentRow(view, version) => format!("/views/{view}/{pot}?min_version={version}"),
    };
    let request = axum::http::Request::get(path).extension(Caller::local()).body(Body::empty()).unwrap();
    let before = process.world.journal().heads();
    let forgotten = process.world.journal().forgetting[pot].1;
    let answer = process.invoke(async |store, _| {
        let Ok(response) = foldbook::http::router(store.clone()).oneshot(request).await;
        (response.status().as_u16(), to_bytes(response.into_body(), usize::MAX).await.unwrap())
    });
    let Some((status, body)) = answer.await else { return };
    let body: serde_json::Value = serde_json::from_slice(&body).unwrap();
    // Any call may fail, but a pot's own row never has to wait for the relay.
    let has_waited = matches!(of, Target::CurrentRow(..)) && body["code"] == "view-not-ready";
    if status == 503 && !has_waited {
        return;
    }
    let mut journal = process.world.journal();
    let after = journal.heads();
    journal.reads.push(Seen { before, after, what: Read { of, pot, status, body, forgotten } });
}

/// Reads on from the last event that was got, and says whether more were waiting.
pub async fn follow_feed(process: &mut Process, partition: u32, limit: usize) -> bool {
    let after = process.world.journal().feed.entry(partition).or_default().last().and_then(|last| last.position);
    let page =
        process.attempt(async |store, _| store.feed(partition, after.unwrap_or(0), limit, &Caller::local()).await);
    let Some(page) = page.await else { return false };
    process.world.journal().feed.entry(partition).or_default().extend(page.items);
    page.more
}
