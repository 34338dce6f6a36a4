//! The life of a consumer that waits on a stream: who may run it, and what each outcome makes of it. All of it is pure.

use super::round::Thoroughness;
use crate::{
    progress::{ConsumerId, WaitState},
    work::Lane,
};

/// What a pass has found out about a consumer.
#[derive(Clone, Copy, Debug)]
pub(super) enum PassOutcome {
    Failed,
    /// Its work is too slow for the quick lane.
    TooSlow,
    /// Its next try was due, and nothing made it. This code may lack the consumer.
    Untried,
}

/// What becomes of its entry in the positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transition {
    /// A failure is counted, and the next try is put off.
    Park,
    /// It waits for a worker.
    HandOff,
    Stay,
}

/// `state` is none for a consumer that does not wait yet.
pub(super) fn transition(state: Option<WaitState>, outcome: PassOutcome) -> Transition {
    use WaitState::*;
    match (outcome, state) {
        // A try ahead of time, such as an operator's, must not lengthen the pause.
        (PassOutcome::Failed, Some(BackingOff)) => Transition::Stay,
        (PassOutcome::Failed, _) => Transition::Park,
        (PassOutcome::TooSlow, None | Some(Unattended | Due)) => Transition::HandOff,
        (PassOutcome::TooSlow, Some(Queued | Claimed | BackingOff)) => Transition::Stay,
        // Left due, it would stay at the front of the queue and keep other streams from their turn.
        (PassOutcome::Untried, Some(Due)) => Transition::Park,
        (PassOutcome::Untried, Some(Unattended | Claimed)) => Transition::HandOff,
        (PassOutcome::Untried, None | Some(Queued | BackingOff)) => Transition::Stay,
    }
}

/// Whether a pass in this lane works on a waiting consumer.
pub(super) fn may_run(consumer: &ConsumerId, state: WaitState, lane: Lane, thoroughness: Thoroughness) -> bool {
    let tries_early = thoroughness == Thoroughness::Thorough;
    match (lane, state) {
        (Lane::Worker, _) | (_, WaitState::Unattended | WaitState::Due) => true,
        (_, WaitState::BackingOff) | (Lane::Quick, WaitState::Queued) => tries_early,
        (Lane::Any, WaitState::Queued) => true,
        // A timer that is due needs its saga at the head now, and a step that two send at once counts once.
        (Lane::Any, WaitState::Claimed) => matches!(consumer, ConsumerId::Saga(_)),
        (Lane::Quick, WaitState::Claimed) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::{Transition::*, *};
    use crate::progress::Positions;
    use foldbook_core::Timestamp;
    use std::time::Duration;

    const STATES: [WaitState; 5] =
        [WaitState::Queued, WaitState::Unattended, WaitState::Claimed, WaitState::BackingOff, WaitState::Due];

    #[test]
    fn each_outcome_in_each_state() {
        for (outcome, if_not_waiting, by_state) in [
            (PassOutcome::Failed, Park, [Park, Park, Park, Stay, Park]),
            (PassOutcome::TooSlow, HandOff, [Stay, HandOff, Stay, Stay, HandOff]),
            (PassOutcome::Untried, Stay, [Stay, HandOff, HandOff, Stay, Park]),
        ] {
            assert_eq!(transition(None, outcome), if_not_waiting, "{outcome:?}");
            assert_eq!(STATES.map(|state| transition(Some(state), outcome)), by_state, "{outcome:?}");
        }
    }

    #[test]
    fn who_runs_a_waiting_consumer() {
        let effect = ConsumerId::Effect("mail".into());
        let saga = ConsumerId::Saga("billing".into());
        for (consumer, lane, thoroughness, by_state) in [
            (&effect, Lane::Quick, Thoroughness::Usual, [false, true, false, false, true]),
            (&effect, Lane::Worker, Thoroughness::Usual, [true; 5]),
            (&effect, Lane::Any, Thoroughness::Usual, [true, true, false, false, true]),
            (&effect, Lane::Any, Thoroughness::Thorough, [true, true, false, true, true]),
            (&saga, Lane::Any, Thoroughness::Usual, [true, true, true, false, true]),
        ] {
            assert_eq!(STATES.map(|state| may_run(consumer, state, lane, thoroughness)), by_state, "{consumer}");
        }
    }

    #[test]
    fn time_makes_a_consumer_due_and_ends_a_claim() {
        let id = &ConsumerId::Outbox;
        let second = |second: u64| Timestamp::default() + Duration::from_secs(second);
        let states =
            |positions: &Positions, seconds: [u64; 2]| seconds.map(|at| positions.parked[id].state(second(at)));
        let mut positions = Positions::default();
        positions.hand_off(id, second(0));
        assert_eq!(states(&positions, [59, 60]), [WaitState::Queued, WaitState::Unattended]);
        assert!(positions.claim(id, second(1), second(120)) && !positions.claim(id, second(2), second(120)));
        assert_eq!(states(&positions, [119, 120]), [WaitState::Claimed, WaitState::Unattended]);
        positions.park(id, &"down", second(10));
        assert_eq!(states(&positions, [11, 12]), [WaitState::BackingOff, WaitState::Due]);
    }
}
