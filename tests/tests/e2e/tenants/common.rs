//! Aggregates that are common to all tenants.

use super::*;
use foldbook_core::{Ask, Halt, Joint, prelude::*};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Amount<const COMMON: bool> {
    amount: i64,
}

type Price = Amount<true>;
type Bill = Amount<false>;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Change {
    Set { amount: i64 },
}

impl<const IS_COMMON: bool> Aggregate for Amount<IS_COMMON> {
    const NAME: &str = if IS_COMMON { "price" } else { "bill" };
    const COLLECTION: &str = if IS_COMMON { "prices" } else { "bills" };
    const COMMON: bool = IS_COMMON;
    type Command = Change;
    type Internal = ();
    type Event = Change;

    fn decide(&self, command: Change, _: &Context<Self>) -> Decision<Change> {
        Ok(vec![command])
    }

    fn evolve(&mut self, event: &Recorded<Change>) {
        let Change::Set { amount } = event.data;
        self.amount = amount;
    }

    fn permit(&self, _: &Caller, _: Access<Change>) -> Permit {
        Permit::Allow
    }
}

impl Projection for Price {
    type Source = Self;
    const NAME: &str = "price-list";

    fn project(_: &Recorded<Change>, price: &Self, rows: &mut Rows<Self>) {
        rows.put("", price.clone());
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Charge {}

impl JointDecision for Charge {
    type Home = Bill;
    const NAME: &str = "charge";

    fn decide(&self, _: &Bill, joint: &mut Joint) -> Result<(), Halt> {
        let amount = joint.read::<Price>("tea")?.amount;
        joint.send::<Bill>(joint.stream.id(), Change::Set { amount });
        Ok(())
    }

    fn permit(&self, _: &Ask<'_>, _: &Bill) -> Permit {
        Permit::Allow
    }
}

struct Echo;

impl Saga for Echo {
    type Source = Price;
    const NAME: &str = "echo";

    fn react(event: &Recorded<Change>, _: &Price, steps: &mut Steps) {
        steps.send::<Bill>("echo", "echo", event.data.clone());
    }
}

#[tokio::test]
async fn tenants_read_a_common_stream_and_its_view_but_cannot_write_it_and_get_no_step_from_it() {
    let app = || App::new("shop").aggregate::<Price>().aggregate::<Bill>().decision::<Charge>().saga::<Echo>();
    let stack = with_tenants(move || app().projection::<Price>().allow_view::<Price>(|_| true)).await;
    let acme = staff(&stack.api, "acme");
    for amount in [3, 4] {
        stack.api.post("/prices/tea/set", json!({"amount": amount})).await.ok();
        stack.relay().await;
        assert_eq!(acme.get("/prices/tea").await.ok()["state"]["amount"], amount);
        assert_eq!(acme.get("/views/price-list/tea").await.ok()["data"]["amount"], amount);
        assert_eq!(acme.post("/bills/1/charge", json!({})).await.ok()["events"][0]["data"]["amount"], amount);
    }
    acme.post("/prices/tea/set", json!({"amount": 0})).await.problem(403);
    acme.post("/prices/new/set", json!({"amount": 0})).await.problem(403);
    assert_eq!([stack.api.get("/bills/echo").await.status, acme.get("/bills/echo").await.status], [200, 404]);
}
