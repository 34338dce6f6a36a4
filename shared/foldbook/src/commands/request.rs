//! Who asks for a command, and on what terms.

use super::trace::Trace;
use crate::failure::{Failure, Result};
use foldbook_core::{Caller, Version};

const MAX_ACTOR_BYTES: usize = 2100;
/// How many commands may cause one another in a row. Lambda's loop detection cannot see through DynamoDB.
const MAX_HOPS: u64 = 32;

/// The caller of a command, and its optional terms. In an app's own route, take it from
/// [`Incoming`](crate::http::Incoming).
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(crate) caller: Caller,
    /// The idempotency key, with the prefix of its origin, so that a client cannot take a saga's.
    pub(crate) key: Option<String>,
    pub(crate) expected: Expected,
    pub(crate) trace: Trace,
    /// What to fingerprint in place of the commands, as JSON.
    pub(crate) asked: Option<String>,
    /// Whether a saga, timer, effect or inbox handler sends it. Its refusal is then recorded under its key.
    pub(crate) is_step: bool,
    pub(crate) vouched: bool,
}

/// The versions at which a command may run: `If-Match` and `If-None-Match`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Expected {
    pub one_of: Option<Versions>,
    pub none_of: Option<Versions>,
}

#[derive(Clone, Debug)]
pub(crate) enum Versions {
    /// Any version of a stream that exists.
    Any,
    Listed(Vec<Version>),
}

impl Expected {
    pub fn is_set(&self) -> bool {
        self.one_of.is_some() || self.none_of.is_some()
    }

    /// A stream with nothing but recorded refusals does not exist, and so also counts as at version 0.
    pub fn holds(&self, head: Version, exists: bool) -> bool {
        let has = |versions: &Versions| match versions {
            Versions::Any => exists,
            Versions::Listed(listed) => listed.contains(&head) || (!exists && listed.contains(&Version::ZERO)),
        };
        self.one_of.as_ref().is_none_or(has) && !self.none_of.as_ref().is_some_and(has)
    }
}

impl Request {
    /// A request by `caller`, whom the aggregate's rule must permit.
    pub fn by(caller: Caller) -> Self {
        Self {
            caller,
            key: None,
            expected: Expected::default(),
            trace: Trace::default(),
            asked: None,
            is_step: false,
            vouched: false,
        }
    }

    /// Makes a repeat return the first answer and write nothing: 1 to 128 visible ASCII characters.
    pub fn idempotency_key(mut self, key: &str) -> Self {
        self.key = Some(format!("c:{key}"));
        self
    }

    /// Runs the command only if the stream is at this version.
    pub fn expected_version(mut self, version: Version) -> Self {
        self.expected.one_of = Some(Versions::Listed(vec![version]));
        self
    }

    /// Ties the commit, and all that follows from it, to an id of 1 to 128 visible ASCII characters.
    pub fn correlation_id(mut self, id: &str) -> Self {
        self.trace.correlation = Some(id.into());
        self
    }

    /// Runs the command without asking the aggregate's `permit`; the caller is still its actor. This is
    /// for a route that has checked the caller itself, and fills in fields that no caller may choose.
    pub fn vouched(mut self) -> Self {
        self.vouched = true;
        self
    }

    /// Who asks.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Whose idempotency keys are the caller's.
    pub(crate) fn key_owner(&self) -> &str {
        key_owner(self.caller.actor())
    }

    /// The same request as part of this span.
    pub(super) fn under(&self, traceparent: String) -> Self {
        Self { trace: Trace { traceparent: Some(traceparent), ..self.trace.clone() }, ..self.clone() }
    }

    pub(super) fn for_step(caller: Caller, key: &str, trace: Trace) -> Self {
        Self { key: Some(format!("s:{key}")), trace, is_step: true, ..Self::by(caller) }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let key = self.key.as_ref().and_then(|key| key.get(2..));
        for (name, text) in [("an idempotency key", key), ("a correlation id", self.trace.correlation.as_deref())] {
            if text.is_some_and(|text| !is_token(text)) {
                return Err(Failure::invalid(format!(
                    "{name} must be 1 to 128 visible ASCII characters, with no space"
                )));
            }
        }
        if self.caller.actor().len() > MAX_ACTOR_BYTES {
            return Err(Failure::too_large(format!("the caller's name is over the limit of {MAX_ACTOR_BYTES} bytes")));
        }
        if self.trace.hops > MAX_HOPS {
            return Err(Failure::fault(format!(
                "over {MAX_HOPS} commands have caused one another in a row: is it a loop?"
            )));
        }
        Ok(())
    }
}

/// Two callers can choose one key, and the second's command must not be taken as done. All sessions of an IAM
/// role count as one, since a retry can come from another.
pub(super) fn key_owner(actor: &str) -> &str {
    let is_a_session = actor.starts_with("iam:") && actor.contains(":assumed-role/");
    actor.rsplit_once('/').filter(|_| is_a_session).map_or(actor, |(role, _session)| role)
}

pub(crate) fn is_token(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|c| c.is_ascii_graphic())
}
