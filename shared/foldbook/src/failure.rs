//! What goes wrong inside the library. At its edge, a [`Failure`] becomes the public [`Error`].

use crate::{error::Error, secrets::blanked};
use foldbook_core::{Invalid, Refusal, StreamId, Version, erased::limits::MAX_REASON_CHARS};
use std::{fmt, sync::Arc};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

type Source = dyn std::error::Error + Send + Sync;

/// A kind, which any caller may be told; the place where it happened; and the error behind it.
///
/// That source can hold a role's name, a panic's message or stored data. So it goes to logs,
/// operators and Rust callers, and never into an HTTP answer.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    kind: FailureKind,
    place: Option<Box<FailedAt>>,
    source: Option<Arc<Source>>,
}

#[derive(Clone, Debug)]
enum FailureKind {
    /// This library has put it into words.
    Explained(Error),
    /// A fault of which only the source says more.
    Inner,
}

#[derive(Clone, Debug)]
struct FailedAt {
    stream: StreamId,
    version: Option<Version>,
}

impl Failure {
    pub fn invalid(text: impl Into<String>) -> Self {
        Error::Invalid(text.into()).into()
    }

    pub fn not_found(text: impl Into<String>) -> Self {
        Error::NotFound(text.into()).into()
    }

    pub fn no_stream(stream: &StreamId) -> Self {
        Self::not_found(format!("there is no stream {stream}"))
    }

    pub fn too_large(text: impl Into<String>) -> Self {
        Error::TooLarge(text.into()).into()
    }

    pub fn unavailable(text: impl Into<String>) -> Self {
        Error::Unavailable(text.into()).into()
    }

    pub fn out_of_time() -> Self {
        Self::unavailable("the invocation's time ran out")
    }

    pub fn contention() -> Self {
        Error::Contention.into()
    }

    /// A fault in words that any caller may read.
    pub fn fault(text: impl Into<String>) -> Self {
        Error::Fault(text.into()).into()
    }

    /// A fault in the words of the app's code or of another library, which no HTTP caller may read.
    pub fn inner(source: impl Into<Box<Source>>) -> Self {
        Self { kind: FailureKind::Inner, place: None, source: Some(source.into().into()) }
    }

    pub fn because(self, source: impl Into<Box<Source>>) -> Self {
        Self { source: Some(source.into().into()), ..self }
    }

    pub fn in_stream(self, stream: &StreamId) -> Self {
        Self { place: Some(Box::new(FailedAt { stream: stream.clone(), version: None })), ..self }
    }

    pub fn at(self, stream: &StreamId, version: Version) -> Self {
        Self { place: Some(Box::new(FailedAt { stream: stream.clone(), version: Some(version) })), ..self }
    }

    /// The same failure, for a command that may have been written in spite of it.
    pub fn with_unknown_outcome(self) -> Self {
        Self { kind: FailureKind::Explained(Error::OutcomeUnknown(self.for_caller().to_string())), place: None, ..self }
    }

    pub fn is_transient(&self) -> bool {
        matches!(&self.kind, FailureKind::Explained(error) if error.is_transient())
    }

    pub fn is_because<E: std::error::Error + 'static>(&self) -> bool {
        self.source_as::<E>().is_some()
    }

    pub fn source_as<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.source.as_ref()?.downcast_ref()
    }

    /// Whether stored data or the app's code is to blame, and not the request or AWS.
    pub fn is_fault(&self) -> bool {
        matches!(self.kind, FailureKind::Inner | FailureKind::Explained(Error::Fault(_)))
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        if let FailureKind::Explained(Error::Refused(refusal)) = &self.kind { Some(refusal) } else { None }
    }

    /// The version at which it happened, if it has one.
    pub fn version(&self) -> Option<Version> {
        self.place.as_ref()?.version
    }

    /// The whole text but for the place, for a report that gives the place apart.
    pub fn cause(&self) -> String {
        Self { place: None, ..self.clone() }.to_string()
    }

    /// What an HTTP caller is told: the kind and the place.
    pub fn for_caller(&self) -> Error {
        let kind = match &self.kind {
            FailureKind::Explained(error) => error.clone(),
            FailureKind::Inner => Error::Fault("stored data does not read, or the app's code failed".into()),
        };
        Self { kind: FailureKind::Explained(kind), place: self.place.clone(), source: None }.into()
    }

    fn whole_text(&self, own: Option<&str>) -> String {
        let place = self.place.as_ref().map(|place| match place.version {
            Some(version) => format!("{} version {version}", place.stream),
            None => place.stream.to_string(),
        });
        let parts = [place, own.map(Into::into), self.source.as_ref().map(ToString::to_string)];
        blanked(&parts.into_iter().flatten().collect::<Vec<_>>().join(": "))
    }
}

/// For Rust callers and operators, who are told everything.
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let FailureKind::Explained(mut error) = failure.kind.clone() else {
            return Self::Fault(failure.whole_text(None));
        };
        if let Self::Invalid(text)
        | Self::NotFound(text)
        | Self::TooLarge(text)
        | Self::ViewNotReady(text)
        | Self::Unavailable(text)
        | Self::OutcomeUnknown(text)
        | Self::Fault(text)
        | Self::Rejected(text) = &mut error
        {
            *text = failure.whole_text(Some(text));
        }
        error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: FailureKind::Explained(error), place: None, source: None }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Error::Refused(refusal).into()
    }
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        Error::from(invalid).into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Error::from(self.clone()).fmt(f)
    }
}

/// An error's text, cut to a size that can be stored beside the work that failed.
pub(crate) fn brief(error: &impl ToString) -> String {
    blanked(&error.to_string()).chars().take(MAX_REASON_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_is_told_the_kind_and_the_place_but_not_the_source() {
        let failure = Failure::inner("Ada's secret").at(&"account-1".parse().unwrap(), Version::new(3));
        assert_eq!(failure.to_string(), "account-1 version 3: Ada's secret");
        let told = "account-1 version 3: stored data does not read, or the app's code failed";
        assert_eq!(failure.for_caller().to_string(), told);
        assert_eq!((failure.version(), failure.cause()), (Some(Version::new(3)), "Ada's secret".into()));
    }

    #[test]
    fn an_unknown_outcome_keeps_its_source_apart() {
        let failure = Failure::unavailable("PutItem failed").because("10.0.0.1 refused").with_unknown_outcome();
        assert!(matches!(failure.for_caller(), Error::OutcomeUnknown(text) if text == "PutItem failed"));
        assert!(matches!(failure.into(), Error::OutcomeUnknown(text) if text == "PutItem failed: 10.0.0.1 refused"));
    }
}
