//! Brackets each call with the checks that keep host code out of a kernel. `control/host.rs` in
//! `cutile-lang` shows what they look like, and how they work.
//!
//! A call stays an item of a tuple, so that its temporaries live as long as they would have, and a
//! mistake in its type is not reported on a function of ours.

use super::{Rewriter, operand::Operand};
use crate::{hidden_methods, types};
use proc_macro2::{Delimiter, Group, Literal, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, ext::IdentExt, spanned::Spanned};

impl Rewriter<'_> {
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
        let before = match callee {
            Operand::Value => {
                let function = &call.func;
                let arguments = parenthesized(quote!(#site, #function), last_span(function));
                *call.func = Expr::Verbatim(quote_spanned!(start=> #private::function #arguments));
                quote_spanned!(start=> ())
            }
            place => self.check_place(
                start,
                place,
                &mut call.func,
                |borrow| quote_spanned!(start=> #private::function_in(#site, #borrow)),
            ),
        };
        bracket([start, end], quote_spanned!(start=> #before, #call, #private::returned(#site)))
    }

    /// As [`checked_call`](Self::checked_call), for a method.
    pub(super) fn checked_method_call(
        &mut self,
        start: Span,
        receiver: Operand,
        site: &Literal,
        mut call: syn::ExprMethodCall,
    ) -> Expr {
        let span = call.method.span();
        let private = self.private(span);
        let name = call.method.unraw().to_string();
        let end = call.paren_token.span.close();
        let hiding = hidden_methods::probes(self.types, &call);
        let unhidden = |value: TokenStream| match &hiding {
            Some(hiding) => quote_spanned!(span=> #private::unhidden(#name, &#hiding, #value)),
            None => value,
        };
        let before = match receiver {
            Operand::Value => {
                let value = unhidden(call.receiver.to_token_stream());
                let arguments =
                    parenthesized(quote!(#site, #name, #value), last_span(&call.receiver));
                let private = self.private(start);
                *call.receiver =
                    Expr::Verbatim(quote_spanned!(start=> #private::method #arguments));
                quote_spanned!(span=> ())
            }
            place => self.check_place(start, place, &mut call.receiver, |borrow| {
                let borrow = unhidden(borrow);
                quote_spanned!(span=> #private::method_of(#site, #name, #borrow))
            }),
        };
        bracket([start, end], quote_spanned!(span=> #before, #call, #private::returned(#site)))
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

/// Whether `path` ends in a name that no function has, by Rust's conventions.
pub(super) fn is_capitalized(path: &syn::Path) -> bool {
    path.segments.last().is_some_and(|last| last.ident.to_string().starts_with(char::is_uppercase))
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

pub(super) fn last_span(expr: &Expr) -> Span {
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
