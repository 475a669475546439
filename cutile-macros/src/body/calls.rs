//! Brackets each call with the checks that keep host code out of a kernel. `control/host.rs` in
//! `cutile-lang` shows what they look like, and how they work.
//!
//! A call stays an item of a tuple, so that its temporaries live as long as they would have, and a
//! mistake in its type is not reported on a function of ours.

use super::{Rewriter, expr::is_host_index, scope::root_of};
use crate::{hidden_methods, hygiene::hidden, types};
use proc_macro2::{Delimiter, Group, Ident, Literal, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, ext::IdentExt, spanned::Spanned, visit::Visit};

/// How a check can learn the type of a callee or a receiver.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operand {
    /// It is a value, which can pass through the check.
    Value,
    /// It is a place, and naming it again has no effect.
    Place,
    /// It is a place that must not be evaluated again, for the check of a run-time index.
    IndexedPlace,
    /// It is a part of what a call gives. It can be neither moved nor named again.
    Unknown,
}

impl Rewriter<'_> {
    /// Classifies `expr` before it is rewritten.
    pub(super) fn operand(&self, expr: &Expr) -> Operand {
        match super::expr::bare(expr) {
            Expr::Path(_) if self.scopes.variable(expr).is_none() => Operand::Value,
            Expr::Path(_)
            | Expr::Field(_)
            | Expr::Index(_)
            | Expr::Unary(syn::ExprUnary { op: syn::UnOp::Deref(_), .. }) => place(expr),
            _ => Operand::Value,
        }
    }

    /// `call`, with its checks. Its parts are already rewritten, and `start` is its first token.
    pub(super) fn checked_call(
        &mut self,
        start: Span,
        callee: Operand,
        mut call: syn::ExprCall,
    ) -> Expr {
        let site = self.next_site();
        let private = self.private(start);
        let end = call.paren_token.span.close();
        let function = &call.func;
        let before = match callee {
            Operand::Unknown => return Expr::Call(call),
            Operand::Value => {
                let arguments = parenthesized(quote!(#site, #function), last_span(function));
                *call.func = Expr::Verbatim(quote_spanned!(start=> #private::function #arguments));
                quote_spanned!(start=> ())
            }
            place => {
                let borrow = borrow(start, place, function);
                quote_spanned!(start=> #private::function_in(#site, #borrow))
            }
        };
        bracket([start, end], quote_spanned!(start=> #before, #call, #private::returned(#site)))
    }

    /// As [`checked_call`](Self::checked_call), for a method.
    pub(super) fn checked_method_call(
        &mut self,
        start: Span,
        receiver: Operand,
        mut call: syn::ExprMethodCall,
    ) -> Expr {
        let span = call.method.span();
        let site = self.next_site();
        let private = self.private(span);
        let name = call.method.unraw().to_string();
        let end = call.paren_token.span.close();
        let hiding = hidden_methods::probes(self.types, &call);
        let unhidden = |value: TokenStream| match &hiding {
            Some(hiding) => quote_spanned!(span=> #private::unhidden(#name, &#hiding, #value)),
            None => value,
        };
        let before = match receiver {
            Operand::Unknown => return Expr::MethodCall(call),
            Operand::Value => {
                let value = unhidden(call.receiver.to_token_stream());
                let arguments =
                    parenthesized(quote!(#site, #name, #value), last_span(&call.receiver));
                let private = self.private(start);
                *call.receiver =
                    Expr::Verbatim(quote_spanned!(start=> #private::method #arguments));
                quote_spanned!(span=> ())
            }
            place => {
                let borrow = unhidden(borrow(start, place, &call.receiver));
                quote_spanned!(span=> #private::method_of(#site, #name, #borrow))
            }
        };
        bracket([start, end], quote_spanned!(span=> #before, #call, #private::returned(#site)))
    }

    /// Checks the struct or variant that `made` builds, unless it borrows a temporary, which lives on
    /// after a `let` only if no call is around it.
    pub(super) fn admitted(&self, original: &Expr, made: Expr) -> Expr {
        if borrows_temporary(original) {
            return made;
        }
        let start = first_span(original);
        let end = last_span(original);
        let private = self.private(start);
        let built = quote_spanned!(start=> #private::Built::new(#made));
        let admit = Ident::new("admit", start);
        Expr::Verbatim(quote_spanned!(end=> #built.#admit()))
    }

    /// Checks the struct that is all of a `let`'s value, and that [`admitted`](Self::admitted) had to
    /// leave out. The arm of a `match`, unlike a call, lets its temporaries live on.
    pub(super) fn admitted_in_let(&self, made: &Expr) -> Expr {
        let span = first_span(made);
        let private = self.private(span);
        let never = hidden("never", span);
        Expr::Verbatim(quote_spanned! {span=>
            match #private::admit_type() {
                ::core::option::Option::None => #made,
                ::core::option::Option::Some(#never) => #never,
            }
        })
    }

    /// Checks the result of a call of `default`, which begins at `start`.
    pub(super) fn defaulted(&self, start: Span, call: &Expr) -> Expr {
        let private = self.private(start);
        let arguments = parenthesized(call.to_token_stream(), last_span(call));
        Expr::Verbatim(quote_spanned!(start=> #private::defaulted #arguments))
    }

    pub(super) fn next_site(&mut self) -> Literal {
        self.sites += 1;
        Literal::u32_unsuffixed(self.sites)
    }
}

/// By Rust's conventions, whether `path` names a tuple struct or a variant.
pub(super) fn is_constructor(path: &syn::Path) -> bool {
    let name = path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
    name.starts_with(char::is_uppercase) && (name.len() == 1 || name.contains(char::is_lowercase))
}

/// Whether a call of `path` needs no check: it is a variant of std's, or the macros wrote it.
pub(super) fn is_trusted(path: &syn::Path) -> bool {
    path.get_ident().is_some_and(|name| types::is_one_of(name, &["Some", "Ok", "Err"]))
        || path.segments.iter().any(|segment| segment.ident == "__private")
}

pub(super) fn first_span(expr: &Expr) -> Span {
    let mut first = expr;
    // Walking down is much cheaper than printing a long chain of calls to get its first token.
    while let Expr::MethodCall(call) = first {
        first = &call.receiver;
    }
    first.span()
}

fn last_span(expr: &Expr) -> Span {
    expr.to_token_stream().into_iter().last().map_or_else(Span::call_site, |token| token.span())
}

fn parenthesized(inside: TokenStream, span: Span) -> Group {
    let mut group = Group::new(Delimiter::Parenthesis, inside);
    group.set_span(span);
    group
}

/// `(before, call, after).1`, which spans what the call does.
fn bracket([start, end]: [Span; 2], items: TokenStream) -> Expr {
    let tuple = parenthesized(items, start);
    Expr::Verbatim(quote_spanned!(end=> #tuple.1))
}

/// `Some(&place)`, or a `None` of that type if the place must not be evaluated again.
pub(super) fn borrow(span: Span, operand: Operand, place: &Expr) -> TokenStream {
    let some = quote_spanned!(span=> ::core::option::Option::Some(&#place));
    if operand == Operand::Place {
        return some;
    }
    quote_spanned!(span=> if false { #some } else { ::core::option::Option::None })
}

/// Classifies an expression that may be a place.
fn place(expr: &Expr) -> Operand {
    match super::expr::bare(expr) {
        Expr::Path(_) => Operand::Place,
        Expr::Field(field) => place(&field.base),
        Expr::Unary(syn::ExprUnary { op: syn::UnOp::Deref(_), expr, .. }) => place(expr),
        Expr::Index(indexed) => match place(&indexed.expr) {
            items if items == Operand::Unknown || is_host_index(&indexed.index) => items,
            _ if is_arithmetic(&indexed.index) => Operand::IndexedPlace,
            _ => Operand::Unknown,
        },
        _ => Operand::Unknown,
    }
}

/// Whether `expr` has only operators, literals and places, so that it moves nothing.
fn is_arithmetic(expr: &Expr) -> bool {
    match super::expr::bare(expr) {
        Expr::Lit(_) => true,
        Expr::Binary(binary) => is_arithmetic(&binary.left) && is_arithmetic(&binary.right),
        Expr::Cast(cast) => is_arithmetic(&cast.expr),
        other => place(other) != Operand::Unknown,
    }
}

/// Whether `expr` builds a struct or a variant that borrows a temporary.
pub(super) fn builds_on_a_temporary(expr: &Expr) -> bool {
    let builds = match super::expr::bare(expr) {
        Expr::Struct(_) => true,
        Expr::Call(call) => {
            matches!(&*call.func, Expr::Path(callee) if is_constructor(&callee.path) && !is_trusted(&callee.path))
        }
        _ => false,
    };
    builds && borrows_temporary(expr)
}

fn borrows_temporary(expr: &Expr) -> bool {
    let mut search = BorrowsTemporary(false);
    search.visit_expr(expr);
    search.0
}

struct BorrowsTemporary(bool);

impl Visit<'_> for BorrowsTemporary {
    fn visit_expr_reference(&mut self, reference: &syn::ExprReference) {
        // A constant is lifted, and so is a temporary too.
        let is_variable = |name: &Ident| name.to_string().starts_with(char::is_lowercase);
        let variable = matches!(root_of(&reference.expr).0, Expr::Path(path) if path.path.get_ident().is_some_and(is_variable));
        self.0 |= !variable;
    }
}
