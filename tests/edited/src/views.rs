use crate::{
    bill::{self, Bill},
    wallet::{self, Wallet},
};
use foldbook_core::prelude::*;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Balance {
    balance: i64,
}

impl Projection for Balance {
    type Source = Wallet;
    const NAME: &str = "balance";

    fn project(_: &Recorded<wallet::Event>, wallet: &Wallet, rows: &mut Rows<Self>) {
        rows.put("", Self { balance: wallet.balance });
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![ListedBy::new("rich", |row: &Self| row.balance).only(|row| row.balance >= 500)]
    }

    fn permit(_: &Caller, _: Option<&Wallet>) -> bool {
        true
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Takings {
    total: i64,
}

impl Projection for Takings {
    type Source = Bill;
    const NAME: &str = "takings";
    const SHARED: bool = true;

    fn project(event: &Recorded<bill::Event>, &Bill { owed, .. }: &Bill, rows: &mut Rows<Self>) {
        if let bill::Event::Paid {} = event.data {
            rows.update("all", move |row| row.total += owed);
        }
    }
}
