//! An app's own schedules.

use super::{Domain, Order, guarded};
use crate::{Aggregate, Projection, Schedule, steps::internal_order, stream::is_name};

pub struct ScheduleDef {
    pub name: &'static str,
    pub schedule: Schedule,
    /// The aggregate that its commands go to.
    pub target: &'static str,
    pub sends: Sends,
}

pub enum Sends {
    One(Order),
    ForEach(EachRow),
}

/// It is given a row's key and JSON.
type OrderForRow = Box<dyn Fn(&str, &str) -> Result<Order, String> + Send + Sync>;

pub struct EachRow {
    pub view: &'static str,
    pub(crate) version: u32,
    pub listing: &'static str,
    pub order_for: OrderForRow,
}

impl EachRow {
    pub(crate) fn of<P: Projection, A: Aggregate>(
        listing: &'static str,
        command: fn(&str, &P) -> (String, A::Internal),
    ) -> Self {
        let order_for = move |key: &str, json: &str| {
            // Serde's message could quote a personal value.
            let unread = |_| format!("it does not read as version {} of {}", P::VERSION, P::NAME);
            guarded(|| {
                let (id, command) = command(key, &serde_json::from_str(json).map_err(unread)?);
                internal_order::<A>(&id, &command)
            })
        };
        Self { view: P::NAME, version: P::VERSION, listing, order_for: Box::new(order_for) }
    }

    fn check(&self, domain: &Domain) -> Result<(), String> {
        let Self { view, version, listing, .. } = *self;
        let newest = domain.views.iter().filter(|own| own.name == view).max_by_key(|own| own.version);
        let unregistered = || format!("version {version} of the view {view} is not the newest that is registered");
        let listings = &newest.filter(|own| own.version == version).ok_or_else(unregistered)?.listings;
        match listings.iter().find(|own| own.name == listing) {
            None => Err(format!("the view {view} has no listing {listing:?}")),
            Some(own) if own.is_by_key && !own.is_grouped => Ok(()),
            Some(_) => Err(format!(
                "a row could move in the listing {listing} during a run, and be missed: \
                 give {view} one that is made with `ListedBy::key` and has no groups"
            )),
        }
    }
}

impl ScheduleDef {
    pub(crate) fn check(&self, domain: &Domain) -> Result<(), String> {
        if !is_name(self.name, '-') {
            return Err("its name must be 1 to 40 of a-z 0-9 -".into());
        }
        domain.aggregate(self.target).ok_or_else(|| format!("the aggregate {} is not registered", self.target))?;
        if let Sends::ForEach(rows) = &self.sends { rows.check(domain) } else { Ok(()) }
    }
}
