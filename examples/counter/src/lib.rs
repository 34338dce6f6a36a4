//! The smallest Foldbook domain: `POST /counters/{id}/add` with `{"by": 2}`, then `GET /counters/{id}`.

use foldbook_core::prelude::*;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counter {
    pub count: u32,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Add { by: u32 },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Added { by: u32 },
}

impl Aggregate for Counter {
    const NAME: &str = "counter";
    const COLLECTION: &str = "counters";
    type Command = Command;
    type Internal = ();
    type Event = Event;

    fn decide(&self, Command::Add { by }: Command, _: &Context<Self>) -> Decision<Event> {
        self.count.checked_add(by).ok_or(Refusal::new("too-high", "the count would overflow"))?;
        Ok(vec![Event::Added { by }])
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        let Event::Added { by } = event.data;
        self.count += by;
    }
}

pub fn app() -> App {
    App::new("counter").aggregate::<Counter>()
}
