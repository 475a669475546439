//! Keeps host code and host state out of kernels.
//!
//! A kernel's body runs once, when it is lowered, and takes both arms of every run-time branch. A
//! plain `fn` in it would give its first answer for good, and a `Cell` would be set by an arm that
//! no launch takes. Syntax does not show which calls those are, so the macros bracket each one:
//!
//! ```text
//! f(x)       ((), function(1, f)(x), returned(1)).1
//! v.m(x)     (method_of(2, "m", Some(&v)), v.m(x), returned(2)).1
//! ```
//!
//! The number tells the calls of one body apart. If the callee is not built in, the first half
//! leaves a refusal with the tracer. A helper withdraws it as it begins, and otherwise `returned`
//! reports it.

use super::{
    Carry,
    origin::{Origin, function_name},
};
use crate::{
    LowerError, LowerErrorKind,
    trace::{Awaited, is_lowering, trace},
};
use std::{any::type_name, mem::needs_drop};

/// Methods that the standard library derives or provides for the user's types.
const PROVIDED: &[&str] = &[
    "by_ref",
    "chain",
    "clone",
    "clone_from",
    "cloned",
    "copied",
    "enumerate",
    "flat_map",
    "flatten",
    "fold",
    "for_each",
    "into",
    "into_iter",
    "map",
    "product",
    "rev",
    "sum",
    "zip",
];

/// Begins call number `site`, of `function`.
pub fn function<F>(site: u32, function: F) -> F {
    begin_function(site, type_name::<F>());
    function
}

/// As [`function`], for a callee that must stay in its place.
pub fn function_in<F: ?Sized>(site: u32, _place: Option<&F>) {
    begin_function(site, type_name::<F>());
}

/// Begins call number `site`, of the method `name` of `receiver`.
pub fn method<T>(site: u32, name: &'static str, receiver: T) -> T {
    begin_method(site, name, type_name::<T>());
    receiver
}

/// As [`method`], for a receiver that must stay in its place.
pub fn method_of<T: ?Sized>(site: u32, name: &'static str, _place: Option<&T>) {
    begin_method(site, name, type_name::<T>());
}

fn begin_function(site: u32, ty: &'static str) {
    let name = function_name(ty);
    let is_constructor = name.is_some_and(|name| name.starts_with(char::is_uppercase));
    // The macros see to `default` with `defaulted`.
    let is_derived = ["Default>::default", "Clone>::clone"].iter().any(|end| ty.ends_with(end));
    let refusal = match Origin::of_function(ty) {
        Origin::BuiltIn => return,
        Origin::User if is_constructor || is_derived => return,
        Origin::User => LowerErrorKind::HostCode { name: ty.to_owned() },
        Origin::HostState => LowerErrorKind::HostState { name: ty },
    };
    trace(|t| t.await_helper(Awaited { site, name, refusal }));
}

fn begin_method(site: u32, name: &'static str, ty: &'static str) {
    let refusal = match Origin::of_type(ty) {
        Origin::BuiltIn => return,
        Origin::User if PROVIDED.contains(&name) => return,
        Origin::User => {
            LowerErrorKind::HostCode { name: format!("{}::{name}", ty.trim_start_matches('&')) }
        }
        Origin::HostState => LowerErrorKind::HostState { name: ty },
    };
    trace(|t| t.await_helper(Awaited { site, name: Some(name), refusal }));
}

/// Ends call number `site`.
#[track_caller]
pub fn returned(site: u32) {
    if let Some(refusal) = take_refusal(site) {
        trace(|t| t.fail(refusal));
    }
}

/// Not `#[track_caller]`, so that a call which is allowed leaves the tracer's location as it is.
fn take_refusal(site: u32) -> Option<LowerErrorKind> {
    trace(|t| t.take_refusal(site))
}

/// A destructor would run while the kernel is lowered, whichever branch its value is in.
const DESTRUCTOR: LowerErrorKind = LowerErrorKind::Unsupported {
    what: "a struct or enum with a destructor",
    remedy: "write a `#[tile_fn]` method, and call it",
};

/// Checks a constant that stays a host value.
#[track_caller]
pub(crate) fn admit_constant<T>() {
    let name = type_name::<T>();
    let refusal = match Origin::of_type(name) {
        Origin::HostState => LowerErrorKind::HostState { name },
        Origin::User if needs_drop::<T>() => DESTRUCTOR,
        _ => return,
    };
    trace(|t| t.fail(refusal));
}

/// A struct or variant that a kernel builds. `Built(value).admit()` is the inherent method if the
/// type implements `Drop`, and [`Admit`]'s otherwise. `needs_drop` would also count a field that
/// is an array's iterator.
pub struct Built<T>(pub T);

#[allow(drop_bounds, reason = "the type's own `impl Drop` is what is asked about")]
impl<T: Drop> Built<T> {
    /// Refuses the value.
    #[track_caller]
    pub fn admit(self) -> T {
        trace(|t| t.fail(DESTRUCTOR));
        self.0
    }
}

/// See [`Built`].
pub trait Admit<T> {
    /// The value as it is.
    fn admit(self) -> T;
}

impl<T> Admit<T> for Built<T> {
    fn admit(self) -> T {
        self.0
    }
}

/// A type whose `default()` a kernel can call. A derived one cannot be told from one that is written
/// by hand, but neither can put a host's number into a type that holds only a kernel's.
#[diagnostic::on_unimplemented(
    message = "the default of `{Self}` would be computed once, on the host",
    label = "a kernel cannot call this",
    note = "write the value out, or put `#[tile_struct]` on the struct"
)]
pub trait Defaulted {}

#[diagnostic::do_not_recommend]
impl<T: Carry> Defaulted for T {}

/// Checks the result of `default()`.
pub fn defaulted<T: Defaulted>(value: T) -> T {
    value
}

/// Refuses the first use of a kernel by host code that another kernel's body has reached. Should
/// the two be one, it would wait for itself. Both get the error.
pub fn refuse_nested_lowering() -> Result<(), LowerError> {
    if !is_lowering() {
        return Ok(());
    }
    let kind = LowerErrorKind::Unsupported {
        what: "launching a kernel from a kernel",
        remedy: "launch both from the host, or call a `#[tile_fn]`",
    };
    trace(|t| {
        t.fail(kind.clone());
        Err(LowerError { kind, frames: t.function.locations.frames(t.loc) })
    })
}
