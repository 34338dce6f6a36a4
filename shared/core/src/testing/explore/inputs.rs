//! All that can come from outside an app, worked out once from its schemas and the test's examples.

use super::{
    setup::{Setup, Target},
    shape::Shape,
    values::Scalars,
};
use serde_json::Value;

pub(super) struct Input {
    pub target: Target,
    /// None for an internal command, which has no schema.
    pub shape: Option<Shape>,
    pub examples: Vec<Value>,
}

impl Input {
    /// As a test names it: `account/Open`, or a message's type.
    pub fn name(&self) -> String {
        match &self.target {
            Target::Command { aggregate, name } | Target::Internal { aggregate, name } => format!("{aggregate}/{name}"),
            Target::Message { kind } => (*kind).into(),
        }
    }
}

pub(super) struct Inputs {
    pub all: Vec<Input>,
    /// Those of the test's examples. A value that one command needs, others are likely to need too.
    pub scalars: Scalars,
}

impl Inputs {
    pub fn of(setup: &Setup) -> Result<Self, String> {
        let mut all = Vec::new();
        for aggregate in &setup.domain.aggregates {
            for route in &aggregate.routes {
                let target = Target::Command { aggregate: aggregate.name, name: route.variant.clone() };
                let shape = Shape::of(&route.body, aggregate.root_schema(route));
                all.push(Input { target, shape: Some(shape), examples: Vec::new() });
            }
        }
        for inbox in &setup.domain.inboxes {
            let schema = (inbox.schema)();
            let shape = Some(Shape::of(&schema, &schema));
            all.push(Input { target: Target::Message { kind: inbox.kind }, shape, examples: Vec::new() });
        }
        let mut scalars = Scalars::default();
        for example in &setup.examples {
            scalars.add("", &example.body);
            let mut new = Input { target: example.target.clone(), shape: None, examples: vec![example.body.clone()] };
            match all.iter_mut().find(|input| input.target == new.target) {
                Some(input) => input.examples.append(&mut new.examples),
                None if matches!(new.target, Target::Internal { .. }) => all.push(new),
                None => {
                    return Err(format!("there is an example of {}, which nobody can send to this app", new.name()));
                }
            }
        }
        Ok(Self { all, scalars })
    }
}
