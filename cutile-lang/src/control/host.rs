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
//! reports it. An operator is bracketed in the same way. `indirect.rs` sees to the calls that are not
//! written out, and `derived.rs` to those that may be derived.

use super::{
    Carry, derived,
    indirect::{TILE_CLOSURE, expect_method, is_function_parameter, take_latest_helpers, try_out},
    methods::{is_among, is_built_in_method},
    origin::{Origin, function_name, pointee, referent, self_and_trait, users_path},
};
use crate::{
    LowerError, LowerErrorKind,
    trace::{Awaited, Entry, Owner, Position, Receiver, is_lowering, trace},
};
use std::{
    any::type_name,
    cell::Cell,
    mem::needs_drop,
    ops::{Deref, DerefMut},
    panic::Location,
};

/// Methods that a `Box` and its kin have, whatever they point to.
const OF_POINTERS: &str = "as_mut as_ref borrow borrow_mut deref deref_mut";
/// Methods that the standard library provides for the user's iterators, which call their `next`.
const ADAPTORS: &[&str] = &[
    "by_ref",
    "chain",
    "cloned",
    "copied",
    "enumerate",
    "flat_map",
    "flatten",
    "fold",
    "for_each",
    "into_iter",
    "map",
    "product",
    "rev",
    "sum",
    "zip",
];

/// Begins call number `site`, of `function`.
#[track_caller]
pub fn function<F>(site: u32, function: F) -> F {
    begin_function(site, type_name::<F>());
    function
}

/// As [`function`], for a callee that must stay in its place.
#[track_caller]
pub fn function_in<F: ?Sized>(site: u32, _place: Option<&F>) {
    begin_function(site, type_name::<F>());
}

/// Begins call number `site`, of the method `name` of `receiver`.
#[track_caller]
pub fn method<T>(site: u32, name: &'static str, receiver: T) -> T {
    begin_method(site, name, type_name::<T>(), Location::caller());
    receiver
}

/// As [`method`], for a receiver that must stay in its place.
#[track_caller]
pub fn method_of<T: ?Sized>(site: u32, name: &'static str, _place: Option<&T>) {
    begin_method(site, name, type_name::<T>(), Location::caller());
}

#[track_caller]
fn begin_function(site: u32, ty: &'static str) {
    if derived::check_derivable(ty) {
        return;
    }
    let name = function_name(ty);
    let is_constructor = name.is_some_and(|name| name.starts_with(char::is_uppercase));
    let refusal = match Origin::of_function(ty) {
        Origin::BuiltIn => return derived::check_function(ty),
        Origin::User if is_constructor => return,
        Origin::User => LowerErrorKind::HostCode { name: ty.to_owned() },
        Origin::HostState => LowerErrorKind::HostState { name: ty },
    };
    let owner = if name.is_some() { owner_of_function(ty) } else { Owner::Any };
    let name = name.or_else(|| is_function_parameter(ty).then_some(TILE_CLOSURE));
    await_call(Awaited { site, name, owner, receiver: None, refusal });
}

/// Whose the helper is that a call of the named function `ty` enters.
pub(super) fn owner_of_function(ty: &'static str) -> Owner {
    match self_and_trait(ty) {
        Some((implementor, _)) => owner_of_methods(implementor),
        None => Owner::Function(referent(ty)),
    }
}

/// Whose the helpers are that are methods of `ty`. They may be those of a reference to it.
fn owner_of_methods(ty: &'static str) -> Owner {
    let ty = pointee(ty);
    let is_known = Origin::of_type(ty) == Origin::User && !ty.starts_with("dyn ");
    users_path(ty).filter(|_| is_known).map_or(Owner::Any, Owner::Naming)
}

/// Begins call number `site`, of the method `name` of an operator on these operands.
pub fn operator<L: ?Sized, R: ?Sized>(site: u32, name: &'static str, _left: &L, _right: &R) {
    begin_operator(site, name, [type_name::<L>(), type_name::<R>()]);
}

/// As [`operator`], for a compound assignment.
pub fn assigned<'a, L: ?Sized, R>(
    site: u32,
    name: &'static str,
    place: &'a mut L,
    value: &R,
) -> &'a mut L {
    operator(site, name, place, value);
    place
}

/// An operator's `impl` can be the user's only if one of the operands is.
fn begin_operator(site: u32, name: &'static str, operands: [&'static str; 2]) {
    if let Some(ty) = operands.into_iter().find(|ty| Origin::of_type(ty) == Origin::User) {
        let refusal = host_method(ty, name);
        await_call(Awaited { site, name: Some(name), owner: Owner::Any, receiver: None, refusal });
    }
}

fn host_method(ty: &str, name: &str) -> LowerErrorKind {
    LowerErrorKind::HostCode { name: format!("{}::{name}", ty.trim_start_matches('&')) }
}

#[track_caller]
fn begin_method(site: u32, name: &'static str, receiver: &'static str, position: Position) {
    if is_among(name, "collect product sum") {
        // `produced` asks which helper this very call has entered.
        take_latest_helpers();
    }
    let ty = pointee(receiver);
    let is_of_pointer = ty != referent(receiver) && is_among(name, OF_POINTERS);
    let refusal = match Origin::of_type(ty) {
        Origin::HostState => LowerErrorKind::HostState { name: receiver },
        _ if is_of_pointer => return,
        Origin::BuiltIn if is_built_in_method(ty, name) => return derived::check_method(ty, name),
        // The macros check its result, whose type is the one that is cloned.
        Origin::User if name == "clone" => return,
        Origin::User if name == "clone_from" => return derived::expect(ty, "clone"),
        // The method may also be a helper of the user's that has this name.
        Origin::User if ADAPTORS.contains(&name) => {
            return expect_method(ty, &["next", "next_back", "into_iter", name]);
        }
        Origin::BuiltIn | Origin::User => host_method(ty, name),
    };
    let owner = owner_of_methods(ty);
    let receiver = Some(Receiver { ty, position });
    await_call(Awaited { site, name: Some(name), owner, receiver, refusal });
}

/// If rustc has called `deref` from `position` to find an awaited method, that is one of the target's.
#[track_caller]
pub(super) fn follow_deref(deref: &Entry, position: Position) {
    let call = trace(|t| if t.halted() { None } else { t.take_dereferenced_call(deref, position) });
    if let Some(Awaited { site, name: Some(name), receiver: Some(receiver), .. }) = call {
        begin_method(site, name, deref.result, receiver.position);
    }
}

/// Not `#[track_caller]`, for the reason given at [`take_refusal`].
fn await_call(call: Awaited) {
    trace(|t| t.await_helper(call));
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
        _ if needs_drop::<T>() && users_path(name).is_some() => DESTRUCTOR,
        _ => return,
    };
    trace(|t| t.fail(refusal));
}

/// A struct or variant that a kernel builds or names, whose `Drop` and `Deref` rustc calls unasked.
///
/// `Built::new(value).admit()` is the first method that applies: the inherent one for a `Drop`, and
/// then those of [`Admit`] for `Self`, `&Self` and `&mut Self`. `needs_drop` would also count a field
/// that is an array's iterator.
pub struct Built<T>(Cell<Option<T>>);

impl<T> Built<T> {
    /// Holds `value` until it is admitted.
    pub fn new(value: T) -> Self {
        Self(Cell::new(Some(value)))
    }

    fn take(&self) -> T {
        self.0.take().expect("the macros admit each value once")
    }
}

impl<T: Carry> Built<T> {
    /// Tells the tracer what the struct derives, which generic code that is given it could not.
    pub fn noted(self) -> Self {
        <T as Carry>::note_derives();
        self
    }
}

#[allow(drop_bounds, reason = "the type's own `impl Drop` is what is asked about")]
impl<T: Drop> Built<T> {
    /// Refuses the value.
    #[track_caller]
    pub fn admit(self) -> T {
        trace(|t| t.fail(DESTRUCTOR));
        self.take()
    }
}

/// See [`Built`].
pub trait Admit<T> {
    /// Checks the value, and gives it back.
    #[track_caller]
    fn admit(self) -> T;
}

/// In place of [`Built::noted`], for a value that is no `#[tile_struct]`.
pub trait Unnoted: Sized {
    /// Does nothing.
    fn noted(self) -> Self {
        self
    }
}

impl<T> Unnoted for Built<T> {}

impl<T: DerefMut> Admit<T> for Built<T> {
    fn admit(self) -> T {
        let mut value = Admit::admit(&self);
        try_out::<T>("deref_mut", || _ = value.deref_mut());
        value
    }
}

impl<T: Deref> Admit<T> for &Built<T> {
    fn admit(self) -> T {
        let value = self.take();
        try_out::<T>("deref", || _ = value.deref());
        value
    }
}

impl<T> Admit<T> for &mut Built<T> {
    fn admit(self) -> T {
        self.take()
    }
}

/// A temporary that a struct borrows. Rust lets that outlive its `let`, but not if a call is around
/// it, as that of [`Built`] is. This costs a few bytes, once for each lowering.
pub fn leaked<'a, T>(temporary: T) -> &'a mut T {
    Box::leak(Box::new(temporary))
}

/// A type whose `default()` a kernel can call. Of any other, a derived one cannot be told from one that
/// is written by hand.
#[diagnostic::on_unimplemented(
    message = "the default of `{Self}` would be computed once, on the host",
    label = "a kernel cannot call this",
    note = "write the value out, or put `#[tile_struct]` on the struct"
)]
pub trait Defaulted {
    /// See [`Carry::note_derives`].
    fn note_derives();
}

#[diagnostic::do_not_recommend]
impl<T: Carry> Defaulted for T {
    fn note_derives() {
        <T as Carry>::note_derives();
    }
}

/// Checks the result of `default()`.
#[track_caller]
pub fn defaulted<T: Defaulted>(value: T) -> T {
    if needs_drop::<T>() {
        trace(|t| t.fail(DESTRUCTOR));
    }
    T::note_derives();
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
