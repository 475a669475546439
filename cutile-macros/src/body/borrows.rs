//! Whether a variable holds a `&mut`, as far as syntax shows.
//!
//! Such a variable need not be `mut` for a region to change what it points to, so the region must be
//! passed it all the same. A wrong guess is a compile error, never a wrong kernel.
//!
//! ```text
//! let a = &mut x;          Yes
//! let b = (&mut x, 1);     Maybe
//! let c = x + 1;           No
//! ```

use super::{expr::bare, scope::Scopes};
use syn::{Expr, Type};

/// Whether a value is a `&mut`. The order is that of growing certainty.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Borrows {
    No,
    /// It may be one, or have one among its parts.
    Maybe,
    Yes,
}

impl Borrows {
    pub(super) fn of_type(ty: &Type) -> Self {
        match crate::types::bare(ty) {
            Type::Reference(reference) if reference.mutability.is_some() => Self::Yes,
            _ => Self::No,
        }
    }

    pub(super) fn of_value(value: &Expr, scopes: &Scopes) -> Self {
        // What is made from a `&mut` may hold it.
        let within = |parts: &mut dyn Iterator<Item = &Expr>| {
            parts
                .map(|part| Self::of_value(part, scopes))
                .fold(Self::No, Self::max)
                .min(Self::Maybe)
        };
        match bare(value) {
            Expr::Reference(reference) if reference.mutability.is_some() => Self::Yes,
            Expr::Path(_) => scopes.variable(value).map_or(Self::No, |variable| variable.borrows),
            Expr::MethodCall(call) if call.method.to_string().ends_with("_mut") => Self::Maybe,
            Expr::MethodCall(call) if only_reads(&call.method) => Self::No,
            Expr::MethodCall(call)
                if scopes.variable(&call.receiver).is_some_and(|variable| variable.is_mut) =>
            {
                Self::Maybe
            }
            Expr::MethodCall(call) => within(&mut call.args.iter().chain([&*call.receiver])),
            Expr::Call(syn::ExprCall { args: parts, .. })
            | Expr::Array(syn::ExprArray { elems: parts, .. })
            | Expr::Tuple(syn::ExprTuple { elems: parts, .. }) => within(&mut parts.iter()),
            _ => Self::No,
        }
    }

    /// For each item of what a `for` loops over.
    pub(super) fn of_item(items: &Expr, scopes: &Scopes) -> Self {
        match bare(items) {
            Expr::Reference(reference) if reference.mutability.is_some() => Self::Yes,
            Expr::MethodCall(call) if call.method == "iter_mut" => Self::Yes,
            _ => Self::of_value(items, scopes).min(Self::Maybe),
        }
    }
}

/// Whether a method of this name leaves its receiver as it is. Any other may take `&mut self`, so a
/// region must borrow the receiver mutably.
pub(super) fn only_reads(method: &syn::Ident) -> bool {
    const NAMES: &str = "abs abs_diff all any argmax argmin at bitcast broadcast cast ceil clamp \
        clone cos count div_ceil div_euclid exp exp2 floor gather is_empty is_finite is_nan item \
        iter len ln log2 max maximum min minimum mma mul_add pow powf powi recip rem_euclid reshape \
        round rsqrt select shape signum sin sqrt sum tanh tiles to_bits trunc";
    let name = method.to_string();
    NAMES.split(' ').any(|known| known == name)
        || ["wrapping_", "saturating_"].iter().any(|prefix| name.starts_with(prefix))
}
