//! What a type can be in JSON. It is its schema without prose and without the names of Rust types.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// Deeper types, and a type inside itself, count as any value.
const MAX_NESTED_TYPES: usize = 10;

/// A store's manifest holds these, so their JSON must keep its meaning.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Any,
    Null,
    Bool,
    /// With the schema's format, such as `uint32`.
    Integer(String),
    Number,
    Text,
    /// One of these values, as an enum without fields is.
    Values(Vec<Value>),
    List(Box<Form>),
    Tuple(Vec<Form>),
    /// Its named fields, and for a map the form of all others.
    Object(BTreeMap<String, Field>, Option<Box<Form>>),
    OneOf(Vec<Form>),
    Personal(Box<Form>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub(super) form: Form,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) optional: bool,
    /// As JSON text, what the field reads as when it is missing, if the schema tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) default: Option<String>,
}

impl Form {
    pub(crate) fn of<T: JsonSchema>() -> Self {
        let root = schemars::schema_for!(T).to_value();
        Self::in_schema(&root, &root)
    }

    /// `schema` is a part of `root`, into which its references point.
    pub(crate) fn in_schema(schema: &Value, root: &Value) -> Self {
        SchemaReader { root, open: Vec::new() }.form(schema)
    }

    /// The paths of fields that lead to its personal values, such as `.holder.email`.
    pub fn personal_paths(&self) -> Vec<String> {
        match self {
            Self::Personal(_) => vec![String::new()],
            Self::List(inner) => inner.personal_paths(),
            Self::Tuple(forms) | Self::OneOf(forms) => forms.iter().flat_map(Self::personal_paths).collect(),
            Self::Object(fields, rest) => {
                let named = fields.iter().map(|(name, field)| (name.as_str(), &field.form));
                let paths = |(name, form): (&str, &Self)| {
                    Vec::from_iter(form.personal_paths().iter().map(|path| format!(".{name}{path}")))
                };
                named.chain(rest.as_deref().map(|rest| ("*", rest))).flat_map(paths).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The same form without its defaults, which say nothing about what is written.
    pub(crate) fn without_defaults(mut self) -> Self {
        self.forget_defaults();
        self
    }

    fn forget_defaults(&mut self) {
        match self {
            Self::List(inner) | Self::Personal(inner) => inner.forget_defaults(),
            Self::Tuple(forms) | Self::OneOf(forms) => forms.iter_mut().for_each(Self::forget_defaults),
            Self::Object(fields, rest) => {
                rest.iter_mut().for_each(|rest| rest.forget_defaults());
                for field in fields.values_mut() {
                    field.optional = false;
                    field.default = None;
                    field.form.forget_defaults();
                }
            }
            _ => {}
        }
    }

    fn allows_null(&self) -> bool {
        match self {
            Self::Null => true,
            Self::OneOf(forms) => forms.iter().any(Self::allows_null),
            _ => false,
        }
    }

    /// One object with the fields of both, as `#[serde(flatten)]` makes it.
    fn joined(self, other: Self) -> Self {
        match (self, other) {
            (Self::Object(mut fields, rest), Self::Object(more, other_rest)) => {
                fields.extend(more);
                Self::Object(fields, rest.or(other_rest))
            }
            (Self::OneOf(forms), other) | (other, Self::OneOf(forms)) => {
                Self::OneOf(forms.into_iter().map(|form| form.joined(other.clone())).collect())
            }
            (Self::Any, only) | (only, _) => only,
        }
    }
}

struct SchemaReader<'a> {
    root: &'a Value,
    /// The references that are being followed.
    open: Vec<&'a str>,
}

impl<'a> SchemaReader<'a> {
    fn form(&mut self, schema: &'a Value) -> Form {
        if schema["x-personal"] == true {
            return Form::Personal(self.form(&schema["anyOf"][0]).into());
        }
        let mut form = self.own_form(schema);
        if let Some(reference) = schema["$ref"].as_str() {
            form = form.joined(self.referred(reference));
        }
        for choices in ["oneOf", "anyOf"].iter().filter_map(|keyword| schema[keyword].as_array()) {
            let choices = Form::OneOf(self.forms(choices));
            form = if form == Form::Any { choices } else { form.joined(choices) };
        }
        schema["allOf"].as_array().into_iter().flatten().fold(form, |form, part| form.joined(self.form(part)))
    }

    fn forms(&mut self, schemas: &'a [Value]) -> Vec<Form> {
        let (mut values, mut forms) = (Vec::new(), Vec::new());
        // A doc comment moves a variant out of the schema's list of values, into a choice of its own.
        for schema in schemas {
            match self.form(schema) {
                Form::Values(more) => values.extend(more),
                form => forms.push(form),
            }
        }
        forms.extend((!values.is_empty()).then(|| sorted_values(values)));
        forms
    }

    fn referred(&mut self, reference: &'a str) -> Form {
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        let is_too_deep = self.open.contains(&reference) || self.open.len() == MAX_NESTED_TYPES;
        let Some(target) = target.filter(|_| !is_too_deep) else { return Form::Any };
        self.open.push(reference);
        let form = self.form(target);
        self.open.pop();
        match form {
            Form::OneOf(mut only) if only.len() == 1 => only.remove(0),
            form => form,
        }
    }

    /// What the schema says apart from its references and choices.
    fn own_form(&mut self, schema: &'a Value) -> Form {
        match (schema.get("const"), &schema["enum"], &schema["type"]) {
            (Some(value), ..) => Form::Values(vec![value.clone()]),
            (_, Value::Array(values), _) => sorted_values(values.clone()),
            (.., Value::Array(types)) => Form::OneOf(types.iter().map(|name| self.typed(name, schema)).collect()),
            (.., name) => self.typed(name, schema),
        }
    }

    fn typed(&mut self, name: &Value, schema: &'a Value) -> Form {
        match name.as_str().unwrap_or_default() {
            "null" => Form::Null,
            "boolean" => Form::Bool,
            "integer" => Form::Integer(schema["format"].as_str().unwrap_or_default().into()),
            "number" => Form::Number,
            "string" => Form::Text,
            "array" => match schema["prefixItems"].as_array() {
                Some(items) => Form::Tuple(items.iter().map(|item| self.form(item)).collect()),
                None => Form::List(self.form(&schema["items"]).into()),
            },
            "object" => self.object(schema),
            _ => Form::Any,
        }
    }

    fn object(&mut self, schema: &'a Value) -> Form {
        let mut fields = BTreeMap::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let form = self.form(property);
            let optional = !schema["required"].as_array().is_some_and(|all| all.iter().any(|one| one == name));
            let default = property.get("default").or(form.allows_null().then_some(&Value::Null));
            let default = default.filter(|_| optional).map(Value::to_string);
            fields.insert(name.clone(), Field { form, optional, default });
        }
        let by_pattern = schema["patternProperties"].as_object().and_then(|patterns| patterns.values().next());
        let rest = by_pattern.or(schema.get("additionalProperties").filter(|rest| **rest != false));
        Form::Object(fields, rest.map(|rest| self.form(rest).into()))
    }
}

fn sorted_values(mut values: Vec<Value>) -> Form {
    values.sort_by_cached_key(Value::to_string);
    Form::Values(values)
}
