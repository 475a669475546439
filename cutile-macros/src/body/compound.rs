//! `place += value` and its kin, whose order of evaluation depends on their types.
//!
//! Rust evaluates the value first if both sides are primitive, and otherwise the place. That shows
//! only where one side changes what the other uses, as in `v[i] += { i += 1; x }`. There both orders
//! are written, and the types choose.

use super::{
    Rewriter,
    assign::Assignment,
    borrows::{Borrows, only_reads},
    closure::names_in,
    expr::bare,
    operator::is_compound,
};
use crate::hygiene::{hidden, same_name};
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote_spanned;
use syn::{
    Expr,
    visit::{self, Visit},
};

impl Rewriter<'_> {
    pub(super) fn compound_assignment(
        &mut self,
        span: Span,
        place: Expr,
        value: Expr,
        apply: impl Fn(&Expr, &Ident) -> TokenStream,
    ) -> Expr {
        let mut inputs = Inputs::default();
        inputs.gather(&place);
        let in_indices = inputs.indices.iter().any(|index| !contested(index, &value).is_empty());
        let in_arguments = (inputs.arguments.iter())
            .flat_map(|argument| contested(argument, &value))
            .any(|name| self.can_change(&name));
        if !in_indices && !in_arguments {
            return self.assign(span, place, value, apply);
        }

        let private = self.private(span);
        let order = hidden("order", span);
        let typed = |place: &Expr, value: &Ident| {
            let update = apply(place, value);
            quote_spanned!(span=> {
                if false {
                    #[allow(unused_imports)]
                    use #private::OtherSides as _;
                    #order.is(#private::Sides(&#place, &#value).order());
                    loop {}
                }
                #update
            })
        };
        let Assignment { value: (held, value), indices, update } =
            self.assignment_parts(span, place, value, typed);
        let (names, indices): (Vec<Ident>, Vec<Expr>) = indices.into_iter().unzip();
        // What a call lends cannot be kept while the value is evaluated: for numbers, Rust lets the
        // value use it too.
        let check = in_arguments.then(|| quote_spanned!(span=> #order.expect_value_first();));
        Expr::Verbatim(quote_spanned! {span=> {
            let #order = #private::Order::UNKNOWN;
            let (#held, #(#names,)*);
            if #order.value_is_first() {
                #held = #value;
                #(#names = #indices;)*
            } else {
                #(#names = #indices;)*
                #held = #value;
            }
            #check
            #update
        }})
    }

    fn can_change(&self, name: &Ident) -> bool {
        let variable = self.scopes.variable(&syn::parse_quote!(#name));
        variable.is_some_and(|variable| variable.is_mut || variable.borrows != Borrows::No)
    }
}

/// What is evaluated to find a place.
#[derive(Default)]
struct Inputs<'a> {
    indices: Vec<&'a Expr>,
    /// Of the calls that lend it.
    arguments: Vec<&'a Expr>,
}

impl<'a> Inputs<'a> {
    fn gather(&mut self, place: &'a Expr) {
        match bare(place) {
            Expr::Field(field) => self.gather(&field.base),
            Expr::Unary(unary) => self.gather(&unary.expr),
            Expr::Index(indexed) => {
                self.indices.push(&indexed.index);
                self.gather(&indexed.expr);
            }
            Expr::Call(call) => self.arguments.extend(&call.args),
            Expr::MethodCall(call) => {
                self.arguments.extend(&call.args);
                self.gather(&call.receiver);
            }
            _ => {}
        }
    }
}

/// The names that both expressions use, if either may change something.
fn contested(input: &Expr, value: &Expr) -> Vec<Ident> {
    let mut effects = Effects(false);
    effects.visit_expr(input);
    effects.visit_expr(value);
    if !effects.0 {
        return Vec::new();
    }
    let in_value = names_in(value);
    let is_shared = |name: &Ident| in_value.iter().any(|other| same_name(name, other));
    names_in(input).into_iter().filter(is_shared).collect()
}

/// Finds what may change a variable or memory.
struct Effects(bool);

impl Visit<'_> for Effects {
    fn visit_expr(&mut self, expr: &Expr) {
        self.0 |= match expr {
            Expr::Assign(_) | Expr::Call(_) | Expr::Macro(_) => true,
            Expr::MethodCall(call) => !only_reads(&call.method),
            Expr::Binary(binary) => is_compound(binary.op),
            _ => false,
        };
        visit::visit_expr(self, expr);
    }
}
