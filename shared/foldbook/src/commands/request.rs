//! Who asks for a command, and on what terms.

use super::trace::Trace;
use crate::failure::{Failure, Result};
use foldbook_core::{Caller, Scheduled, Version, erased::limits::check_hops};
use std::time::Duration;

const MAX_ACTOR_BYTES: usize = 2100;

/// The caller of a command, and its optional terms. In an app's own route, take it from
/// [`Incoming`](crate::http::Incoming).
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(crate) caller: Caller,
    /// The idempotency key, with the prefix of its origin, so that a client cannot take a saga's.
    pub(crate) key: Option<String>,
    pub(crate) expected: Preconditions,
    pub(crate) trace: Trace,
    /// What to fingerprint in place of the commands, as JSON.
    pub(crate) asked: Option<String>,
    /// Whether a saga, timer, effect or inbox handler sends it. Its refusal is then recorded under its key.
    pub(crate) is_step: bool,
    /// Whether that step is an inbox handler's.
    pub(super) is_from_the_inbox: bool,
    /// For how long that step has been told "not yet".
    pub(super) waited: Duration,
    pub(super) scheduled: Option<Scheduled>,
    pub(crate) vouched: bool,
}

/// The versions at which a command may run: `If-Match` and `If-None-Match`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Preconditions {
    pub one_of: Option<Versions>,
    pub none_of: Option<Versions>,
}

#[derive(Clone, Debug)]
pub(crate) enum Versions {
    /// Any version of a stream that exists.
    Any,
    Listed(Vec<Version>),
}

impl Preconditions {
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
            expected: Preconditions::default(),
            trace: Trace::default(),
            asked: None,
            is_step: false,
            is_from_the_inbox: false,
            waited: Duration::ZERO,
            scheduled: None,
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
        Self { key: Some(Self::step_key(key)), trace, is_step: true, ..Self::by(caller) }
    }

    pub(super) fn step_key(key: &str) -> String {
        format!("s:{key}")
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
        check_hops(self.trace.hops).map_err(Failure::fault)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;
    use foldbook_core::erased::limits::MAX_HOPS;

    #[test]
    fn if_none_match_holds_exactly_where_if_match_does_not() {
        let listed = |versions: &[u64]| Versions::Listed(versions.iter().copied().map(Version::new).collect());
        for (versions, head, exists, matches) in [
            (Versions::Any, 3, true, true),
            (Versions::Any, 0, false, false),
            (listed(&[2, 3]), 3, true, true),
            (listed(&[2]), 3, true, false),
            (listed(&[]), 3, true, false),
            (listed(&[0]), 0, false, true),
            (listed(&[0]), 3, true, false),
            // These streams hold nothing but recorded refusals.
            (Versions::Any, 2, false, false),
            (listed(&[0]), 2, false, true),
            (listed(&[2]), 2, false, true),
            (listed(&[1]), 2, false, false),
        ] {
            let holds = |one_of, none_of| Preconditions { one_of, none_of }.holds(Version::new(head), exists);
            let case = format!("{versions:?} at {head}, exists: {exists}");
            assert_eq!(holds(Some(versions.clone()), None), matches, "{case}");
            assert_eq!(holds(None, Some(versions.clone())), !matches, "{case}");
            assert!(!holds(Some(versions.clone()), Some(versions)), "{case}");
            assert!(holds(None, None), "{case}");
        }
    }

    #[test]
    fn only_the_sessions_of_an_iam_role_share_their_keys() {
        assert_eq!(key_owner("iam:arn:aws:sts::1:assumed-role/app/session"), "iam:arn:aws:sts::1:assumed-role/app");
        for actor in ["iam:arn:aws:iam::1:user/ada", "jwt:a:assumed-role/app/session", "system:saga:pay"] {
            assert_eq!(key_owner(actor), actor);
        }
    }

    #[test]
    fn a_key_and_a_correlation_id_are_1_to_128_visible_characters() {
        let request = || Request::by(Caller::local());
        for (text, is_valid) in [
            ("k", true),
            (&"k".repeat(128), true),
            (&"k".repeat(129), false),
            ("", false),
            ("a b", false),
            ("é", false),
        ] {
            assert_eq!(request().idempotency_key(text).check().is_ok(), is_valid, "the key {text:?}");
            assert_eq!(request().correlation_id(text).check().is_ok(), is_valid, "the id {text:?}");
        }
    }

    #[test]
    fn a_chain_of_commands_ends_at_the_limit_of_hops() {
        let check =
            |hops| Request::for_step(Caller::system("saga:pay"), "k", Trace { hops, ..Trace::default() }).check();
        assert!(check(MAX_HOPS).is_ok());
        assert!(matches!(check(MAX_HOPS + 1).map_err(Error::from), Err(Error::Fault(_))));
    }
}
