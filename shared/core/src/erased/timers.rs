//! Reading the command of a timer that an earlier build has set.

use super::{
    AggregateDef, Order,
    command::{StoredDecision, name_and_fields},
    guarded, text,
};
use crate::{codec::edited, reading::lost_places};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

/// From [`App::former_timer`](crate::App::former_timer).
pub(crate) struct FormerTimer {
    pub aggregate: &'static str,
    pub from: &'static str,
    pub to: &'static str,
    pub edit: fn(&mut Value),
}

/// Why a timer's command cannot be sent.
#[derive(Debug)]
pub struct UnreadTimer {
    /// The variant or the decision.
    pub command: String,
    pub cause: String,
}

impl AggregateDef {
    /// The command of a stored timer as today's code has it. One that does not read whole goes through the app's
    /// declarations, each at most once.
    pub fn timer_order(&self, stored: &Order) -> Result<Order, UnreadTimer> {
        let mut order = stored.clone();
        let mut unused = Vec::from_iter(&self.former_timers);
        while let Err(cause) = self.require_whole(&order) {
            let (name, fields) = name_and_fields(&order.command).unwrap_or_default();
            let unread = |cause| UnreadTimer { command: name.clone(), cause };
            let former = unused.iter().position(|former| former.from == name).ok_or_else(|| unread(cause))?;
            let former = unused.remove(former);
            order.internal = self.decision(former.to).is_none();
            order.command =
                edited(&fields, former.edit).and_then(|fields| self.timer_json(former.to, fields)).map_err(unread)?;
        }
        Ok(order)
    }

    fn require_whole(&self, order: &Order) -> Result<(), String> {
        let lost = if order.internal {
            lost_places(&order.command, &self.reread_internal)?
        } else {
            let (name, fields) = name_and_fields(&order.command)?;
            let decision = self.decision(&name).ok_or_else(|| format!("the decision {name} is not registered"))?;
            lost_places(&fields, &decision.reread)?
        };
        lost.first().map_or(Ok(()), |field| Err(format!("the value of {field} would be lost")))
    }

    fn timer_json(&self, name: &str, data: String) -> Result<String, String> {
        if self.decision(name).is_some() {
            let body = RawValue::from_string(data).map_err(|error| error.to_string())?;
            return text(&StoredDecision::Named(name.into(), body));
        }
        // A variant with no braces is written as its name alone.
        let whole = format!("{{{}:{data}}}", Value::from(name));
        Ok(if self.decode(true, &whole).is_ok() { whole } else { Value::from(name).to_string() })
    }
}

/// The JSON that `T` makes of what it reads.
pub(super) fn reread_whole<T: Serialize + DeserializeOwned>(json: &str) -> Result<String, String> {
    guarded(|| text(&serde_json::from_str::<T>(json).map_err(|error| error.to_string())?))
}
