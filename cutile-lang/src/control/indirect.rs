//! Keeps out the host code that a kernel reaches without a call of its own.
//!
//! `host.rs` brackets the calls that are written out. Others are made by rustc, for `*w` or `w[0]`,
//! or by `core`, for `items.map(f)`, and perhaps much later. So the tracer is told which helper such
//! a call must enter. One that no call has entered when the kernel ends was host code.
//!
//! ```text
//! option.or_else(f)      option.or_else(given(f))      expects a helper `f`
//! counter.zip(items)     (bracketed)                   expects `next` of `Counter`
//! w[0]                   w[(indexed(&w), 0).1]         expects `index` of `W`
//! ```

use super::origin::{Origin, function_name, is_indirect_function, referent, users_path};
use crate::{
    LowerErrorKind,
    trace::{Expected, trace},
};
use std::any::type_name;

/// The name that the macros give the closure of a `tile_closure!`.
const TILE_CLOSURE: &str = "{tile_closure}";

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
    let name = match function_name(ty) {
        // A closure is the kernel's own, unless it came as an argument.
        None if is_function_parameter(ty) => TILE_CLOSURE,
        Some(name) if is_users_function(ty, name) => name,
        _ => return,
    };
    expect(Expected { names: vec![name], owner: "", culprit: ty.to_owned() });
}

fn is_function_parameter(ty: &str) -> bool {
    trace(|t| t.is_function_parameter(referent(ty)))
}

/// A capital begins the name of a type or a constructor.
fn is_users_function(ty: &str, name: &str) -> bool {
    let is_derived = super::host::is_derived(ty);
    Origin::of_function(ty) == Origin::User && !name.starts_with(char::is_uppercase) && !is_derived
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

/// Notes that `container` is indexed. Through a `Deref`, it is the target that is.
#[track_caller]
pub fn indexed<C>(container: C) -> C {
    indexed_in(Some(&container));
    container
}

/// As [`indexed`], for a value that must stay in its place.
#[track_caller]
pub fn indexed_in<C: ?Sized>(_place: Option<&C>) {
    expect_method(type_name::<C>(), &["index", "index_mut", "deref", "deref_mut"]);
}

/// Notes that `core` has made `value` through a trait of its type, as `sum` and `collect` do.
#[track_caller]
pub fn produced<T>(names: &[&'static str], value: T) -> T {
    if Origin::of_type(type_name::<T>()) == Origin::User {
        expect_any_helper(type_name::<T>(), names);
    }
    value
}

/// Notes that `into` has made `value` of a value whose type is `source`.
#[track_caller]
pub fn converted<T>(source: &'static str, value: T) -> T {
    let target = type_name::<T>();
    let is_users = |ty: &&str| Origin::of_type(ty) == Origin::User;
    // `core` converts any type to itself, and to an `Option` or a `Box` of it.
    let is_cores = target == source || (!is_users(&target) && target.contains(source));
    if let Some(ty) = [target, source].into_iter().find(is_users).filter(|_| !is_cores) {
        expect_any_helper(ty, &["from", "into"]);
    }
    value
}

/// As [`expect_method`], where the helper may also belong to another type than `ty`.
#[track_caller]
fn expect_any_helper(ty: &str, names: &[&'static str]) {
    expect(Expected { names: names.to_vec(), owner: "", culprit: format!("{ty}::{}", names[0]) });
}

/// If the type `ty` is the user's, one of its methods with these `names` must be a helper.
#[track_caller]
pub(super) fn expect_method(ty: &'static str, names: &[&'static str]) {
    if Origin::of_type(ty) == Origin::User
        && let Some(owner) = users_path(ty)
    {
        let culprit = format!("{owner}::{}", names[0]);
        expect(Expected { names: names.to_vec(), owner, culprit });
    }
}

#[track_caller]
fn expect(helper: Expected) {
    trace(|t| t.expect_helper(helper));
}

/// Checks the method `name` of a type `T`, which rustc may call where nothing is written at all.
/// `call` calls it once, with the tracer halted so that it adds nothing to the kernel.
#[track_caller]
pub(super) fn try_out<T>(name: &'static str, call: impl FnOnce()) {
    let ty = type_name::<T>();
    if ty.starts_with('&') || Origin::of_type(ty) != Origin::User {
        return;
    }
    expect_method(ty, &[name]);
    trace(|t| {
        t.open();
        t.end_block();
    });
    call();
    trace(|t| t.close());
}
