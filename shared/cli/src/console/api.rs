//! The JSON that the page reads, and its two retries. It is the page's own, and changes with it.

use axum::{
    Extension, Router,
    extract::{FromRequestParts, RawQuery},
    http::{header::CONTENT_TYPE, request::Parts},
    response::{IntoResponse, Response},
    routing::{get, get_service, post},
};
use foldbook::{
    Error, Store,
    audit::{Browser, Health},
    http::named_tenant,
    operate::{InboxAdmin, OutboxAdmin, ParkedAdmin, Selection, TenantAdmin},
};
use foldbook_core::{
    Caller, Version,
    erased::{AggregateDef, Domain, ViewDef, quoted},
};
use serde::Serialize;
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};
use tokio::time::Instant;

/// The longest list of parked streams or of messages.
const LIST_LIMIT: usize = 200;
/// Lag costs two reads a stream.
const LAG_STREAMS: usize = 1000;
/// The same as `WINDOW` in stream.js.
const TIMELINE: usize = 100;
const RETRY_FOR: Duration = Duration::from_secs(60);

type Answer = Result<Response, Shown>;

/// An error with its whole cause. The API keeps that from its callers, but the console's reader is an operator.
struct Shown(Error);

impl<E: Into<Error>> From<E> for Shown {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Shown {
    fn into_response(self) -> Response {
        foldbook::http::whole_problem(&self.0)
    }
}

/// The store of the tenant that the page has chosen. A console always shows one tenant.
struct Chosen(Store);

impl FromRequestParts<Store> for Chosen {
    type Rejection = Shown;

    async fn from_request_parts(parts: &mut Parts, store: &Store) -> Result<Self, Shown> {
        let tenant = named_tenant(&parts.headers)?.or(store.tenant().cloned()).unwrap_or_default();
        let store = store.for_tenant(&tenant)?;
        TenantAdmin::of(&store).require_known().await?;
        Ok(Self(store))
    }
}

pub(super) fn routes(store: &Store, target: &str, commands: bool) -> Router {
    let mut app = describe(store.domain(), target, commands);
    app["tenant"] = json!(store.tenant());
    app["chooses_tenant"] = (store.has_tenants() && store.tenant().is_none()).into();
    let queries = foldbook::http::router(store.clone()).layer(Extension(Caller::system("console")));
    Router::new()
        .route("/app", get(async move || answer(&app)))
        .route("/streams", get(streams))
        .route("/stream", get(head))
        .route("/timeline", get(timeline))
        .route("/correlation", get(correlation))
        .route("/status", get(status))
        .route("/parked", get(parked))
        .route("/parked/retry", post(retry_parked))
        .route("/inbox", get(inbox))
        .route("/inbox/message", get(message))
        .route("/inbox/retry", post(retry_message))
        .route("/outbox", get(outbox))
        // The app's own API, but only GET: no command can reach a store through the console.
        .nest_service("/read", get_service(queries))
        .with_state(store.clone())
}

fn describe(domain: &Domain, target: &str, commands: bool) -> Value {
    let aggregate = |aggregate: &AggregateDef| {
        let route = |route: &foldbook_core::erased::CommandRoute| {
            let own_schema = aggregate.decision(&route.path).map(|decision| &decision.schema);
            json!({"path": route.path, "body": route.body, "schema": own_schema})
        };
        let routes: Vec<_> = aggregate.routes.iter().map(route).collect();
        let AggregateDef { name, collection, command_schema, .. } = aggregate;
        json!({"name": name, "collection": collection, "routes": routes, "schema": command_schema})
    };
    let view = |view @ ViewDef { name, source, shared, listings, lines, .. }: &ViewDef| {
        let sources: Vec<_> = view.sources().collect();
        let grouped: Vec<_> = listings.iter().filter(|one| one.is_grouped).map(|one| one.name).collect();
        let listings: Vec<_> = listings.iter().map(|listing| listing.name).collect();
        json!({
            "name": name, "source": source, "sources": sources, "shared": shared,
            "listings": listings, "grouped": grouped, "lines": lines,
        })
    };
    // A view may be registered in several versions, of which the latest is shown.
    let latest = domain
        .views
        .iter()
        .filter(|view| !domain.views.iter().any(|other| other.name == view.name && other.version > view.version));
    json!({
        "name": domain.name,
        "target": target,
        "commands": commands,
        "list_limit": LIST_LIMIT,
        "aggregates": domain.aggregates.iter().map(aggregate).collect::<Vec<_>>(),
        "views": latest.map(view).collect::<Vec<_>>(),
    })
}

async fn streams(Chosen(store): Chosen, query: RawQuery) -> Answer {
    let query = Parameters::from(query);
    answer(
        &Browser::of(&store).find_streams(query.optional("text").unwrap_or_default(), query.optional("cursor")).await?,
    )
}

async fn head(Chosen(store): Chosen, query: RawQuery) -> Answer {
    let query = Parameters::from(query);
    let name = query.required("name")?;
    let head = Browser::of(&store).stream_head(name.parse()?).await?;
    answer(&head.ok_or_else(|| Error::NotFound(format!("there is no stream {name}")))?)
}

async fn timeline(Chosen(store): Chosen, query: RawQuery) -> Answer {
    let query = Parameters::from(query);
    let from = query.required("from")?.parse().map_err(|_| Error::Invalid("from must be a version".into()))?;
    answer(&Browser::of(&store).timeline(&query.required("name")?.parse()?, Version::new(from), TIMELINE).await?)
}

async fn correlation(Chosen(store): Chosen, query: RawQuery) -> Answer {
    let query = Parameters::from(query);
    answer(&Browser::of(&store).follow_correlation(query.required("id")?, query.optional("cursor")).await?)
}

async fn status(Chosen(store): Chosen) -> Answer {
    answer(&Health::of(&store).status(LAG_STREAMS).await?)
}

async fn parked(Chosen(store): Chosen) -> Answer {
    answer(&ParkedAdmin::of(&store).parked(LIST_LIMIT).await?)
}

async fn retry_parked(Chosen(store): Chosen, query: RawQuery) -> Answer {
    let stream = Parameters::from(query).required("stream")?.parse()?;
    answer(&ParkedAdmin::of(&store).retry_parked(&stream, Instant::now() + RETRY_FOR).await?)
}

async fn inbox(Chosen(store): Chosen, query: RawQuery) -> Answer {
    let query = Parameters::from(query);
    let name = query.required("status")?;
    let unknown = |_| Error::Invalid(format!("{} is not a status of a message", quoted(name)));
    answer(&InboxAdmin::of(&store).inbox(serde_json::from_value(name.into()).map_err(unknown)?, LIST_LIMIT).await?)
}

async fn message(Chosen(store): Chosen, query: RawQuery) -> Answer {
    let query = Parameters::from(query);
    answer(&InboxAdmin::of(&store).message(query.required("source")?, query.required("id")?).await?)
}

async fn retry_message(Chosen(store): Chosen, query: RawQuery) -> Answer {
    let query = Parameters::from(query);
    answer(&InboxAdmin::of(&store).retry_message(query.required("source")?, query.required("id")?).await?)
}

/// One stream's messages, or else all that are unsent.
async fn outbox(Chosen(store): Chosen, query: RawQuery) -> Answer {
    let stream = Parameters::from(query).optional("stream").map(str::parse).transpose()?;
    let selection = Selection { stream, ..Selection::default() };
    answer(&OutboxAdmin::of(&store).outbox(&selection, selection.stream.is_none(), LIST_LIMIT).await?)
}

fn answer(body: &impl Serialize) -> Answer {
    let text = serde_json::to_string(body).map_err(|error| Error::Fault(error.to_string()))?;
    Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
}

struct Parameters(BTreeMap<String, String>);

impl From<RawQuery> for Parameters {
    fn from(RawQuery(query): RawQuery) -> Self {
        Self(form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect())
    }
}

impl Parameters {
    fn optional(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn required(&self, name: &str) -> Result<&str, Error> {
        self.optional(name).ok_or_else(|| Error::Invalid(format!("the parameter {name} is missing")))
    }
}
