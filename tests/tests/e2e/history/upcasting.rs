//! Five releases of one domain on the same tables.

use crate::tables::commit;
use foldbook::{
    audit::{EventFilter, EventLister, Verifier},
    operate::ParkedAdmin,
};
use foldbook_core::prelude::*;
use foldbook_tests::{Instance, Stack, column};
use serde_json::json;

/// A release whose one event is `$event { $field }`.
macro_rules! release {
    ($name:ident, $event:ident { $field:ident }, $upcasters:expr) => {
        mod $name {
            use foldbook_core::prelude::*;

            #[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
            struct Till {
                total: u64,
            }

            #[derive(Clone, Serialize, Deserialize, JsonSchema)]
            enum Command {
                Pay { amount: u64 },
            }

            #[derive(Clone, Serialize, Deserialize, JsonSchema)]
            enum Event {
                $event { $field: u64 },
            }

            impl Aggregate for Till {
                const NAME: &str = "till";
                const COLLECTION: &str = "tills";
                type Command = Command;
                type Internal = ();
                type Event = Event;

                fn decide(&self, Command::Pay { amount }: Command, _: &Context<Self>) -> Decision<Event> {
                    Ok(vec![Event::$event { $field: amount }])
                }

                fn evolve(&mut self, event: &Recorded<Event>) {
                    let Event::$event { $field } = event.data;
                    self.total += $field;
                }

                fn upcasters() -> Vec<Upcaster> {
                    $upcasters
                }
            }

            #[derive(Default, Serialize, Deserialize, JsonSchema)]
            struct Takings {
                total: u64,
            }

            impl Projection for Takings {
                type Source = Till;
                const NAME: &str = "takings";

                fn project(event: &Recorded<Event>, _: &Till, rows: &mut Rows<Self>) {
                    let Event::$event { $field } = event.data;
                    rows.update("", move |row| row.total += $field);
                }
            }

            pub fn app() -> App {
                App::new("shop").aggregate::<Till>().projection::<Takings>()
            }
        }
    };
}

fn to_amount() -> Upcaster {
    Upcaster::new("Paid", 1, |data| *data = json!({"amount": data["cents"]}))
}

fn to_taken() -> Upcaster {
    Upcaster::new("Paid", 2, |data| *data = json!({"minor": data["amount"]})).renamed("Taken")
}

fn to_cents(data: &mut serde_json::Value) {
    *data = json!({"cents": data["amount"], "unheard_of": true});
}

release!(first, Paid { cents }, vec![]);
release!(reads_second, Paid { amount }, vec![super::to_amount().still_writing_old(super::to_cents)]);
release!(second, Paid { amount }, vec![super::to_amount()]);
release!(third, Taken { minor }, vec![super::to_amount(), super::to_taken()]);
release!(with_a_gap, Taken { minor }, vec![super::to_taken()]);

async fn pay(instance: &Instance, id: &str, amount: u64) -> foldbook_tests::Answer {
    instance.api.post(&format!("/tills/{id}/pay"), json!({"amount": amount})).await
}

async fn total(instance: &Instance, id: &str) -> serde_json::Value {
    instance.api.get(&format!("/tills/{id}")).await.ok()["state"]["total"].clone()
}

#[tokio::test]
async fn a_chain_with_a_rename_applies_on_every_read_path_and_never_to_the_item() {
    let stack = Stack::new(first::app).await;
    let keyed = async |instance: &Instance| {
        instance.api.with("Idempotency-Key", "k").post("/tills/a/pay", json!({"amount": 1})).await.ok()
    };
    keyed(&stack).await;
    pay(&stack.another_with(second::app()).await, "a", 20).await.ok();
    let today = stack.another_with(third::app()).await;
    pay(&today, "a", 300).await.ok();
    let stored = stack.scan("events").await;
    stack.relay_on(&today).await;

    assert_eq!(total(&today, "a").await, 321);
    assert_eq!(today.api.get("/tills/a?version=2").await.ok()["state"]["total"], 21);
    assert_eq!(today.api.get("/views/takings/a").await.ok()["data"]["total"], 321);
    assert_eq!(keyed(&today).await["events"][0]["data"], json!({"minor": 1}));
    let mut audited = Vec::new();
    let filter = EventFilter { types: vec!["Taken".into()], ..EventFilter::default() };
    let collect = |event| {
        audited.push(json!(event));
        Ok::<_, foldbook::Error>(())
    };
    EventLister::of(&today.store).events(&filter, collect).await.unwrap();
    for events in [today.api.items("/tills/a/events").await, today.api.items("/feed").await, audited] {
        assert_eq!(column(&events, "/type"), ["Taken"; 3]);
        assert_eq!(column(&events, "/data/minor"), [1, 20, 300]);
    }
    assert_eq!(stack.scan("events").await, stored);
    for (version, kind) in [(1, "Paid"), (2, "Paid"), (3, "Taken")] {
        let event = commit(&stack, "till-a", version).await.events.remove(0);
        assert_eq!((event.kind.as_str(), u64::from(event.schema)), (kind, version));
    }
}

#[tokio::test]
async fn either_step_of_a_two_step_release_can_be_rolled_back() {
    let stack = Stack::new(first::app).await;
    let step_one = stack.another_with(reads_second::app()).await;
    assert_eq!(pay(&step_one, "a", 5).await.ok()["events"][0]["data"], json!({"amount": 5}));
    // The first release also passes over a field that it does not know.
    assert!(commit(&stack, "till-a", 1).await.events[0].data.contains("unheard_of"));
    assert_eq!(total(&stack, "a").await, 5);

    pay(&stack.another_with(second::app()).await, "a", 60).await.ok();
    assert_eq!(commit(&stack, "till-a", 2).await.events[0].schema, 2);
    assert_eq!(total(&step_one, "a").await, 65);
}

#[tokio::test]
async fn an_event_that_the_code_cannot_read_stops_it_and_is_never_skipped() {
    let stack = Stack::new(first::app).await;
    let cases = [
        ("newer", second::app(), first::app(), "Paid v2 is newer than this code's v1"),
        ("unknown", third::app(), first::app(), r#"the event type "Taken" is unknown"#),
        ("gap", first::app(), with_a_gap::app(), "Paid"),
    ];
    for (id, writer, reader, cause) in cases {
        pay(&stack.another_with(writer).await, id, 5).await.ok();
        let reader = stack.another_with(reader).await;
        reader.api.get(&format!("/tills/{id}")).await.problem(500);
        pay(&reader, id, 1).await.problem(500);
        let stream = format!("till-{id}").parse().unwrap();
        let found = Verifier::of(&reader.store).verify(Some(&stream), std::io::sink()).await.unwrap();
        assert_eq!((found.commits, found.problem_count), (1, 1));
        assert!(found.problems[0].detail.contains(cause), "{found:?}");
    }
}

#[tokio::test]
async fn a_consumer_that_meets_a_newer_event_in_a_rolling_deploy_recovers_by_itself() {
    let stack = Stack::new(first::app).await;
    let new = stack.another_with(third::app()).await;
    pay(&stack, "a", 1).await.ok();
    pay(&new, "a", 20).await.ok();
    pay(&stack, "b", 7).await.ok();
    stack.relay().await;
    let takings = async |id| new.api.get(&format!("/views/takings/{id}")).await.ok()["data"]["total"].clone();
    assert_eq!([takings("a").await, takings("b").await], [1, 7]);
    let parked = ParkedAdmin::of(&stack.store).parked(10).await.unwrap();
    assert!(parked.iter().any(|work| work.parked.error.contains("till-a version 2")), "{parked:?}");

    stack.clock.advance(std::time::Duration::from_hours(1));
    new.tick().await;
    assert_eq!(takings("a").await, 21);
    assert_eq!(new.api.items("/feed").await.len(), 3);
    assert!(ParkedAdmin::of(&new.store).parked(10).await.unwrap().is_empty());
}
