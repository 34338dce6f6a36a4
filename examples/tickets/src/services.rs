//! The calls to the outside: charging a card and sending mail.

use crate::order::{Order, OrderEvent, OrderStep};
use foldbook_core::prelude::*;
use reqwest::{Client, Response, StatusCode};
use serde_json::{Value, json};

/// The payment and mail APIs. For an `https` address, turn on one of `reqwest`'s TLS features.
#[derive(Clone, Default)]
pub struct Services(Client);

impl Services {
    async fn post(&self, settings: &Settings, path: &str, key: &str, body: Value) -> Result<Response, EffectError> {
        let url: String = settings.get("SERVICES_URL").await?;
        let token = settings.secret("SERVICES_TOKEN").await?;
        let request = self.0.post(format!("{url}{path}")).bearer_auth(token.expose()).header("Idempotency-Key", key);
        Ok(request.header("Content-Type", "application/json").body(body.to_string()).send().await?)
    }

    pub async fn erase_contact(self, erasure: Erasure) -> Result<(), EffectError> {
        let contact = contact_of(&erasure.tenant, &erasure.subject);
        // A buyer who comes back can be erased again.
        let key = format!("{contact}@{}", erasure.at);
        self.post(&erasure.settings, "/erase", &key, json!({"contact": contact})).await?.error_for_status()?;
        Ok(())
    }
}

/// The name under which the mail service files a buyer. All tenants share that service.
fn contact_of(tenant: &Tenant, subject: &StreamId) -> String {
    if tenant.is_default() { subject.to_string() } else { format!("{tenant}/{subject}") }
}

pub struct ChargeCard(pub Services);

impl Effect for ChargeCard {
    type Source = Order;
    const NAME: &str = "charge-card";

    fn wants(event: &OrderEvent) -> bool {
        matches!(event, OrderEvent::PaymentStarted { .. })
    }

    async fn run(&self, call: Call<Order>) -> Result<Steps, EffectError> {
        let mut steps = Steps::default();
        let OrderEvent::PaymentStarted { card_token } = &call.event.data else { return Ok(steps) };
        let charge = json!({"card": card_token, "amount": call.state.terms.total});
        let answer = self.0.post(&call.settings, "/charges", &call.key, charge).await?;
        let result = match answer.status() {
            StatusCode::PAYMENT_REQUIRED => OrderStep::RecordDecline,
            _ => OrderStep::RecordCharge { charge: answer.error_for_status()?.text().await? },
        };
        steps.send_internal::<Order>("result", call.event.stream.id(), result);
        Ok(steps)
    }
}

pub struct SendConfirmation(pub Services);

impl Effect for SendConfirmation {
    type Source = Order;
    const NAME: &str = "send-confirmation";

    fn wants(event: &OrderEvent) -> bool {
        matches!(event, OrderEvent::Paid { .. })
    }

    async fn run(&self, call: Call<Order>) -> Result<Steps, EffectError> {
        // A buyer who has been forgotten gets no mail.
        if let Some(address) = call.state.email.as_ref().and_then(Personal::get) {
            let contact = call.state.contact.as_ref().map(|subject| contact_of(&call.event.tenant, subject));
            let mail = json!({"to": address, "contact": contact, "order": call.event.stream.id()});
            self.0.post(&call.settings, "/mail", &call.key, mail).await?.error_for_status()?;
        }
        Ok(Steps::default())
    }
}
