//! The JSON that the page reads. It is the page's own, and changes with it.

use super::{
    fixes,
    request::{Answer, Asked, answer, personal_values},
};
use crate::Target;
use axum::{
    Extension, Router,
    extract::Request,
    middleware::map_request,
    routing::{get, get_service},
};
use foldbook::{
    Error, Store,
    audit::{Activity, Browser, EventFilter, Health, PersonalValues, Storyteller},
    operate::{InboxAdmin, OutboxAdmin, ParkedAdmin, Selection, TenantAdmin, TimerAdmin},
};
use foldbook_core::{
    Caller, StreamId, Version,
    erased::{AggregateDef, Domain, ViewDef, quoted, time_bound, time_from},
};
use serde_json::{Value, json};

/// The longest list of parked streams, timers or messages.
const LIST_LIMIT: usize = 200;
/// Lag costs two reads a stream.
const LAG_STREAMS: usize = 1000;
/// The same as `WINDOW` in stream.js.
const TIMELINE: usize = 100;

pub(super) fn routes(store: &Store, target: &Target, commands: bool) -> Router {
    let place = target.stack.as_ref().map_or("local data".into(), |stack| format!("stack {stack}"));
    let mut app = describe(store.domain(), &place, commands);
    app["tenant"] = json!(store.tenant());
    app["chooses_tenant"] = (store.has_tenants() && store.tenant().is_none()).into();
    let console = Extension(Caller::system("console"));
    let queries = foldbook::http::router(store.clone()).layer((console, map_request(mask_unless_asked)));
    let target = target.clone();
    Router::new()
        .route("/app", get(async move || answer(&app)))
        .route("/status", get(async move |asked| status(asked, &target).await))
        .route("/tenants", get(tenants))
        .route("/activity", get(activity))
        .route("/streams", get(streams))
        .route("/stream", get(stream))
        .route("/timeline", get(timeline))
        .route("/story", get(story))
        .route("/correlation", get(correlation))
        .route("/parked", get(parked))
        .route("/timers", get(timers))
        .route("/inbox", get(inbox))
        .route("/inbox/message", get(message))
        .route("/outbox", get(outbox))
        .merge(fixes::routes())
        // The app's own API, but only GET: no command can reach a store through the console.
        .nest_service("/read", get_service(queries))
        .with_state(store.clone())
}

async fn mask_unless_asked(request: Request) -> Request {
    let (mut parts, body) = request.into_parts();
    parts.extensions.insert(personal_values(&parts));
    Request::from_parts(parts, body)
}

fn describe(domain: &Domain, target: &str, commands: bool) -> Value {
    let aggregate = |aggregate: &AggregateDef| {
        let route = |route: &foldbook_core::erased::CommandRoute| {
            let own_schema = aggregate.decision(&route.path).map(|decision| &decision.schema);
            json!({"path": route.path, "body": route.body, "schema": own_schema})
        };
        let routes: Vec<_> = aggregate.routes.iter().map(route).collect();
        let AggregateDef { name, collection, command_schema, .. } = aggregate;
        let events = Vec::from_iter(aggregate.codec.current.keys());
        json!({"name": name, "collection": collection, "routes": routes, "events": events, "schema": command_schema})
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

/// Each concern also has its buttons, and its command as it would be typed here.
async fn status(asked: Asked, target: &Target) -> Answer {
    let status = Health::of(&asked.store).status(LAG_STREAMS).await?;
    let mut shown = json!(status);
    for (index, concern) in status.attention.iter().enumerate() {
        shown["attention"][index]["buttons"] = fixes::buttons(concern).into();
        shown["attention"][index]["command"] = target.command(&concern.fix).into();
    }
    answer(&shown)
}

async fn tenants(asked: Asked) -> Answer {
    answer(&TenantAdmin::of(&asked.store).tenants().await?)
}

async fn activity(asked: Asked) -> Answer {
    let filter = EventFilter {
        types: Vec::from_iter(asked.optional("type")?),
        since: asked.text("since").map(time_from).transpose()?,
        until: asked.text("until").map(time_bound).transpose()?,
        ..EventFilter::default()
    };
    answer(&Activity::of(&asked.store).recent(&filter, asked.text("cursor"), asked.personal).await?)
}

async fn streams(asked: Asked) -> Answer {
    answer(&Browser::of(&asked.store).find_streams(asked.text("text").unwrap_or_default(), asked.text("cursor")).await?)
}

/// Its newest event, and the work that waits on it.
async fn stream(asked: Asked) -> Answer {
    let name: &StreamId = &asked.required("name")?;
    let head = Browser::of(&asked.store).stream_head(name).await?;
    let mut shown = json!(head.ok_or_else(|| Error::NotFound(format!("there is no stream {name}")))?);
    shown["timers"] = json!(TimerAdmin::of(&asked.store).timers_on(name, LIST_LIMIT).await?);
    shown["parked"] = json!(ParkedAdmin::of(&asked.store).parked_on(name).await?);
    answer(&shown)
}

async fn timeline(asked: Asked) -> Answer {
    let from = Version::new(asked.required("from")?);
    answer(&Browser::of(&asked.store).timeline(&asked.required("name")?, from, TIMELINE, asked.personal).await?)
}

async fn story(asked: Asked) -> Answer {
    let until = asked.optional("until")?.map(Version::new);
    answer(&Storyteller::of(&asked.store).tell(&asked.required("name")?, until, asked.personal).await?)
}

async fn correlation(asked: Asked) -> Answer {
    let id: String = asked.required("id")?;
    answer(&Browser::of(&asked.store).follow_correlation(&id, asked.text("cursor"), asked.personal).await?)
}

async fn parked(asked: Asked) -> Answer {
    answer(&ParkedAdmin::of(&asked.store).parked(LIST_LIMIT).await?)
}

async fn timers(asked: Asked) -> Answer {
    answer(&TimerAdmin::of(&asked.store).timers(LIST_LIMIT).await?)
}

async fn inbox(asked: Asked) -> Answer {
    let name: String = asked.required("status")?;
    let unknown = |_| Error::Invalid(format!("{} is not a status of a message", quoted(&name)));
    let status = serde_json::from_value(name.as_str().into()).map_err(unknown)?;
    let mut messages = InboxAdmin::of(&asked.store).inbox(status, LIST_LIMIT).await?;
    messages.iter_mut().for_each(|message| message.body = None);
    answer(&messages)
}

/// Any part of a body may be personal, so it is withheld whole.
async fn message(asked: Asked) -> Answer {
    let [source, id] = ["source", "id"].map(|name| asked.required::<String>(name));
    let mut shown = json!(InboxAdmin::of(&asked.store).message(&source?, &id?).await?);
    if asked.personal == PersonalValues::Withheld && !shown["body"].is_null() {
        shown["body"] = json!({"withheld": true});
    }
    answer(&shown)
}

/// One stream's messages, or else all that are unsent.
async fn outbox(asked: Asked) -> Answer {
    let selection = Selection { stream: asked.optional("stream")?, ..Selection::default() };
    answer(&OutboxAdmin::of(&asked.store).outbox(&selection, selection.stream.is_none(), LIST_LIMIT).await?)
}
