//! The API's OpenAPI 3.1 document, and the integration events' schemas, from the domain's types.

mod document;
mod events;
mod operation;
mod own_routes;
mod schema;
#[cfg(test)]
mod tests;

use super::own_routes::OwnRoutes;
use crate::commands::MAX_BATCH;
use document::Document;
use events::{Shown, executed, executed_fields};
use foldbook_core::erased::{AggregateDef, CommandRoute, Domain, ViewDef};
use operation::{body, command_headers, operation, parameter, problem, tagged_read};
use schema::{closed, count, cursor, for_request, list, named, object, page, pattern, text, time};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use std::{collections::BTreeSet, mem::take};

const ID: &str = "[A-Za-z0-9._:-]{1,100}";
const ENTITY_TAG: &str = r#"(W/)?"[!#-~]*""#;

/// The JSON Schema of each integration event's `data`, by CloudEvent type.
pub(super) fn event_schemas(domain: &Domain) -> Value {
    let schemas = domain.publishers.iter().map(|publisher| {
        let mut generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
        let mut schema = (publisher.schema)(&mut generator);
        schema.insert("$schema".into(), "https://json-schema.org/draft/2020-12/schema".into());
        schema.insert("$defs".into(), generator.take_definitions(true).into());
        (publisher.kind.to_owned(), schema.to_value())
    });
    Value::Object(schemas.collect())
}

pub(super) fn document(domain: &Domain) -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let generator = settings.with(|settings| settings.definitions_path = "/components/schemas".into()).into_generator();
    let mut document = Document { generator, ..Document::default() };
    document.shared_events();
    document.define("foldbook.Problem", problem_fields());
    domain.aggregates.iter().for_each(|aggregate| document.aggregate(aggregate));
    let mut names: Vec<&str> = domain.views.iter().map(|view| view.name).collect();
    names.sort_unstable();
    names.dedup();
    for name in names {
        document.view(&domain.views.iter().filter(|view| view.name == name).collect::<Vec<_>>());
    }
    document.across_streams();
    document.lookup();
    document.resend();
    OwnRoutes::of(domain).iter().for_each(|route| document.own_route(route));
    let schemas = document.take_schemas();
    json!({
        "openapi": "3.1.0",
        "info": {"title": domain.name, "version": "1"},
        "paths": document.paths,
        "components": {"schemas": schemas},
    })
}

impl Document {
    fn aggregate(&mut self, aggregate: &AggregateDef) {
        let name = aggregate.name;
        let base = format!("/{}/{{id}}", aggregate.collection);
        let variants = self.variants(aggregate);
        let appended = self.union(aggregate, &variants, Shown::Appended);
        self.define(&format!("{name}.executed"), executed(appended.clone()));
        let mut created = executed_fields(appended);
        created["id"] = text();
        self.define(&format!("{name}.created"), object(created, &["others"]));
        self.request_definitions(&aggregate.command_schema, &request_prefix(aggregate));
        aggregate.routes.iter().for_each(|route| self.command(aggregate, route));

        let state = (aggregate.state_schema)(&mut self.generator);
        let answer = object(json!({"stream": text(), "version": count(), "state": state}), &[]);
        let answer = self.define(&format!("{name}.state.answer"), answer);
        let parameters = vec![id(), parameter("query", "version", count()), parameter("query", "at", time()), watch()];
        self.get(&base, tagged_read(name, "The state, now or at a version or a time", parameters, answer));

        let parameters = vec![id(), limit(), parameter("query", "cursor", pattern("[0-9]{1,18}"))];
        let answer = page(self.union(aggregate, &variants, Shown::Recorded), json!({}));
        self.get(&format!("{base}/events"), operation(&format!("{name}-events"), "The history", parameters, answer));
    }

    /// The route of a command or decision, its route for a new stream, and a command's entry in a batch.
    fn command(&mut self, aggregate: &AggregateDef, route: &CommandRoute) {
        let AggregateDef { name, collection, .. } = aggregate;
        let CommandRoute { path, variant, body: fields } = route;
        let decision = aggregate.decision(path);
        let mut prefix = request_prefix(aggregate);
        if let Some(decision) = decision {
            prefix = format!("{prefix}{path}.");
            self.request_definitions(&decision.schema, &prefix);
        }
        let link = self.define(&format!("{name}.command.{path}"), for_request(fields, &prefix));
        let parameters = [[id()].as_slice(), &preconditions(), &command_headers()].concat();
        let summary = fields["description"].as_str().unwrap_or(variant);
        let on_a_stream = operation(&format!("{name}-{path}"), summary, parameters, named(&format!("{name}.executed")));
        let id = format!("{name}-{path}-on-new-stream");
        let summary = format!("{variant}, on a new stream with a new id");
        let on_a_new_one = operation(&id, &summary, command_headers().into(), named(&format!("{name}.created")));
        for (url, mut post) in
            [(format!("/{collection}/{{id}}/{path}"), on_a_stream), (format!("/{collection}/{path}"), on_a_new_one)]
        {
            post["requestBody"] = body(link.clone(), fields.get("required").or(fields.get("$ref")).is_some());
            post["responses"]["412"] = problem();
            self.post(&url, post);
        }
        if decision.is_none() {
            let entry = json!({"path": pattern(&format!("/{collection}/{ID}/{path}")), "body": link});
            let entry = self.define(&format!("{name}.batch.{path}"), closed(object(entry, &["body"])));
            self.batch_entries.push(entry);
        }
    }

    /// `versions` are those registered under one name; any of them may be the one served.
    fn view(&mut self, versions: &[&ViewDef]) {
        let Some(view) = versions.last() else { return };
        let data: Vec<_> = versions.iter().map(|view| (view.schema)(&mut self.generator)).collect();
        let stale = json!({"type": "boolean"});
        let fields =
            json!({"key": text(), "version": count(), "data": {"anyOf": data}, "next": cursor(), "stale": stale});
        let row = self.define(&format!("{}.view.row", view.name), object(fields, &["next", "stale"]));
        let query = |name, schema| parameter("query", name, schema);
        let generation = query("generation", json!({"type": "string", "enum": ["candidate"]}));
        let common =
            [limit(), query("cursor", text()), query("min_version", count()), query("stream", text()), generation];
        let name = view.name;
        let base = format!("/views/{}", view.name);

        let mut listing = [&common[..], &[query("prefix", text()), query("group", text())]].concat();
        let mut answer = page(row.clone(), json!({"stale": stale}));
        let names = listing_names(versions);
        if !names.is_empty() {
            listing.extend(listing_parameters(&names));
            listing.push(query("count", json!({"type": "boolean"})));
            let counted = object(json!({"count": count(), "more": stale, "stale": stale}), &["more", "stale"]);
            let forms = [
                self.define(&format!("{name}.view.page"), answer),
                self.define(&format!("{name}.view.count"), counted),
            ];
            answer = json!({"oneOf": forms});
        }
        self.get(&base, tagged_read(&format!("{name}-rows"), "Rows, by key prefix or from the index", listing, answer));
        let mut parameters = common.to_vec();
        parameters.push(watch());
        parameters.push(parameter("path", "id", if view.shared { text() } else { pattern(ID) }));
        self.get(
            &format!("{base}/{{id}}"),
            tagged_read(&format!("{name}-row"), "One row", parameters.clone(), row.clone()),
        );
        parameters.push(parameter("path", "key", text()));
        let summary = "One row under an id";
        self.get(
            &format!("{base}/{{id}}/{{key}}"),
            tagged_read(&format!("{name}-row-by-key"), summary, parameters, row),
        );
    }

    fn across_streams(&mut self) {
        let entries = take(&mut self.batch_entries);
        let commands = json!({"type": "array", "minItems": 1, "maxItems": MAX_BATCH, "items": {"anyOf": entries}});
        let answer = object(json!({"results": list(named("foldbook.Executed"))}), &[]);
        let mut batch = operation("batch", "Several commands, all or nothing", command_headers().into(), answer);
        batch["requestBody"] = body(closed(object(json!({"commands": commands}), &[])), true);
        self.post("/batch", batch);

        let subject = parameter("path", "subject", pattern(&format!("[a-z0-9_]{{1,40}}-{ID}")));
        let answer =
            object(json!({"subject": text(), "forgotten": object(json!({"by": text(), "at": time()}), &[])}), &[]);
        let forget = operation("forget", "Erases a subject's personal data", vec![subject], answer);
        self.post("/subjects/{subject}/forget", forget);

        let mut parameters: Vec<_> =
            ["after", "cursor", "partition"].map(|name| parameter("query", name, count())).into();
        parameters.push(limit());
        let answer = page(named("foldbook.Event"), json!({"position": count()}));
        let mut feed = operation("feed", "Every stream's events, by position", parameters, answer);
        feed["responses"]["409"] = problem();
        self.get("/feed", feed);
        let answer = json!({"type": "object", "additionalProperties": {"type": "object"}});
        self.get("/integration-events.json", operation("integration-events", "Their JSON Schemas", Vec::new(), answer));
    }

    fn lookup(&mut self) {
        let mut value = parameter("query", "value", text());
        value["required"] = true.into();
        let name = parameter("path", "name", pattern("[a-z0-9-]{1,40}"));
        let parameters = vec![name, value, parameter("query", "within", text())];
        let answer = object(json!({"stream": text(), "id": text()}), &[]);
        let mut lookup = operation("unique-value-holder", "The stream that holds a unique value", parameters, answer);
        lookup["responses"]["413"] = problem();
        self.get("/unique-values/{name}", lookup);
    }

    fn resend(&mut self) {
        let answer = object(json!({"request": text()}), &[]);
        let mut ask = operation("resend", "Has integration events sent again", command_headers().into(), answer);
        let wanted = object(json!({"stream": text(), "from": time(), "to": time()}), &["stream", "from", "to"]);
        ask["requestBody"] = body(closed(wanted), true);
        if let Some(responses) = ask["responses"].as_object_mut()
            && let Some(success) = responses.remove("200")
        {
            responses.insert("202".into(), success);
        }
        self.post("/integration-events/resend", ask);
    }
}

fn listing_names(versions: &[&ViewDef]) -> BTreeSet<&'static str> {
    versions.iter().flat_map(|view| &view.listings).map(|listing| listing.name).collect()
}

fn listing_parameters(names: &BTreeSet<&str>) -> Vec<Value> {
    let one_of = |name, words: Value| parameter("query", name, json!({"type": "string", "enum": words}));
    let bound = |name| {
        let mut bound = parameter("query", name, text());
        bound["description"] = "Inclusive. A whole number, a time or text, as the listing is ordered".into();
        bound
    };
    vec![one_of("order", json!(["asc", "desc"])), bound("from"), bound("to"), one_of("listing", json!(names))]
}

fn request_prefix(aggregate: &AggregateDef) -> String {
    format!("{}.request.", aggregate.name)
}

fn problem_fields() -> Value {
    let fields = json!({
        "type": text(), "title": text(), "status": count(), "code": text(), "detail": text(), "version": count(),
        "position": count(),
    });
    object(fields, &["version", "position"])
}

fn id() -> Value {
    parameter("path", "id", pattern(ID))
}

fn watch() -> Value {
    let mut watch = parameter("query", "watch", pattern("[A-Za-z0-9_=+/-]{1,128}"));
    watch["description"] = "The id of a WebSocket, which gets one notice when this answer changes".into();
    watch
}

fn preconditions() -> [Value; 2] {
    let header = |name, value: &str, description: &str| {
        let mut header = parameter("header", name, pattern(value));
        header["description"] = description.into();
        header
    };
    [
        header(
            "If-Match",
            &format!(r"(\*|{ENTITY_TAG}( *, *{ENTITY_TAG})*)"),
            r#"Runs only at one of these versions, as in `"3", "9"`, or with `*` if the stream exists. Else 412."#,
        ),
        header("If-None-Match", r"\*", "With `*`, runs only if the stream is new. Else 412."),
    ]
}

fn limit() -> Value {
    parameter("query", "limit", json!({"type": "integer", "minimum": 1, "maximum": 1000, "default": 100}))
}
