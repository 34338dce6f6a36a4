//! The view `overdrawn-accounts`: a list of the accounts that are below zero.

use crate::{
    account::{Account, AccountEvent},
    staff::is_staff,
};
use foldbook_core::prelude::*;

/// An account that is below zero.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OverdrawnAccount {
    /// The account's id.
    pub account: String,
    /// Its ISO 4217 code.
    pub currency: String,
    /// In minor units.
    pub balance: i64,
    /// A reversal can take the balance past this.
    pub overdraft_limit: i64,
}

impl Projection for OverdrawnAccount {
    type Source = Account;
    const NAME: &'static str = "overdrawn-accounts";

    fn project(event: &Recorded<AccountEvent>, account: &Account, rows: &mut Rows<Self>) {
        let &Account { balance, overdraft_limit, .. } = account;
        if balance < 0 {
            let currency = account.currency.clone();
            rows.put("", Self { account: event.stream.id().into(), currency, balance, overdraft_limit });
        } else if balance - event.data.change() < 0 {
            // A removal costs a write, and most accounts are never overdrawn.
            rows.remove("");
        }
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![ListedBy::new("account", |row: &Self| row.account.clone())]
    }

    fn permit(caller: &Caller, _: Option<&Account>) -> bool {
        is_staff(caller)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::account::tests::{deposited, opened, withdrew};
    use foldbook_core::testing::given;

    #[test]
    fn an_account_is_listed_only_while_below_zero() {
        let scenario = given::<Account>([opened(50), withdrew(20), deposited(5)]);
        assert_eq!(scenario.rows::<OverdrawnAccount>()[""].balance, -15);
        assert!(scenario.and([deposited(15)]).rows::<OverdrawnAccount>().is_empty());
    }
}
