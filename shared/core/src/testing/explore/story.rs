//! Telling a run in the domain's words.

use super::{
    moves::{Move, Sender, WorkId},
    run::{Played, Run, Sent},
    shrink::Failed,
    world::START,
};
use crate::erased::text;
use std::collections::BTreeMap;

/// Of a loop whose moves never repeat exactly.
const MAX_TOLD_OF_A_LOOP: usize = 30;
const MAX_LINE_CHARS: usize = 400;

/// The message of a test that has failed. `origin` says how its moves were found.
pub(super) fn report(failed: &Failed<'_>, origin: &str) -> String {
    let Failed { run, fault, .. } = failed;
    let count = if fault.is_a_loop { until_it_repeats(&run.played) } else { run.played.len() };
    let and_so_on = if count < run.played.len() { "     And so on.\n" } else { "" };
    let detail = String::from_iter(fault.detail.lines().map(|line| format!("  {}\n", printable(line))));
    let moves = run.played.iter().take(count).filter_map(|played| text(&played.made).ok());
    let moves = String::from_iter(moves.map(|json| format!("    {json}\n")));
    let hashes =
        (1..).map(|count| "#".repeat(count)).find(|hashes| !moves.contains(&format!("\"{hashes}"))).unwrap_or_default();
    format!(
        "\n{}\n{detail}\n{origin}\n\n{}{and_so_on}\nTo keep this as a test, end the exploration with\n\n.replay(r{hashes}\"\n{moves}\"{hashes})\n",
        fault.headline,
        tell(run, count)
    )
}

/// How many moves show a loop: those before the third of a kind.
fn until_it_repeats(played: &[Played]) -> usize {
    let mut seen = BTreeMap::<_, usize>::new();
    let is_the_third = |played: &Played| {
        let Some(Sent { by: Some(by), name, fields, .. }) = &played.sent else { return false };
        let count = seen.entry((by.clone(), name.clone(), fields.clone())).or_default();
        *count += 1;
        *count == 3
    };
    played.iter().position(is_the_third).unwrap_or(played.len().min(MAX_TOLD_OF_A_LOOP))
}

/// The first moves of a run, each with what it has stored.
pub(super) fn tell(run: &Run<'_>, count: usize) -> String {
    let shown =
        |json: &str| if json == "{}" { String::new() } else { format!(" {}", run.world.streams.sealed.shown(json)) };
    let mut lines = Vec::new();
    let mut time = START;
    for (index, played) in run.played.iter().enumerate().take(count) {
        let sends =
            played.sent.as_ref().map(|sent| format!("sends {}{} to {}", sent.name, shown(&sent.fields), sent.stream));
        let when = if time < played.time { format!("at {}, ", played.time) } else { String::new() };
        time = played.time;
        lines.push(format!("{:>3}. {when}{}", index + 1, sentence(&played.made, sends)));
        let events = Vec::from_iter(run.entries_of(index).iter().filter(|entry| entry.event.is_some()));
        lines.extend(
            events
                .iter()
                .map(|entry| format!("       {}: {}{}", entry.stream, entry.kind(), shown(&entry.stored.data))),
        );
        lines.extend(match &played.sent {
            Some(Sent { refusal: Some(refusal), waits: true, .. }) => Some(format!("       not yet, {refusal}")),
            Some(Sent { refusal: Some(refusal), .. }) => Some(format!("       refused, {refusal}")),
            _ if events.is_empty() && !run.entries_of(index).is_empty() => Some("       nothing changes".into()),
            _ => None,
        });
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// `sends` tells the command that the move has sent, if any.
fn sentence(made: &Move, sends: Option<String>) -> String {
    let and_sends = sends.as_ref().map(|sends| format!(", and {sends}")).unwrap_or_default();
    let sends = sends.unwrap_or_default();
    match made {
        Move::Send { by, .. } | Move::SendInternal { by, .. } => format!("{by} {sends}"),
        Move::Message { r#type, id, data } => format!("message {id} arrives, {type} {data}{and_sends}"),
        Move::Answer { effect, on, with } => format!("the effect {effect} on {on} is answered {with:?}{and_sends}"),
        Move::Step(id) => format!("{id} {sends}"),
        Move::Due(id @ WorkId { sender: Sender::Schedule(_), .. }) => format!("{id} comes due"),
        Move::Due(id) => format!("{id} comes due, and can no longer be cancelled"),
        Move::Wait(_) => "time has passed".into(),
        Move::FallBehind(stream) => format!("views and publishers fall behind on {stream}"),
        Move::CatchUp(stream) => format!("views and publishers catch up on {stream}"),
    }
}

/// A line that cannot steer a terminal, or fill it.
pub(super) fn printable(line: &str) -> String {
    let one = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    let rest = line.chars().nth(MAX_LINE_CHARS).map(|_| "…".into());
    line.chars().take(MAX_LINE_CHARS).map(one).chain(rest).collect()
}
