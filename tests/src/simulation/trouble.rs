//! What can go wrong in a simulation, and how often.

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Trouble {
    /// The process dies at a call, which may or may not have been sent.
    Death,
    /// The process is frozen at a call for up to two minutes, and then goes on.
    Stall,
    /// One process cannot reach one service for up to ten seconds.
    Outage,
    /// A call takes effect, and ends in a broken connection or a 500.
    LostReply,
    /// A write lands up to a minute after its caller gave up.
    LateWrite,
    Throttling,
    /// DynamoDB throttles every process's every call, for up to half a minute.
    ThrottlingBurst,
    TransactionConflict,
    UnprocessedItems,
    /// A page has one to three items, or none, and more follow.
    ShortPage,
    /// An eventually consistent read gets an earlier answer.
    StaleRead,
    /// One put of a transaction lands up to two seconds after the rest, and every reader sees that.
    HalfVisible,
    /// A Query passes an item's place just before that is written, and sees a later one.
    PassedBy,
    /// SNS fails one entry of a batch, and sends the others.
    FailedEntry,
    /// A stream record or a queued message is delivered again.
    Repeat,
    Reorder,
    /// A stream record is never delivered.
    DroppedRecord,
    /// A message of the work queue is never delivered.
    LostMessage,
    /// Lambda gives a batch up, and puts it in the failure destination.
    AbandonedBatch,
    /// An invocation has under a second.
    ShortDeadline,
    SkewedClock,
    EffectFails,
}

impl Trouble {
    /// The usual odds of each, wherever it can strike.
    pub const ODDS: [(Self, f64); 22] = [
        (Self::Death, 0.006),
        (Self::Stall, 0.004),
        (Self::Outage, 0.002),
        (Self::LostReply, 0.03),
        (Self::LateWrite, 0.03),
        (Self::Throttling, 0.02),
        (Self::ThrottlingBurst, 0.002),
        (Self::TransactionConflict, 0.04),
        (Self::UnprocessedItems, 0.25),
        (Self::ShortPage, 0.15),
        (Self::StaleRead, 0.2),
        (Self::HalfVisible, 0.25),
        (Self::PassedBy, 0.25),
        (Self::FailedEntry, 0.2),
        (Self::Repeat, 0.15),
        (Self::Reorder, 0.25),
        (Self::DroppedRecord, 0.08),
        (Self::LostMessage, 0.2),
        (Self::AbandonedBatch, 0.05),
        (Self::ShortDeadline, 0.08),
        (Self::SkewedClock, 0.5),
        (Self::EffectFails, 0.3),
    ];
}
