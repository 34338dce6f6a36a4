//! What seeds make of schemas and examples.

use super::{assert_has, failure};
use crate::{
    prelude::*,
    testing::{Exploration, World, explore},
};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Iban(String);

impl TryFrom<String> for Iban {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        if text.starts_with("DE") { Ok(Self(text)) } else { Err(format!("{text:?} is no IBAN")) }
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Tree {
    Leaf(f32),
    Pair(Box<Tree>, Box<Tree>),
    Many { trees: Vec<Tree> },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind")]
enum Way {
    Post { days: std::num::NonZeroU16 },
    Pickup,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Everything {
    tree: Tree,
    #[serde(flatten)]
    way: Way,
    by_name: BTreeMap<String, Option<i8>>,
    by_number: BTreeMap<u32, (bool, char)>,
    set: BTreeSet<u64>,
    three: [u8; 3],
    time: Timestamp,
    stream: StreamId,
    version: Version,
    #[schemars(range(min = 100, max = 999))]
    code: u32,
    #[schemars(length(min = 5, max = 6))]
    pin: String,
    secret: Option<Personal<String>>,
    any: serde_json::Value,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Command {
    Fill(Box<Everything>),
    Register { iban: Iban },
    Approve,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Event {
    Filled { code: u32, pin: String },
    Registered { iban: String },
    Approved,
    Stamped { by: String },
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Form {
    registrar: Option<String>,
}

impl Aggregate for Form {
    const NAME: &str = "form";
    const COLLECTION: &str = "forms";
    type Command = Command;
    type Internal = Event;
    type Event = Event;

    fn decide(&self, command: Command, context: &Context<Self>) -> Decision<Event> {
        match command {
            Command::Fill(all) => Ok(vec![Event::Filled { code: all.code, pin: all.pin }]),
            Command::Register { iban } if self.registrar.is_none() => Ok(vec![Event::Registered { iban: iban.0 }]),
            Command::Approve if self.registrar.as_ref().is_some_and(|own| own != context.caller.actor()) => {
                Ok(vec![Event::Approved])
            }
            _ => Err(Refusal::new("four-eyes", "one registers, and another approves")),
        }
    }

    fn decide_internal(&self, event: Event, _: &Context<Self>) -> Decision<Event> {
        Ok(vec![event])
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        if let Event::Registered { .. } = event.data {
            self.registrar = Some(event.actor.clone());
        }
    }

    fn claims(&self, event: &Event) -> Vec<Claim> {
        let Event::Registered { iban } = event else { return Vec::new() };
        vec![Unique::new("iban", iban).take(Refusal::new("taken", "another form has it"))]
    }
}

#[derive(Deserialize, JsonSchema)]
struct Scanned {
    iban: Iban,
}

impl Inbox for Scanned {
    const TYPE: &str = "scanned";

    fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        steps.send::<Form>("register", "scan", Command::Register { iban: self.iban });
        Ok(())
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Countersign {
    word: String,
}

impl JointDecision for Countersign {
    type Home = Form;
    const NAME: &str = "countersign";

    fn decide(&self, _: &Form, joint: &mut Joint<'_>) -> Result<(), Halt> {
        if self.word != "sesame" {
            return Err(Refusal::new("wrong-word", "that is not it").into());
        }
        joint.send_internal::<Form>(joint.stream.id(), Event::Approved);
        Ok(())
    }
}

fn app() -> App {
    App::new("forms").aggregate::<Form>()
}

fn with_examples(app: App) -> Exploration {
    explore(app)
        .example::<Form>(Command::Register { iban: Iban("DE1".into()) })
        .internal_example::<Form>(Event::Stamped { by: "clerk".into() })
}

#[test]
fn a_schema_alone_gives_bodies_that_read_and_keep_its_bounds() {
    let within_bounds = |event: &Recorded<Event>, _: &Form| {
        if let Event::Filled { code, pin } = &event.data {
            assert!((100..=999).contains(code) && (5..=6).contains(&pin.chars().count()));
        }
    };
    let failure = failure(explore(app()).after_each::<Form>(within_bounds));
    assert_has(
        &failure,
        &["no run has reached form/Approved, form/Registered, form/Stamped, form/Register, form/Approve\n"],
    );
    assert_has(&failure, &["form/Register was never accepted", "the body does not read: field \"iban\"", "is no IBAN"]);
}

#[test]
fn examples_reach_the_rest_and_a_unique_value_has_one_holder() {
    let one_holder =
        |world: &World| assert!(world.states::<Form>().values().filter(|form| form.registrar.is_some()).count() <= 1);
    with_examples(app()).always(one_holder).seeds(0..50).run();
}

#[test]
fn an_example_is_also_sent_with_other_values() {
    let only_the_clerk =
        |event: &Recorded<Event>, _: &Form| assert!(!matches!(&event.data, Event::Stamped { by } if by != "clerk"));
    assert_has(&failure(with_examples(app()).after_each::<Form>(only_the_clerk)), &["fails after an event"]);
}

#[test]
fn callers_and_a_filter_limit_what_is_sent() {
    assert_has(
        &failure(with_examples(app()).callers([Caller::iam("arn")])),
        &["form/Approve was never accepted", "four-eyes"],
    );
    let unfilled = with_examples(app()).only_if::<Form>(|_, _, command| !matches!(command, Command::Fill(_)));
    assert_has(&failure(unfilled), &["no run has reached form/Filled\n"]);
    let careless = with_examples(app()).only_if::<Form>(|world, id, _| world.states::<Form>()[id].registrar.is_none());
    assert_has(&failure(careless), &["`only_if` panics, at ", "Seed 0 has found it"]);
}

#[test]
fn a_message_whose_command_is_always_refused_is_not_reached() {
    #[derive(Deserialize, JsonSchema)]
    struct Nudged {}

    impl Inbox for Nudged {
        const TYPE: &str = "nudged";

        fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
            steps.send::<Form>("approve", "nobody", Command::Approve);
            Ok(())
        }
    }
    let failure = failure(with_examples(app().inbox::<Nudged>()).accept_refusals("nudged", ["four-eyes"]));
    assert_has(&failure, &["no run has reached nudged\n", "nudged was never accepted", "four-eyes"]);
}

#[test]
fn a_handlers_own_refusal_is_unanswered_unless_it_is_meant() {
    #[derive(Deserialize, JsonSchema)]
    struct Faxed {
        is_legible: bool,
    }

    impl Inbox for Faxed {
        const TYPE: &str = "faxed";

        fn handle(self, _: &Message, _: &mut Steps) -> Result<(), Refusal> {
            if self.is_legible { Ok(()) } else { Err(Refusal::new("smudged", "it does not read")) }
        }
    }
    let exploration = || with_examples(app().inbox::<Faxed>());
    assert_has(&failure(exploration()), &["left unanswered", r#"`.accept_refusals("faxed", ["smudged"])`"#]);
    exploration().accept_refusals("faxed", ["smudged"]).seeds(0..50).run();
}

#[test]
fn decisions_and_messages_take_examples_too() {
    let whole = || {
        with_examples(app().decision::<Countersign>().inbox::<Scanned>())
            .accept_refusals("scanned", ["taken", "four-eyes"])
    };
    assert_has(&failure(whole()), &["no run has reached form/countersign\n", "wrong-word"]);
    let with_all = || {
        whole().decision_example(Countersign { word: "sesame".into() }).message_example::<Scanned>(r#"{"iban": "DE2"}"#)
    };
    with_all().at_rest(|world| assert!(world.handled::<Scanned>().len() <= 1)).seeds(0..50).run();
    let none_with_its_own =
        |world: &World| assert!(world.handled::<Scanned>().iter().all(|message| message.iban.0 != "DE2"));
    assert_has(&failure(with_all().at_rest(none_with_its_own)), &[r#"message 1 arrives, scanned {"iban":"DE2"}"#]);

    let unregistered = explore(app()).decision_example(Countersign { word: String::new() });
    assert_has(&failure(unregistered), &["there is an example of form/countersign, which nobody can send"]);
}
