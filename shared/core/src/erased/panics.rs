//! Running a domain's code, which may panic.

use std::{
    any::Any,
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

thread_local! {
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
}

/// Runs a domain's code, turning a panic into an error.
pub fn guarded<T>(code: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|panic| Err(panic_text(&*panic)))
}

/// The same for code that is given made-up values. A panic is then no fault, and is not printed.
pub(crate) fn quietly<T>(code: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_QUIET.get() {
                print(panic);
            }
        }));
    });
    let was_quiet = IS_QUIET.replace(true);
    let outcome = guarded(code);
    IS_QUIET.set(was_quiet);
    outcome
}

/// What a panic said.
pub fn panic_text(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("the domain's code panicked: {}", text.unwrap_or("no message"))
}
