//! Showing the store's format, and having it raised.

use super::operator::Operator;
use crate::{
    error::Error,
    progress::{Format, NEWEST_FORMAT, Registry},
};
use foldbook_core::Timestamp;
use serde::Serialize;
use std::time::Duration;

/// Which releases can work on a store.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct StoreFormat {
    pub level: u32,
    /// The newest that this code knows.
    pub newest: u32,
    /// When the level's features open, if they have not yet.
    pub opens: Option<Timestamp>,
}

impl StoreFormat {
    pub(super) fn of(format: Format, now: Timestamp) -> Self {
        Self { level: format.level, newest: NEWEST_FORMAT, opens: format.opens.filter(|opens| *opens > now) }
    }
}

impl Operator<'_> {
    pub async fn format(self) -> Result<StoreFormat, Error> {
        Ok(StoreFormat::of(self.modules.registrar.read().await?.format, self.now()))
    }

    /// Has the next tick of maintenance raise the format. Its features open `wait` after that.
    pub async fn ask_for_newest_format(self, wait: Duration) -> Result<StoreFormat, Error> {
        self.change_format(|format| format.ask(self.now(), wait)).await
    }

    pub async fn withdraw_format_ask(self) -> Result<StoreFormat, Error> {
        self.change_format(Format::withdraw_ask).await
    }

    /// Does maintenance's part, for a local stack on which nothing else runs.
    pub async fn raise_format_here(self) -> Result<StoreFormat, Error> {
        Ok(StoreFormat::of(self.modules.registrar.raise_format_if_asked().await?.format, self.now()))
    }

    async fn change_format(self, change: impl Fn(&mut Format)) -> Result<StoreFormat, Error> {
        let change = |registry: &mut Registry| {
            change(&mut registry.format);
            Ok(())
        };
        Ok(StoreFormat::of(self.modules.registrar.amend_as_it_is(change).await?.format, self.now()))
    }
}
