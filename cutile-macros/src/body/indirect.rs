//! Checks on the code that a kernel reaches without a call of its own: what it gives to `core`, and
//! what it indexes. `control/indirect.rs` in `cutile-lang` shows how they work.

use super::{
    Rewriter,
    calls::first_span,
    expr::{bare, is_host_index},
    operand::Operand,
};
use crate::{hygiene::hidden, types};
use proc_macro2::{Ident, Literal, TokenStream};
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
/// The methods of the binary operators.
const OPERATORS: &str = "add add_assign bitand bitand_assign bitor bitor_assign bitxor bitxor_assign \
    div div_assign index index_mut mul mul_assign rem rem_assign shl shl_assign shr shr_assign sub \
    sub_assign";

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
    /// Rewrites the arguments of `call`, which is call number `site`.
    pub(super) fn method_arguments(&mut self, site: &Literal, call: &mut syn::ExprMethodCall) {
        let is_operator = call.args.len() == 1 && is_among(&call.method, OPERATORS);
        if !is_operator || is_plainly_the_kernels(&call.args[0]) {
            return self.arguments(&call.method, &mut call.args);
        }
        let name = call.method.to_string();
        call.args[0] =
            self.checked_argument("right_operand", &quote!(#site, #name,), call.args[0].clone());
    }

    /// Rewrites the arguments of a call of `callee`, with their checks if `core` has one of that name.
    pub(super) fn arguments(&mut self, callee: &Ident, arguments: &mut Punctuated<Expr, Comma>) {
        let check = if is_among(callee, TAKE_FUNCTIONS) {
            Some("given")
        } else {
            is_among(callee, TAKE_ITERATORS).then_some("iterated")
        };
        let count = arguments.len();
        for (position, argument) in arguments.iter_mut().enumerate() {
            let arity = match check {
                Some(_) if names_default(argument) => Some(0),
                _ => arity_of_callback(callee, count).filter(|_| position + 1 == count),
            };
            match (check, arity) {
                (_, Some(arity)) if self.may_be_a_helper(argument) => {
                    *argument = self.closure_calling(argument, arity);
                }
                (Some(check), _) if !is_plainly_the_kernels(argument) => {
                    *argument = self.checked_argument(check, &quote!(), argument.clone());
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

    /// `check(argument)`, or `{ check_in(&argument); argument }` for a place. The check takes the
    /// `leading` arguments first.
    fn checked_argument(&mut self, check: &str, leading: &TokenStream, argument: Expr) -> Expr {
        let span = first_span(&argument);
        let operand = self.operand(&argument);
        let argument = self.expr(argument);
        let private = self.private(span);
        let by_value = Ident::new(check, span);
        let in_place = format_ident!("{check}_in", span = span);
        Expr::Verbatim(match operand {
            Operand::Value | Operand::Part => {
                quote_spanned!(span=> #private::#by_value(#leading #argument))
            }
            place => {
                let borrowed = self.borrow(span, place, &argument);
                // The block has the argument as its value, so that a `&mut` is still reborrowed.
                quote_spanned!(span=> { #private::#in_place(#leading #borrowed); #argument })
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
            let may_be_the_users = !matches!(bare(&expr.index), Expr::Cast(_) | Expr::Range(_));
            let place_checks = self.place_checks.take();
            self.visit_expr_mut(&mut expr.index);
            self.place_checks = place_checks;
            if may_be_the_users {
                let index = &expr.index;
                *expr.index = Expr::Verbatim(quote_spanned!(span=> #private::subscript(#index)));
            }
        }
        let is_in_brackets = self.place_checks.is_none() && operand != Operand::Part;
        let check = if is_in_brackets { "indexing" } else { "indexed_in" };
        let Some(check) = self.index_check(check, operand, &mut expr) else {
            return Expr::Index(expr);
        };
        match &mut self.place_checks {
            Some(checks) => checks.extend(check),
            None => {
                let index = &expr.index;
                *expr.index = Expr::Verbatim(quote_spanned!(span=> ({ #check }, #index).1));
            }
        }
        Expr::Index(expr)
    }

    /// Checks the container of the rewritten `expr` with the function `check`. Gives the statement for
    /// that, unless the container could take it in.
    pub(super) fn index_check(
        &self,
        check: &str,
        container: Operand,
        expr: &mut syn::ExprIndex,
    ) -> Option<TokenStream> {
        let span = expr.bracket_token.span.open();
        let private = self.private(span);
        let check = Ident::new(check, span);
        let operand = match container {
            Operand::Value => {
                let value = &expr.expr;
                *expr.expr = Expr::Verbatim(quote_spanned!(span=> #private::indexed(#value)));
                return None;
            }
            // It may be borrowed already.
            Operand::Place => Operand::IndexedPlace,
            other => other,
        };
        let check = self.check_place(
            span,
            operand,
            &mut expr.expr,
            |borrow| quote_spanned!(span=> #private::#check(#borrow)),
        );
        (operand != Operand::Part).then(|| quote!(#check;))
    }

    /// `receiver.into()` or `receiver.try_into()`, whose `impl` may be the user's if either type is.
    pub(super) fn conversion(&self, mut call: syn::ExprMethodCall) -> Expr {
        let span = call.method.span();
        let private = self.private(span);
        let method = call.method.to_string();
        let source = hidden("source", span);
        let receiver = std::mem::replace(&mut *call.receiver, Expr::Verbatim(quote!(#source)));
        Expr::Verbatim(quote_spanned! {span=>
            (match (#receiver,) {
                (#source,) => #private::converted(#method, #private::converting(&#source), #call),
            })
        })
    }

    /// Checks the `result` of `sum`, `collect` or the like, which call a trait of its type.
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

/// Whether `argument` is a path such as `Sums::default`.
fn names_default(argument: &Expr) -> bool {
    let Expr::Path(syn::ExprPath { path, .. }) = bare(argument) else { return false };
    path.segments.last().is_some_and(|last| last.ident == "default")
}

/// Whether an argument can be neither a function nor an iterator of the host's.
fn is_plainly_the_kernels(argument: &Expr) -> bool {
    matches!(
        bare(argument),
        Expr::Closure(_) | Expr::Lit(_) | Expr::Array(_) | Expr::Tuple(_) | Expr::Range(_)
    )
}
