//! The functions that a probe goes through: on Lambda, or for a local stack in this process.

use super::{findings::Fault, stack::Stack};
use crate::causes;
use foldbook::{
    Store,
    audit::{ProbeAnswer, ProbeRequest},
    lambda::handlers,
};
use serde_json::Value;
use std::{fmt, time::Duration};
use tokio::time::Instant;

const LOCAL_INVOCATION: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    Command,
    Query,
    Relay,
    Inbox,
    Worker,
    Maintenance,
    Archiver,
}

impl Function {
    pub const ALL: [Self; 7] =
        [Self::Command, Self::Query, Self::Relay, Self::Inbox, Self::Worker, Self::Maintenance, Self::Archiver];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn logical_id(self) -> String {
        format!("{self:?}Function")
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} function", self.name())
    }
}

pub(super) enum Functions {
    Deployed(Stack),
    Local { store: Store, is_served: bool },
}

impl Functions {
    pub fn has(&self, function: Function) -> bool {
        match self {
            Self::Deployed(_) => true,
            Self::Local { is_served, .. } => function != Function::Worker || *is_served,
        }
    }

    pub async fn ask(&self, function: Function, request: ProbeRequest) -> Result<ProbeAnswer, Fault> {
        match self {
            Self::Deployed(stack) => invoke(stack, function, request).await,
            Self::Local { store, .. } => Ok(handlers::probe(store, request, Instant::now() + LOCAL_INVOCATION).await),
        }
    }
}

async fn invoke(stack: &Stack, function: Function, request: ProbeRequest) -> Result<ProbeAnswer, Fault> {
    let invoke = stack.lambda.invoke().function_name(stack.id_of(&function.logical_id())?);
    let answer = invoke.payload(request.payload().to_string().into_bytes().into()).send().await.map_err(|error| {
        let mend = "see that its reserved concurrency is not 0, and that you have lambda:InvokeFunction on it";
        Fault::new(format!("it could not be invoked: {}", causes(&error)), mend)
    })?;
    let body: Value = serde_json::from_slice(answer.payload().map_or(&[], AsRef::as_ref)).unwrap_or_default();
    if answer.function_error.is_some() {
        let message = body["errorMessage"].as_str().unwrap_or_default();
        return Err(Fault::new(
            format!("it failed: {message}"),
            "its log has the cause; see the output FunctionLogGroup",
        ));
    }
    serde_json::from_value(body).map_err(|_| Fault::new("it runs a release that knows no probe", "deploy this release"))
}
