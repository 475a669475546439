//! Keeps out the host code that a kernel reaches without a call of its own.
//!
//! `host.rs` brackets the calls that are written out. Others are made by rustc, for `*w` or `w[0]`,
//! or by `core`, for `items.map(f)`, and perhaps much later. So the tracer is told which helper such
//! a call must enter. One that no call has entered when the kernel ends was host code.
//!
//! ```text
//! option.or_else(f)      option.or_else(given(f))      expects a helper `f`
//! counter.zip(items)     (bracketed)                   expects `next` of `Counter`
//! w[0]                   w[(indexing(&w), 0).1]        expects `index` of `W`, this very time
//! ```

use super::{
    derived,
    host::owner_of_function,
    origin::{
        Origin, arguments, function_name, head, is_indirect_function, pointee, referent, users_path,
    },
};
use crate::{
    LowerErrorKind,
    trace::{Entry, Expected, Owner, trace},
};
use std::any::type_name;

/// The name that the macros give the closure of a `tile_closure!`.
pub(super) const TILE_CLOSURE: &str = "{tile_closure}";

/// Notes that `core` is given `function` to call.
#[track_caller]
pub fn given<F>(function: F) -> F {
    expect_function(type_name::<F>());
    function
}

/// As [`given`], for a value that must stay in its place.
#[track_caller]
pub fn given_in<F: ?Sized>(_place: Option<&F>) {
    expect_function(type_name::<F>());
}

#[track_caller]
fn expect_function(ty: &'static str) {
    if is_indirect_function(ty) {
        let what = "passing a function pointer or a `dyn Fn` to a function of `core`";
        let remedy = "pass a closure that calls it, as in `|x| f(x)`";
        return trace(|t| t.fail(LowerErrorKind::Unsupported { what, remedy }));
    }
    if derived::check_derivable(ty) {
        return;
    }
    let (name, owner) = match (function_name(ty), Origin::of_function(ty)) {
        // A closure is the kernel's own, unless it came as an argument.
        (None, _) if is_function_parameter(ty) => (TILE_CLOSURE, Owner::Any),
        // A capital begins the name of a type.
        (Some(name), _) if name.starts_with(char::is_uppercase) => return,
        (Some(name), Origin::User) => (name, owner_of_function(ty)),
        (Some(_), Origin::BuiltIn) => return derived::check_function(ty),
        (Some(_), Origin::HostState) => {
            return trace(|t| t.fail(LowerErrorKind::HostState { name: ty }));
        }
        (None, _) => return,
    };
    expect(Expected { names: vec![name], owner, culprit: ty.to_owned() });
}

pub(super) fn is_function_parameter(ty: &str) -> bool {
    trace(|t| t.is_function_parameter(referent(ty)))
}

/// Notes that `core` is given `items` to iterate over.
#[track_caller]
pub fn iterated<I>(items: I) -> I {
    iterated_in(Some(&items));
    items
}

/// As [`iterated`], for a value that must stay in its place.
#[track_caller]
pub fn iterated_in<I: ?Sized>(_place: Option<&I>) {
    expect_method(type_name::<I>(), &["next", "next_back", "into_iter"]);
}

/// Notes that `container` is about to be indexed.
#[track_caller]
pub fn indexed<C>(container: C) -> C {
    await_index(type_name::<C>(), "index");
    container
}

/// As [`indexed`], for a value that must stay in its place.
#[track_caller]
pub fn indexed_in<C: ?Sized>(_place: Option<&C>) {
    await_index(type_name::<C>(), "index");
}

/// As [`indexed_in`], for an item that is assigned.
#[track_caller]
pub fn assigned_in<C: ?Sized>(_place: Option<&C>) {
    await_index(type_name::<C>(), "index_mut");
}

/// As [`indexed_in`], from within the brackets. By then rustc has called any `deref` on the container.
#[track_caller]
pub fn indexing<C: ?Sized>(_place: Option<&C>) {
    await_index_after_derefs(type_name::<C>());
}

#[track_caller]
fn await_index_after_derefs(container: &'static str) {
    await_index(container, "index");
    for deref in take_latest_helpers().into_iter().filter(Entry::is_deref) {
        index_target(&deref);
    }
}

/// Notes that something is about to be indexed by `index`. Even an array may have the user's `impl`.
#[track_caller]
pub fn subscript<I>(index: I) -> I {
    await_subscript(type_name::<I>());
    index
}

#[track_caller]
fn await_subscript(index: &'static str) {
    if Origin::of_type(index) == Origin::User {
        await_index_of(Owner::Argument(index), format!("Index<{index}>::index"));
    }
}

/// `method` is the one that an error names.
#[track_caller]
fn await_index(container: &'static str, method: &str) {
    await_index_through(pointee(container), container, method);
}

/// As [`await_index`], for a container of the type `written` that has been dereferenced to `target`.
#[track_caller]
fn await_index_through(written: &'static str, target: &'static str, method: &str) {
    let target = pointee(target);
    if Origin::of_type(target) == Origin::User {
        let owner = if target.starts_with("dyn ") {
            Owner::Any
        } else {
            Owner::Container { written, target }
        };
        await_index_of(owner, format!("{target}::{method}"));
    }
}

#[track_caller]
fn await_index_of(owner: Owner, culprit: String) {
    trace(|t| t.await_due(Expected { names: vec!["index", "index_mut"], owner, culprit }));
}

/// If rustc has called `deref` on a container to find an `index`, that is the target's.
#[track_caller]
pub(super) fn index_target(deref: &Entry) {
    if let Some(written) = trace(|t| if t.halted() { None } else { t.take_dereferenced_due(deref) })
    {
        await_index_through(written, deref.result, "index");
    }
}

/// Not `#[track_caller]`, so that it leaves the tracer's location as it is.
pub(super) fn take_latest_helpers() -> Vec<Entry> {
    trace(|t| t.take_latest_helpers())
}

/// Notes that `core` has made `value` through a trait of its type, as `sum` and `collect` do.
#[track_caller]
pub fn produced<T>(names: &[&'static str], value: T) -> T {
    check_produced(type_name::<T>(), names);
    value
}

#[track_caller]
fn check_produced(ty: &'static str, names: &[&'static str]) {
    let ty = without_failure(ty);
    if Origin::of_type(ty) == Origin::User {
        check_latest_helper(ty, names);
    } else if head(ty) == "(" {
        // `core` makes the default of each collection, and extends it.
        derived::expect(ty, "default");
        for collection in arguments(ty) {
            expect_method(collection, &["extend"]);
        }
    }
}

/// What an `Option` or a `Result` holds if all is well, or else `ty` itself.
fn without_failure(ty: &str) -> &str {
    let may_fail = ["core::option::Option", "core::result::Result"].contains(&head(ty));
    if may_fail { arguments(ty)[0] } else { ty }
}

/// Begins a call of `into` or `try_into` on `source`, and gives its type.
pub fn converting<S>(_source: &S) -> &'static str {
    take_latest_helpers();
    type_name::<S>()
}

/// Notes that `method` has made `value` of a value whose type is `source`.
#[track_caller]
pub fn converted<T>(method: &str, source: &'static str, value: T) -> T {
    check_conversion(method, source, type_name::<T>());
    value
}

#[track_caller]
fn check_conversion(method: &str, source: &'static str, result: &'static str) {
    let (target, names): (_, &[_]) = match method {
        "into" => (result, &["from", "into"]),
        _ => (without_failure(result), &["try_from", "try_into", "from", "into"]),
    };
    let is_users = |ty: &&str| Origin::of_type(ty) == Origin::User;
    // `core` converts any type to itself, and to an `Option` or a `Box` of it.
    let is_cores = target == source || (!is_users(&target) && target.contains(source));
    if let Some(ty) = [target, source].into_iter().find(is_users).filter(|_| !is_cores) {
        check_latest_helper(ty, names);
    }
}

/// The call that has just returned must have entered a helper with one of these `names`. That may also
/// belong to another type than `ty`.
#[track_caller]
fn check_latest_helper(ty: &str, names: &[&'static str]) {
    if !take_latest_helpers().last().is_some_and(|helper| names.contains(&helper.name)) {
        trace(|t| t.fail(LowerErrorKind::HostCode { name: format!("{ty}::{}", names[0]) }));
    }
}

/// If the type `ty` is the user's, one of its methods with these `names` must be a helper.
#[track_caller]
pub(super) fn expect_method(ty: &'static str, names: &[&'static str]) {
    if Origin::of_type(ty) == Origin::User
        && let Some(owner) = users_path(ty)
    {
        let culprit = format!("{owner}::{}", names[0]);
        expect(Expected { names: names.to_vec(), owner: Owner::Naming(owner), culprit });
    }
}

#[track_caller]
fn expect(helper: Expected) {
    trace(|t| t.expect_helper(helper));
}

/// Checks the method `name` of a type `T`, which rustc may call where nothing is written at all.
/// `call` calls it once.
#[track_caller]
pub(super) fn try_out<T>(name: &'static str, call: impl FnOnce()) {
    let ty = type_name::<T>();
    if ty.starts_with('&') || Origin::of_type(ty) != Origin::User {
        return;
    }
    expect_method(ty, &[name]);
    unrecorded(call);
}

/// Runs `call` with the tracer halted, so that it adds nothing to the kernel.
pub(super) fn unrecorded<R>(call: impl FnOnce() -> R) -> R {
    trace(|t| {
        t.open();
        t.end_block();
    });
    let result = call();
    trace(|t| t.close());
    result
}
