//! Dropping moves from a run that fails, for as long as it fails in the same way.

use super::{fault::Fault, moves::Move, playing::play, resting::come_to_rest, run::Run, setup::Setup};

/// For all tries together, so that even a very long run is soon reported.
const MAX_MOVES_TRIED: usize = 100_000;
/// Up to this length, each two moves are also dropped together, such as a deposit and its withdrawal.
const MAX_FOR_PAIRS: usize = 30;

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
    while shrinker.drop_stretches() || shrinker.drop_a_pair() {}
    shrinker.best
}

struct Shrinker<'a> {
    setup: &'a Setup,
    best: Failed<'a>,
    moves_tried: usize,
}

impl Shrinker<'_> {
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

    /// A move that can then no longer be made is passed over, and work that is dropped is done at the end.
    fn try_without(&mut self, is_dropped: impl Fn(usize) -> bool) -> bool {
        if self.moves_tried > MAX_MOVES_TRIED {
            return false;
        }
        let Ok(mut run) = Run::start(self.setup) else { return false };
        let mut kept = self.best.chosen_moves().into_iter().enumerate().filter(|(index, _)| !is_dropped(*index));
        let so_far = kept.try_for_each(|(_, next)| play(&mut run, &next).map(drop));
        let ending = finish(run, so_far);
        self.moves_tried +=
            self.best.chosen + ending.as_ref().map_or_else(|failed| failed.run.played.len(), |run| run.played.len());
        match ending {
            Err(failed) if failed.fault.headline == self.best.fault.headline && failed.size() < self.best.size() => {
                self.best = *failed;
                true
            }
            _ => false,
        }
    }
}
