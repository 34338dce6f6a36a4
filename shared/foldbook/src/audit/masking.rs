//! Whether an operator is shown personal values.

use crate::vault::OpenFor;

/// As an extension of a request, it also holds for the API's states, histories and rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PersonalValues {
    Withheld,
    Shown,
}

impl PersonalValues {
    pub(crate) fn reader(self) -> OpenFor {
        if self == Self::Shown { OpenFor::Caller } else { OpenFor::Nobody }
    }
}
