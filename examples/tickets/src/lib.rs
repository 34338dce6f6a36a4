//! Ticket orders, written against Foldbook's public API. docs/tutorial.md builds it step by step.

pub mod bank;
pub mod box_office;
pub mod buy;
pub mod buyer_orders;
pub mod follow;
pub mod guest_list;
pub mod holds;
pub mod order;
pub mod order_page;
pub mod services;
pub mod show;
pub mod show_list;
pub mod venue_sales;

use foldbook::{
    Created, Executed, Receipt,
    http::{AppRoutes, Route},
};
use foldbook_core::{Access, App};

/// The domain, its routes and its rules.
pub fn app() -> App {
    let services = services::Services::default();
    App::new("tickets")
        .aggregate::<show::Show>()
        .aggregate::<order::Order>()
        .saga::<holds::Holds>()
        .effect(services::ChargeCard(services.clone()))
        .effect(services::SendConfirmation(services.clone()))
        .on_forget(move |erasure| services.clone().erase_contact(erasure))
        .inbox::<bank::TransferArrived>()
        .projection::<show_list::ShowRow>()
        .projection::<venue_sales::VenueSales>()
        .projection::<buyer_orders::BuyerOrder>()
        .projection::<order_page::OrderPage>()
        .projection::<guest_list::GuestList>()
        .route(Route::post("/orders/buy", buy::buy).body::<buy::Buy>().answer::<Created>())
        .route(Route::post("/orders/{id}/buy", buy::buy_as).body::<buy::Buy>().answer::<Executed>())
        .route(Route::post("/orders/{id}/cash", box_office::take_cash).body::<box_office::Cash>().answer::<Executed>())
        .route(Route::get("/orders/{id}/receipt", box_office::receipt).answer::<box_office::PrintedReceipt>())
        .route(Route::post("/_public/bank", bank::webhook).public().answer::<Receipt>())
        .route(Route::get("/_public/order", follow::page).public())
        .allow_view::<buyer_orders::BuyerOrder>(|ask| ask.group == Some(ask.caller.actor()))
        .allow_view::<buyer_orders::BuyerOrder>(|ask| box_office::is_staff(ask.caller))
        .allow_view::<guest_list::GuestList>(|ask| box_office::is_staff(ask.caller))
        .allow_stream::<order::Order>(|ask, _, access| {
            box_office::is_staff(ask.caller) && matches!(access, Access::Read | Access::History)
        })
        .allow_forget(|ask| ask.is_own("customer"))
        .allow_return(|ask| ask.is_own("customer"))
}

#[cfg(test)]
mod explored;
#[cfg(test)]
mod tests;
