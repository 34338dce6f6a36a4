//! The parts of an operation.

use super::schema::{named, pattern};
use serde_json::{Value, json};

pub(super) fn operation(id: &str, summary: &str, parameters: Vec<Value>, answer: Value) -> Value {
    let success = json!({"description": "Success", "content": {"application/json": {"schema": answer}}});
    let mut responses = json!({"200": success});
    for status in ["400", "401", "403", "404", "500", "503"] {
        responses[status] = problem();
    }
    json!({"operationId": id, "summary": summary, "parameters": parameters, "responses": responses})
}

/// A read whose answer has an `ETag`.
pub(super) fn tagged_read(id: &str, summary: &str, mut parameters: Vec<Value>, answer: Value) -> Value {
    parameters.push(parameter("header", "If-None-Match", pattern(r#""[a-z0-9]{1,40}""#)));
    let mut read = operation(id, summary, parameters, answer);
    read["responses"]["200"]["headers"] = json!({"ETag": {"schema": {"type": "string"}}});
    read["responses"]["304"] = json!({"description": "The answer still has the ETag that If-None-Match names"});
    read
}

pub(super) fn problem() -> Value {
    json!({"description": "A problem", "content": {"application/problem+json": {"schema": named("foldbook.Problem")}}})
}

pub(super) fn parameter(place: &str, name: &str, schema: Value) -> Value {
    json!({"in": place, "name": name, "required": place == "path", "schema": schema})
}

pub(super) fn command_headers() -> [Value; 2] {
    ["Idempotency-Key", "X-Correlation-Id"].map(|name| parameter("header", name, pattern("[!-~]{1,128}")))
}

pub(super) fn body(schema: Value, required: bool) -> Value {
    json!({"required": required, "content": {"application/json": {"schema": schema}}})
}
