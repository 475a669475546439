//! The dispatch on an expression's kind, and the small kinds: names, method calls, casts, indices and ranges.
//!
//! ```text
//! LIMIT          Lift(Some(LIMIT)).lift()     a host constant becomes the kernel's
//! f32::max       Scalar::<f32>::max
//! x as f32       cast::<f32, _>(x)
//! a..b           range(a, b, false)
//! ```

use super::{
    Rewriter, borrows::only_reads, calls::first_span, indirect::after, literal::ends_in_literals,
    refuse, scope::Write,
};
use crate::{hidden_methods, hygiene::hidden, types};
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{
    Expr, RangeLimits,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

/// The expression inside parentheses, or inside the invisible group around a `macro_rules!` `$expr`.
pub(super) fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
            bare(expr)
        }
        _ => expr,
    }
}

/// Whether rustc can take an index as it is: a literal, or a range of them.
pub(super) fn is_host_index(index: &Expr) -> bool {
    match bare(index) {
        Expr::Lit(_) => true,
        Expr::Range(range) => {
            range.start.iter().chain(&range.end).all(|bound| is_host_index(bound))
        }
        _ => false,
    }
}

/// Whether `call` has the arguments of an iterator's method of its name. A tile's `sum::<1>()` has not.
fn is_of_an_iterator(call: &syn::ExprMethodCall) -> bool {
    let first = call.turbofish.as_ref().and_then(|generics| generics.args.first());
    let names_an_axis = matches!(first, Some(syn::GenericArgument::Const(_)));
    !names_an_axis && call.args.len() == usize::from(call.method == "partition")
}

impl Rewriter<'_> {
    pub(super) fn rewrite_expr(&mut self, expr: Expr) -> Expr {
        if let Some(literal) = self.literal(&expr, None).or_else(|| self.table(&expr)) {
            return literal;
        }
        match expr {
            Expr::If(expr) => self.if_expr(expr),
            Expr::Match(expr) => self.match_expr(expr),
            Expr::Loop(expr) => self.loop_expr(expr),
            Expr::While(expr) => self.while_expr(expr),
            Expr::ForLoop(expr) => self.for_expr(expr),
            Expr::Block(syn::ExprBlock { label: Some(label), block, .. }) => {
                self.labeled_block(label.name, block)
            }
            Expr::Break(expr) => self.break_expr(expr),
            Expr::Continue(expr) => self.continue_expr(&expr),
            Expr::Return(expr) => self.return_expr(expr),
            Expr::Closure(expr) => self.closure(expr),
            Expr::Macro(expr) => self.macro_call(expr),
            Expr::Path(expr) => self.path_value(expr),
            Expr::Binary(expr) => self.binary(expr),
            Expr::Cast(expr) => self.cast(expr),
            Expr::Range(expr) => self.range(expr),
            Expr::MethodCall(expr) => self.method_call(expr),
            Expr::Const(expr) if ends_in_literals(&expr.block) => self.untyped_constant(&expr),
            Expr::Const(expr) => {
                let lifted = self.lift(expr.span(), &quote!(#expr));
                self.admitted_constant(&Expr::Const(expr), &lifted)
            }
            Expr::Assign(expr) => self.assignment(expr),
            Expr::Call(call) => self.call(call),
            Expr::Struct(mut literal) => {
                let original = Expr::Struct(literal.clone());
                literal.fields.iter_mut().for_each(|field| self.keep_temporaries(&mut field.expr));
                visit_mut::visit_expr_struct_mut(self, &mut literal);
                self.admitted_struct(&original, &Expr::Struct(literal))
            }
            Expr::Unsafe(mut block) => {
                let outer = std::mem::replace(&mut self.in_unsafe, true);
                self.visit_block_mut(&mut block.block);
                self.in_unsafe = outer;
                Expr::Unsafe(block)
            }
            Expr::Index(expr) => self.index(expr),
            Expr::Unary(expr) if !matches!(expr.op, syn::UnOp::Deref(_)) => self.unary(expr),
            Expr::Reference(mut reference) if reference.mutability.is_some() => {
                self.scopes.record_write(&reference.expr, Write::Certain);
                let checks = self.borrowed_place(&mut reference.expr);
                after(&checks, Expr::Reference(reference))
            }
            Expr::Repeat(mut repeat) => {
                self.visit_expr_mut(&mut repeat.expr);
                Expr::Repeat(repeat)
            }
            Expr::Let(expr) => {
                refuse(expr.let_token.span, "`let` can be a condition only of an `if` or a `while`")
            }
            Expr::Try(expr) => refuse(
                expr.question_token.span,
                "a kernel cannot use `?`: use `assert!`, or `if` and `return`",
            ),
            Expr::Async(expr) => refuse(expr.async_token.span, "kernel code cannot be `async`"),
            Expr::Await(expr) => refuse(expr.await_token.span, "kernel code cannot be `async`"),
            Expr::RawAddr(expr) => refuse(
                expr.raw.span,
                "a kernel's variables have no address: use a tensor's `as_ptr()`",
            ),
            mut other => {
                visit_mut::visit_expr_mut(self, &mut other);
                other
            }
        }
    }

    /// A host value as a kernel's, if it is a number or holds only numbers.
    pub(super) fn lift(&self, span: Span, value: &TokenStream) -> Expr {
        let private = self.private(span);
        Expr::Verbatim(
            quote_spanned!(span=> #private::Lift(::core::option::Option::Some(#value)).lift()),
        )
    }

    /// A path that is used for its value. A constant is lifted.
    fn path_value(&mut self, path: syn::ExprPath) -> Expr {
        if let Some(replacement) = self.replace_path(&path) {
            return replacement;
        }
        let value = if self.in_unsafe { self.unless_static_mut(&path) } else { quote!(#path) };
        let lifted = self.lift(path.span(), &value);
        if path.path.is_ident("None") {
            lifted
        } else {
            self.admitted_constant(&Expr::Path(path), &lifted)
        }
    }

    /// A path that is called or assigned, and so must not be lifted.
    pub(super) fn path_in_place(&mut self, path: syn::ExprPath) -> Expr {
        self.replace_path(&path).unwrap_or(Expr::Path(path))
    }

    /// What stands for `path` in a kernel, if it cannot stay as it is.
    fn replace_path(&mut self, path: &syn::ExprPath) -> Option<Expr> {
        if let Some(name) = path.path.get_ident().filter(|_| path.qself.is_none())
            && let Some(id) = self.scopes.resolve(name)
        {
            return Some(Expr::Verbatim(self.scopes.use_variable(id, name)));
        }
        if let Some(error) = types::refuse_cell(&path.path) {
            return Some(refuse(error.span(), &error.to_string()));
        }
        self.number_method(path).or_else(|| self.std_function(path)).map(Expr::Verbatim)
    }

    /// `f32::max` is a method of the kernel's `f32`, where `f32::MAX` is a constant of the host's.
    fn number_method(&self, path: &syn::ExprPath) -> Option<TokenStream> {
        let [ty, item] = path.path.segments.iter().collect::<Vec<_>>()[..] else { return None };
        let is_method = item.ident.to_string().starts_with(char::is_lowercase);
        if !self.types.is_element(&ty.ident) || !is_method {
            return None;
        }
        let span = path.span();
        let root = self.types.runtime.root(span);
        let method = quote_spanned!(span=> #root::Scalar::<#ty>::#item);
        Some(match hidden_methods::path_probe(self.types, &ty.ident, &item.ident) {
            Some(probe) => quote_spanned!(span=> ({ #probe #method })),
            None => method,
        })
    }

    /// Ours in place of `cmp::min`, `cmp::max` or `array::from_fn`, which take or give host values.
    fn std_function(&self, path: &syn::ExprPath) -> Option<TokenStream> {
        let segments: Vec<_> = path.path.segments.iter().collect();
        let [.., module, item] = segments[..] else { return None };
        let may_be_stds =
            segments.len() == 2 || types::is_one_of(&segments[0].ident, &["std", "core"]);
        if !may_be_stds || !item.arguments.is_none() {
            return None;
        }
        let span = path.span();
        let root = self.types.runtime.root(span);
        let private = self.private(span);
        let (generics, ours) = match (&*module.ident.to_string(), &*item.ident.to_string()) {
            ("cmp", "min" | "max") => (quote!(()), quote_spanned!(span=> #root::Scalar)),
            ("array", "from_fn") => (quote!((), 0, fn(usize)), private.clone()),
            _ => return None,
        };
        // Should the path name a function of the user's, `same` makes that an error.
        Some(quote_spanned! {span=>
            ({ #private::same(::core::#module::#item::<#generics>, #path); #ours::#item })
        })
    }

    /// The value of `path`, which rustc refuses if it is a `static mut`: the lint in `cargo check`,
    /// and the `const` in a build, also that of a dependency, whose lints are off.
    fn unless_static_mut(&self, path: &syn::ExprPath) -> TokenStream {
        let span = path.span();
        let private = self.private(span);
        let constant = hidden("constant", span);
        let reason = "a kernel would keep its first value: pass it as an argument instead";
        quote_spanned! {span=> {
            let #constant = const { #path };
            #[deny(static_mut_refs, reason = #reason)]
            let () = #private::same(&#constant, &#path);
            #constant
        }}
    }

    fn method_call(&mut self, mut call: syn::ExprMethodCall) -> Expr {
        let start = first_span(&call.receiver);
        let operand = self.operand(&call.receiver);
        let mut checks = TokenStream::new();
        if only_reads(&call.method) {
            self.visit_expr_mut(&mut call.receiver);
        } else {
            self.scopes.record_write(&call.receiver, Write::Possible);
            checks = self.borrowed_place(&mut call.receiver);
        }
        let site = self.next_site();
        self.method_arguments(&site, &mut call);
        // An iterator's `sum::<f32>()` names its result. A tile's takes an axis, which is no element.
        if types::is_one_of(&call.method, &["sum", "product"])
            && let Some(syn::GenericArgument::Type(ty)) =
                call.turbofish.as_mut().and_then(|generics| generics.args.first_mut())
        {
            self.types.stage_element(ty);
        }
        let span = call.method.span();
        let receiver = &call.receiver;
        let checked = match call.method.to_string().as_str() {
            // An array's own methods give host values.
            "len" | "is_empty" if call.args.is_empty() => {
                let call = self.checked_method_call(start, operand, &site, call);
                self.lift(span, &quote!(#call))
            }
            "enumerate" if call.args.is_empty() => {
                let private = self.private(span);
                Expr::Verbatim(
                    quote_spanned!(span=> #private::enumerate(#private::iterated(#receiver))),
                )
            }
            "into" | "try_into" if call.args.is_empty() => self.conversion(call),
            "collect" | "partition" | "product" | "sum" | "unzip" if is_of_an_iterator(&call) => {
                let method = call.method.clone();
                let result = self.checked_method_call(start, operand, &site, call);
                self.produced(&method, &result)
            }
            _ => {
                let method = call.method.clone();
                let call = self.checked_method_call(start, operand, &site, call);
                self.with_result_check(&method, call)
            }
        };
        after(&checks, checked)
    }

    fn cast(&mut self, expr: syn::ExprCast) -> Expr {
        let syn::ExprCast { expr: value, as_token, ty, .. } = expr;
        let span = as_token.span;
        let private = self.private(as_token.span);
        let value = self.cast_literal(&value, &ty).unwrap_or_else(|| self.expr(*value));
        Expr::Verbatim(quote_spanned!(span=> #private::cast::<#ty, _>(#value)))
    }

    fn range(&mut self, expr: syn::ExprRange) -> Expr {
        let span = expr.limits.span();
        let inclusive = matches!(expr.limits, RangeLimits::Closed(_));
        let private = self.private(span);
        let start = expr.start.map(|start| self.expr(*start));
        let end = expr.end.map(|end| self.expr(*end));
        match (start, end) {
            (Some(start), Some(end)) => {
                Expr::Verbatim(quote_spanned!(span=> #private::range(#start, #end, #inclusive)))
            }
            (Some(start), None) => {
                Expr::Verbatim(quote_spanned!(span=> #private::range_from(#start)))
            }
            (None, _) => refuse(span, "a range in a kernel needs a start"),
        }
    }
}
