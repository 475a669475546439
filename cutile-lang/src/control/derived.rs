//! Keeps out host code in the traits that are usually derived: `Clone`, `Default` and comparisons.
//!
//! No call shows whether such an `impl` is derived or written by hand. `#[tile_struct]` sees the
//! derives below it, and reports them through `Carry::note_derives`. Any other `clone` or `default`
//! of a type of the user's must be a helper. The exception is the `clone` of a plain type that is
//! `Copy`, which Rust requires to be a copy.
//!
//! ```text
//! v.clone()             Type::of(&result).noted().is_cloned()
//! mem::take(&mut v)     (bracketed)     expects `default` of each of the user's types in that of `v`
//! ```
//!
//! A comparison gives a host value, so `core` may make none on the user's types.

use super::{
    methods::is_among,
    origin::{OURS, Origin, arguments, function_name, head, self_and_trait, users_path},
};
use crate::{
    LowerErrorKind,
    trace::{Derivable, trace},
};

/// The methods and functions of `core` that clone items, and whose result the macros do not check.
const CLONING: &str = "clone_from clone_from_slice concat cycle extend_from_slice extend_from_within \
    fill join repeat repeat_n resize to_vec";
/// Those that make the default of an `Option`'s or a `Result`'s item.
const DEFAULTING: &str = "get_or_insert_default unwrap_or_default";
/// Those that compare items.
const COMPARING: &str = "binary_search clamp cmp contains dedup ends_with eq ge gt is_sorted le lt max \
    min ne next_if_eq partial_cmp select_nth_unstable sort sort_unstable starts_with strip_prefix \
    strip_suffix";

pub(super) const COMPARISON: LowerErrorKind = LowerErrorKind::Unsupported {
    what: "a comparison that `core` makes of your own types or keys",
    remedy: "use `match` or `matches!`, or compute it in `const { .. }`",
};

/// Whether the method `name` of the built-in type `ty` may compare by an `impl` of the user's, or else be
/// one of the user's: `core` cannot compare a kernel's values.
pub(super) fn compares(ty: &str, name: &str) -> bool {
    let has_such_items = || users_path(ty).is_some() || ty.contains("cutile_lang::value::");
    // The type of a key is not known here.
    !ty.starts_with(OURS)
        && (name.ends_with("_key") || (is_among(name, COMPARING) && has_such_items()))
}

/// Checks what the method `name` of the built-in type `ty` clones or makes of the user's types in it.
#[track_caller]
pub(super) fn check_method(ty: &'static str, name: &str) {
    if is_among(name, CLONING) {
        expect(ty, "clone");
    } else if is_among(name, DEFAULTING)
        && let Some(item) = arguments(ty).first()
    {
        expect(item, "default");
    }
}

/// As [`check_method`], for the built-in `function`.
#[track_caller]
pub(super) fn check_function(function: &'static str) {
    let Some(name) = function_name(function).filter(|_| users_path(function).is_some()) else {
        return;
    };
    let first_argument = arguments(function).first().copied();
    if head(function) == "core::mem::take" {
        return expect(first_argument.unwrap_or_default(), "default");
    }
    // Such as `<T as Ord>::max`, `core::slice::<impl [T]>::fill`, `Option<T>::cloned` and `repeat<T>`.
    let owner = function.rfind(&format!("::{name}")).map(|end| &function[..end]);
    let slice = owner.and_then(|owner| owner.split_once("::<impl ")?.1.strip_suffix('>'));
    let ty = (self_and_trait(function).map(|(ty, _)| ty))
        .or(slice)
        .or(owner.filter(|owner| owner.ends_with('>')))
        .or(first_argument)
        .unwrap_or_default();
    if compares(ty, name) {
        trace(|t| t.fail(COMPARISON));
    }
    check_method(ty, name);
}

/// If `function` is the `clone` or the `default` of any type, checks it and gives `true`.
#[track_caller]
pub(super) fn check_derivable(function: &'static str) -> bool {
    let method = match self_and_trait(function) {
        Some((ty, _)) if Origin::of_type(ty) == Origin::HostState => None,
        Some((ty, "core::clone::Clone")) => Some((ty, "clone")),
        Some((ty, "core::default::Default")) => Some((ty, "default")),
        _ => None,
    };
    let Some((ty, method)) = method else { return false };
    expect(ty, method);
    true
}

/// Notes that `method` of `ty` is called, which is `clone` or `default`.
#[track_caller]
pub(super) fn expect(ty: &'static str, method: &'static str) {
    for callee in users_callees(ty, method) {
        trace(|t| t.expect_derivable(callee));
    }
}

/// `method` of `ty` if that type is the user's, and otherwise those of the user's that it calls.
fn users_callees(ty: &'static str, method: &'static str) -> Vec<Derivable> {
    if ty.starts_with('&') || ty.starts_with(OURS) || users_path(ty).is_none() {
        return Vec::new();
    }
    if Origin::of_type(ty) == Origin::User {
        // The types of functions and closures have no `impl` of the user's.
        let is_function = ty.ends_with('}')
            || function_name(ty).is_some_and(|name| name.starts_with(char::is_lowercase));
        return if is_function { Vec::new() } else { vec![Derivable { ty, method }] };
    }
    let calls_its_items = match (method, head(ty)) {
        ("default", head) => ["[", "(", "alloc::boxed::Box"].contains(&head),
        (_, "core::marker::PhantomData" | "alloc::rc::Rc" | "alloc::sync::Arc" | "fn") => false,
        (_, head) => !head.starts_with("core::slice::") && !head.ends_with("::Iter"),
    };
    let items = if calls_its_items { arguments(ty) } else { Vec::new() };
    items.into_iter().flat_map(|item| users_callees(item, method)).collect()
}

/// Notes that the struct `ty` derives these `methods`, and has fields of these types.
pub fn derives(ty: &'static str, methods: &[&'static str], fields: &[&'static str]) {
    for &method in methods {
        let callees = fields.iter().flat_map(|field| users_callees(field, method)).collect();
        trace(|t| t.note_derived(Derivable { ty, method }, callees));
    }
}

/// Notes that `ty` is `Copy`, and is no `#[tile_struct]`.
pub(super) fn note_copy(ty: &'static str) {
    for method in users_callees(ty, "clone") {
        trace(|t| t.note_derived(method, Vec::new()));
    }
}
