//! Invoice numbers with no gaps: a number is taken in the same transaction that issues its invoice.

use foldbook_core::prelude::*;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Series {
    pub last: u64,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum SeriesEvent {
    NumberTaken { number: u64, invoice: String },
}

impl Aggregate for Series {
    const NAME: &str = "series";
    const COLLECTION: &str = "series";
    type Command = ();
    type Internal = SeriesEvent;
    type Event = SeriesEvent;

    fn decide(&self, (): (), _: &Context<Self>) -> Decision<SeriesEvent> {
        Ok(Vec::new())
    }

    fn decide_internal(&self, event: SeriesEvent, _: &Context<Self>) -> Decision<SeriesEvent> {
        Ok(vec![event])
    }

    fn evolve(&mut self, event: &Recorded<SeriesEvent>) {
        let SeriesEvent::NumberTaken { number, .. } = event.data;
        self.last = number;
    }
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Invoice {
    pub number: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum InvoiceEvent {
    Issued { series: String, number: u64 },
}

impl Aggregate for Invoice {
    const NAME: &str = "invoice";
    const COLLECTION: &str = "invoices";
    type Command = ();
    type Internal = InvoiceEvent;
    type Event = InvoiceEvent;

    fn decide(&self, (): (), _: &Context<Self>) -> Decision<InvoiceEvent> {
        Ok(Vec::new())
    }

    /// A refusal here also undoes the taking of the number.
    fn decide_internal(&self, event: InvoiceEvent, _: &Context<Self>) -> Decision<InvoiceEvent> {
        match self.number {
            Some(number) => Err(Refusal::new("already-issued", format!("the invoice has the number {number}"))),
            None => Ok(vec![event]),
        }
    }

    fn evolve(&mut self, event: &Recorded<InvoiceEvent>) {
        let InvoiceEvent::Issued { number, .. } = event.data;
        self.number = Some(number);
    }
}

/// Gives the invoice the next number of a series.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Issue {
    pub series: String,
}

impl JointDecision for Issue {
    type Home = Invoice;
    const NAME: &str = "issue";

    fn decide(&self, _: &Invoice, joint: &mut Joint) -> Result<(), Halt> {
        let id = joint.stream.id();
        let number = joint.read::<Series>(&self.series)?.last + 1;
        joint.send_internal::<Series>(&self.series, SeriesEvent::NumberTaken { number, invoice: id.into() });
        joint.send_internal::<Invoice>(id, InvoiceEvent::Issued { series: self.series.clone(), number });
        Ok(())
    }

    fn permit(&self, ask: &Ask, _: &Invoice) -> Permit {
        ask.caller.is_iam().into()
    }
}
