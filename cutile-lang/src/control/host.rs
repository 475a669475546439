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
    Carry,
    built::DESTRUCTOR,
    derived,
    indirect::{TILE_CLOSURE, expect_method, is_function_parameter, take_latest_helpers},
    methods::{is_among, is_built_in_method},
    origin::{
        Origin, function_name, is_constructor, pointee, referent, self_and_trait, users_path,
    },
};
use crate::{
    LowerError, LowerErrorKind,
    trace::{Awaited, Entry, Owner, Position, Receiver, is_lowering, trace},
};
use std::{any::type_name, mem::needs_drop, panic::Location};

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
    // What a constructor builds has been checked where it was named.
    if is_constructor(ty) || derived::check_derivable(ty) {
        return;
    }
    let name = function_name(ty);
    let refusal = match Origin::of_function(ty) {
        Origin::BuiltIn => return derived::check_function(ty),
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
    begin_operator(site, name, &[type_name::<L>(), type_name::<R>()]);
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
fn begin_operator(site: u32, name: &'static str, operands: &[&'static str]) {
    if let Some(ty) = operands.iter().find(|ty| Origin::of_type(ty) == Origin::User) {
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
        Origin::BuiltIn if derived::compares(ty, name) => derived::COMPARISON,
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

/// Tells a call of the method `name` that it has reached ours, and not a trait's of that name.
pub(crate) fn admit_method(name: &str) {
    trace(|t| t.admit_call(Some(name)));
}

/// Notes the `argument` of call number `site`, which is of an operator's method, as in `a.add(b)`.
pub fn right_operand<R>(site: u32, name: &'static str, argument: R) -> R {
    right_operand_in(site, name, Some(&argument));
    argument
}

/// As [`right_operand`], for a value that must stay in its place.
pub fn right_operand_in<R: ?Sized>(site: u32, name: &'static str, _place: Option<&R>) {
    // The receiver may have shown already that the method is not built in.
    if !trace(|t| t.is_awaiting(site)) {
        begin_operator(site, name, &[type_name::<R>()]);
    }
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

/// A type whose `default()` a kernel can call. Of any other, a derived one cannot be told from one that
/// is written by hand.
#[diagnostic::on_unimplemented(
    message = "the default of `{Self}` would be computed once, on the host",
    label = "a kernel cannot call this",
    note = "write the value out, or put `#[tile_struct]` on the struct"
)]
pub trait Defaulted {
    /// See [`Carry::note_derives`].
    #[track_caller]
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
