//! Assignments.
//!
//! An item at a run-time index is no place that Rust could borrow: any of the array's items may
//! change. So the assignment is made to a copy, in a closure, and `update` selects it into the array:
//!
//! ```text
//! v[i].x = y;    =>    { let value = y; let index0 = i; update(&mut v[..], index0, |item0| (*item0).x = value) }
//! ```

use super::{
    Rewriter,
    expr::{bare, is_host_index},
    indirect::after,
    operand::Operand,
    refuse,
    scope::Write,
};
use crate::hygiene::hidden;
use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Expr, spanned::Spanned};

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

/// A rewritten assignment, before its parts are put in order.
pub(super) struct Assignment {
    /// The right side, with the variable that is to hold it.
    pub(super) value: (Ident, Expr),
    /// The run-time indices of the left side, each with its variable.
    pub(super) indices: Vec<(Ident, Expr)>,
    /// The statement that uses those variables.
    pub(super) update: Expr,
}

/// A run-time index on the way to a place.
struct IndexStep {
    /// The checks of the constant indices in `array`.
    checks_before: TokenStream,
    array: Expr,
    index: Expr,
    /// The variable that is to hold the index.
    index_name: Ident,
    /// The closure's parameter that stands for the item.
    item_name: Ident,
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
        let value = self.expr(*right);
        let mut places = Vec::new();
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
        place: Expr,
        value: Expr,
        apply: impl Fn(&Expr, &Ident) -> TokenStream,
    ) -> Expr {
        let Assignment { value: (held, value), indices, update } =
            self.assignment_parts(span, place, value, apply);
        let indices = indices.iter().map(|(name, index)| quote!(let #name = #index;));
        Expr::Verbatim(quote_spanned!(span=> { let #held = #value; #(#indices)* #update }))
    }

    /// `apply` is given the place, and the variable that holds the value.
    pub(super) fn assignment_parts(
        &mut self,
        span: Span,
        mut place: Expr,
        value: Expr,
        apply: impl Fn(&Expr, &Ident) -> TokenStream,
    ) -> Assignment {
        let value = self.expr(value);
        let mut steps = Vec::new();
        self.scopes.record_write(&place, Write::Certain);
        let can_repeat = self.can_repeat(&place);
        let mut checks = TokenStream::new();
        self.place(&mut place, &mut steps, &mut checks);
        let private = self.private(span);
        let held = hidden("value", value.span());
        let update = self.announced_update(span, &place, can_repeat, |place| apply(place, &held));
        let mut update = after(&checks, Expr::Verbatim(update));
        for IndexStep { checks_before, array, index_name, item_name, .. } in steps.iter().rev() {
            let call = quote_spanned!(array.span()=> #private::update(&mut #array[..], #index_name, |#item_name| #update));
            update = after(checks_before, Expr::Verbatim(call));
        }
        let indices = steps.into_iter().map(|step| (step.index_name, step.index)).collect();
        Assignment { value: (held, value), indices, update }
    }

    /// Rewrites the left side of an assignment. Each run-time index is taken out of it, into `steps`.
    /// `checks` gets those of the indices that stay in it.
    fn place(&mut self, place: &mut Expr, steps: &mut Vec<IndexStep>, checks: &mut TokenStream) {
        match place {
            Expr::Field(syn::ExprField { base: inner, .. })
            | Expr::Group(syn::ExprGroup { expr: inner, .. })
            | Expr::Paren(syn::ExprParen { expr: inner, .. }) => self.place(inner, steps, checks),
            Expr::Index(indexed) => {
                let is_named = matches!(bare(&indexed.expr), Expr::Path(_));
                let container = self.operand(&indexed.expr);
                self.place(&mut indexed.expr, steps, checks);
                if is_host_index(&indexed.index) {
                    // A name, or the item at a run-time index, must not be copied through the check.
                    let stays = is_named || !steps.is_empty();
                    let container = if stays { Operand::Place } else { container };
                    checks.extend(self.index_check("assigned_in", container, indexed));
                } else {
                    let checks_before = std::mem::take(checks);
                    let index_name = hidden(&format!("index{}", steps.len()), indexed.span());
                    let item_name = hidden(&format!("item{}", steps.len()), indexed.span());
                    let array = (*indexed.expr).clone();
                    let index = self.expr((*indexed.index).clone());
                    *place = Expr::Verbatim(quote!((*#item_name)));
                    steps.push(IndexStep { checks_before, array, index, index_name, item_name });
                }
            }
            Expr::Path(_) if self.in_unsafe && self.scopes.variable(place).is_none() => {
                let message = "a kernel cannot assign a `static`: store to an output instead";
                let error = refuse(place.span(), message);
                *place = Expr::Verbatim(quote!((*#error)));
            }
            // Never a copy, as a constant in any other place is: the assignment would be lost.
            Expr::Path(path) => *place = self.path_in_place(path.clone()),
            other => checks.extend(self.borrowed_place(other)),
        }
    }
}
