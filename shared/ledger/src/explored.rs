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
            let mut paid = std::collections::BTreeMap::new();
            for foldbook_core::Recorded { stream, version, data, .. } in world.events::<Account>() {
                match data {
                    Deposited { .. } | Withdrew { .. } => drop(paid.insert((stream, version), data.change())),
                    DepositReversed { deposit_version, .. } => drop(paid.remove(&(stream, deposit_version))),
                    _ => {}
                }
            }
            assert_eq!(paid.values().sum::<i64>(), world.states::<Account>().values().map(|a| a.balance).sum::<i64>());
            let may_overdraw = world.events::<Account>().any(|event| matches!(event.data, DepositReversed { .. }));
            for (id, account @ &Account { balance, .. }) in world.states::<Account>() {
                let moved = world.published::<MoneyMoved>().into_iter().filter(|moved| moved.account == id);
                assert_eq!([world.rows::<AccountSummary>()[id].balance, moved.map(|m| m.amount).sum()], [balance; 2]);
                assert!(may_overdraw || is_within_its_limit(account), "{id} is past its limit");
            }
        })
        .run();
}
