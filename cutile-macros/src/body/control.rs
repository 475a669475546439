//! Branches, loops, jumps and closures.
//!
//! Each jump becomes a Rust `return` from its region's closure, so rustc gives it the type `!`, and
//! [`diverges`] can find it.

use super::{
    Rewriter, block_expr, refuse,
    scope::{Kind, Lends, Region},
};
use crate::runtime::hidden;
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, Lifetime, ReturnType, Stmt, spanned::Spanned, visit::Visit};

/// Whether a rewritten expression never gives a value.
fn diverges(expr: &Expr) -> bool {
    let block = |block: &syn::Block| {
        block.stmts.iter().any(|stmt| match stmt {
            Stmt::Expr(expr, _) => diverges(expr),
            Stmt::Local(local) => local.init.as_ref().is_some_and(|init| diverges(&init.expr)),
            _ => false,
        })
    };
    match expr {
        Expr::Return(_) => true,
        Expr::Block(inner) => inner.attrs.is_empty() && block(&inner.block),
        Expr::Unsafe(inner) => block(&inner.block),
        Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
            diverges(expr)
        }
        Expr::Match(choice) => choice.arms.iter().all(|arm| diverges(&arm.body)),
        _ => false,
    }
}

/// Ends the region's closure with `jumped`, an expression of type `Jumped`.
pub(super) fn leave_with(span: Span, jumped: &TokenStream) -> Expr {
    let expr =
        Some(Box::new(Expr::Verbatim(quote_spanned!(span=> ::core::result::Result::Err(#jumped)))));
    Expr::Return(syn::ExprReturn {
        attrs: Vec::new(),
        return_token: syn::Token![return](span),
        expr,
    })
}

fn unit(span: Span) -> Expr {
    Expr::Verbatim(quote_spanned!(span=> ()))
}

impl Rewriter<'_> {
    /// `&|variables, more| Ok(body)`
    fn region_closure(&self, region: Region, more: &TokenStream, body: &Expr) -> TokenStream {
        let variables = self.scopes.parameter(region);
        quote_spanned!(body.span()=> &|#variables #more| ::core::result::Result::Ok(#body))
    }

    /// The expression for a region that has been exited: `driver(lead variables, closures)`.
    fn drive(
        &mut self,
        span: Span,
        region: Region,
        [driver, lead, closures]: [TokenStream; 3],
        diverging: bool,
    ) -> Expr {
        let (private, variables) = (self.private(span), self.scopes.borrows(region, &quote!(mut)));
        let call = quote_spanned!(span=> #private::#driver(#lead &mut #variables, #closures));
        if diverging {
            if !self.scopes.is_crossed(region) {
                self.end_function();
            }
            leave_with(
                span,
                &quote_spanned!(span=> { let _: #private::Flow<()> = #call; #private::Jumped }),
            )
        } else if self.scopes.is_crossed(region) {
            Expr::Verbatim(quote_spanned!(span=> #call?))
        } else {
            Expr::Verbatim(quote_spanned!(span=> #private::settle(#call)))
        }
    }

    /// Records that control ends here, as at a panic.
    pub(super) fn end_function(&mut self) {
        self.scopes.jump(true, |kind| *kind == Kind::Function);
    }

    /// `if condition { arms[0] } else { arms[1] }`
    pub(super) fn branch(&mut self, span: Span, condition: Expr, arms: [Expr; 2]) -> Expr {
        if let Expr::Let(test) = condition {
            let (syn::ExprLet { pat, expr, .. }, [then, otherwise]) = (test, arms);
            return self.expr(
                syn::parse_quote_spanned!(span=> match #expr { #pat => #then, _ => #otherwise }),
            );
        }
        let condition = self.expr(condition);
        let region = self.scopes.enter(Kind::Branch);
        let arms = arms.map(|arm| self.expr(arm));
        self.scopes.exit();
        let closures = arms.iter().map(|arm| self.region_closure(region, &quote!(), arm));
        let parts = [quote_spanned!(span=> branch), quote!(#condition,), quote!(#(#closures),*)];
        self.drive(span, region, parts, arms.iter().all(diverges))
    }

    pub(super) fn if_expr(&mut self, expr: syn::ExprIf) -> Expr {
        let span = expr.if_token.span;
        let otherwise = expr.else_branch.map_or_else(|| unit(span), |(_, otherwise)| *otherwise);
        self.branch(span, *expr.cond, [block_expr(expr.then_branch), otherwise])
    }

    /// A `loop`, or a `while` whose body begins with its test.
    fn repeat(&mut self, span: Span, label: Option<syn::Label>, body: Expr) -> Expr {
        let region = self.scopes.enter(Kind::Loop(label.map(|label| label.name)));
        let body = self.expr(body);
        self.scopes.exit();
        let label = region.label(span);
        let parts = [
            quote_spanned!(span=> repeat),
            quote!(),
            self.region_closure(region, &quote!(, #label), &body),
        ];
        let endless = !self.scopes.is_left(region);
        if endless {
            self.end_function();
        }
        self.drive(span, region, parts, endless)
    }

    pub(super) fn loop_expr(&mut self, expr: syn::ExprLoop) -> Expr {
        self.repeat(expr.loop_token.span, expr.label, block_expr(expr.body))
    }

    pub(super) fn while_expr(&mut self, expr: syn::ExprWhile) -> Expr {
        let syn::ExprWhile { label, while_token, cond, body, .. } = expr;
        if let Expr::Let(test) = &*cond {
            return refuse(
                test.let_token.span,
                "a kernel cannot use `while let`: use `while` or `for`",
            );
        }
        let span = while_token.span;
        self.repeat(
            span,
            label,
            syn::parse_quote_spanned!(span=> { if #cond {} else { break } #body }),
        )
    }

    pub(super) fn for_expr(&mut self, expr: syn::ExprForLoop) -> Expr {
        let syn::ExprForLoop { label, for_token, pat, expr: items, body, .. } = expr;
        let (span, items_span, lends) =
            (for_token.span, items.span(), Lends::of_value(&items).min(Lends::Maybe));
        let first = self.scopes.region_count();
        let mut items = self.expr(*items);
        if self.scopes.assigned_since(first) {
            items = refuse(
                items_span,
                "what a kernel's `for` loops over cannot assign variables: do that in its body",
            );
        }
        let region = self.scopes.enter(Kind::Loop(label.map(|label| label.name)));
        self.scopes.bind(&pat, lends);
        let body = self.block(body);
        self.scopes.exit();
        let label = region.label(span);
        let parts = [
            quote_spanned!(span=> iterate),
            quote!(#items,),
            self.region_closure(region, &quote!(, #label, #pat), &body),
        ];
        self.drive(span, region, parts, false)
    }

    pub(super) fn labeled_block(&mut self, name: Lifetime, block: syn::Block) -> Expr {
        let span = name.span();
        let region = self.scopes.enter(Kind::Block(name));
        let body = self.block(block);
        self.scopes.exit();
        let label = region.label(span);
        let parts = [
            quote_spanned!(span=> labeled),
            quote!(),
            self.region_closure(region, &quote!(, #label), &body),
        ];
        self.drive(span, region, parts, diverges(&body) && !self.scopes.is_left(region))
    }

    /// The body of a helper or closure, which is a region only if something leaves it early.
    pub(super) fn function_body(&mut self, body: Expr) -> TokenStream {
        let span = body.span();
        let region = self.scopes.enter(Kind::Function);
        let body = self.expr(body);
        self.scopes.exit();
        if !self.scopes.is_left(region) {
            return body.into_token_stream();
        }
        let label = region.label(span);
        let parts = [
            quote_spanned!(span=> labeled),
            quote!(),
            self.region_closure(region, &quote!(, #label), &body),
        ];
        self.drive(span, region, parts, false).into_token_stream()
    }

    pub(super) fn closure(&mut self, mut closure: syn::ExprClosure) -> Expr {
        if let Some(token) = closure.asyncness {
            return refuse(token.span, "kernel code cannot be `async`");
        }
        let (span, outer) = (closure.inputs_begin.span, self.scopes.visible());
        let copies = closure.capture.map(|_| self.scopes.copies(&names_in(&closure.body)));
        closure.inputs.iter_mut().for_each(|input| self.bind_typed(input, Lends::No));
        if let ReturnType::Type(_, ty) = &mut closure.output {
            self.types.stage(ty);
        }
        let body = self.function_body(*closure.body);
        self.scopes.hide(outer);
        let (private, source, call) = (
            self.private(span),
            self.types.runtime.source("{closure}", span),
            hidden("_call", span),
        );
        *closure.body = Expr::Verbatim(
            quote_spanned!(span=> { let #call = #private::Call::enter(#source); #body }),
        );
        match copies.filter(|copies| !copies.is_empty()) {
            Some(copies) => Expr::Verbatim(quote_spanned!(span=> { #copies #closure })),
            None => Expr::Closure(closure),
        }
    }

    /// A `break` or `return` with its value, or with `None` a `continue`.
    fn jump(
        &mut self,
        span: Span,
        value: Option<Expr>,
        wanted: impl Fn(&Kind) -> bool,
        stray: &str,
    ) -> Expr {
        let value = value.map(|value| self.expr(value));
        let Some(region) = self.scopes.jump(value.is_some(), wanted) else {
            return refuse(span, stray);
        };
        let (label, variables) = (region.label(span), self.scopes.borrows(region, &quote!()));
        match value {
            Some(value) => {
                leave_with(span, &quote_spanned!(span=> #label.leave(#value, #variables)))
            }
            None => leave_with(span, &quote_spanned!(span=> #label.next(#variables))),
        }
    }

    pub(super) fn break_expr(&mut self, expr: syn::ExprBreak) -> Expr {
        let (span, label) = (expr.break_token.span, expr.label);
        let wanted = |kind: &Kind| {
            is_loop(kind, &label)
                || matches!(kind, Kind::Block(name) if label.as_ref() == Some(name))
        };
        let value = expr.expr.map_or_else(|| unit(span), |value| *value);
        self.jump(
            span,
            Some(value),
            wanted,
            "there is no such loop or labelled block around this `break`",
        )
    }

    pub(super) fn continue_expr(&mut self, expr: &syn::ExprContinue) -> Expr {
        let stray = "there is no such loop around this `continue`";
        self.jump(expr.continue_token.span, None, |kind| is_loop(kind, &expr.label), stray)
    }

    pub(super) fn return_expr(&mut self, expr: syn::ExprReturn) -> Expr {
        let span = expr.return_token.span;
        let value = expr.expr.map_or_else(|| unit(span), |value| *value);
        self.jump(
            span,
            Some(value),
            |kind| *kind == Kind::Function,
            "there is no function around this `return`",
        )
    }
}

fn is_loop(kind: &Kind, label: &Option<Lifetime>) -> bool {
    matches!(kind, Kind::Loop(name) if label.is_none() || name == label)
}

/// Every identifier in `expr`, those inside macro calls included.
fn names_in(expr: &Expr) -> Vec<Ident> {
    struct Names(Vec<Ident>);
    impl Visit<'_> for Names {
        fn visit_expr_path(&mut self, path: &syn::ExprPath) {
            self.0.extend(path.path.get_ident().cloned());
        }
        fn visit_macro(&mut self, mac: &syn::Macro) {
            super::macros::arguments(mac)
                .iter()
                .flatten()
                .for_each(|argument| self.visit_expr(argument));
        }
    }
    let mut names = Names(Vec::new());
    names.visit_expr(expr);
    names.0
}
