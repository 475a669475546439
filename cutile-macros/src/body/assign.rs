//! Assignments.

use super::{Rewriter, expr::is_host_index};
use crate::runtime::hidden;
use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Expr, spanned::Spanned, visit_mut::VisitMut};

/// Turns the left side of a destructuring assignment into a pattern, and lists the places in it, each
/// with the name that stands for it.
fn take_places(target: &mut Expr, places: &mut Vec<(Expr, Ident)>) {
    match target {
        Expr::Tuple(syn::ExprTuple { elems, .. })
        | Expr::Array(syn::ExprArray { elems, .. })
        | Expr::Call(syn::ExprCall { args: elems, .. }) => {
            elems.iter_mut().for_each(|part| take_places(part, places));
        }
        Expr::Struct(pattern) => {
            for field in &mut pattern.fields {
                field.colon_token.get_or_insert_default();
                take_places(&mut field.expr, places);
            }
        }
        Expr::Infer(_) | Expr::Range(_) => {}
        _ => {
            let name = hidden(&format!("assigned{}", places.len()), target.span());
            places.push((std::mem::replace(target, Expr::Verbatim(quote!(#name))), name));
        }
    }
}

impl Rewriter<'_> {
    /// `left = right`
    pub(super) fn assignment(&mut self, expr: syn::ExprAssign) -> Expr {
        let syn::ExprAssign { mut left, eq_token, right, .. } = expr;
        let span = eq_token.span;
        let apply = |place: &Expr, value: &Ident| quote_spanned!(span=> #place = (#value));
        if !matches!(
            *left,
            Expr::Tuple(_) | Expr::Array(_) | Expr::Call(_) | Expr::Struct(_) | Expr::Infer(_)
        ) {
            return self.assign(span, *left, *right, apply);
        }
        let (value, mut places) = (self.expr(*right), Vec::new());
        take_places(&mut left, &mut places);
        let each = places
            .into_iter()
            .map(|(place, name)| self.assign(span, place, Expr::Verbatim(quote!(#name)), apply));
        Expr::Verbatim(quote_spanned!(span=> { let #left = #value; #(#each;)* }))
    }

    /// As in Rust, the value is evaluated before the place.
    pub(super) fn assign(
        &mut self,
        span: Span,
        mut place: Expr,
        value: Expr,
        apply: impl Fn(&Expr, &Ident) -> TokenStream,
    ) -> Expr {
        let value = self.expr(value);
        let mut steps = Vec::new();
        self.scopes.changes(&place, true);
        self.place(&mut place, &mut steps);
        let (private, held) = (self.private(span), hidden("value", value.span()));
        let mut assignment = apply(&place, &held);
        for (items, index, item) in
            steps.iter().rev().map(|(items, index, item, _)| (items, index, item))
        {
            assignment = quote_spanned!(items.span()=> #private::update(&mut #items[..], #index, |#item| #assignment));
        }
        let indices = steps.iter().map(|(_, name, _, index)| quote!(let #name = #index;));
        Expr::Verbatim(quote_spanned!(span=> { let #held = #value; #(#indices)* #assignment }))
    }

    /// Rewrites the left side of an assignment. A run-time index cannot lend a place, so each one
    /// becomes a step: the array, a name for the index, a name for the item, and the index.
    fn place(&mut self, place: &mut Expr, steps: &mut Vec<(Expr, Ident, Ident, Expr)>) {
        match place {
            Expr::Field(syn::ExprField { base: inner, .. })
            | Expr::Group(syn::ExprGroup { expr: inner, .. })
            | Expr::Paren(syn::ExprParen { expr: inner, .. }) => self.place(inner, steps),
            Expr::Index(indexed) => {
                self.place(&mut indexed.expr, steps);
                if !is_host_index(&indexed.index) {
                    let [name, item] = ["index", "item"]
                        .map(|name| hidden(&format!("{name}{}", steps.len()), indexed.span()));
                    steps.push((
                        (*indexed.expr).clone(),
                        name,
                        item.clone(),
                        self.expr((*indexed.index).clone()),
                    ));
                    *place = Expr::Verbatim(quote!((*#item)));
                }
            }
            // Never a copy, as a constant in any other place is: the assignment would be lost.
            Expr::Path(path) => *place = self.path(path.clone(), true),
            other => self.visit_expr_mut(other),
        }
    }
}
