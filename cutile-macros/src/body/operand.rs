//! How a check learns the type of a callee, a receiver or a container, and leaves its meaning as it is.
//!
//! ```text
//! f().m()       check(f()).m()
//! v.x.m()       check(Some(&v.x)); v.x.m()
//! v[i].m()      check(if false { Some(&v[i]) } else { None }); v[i].m()
//! f().x.m()     match f() { root => { check(if false { Some(&root.x) } ..); root } }.x.m()
//! ```

use super::{
    Rewriter,
    calls::first_span,
    expr::{bare, is_host_index},
};
use crate::hygiene::hidden;
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Expr, ExprUnary, UnOp};

/// What kind of expression an operand is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operand {
    /// It is a value, which can pass through the check.
    Value,
    /// It is a place, and naming it again has no effect.
    Place,
    /// It is a place that must not be evaluated again, for the check of a run-time index.
    IndexedPlace,
    /// It is a place with an index that may move something, which it can do only once.
    ComputedPlace,
    /// It is a part of a value, such as a call's result. It can be neither moved nor named again.
    Part,
}

impl Rewriter<'_> {
    /// Classifies `expr` before it is rewritten.
    pub(super) fn operand(&self, expr: &Expr) -> Operand {
        match bare(expr) {
            Expr::Path(_) if self.scopes.variable(expr).is_none() => Operand::Value,
            Expr::Path(_)
            | Expr::Field(_)
            | Expr::Index(_)
            | Expr::Unary(ExprUnary { op: UnOp::Deref(_), .. }) => place(expr),
            _ => Operand::Value,
        }
    }

    /// `Some(&place)`, or a `None` of that type if the rewritten `place` must not be evaluated again.
    pub(super) fn borrow(&self, span: Span, operand: Operand, place: &Expr) -> TokenStream {
        let some = quote_spanned!(span=> ::core::option::Option::Some(&#place));
        let none = quote_spanned!(span=> ::core::option::Option::None);
        match operand {
            // An `index` of the user's must be entered as often as it is checked.
            Operand::Place if !has_index(place) => some,
            Operand::Place | Operand::IndexedPlace => {
                quote_spanned!(span=> if false { #some } else { #none })
            }
            // What is moved in a branch that never ends is still there after it.
            _ => {
                let private = self.private(span);
                let typed = hidden("typed", span);
                quote_spanned! {span=>
                    match #none { #typed => { if false { #private::same(#typed, #some); loop {} } #typed } }
                }
            }
        }
    }

    /// Gives the rewritten `place` to `check`, which makes an expression of its [borrow](Self::borrow).
    /// The result must be evaluated before the place. A part of a value is checked in its own root.
    pub(super) fn check_place(
        &self,
        span: Span,
        operand: Operand,
        place: &mut Expr,
        check: impl FnOnce(TokenStream) -> TokenStream,
    ) -> TokenStream {
        if operand != Operand::Part {
            return check(self.borrow(span, operand, place));
        }
        let start = first_span(root_mut(place));
        let root = hidden("root", start);
        let value = std::mem::replace(root_mut(place), Expr::Verbatim(quote!(#root)));
        let check = check(self.borrow(span, operand, place));
        *root_mut(place) = Expr::Verbatim(
            quote_spanned!(start=> (match (#value,) { (#root,) => { #check; #root } })),
        );
        quote_spanned!(span=> ())
    }
}

/// The expression that `place` is a part of.
pub(super) fn root_mut(place: &mut Expr) -> &mut Expr {
    match place {
        Expr::Field(syn::ExprField { base: inner, .. })
        | Expr::Index(syn::ExprIndex { expr: inner, .. })
        | Expr::Group(syn::ExprGroup { expr: inner, .. })
        | Expr::Paren(syn::ExprParen { expr: inner, .. })
        | Expr::Unary(ExprUnary { op: UnOp::Deref(_), expr: inner, .. }) => root_mut(inner),
        root => root,
    }
}

fn has_index(place: &Expr) -> bool {
    match bare(place) {
        Expr::Index(_) => true,
        Expr::Field(syn::ExprField { base: inner, .. })
        | Expr::Unary(ExprUnary { expr: inner, .. }) => has_index(inner),
        _ => false,
    }
}

/// Classifies an expression that may be a place.
fn place(expr: &Expr) -> Operand {
    match bare(expr) {
        Expr::Path(_) => Operand::Place,
        Expr::Field(field) => place(&field.base),
        Expr::Unary(ExprUnary { op: UnOp::Deref(_), expr, .. }) => place(expr),
        Expr::Index(indexed) => match place(&indexed.expr) {
            items @ (Operand::Part | Operand::ComputedPlace) => items,
            items if is_host_index(&indexed.index) => items,
            _ if is_arithmetic(&indexed.index) => Operand::IndexedPlace,
            _ => Operand::ComputedPlace,
        },
        _ => Operand::Part,
    }
}

/// Whether `expr` has only operators, literals and places, so that it moves nothing.
fn is_arithmetic(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Lit(_) => true,
        Expr::Binary(binary) => is_arithmetic(&binary.left) && is_arithmetic(&binary.right),
        Expr::Cast(cast) => is_arithmetic(&cast.expr),
        other => matches!(place(other), Operand::Place | Operand::IndexedPlace),
    }
}
