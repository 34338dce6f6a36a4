//! Something that needs an operator, and the command that deals with it.

use foldbook_core::{Tenant, Timestamp};
use serde::Serialize;

/// One thing that will not come right by itself, or should have by now.
#[derive(Clone, Debug, Serialize)]
pub struct Concern {
    /// For programs to match on, as in `parked-work`.
    pub kind: &'static str,
    /// Whose it is.
    #[serde(skip_serializing_if = "Tenant::is_default")]
    pub tenant: Tenant,
    /// The time of what is left undone. A check up to an earlier time passes over it.
    pub since: Timestamp,
    /// For people.
    pub what: String,
    /// The arguments of the `foldbook` command that deals with it, once any fault in the app's code is fixed.
    pub fix: Vec<String>,
    #[serde(skip)]
    pub(crate) alarm: Option<Alarm>,
}

/// A metric that counts concerns. The template has an alarm on each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Alarm {
    ParkedWork,
    RefusedSteps,
    InboxParked,
    TimersOverdue,
}

impl Alarm {
    pub const METRICS: [(Self, &str); 4] = [
        (Self::ParkedWork, "ParkedWork"),
        (Self::RefusedSteps, "RefusedSteps"),
        (Self::InboxParked, "InboxParked"),
        (Self::TimersOverdue, "TimersOverdue"),
    ];
}

/// A kind of concern. The module that finds it keeps it as a constant.
#[derive(Clone, Copy)]
pub(crate) struct ConcernKind {
    pub name: &'static str,
    pub alarm: Option<Alarm>,
}

impl ConcernKind {
    /// Its fix is `doctor`, which finds a part of the stack that does not run, unless [`Concern::fixed_by`] names another.
    pub fn concern(self, tenant: &Tenant, since: Timestamp, what: String) -> Concern {
        Concern { kind: self.name, tenant: tenant.clone(), since, what, fix: vec!["doctor".into()], alarm: self.alarm }
    }
}

impl Concern {
    /// For messages in an SQS queue that nothing reads. Only the command line sees those, and `doctor` says how to move them.
    pub fn stranded_messages(since: Timestamp, what: String) -> Self {
        ConcernKind { name: "stuck-message", alarm: None }.concern(&Tenant::default(), since, what)
    }

    /// `command` is for the concern's own tenant. `names` may be any text.
    pub(crate) fn fixed_by(self, command: &[&str], names: &[&str]) -> Self {
        let mut words = command.to_vec();
        if !self.tenant.is_default() {
            words.extend(["--tenant", self.tenant.as_str()]);
        }
        if names.iter().any(|name| name.starts_with('-')) {
            words.push("--");
        }
        let fix = words.iter().chain(names).map(|word| word.to_string()).collect();
        Self { fix, ..self }
    }

    /// For a command that works on all tenants.
    pub(crate) fn fixed_for_all_by(self, command: &[&str]) -> Self {
        Self { fix: command.iter().map(|word| word.to_string()).collect(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fix_names_its_tenant_and_keeps_a_name_from_being_a_flag() {
        let kind = ConcernKind { name: "stuck", alarm: None };
        let concern = kind.concern(&"acme".parse().unwrap(), Timestamp::default(), String::new());
        let fix = concern.fixed_by(&["inbox", "retry"], &["bank", "--all"]).fix;
        assert_eq!(fix, ["inbox", "retry", "--tenant", "acme", "--", "bank", "--all"]);
    }
}
