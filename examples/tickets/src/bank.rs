//! Paying by bank transfer: the bank tells us, with a signed webhook.

use crate::order::{Order, OrderStep};
use axum::extract::State;
use foldbook::{
    Error, Receipt, Store,
    http::{Webhook, axum},
};
use foldbook_core::prelude::*;

/// What the bank sends, as plain JSON.
#[derive(Deserialize, JsonSchema)]
pub struct TransferArrived {
    transfer_id: String,
    pub order: String,
    amount: u64,
}

impl Inbox for TransferArrived {
    const TYPE: &str = "bank.transfer-arrived";

    fn identify(&self) -> Option<Message> {
        Some(Message::new("bank", &self.transfer_id))
    }

    fn handle(self, _: &Message, steps: &mut Steps) -> Result<(), Refusal> {
        StreamId::of::<Order>(&self.order).map_err(|cause| Refusal::new("no-such-order", cause.to_string()))?;
        let payment = OrderStep::RecordPayment { reference: self.transfer_id, amount: self.amount };
        steps.send_internal::<Order>("pay", &self.order, payment);
        Ok(())
    }
}

pub async fn webhook(State(store): State<Store>, webhook: Webhook) -> Result<Receipt, Error> {
    webhook.verify("X-Bank-Signature", &store.settings().secret("BANK_SECRET").await?)?;
    store.receive::<TransferArrived>(&webhook.body).await
}
