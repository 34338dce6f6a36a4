//! A transfer between two accounts. It records the request and the outcome; the sagas in
//! [`transfer_debit`](crate::transfer_debit) and [`transfer_credit`](crate::transfer_credit) move the money.

use crate::{
    account::Account,
    adopted,
    fields::{AccountId, Amount},
    staff::is_staff,
};
use foldbook_core::prelude::*;

/// What can happen to a transfer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TransferEvent {
    /// It starts at once, unless `execute_at` lies ahead.
    TransferRequested {
        from: String,
        to: String,
        amount: i64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        execute_at: Option<Timestamp>,
    },
    /// Its `execute_at` came.
    TransferStarted {},
    /// The money arrived.
    TransferCompleted {},
    /// The debit was refused, so no money moved.
    TransferFailed { code: String, reason: String },
    /// The credit was refused, and the money went back.
    TransferRefunded { code: String, reason: String },
}
use TransferEvent::*;

/// Where a transfer stands. The last three are final.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TransferStatus {
    #[default]
    Unrequested,
    Scheduled,
    Pending,
    Completed,
    Failed,
    Refunded,
}
use TransferStatus::*;

/// A transfer's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Transfer {
    /// Where it stands.
    pub status: TransferStatus,
    /// The account that pays.
    pub from: String,
    /// The account that is paid.
    pub to: String,
    /// In minor units of the paying account's currency.
    pub amount: i64,
    /// When it was asked to start.
    pub execute_at: Option<Timestamp>,
    /// The code of the refusal that made it fail or be refunded.
    pub code: Option<String>,
    /// That refusal, for people.
    pub reason: Option<String>,
}

/// What callers may ask of a transfer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TransferCommand {
    /// Moves money between two accounts of one currency, now or at `execute_at`.
    Request { from: AccountId, to: AccountId, amount: Amount, execute_at: Option<Timestamp> },
}

/// What the sagas tell a transfer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TransferStep {
    /// Its `execute_at` has come.
    Start,
    /// The money arrived.
    Complete,
    /// The debit was refused.
    Fail(Refusal),
    /// The credit was refused, and the money is back.
    NoteRefund(Refusal),
}

impl Aggregate for Transfer {
    const NAME: &'static str = "transfer";
    const COLLECTION: &'static str = "transfers";
    type Command = TransferCommand;
    type Internal = TransferStep;
    type Event = TransferEvent;

    fn evolve(&mut self, event: &Recorded<TransferEvent>) {
        match event.data.clone() {
            TransferRequested { from, to, amount, execute_at } => {
                let status = if execute_at.is_some_and(|due| due > event.time) { Scheduled } else { Pending };
                *self = Self { status, from, to, amount, execute_at, code: None, reason: None };
            }
            TransferStarted {} => self.status = Pending,
            TransferCompleted {} => self.status = Completed,
            TransferFailed { code, reason } => {
                (self.status, self.code, self.reason) = (Failed, Some(code), Some(reason))
            }
            TransferRefunded { code, reason } => {
                (self.status, self.code, self.reason) = (Refunded, Some(code), Some(reason));
            }
        }
    }

    fn check_adopted(&self, event: &Recorded<TransferEvent>, totals: &mut Totals) -> Result<(), Refusal> {
        adopted::check_transfer(self, event, totals)
    }

    fn decide(&self, command: TransferCommand, _: &Context<Self>) -> Decision<TransferEvent> {
        let TransferCommand::Request { from, to, amount, execute_at } = command;
        if self.status != Unrequested {
            return Err(Refusal::new("already-requested", "a transfer with this id exists"));
        }
        if from == to {
            return Err(Refusal::new("same-account", "from and to are the same account"));
        }
        Ok(vec![TransferRequested { from: from.0, to: to.0, amount: amount.get(), execute_at }])
    }

    fn decide_internal(&self, step: TransferStep, _: &Context<Self>) -> Decision<TransferEvent> {
        let event = match (self.status, step) {
            (Scheduled, TransferStep::Start) => TransferStarted {},
            (Pending, TransferStep::Complete) => TransferCompleted {},
            (Pending, TransferStep::Fail(why)) => TransferFailed { code: why.code, reason: why.detail },
            (Pending, TransferStep::NoteRefund(why)) => TransferRefunded { code: why.code, reason: why.detail },
            (status, _) => return Err(Refusal::new("out-of-step", format!("the transfer is {status:?}"))),
        };
        Ok(vec![event])
    }

    /// A transfer belongs to whoever may read the account that pays.
    fn permit(&self, caller: &Caller, access: Access<TransferCommand>) -> Permit {
        match access {
            _ if is_staff(caller) => Permit::Allow,
            // The account in a new request must not open up a transfer that is someone else's.
            _ if self.status != Unrequested => Permit::like::<Account>(&self.from),
            Access::Command(TransferCommand::Request { from, .. }) => Permit::like::<Account>(&from.0),
            _ => Permit::Deny,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use foldbook_core::testing::given;

    fn request(from: &str, to: &str) -> TransferCommand {
        let from = AccountId(from.into());
        let to = AccountId(to.into());
        TransferCommand::Request { from, to, amount: Amount::new(5).unwrap(), execute_at: None }
    }

    fn requested(execute_at: Option<&str>) -> TransferEvent {
        let execute_at = execute_at.map(|time| time.parse().unwrap());
        TransferRequested { from: "1".into(), to: "2".into(), amount: 5, execute_at }
    }

    #[test]
    fn a_transfer_is_requested_once_between_two_accounts() {
        let scenario = given::<Transfer>([]).when(request("1", "1")).then_refused("same-account");
        let scenario = scenario.when(request("1", "2")).then([requested(None)]);
        scenario.when(request("1", "2")).then_refused("already-requested");
    }

    #[test]
    fn only_a_future_time_makes_it_wait() {
        assert_eq!(given::<Transfer>([requested(Some("2020-01-01T00:00:00Z"))]).state().status, Pending);
        let scenario = given::<Transfer>([requested(Some("2030-01-01T00:00:00Z"))]);
        assert_eq!(scenario.state().status, Scheduled);
        assert_eq!(scenario.when_internal(TransferStep::Start).then([TransferStarted {}]).state().status, Pending);
    }

    #[test]
    fn a_final_status_stays() {
        let scenario = given::<Transfer>([requested(None), TransferCompleted {}]);
        scenario.when_internal(TransferStep::Fail(Refusal::new("late", "too late"))).then_refused("out-of-step");
    }

    #[test]
    fn an_existing_transfer_answers_to_its_own_payer() {
        let caller = Caller::jwt("bob", ["openid"]);
        let theirs = Access::Command(request("9", "2"));
        assert_eq!(Transfer::default().permit(&caller, theirs.clone()), Permit::like::<Account>("9"));
        assert_eq!(given::<Transfer>([requested(None)]).state().permit(&caller, theirs), Permit::like::<Account>("1"));
    }
}
