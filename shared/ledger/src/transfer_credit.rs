//! The second half of a transfer: deliver the money, or give it back.
//!
//! It follows the paying account, whose state knows the currency. The transfer is told last, so once
//! its status is final, both accounts are too.

use crate::{
    account::{Account, AccountEvent, AccountStep},
    transfer::{Transfer, TransferStep},
};
use foldbook_core::prelude::*;

/// Credits, settles and completes a debited transfer, or refunds it.
pub struct TransferCredit;

impl Saga for TransferCredit {
    type Source = Account;
    const NAME: &'static str = "transfer-credit";

    fn react(event: &Recorded<AccountEvent>, payer: &Account, steps: &mut Steps) {
        let AccountEvent::TransferDebited { ref transfer, ref to, amount } = event.data else { return };
        let from = event.stream.id();
        let currency = payer.currency.clone();
        let credit = AccountStep::Credit { transfer: transfer.clone(), from: from.into(), amount, currency };
        steps.send_internal::<Account>("credit", to, credit);
        steps.send_internal::<Account>("settle", from, AccountStep::Settle { transfer: transfer.clone(), amount });
        steps.send_internal::<Transfer>("complete", transfer, TransferStep::Complete);
    }

    fn refused(step: &str, refusal: &Refusal, event: &Recorded<AccountEvent>, _: &Account, steps: &mut Steps) {
        // After a credit that succeeded, a refund would make money.
        let ("credit", &AccountEvent::TransferDebited { ref transfer, amount, .. }) = (step, &event.data) else {
            return;
        };
        let refund = AccountStep::Refund { transfer: transfer.clone(), amount };
        steps.send_internal::<Account>("refund", event.stream.id(), refund);
        steps.send_internal::<Transfer>("note-refund", transfer, TransferStep::NoteRefund(refusal.clone()));
    }
}
