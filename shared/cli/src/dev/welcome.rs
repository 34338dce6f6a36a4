//! What `dev` prints: its address, and requests made up from the app's own schemas.

use super::Options;
use crate::{
    local::{LIVE_PATH, PUBLISHED},
    terminal::printable,
};
use foldbook_core::erased::Domain;
use serde_json::{Map, Value, json};
use std::net::SocketAddr;

const COMMANDS_SHOWN: usize = 3;
/// Ends the example of a type that holds itself.
const MAX_DEPTH: usize = 8;

pub(super) fn text(domain: &Domain, address: SocketAddr, console_url: &str, options: &Options) -> String {
    let url = format!("http://{address}");
    let mut lines = vec![format!("{} is listening on {url}", domain.name)];
    lines.push(format!("The console is at {console_url}"));
    lines.push(format!("Live notices come over ws://{address}{LIVE_PATH}"));
    lines.push(format!("Data lies in {}", options.data_dir.display()));
    if options.no_relay {
        lines.push("The relay is off: views, messages, sagas and timers wait for a later start.".into());
    } else if !domain.publishers.is_empty() {
        lines.push(format!("Integration events go to {}", options.data_dir.join(PUBLISHED).display()));
    }
    if let Some(aggregate) = domain.aggregates.first() {
        let stream = format!("{url}/{}/42", aggregate.collection);
        lines.extend([String::new(), "Try:".into()]);
        for route in aggregate.routes.iter().take(COMMANDS_SHOWN) {
            let body = Some(example(&route.body, aggregate.root_schema(route), 0)).filter(|body| !body.is_null());
            let body = body.unwrap_or(json!({})).to_string().replace('\'', r"'\''");
            lines.push(format!("  curl {stream}/{} -d '{body}'", route.path));
        }
        lines.extend([format!("  curl {stream}"), format!("  curl {stream}/events")]);
        let view = domain.views.iter().find(|view| view.source == aggregate.name && !view.shared);
        lines.extend(view.map(|view| format!("  curl {url}/views/{}/42", view.name)));
    }
    lines.push(String::new());
    lines.push(
        "Requests may do anything. To act as a token's holder, send X-Dev-Caller, X-Dev-Scopes or X-Dev-Claims.".into(),
    );
    if options.tenant_claim.is_some() || domain.tenant_of.is_some() {
        lines.push("Tenants are on. Without a token, X-Foldbook-Tenant names one; otherwise it is `default`.".into());
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

/// A value with only the required fields, from the schema's own examples where it has them.
fn example(schema: &Value, root: &Value, depth: usize) -> Value {
    if let Some(given) = schema["examples"].get(0).or(schema["enum"].get(0)).or(schema.get("const")) {
        return given.clone();
    }
    if depth == MAX_DEPTH {
        return Value::Null;
    }
    let linked = schema["$ref"].as_str().and_then(|link| root.pointer(link.trim_start_matches('#')));
    if let Some(inner) = linked.or(schema["oneOf"].get(0)).or(schema["anyOf"].get(0)) {
        return example(inner, root, depth + 1);
    }
    match schema["type"].as_str() {
        Some("object") => {
            let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let field = |name: &str| (name.to_owned(), example(&schema["properties"][name], root, depth + 1));
            required.map(field).collect::<Map<_, _>>().into()
        }
        Some("integer" | "number") => json!(schema["minimum"].as_i64().unwrap_or(1).max(1)),
        Some("string") if schema["format"] == "date-time" => json!("2030-01-01T00:00:00Z"),
        Some("string") => json!("text"),
        Some("boolean") => json!(true),
        Some("array") => json!([]),
        _ => Value::Null,
    }
}
