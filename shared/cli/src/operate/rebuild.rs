//! `foldbook rebuild`: builds a view beside the one being served, and manages its generations.

use super::{
    jobs::finish,
    stream_name::{StreamName, id_of},
};
use crate::{
    Target,
    terminal::{inert, printable, say},
};
use anyhow::{Result, anyhow, bail, ensure};
use foldbook::{
    Store,
    operate::{BuildAdmin, Built, DeployAdmin, GenerationAdmin, ParkedWork, Rebuild},
};
use foldbook_core::App;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

const EXAMPLES: &str = "\
Examples:
  foldbook rebuild account-summary                 build it again, and switch when it has caught up
  foldbook rebuild account-summary --rate 200      the same, at no more than 200 commits a second
  foldbook rebuild account-summary --hold          stop before the switch; check with ?generation=candidate
  foldbook rebuild account-summary --switch        serve what was held
  foldbook rebuild account-summary --back          return to the generation that was served before
  foldbook rebuild account-summary --stream account-42
  foldbook rebuild account-summary --remove-old

After an interruption, the same command goes on where it stopped.";

const POLL: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group(clap::ArgGroup::new("instead").conflicts_with_all(["hold", "back", "rate", "segments"])))]
pub(crate) struct Options {
    /// A view or a replayable effect, or with --unique, the name of unique values
    name: String,
    /// Stop before the switch, so that the result can be checked
    #[arg(long)]
    hold: bool,
    /// Catch up the generation that was served before, and switch back to it
    #[arg(long)]
    back: bool,
    /// Read at most this many commits a second
    #[arg(long, value_name = "COMMITS", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Scan segments of a new build, each a Lambda invocation on AWS [default: 8 there, 1 locally]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    segments: Option<u32>,
    /// Serve the generation that was held
    #[arg(long, group = "instead")]
    switch: bool,
    /// Give up the generation that is held or being built
    #[arg(long, group = "instead")]
    discard: bool,
    /// Redo only this stream's rows, in place
    #[arg(long, value_name = "STREAM", group = "instead")]
    stream: Option<StreamName>,
    /// Delete the rows of generations that are no longer served; there is then no way back to them
    #[arg(long, group = "instead")]
    remove_old: bool,
    /// Take and release the values of this name as the events have it, where `verify` has found a wrong holder
    #[arg(long, group = "instead")]
    unique: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Options {
    fn report(&self, mut result: Value, text: &str) {
        result["view"] = json!(self.name);
        say(&if self.json { inert(&result.to_string()) } else { printable(&format!("{}: {text}", self.name)) });
    }
}

pub(crate) async fn run(app: App, options: Options) -> Result<()> {
    if options.stream.is_none() {
        options.target.refuse_a_tenant("a view's generation")?;
    }
    let connection = options.target.for_stream(options.stream.as_ref())?.open(app).await?;
    let view = options.name.as_str();
    if options.switch {
        let generation = GenerationAdmin::of(&connection.store).switch(view).await?;
        let text = format!("generation {generation} is now served");
        options.report(json!({"status": "serving", "generation": generation}), &text);
    } else if options.discard {
        let generation = GenerationAdmin::of(&connection.store).discard(view).await?;
        let text = format!("generation {generation} is discarded; --remove-old deletes its rows");
        options.report(json!({"status": "discarded", "generation": generation}), &text);
    } else if let Some(stream) = id_of(&options.stream) {
        let redone = GenerationAdmin::of(&connection.store).redo_stream(view, stream).await?;
        let text = format!("{stream} is at version {}; {} rows and lines corrected", redone.version, redone.corrected);
        let result =
            json!({"status": "redone", "stream": stream, "version": redone.version, "corrected": redone.corrected});
        options.report(result, &text);
    } else if options.unique {
        let streams = DeployAdmin::of(&connection.store).backfill(view).await?;
        ensure!(streams > 0, "no event takes or releases a unique value named {view:?}");
        let text = format!("the values of {streams} streams are backfilled; `refused list` shows any that two have");
        options.report(json!({"status": "backfilled", "streams": streams}), &text);
    } else if options.remove_old {
        let removed = GenerationAdmin::of(&connection.store).remove_old(view).await?;
        let text = format!("{} old generations and {} items removed", removed.generations.len(), removed.items);
        options.report(json!({"status": "removed", "generations": removed.generations, "items": removed.items}), &text);
    } else {
        build(&connection.store, &options).await?;
    }
    Ok(())
}

async fn build(store: &Store, options: &Options) -> Result<()> {
    let view = &options.name;
    let terms = Rebuild { segments: options.segments, rate: options.rate, hold: options.hold };
    let job = match options.back {
        true => GenerationAdmin::of(store).start_switch_back(view, terms).await?,
        false => BuildAdmin::of(store).start_rebuild(view, terms).await?,
    };
    let registry = BuildAdmin::of(store).registry().await?;
    let generation = match registry.jobs.get(&job).and_then(|job| job.generation) {
        Some(generation) => generation,
        // Maintenance has already finished it.
        None => registry.views.get(view).and_then(|view| view.candidate.or(view.active)).unwrap_or_default(),
    };

    let bar = ProgressBar::hidden();
    if !options.json {
        bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        bar.set_style(ProgressStyle::with_template("{wide_bar} {human_pos} of about {human_len} commits, {msg}")?);
        // The estimate only sizes the bar, so a role that may not ask for it can still rebuild.
        bar.set_length(BuildAdmin::of(store).estimate_commits().await.unwrap_or_default());
    }
    let outcome = tokio::select! {
        biased;
        outcome = finish(store, &job, drop) => outcome,
        () = show_progress(store, &job, &bar) => Ok(()),
    };
    bar.finish_and_clear();
    outcome.map_err(|error| anyhow!("{error}; the same command goes on from here"))?;

    let result = |status: &str| json!({"status": status, "generation": generation});
    match GenerationAdmin::of(store).built(view, generation).await? {
        Built::Serving => options.report(result("serving"), &format!("generation {generation} is now served")),
        Built::Held => {
            let next = "read it with ?generation=candidate, then use --switch or --discard";
            options.report(result("held"), &format!("generation {generation} is complete and held: {next}"));
        }
        Built::Interrupted => {
            options.report(result("interrupted"), &format!("generation {generation} was not finished"));
            bail!("another build replaced it, or deployed code lacks this version of the projection");
        }
        Built::Failed(streams) => {
            let mut result = result("failed");
            let failure = streams.iter().map(|ParkedWork { tenant, stream, parked, .. }| {
                json!({"stream": tenant.scoped(stream), "version": parked.version, "error": parked.error})
            });
            result["failures"] = failure.collect();
            options.report(result, &format!("generation {generation} failed, and there was no switch"));
            let cause = streams.first().map_or("", |first| &first.parked.error);
            bail!("the projection failed on {} streams, first: {cause}", streams.len());
        }
    }
    Ok(())
}

/// Never ends. It reads the stored progress, so it also shows what Lambda or `dev` does.
async fn show_progress(store: &Store, job: &str, bar: &ProgressBar) {
    loop {
        if !bar.is_hidden()
            && let Ok(Some(progress)) = BuildAdmin::of(store).progress(job).await
        {
            bar.set_length(bar.length().unwrap_or_default().max(progress.commits));
            bar.set_position(progress.commits);
            bar.set_message(format!("{} of {} segments done", progress.segments_done, progress.segments));
        }
        sleep(POLL).await;
    }
}
