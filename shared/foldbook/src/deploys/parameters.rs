//! The stack's parameters that say where its data lies. The store cannot notice a change of these: an abandoned
//! table agrees with itself.

use crate::{aws::Resources, progress::Finding};
use std::collections::BTreeMap;

const KMS_KEY: &str = "ExistingKmsKeyArn";

/// One parameter, with the stack's output and the name that it leads to.
pub(crate) struct DataParameter {
    pub name: &'static str,
    pub output: &'static str,
    pub in_use: fn(&Resources) -> &str,
}

pub(crate) const DATA_PARAMETERS: [DataParameter; 4] = [
    DataParameter { name: "RestoredEventsTable", output: "EventsTable", in_use: |own| &own.events_table },
    DataParameter { name: "RestoredStateTable", output: "StateTable", in_use: |own| &own.state_table },
    DataParameter { name: "RestoredKeysTable", output: "KeysTable", in_use: |own| &own.keys_table },
    DataParameter { name: KMS_KEY, output: "KmsKey", in_use: |own| &own.kms_key },
];

/// What is harmful in going from one set of a stack's parameters to another. `resources` has what is confirmed.
pub fn parameter_refusals(
    before: &BTreeMap<String, String>,
    after: &BTreeMap<String, String>,
    resources: &Resources,
) -> Vec<Finding> {
    let refusal = |&DataParameter { name, .. }: &DataParameter| {
        let old = before.get(name)?;
        let new = after.get(name).map_or("", String::as_str);
        let what = match name {
            KMS_KEY if old != new => format!("{name} has changed, so the personal data stored so far would not open"),
            // Naming a restored table is deliberate. A blank is what a forgotten parameter gives.
            _ if new.is_empty() && !old.is_empty() => {
                format!("{name} is blank, so the stack would leave {old} for an abandoned table")
            }
            _ => return None,
        };
        // A confirmation may stay in the parameters for years, and must not cover the next blank too.
        let change = if new.is_empty() { format!("Leave={old}") } else { format!("{name}={new}") };
        (!resources.confirms(&change)).then(|| Finding::unconfirmed(what, &change))
    };
    DATA_PARAMETERS.iter().filter_map(refusal).collect()
}
