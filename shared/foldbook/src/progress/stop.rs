//! Why a consumer went no further in a stream.

use crate::failure::Failure;

pub(crate) enum Stop {
    /// It is to be parked, and the stream's records count as handled.
    Failed(Failure),
    /// The rest is too slow for this lane. It is left to a worker, and the stream's records count as handled.
    Handed,
    /// DynamoDB or time gave out, so the records must come again.
    Later(Failure),
    /// The pass must start again from the stored positions. Another worker has changed them, or the
    /// view's candidate has stopped and this generation must not get ahead of it.
    Restart,
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        if failure.is_transient() { Self::Later(failure) } else { Self::Failed(failure) }
    }
}

impl Stop {
    pub fn failure_in(outcome: &Result<(), Self>) -> Option<&Failure> {
        if let Err(Self::Failed(failure) | Self::Later(failure)) = outcome { Some(failure) } else { None }
    }
}
