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

/// The `foldbook` command that deals with a concern.
#[derive(Clone, Copy)]
pub(crate) enum Fix<'a> {
    /// One for the concern's own tenant, and its arguments, which may be any text.
    InTenant(&'a [&'a str], &'a [&'a str]),
    /// One that works on all tenants.
    InStack(&'a [&'a str]),
}

impl Fix<'_> {
    /// For work that is not being done at all. `doctor` finds the part of the stack that does not run.
    pub const DOCTOR: Self = Self::InStack(&["doctor"]);

    fn words(self, tenant: &Tenant) -> Vec<String> {
        let (command, names) = match self {
            Self::InTenant(command, names) => (command, names),
            Self::InStack(command) => return command.iter().map(|word| word.to_string()).collect(),
        };
        let mut words = command.to_vec();
        if !tenant.is_default() {
            words.extend(["--tenant", tenant.as_str()]);
        }
        if names.iter().any(|name| name.starts_with('-')) {
            words.push("--");
        }
        words.iter().chain(names).map(|word| word.to_string()).collect()
    }
}

impl ConcernKind {
    pub fn concern(self, tenant: &Tenant, since: Timestamp, what: String, fix: Fix<'_>) -> Concern {
        Concern { kind: self.name, tenant: tenant.clone(), since, what, fix: fix.words(tenant), alarm: self.alarm }
    }
}

impl Concern {
    /// For messages in an SQS queue that nothing reads. Only the command line sees those, and `doctor` says how to move them.
    pub fn stranded_messages(since: Timestamp, what: String) -> Self {
        ConcernKind { name: "stuck-message", alarm: None }.concern(&Tenant::default(), since, what, Fix::DOCTOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fix_names_its_tenant_and_keeps_a_name_from_being_a_flag() {
        let fix = Fix::InTenant(&["inbox", "retry"], &["bank", "--all"]).words(&"acme".parse().unwrap());
        assert_eq!(fix, ["inbox", "retry", "--tenant", "acme", "--", "bank", "--all"]);
    }
}
