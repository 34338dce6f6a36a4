//! One checker for each promise. They read only the journal, never the code under test.

/// Returns the message as the checker's finding unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

mod consumers;
mod decisions;
mod steps;
mod store;
mod tenants;

use super::journal::Journal;
use foldbook::{audit::Verified, operate::InboxStatus};
use serde_json::Value;
use std::collections::BTreeMap;

/// What was read once the system had come to rest.
pub struct Ending {
    pub settled: bool,
    /// How many of the journal's tries were made while there was trouble.
    pub tries_before: usize,
    /// How many of the journal's reads were made before then.
    pub reads_before: usize,
    pub published: Vec<Value>,
    pub messages: BTreeMap<u32, Option<InboxStatus>>,
    pub verified: Option<Verified>,
    pub neighbours: Vec<super::neighbours::Seen>,
    /// What is left of a removed tenant.
    pub remains: Vec<Value>,
}

pub type Finding = Result<(), String>;

pub fn all(journal: &Journal, ending: &Ending) -> Vec<(&'static str, String)> {
    let findings = [
        ("log", store::the_log_only_grows(journal)),
        ("commands", store::commands_are_stored_whole_and_once(journal)),
        ("refusals", store::refusals_were_true(journal)),
        ("keys", store::a_key_takes_effect_once(journal)),
        ("decisions", decisions::are_stored_whole_and_once(journal)),
        ("reads", decisions::none_commits_after_what_it_read_has_moved(journal)),
        ("moments", decisions::a_refusal_rests_on_one_moment(journal)),
        ("loads", store::loads_are_true_and_fresh(journal, ending)),
        ("archive", store::only_old_commits_leave(journal)),
        ("erasure", store::the_forgotten_stay_forgotten(journal)),
        ("views", consumers::views_count_each_event_once(journal, ending)),
        ("listings", consumers::listings_end_equal_to_a_sort(journal)),
        ("outbox", consumers::every_message_goes_out_in_order(journal, ending)),
        ("feed", consumers::the_feed_has_each_event_once(journal)),
        ("sagas", steps::money_arrives_or_comes_back(journal)),
        ("steps", steps::only_a_true_refusal_is_acted_on(journal, ending)),
        ("timers", steps::timers_fire_once_unless_cancelled(journal)),
        ("effects", steps::effects_run_in_order_under_one_key(journal)),
        ("inbox", steps::a_message_counts_once(journal, ending)),
        ("export", store::an_export_is_of_one_moment(journal)),
        ("tenants", tenants::nothing_crosses_and_nothing_remains(journal, ending)),
        ("pauses", tenants::nothing_is_written_in_a_pause(journal)),
        ("imports", tenants::an_import_ends_equal_to_its_source(journal)),
        ("limits", aws_is_spared_and_waited_for(journal)),
        ("recovery", the_system_recovers(journal, ending)),
    ];
    findings.into_iter().filter_map(|(name, finding)| Some((name, finding.err()?))).collect()
}

fn aws_is_spared_and_waited_for(journal: &Journal) -> Finding {
    require!(journal.floods.is_empty(), "{} had more calls in flight than its bound", journal.floods[0]);
    let shortest = journal.throttled_requests.iter().min();
    require!(shortest.is_none_or(|wait| wait.as_secs() >= 20), "a request gave in to throttling after {shortest:?}");
    Ok(())
}

pub fn nothing_failed_and_all_ended(journal: &Journal, settled: bool) -> Finding {
    require!(journal.faults.is_empty(), "{}", journal.faults[0]);
    require!(settled, "work is still left long after the trouble ended");
    Ok(())
}

fn the_system_recovers(journal: &Journal, ending: &Ending) -> Finding {
    nothing_failed_and_all_ended(journal, ending.settled)?;
    for (id, answer) in journal.tries[ending.tries_before..].iter().map(|one| &one.what) {
        let is_stuck = answer.as_ref().is_none_or(|answer| answer.as_ref().is_err_and(foldbook::Error::is_transient));
        require!(!is_stuck, "{id} still gets {answer:?} after the trouble has ended");
    }
    let answered = journal.reads.len() - ending.reads_before;
    require!(answered == 4 * super::journal::POTS + 4, "only {answered} of the last reads were answered");
    Ok(())
}
