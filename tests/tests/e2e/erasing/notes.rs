//! Notes that hold values about any subject, and can be put under a legal hold.

use foldbook_core::prelude::*;
use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

/// The subjects of whose erasure the app was told.
pub type Heard = Arc<Mutex<BTreeSet<String>>>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    texts: Vec<Personal<String>>,
    held: bool,
}

/// A text with no `about` is the note's own.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Write { about: Option<StreamId>, text: Personal<String> },
    Address { about: StreamId, text: Personal<String> },
    Hold { held: bool },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Written { text: Personal<String> },
    Addressed { text: Personal<String> },
    Held { held: bool },
}

impl Aggregate for Note {
    const NAME: &str = "note";
    const COLLECTION: &str = "notes";
    const SNAPSHOT_EVERY: u64 = 3;
    type Command = Command;
    type Internal = Command;
    type Event = Event;

    fn decide_internal(&self, step: Command, context: &Context<Self>) -> Decision<Event> {
        self.decide(step, context)
    }

    fn decide(&self, command: Command, context: &Context<Self>) -> Decision<Event> {
        Ok(vec![match command {
            Command::Write { about, text } => {
                Event::Written { text: text.about(about.unwrap_or(context.stream.clone())) }
            }
            Command::Address { about, text } => Event::Addressed { text: text.about(about) },
            Command::Hold { held } => Event::Held { held },
        }])
    }

    fn evolve(&mut self, event: &Recorded<Event>) {
        match &event.data {
            Event::Written { text } | Event::Addressed { text } => self.texts.push(text.clone()),
            Event::Held { held } => self.held = *held,
        }
    }

    fn claims(&self, event: &Event) -> Vec<Claim> {
        let Event::Addressed { text } = event else { return Vec::new() };
        Vec::from_iter(text.get().map(|address| Claim::take("address", address, Refusal::new("address-taken", "no"))))
    }

    fn may_forget(&self) -> Result<(), Refusal> {
        if self.held { Err(Refusal::new("legal-hold", "the note is evidence")) } else { Ok(()) }
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Latest {
    text: Option<Personal<String>>,
}

impl Projection for Latest {
    type Source = Note;
    const NAME: &str = "latest";

    fn project(_: &Recorded<Event>, note: &Note, rows: &mut Rows<Self>) {
        rows.put("", Self { text: note.texts.last().cloned() });
    }
}

pub fn app(heard: Heard) -> App {
    App::new("notes").aggregate::<Note>().projection::<Latest>().on_forget(move |erasure| {
        heard.lock().unwrap().insert(erasure.tenant.scoped(&erasure.subject));
        async { Ok(()) }
    })
}

/// A note from before its text was personal.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OldNote {
    texts: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum OldCommand {
    Write { text: String },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum OldEvent {
    Written { text: String },
}

impl Aggregate for OldNote {
    const NAME: &str = "note";
    const COLLECTION: &str = "notes";
    type Command = OldCommand;
    type Internal = ();
    type Event = OldEvent;

    fn decide(&self, OldCommand::Write { text }: OldCommand, _: &Context<Self>) -> Decision<OldEvent> {
        Ok(vec![OldEvent::Written { text }])
    }

    fn evolve(&mut self, event: &Recorded<OldEvent>) {
        let OldEvent::Written { text } = &event.data;
        self.texts.push(text.clone());
    }
}
