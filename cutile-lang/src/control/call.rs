//! Calls of helpers and closures, which are inlined but keep their own frames for debuggers.

use super::{host::follow_deref, indirect::index_target};
use crate::trace::{Entry, Source, trace};
use std::{
    any::{type_name, type_name_of_val},
    marker::PhantomData,
    panic::Location,
};

/// What unwinds out of a recursion that nothing else can end. The tracer holds the error.
pub(crate) struct TooDeep;

/// A call in progress. It ends when this is dropped.
pub struct Call(());

impl Call {
    /// Begins a call of a closure, from wherever the last op was.
    pub fn enter(source: &'static Source) -> Self {
        Self::enter_as(source, Entry { name: source.name, path: "", result: "" })
    }

    /// Begins a call of a helper. It is apart from [`call`], which is compiled again for each one.
    #[track_caller]
    fn enter_helper(source: &'static Source, path: &'static str, result: &'static str) -> Self {
        // A call through a pointer or a `dyn` has lost its site, and is located at the helper itself.
        let site = Location::caller();
        if (site.file(), site.line()) != (source.file, source.line) {
            trace(|_| ());
        }
        let entry = Entry { name: source.name, path, result };
        if entry.is_deref() {
            follow_deref(&entry, site);
            index_target(&entry);
        }
        Self::enter_as(source, entry)
    }

    fn enter_as(source: &'static Source, entry: Entry) -> Self {
        trace(|t| t.note_helper(entry));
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

/// Tells a closure the type of a variable that it takes as an argument, without capturing it.
pub struct Witness<T: ?Sized>(PhantomData<fn(&mut T)>);

impl<T: ?Sized> Witness<T> {
    /// Remembers the type of `variable`.
    pub fn of(_variable: &mut T) -> Self {
        Self(PhantomData)
    }

    /// Gives `argument` that type.
    pub fn pin<'a>(&self, argument: &'a mut T) -> &'a mut T {
        argument
    }
}

/// Notes that a helper or closure which may assign its caller's variables has begun.
pub fn assigns_outside() {
    trace(|t| t.assigning_calls += 1);
}

/// Compiles only if two paths name one function.
pub fn same<F>(_std: F, _written: F) {}

/// Runs a helper's body. The helper is `#[track_caller]`, so this is located at its call site; the
/// body is a closure, so that its ops are not.
#[track_caller]
pub fn call<R>(source: &'static Source, body: impl FnOnce() -> R) -> R {
    let _call = Call::enter_helper(source, type_name_of_val(&body), type_name::<R>());
    body()
}
