//! The tracer of the kernel that this thread is lowering.

use super::Tracer;
use std::{cell::RefCell, panic::Location};

thread_local! {
    static CURRENT: RefCell<Option<Box<Tracer>>> = const { RefCell::new(None) };
}

/// Runs `emit` on this thread's tracer, located at the caller's position in the user's source.
///
/// This is compiled again for each op of each kernel, so it leaves all else to [`Loan`].
#[track_caller]
pub(crate) fn trace<R>(emit: impl FnOnce(&mut Tracer) -> R) -> R {
    emit(Loan::new().tracer())
}

/// This thread's tracer, which goes back when this is dropped.
struct Loan(Option<Box<Tracer>>);

impl Loan {
    #[track_caller]
    #[inline(never)]
    fn new() -> Self {
        let mut tracer = CURRENT.take().expect(
            "kernel code was called on the host: a `#[tile_fn]` runs only inside a `#[tile_kernel]`",
        );
        tracer.locate(Location::caller());
        Self(Some(tracer))
    }

    fn tracer(&mut self) -> &mut Tracer {
        self.0.as_mut().expect("only `drop` takes it")
    }
}

impl Drop for Loan {
    #[inline(never)]
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

/// Runs `note` on this thread's tracer if that follows variables. Its location stays as it is.
pub(crate) fn watching(note: &mut dyn FnMut(&mut Tracer)) {
    CURRENT.with_borrow_mut(|tracer| {
        if let Some(tracer) = tracer.as_mut().filter(|tracer| tracer.is_watching()) {
            note(tracer);
        }
    });
}

/// As [`watching`], located at the caller's position in the user's source.
#[track_caller]
pub(crate) fn watching_here(note: &mut dyn FnMut(&mut Tracer)) {
    let caller = Location::caller();
    watching(&mut |tracer| {
        tracer.locate(caller);
        note(tracer);
    });
}

/// Whether this thread is running a kernel's body.
pub(crate) fn is_lowering() -> bool {
    CURRENT.with_borrow(Option::is_some)
}

/// Makes `tracer` this thread's, and returns the one that it replaces.
pub(crate) fn install(tracer: Option<Tracer>) -> Option<Tracer> {
    CURRENT.replace(tracer.map(Box::new)).map(|tracer| *tracer)
}
