//! What must hold in a run about long processes. The events table is the truth.

use super::posts::{BRANCHES, Kind, Mark, SHUT_FOR, beats, minute_of, of_branch, rounds};
use crate::{
    Commit,
    simulation::{
        checks::Finding,
        restores::tables::{self, Role},
        world::{MAX_SKEW, World},
    },
};
use foldbook_core::{Schedule, Timestamp, erased::REFUSED};
use serde_json::Value;

/// A mark that a post has taken or refused.
struct Stored {
    post: String,
    time: Timestamp,
    /// As in `Reach 7`.
    mark: String,
    is_refused: bool,
}

/// Each post's marks are in order.
pub struct Truth(Vec<Stored>);

impl Truth {
    pub async fn of(world: &World) -> Self {
        let mut commits = Vec::from_iter(tables::items(world, Role::Events).await.values().map(Commit::from_item));
        commits.sort_by_key(|commit| commit.version);
        let stored = |commit: &Commit| {
            let event = &commit.events[0];
            let data: Value = serde_json::from_str(&event.data).unwrap();
            let is_refused = event.kind == REFUSED;
            let mark = if is_refused {
                data["detail"].as_str().unwrap().to_owned()
            } else {
                let Mark::Marked { kind, op } = serde_json::from_value(serde_json::json!({"Marked": data})).unwrap();
                format!("{kind:?} {op}")
            };
            Stored { post: commit.stream.id().into(), time: commit.time, mark, is_refused }
        };
        Self(commits.iter().map(stored).collect())
    }

    /// The marks of a kind, each with its number.
    fn all(&self, kind: Kind) -> impl Iterator<Item = (u64, &Stored)> {
        let start = format!("{kind:?} ");
        self.0.iter().filter_map(move |stored| Some((stored.mark.strip_prefix(&start)?.parse().unwrap(), stored)))
    }

    fn numbers_at(&self, post: &str, kind: Kind) -> Vec<u64> {
        self.all(kind).filter(|(_, stored)| stored.post == post).map(|(op, _)| op).collect()
    }

    fn the_one(&self, post: &str, kind: Kind, op: u64) -> Result<&Stored, String> {
        let found = Vec::from_iter(self.all(kind).filter(|(own, stored)| *own == op && stored.post == post));
        require!(found.len() == 1, "{post} has {kind:?} {op} {} times", found.len());
        Ok(found[0].1)
    }

    pub fn count(&self, kind: Kind) -> u64 {
        self.all(kind).count() as u64
    }
}

fn named(findings: Vec<(&'static str, Finding)>) -> Vec<(&'static str, String)> {
    findings.into_iter().filter_map(|(name, finding)| Some((name, finding.err()?))).collect()
}

pub fn meanwhile(truth: &Truth, time: Timestamp) -> Vec<(&'static str, String)> {
    named(vec![
        ("branches", each_branch_ends_once(truth, &["easy", "picky"])),
        ("schedules", each_row_has_each_round(truth, time, |post| post.starts_with("member"))),
    ])
}

pub fn at_rest(truth: &Truth, payments: &[u64]) -> Vec<(&'static str, String)> {
    let end = "2026-04-01T00:00:00Z".parse().unwrap();
    let once_each =
        |post, kind, ops: Vec<u64>| ops.into_iter().try_for_each(|op| truth.the_one(post, kind, op).map(drop));
    named(vec![
        ("branches", each_branch_ends_once(truth, &BRANCHES).and_then(|()| a_branch_keeps_its_order(truth))),
        ("patience", nothing_is_refused_early(truth)),
        ("schedules", each_beat_comes_once(truth, end).and_then(|()| each_row_has_each_round(truth, end, |_| true))),
        ("effects", once_each("easy", Kind::Answer, truth.all(Kind::Ask).map(|(op, _)| op).collect())),
        ("inbox", once_each("gate", Kind::Pay, payments.into())),
    ])
}

/// So does the timer that is set beside them.
fn each_branch_ends_once(truth: &Truth, branches: &[&str]) -> Finding {
    for (op, fan) in truth.all(Kind::Fan) {
        truth.the_one(&fan.post, Kind::Ring, op)?;
        for branch in branches {
            let is_refused = truth.the_one(branch, Kind::Reach, op)?.is_refused;
            let [due, other] = if is_refused { [Kind::Failed, Kind::Done] } else { [Kind::Done, Kind::Failed] };
            truth.the_one(&fan.post, due, of_branch(op, branch))?;
            require!(
                !truth.numbers_at(&fan.post, other).contains(&of_branch(op, branch)),
                "{branch} {op} ended both ways"
            );
        }
    }
    Ok(())
}

fn a_branch_keeps_its_order(truth: &Truth) -> Finding {
    for hub in ["hub0", "hub1"] {
        let fans = truth.numbers_at(hub, Kind::Fan);
        for branch in BRANCHES {
            let mut reached = truth.numbers_at(branch, Kind::Reach);
            reached.retain(|op| fans.contains(op));
            require!(reached == fans, "{hub} has {fans:?}, and {branch} got them as {reached:?}");
        }
    }
    Ok(())
}

fn nothing_is_refused_early(truth: &Truth) -> Finding {
    let refused = truth.0.iter().find(|stored| stored.is_refused && stored.post == "gate");
    require!(refused.is_none(), "the gate has refused {}", refused.unwrap().mark);
    for (op, fan) in truth.all(Kind::Fan) {
        let waited = truth.the_one("shut", Kind::Reach, op)?.time.since(fan.time);
        require!(waited + 4 * MAX_SKEW >= SHUT_FOR, "Reach {op} was refused after {waited:?}");
    }
    Ok(())
}

fn occurrences(schedule: &Schedule, after: Timestamp, until: Timestamp) -> Vec<u64> {
    let all = std::iter::successors(Some(after), |time| schedule.next_after(*time).ok()).skip(1);
    all.take_while(|time| *time <= until).map(minute_of).collect()
}

fn each_beat_comes_once(truth: &Truth, end: Timestamp) -> Finding {
    let due =
        truth.all(Kind::Start).next().map(|(_, start)| occurrences(&beats(), start.time, end)).unwrap_or_default();
    let got = truth.numbers_at("drum", Kind::Beat);
    require!(got == due, "the beats are {got:?}, and not {due:?}");
    Ok(())
}

fn each_row_has_each_round(truth: &Truth, end: Timestamp, is_checked: fn(&str) -> bool) -> Finding {
    for (_, joined) in truth.all(Kind::Join).filter(|(_, joined)| is_checked(&joined.post)) {
        occurrences(&rounds(), joined.time, end)
            .into_iter()
            .try_for_each(|op| truth.the_one(&joined.post, Kind::Round, op).map(drop))?;
        let count = truth.numbers_at(&joined.post, Kind::Round).len();
        require!(count <= 2, "{} has had {count} rounds", joined.post);
    }
    Ok(())
}
