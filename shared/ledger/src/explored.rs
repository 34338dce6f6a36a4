use crate::{account::AccountEvent::*, account::*, account_summary::AccountSummary, money_moved::MoneyMoved};

#[test]
fn money_is_conserved_and_no_command_passes_an_overdraft_limit() {
    let is_within_its_limit = |account: &Account| account.balance >= -account.overdraft_limit;
    foldbook_core::testing::explore(crate::app())
        .accept_refusals("payment.received.v1", ["not-open", "account-closed", "currency-mismatch", "balance-limit"])
        .after_each::<Account>(move |event, account| {
            assert!(is_within_its_limit(account) || !matches!(event.data, Withdrew { .. } | TransferDebited { .. }));
            assert!(account.status == AccountStatus::Open || account.balance == 0, "a closed account has money");
        })
        .at_rest(move |world| {
            let mut paid_in = std::collections::BTreeMap::new();
            for foldbook_core::Recorded { stream, version, data, .. } in world.events::<Account>() {
                match data {
                    Deposited { .. } | Withdrew { .. } => drop(paid_in.insert((stream, version), data.change())),
                    DepositReversed { deposit_version, .. } => drop(paid_in.remove(&(stream, deposit_version))),
                    _ => {}
                }
            }
            let money: i64 = paid_in.values().sum();
            assert_eq!(money, world.states::<Account>().values().map(|own| own.balance + own.unsettled).sum::<i64>());
            assert_eq!(money, world.rows::<AccountSummary>().values().map(|row| row.balance).sum::<i64>());
            assert_eq!(money, world.published::<MoneyMoved>().iter().map(|moved| moved.amount).sum::<i64>());
            let may_overdraw = world.events::<Account>().any(|event| matches!(event.data, DepositReversed { .. }));
            assert!(may_overdraw || world.states::<Account>().into_values().all(is_within_its_limit));
        })
        .run();
}
