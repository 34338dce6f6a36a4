//! `foldbook story`

use super::{report::Common, stream_name::StreamName};
use anyhow::Result;
use foldbook::audit::{PersonalValues, Story, StoryKind, StoryLine, Storyteller};
use foldbook_core::{App, Version};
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
    earlier.into_iter().chain(lines.iter().map(describe_line)).chain(cut).collect()
}

fn describe_line(line: &StoryLine) -> String {
    let StoryLine { stream, name, .. } = line;
    let what = match line.kind {
        StoryKind::Commit => {
            let version = line.events.first().map(|event| event.version).unwrap_or_default();
            let mut types = Vec::from_iter(line.events.iter().map(|event| event.kind.as_str()));
            types.dedup();
            format!("{stream} v{version} {}, by {name}", types.join(" "))
        }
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
