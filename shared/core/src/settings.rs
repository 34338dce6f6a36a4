//! Values that an app gets from its deployment.

use crate::stream::quoted;
use std::{collections::BTreeMap, fmt, pin::Pin, str::FromStr, sync::Arc};

const MAX_NAME_BYTES: usize = 100;

/// The settings and secrets that an effect or a route may read. Each is fetched when it is first
/// asked for, so a function or an operator that never asks needs none.
///
/// ```
/// # use foldbook_core::{Settings, SettingError};
/// async fn mail_api(settings: &Settings) -> Result<(String, String), SettingError> {
///     let key = settings.secret("MAIL_KEY").await?;
///     Ok((settings.get("MAIL_URL").await?, format!("Bearer {}", key.expose())))
/// }
/// ```
#[derive(Clone)]
pub struct Settings(Arc<dyn SettingSource>);

/// Where settings come from.
pub trait SettingSource: Send + Sync {
    /// The value as it is stored.
    fn load<'a>(&'a self, name: &'a str, is_secret: bool) -> Loading<'a>;
}

/// A value on its way.
pub type Loading<'a> = Pin<Box<dyn Future<Output = Result<String, SettingError>> + Send + 'a>>;

impl Settings {
    /// These values and no others, as for a test.
    pub fn fixed<'a>(values: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self::from_source(Fixed(values.into_iter().map(|(name, value)| (name.into(), value.into())).collect()))
    }

    #[doc(hidden)]
    pub fn from_source(source: impl SettingSource + 'static) -> Self {
        Self(Arc::new(source))
    }

    /// A setting, parsed. Its name is 1 to 100 of `A-Z 0-9 _`.
    pub async fn get<T: FromStr>(&self, name: &str) -> Result<T, SettingError> {
        // The parser's message could quote the value, and this one is logged.
        let unread = |_| SettingError::wrong(name, format!("it does not read as {}", std::any::type_name::<T>()));
        self.text(name, false).await?.parse().map_err(unread)
    }

    /// A setting that must not be shown. From then on its value is blanked in this process's log and stored errors.
    pub async fn secret(&self, name: &str) -> Result<Secret, SettingError> {
        self.text(name, true).await.map(Secret)
    }

    /// Without the spaces and line ends that a paste or a file leaves around it.
    async fn text(&self, name: &str, is_secret: bool) -> Result<String, SettingError> {
        let is_allowed = |c: char| matches!(c, 'A'..='Z' | '0'..='9' | '_');
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_allowed) {
            return Err(SettingError::wrong(&quoted(name), format!("a name is 1 to {MAX_NAME_BYTES} of A-Z 0-9 _")));
        }
        match self.0.load(name, is_secret).await?.trim() {
            "" => Err(SettingError::wrong(name, "it is empty")),
            value => Ok(value.into()),
        }
    }
}

struct Fixed(BTreeMap<String, String>);

impl SettingSource for Fixed {
    fn load<'a>(&'a self, name: &'a str, _: bool) -> Loading<'a> {
        let value = self.0.get(name).cloned().ok_or_else(|| SettingError::wrong(name, "the test has not set it"));
        Box::pin(std::future::ready(value))
    }
}

/// A secret's value. It can be neither printed nor serialized by accident.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// The value itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// Why a setting cannot be had. It names the setting and where it was looked for, and never a value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the setting {name} cannot be used: {cause}")]
pub struct SettingError {
    name: String,
    cause: String,
    is_transient: bool,
}

impl SettingError {
    #[doc(hidden)]
    pub fn wrong(name: &str, cause: impl Into<String>) -> Self {
        Self { name: name.into(), cause: cause.into(), is_transient: false }
    }

    #[doc(hidden)]
    pub fn unavailable(name: &str, cause: impl Into<String>) -> Self {
        Self { is_transient: true, ..Self::wrong(name, cause) }
    }

    /// The setting's name.
    #[doc(hidden)]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether asking again may succeed with nothing mended.
    #[doc(hidden)]
    pub fn is_transient(&self) -> bool {
        self.is_transient
    }
}
