//! What `adopt` and `rewrite` have in common: their flags, their progress and their summary.

use crate::{
    Target,
    operate::bringing_in::{catch_up, name_the_paused},
    terminal::{json, printable, remark, say},
};
use anyhow::{Result, bail};
use foldbook::{
    Store,
    copy::{Adopted, Adoption, Stage},
};
use indicatif::{HumanCount, ProgressBar};
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub(crate) struct Terms {
    /// Pass each event through the app's transformation of this name
    #[arg(long, value_name = "NAME")]
    through: Option<String>,
    /// Check all of the source, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Ask no aggregate's rule for adopted events. What makes no sense is then stored permanently
    #[arg(long)]
    unchecked: bool,
    /// Go on though the source has work that is half done, such as a transfer. That work is never done here
    #[arg(long)]
    leave_unfinished: bool,
    /// Where a stream's time goes back, keep the order and lift the time to that of the event before
    #[arg(long)]
    lift_times: bool,
    /// Write at most this many commits a second
    #[arg(long, value_name = "COMMITS", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// End once all is written, and leave the views and the feed to the relay and maintenance
    #[arg(long)]
    no_wait: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

impl Terms {
    fn spinner(&self) -> ProgressBar {
        let spinner = if self.json { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        spinner.enable_steady_tick(Duration::from_millis(200));
        spinner
    }

    pub async fn with_progress<T>(&self, work: impl AsyncFnOnce(Adoption<'_>) -> T) -> T {
        let spinner = self.spinner();
        let progress = &|stage, events| {
            let doing = if stage == Stage::Checking { "Checking" } else { "Writing" };
            spinner.set_message(format!("{doing}: {} events", HumanCount(events)));
        };
        let Self { dry_run, unchecked, leave_unfinished, lift_times, rate, .. } = *self;
        let through = self.through.as_deref();
        let done = work(Adoption { through, dry_run, unchecked, leave_unfinished, lift_times, rate, progress }).await;
        spinner.finish_and_clear();
        done
    }

    /// Prints `report`, or `adopted` in words and then `more`. It then builds the views, or fails if there were problems.
    pub async fn conclude(
        &self,
        store: &Store,
        target: &Target,
        adopted: &Adopted,
        report: &impl serde::Serialize,
        more: &str,
    ) -> Result<()> {
        say(&if self.json { json(report)? } else { self.summary(adopted) + more });
        if adopted.problem_count > 0 {
            adopted.problems.iter().filter(|_| !self.json).for_each(|problem| remark(&printable(problem)));
            bail!("nothing was written. Problems: {}", adopted.problem_count);
        }
        if adopted.events == 0 {
            remark("warning: the source has no event. If it should have, check the query that wrote it");
        }
        name_the_paused(&adopted.ending, target);
        if self.no_wait {
            return Ok(());
        }
        let spinner = self.spinner().with_message("Building the views and the feed");
        let finished = catch_up(store, &adopted.ending).await;
        spinner.finish_and_clear();
        finished
    }

    fn summary(&self, adopted: &Adopted) -> String {
        let Adopted { streams, events, new_events, types, span, streams_ahead, problem_count, .. } = adopted;
        let types = Vec::from_iter(types.iter().map(|(kind, count)| format!("{} {count}", printable(kind))));
        let mut text = match span {
            Some([first, last]) => {
                format!("Read: streams {streams}, events {events} ({}), from {first} to {last}.", types.join(", "))
            }
            None => "Read: no event.".into(),
        };
        if *problem_count == 0 {
            let verb = if self.dry_run { "Would be written" } else { "Written" };
            text += &format!("\n{verb}: events {new_events}. Already there: {}.", events.saturating_sub(*new_events));
        }
        if *streams_ahead > 0 {
            text += &format!("\nStreams that have gone on in the store, past the source's end: {streams_ahead}.");
        }
        let Adopted { erased, times_lifted, most_lifted_millis, unfinished, .. } = adopted;
        if *erased > 0 {
            text += &format!(
                "\nSubjects that the source has erased since an earlier run, to be erased here too: {erased}."
            );
        }
        if *times_lifted > 0 {
            text += &format!("\nTimes lifted: {times_lifted}, by at most {most_lifted_millis} ms.");
        }
        if *unfinished > 0 && self.leave_unfinished {
            text += &format!("\nWork that is left unfinished: {unfinished}.");
            adopted.left_unfinished.iter().for_each(|work| text += &format!("\n  {}", printable(work)));
        }
        text
    }
}
