//! The promises of the store, the archive and erasure.

use super::{Ending, Finding};
use crate::Head;
use crate::simulation::{
    journal::{Change, Heads, Journal, Operation, POTS, Seen, Stored, Target},
    pots::{Fact, Kind, SECRET},
    world::MAX_SKEW,
};
use foldbook::Error;
use std::{collections::BTreeSet, time::Duration};

pub fn the_log_only_grows(journal: &Journal) -> Finding {
    let mut heads = [Head::default(); POTS];
    for (pot, version, _, change) in &journal.changes {
        require!(!matches!(change, Change::Modify), "pot {pot} version {version} was overwritten");
        let (Change::Insert(commit), head) = (change, &mut heads[*pot]) else { continue };
        require!(commit.version == head.version.next(), "pot {pot} got version {version} after {}", head.version);
        let follows = commit.previous == head.hash && commit.hash == commit.computed_hash() && commit.time >= head.time;
        require!(follows, "pot {pot} version {version} does not follow the commit before it");
        *head = commit.head();
    }
    for pot in 0..POTS {
        for (event, fact) in journal.facts(pot) {
            let refusal = journal.state(pot, event.version - 1).and_then(|before| before.refusal(fact));
            require!(refusal.is_none(), "pot {pot} version {} should have been refused", event.version);
        }
    }
    Ok(())
}

/// The events that one command of an operation wrote, without those that its consumers caused.
fn written<'a>(journal: &'a Journal, (pot, facts): &(usize, Vec<Fact>)) -> Vec<&'a Stored> {
    let is_ours = |fact: &Fact| facts.iter().any(|ours| (ours.op, ours.kind) == (fact.op, fact.kind));
    journal.facts(*pot).filter(|at| is_ours(at.1)).map(|at| at.0).collect()
}

fn is_written_by(journal: &Journal, operation: &Operation, heads: Heads) -> bool {
    let command = &operation.commands[0];
    written(journal, command).first().is_some_and(|event| event.version <= heads[command.0])
}

pub fn commands_are_stored_whole_and_once(journal: &Journal) -> Finding {
    for (id, operation) in &journal.operations {
        let stored: Vec<_> = operation.commands.iter().map(|command| written(journal, command)).collect();
        let is_stored = stored.iter().any(|events| !events.is_empty());
        for ((pot, facts), events) in operation.commands.iter().zip(&stored).filter(|_| is_stored) {
            let (count, commits) = (events.len(), BTreeSet::from_iter(events.iter().map(|event| event.commit)).len());
            require!(count == facts.len() && commits == 1, "{id} has {count} events in {commits} commits of pot {pot}");
            let first = events[0].version;
            require!(operation.expected.is_none_or(|head| head + 1 == first), "{id} ignored its If-Match");
        }
        let mut may_be_stored = false;
        for Seen { before, after, what: (_, answer) } in journal.tries.iter().filter(|one| one.what.0 == *id) {
            may_be_stored |= matches!(answer, None | Some(Ok(_) | Err(Error::OutcomeUnknown(_))));
            let Some(Ok(versions)) = answer else { continue };
            for (((pot, facts), events), version) in operation.commands.iter().zip(&stored).zip(versions) {
                let is_right = match events.last() {
                    Some(last) => last.version == *version && *version <= after[*pot],
                    None => facts.is_empty() && (before[*pot]..=after[*pot]).contains(version),
                };
                require!(is_right, "{id} was acknowledged at version {version} of pot {pot}, which is not so");
            }
        }
        require!(may_be_stored || !is_stored, "{id} is stored, though every answer said that it was not");
    }
    Ok(())
}

/// A refusal or a 412 must have been true at some moment of its request.
pub fn refusals_were_true(journal: &Journal) -> Finding {
    for Seen { before, after, what: (id, answer) } in &journal.tries {
        let (Some(Err(error)), operation) = (answer, &journal.operations[id]) else { continue };
        let (pot, facts) = &operation.commands[0];
        let mut meanwhile = before[*pot]..=after[*pot];
        let was_true = match error {
            Error::Refused(refusal) if facts.iter().any(|fact| fact.kind == Kind::Name) => {
                refusal.code.contains("forgotten") && journal.forgetting[*pot].0
            }
            Error::Refused(refusal) => meanwhile.any(|version| {
                let state = journal.state(*pot, version).unwrap_or_default();
                facts.iter().any(|fact| state.refusal(fact) == Some(&refusal.code))
            }),
            Error::VersionMismatch(head) => meanwhile.contains(&head.get()) && operation.expected != Some(head.get()),
            other => other.is_transient(),
        };
        require!(was_true, "{id} was told \"{error}\" while pot {pot} went from {before:?} to {after:?}");
    }
    Ok(())
}

pub fn a_key_takes_effect_once(journal: &Journal) -> Finding {
    let mut used = BTreeSet::new();
    for (pot, version, _, change) in &journal.changes {
        let Change::Insert(commit) = change else { continue };
        let again = commit.keys.iter().find(|key| !used.insert((pot, *key)));
        require!(again.is_none(), "pot {pot} version {version} uses the key {again:?} again");
    }
    for Seen { before, what: (id, answer), .. } in &journal.tries {
        let is_denied = matches!(answer, Some(Err(error)) if !error.is_transient());
        let is_repeat = is_written_by(journal, &journal.operations[id], *before);
        require!(!(is_repeat && is_denied), "a repeat of {id} got {answer:?} and not its first answer");
    }
    Ok(())
}

/// Whether from the cache, a snapshot or the archive, a load is the fold of the table.
pub fn loads_are_true_and_fresh(journal: &Journal, ending: &Ending) -> Finding {
    for seen @ Seen { before, after, what: read } in &journal.reads {
        let (pot, body) = (read.pot, &read.body);
        let (least, most) = match read.of {
            Target::State | Target::History => (before[pot], after[pot]),
            Target::StateAt(version) => (version, version),
            Target::View(_) | Target::CurrentRow(..) | Target::Listing(_) => continue,
        };
        let is_true = if read.status == 404 {
            journal.facts(pot).all(|at| at.0.version > least)
        } else if let Some(items) = body["items"].as_array() {
            let mut pairs = items.iter().zip(&journal.events[pot]);
            (least..=most).contains(&(items.len() as u64))
                && pairs.all(|(item, event)| {
                    item["version"] == event.version && item["commit_id"] == hex::encode(event.commit)
                })
        } else {
            let version = body["version"].as_u64().filter(|version| (least..=most).contains(version));
            version
                .and_then(|version| journal.state(pot, version))
                .is_some_and(|state| body["state"]["trail"] == state.trail)
        };
        require!(is_true, "{seen:?}");
    }
    let problems = ending.verified.as_ref().map(|verified| &verified.problems);
    require!(problems.is_some_and(Vec::is_empty), "verify found {problems:?}");
    Ok(())
}

pub fn an_export_is_of_one_moment(journal: &Journal) -> Finding {
    for seen @ Seen { before, after, what: export } in &journal.exports {
        let was_so = export.heads == *before || journal.moments.contains(&export.heads);
        let is_fresh = (0..POTS).all(|pot| (before[pot]..=after[pot]).contains(&export.heads[pot]));
        require!(export.has_footer == export.succeeded && (!export.succeeded || (was_so && is_fresh)), "{seen:?}");
    }
    Ok(())
}

pub fn only_old_commits_leave(journal: &Journal) -> Finding {
    let mut newest = [0; POTS];
    for (pot, version, when, change) in &journal.changes {
        if !matches!(change, Change::Remove) {
            newest[*pot] = newest[*pot].max(*version);
            continue;
        }
        require!(*version < newest[*pot], "pot {pot} lost its newest commit, {version}");
        let age = when.since(journal.events[*pot][*version as usize - 1].time);
        require!(
            age + MAX_SKEW >= Duration::from_secs(86_400),
            "pot {pot} version {version} left at the age of {age:?}"
        );
    }
    Ok(())
}

pub fn the_forgotten_stay_forgotten(journal: &Journal) -> Finding {
    require!(journal.leaks.is_empty(), "a name went to AWS in the clear, in {}", journal.leaks[0]);
    for Seen { what: read, .. } in &journal.reads {
        let (pot, text) = (read.pot, read.body.to_string());
        require!(!(read.forgotten && text.contains(SECRET)), "pot {pot} showed its name after it was forgotten");
        require!(journal.forgetting[pot].0 || !text.contains("forgotten"), "pot {pot} lost its name unasked");
    }
    Ok(())
}
