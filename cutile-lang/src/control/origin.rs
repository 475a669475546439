//! Whose a function or a type is, read from its `type_name`.
//!
//! Stable Rust cannot ask whether a function is pure, or whether a type changes behind a shared
//! reference. But `type_name` gives the path at which either is defined, whatever it is called where
//! it is used:
//!
//! ```text
//! Slot::new    core::cell::Cell<..>::new         host state
//! swap         core::mem::swap<..>               built in
//! V::add       <app::V as core::ops::Add>::add   the user's
//! ```

/// The modules of the standard library that hold, or can reach, what changes while a program runs.
/// The rest of `core` and `alloc` computes on its arguments alone.
const HOST_STATE: &[&str] = &["std::", "core::cell::", "core::sync::", "core::core_arch::"];
/// The crates whose code a kernel can call.
const BUILT_IN: &[&str] = &[OURS, "core::", "alloc::"];
pub(super) const OURS: &str = "cutile_lang::";

/// Who wrote a function, or the methods of a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// Ours, or a pure part of the standard library.
    BuiltIn,
    /// The standard library's, but it reads or changes the state of the host.
    HostState,
    /// Anyone else's. It is kernel code only if a macro of ours rewrote it.
    User,
}

impl Origin {
    /// Of the methods of the type `name`.
    pub(super) fn of_type(name: &str) -> Self {
        let name = referent(name).trim_start_matches("dyn ");
        if name.starts_with(OURS) {
            return Self::BuiltIn;
        }
        let has_pointer = name.contains("*const ") || name.contains("*mut ");
        if has_pointer || paths(name).any(|path| starts_with_any(path, HOST_STATE)) {
            return Self::HostState;
        }
        let head = name.split(|c| !is_in_path(c)).next().unwrap_or_default();
        // Arrays, tuples and primitive types have no path.
        let is_built_in = !head.contains("::") || starts_with_any(head, BUILT_IN);
        if is_built_in { Self::BuiltIn } else { Self::User }
    }

    /// Of the function whose type is `name`.
    pub(super) fn of_function(name: &str) -> Self {
        if function_name(name).is_none() {
            return Self::User;
        }
        let name = referent(name);
        let Some(qualified) = without_arguments(name).strip_prefix('<') else {
            return Self::of_type(name);
        };
        // In `<Type as Trait>::method`, whoever wrote either one may have written the method.
        let Some((ty, of_trait)) = self_and_trait(name) else { return Self::of_type(qualified) };
        // So may whoever wrote the `V` of `<Tile as From<V>>`, but not that of `<Option<V> as From<V>>`.
        let has_users_argument = users_path(of_trait).is_some_and(|path| !ty.contains(path));
        match (Self::of_type(of_trait), Self::of_type(ty)) {
            (Self::BuiltIn, Self::BuiltIn) if has_users_argument => Self::User,
            (Self::BuiltIn, origin) | (origin, _) => origin,
        }
    }
}

/// The type and the trait of the function `<Type as Trait>::method`.
pub(super) fn self_and_trait(function: &str) -> Option<(&str, &str)> {
    let (qualified, _method) = without_arguments(referent(function)).rsplit_once(">::")?;
    let qualified = qualified.strip_prefix('<')?;
    let (at, word) =
        qualified.match_indices(" as ").find(|&(at, _)| depth_after(&qualified[..at]) == 0)?;
    Some((&qualified[..at], &qualified[at + word.len()..]))
}

/// The path that the type `name` begins with, or the `[` or `(` of an array, slice or tuple.
pub(super) fn head(name: &str) -> &str {
    let end = name.find(|c| !is_in_path(c)).unwrap_or(name.len());
    name.get(..end.max(1)).unwrap_or_default()
}

/// The types in the brackets that the type `name` ends in: its generic arguments, or its items.
pub(super) fn arguments(name: &str) -> Vec<&str> {
    let open = if name.starts_with(['[', '(']) { 0 } else { without_arguments(name).len() };
    let Some(inside) = name.get(open + 1..name.len().saturating_sub(1)) else { return Vec::new() };
    let mut arguments = Vec::new();
    let mut start = 0;
    for (end, _) in inside.match_indices([',', ';']).chain([(inside.len(), "")]) {
        if depth_after(&inside[start..end]) == 0 {
            arguments.push(inside[start..end].trim());
            start = end + 1;
        }
    }
    // What is left out is a lifetime, a length, or follows the comma of `(T,)`.
    arguments.retain(|argument| argument.starts_with(|c: char| c != '\'' && !c.is_ascii_digit()));
    arguments
}

/// How many brackets are open at the end of `text`.
fn depth_after(text: &str) -> usize {
    let closed = text.matches(['>', ']', ')']).count() - text.matches("->").count();
    text.matches(['<', '[', '(']).count().saturating_sub(closed)
}

/// The type whose methods `name` has, through any references and the pointers of `alloc` and `core`.
pub(super) fn pointee(name: &str) -> &str {
    let name = referent(name);
    let is_pointer = starts_with_any(name, BUILT_IN)
        && ["::Box", "::Rc", "::Arc", "::Pin", "::ManuallyDrop"]
            .iter()
            .any(|end| head(name).ends_with(end));
    if is_pointer { arguments(name).first().map_or(name, |target| pointee(target)) } else { name }
}

/// The first path in the type `name` that is the user's, such as the `app::V` of `Option<[app::V; 2]>`.
pub(super) fn users_path(name: &str) -> Option<&str> {
    // `f16` and `bf16` come from `half`.
    let is_users = |path: &&str| {
        let is_qualified = path.contains("::") && !path.starts_with(':');
        is_qualified && !starts_with_any(path, BUILT_IN) && !path.starts_with("half::")
    };
    paths(name).find(is_users)
}

/// Whether `name` is a function pointer or a `dyn Fn`, whose type does not say what it calls.
pub(super) fn is_indirect_function(name: &str) -> bool {
    let name = referent(name);
    if let Some(boxed) = name.strip_prefix("alloc::boxed::Box<") {
        return is_indirect_function(boxed);
    }
    starts_with_any(
        name,
        &["fn(", "unsafe ", "extern ", "for<", "dyn for<", "dyn core::ops::function::"],
    )
}

/// Whether `name` is the type of a tuple struct's or a variant's constructor.
pub(super) fn is_constructor(name: &str) -> bool {
    name.ends_with("::{{constructor}}")
}

/// The name that follows `fn` in a function's definition. A closure, a pointer and a `dyn Fn` have none.
pub(super) fn function_name(name: &str) -> Option<&str> {
    let name = referent(name);
    let last = without_arguments(name).rsplit("::").next()?;
    let is_indirect = starts_with_any(name, &["dyn ", "fn(", "unsafe ", "extern ", "for<"]);
    let is_boxed = ["Box", "Rc", "Arc"].contains(&last);
    let is_identifier = last.chars().all(is_in_path) && !last.is_empty();
    (is_identifier && !is_indirect && !is_boxed).then_some(last)
}

/// `name` without the `<..>` at its end.
fn without_arguments(name: &str) -> &str {
    let mut depth = 0usize;
    for (position, character) in name.char_indices().rev() {
        match character {
            '>' if !name[..position].ends_with('-') => depth += 1,
            '<' if depth == 1 => return &name[..position],
            '<' => depth = depth.saturating_sub(1),
            _ if depth == 0 => break,
            _ => {}
        }
    }
    name
}

/// What `name` refers to, through any references.
pub(super) fn referent(name: &str) -> &str {
    let inner = ["&mut ", "&"].iter().find_map(|reference| name.strip_prefix(reference));
    inner.map_or(name, referent)
}

fn paths(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c| !is_in_path(c)).filter(|path| !path.is_empty())
}

fn is_in_path(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == ':'
}

fn starts_with_any(path: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| path.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::{Origin::*, *};
    use std::any::{type_name, type_name_of_val};

    #[test]
    fn rustc_names_types_as_we_read_them() {
        for (name, origin) in [
            (type_name::<&mut crate::Scalar<f32>>(), BuiltIn),
            (type_name::<[(u8, Option<f32>); 2]>(), BuiltIn),
            (type_name::<&dyn Iterator<Item = u8>>(), BuiltIn),
            (type_name::<&std::sync::atomic::AtomicBool>(), HostState),
            (type_name::<Box<[std::cell::Cell<u8>]>>(), HostState),
            (type_name::<std::sync::Mutex<u8>>(), HostState),
            (type_name::<*const u8>(), HostState),
            (type_name::<&cutile_ir::Function>(), User),
        ] {
            assert_eq!(Origin::of_type(name), origin, "{name}");
        }
    }

    #[test]
    fn the_parts_of_a_type_are_read_from_its_name() {
        type Callback = fn(u8, u8) -> [u8; 2];
        let callback = type_name::<Callback>();
        assert_eq!(arguments(type_name::<Result<Callback, (u8, i8)>>()), [callback, "(u8, i8)"]);
        assert_eq!(arguments(type_name::<[(u8,); 2]>()), ["(u8,)"]);
        assert_eq!(arguments(type_name::<(u8,)>()), ["u8"]);
        assert_eq!(arguments(type_name::<std::slice::Iter<'_, u8>>()), ["u8"]);
        assert_eq!(arguments(type_name::<u8>()), [""; 0]);
        assert_eq!(pointee(type_name::<&Box<std::rc::Rc<&mut [u8]>>>()), "[u8]");
        assert!(is_constructor(type_name_of_val(&Some::<u8>)));
        let from = type_name_of_val(&<u16 as From<u8>>::from);
        assert_eq!(self_and_trait(from), Some(("u16", "core::convert::From<u8>")));
    }

    #[test]
    fn rustc_names_functions_as_we_read_them() {
        for (name, origin, last) in [
            (type_name_of_val(&std::mem::swap::<fn() -> u8>), BuiltIn, Some("swap")),
            (type_name_of_val(&<[u8; 2]>::into_iter), BuiltIn, Some("into_iter")),
            (type_name_of_val(&std::cell::Cell::<u8>::new), HostState, Some("new")),
            (type_name_of_val(&std::process::id), HostState, Some("id")),
            (type_name_of_val(&cutile_ir::verify_function), User, Some("verify_function")),
            (type_name_of_val(&cutile_ir::Function::default), User, Some("default")),
            (type_name_of_val(&|| ()), User, None),
            (type_name::<Box<dyn Fn()>>(), User, None),
            (type_name::<fn() -> Option<u8>>(), User, None),
            (type_name::<&dyn Fn() -> Option<u8>>(), User, None),
        ] {
            assert_eq!((Origin::of_function(name), function_name(name)), (origin, last), "{name}");
        }
    }
}
