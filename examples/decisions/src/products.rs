//! A product has many SKUs, and within one shop no two products share one.

use foldbook_core::prelude::*;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Product {}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum ProductCommand {
    AddSkus { shop: String, skus: Vec<String> },
    RemoveSku { shop: String, sku: String },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum ProductEvent {
    SkuAdded { shop: String, sku: String },
    SkuRemoved { shop: String, sku: String },
}

impl Aggregate for Product {
    const NAME: &str = "product";
    const COLLECTION: &str = "products";
    type Command = ProductCommand;
    type Internal = ();
    type Event = ProductEvent;

    fn decide(&self, command: ProductCommand, _: &Context<Self>) -> Decision<ProductEvent> {
        Ok(match command {
            ProductCommand::AddSkus { shop, skus } => {
                skus.into_iter().map(|sku| ProductEvent::SkuAdded { shop: shop.clone(), sku }).collect()
            }
            ProductCommand::RemoveSku { shop, sku } => vec![ProductEvent::SkuRemoved { shop, sku }],
        })
    }

    fn evolve(&mut self, _: &Recorded<ProductEvent>) {}

    fn claims(&self, event: &ProductEvent) -> Vec<Claim> {
        match event {
            ProductEvent::SkuAdded { shop, sku } => {
                let taken = Refusal::new("sku-taken", format!("another product has the SKU {sku}"));
                vec![Unique::new("sku", sku).within(shop).take(taken)]
            }
            ProductEvent::SkuRemoved { shop, sku } => vec![Unique::new("sku", sku).within(shop).release()],
        }
    }

    fn permit(&self, caller: &Caller, _: Access<ProductCommand>) -> Permit {
        caller.is_iam().into()
    }
}
