//! Finding an app's settings: among the variables, then in SSM, then in Secrets Manager.

use super::{
    calls::{FailedCall, Repeat},
    concurrency::lock,
    handle::Aws,
    turns::Turns,
};
use crate::{failure::Result, secrets};
use aws_sdk_ssm::error::ProvideErrorMetadata;
use foldbook_core::{
    SettingError, Settings, Timestamp,
    erased::{Loading, SettingSource},
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

/// A changed value reaches every warm function within this time.
const VALUE_KEPT: Duration = Duration::from_secs(5 * 60);
/// So that a crowd of requests for a missing setting does not use up the account's calls to SSM.
const FAILURE_KEPT: Duration = Duration::from_secs(5);
/// Every invocation asks for the collector's headers, and can do without them.
const TRACES_FAILURE_KEPT: Duration = Duration::from_secs(60);

/// Whose settings are meant. Each has a folder of its own, which only its functions' roles can read.
#[derive(Clone, Copy)]
pub(crate) enum SettingsOf {
    Effects,
    Commands,
    Queries,
    /// The export of spans, in every function.
    #[cfg_attr(not(feature = "opentelemetry"), expect(dead_code))]
    Traces,
}

impl SettingsOf {
    fn folder(self) -> &'static str {
        match self {
            Self::Effects => "effects",
            Self::Commands => "commands",
            Self::Queries => "queries",
            Self::Traces => "traces",
        }
    }

    /// For a fetch with no older value to fall back on.
    fn retry(self) -> Repeat {
        if let Self::Traces = self { Repeat::Never } else { Repeat::Usual }
    }

    fn keeps_for(self, lookup: &Lookup) -> Duration {
        match (self, lookup) {
            // Many collectors need no headers, so their absence is no mistake that is about to be fixed.
            (_, Ok(Some(_))) | (Self::Traces, Ok(None)) => VALUE_KEPT,
            (Self::Traces, Err(_)) => TRACES_FAILURE_KEPT,
            _ => FAILURE_KEPT,
        }
    }
}

/// A setting's name, and its name in SSM and Secrets Manager.
struct SettingName<'a> {
    of: SettingsOf,
    name: &'a str,
    path: String,
}

/// A value, or none if neither service has the name.
type Lookup = Result<Option<String>, SettingError>;

#[derive(Clone)]
struct Fetched {
    lookup: Lookup,
    until: Timestamp,
}

pub(crate) struct SettingStore {
    aws: Arc<Aws>,
    /// By path.
    fetched: Mutex<BTreeMap<String, Fetched>>,
    /// One fetch at a time for each path, so that many effects at once make one call.
    fetching: Turns<String>,
}

impl SettingStore {
    pub fn new(aws: &Arc<Aws>) -> Self {
        Self { aws: aws.clone(), fetched: Mutex::default(), fetching: Turns::default() }
    }

    pub fn settings(self: &Arc<Self>, of: SettingsOf) -> Settings {
        Settings::from_source(Folder { store: self.clone(), of })
    }

    async fn find(&self, of: SettingsOf, name: &str) -> Result<String, SettingError> {
        if let Some(value) = (self.aws.variables)(name) {
            return Ok(value);
        }
        let Some(root) = &self.aws.resources.settings_path else {
            return Err(SettingError::wrong(name, format!("the environment variable {name} is not set")));
        };
        let wanted = SettingName { of, name, path: format!("{root}/{}/{name}", of.folder()) };
        let nowhere =
            || format!("there is no variable {name}, and neither SSM nor Secrets Manager has {}", wanted.path);
        self.look_up(&wanted).await?.ok_or_else(|| SettingError::wrong(name, nowhere()))
    }

    async fn look_up(&self, wanted: &SettingName<'_>) -> Lookup {
        match self.kept(wanted) {
            Some(fresh) if self.aws.now() < fresh.until => fresh.lookup,
            Some(Fetched { lookup: Ok(Some(old)), .. }) => self.renew(wanted, old).await,
            _ => self.wait_for(wanted).await,
        }
    }

    /// With a value at hand, one caller tries once and the others do not wait for it.
    async fn renew(&self, wanted: &SettingName<'_>, old: String) -> Lookup {
        let Some(_turn) = self.fetching.take_if_free(wanted.path.clone()) else { return Ok(Some(old)) };
        let lookup = match self.fetch(wanted, Repeat::Never).await {
            Err(error) if error.is_transient() => {
                tracing::warn!(%error, "a setting keeps its old value");
                Ok(Some(old))
            }
            lookup => lookup,
        };
        self.keep(wanted, lookup)
    }

    /// With no value at hand, the first caller fetches and the others wait for its result.
    async fn wait_for(&self, wanted: &SettingName<'_>) -> Lookup {
        let turn = self.fetching.wait_for([wanted.path.clone()].into()).await;
        let _turn = turn.map_err(|_| SettingError::unavailable(wanted.name, "it is still being fetched"))?;
        match self.kept(wanted) {
            Some(fresh) if self.aws.now() < fresh.until => fresh.lookup,
            _ => self.keep(wanted, self.fetch(wanted, wanted.of.retry()).await),
        }
    }

    fn kept(&self, wanted: &SettingName<'_>) -> Option<Fetched> {
        lock(&self.fetched).get(&wanted.path).cloned()
    }

    fn keep(&self, wanted: &SettingName<'_>, lookup: Lookup) -> Lookup {
        let until = self.aws.now() + wanted.of.keeps_for(&lookup);
        lock(&self.fetched).insert(wanted.path.clone(), Fetched { lookup: lookup.clone(), until });
        lookup
    }

    async fn fetch(&self, SettingName { name, path, .. }: &SettingName<'_>, retry: Repeat) -> Lookup {
        let no_text = || SettingError::wrong(name, format!("{path} does not hold text"));
        let request = self.aws.ssm().get_parameter().name(path).with_decryption(true);
        let outcome = self.aws.call_with("GetParameter", retry, |_| false, || request.clone().send()).await;
        if let Some(answer) = found(name, outcome)? {
            return answer.parameter.and_then(|parameter| parameter.value).ok_or_else(no_text).map(Some);
        }
        let request = self.aws.secrets_manager().get_secret_value().secret_id(path);
        let outcome = self.aws.call_with("GetSecretValue", retry, |_| false, || request.clone().send()).await;
        found(name, outcome)?.map(|answer| answer.secret_string.ok_or_else(no_text)).transpose()
    }
}

/// A service's answer, or none if it has no such name.
fn found<T>(name: &str, outcome: Result<T, FailedCall<impl ProvideErrorMetadata>>) -> Result<Option<T>, SettingError> {
    let failed = match outcome {
        Ok(answer) => return Ok(Some(answer)),
        Err(failed) => failed,
    };
    match failed.answer.as_ref().and_then(|answer| answer.code()) {
        Some("ParameterNotFound" | "ResourceNotFoundException") => Ok(None),
        _ if failed.failure.is_transient() => Err(SettingError::unavailable(name, failed.failure.to_string())),
        _ => Err(SettingError::wrong(name, failed.failure.to_string())),
    }
}

struct Folder {
    store: Arc<SettingStore>,
    of: SettingsOf,
}

impl SettingSource for Folder {
    fn load<'a>(&'a self, name: &'a str, is_secret: bool) -> Loading<'a> {
        Box::pin(async move {
            let value = self.store.find(self.of, name).await?;
            if is_secret {
                secrets::remember(value.trim());
            }
            Ok(value)
        })
    }
}
