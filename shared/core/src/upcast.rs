//! Reading old events as today's.

use serde_json::Value;

/// One step from an event type's schema version to the next. Steps chain, and run on every read;
/// the stored event never changes. A type starts at version 1 and is written at the version that
/// its last step leads to.
///
/// ```
/// # use foldbook_core::Upcaster;
/// let steps = vec![
///     Upcaster::new("Paid", 1, |data| data["currency"] = "USD".into()),
///     Upcaster::new("Paid", 2, |_| {}).renamed("PaymentTaken"),
///     Upcaster::drops("PaymentTaken", "till"),
/// ];
/// ```
#[derive(Clone, Debug)]
pub struct Upcaster {
    pub(crate) from: &'static str,
    pub(crate) version: u32,
    pub(crate) to: &'static str,
    pub(crate) up: fn(&mut Value),
    pub(crate) down: Option<fn(&mut Value)>,
    /// With this it is no step, and only says that `from` no longer reads this field.
    pub(crate) dropped: Option<&'static str>,
}

impl Upcaster {
    /// Turns the data of `event` at `version` into that of the next version.
    pub fn new(event: &'static str, version: u32, up: fn(&mut Value)) -> Self {
        Self { from: event, version, to: event, up, down: None, dropped: None }
    }

    /// Says that today's `event` ignores a stored field on purpose. It is no step, so the schema version stays.
    /// Name a nested field with dots, and without a list's index: `lines.sku`.
    pub fn drops(event: &'static str, field: &'static str) -> Self {
        Self { dropped: Some(field), ..Self::new(event, 0, |_| {}) }
    }

    /// The next version has another type name.
    pub fn renamed(mut self, to: &'static str) -> Self {
        self.to = to;
        self
    }

    /// Keeps writing the older version, made by `down`, while reading both. Release with this
    /// first and without it second: a rollback of either release can then read all that was written.
    pub fn still_writing_old(mut self, down: fn(&mut Value)) -> Self {
        self.down = Some(down);
        self
    }
}
