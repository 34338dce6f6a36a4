//! Walking JSON beside its schema, to refuse what serde would misread and respell what it would refuse.

use crate::{
    Invalid,
    json::{Node, whole_number},
    personal::MARKERS,
    stream::quoted,
};
use serde_json::Value;
use std::collections::BTreeSet;

pub(super) const MAX_DEPTH: usize = 32;

/// What becomes of a field that the schema does not name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ExtraFields {
    Refused,
    Ignored,
}

/// A field that a schema names.
#[derive(Clone, Copy)]
pub(super) struct KnownField<'s> {
    pub name: &'s str,
    pub schema: &'s Value,
}

/// A field that the schema does not name, though the type may take it as an alias.
pub(super) struct UnknownField<'s> {
    pub name: String,
    pub place: String,
    /// The indexes that lead to its object, and its own there.
    pub object: Vec<usize>,
    pub index: usize,
    pub known: Vec<KnownField<'s>>,
}

pub(super) enum Mismatch<'s> {
    Invalid(Invalid),
    Unknown(UnknownField<'s>),
}

pub(super) struct Conformer<'s> {
    root: &'s Value,
    extra_fields: ExtraFields,
    aliases: Vec<(String, KnownField<'s>)>,
}

/// Every schema that a value at one place may follow. With none, nothing is known of the place.
struct Forms<'s>(Vec<&'s Value>);

impl<'s> Conformer<'s> {
    pub fn new(root: &'s Value, extra_fields: ExtraFields) -> Self {
        Self { root, extra_fields, aliases: Vec::new() }
    }

    pub fn add_alias(&mut self, alias: String, of: KnownField<'s>) {
        self.aliases.push((alias, of));
    }

    /// Goes through `node` in order, up to the first thing that is wrong.
    pub fn conform(&self, node: &mut Node, schema: &'s Value) -> Result<(), Mismatch<'s>> {
        self.walk(node, &[schema], "")
    }

    fn walk(&self, node: &mut Node, schemas: &[&'s Value], path: &str) -> Result<(), Mismatch<'s>> {
        let mut forms = Forms(Vec::new());
        schemas.iter().for_each(|schema| forms.add(schema, self.root, 0));
        match node {
            Node::Scalar(json) => {
                if let Some(digits) = whole_number(json).filter(|_| forms.allow("integer") && !forms.allow("number")) {
                    *json = digits;
                }
                Ok(())
            }
            // Serde would read an array as a struct's fields by position.
            Node::List(_) if forms.allow("object") && !forms.allow("array") => {
                let place = if path.is_empty() { "the body".into() } else { format!("field {}", quoted(path)) };
                Err(invalid(format!("{place} must be a JSON object, not an array")))
            }
            Node::List(items) => items.iter_mut().enumerate().try_for_each(|(index, item)| {
                self.walk(item, &forms.of_item(index), &format!("{path}[{index}]"))
                    .map_err(|mismatch| mismatch.under(index))
            }),
            Node::Object(fields) => self.walk_object(fields, &forms, path),
        }
    }

    fn walk_object(&self, fields: &mut Vec<(String, Node)>, forms: &Forms<'s>, path: &str) -> Result<(), Mismatch<'s>> {
        // In an extra field a marker means nothing, and must not reach a `Personal` that contains it.
        if self.extra_fields == ExtraFields::Ignored && !forms.keep_any_field() {
            fields.retain(|(name, _)| !MARKERS.contains(&name.as_str()));
        }
        let mut seen = BTreeSet::new();
        for (index, (name, value)) in fields.iter_mut().enumerate() {
            let place = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            if MARKERS.contains(&name.as_str()) || (self.extra_fields == ExtraFields::Refused && name.starts_with('$'))
            {
                let rule = if self.extra_fields == ExtraFields::Refused {
                    "names that start with $ are"
                } else {
                    "this name is"
                };
                return Err(invalid(format!("field {}: {rule} reserved", quoted(&place))));
            }
            let alias = self.aliases.iter().find(|(alias, of)| alias == name && forms.have(*of)).map(|alias| alias.1);
            if !seen.insert(alias.map_or(name.clone(), |of| of.name.into())) {
                return Err(invalid(format!("field {} is repeated", quoted(&place))));
            }
            let inner = alias.map_or_else(|| forms.of_field(name), |of| vec![of.schema]);
            if inner.is_empty() && forms.allow("object") && self.extra_fields == ExtraFields::Refused {
                let name = name.clone();
                let known = forms.known().collect();
                return Err(Mismatch::Unknown(UnknownField { name, place, object: Vec::new(), index, known }));
            }
            self.walk(value, &inner, &place).map_err(|mismatch| mismatch.under(index))?;
        }
        Ok(())
    }
}

/// Takes out every personal value, and every field that the schema does not name, since it may be personal too.
pub(super) fn drop_personal<'s>(node: &mut Node, schemas: &[&'s Value], root: &'s Value) {
    let mut forms = Forms(Vec::new());
    schemas.iter().for_each(|schema| forms.add(schema, root, 0));
    match node {
        _ if forms.0.is_empty() || forms.0.iter().any(|form| form["x-personal"] == true) => {
            *node = Node::Scalar("null".into());
        }
        Node::Scalar(_) => {}
        Node::List(items) => {
            items.iter_mut().enumerate().for_each(|(index, item)| drop_personal(item, &forms.of_item(index), root));
        }
        Node::Object(fields) => {
            fields.iter_mut().for_each(|(name, value)| drop_personal(value, &forms.of_field(name), root));
        }
    }
}

fn invalid<'s>(cause: String) -> Mismatch<'s> {
    Mismatch::Invalid(Invalid(cause))
}

impl Mismatch<'_> {
    fn under(mut self, index: usize) -> Self {
        if let Self::Unknown(unknown) = &mut self {
            unknown.object.insert(0, index);
        }
        self
    }
}

impl<'s> Forms<'s> {
    fn add(&mut self, schema: &'s Value, root: &'s Value, depth: usize) {
        self.0.push(schema);
        if depth == MAX_DEPTH {
            return;
        }
        let target = schema["$ref"].as_str().and_then(|link| root.pointer(link.trim_start_matches('#')));
        let branches = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
        target.into_iter().chain(branches).for_each(|inner| self.add(inner, root, depth + 1));
    }

    fn allow(&self, kind: &str) -> bool {
        let mut types = self.0.iter().map(|form| &form["type"]);
        types.any(|one| one == kind || one.as_array().is_some_and(|kinds| kinds.iter().any(|one| one == kind)))
    }

    /// Whether this is a map, or any JSON at all.
    fn keep_any_field(&self) -> bool {
        self.0.iter().any(|form| **form == true || of_a_map(form).is_some())
    }

    fn of_item(&self, index: usize) -> Vec<&'s Value> {
        self.0.iter().filter_map(|form| form["prefixItems"].get(index).or(form.get("items")).or(any(form))).collect()
    }

    fn of_field(&self, name: &str) -> Vec<&'s Value> {
        self.0.iter().filter_map(|form| form["properties"].get(name).or(of_a_map(form)).or(any(form))).collect()
    }

    fn known(&self) -> impl Iterator<Item = KnownField<'s>> {
        let properties = self.0.iter().filter_map(|form| form["properties"].as_object()).flatten();
        properties.map(|(name, schema)| KnownField { name, schema })
    }

    fn have(&self, field: KnownField<'s>) -> bool {
        self.known().any(|known| std::ptr::eq(known.schema, field.schema))
    }
}

/// Whatever lies inside "any JSON" is any JSON too.
fn any(form: &Value) -> Option<&Value> {
    Some(form).filter(|form| **form == true)
}

fn of_a_map(form: &Value) -> Option<&Value> {
    let by_pattern = || form["patternProperties"].as_object()?.values().next();
    form.get("additionalProperties").filter(|extra| **extra != false).or_else(by_pattern)
}
