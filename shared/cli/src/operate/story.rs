//! `foldbook story`

use super::{report::Common, stream_name::StreamName};
use anyhow::Result;
use foldbook::{
    Event,
    audit::{PersonalValues, Story, StoryKind, StoryLine, Storyteller},
};
use foldbook_core::{App, Version, erased::REFUSED};
use jiff::SignedDuration;

const EXAMPLES: &str = "\
Examples:
  foldbook story account-42
  foldbook story account-42 --until 200 --stack bank --json

It tells 100 versions at a time, and withholds personal values. Run it from the same code as is deployed.";

/// A long chain would leave the terminal.
const MAX_INDENT: usize = 30;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// Such as account-42
    stream: StreamName,
    /// End at this version of the stream [default: its newest]
    #[arg(long, value_name = "VERSION", value_parser = clap::value_parser!(u64).range(1..))]
    until: Option<u64>,
    #[command(flatten)]
    common: Common,
}

pub(crate) async fn run(app: App, Options { stream, until, common }: Options) -> Result<()> {
    let connection = common.target.for_stream(Some(&stream))?.open(app).await?;
    let telling =
        Storyteller::of(&connection.store).tell(&stream.id, until.map(Version::new), PersonalValues::Withheld);
    let story = telling.await?;
    common.report(&story, describe(&story))
}

fn describe(Story { lines, earlier, is_cut }: &Story) -> Vec<String> {
    let earlier = earlier.map(|version| format!("There is more before this: give --until {version}."));
    let cut = is_cut.then(|| "The story is too long, and ends here. That of a stream in it tells more.".into());
    let texts = Vec::from_iter(lines.iter().map(describe_line));
    let counted = texts.chunk_by(String::eq).map(|same| match same.len() {
        1 => same[0].clone(),
        times => format!("{} ({times} times)", same[0]),
    });
    earlier.into_iter().chain(counted).chain(cut).collect()
}

/// As in `v3-5 Deposited Withdrew`.
fn describe_events(events: &[Event]) -> String {
    let versions = match events {
        [first, .., last] => format!("v{}-{}", first.version, last.version),
        _ => format!("v{}", events.first().map(|event| event.version).unwrap_or_default()),
    };
    let name = |event: &Event| match event.kind.as_str() {
        REFUSED => format!("{REFUSED} {}", event.data),
        kind => kind.into(),
    };
    let mut names = Vec::from_iter(events.iter().map(name));
    names.dedup();
    format!("{versions} {}", names.join(" "))
}

fn describe_line(line: &StoryLine) -> String {
    let StoryLine { stream, name, .. } = line;
    let what = match line.kind {
        StoryKind::Commit => format!("{stream} {}, by {name}", describe_events(&line.events)),
        StoryKind::Step => format!("step {name} to {stream}"),
        StoryKind::Effect => format!("effect {name}"),
        StoryKind::Message => format!("message {name}"),
        StoryKind::Timer => format!("timer {name} to {stream}"),
    };
    let when = match line.after_ms.filter(|_| line.kind == StoryKind::Commit) {
        Some(ms) => Some(format!("after {:#}", SignedDuration::from_millis(ms.try_into().unwrap_or(i64::MAX)))),
        None => line.time.map(|time| format!("at {time}")),
    };
    let facts = [Some(what), when, line.status.map(Into::into), line.detail.clone()];
    format!("{}{}", "  ".repeat(line.depth.min(MAX_INDENT)), Vec::from_iter(facts.into_iter().flatten()).join(", "))
}
