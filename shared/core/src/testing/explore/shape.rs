//! What a JSON Schema says about the values that can be made for it. Unlike a `Form`, it keeps ranges, formats and examples.

use serde_json::Value;
use std::ops::RangeInclusive;

/// Types inside one another, and a type inside itself.
const MAX_NESTED_TYPES: usize = 8;
const MAX_RECURSION: usize = 2;

pub(super) enum Shape {
    /// What lies too deep. A list of it is empty, and a choice passes it over.
    Nothing,
    Values(Vec<Value>),
    Integer(Bounds),
    Number(Bounds),
    /// With its format, if any, and its length.
    Text(String, RangeInclusive<usize>),
    Stream,
    List(Box<Shape>, RangeInclusive<usize>),
    Tuple(Vec<Shape>),
    Object(Vec<Field>),
    /// With the shapes of its keys and its values.
    Map(Box<Shape>, Box<Shape>),
    OneOf(Vec<Shape>),
    /// Objects whose fields stand side by side, as `#[serde(flatten)]` has them.
    AllOf(Vec<Shape>),
    WithExamples(Box<Shape>, Vec<Value>),
}

/// Those that the schema states.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub least: Option<f64>,
    pub most: Option<f64>,
}

pub(super) struct Field {
    pub name: String,
    pub shape: Shape,
    pub is_required: bool,
}

impl Shape {
    /// `schema` is a part of `root`, into which its references point.
    pub fn of(schema: &Value, root: &Value) -> Self {
        ShapeReader { root, open: Vec::new() }.shape(schema)
    }

    pub fn is_nothing(&self) -> bool {
        match self {
            Self::Nothing => true,
            Self::OneOf(shapes) => shapes.is_empty(),
            Self::Tuple(shapes) | Self::AllOf(shapes) => shapes.iter().any(Self::is_nothing),
            Self::Object(fields) => fields.iter().any(|field| field.is_required && field.shape.is_nothing()),
            Self::WithExamples(shape, _) => shape.is_nothing(),
            _ => false,
        }
    }

    fn one_of(shapes: impl Iterator<Item = Self>) -> Self {
        Self::OneOf(shapes.filter(|shape| !shape.is_nothing()).collect())
    }

    fn any_text() -> Self {
        Self::Text(String::new(), 0..=usize::MAX)
    }
}

struct ShapeReader<'a> {
    root: &'a Value,
    /// The references that are being followed.
    open: Vec<&'a str>,
}

impl<'a> ShapeReader<'a> {
    fn shape(&mut self, schema: &'a Value) -> Shape {
        let mut parts = Vec::from_iter(self.own_shape(schema));
        parts.extend(schema["$ref"].as_str().map(|reference| self.referred(reference)));
        for choices in ["oneOf", "anyOf"].iter().filter_map(|keyword| schema[keyword].as_array()) {
            parts.push(Shape::one_of(choices.iter().map(|choice| self.shape(choice))));
        }
        parts.extend(schema["allOf"].as_array().into_iter().flatten().map(|part| self.shape(part)));
        let shape = if parts.len() > 1 { Shape::AllOf(parts) } else { parts.pop().unwrap_or_else(Shape::any_text) };
        match schema["examples"].as_array() {
            Some(examples) => Shape::WithExamples(shape.into(), examples.clone()),
            None => shape,
        }
    }

    fn referred(&mut self, reference: &'a str) -> Shape {
        if reference.ends_with("/StreamId") {
            return Shape::Stream;
        }
        let recursion = self.open.iter().filter(|open| **open == reference).count();
        let is_too_deep = recursion == MAX_RECURSION || self.open.len() == MAX_NESTED_TYPES;
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        let Some(target) = target.filter(|_| !is_too_deep) else { return Shape::Nothing };
        self.open.push(reference);
        let shape = self.shape(target);
        self.open.pop();
        shape
    }

    /// What the schema says apart from its references and choices.
    fn own_shape(&mut self, schema: &'a Value) -> Option<Shape> {
        Some(match (schema.get("const"), &schema["enum"], &schema["type"]) {
            (Some(value), ..) => Shape::Values(vec![value.clone()]),
            (_, Value::Array(values), _) => Shape::Values(values.clone()),
            (.., Value::Array(types)) => Shape::one_of(types.iter().map(|name| self.typed(name, schema))),
            (.., Value::Null) => return None,
            (.., name) => self.typed(name, schema),
        })
    }

    fn typed(&mut self, name: &Value, schema: &'a Value) -> Shape {
        let bounds = Bounds { least: schema["minimum"].as_f64(), most: schema["maximum"].as_f64() };
        let count = |keyword: &str| schema[keyword].as_u64().and_then(|count| usize::try_from(count).ok());
        let range = |least, most| count(least).unwrap_or(0)..=count(most).unwrap_or(usize::MAX);
        match name.as_str().unwrap_or_default() {
            "boolean" => Shape::Values(vec![true.into(), false.into()]),
            "integer" => Shape::Integer(bounds),
            "number" => Shape::Number(bounds),
            "string" => {
                Shape::Text(schema["format"].as_str().unwrap_or_default().into(), range("minLength", "maxLength"))
            }
            "array" => match schema["prefixItems"].as_array() {
                Some(items) => Shape::Tuple(items.iter().map(|item| self.shape(item)).collect()),
                None => Shape::List(self.shape(&schema["items"]).into(), range("minItems", "maxItems")),
            },
            "object" => self.object(schema),
            _ => Shape::Values(vec![Value::Null]),
        }
    }

    fn object(&mut self, schema: &'a Value) -> Shape {
        if let Some(properties) = schema["properties"].as_object() {
            let is_required =
                |name: &str| schema["required"].as_array().is_some_and(|all| all.iter().any(|one| one == name));
            let field = |(name, property): (&String, _)| Field {
                name: name.clone(),
                shape: self.shape(property),
                is_required: is_required(name),
            };
            return Shape::Object(properties.iter().map(field).collect());
        }
        // Only a map with whole numbers for keys has a pattern.
        if let Some(values) = schema["patternProperties"].as_object().and_then(|patterns| patterns.values().next()) {
            return Shape::Map(
                Shape::Integer(Bounds { least: Some(0.0), most: None }).into(),
                self.shape(values).into(),
            );
        }
        match schema.get("additionalProperties").filter(|values| **values != false) {
            Some(values) => Shape::Map(self.shape(&schema["propertyNames"]).into(), self.shape(values).into()),
            None => Shape::Object(Vec::new()),
        }
    }
}
