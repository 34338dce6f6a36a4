//! Going through the seeds, and replaying a run that a test has kept.

use super::{
    coverage::Coverage,
    diagram::Diagram,
    fault::Fault,
    inputs::Inputs,
    moves::Move,
    picker::Picker,
    playing::{Attempt, play},
    run::Run,
    setup::Setup,
    shrink::{finish, shrink},
    story::{printable, report, tell},
};
use std::{fmt, ops::Range};

/// So many seeds are run again at the end. A domain that reads the clock then gives other events.
const SEEDS_REPEATED: usize = 5;

/// An exploration that has found nothing wrong. It prints as a line that says how much was tried.
pub struct Explored {
    seeds: u64,
    moves: usize,
    diagram: Diagram,
}

impl Explored {
    /// The paths that the runs have taken, as a Mermaid flowchart: commands, events, sagas, effects, schedules, views and messages.
    pub fn diagram(&self) -> String {
        self.diagram.to_string()
    }
}

impl fmt::Display for Explored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} seeds have passed, with {} moves", self.seeds, self.moves)
    }
}

pub(super) struct Search<'a> {
    setup: &'a Setup,
    inputs: Inputs,
    coverage: Coverage,
    /// For each seed.
    moves: usize,
}

impl<'a> Search<'a> {
    pub fn new(setup: &'a Setup, moves: usize) -> Result<Self, String> {
        setup.require_answers()?;
        let inputs = Inputs::of(setup)?;
        let coverage = Coverage::new(&inputs);
        let names = coverage.names(setup);
        if let Some(unknown) = setup.unreached.iter().find(|name| !names.contains(name)) {
            return Err(format!("{unknown:?} is said to be unreached, and is none of {}", names.join(", ")));
        }
        Ok(Self { setup, inputs, coverage, moves })
    }

    pub fn through(mut self, seeds: Range<u64>) -> Result<Explored, String> {
        let mut explored = Explored { seeds: 0, moves: 0, diagram: Diagram::default() };
        let mut first_stories = Vec::new();
        for seed in seeds {
            let run = self.seed(seed)?;
            self.coverage.note_run(&run);
            explored.diagram.add(&run);
            explored.seeds += 1;
            explored.moves += run.played.len();
            first_stories.extend((first_stories.len() < SEEDS_REPEATED).then(|| (seed, tell(&run, usize::MAX))));
        }
        let reached = self.coverage.check(self.setup);
        for (seed, first) in first_stories {
            require_the_same(seed, &first, &tell(&self.seed(seed)?, usize::MAX))?;
        }
        reached.map(|()| explored).map_err(|unreached| Vec::from_iter(unreached.lines().map(printable)).join("\n"))
    }

    /// The error tells the shortest run that was found to fail as this one does.
    pub fn seed(&mut self, seed: u64) -> Result<Run<'a>, String> {
        let mut run = Run::start(self.setup).map_err(|fault| fault.detail)?;
        let mut picker = Picker::new(&run, &self.inputs, seed);
        let so_far = picker.make_moves(&mut run, self.moves, &mut self.coverage);
        finish(run, so_far).map_err(|failed| {
            report(
                &shrink(self.setup, *failed),
                &format!("Seed {seed} has found it, and it takes no more than these moves:"),
            )
        })
    }
}

fn require_the_same(seed: u64, first: &str, again: &str) -> Result<(), String> {
    if first == again {
        return Ok(());
    }
    let (one, other) =
        first.lines().zip(again.lines()).find(|(one, other)| one != other).unwrap_or(("one ending", "another"));
    let Fault { headline, detail, .. } = Fault::impure(&format!("the run of seed {seed}"), one.trim(), other.trim());
    Err(format!("{headline}: {detail}"))
}

/// Makes those of the moves that can still be made, and tells the run.
pub(super) fn replay(setup: &Setup, moves: &str) -> Result<String, String> {
    setup.require_answers()?;
    let moves: Result<Vec<Move>, _> = serde_json::Deserializer::from_str(moves).into_iter().collect();
    let moves = moves.map_err(|error| format!("the moves do not read: {error}"))?;
    if moves.is_empty() {
        return Err("there are no moves to replay".into());
    }
    let mut run = Run::start(setup).map_err(|fault| fault.detail)?;
    let mut passed_over = String::new();
    let mut so_far = Ok(());
    for (number, next) in (1..).zip(&moves) {
        let attempt = match play(&mut run, next) {
            Ok(attempt) => attempt,
            Err(fault) => {
                so_far = Err(fault);
                break;
            }
        };
        let out_of_date = |cause| format!("move {number} is out of date: {cause}");
        let cause = why_not_made(attempt, next, &run, passed_over.is_empty()).map_err(out_of_date)?;
        passed_over.extend(cause.map(|cause| printable(&format!("Move {number} was passed over, {cause}")) + "\n"));
    }
    if run.played.is_empty() && moves.iter().any(|made| made.body().is_none()) {
        return Err(format!(
            "none of the moves was made, so their race was not tried\n{passed_over}\
             If a refusal is your fix, keep only the move that is refused. Otherwise change that move."
        ));
    }
    let run = finish(run, so_far).map_err(|failed| report(&failed, "The moves went as follows:"))?;
    Ok(tell(&run, usize::MAX) + &passed_over)
}

/// It fails if no fix of the app explains it. A timer that was never set has been renamed, unless an earlier move is missing.
fn why_not_made(attempt: Attempt, made: &Move, run: &Run<'_>, is_the_first: bool) -> Result<Option<String>, String> {
    match (attempt, made) {
        (Attempt::Made, _) => Ok(None),
        (Attempt::Unknown(what), _) => Err(format!("there is no {what}")),
        (Attempt::Unreadable(cause), _) => Err(cause),
        (Attempt::Impossible, Move::Due(id)) if is_the_first && !run.timers.knows(id) => {
            Err(format!("nothing has set {id}"))
        }
        (Attempt::Impossible, _) => Ok(Some("as it cannot be made".into())),
        (Attempt::Unchanged, _) => Ok(Some("as it changes nothing".into())),
        (Attempt::Refused(refusal), _) => Ok(Some(format!("as it is refused, {refusal}"))),
    }
}
