//! Dropping moves from a run that fails, for as long as it fails in the same way.

use super::{
    fault::Fault,
    moves::{Move, Sender},
    playing::play,
    resting::come_to_rest,
    run::Run,
    setup::Setup,
};
use serde_json::{Value, value::to_raw_value};

/// For all tries together, so that even a very long run is soon reported.
const MAX_MOVES_TRIED: usize = 100_000;
/// Up to this length, each two moves are also dropped together, such as a deposit and its withdrawal.
const MAX_FOR_PAIRS: usize = 30;
/// Enough moves for a loop's first rounds.
const FIRST_OF_A_LOOP: usize = 100;

pub(super) struct Failed<'a> {
    pub run: Run<'a>,
    pub fault: Fault,
    /// How many of its moves were chosen. The others are those of coming to rest.
    pub chosen: usize,
}

impl Failed<'_> {
    fn size(&self) -> (usize, usize) {
        (self.run.played.len(), self.chosen)
    }

    fn chosen_moves(&self) -> Vec<Move> {
        self.run.played.iter().take(self.chosen).map(|played| played.made.clone()).collect()
    }
}

/// Ends a run whose chosen moves have had this outcome.
pub(super) fn finish<'a>(mut run: Run<'a>, so_far: Result<(), Fault>) -> Result<Run<'a>, Box<Failed<'a>>> {
    let chosen = run.played.len();
    match so_far.and_then(|()| come_to_rest(&mut run)) {
        Ok(()) => Ok(run),
        Err(fault) => Err(Failed { run, fault, chosen }.into()),
    }
}

pub(super) fn shrink<'a>(setup: &'a Setup, failed: Failed<'a>) -> Failed<'a> {
    let mut shrinker = Shrinker { setup, best: failed, moves_tried: 0 };
    while shrinker.drop_stretches() || shrinker.drop_a_list_item() || shrinker.drop_a_pair() {}
    if shrinker.best.fault.is_a_loop {
        shrinker.put_off_schedules();
    }
    shrinker.best
}

struct Shrinker<'a> {
    setup: &'a Setup,
    best: Failed<'a>,
    moves_tried: usize,
}

impl<'a> Shrinker<'a> {
    /// Long ones first. Says whether any could go.
    fn drop_stretches(&mut self) -> bool {
        let before = self.best.size();
        let mut length = self.best.chosen;
        while length > 0 {
            for start in (0..self.best.chosen).step_by(length).rev() {
                self.try_without(|index| (start..start + length).contains(&index));
            }
            length /= 2;
        }
        self.best.size() < before
    }

    fn drop_a_pair(&mut self) -> bool {
        let count = self.best.chosen;
        let mut pairs = (0..count).flat_map(|second| (0..second).map(move |first| [first, second]));
        count <= MAX_FOR_PAIRS && pairs.any(|pair| self.try_without(|index| pair.contains(&index)))
    }

    /// An order with one line fewer sets fewer steps going.
    fn drop_a_list_item(&mut self) -> bool {
        let moves = self.best.chosen_moves();
        let mut shorter = moves
            .iter()
            .enumerate()
            .flat_map(|(index, made)| with_an_item_less(made).into_iter().map(move |new| (index, new)));
        self.moves_tried <= MAX_MOVES_TRIED
            && shorter.any(|(index, new)| {
                let mut moves = moves.clone();
                moves[index] = new;
                self.keep_if_smaller(&moves)
            })
    }

    fn try_without(&mut self, is_dropped: impl Fn(usize) -> bool) -> bool {
        if self.moves_tried > MAX_MOVES_TRIED {
            return false;
        }
        let kept = self.best.chosen_moves().into_iter().enumerate().filter(|(index, _)| !is_dropped(*index));
        self.keep_if_smaller(&Vec::from_iter(kept.map(|(_, made)| made)))
    }

    fn keep_if_smaller(&mut self, moves: &[Move]) -> bool {
        let smaller = self.fails_alike(moves).filter(|failed| failed.size() < self.best.size());
        smaller.map(|failed| self.best = failed).is_some()
    }

    /// An app's schedule would come between the rounds of a loop, and hide them. It may be late, so it is left for the end.
    fn put_off_schedules(&mut self) {
        let moves = self.best.run.played.iter().take(FIRST_OF_A_LOOP).map(|played| played.made.clone());
        let is_a_schedules =
            |made: &Move| matches!(made, Move::Due(id) | Move::Step(id) if matches!(id.sender, Sender::Schedule(_)));
        if let Some(failed) = self.fails_alike(&Vec::from_iter(moves.filter(|made| !is_a_schedules(made)))) {
            self.best = failed;
        }
    }

    /// A move that can no longer be made is passed over, and work that is dropped is done at the end.
    fn fails_alike(&mut self, moves: &[Move]) -> Option<Failed<'a>> {
        let mut run = Run::start(self.setup).ok()?;
        let so_far = moves.iter().try_for_each(|next| play(&mut run, next).map(drop));
        let ending = finish(run, so_far);
        self.moves_tried +=
            moves.len() + ending.as_ref().map_or_else(|failed| failed.run.played.len(), |run| run.played.len());
        ending.err().filter(|failed| failed.fault.headline == self.best.fault.headline).map(|failed| *failed)
    }
}

/// The same command or message, with each item of its lists left out in turn.
fn with_an_item_less(made: &Move) -> Vec<Move> {
    let body = made.body().and_then(|body| body.parse().ok()).unwrap_or_default();
    shorter(&body).iter().flat_map(to_raw_value).map(|body| made.clone().with_body(body)).collect()
}

fn shorter(value: &Value) -> Vec<Value> {
    let mut all = Vec::new();
    for (name, field) in value.as_object().into_iter().flatten() {
        for new in shorter(field) {
            let mut whole = value.clone();
            whole[name] = new;
            all.push(whole);
        }
    }
    if let Value::Array(items) = value {
        all.extend((0..items.len()).map(|index| [&items[..index], &items[index + 1..]].concat().into()));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn each_item_of_each_list_is_left_out_in_turn() {
        let order = json!({"id": 1, "terms": {"lines": ["a", "b"]}});
        let expected = ["b", "a"].map(|line| json!({"id": 1, "terms": {"lines": [line]}}));
        assert_eq!(shorter(&order), expected);
    }
}
