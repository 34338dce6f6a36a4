use foldbook_core::prelude::*;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bill {
    pub owed: i64,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Channel {
    Counter,
    Phone,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    number: String,
    amount: u32,
    #[serde(default)]
    discount: i64,
    note: Option<String>,
    channel: Channel,
    pub seconds_to_pay: u64,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Issue(Terms),
    Pay,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    Lapse {
        #[serde(default)]
        penalty: i64,
    },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Issued(Terms),
    Paid {},
    Lapsed { surcharge: i64 },
}

impl Aggregate for Bill {
    const NAME: &str = "bill";
    const COLLECTION: &str = "bills";
    const SNAPSHOT_EVERY: u64 = 1;
    const STATE_VERSION: u32 = 1;
    type Command = Command;
    type Internal = Step;
    type Event = Event;

    fn decide(&self, command: Command, _: &Context<Self>) -> Decision<Event> {
        Ok(vec![match command {
            Command::Issue(terms) => Event::Issued(terms),
            Command::Pay => Event::Paid {},
        }])
    }

    fn decide_internal(&self, Step::Lapse { penalty }: Step, _: &Context<Self>) -> Decision<Event> {
        Ok(vec![Event::Lapsed { surcharge: penalty }])
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        match &event.data {
            Event::Issued(terms) => self.owed = i64::from(terms.amount) - terms.discount,
            Event::Lapsed { surcharge } => self.owed += surcharge,
            Event::Paid {} => {}
        }
    }

    fn claims(&self, event: &Event) -> Vec<Claim> {
        let Event::Issued(terms) = event else { return Vec::new() };
        vec![Unique::new("number", &terms.number).take(Refusal::new("number-taken", "another bill has it"))]
    }
}
