//! Calls of helpers and closures, which are inlined but keep their own frames for debuggers.

use crate::trace::{Source, trace};

/// What unwinds out of a recursion that nothing else can end. The tracer holds the error.
pub(crate) struct TooDeep;

/// A call in progress. It ends when this is dropped.
pub struct Call(());

impl Call {
    /// Begins a call of a closure, from wherever the last op was.
    pub fn enter(source: &'static Source) -> Self {
        if !trace(|t| t.enter(source)) {
            std::panic::resume_unwind(Box::new(TooDeep));
        }
        Self(())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        trace(|t| t.exit());
    }
}

/// Runs a helper's body. The helper is `#[track_caller]`, so this is located at its call site; the
/// body is a closure, so that its ops are not.
#[track_caller]
pub fn call<R>(source: &'static Source, body: impl FnOnce() -> R) -> R {
    trace(|_| ());
    let _call = Call::enter(source);
    body()
}
