//! The paths that the runs have taken, as a Mermaid flowchart.

use super::{
    moves::Sender,
    run::{Run, Sent},
    streams::Entry,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Command,
    Event,
    Saga,
    Effect,
    Schedule,
    View,
    Message,
}

impl Kind {
    /// Its class, what stands around its text, and its colour.
    fn look(self) -> [&'static str; 4] {
        match self {
            Self::Command => ["command", "[", "]", "#cfe3ff"],
            Self::Event => ["event", "([", "])", "#ffd9a8"],
            Self::Saga => ["saga", "{{", "}}", "#e3d1f7"],
            Self::Effect => ["effect", "[[", "]]", "#ffcfdc"],
            Self::Schedule => ["schedule", "((", "))", "#e3d1f7"],
            Self::View => ["view", "[(", ")]", "#cdeccd"],
            Self::Message => ["message", "[/", "/]", "#fff3b0"],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Arrow {
    Plain,
    Timer,
    Refusal,
}

/// Its kind, its aggregate if it has one, and its name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Node<T>(Kind, T, T);

impl<'a> Node<&'a str> {
    fn event(entry: &'a Entry) -> Self {
        Self(Kind::Event, entry.stream.aggregate(), entry.kind())
    }

    fn sender(sender: &'a Sender) -> Self {
        let kind = match sender {
            Sender::Saga(_) => Kind::Saga,
            Sender::Effect(_) => Kind::Effect,
            Sender::Message(_) => Kind::Message,
            Sender::Schedule(_) => Kind::Schedule,
        };
        Self(kind, "", sender.name())
    }

    fn owned(&self) -> Node<String> {
        Node(self.0, self.1.into(), self.2.into())
    }
}

type Edge<T> = (Node<T>, Node<T>, Arrow);

#[derive(Default)]
pub(super) struct Diagram(BTreeSet<Edge<String>>);

impl Diagram {
    pub fn add(&mut self, run: &Run<'_>) {
        let mut edges = Vec::<Edge<&str>>::new();
        for (index, played) in run.played.iter().enumerate() {
            let Some(sent) = &played.sent else { continue };
            let command = Node(Kind::Command, sent.stream.aggregate(), sent.name.as_str());
            let events = run.entries_of(index).iter().filter(|entry| entry.event.is_some());
            edges.extend(events.map(|entry| (command.clone(), Node::event(entry), Arrow::Plain)));
            edges.extend(edges_of_its_sender(sent, command));
        }
        let readers = &run.world.readers;
        let reactions = run.reactions.iter().map(|(entry, sender)| (entry, Node::sender(sender)));
        let views = readers.projected.iter().map(|(entry, view)| (entry, Node(Kind::View, "", *view)));
        let messages = readers.published.iter().map(|message| (&message.cause, Node(Kind::Message, "", message.kind)));
        edges.extend(reactions.chain(views).chain(messages).map(|(entry, to)| (Node::event(entry), to, Arrow::Plain)));
        self.0.extend(edges.iter().map(|(from, to, arrow)| (from.owned(), to.owned(), *arrow)));
    }
}

fn edges_of_its_sender<'a>(sent: &'a Sent, command: Node<&'a str>) -> Vec<Edge<&'a str>> {
    let Some(by) = &sent.by else { return Vec::new() };
    let sender = Node::sender(&by.sender);
    let is_a_timer = by.timer.is_some() && sender.0 != Kind::Schedule;
    let is_answered = sender.0 == Kind::Saga && !is_a_timer && sent.refusal.is_some() && !sent.waits;
    let mut edges = Vec::from_iter(is_answered.then(|| (command.clone(), sender.clone(), Arrow::Refusal)));
    edges.push((sender, command, if is_a_timer { Arrow::Timer } else { Arrow::Plain }));
    edges
}

impl fmt::Display for Diagram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = BTreeSet::from_iter(self.0.iter().flat_map(|(from, to, _)| [from, to]));
        let numbers = BTreeMap::from_iter(nodes.iter().zip(1..));
        writeln!(f, "flowchart LR")?;
        for (Node(kind, aggregate, name), number) in &numbers {
            let [class, before, after, _] = kind.look();
            let text = if aggregate.is_empty() { escaped(name) } else { format!("{aggregate}/{}", escaped(name)) };
            writeln!(f, "  n{number}{before}\"{text}\"{after}:::{class}")?;
        }
        for (from, to, arrow) in &self.0 {
            let arrow = match arrow {
                Arrow::Plain => "-->",
                Arrow::Timer => "-. timer .->",
                Arrow::Refusal => "-. refused .->",
            };
            writeln!(f, "  n{} {arrow} n{}", numbers[&from], numbers[&to])?;
        }
        for kind in BTreeSet::from_iter(nodes.iter().map(|node| node.0)) {
            let [class, .., colour] = kind.look();
            writeln!(f, "  classDef {class} fill:{colour},color:#000")?;
        }
        Ok(())
    }
}

/// Mermaid reads quotes, HTML and Markdown in a node's text, but not in an entity such as `#34;`.
fn escaped(name: &str) -> String {
    let one =
        |c: char| if c.is_alphanumeric() || " .-_".contains(c) { c.into() } else { format!("#{};", u32::from(c)) };
    name.chars().map(one).collect()
}
