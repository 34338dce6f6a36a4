//! What a caller may do.

use crate::{Aggregate, Caller, StreamId};

/// What a rule is asked: who is calling, and what for. Parts that do not apply are `None`.
///
/// ```
#[doc = include_str!("hidden_example.txt")]
/// let app = App::new("shop")
///     .aggregate::<Till>()
///     .allow_stream::<Till>(|ask, _till, _access| ask.caller.claim_includes("tills", ask.stream_id()))
///     .allow_forget(|ask| ask.is_own("customer"));
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Ask<'a> {
    /// Who asks.
    pub caller: &'a Caller,
    /// The stream that is read, commanded or sent again, the one that a view's rows are of, or the
    /// subject that is to be forgotten.
    pub stream: Option<&'a StreamId>,
    /// The key of the one row that is read, or the unique value that is looked up.
    pub key: Option<&'a str>,
    /// What the keys of the listed rows start with. Its first segment is whole, and the last may not be.
    pub prefix: Option<&'a str>,
    /// The name of the listing that is read. If the query names none, it is that of the view's first.
    pub listing: Option<&'a str>,
    /// The group that is listed, or the scope of the unique value.
    pub group: Option<&'a str>,
}

impl<'a> Ask<'a> {
    #[doc(hidden)]
    pub fn new(caller: &'a Caller, stream: Option<&'a StreamId>) -> Self {
        Self { caller, stream, key: None, prefix: None, listing: None, group: None }
    }

    /// The id of [`Ask::stream`], or the empty text, which is no stream's id.
    pub fn stream_id(&self) -> &'a str {
        self.stream.map_or("", StreamId::id)
    }

    /// Whether [`Ask::stream`] is the caller's [own stream](Caller::own_stream) with this name.
    pub fn is_own(&self, name: &str) -> bool {
        self.stream.is_some() && self.stream == self.caller.own_stream(name).as_ref()
    }
}

/// What a caller wants from a stream.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Access<C> {
    /// To read its state as it is now.
    Read,
    /// To read its events, with their actors and correlation ids, or its state at an earlier point.
    History,
    /// To run this command.
    Command(C),
}

impl<C> Access<C> {
    /// The same access, with its command in another form.
    pub(crate) fn try_map<D>(self, change: impl FnOnce(C) -> Result<D, String>) -> Result<Access<D>, String> {
        Ok(match self {
            Self::Read => Access::Read,
            Self::History => Access::History,
            Self::Command(command) => Access::Command(change(command)?),
        })
    }
}

/// A rule's answer. `true.into()` allows and `false.into()` denies.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permit {
    /// The caller may.
    Allow,
    /// The caller may not.
    Deny,
    /// The caller may if that stream's rule answers [`Permit::Allow`] to [`Access::Read`]. For this stream's
    /// history, that rule is asked for [`Access::History`].
    Like(StreamId),
}

impl Permit {
    /// Allows whoever may read the stream of `A` with this id.
    pub fn like<A: Aggregate>(id: &str) -> Self {
        StreamId::of::<A>(id).map_or(Self::Deny, Self::Like)
    }
}

impl From<bool> for Permit {
    fn from(allowed: bool) -> Self {
        if allowed { Self::Allow } else { Self::Deny }
    }
}
