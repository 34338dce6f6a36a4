//! Turning a mistake in a test into its failure.

#[track_caller]
pub(super) fn or_fail<T>(result: Result<T, String>) -> T {
    match result {
        Ok(value) => value,
        Err(mistake) => panic!("{mistake}"),
    }
}

#[track_caller]
pub(super) fn parsed<T: std::str::FromStr<Err = crate::Invalid>>(text: &str) -> T {
    or_fail(text.parse().map_err(|error: crate::Invalid| error.to_string()))
}
