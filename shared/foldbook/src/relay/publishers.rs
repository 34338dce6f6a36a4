//! Publishers that the outbox has left behind.
//!
//! All of a stream's publishers share the outbox's position, so that its messages keep their order. Code that lacks a
//! publisher, as after a rollback, sets it *apart* before it moves that position: the publisher gets a position of its
//! own, at the place that it had reached. Code that has it again catches it up from there, and then joins the two.

use super::{consumers::Consumer, round::Pass};
use crate::progress::{ConsumerId, Positions};

/// Leaves each publisher either to the outbox or to a consumer of its own.
pub(super) fn choose_publishers(consumers: &mut Vec<Consumer<'_>>, positions: &Positions) {
    consumers.retain(|consumer| !matches!(consumer.id, ConsumerId::Publisher(_)) || positions.is_apart(&consumer.id));
    for outbox in consumers.iter_mut().filter(|consumer| consumer.id == ConsumerId::Outbox) {
        outbox.publishers.retain(|publisher| !positions.is_apart(publisher));
    }
}

/// Before a pass's progress is added to the stored positions. Gives the publishers that it has set apart with no
/// consumer of their own in the pass. This code may lack them, or another worker may have joined them since the pass began.
pub(super) fn set_apart_the_unserved<'a>(pass: &Pass<'a>, positions: &mut Positions) -> Vec<&'a ConsumerId> {
    let outbox = pass.consumers.iter().find(|consumer| consumer.id == ConsumerId::Outbox);
    let stored = positions.of(&ConsumerId::Outbox).version;
    let moves = |outbox: &Consumer<'_>| {
        outbox.at.version > stored || outbox.partly.as_ref().is_some_and(|partly| partly.through > stored)
    };
    let mut left_behind = Vec::new();
    for publisher in pass.round.registry.publishers_of(pass.stream.aggregate()) {
        let mut ids =
            pass.consumers.iter().map(|consumer| &consumer.id).chain(pass.waiting.iter().map(|waiting| &waiting.id));
        match outbox {
            _ if ids.any(|id| id == publisher) => positions.set_apart(publisher),
            // Other code has set it apart meanwhile, and this pass has sent its messages all the same.
            Some(outbox) if outbox.publishers.contains(publisher) && positions.is_apart(publisher) => {
                positions.advance(publisher, outbox.at);
            }
            Some(outbox)
                if !outbox.publishers.contains(publisher) && moves(outbox) && !positions.is_apart(publisher) =>
            {
                positions.set_apart(publisher);
                left_behind.push(publisher);
            }
            _ => {}
        }
    }
    left_behind
}

/// After that. Only code that has a publisher joins it to the outbox.
pub(super) fn rejoin_the_level(pass: &Pass<'_>, positions: &mut Positions) {
    for publisher in pass.consumers.iter().flat_map(|consumer| &consumer.publishers) {
        positions.rejoin_if_level(publisher);
    }
}
