//! A command on a new stream, whose id the store makes.

use super::{
    answer::Executed,
    execute::Commands,
    replay::KEY_REUSED,
    request::{Request, Versions, key_owner},
};
use crate::{
    encoding::derived_id,
    error::Error,
    failure::{Failure, Result},
};
use foldbook_core::{
    StreamId, Version,
    erased::{Addressed, Command},
};
use schemars::JsonSchema;
use serde::Serialize;

/// The owner in the id of the first IAM role to use a key. Stored streams have ids that are derived from it, and a
/// repeat must find them. Any further role with the same key gets an id of its own.
const FIRST_ROLE: &str = "iam";

/// What a command on a new stream did. As a route's answer, it has an `ETag` and a `Location`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Created {
    /// The stream's id: 32 hexadecimal digits.
    pub id: String,
    /// What the command did.
    #[serde(flatten)]
    pub executed: Executed,
    #[serde(skip)]
    pub(crate) collection: &'static str,
}

impl Commands {
    /// With an idempotency key, the id follows from the key and its caller. A repeat then comes to
    /// the same stream and finds the key there, so no table of keys is needed.
    pub async fn create(&self, aggregate: &str, command: Command, mut request: Request) -> Result<Created> {
        if request.expected.one_of.is_some() {
            return Err(Failure::invalid("If-Match does not apply to a stream that is yet to be made"));
        }
        request.expected.none_of = Some(Versions::Any);
        let Some(key) = &request.key else {
            let stream = StreamId::new(aggregate, &hex::encode(self.aws.random::<16>()))?;
            return self.create_at(&Addressed { stream, command }, &request).await;
        };
        let stream_of =
            |owner| StreamId::new(aggregate, &derived_id(&["new stream", aggregate, owner, key].map(str::as_bytes)));
        let mut addressed = Addressed { stream: stream_of(request.key_owner())?, command };
        if request.caller.is_iam() {
            let own = std::mem::replace(&mut addressed.stream, stream_of(FIRST_ROLE)?);
            match self.create_at(&addressed, &request).await {
                Err(failure) if self.belongs_to_another_role(&addressed.stream, &request, &failure).await? => {
                    addressed.stream = own
                }
                outcome => return outcome,
            }
        }
        self.create_at(&addressed, &request).await
    }

    async fn create_at(&self, addressed: &Addressed, request: &Request) -> Result<Created> {
        let collection = self.aggregates.of(&addressed.stream)?.collection;
        Ok(Created {
            id: addressed.stream.id().into(),
            executed: self.execute_one(addressed, request).await?,
            collection,
        })
    }

    /// Whether the request has failed because another role has made this stream.
    async fn belongs_to_another_role(&self, stream: &StreamId, request: &Request, failure: &Failure) -> Result<bool> {
        let is_reused = failure.refusal().is_some_and(|refusal| refusal.code == KEY_REUSED);
        if !is_reused && !matches!(failure.for_caller(), Error::Forbidden) {
            return Ok(false);
        }
        let first = self.log.commit_holding(stream, Version::ZERO.next()).await?;
        Ok(first.is_some_and(|commit| key_owner(&commit.actor) != request.key_owner()))
    }
}
