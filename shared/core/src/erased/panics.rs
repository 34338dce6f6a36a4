//! Running a domain's code, which may panic.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

thread_local! {
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
    static QUIET_PANIC_AT: RefCell<Option<String>> = const { RefCell::new(None) };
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
            if IS_QUIET.get() {
                QUIET_PANIC_AT.set(panic.location().map(|at| format!("{}:{}", at.file(), at.line())));
            } else {
                print(panic);
            }
        }));
    });
    let was_quiet = IS_QUIET.replace(true);
    let outcome = guarded(code);
    IS_QUIET.set(was_quiet);
    outcome
}

/// The file and line of the last panic that was not printed, if there was one since this was last asked.
pub(crate) fn take_panic_place() -> Option<String> {
    QUIET_PANIC_AT.take()
}

/// What a panic said.
pub fn panic_text(panic: &(dyn Any + Send)) -> String {
    format!("the domain's code panicked: {}", panic_message(panic))
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("no message")
}
