//! Expressions other than control flow: names, operators, casts, indices and ranges.

use super::{Rewriter, calls::first_span, lends::only_reads, refuse};
use crate::{hygiene::hidden, types};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{
    BinOp, Expr, RangeLimits,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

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

impl Rewriter<'_> {
    pub(super) fn rewrite_expr(&mut self, expr: Expr) -> Expr {
        if let Some(literal) = self.literal(&expr, None) {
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
            Expr::Path(expr) => self.path(expr, false),
            Expr::Binary(expr) => self.binary(expr),
            Expr::Cast(expr) => self.cast(expr),
            Expr::Range(expr) => self.range(expr),
            Expr::MethodCall(expr) => self.method_call(expr),
            Expr::Const(expr) => self.lift(expr.span(), &quote!(#expr)),
            Expr::Assign(expr) => self.assignment(expr),
            Expr::Call(call) => self.call(call),
            Expr::Struct(mut literal) => {
                let original = Expr::Struct(literal.clone());
                visit_mut::visit_expr_struct_mut(self, &mut literal);
                self.admitted(&original, Expr::Struct(literal))
            }
            Expr::Unsafe(mut block) => {
                let outer = std::mem::replace(&mut self.in_unsafe, true);
                self.visit_block_mut(&mut block.block);
                self.in_unsafe = outer;
                Expr::Unsafe(block)
            }
            Expr::Index(mut index) if is_host_index(&index.index) => {
                self.visit_expr_mut(&mut index.expr);
                Expr::Index(index)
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
                if let Expr::Reference(syn::ExprReference { mutability: Some(_), expr, .. }) =
                    &other
                {
                    self.scopes.changes(expr, true);
                }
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

    pub(super) fn path(&mut self, expr: syn::ExprPath, called: bool) -> Expr {
        let (span, segments) = (expr.span(), &expr.path.segments);
        if let Some(ident) = expr.path.get_ident().filter(|_| expr.qself.is_none())
            && let Some(id) = self.scopes.resolve(ident)
        {
            return Expr::Verbatim(self.scopes.mention(id, ident));
        }
        if let Some(error) = types::refuse_cell(&expr.path) {
            return refuse(error.span(), &error.to_string());
        }
        // `f32::max` is a method of the kernel's `f32`, where `f32::MAX` is a constant of the host's.
        if let [ty, item] = &segments.iter().collect::<Vec<_>>()[..]
            && self.types.is_element(&ty.ident)
            && item.ident.to_string().starts_with(char::is_lowercase)
        {
            let root = self.types.runtime.root(span);
            return Expr::Verbatim(quote_spanned!(span=> #root::Scalar::<#ty>::#item));
        }
        // These of std's functions would take or give host values.
        if let [.., module, item] = &segments.iter().collect::<Vec<_>>()[..]
            && item.arguments.is_none()
            && (segments.len() == 2 || types::is_one_of(&segments[0].ident, &["std", "core"]))
        {
            let (root, private) = (self.types.runtime.root(span), self.private(span));
            // Should the path name a function of the user's, `same` makes that an error.
            let replace = |generics: TokenStream, ours: TokenStream| {
                Expr::Verbatim(quote_spanned! {span=>
                    ({ #private::same(::core::#module::#item::<#generics>, #expr); #ours::#item })
                })
            };
            if module.ident == "cmp" && types::is_one_of(&item.ident, &["min", "max"]) {
                return replace(quote!(()), quote_spanned!(span=> #root::Scalar));
            } else if module.ident == "array" && item.ident == "from_fn" {
                return replace(quote!((), 0, fn(usize)), private.clone());
            }
        }
        if called {
            Expr::Path(expr)
        } else if self.in_unsafe {
            self.lift(span, &self.unless_static_mut(&expr))
        } else {
            self.lift(span, &quote!(#expr))
        }
    }

    /// The value of `path`, which rustc refuses if it is a `static mut`: the lint in `cargo check`,
    /// and the `const` in a build, also that of a dependency, whose lints are off.
    fn unless_static_mut(&self, path: &syn::ExprPath) -> TokenStream {
        let span = path.span();
        let (private, constant) = (self.private(span), hidden("constant", span));
        let reason = "a kernel would keep its first value: pass it as an argument instead";
        quote_spanned! {span=> {
            let #constant = const { #path };
            #[deny(static_mut_refs, reason = #reason)]
            let () = #private::same(&#constant, &#path);
            #constant
        }}
    }

    fn method_call(&mut self, mut call: syn::ExprMethodCall) -> Expr {
        if !only_reads(&call.method) {
            self.scopes.changes(&call.receiver, false);
        }
        let start = first_span(&call.receiver);
        let operand = self.operand(&call.receiver);
        visit_mut::visit_expr_method_call_mut(self, &mut call);
        // An iterator's `sum::<f32>()` names its result. A tile's takes an axis, which is no element.
        if types::is_one_of(&call.method, &["sum", "product"])
            && let Some(syn::GenericArgument::Type(ty)) =
                call.turbofish.as_mut().and_then(|generics| generics.args.first_mut())
        {
            self.types.stage_element(ty);
        }
        let (span, receiver) = (call.method.span(), &call.receiver);
        match call.method.to_string().as_str() {
            // An array's own methods give host values.
            "len" | "is_empty" if call.args.is_empty() => {
                let call = self.checked_method_call(start, operand, call);
                self.lift(span, &quote!(#call))
            }
            "enumerate" if call.args.is_empty() => {
                let private = self.private(span);
                Expr::Verbatim(quote_spanned!(span=> #private::enumerate(#receiver)))
            }
            _ => self.checked_method_call(start, operand, call),
        }
    }

    /// Each operator is located at its own token, and not at its left operand.
    fn binary(&mut self, expr: syn::ExprBinary) -> Expr {
        let syn::ExprBinary { left, op, right, .. } = expr;
        let span = op.span();
        let constant = |value: bool| {
            let literal = syn::LitBool::new(value, span);
            Expr::Lit(syn::parse_quote!(#literal))
        };
        let (name, assigns) = match op {
            BinOp::And(_) => {
                return self.branch(span, *left, [self.boolean(span, *right), constant(false)]);
            }
            BinOp::Or(_) => {
                return self.branch(span, *left, [constant(true), self.boolean(span, *right)]);
            }
            BinOp::Eq(_) => ("eq", false),
            BinOp::Ne(_) => ("ne", false),
            BinOp::Lt(_) => ("lt", false),
            BinOp::Le(_) => ("le", false),
            BinOp::Gt(_) => ("gt", false),
            BinOp::Ge(_) => ("ge", false),
            BinOp::Add(_) | BinOp::AddAssign(_) => ("Add", matches!(op, BinOp::AddAssign(_))),
            BinOp::Sub(_) | BinOp::SubAssign(_) => ("Sub", matches!(op, BinOp::SubAssign(_))),
            BinOp::Mul(_) | BinOp::MulAssign(_) => ("Mul", matches!(op, BinOp::MulAssign(_))),
            BinOp::Div(_) | BinOp::DivAssign(_) => ("Div", matches!(op, BinOp::DivAssign(_))),
            BinOp::Rem(_) | BinOp::RemAssign(_) => ("Rem", matches!(op, BinOp::RemAssign(_))),
            BinOp::Shl(_) | BinOp::ShlAssign(_) => ("Shl", matches!(op, BinOp::ShlAssign(_))),
            BinOp::Shr(_) | BinOp::ShrAssign(_) => ("Shr", matches!(op, BinOp::ShrAssign(_))),
            BinOp::BitAnd(_) | BinOp::BitAndAssign(_) => {
                ("BitAnd", matches!(op, BinOp::BitAndAssign(_)))
            }
            BinOp::BitOr(_) | BinOp::BitOrAssign(_) => {
                ("BitOr", matches!(op, BinOp::BitOrAssign(_)))
            }
            BinOp::BitXor(_) | BinOp::BitXorAssign(_) => {
                ("BitXor", matches!(op, BinOp::BitXorAssign(_)))
            }
            _ => return self.expr(*left),
        };
        let ident = |text: &str| Ident::new(text, span);
        if assigns {
            let (operator, method) = (
                ident(&format!("{name}Assign")),
                ident(&format!("{}_assign", name.to_lowercase())),
            );
            let call = |place: &Expr, value: &Ident| quote_spanned!(span=> ::core::ops::#operator::#method(&mut #place, #value));
            return self.compound_assignment(span, *left, *right, call);
        }
        let (left, right, method) =
            (self.expr(*left), self.expr(*right), ident(&name.to_lowercase()));
        Expr::Verbatim(if method == name {
            let private = self.private(span);
            quote_spanned!(span=> #private::#method(#left, #right))
        } else {
            quote_spanned!(span=> (match (#left, #right) { (left_operand, right_operand) => left_operand #op right_operand }))
        })
    }

    /// The right side of `&&` or `||`, so that a mask there gets the error that one on the left does.
    fn boolean(&self, span: Span, operand: Expr) -> Expr {
        if !matches!(bare(&operand), Expr::Binary(_) | Expr::Path(_) | Expr::Unary(_)) {
            return operand;
        }
        let private = self.private(span);
        let mut call: syn::ExprCall = syn::parse_quote_spanned!(span=> #private::boolean());
        call.args.push(operand);
        Expr::Call(call)
    }

    fn cast(&mut self, expr: syn::ExprCast) -> Expr {
        let syn::ExprCast { expr: value, as_token, ty, .. } = expr;
        let (span, private) = (as_token.span, self.private(as_token.span));
        let value = self.cast_literal(&value, &ty).unwrap_or_else(|| self.expr(*value));
        Expr::Verbatim(quote_spanned!(span=> #private::cast::<#ty, _>(#value)))
    }

    fn range(&mut self, expr: syn::ExprRange) -> Expr {
        let (span, inclusive) = (expr.limits.span(), matches!(expr.limits, RangeLimits::Closed(_)));
        let private = self.private(span);
        match (expr.start.map(|start| self.expr(*start)), expr.end.map(|end| self.expr(*end))) {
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
