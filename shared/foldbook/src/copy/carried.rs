//! Which records an export carries. Each kind says so itself, in `Record::KIND`.

use crate::{
    aws::{Export, Raw, Record, Table},
    commands::UniqueRecord,
    failure::Result,
    inbox::{BodyPart, Received},
    progress::Positions,
    reactions::{Intervention, StepRefusal, Timer},
    relay::Skip,
    schedules::TenantSchedule,
    tasks::Task,
    vault::{ClaimRecord, Subject, TenantKey},
};

/// A type of record that an export can hold.
pub(super) struct Carried {
    table: Table,
    export: Export,
    is_type_of: fn(&Raw) -> bool,
    /// Fails unless a record reads as this type.
    pub check: fn(&Raw) -> Result<()>,
}

/// scripts/check_layers.py holds this list equal to the types whose `export` is not `Never`.
const CARRIED: &[Carried] = &[
    carried::<Positions>(),
    carried::<Timer>(),
    carried::<TenantSchedule>(),
    carried::<Intervention>(),
    carried::<StepRefusal>(),
    carried::<Received>(),
    carried::<BodyPart>(),
    carried::<Task>(),
    carried::<Skip>(),
    carried::<UniqueRecord>(),
    carried::<TenantKey>(),
    carried::<Subject>(),
    carried::<ClaimRecord>(),
];

const fn carried<T: Record>() -> Carried {
    Carried {
        table: T::KIND.table,
        export: T::KIND.export,
        is_type_of: T::is_type_of,
        check: |raw| raw.read::<T>().map(drop),
    }
}

impl Carried {
    pub fn is_wanted(&self, with_keys: bool) -> bool {
        with_keys || self.export == Export::Always
    }

    /// The type of a record of `table`, unless it is never exported.
    pub fn type_of(table: Table, raw: &Raw) -> Option<&'static Self> {
        CARRIED.iter().find(|carried| carried.table == table && (carried.is_type_of)(raw))
    }
}
