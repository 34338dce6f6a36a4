//! A page that follows one order as it changes: `/_public/order#ID`.

use foldbook::http::axum::response::Html;

/// The page holds nothing of any order, so it needs no caller. Its reads do.
pub async fn page() -> Html<&'static str> {
    Html(include_str!("follow.html"))
}
