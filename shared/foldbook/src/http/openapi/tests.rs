use super::*;
use foldbook_core::prelude::*;
use std::collections::BTreeMap;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Place {
    shelf: u8,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Home(Place);

/// Holds the forms that the ledger lacks.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Parcel {
    label: Value,
    notes: BTreeMap<String, Vec<Value>>,
    home: Home,
    last: Option<Command>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Change {
    Refused,
    Moved(Place),
    Labelled(Value),
    Packed {
        size: (u8, u8),
        #[serde(default)]
        place: Place,
    },
    #[serde(rename = "sent/air")]
    SentByAir {
        flight: String,
    },
    #[serde(rename = "sent air")]
    SentAir {
        litres: u8,
    },
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Command {
    Refuse,
    Move(Place),
    Label { label: Value },
}

impl Aggregate for Parcel {
    const NAME: &str = "parcel";
    const COLLECTION: &str = "parcels";
    type Command = Command;
    type Internal = ();
    type Event = Change;

    fn decide(&self, _: Command, _: &Context<Self>) -> Decision<Change> {
        Ok(Vec::new())
    }

    fn evolve(&mut self, _: &Recorded<Change>) {}
}

fn parcels() -> Value {
    document(&Domain::of(App::new("post").aggregate::<Parcel>()).unwrap())
}

fn follow<'a>(document: &'a Value, link: &Value) -> &'a Value {
    document.pointer(&link.as_str().unwrap()[1..]).unwrap()
}

#[test]
fn a_domains_schemas_are_put_in_forms_that_generators_read() {
    let document = parcels();
    let schemas = &document["components"]["schemas"];
    assert_eq!(schemas["Parcel"]["properties"]["label"], json!({}));
    assert_eq!(schemas["Parcel"]["properties"]["notes"]["additionalProperties"]["items"], json!({}));
    assert_eq!(schemas["parcel.data.Labelled"], json!({}));
    assert_eq!(schemas["parcel.command.label"]["properties"]["label"], json!({}));
    assert_eq!(schemas["parcel.command.label"]["additionalProperties"], false);
    assert_eq!(schemas["Home"], json!({"allOf": [named("Place")]}));
    assert_eq!(schemas["parcel.data.Packed"]["properties"]["place"], named("Place"));
    assert!(schemas["Command"]["oneOf"].as_array().unwrap().contains(&named("Command.variant.Label")));
    assert_eq!(schemas["Command.variant.Label"]["properties"]["Label"]["properties"]["label"], json!({}));
    assert_eq!(schemas.get("Change"), None);
}

#[test]
fn each_type_of_event_has_a_whole_schema_under_a_valid_name() {
    let document = parcels();
    let union = &document["components"]["schemas"]["parcel.any-event"];
    let mapping = union["discriminator"]["mapping"].as_object().unwrap();
    assert_eq!((mapping.len(), union["oneOf"].as_array().unwrap().len()), (8, 8));
    for (kind, link) in mapping {
        let fields = &follow(&document, link)["properties"];
        assert_eq!((&fields["type"]["const"], &fields["actor"]), (&json!(kind), &text()));
        assert!(!link.as_str().unwrap().strip_prefix(schema::SCHEMAS).unwrap().contains([' ', '/', '$']), "{link}");
    }
    let data = |kind: &str| follow(&document, &follow(&document, &mapping[kind])["properties"]["data"]["$ref"]);
    assert_eq!(
        (&data("sent/air")["required"], &data("sent air")["required"]),
        (&json!(["flight"]), &json!(["litres"]))
    );
}
