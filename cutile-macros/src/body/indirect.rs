//! Checks on the code that a kernel reaches without a call of its own: what it gives to `core`, and
//! what it indexes. `control/indirect.rs` in `cutile-lang` shows how they work.

use super::{
    Rewriter,
    calls::{Operand, borrow, first_span},
    expr::{bare, is_host_index},
};
use crate::{hygiene::hidden, types};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Expr, punctuated::Punctuated, spanned::Spanned, token::Comma, visit_mut::VisitMut};

/// The functions and methods of `core` and `alloc` that call an argument.
const TAKE_FUNCTIONS: &str = "all and_then any binary_search_by binary_search_by_key chunk_by \
    chunk_by_mut dedup_by dedup_by_key fill_with filter filter_map find find_map flat_map fold \
    for_each from_fn get_or_insert_with inspect inspect_err is_err_and is_none_or is_ok_and \
    is_some_and is_sorted_by is_sorted_by_key map map_err map_or map_or_else map_while max_by \
    max_by_key min_by min_by_key next_if ok_or_else once_with or_else partition partition_point \
    position reduce repeat_with resize_with retain retain_mut rfind rfold rposition rsplit rsplitn \
    scan select_nth_unstable_by select_nth_unstable_by_key skip_while sort_by sort_by_cached_key \
    sort_by_key sort_unstable_by sort_unstable_by_key split split_inclusive split_mut splitn \
    successors take_if take_while then then_with try_fold try_for_each try_rfold unwrap_or_else";
/// Those that iterate over an argument.
const TAKE_ITERATORS: &str = "chain extend from_iter zip";

fn is_among(name: &Ident, names: &str) -> bool {
    names.split(' ').any(|known| name == known)
}

/// The number of parameters of the function that the method `name` takes last, for the methods that
/// often never call it, as `None.map(f)` does not.
fn arity_of_callback(name: &Ident, arguments: usize) -> Option<usize> {
    match (name.to_string().as_str(), arguments) {
        ("unwrap_or_else", 1) => Some(0),
        ("map" | "and_then", 1) | ("map_or", 2) => Some(1),
        ("reduce", 1) | ("fold", 2) => Some(2),
        _ => None,
    }
}

impl Rewriter<'_> {
    /// Rewrites the arguments of a call of `callee`, with their checks if `core` has one of that name.
    pub(super) fn arguments(&mut self, callee: &Ident, arguments: &mut Punctuated<Expr, Comma>) {
        let check = if is_among(callee, TAKE_FUNCTIONS) {
            Some("given")
        } else {
            is_among(callee, TAKE_ITERATORS).then_some("iterated")
        };
        let count = arguments.len();
        for (position, argument) in arguments.iter_mut().enumerate() {
            let arity = arity_of_callback(callee, count).filter(|_| position + 1 == count);
            match (check, arity) {
                (_, Some(arity)) if self.may_be_a_helper(argument) => {
                    *argument = self.closure_calling(argument, arity);
                }
                (Some(check), _) if !is_plainly_the_kernels(argument) => {
                    *argument = self.checked_argument(check, argument.clone());
                }
                _ => self.visit_expr_mut(argument),
            }
        }
    }

    /// By Rust's conventions, whether `expr` names a function, other than a method of ours.
    fn may_be_a_helper(&self, expr: &Expr) -> bool {
        let Expr::Path(syn::ExprPath { path, .. }) = bare(expr) else { return false };
        let first = &path.segments[0].ident;
        let is_ours = self.types.is_element(first) || types::is_one_of(first, &["Scalar", "Tile"]);
        let last = path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
        self.scopes.variable(expr).is_none() && !is_ours && last.starts_with(char::is_lowercase)
    }

    /// `|a, b| function(a, b)`. The call is then checked when it is made, so a helper that is never
    /// called is not taken for host code.
    fn closure_calling(&mut self, function: &Expr, arity: usize) -> Expr {
        let span = function.span();
        let names: Vec<Ident> = (0..arity).map(|at| hidden(&format!("passed{at}"), span)).collect();
        let call = self.call(syn::ExprCall {
            attrs: Vec::new(),
            func: Box::new(bare(function).clone()),
            paren_token: syn::token::Paren(span),
            args: names.iter().map(|name| Expr::Verbatim(quote!(#name))).collect(),
        });
        Expr::Verbatim(quote_spanned!(span=> |#(#names),*| #call))
    }

    /// `check(argument)`, or `{ check_in(&argument); argument }` for a place.
    fn checked_argument(&mut self, check: &str, argument: Expr) -> Expr {
        let span = first_span(&argument);
        let operand = self.operand(&argument);
        let argument = self.expr(argument);
        let private = self.private(span);
        let by_value = Ident::new(check, span);
        let in_place = format_ident!("{check}_in", span = span);
        Expr::Verbatim(match operand {
            Operand::Value | Operand::Unknown => {
                quote_spanned!(span=> #private::#by_value(#argument))
            }
            place => {
                let borrowed = borrow(span, place, &argument);
                // The block has the argument as its value, so that a `&mut` is still reborrowed.
                quote_spanned!(span=> { #private::#in_place(#borrowed); #argument })
            }
        })
    }

    /// `container[index]`
    pub(super) fn index(&mut self, mut expr: syn::ExprIndex) -> Expr {
        let span = expr.bracket_token.span.open();
        let private = self.private(span);
        let operand = self.operand(&expr.expr);
        self.visit_expr_mut(&mut expr.expr);
        if !is_host_index(&expr.index) {
            let place_checks = self.place_checks.take();
            self.visit_expr_mut(&mut expr.index);
            self.place_checks = place_checks;
        }
        let container = &expr.expr;
        let index = &expr.index;
        match operand {
            Operand::Value => {
                *expr.expr = Expr::Verbatim(quote_spanned!(span=> #private::indexed(#container)));
            }
            Operand::Place | Operand::IndexedPlace => {
                let check = self.index_check(span, container);
                match &mut self.place_checks {
                    Some(checks) => checks.extend(quote!(#check;)),
                    None => *expr.index = Expr::Verbatim(quote_spanned!(span=> (#check, #index).1)),
                }
            }
            Operand::Unknown => {}
        }
        Expr::Index(expr)
    }

    /// The check on a rewritten `container`, which it does not evaluate.
    pub(super) fn index_check(&self, span: Span, container: &Expr) -> TokenStream {
        let private = self.private(span);
        let borrowed = borrow(span, Operand::IndexedPlace, container);
        quote_spanned!(span=> #private::indexed_in(#borrowed))
    }

    /// `receiver.into()`, whose `impl` may be the user's if either type is.
    pub(super) fn conversion(&self, mut call: syn::ExprMethodCall) -> Expr {
        let span = call.method.span();
        let private = self.private(span);
        let source = hidden("source", span);
        let receiver = std::mem::replace(&mut *call.receiver, Expr::Verbatim(quote!(#source)));
        Expr::Verbatim(quote_spanned! {span=>
            (match (#receiver,) {
                (#source,) => #private::converted(::core::any::type_name_of_val(&#source), #call),
            })
        })
    }

    /// Checks the `result` of `sum`, `product` or `collect`, which call a trait of its type.
    pub(super) fn produced(&self, method: &Ident, result: &Expr) -> Expr {
        let span = method.span();
        let private = self.private(span);
        let name = method.to_string();
        let traits_method = if name == "collect" { "from_iter" } else { &name };
        Expr::Verbatim(quote_spanned!(span=> #private::produced(&[#traits_method, #name], #result)))
    }
}

/// `expr`, after the statements in `checks`.
pub(super) fn after(checks: &TokenStream, expr: Expr) -> Expr {
    if checks.is_empty() {
        return expr;
    }
    Expr::Verbatim(quote_spanned!(expr.span()=> ({ #checks }, #expr).1))
}

/// Whether an argument can be neither a function nor an iterator of the host's.
fn is_plainly_the_kernels(argument: &Expr) -> bool {
    matches!(
        bare(argument),
        Expr::Closure(_) | Expr::Lit(_) | Expr::Array(_) | Expr::Tuple(_) | Expr::Range(_)
    )
}
