//! Members with dues, a badge and an email address. A constant parameter stands for an edit.

use foldbook_core::prelude::*;
use foldbook_tests::{Answer, Api};
use serde_json::json;

/// Without `RULES`, nothing is unique.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member<const RULES: bool = false> {
    pub paid: i64,
    email: Option<Personal<String>>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Deed {
    Join { badge: String, email: Personal<String> },
    Leave { badge: String },
    Pay { amount: i64 },
}

impl<const RULES: bool> Aggregate for Member<RULES> {
    const NAME: &str = "member";
    const COLLECTION: &str = "members";
    type Command = Deed;
    type Internal = ();
    type Event = Deed;

    fn decide(&self, deed: Deed, _: &Context<Self>) -> Decision<Deed> {
        Ok(vec![deed])
    }

    fn evolve(&mut self, event: &Recorded<Deed>) {
        match &event.data {
            Deed::Join { email, .. } => self.email = Some(email.clone()),
            Deed::Pay { amount } => self.paid += amount,
            Deed::Leave { .. } => {}
        }
    }

    fn claims(&self, deed: &Deed) -> Vec<Claim> {
        match deed {
            Deed::Join { badge, email } if RULES => {
                let email = email.get().map(|email| Claim::take("email", email, Refusal::new("email-taken", "no")));
                email.into_iter().chain([Unique::new("badge", badge).take(Refusal::new("badge-taken", "no"))]).collect()
            }
            Deed::Leave { badge } if RULES => vec![Unique::new("badge", badge).release()],
            _ => Vec::new(),
        }
    }
}

/// A member whose `amount` has been renamed with no upcaster.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Misreader;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum RenamedDeed {
    Pay {
        #[serde(default)]
        cents: i64,
    },
}

impl Aggregate for Misreader {
    const NAME: &str = "member";
    const COLLECTION: &str = "members";
    type Command = RenamedDeed;
    type Internal = ();
    type Event = RenamedDeed;

    fn decide(&self, deed: RenamedDeed, _: &Context<Self>) -> Decision<RenamedDeed> {
        Ok(vec![deed])
    }

    fn evolve(&mut self, _: &Recorded<RenamedDeed>) {}
}

/// It shows no more than `CAP`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Card<const CAP: i64 = 1000> {
    paid: i64,
    email: Option<Personal<String>>,
}

impl<const CAP: i64> Projection for Card<CAP> {
    type Source = Member;
    const NAME: &str = "card";

    fn project(_: &Recorded<Deed>, member: &Member, rows: &mut Rows<Self>) {
        rows.put("", Self { paid: member.paid.min(CAP), email: member.email.clone() });
    }
}

pub const USUAL: u8 = 0;
pub const RENAMED: u8 = 1;
pub const DECLARED: u8 = 2;
pub const RENAMED_STEP: u8 = 3;

/// Adds each payment to the tallies `all` and then `last`.
pub struct Count<const EDIT: u8>;

impl<const EDIT: u8> Saga for Count<EDIT> {
    type Source = Member;
    const NAME: &str = if EDIT == RENAMED || EDIT == DECLARED { "add-up" } else { "count" };
    const FORMERLY: Option<&str> = if EDIT == DECLARED { Some("count") } else { None };

    fn react(event: &Recorded<Deed>, _: &Member, steps: &mut Steps) {
        let Deed::Pay { amount } = event.data else { return };
        let add = || crate::running_sum::Command::Add { amounts: vec![amount] };
        steps.send::<Till>(if EDIT == RENAMED_STEP { "total" } else { "all" }, "all", add());
        steps.send::<Till>("last", "last", add());
    }
}

pub type Till = crate::running_sum::Tally<100>;

#[derive(Serialize, JsonSchema)]
pub struct Paid<const SECOND: bool> {
    amount: i64,
}

impl<const SECOND: bool> Publisher for Paid<SECOND> {
    type Source = Member;
    const TYPE: &str = if SECOND { "second.v1" } else { "first.v1" };

    fn publish(event: &Recorded<Deed>, _: &Member) -> Vec<Self> {
        if let Deed::Pay { amount } = event.data { vec![Self { amount }] } else { Vec::new() }
    }
}

/// `sources` tells builds apart.
pub fn club<M: Aggregate>(sources: &'static str) -> App {
    App::new("club").aggregate::<M>().aggregate::<Till>().built_from(sources)
}

pub async fn join(api: &Api, id: &str, badge: &str, name: &str) -> Answer {
    api.post(&format!("/members/{id}/join"), json!({"badge": badge, "email": format!("{name}@example.com")})).await
}

pub async fn pay(api: &Api, id: &str, amount: i64) -> Answer {
    api.post(&format!("/members/{id}/pay"), json!({"amount": amount})).await
}

pub async fn counted(api: &Api) -> serde_json::Value {
    api.get("/tallies/all").await.json["state"]["sum"].take()
}
