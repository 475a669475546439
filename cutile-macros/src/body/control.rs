//! Branches, loops and jumps.
//!
//! Each jump becomes a Rust `return` from its region's closure, so rustc gives it the type `!`, and
//! [`diverges`] can find it.

use super::{
    Rewriter, block_expr, is_conditional,
    lends::Lends,
    refuse,
    scope::{Kind, Region},
};
use crate::hygiene::{hidden, same_name};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, Lifetime, Stmt, spanned::Spanned};

/// Whether a rewritten expression never gives a value.
fn diverges(expr: &Expr) -> bool {
    let block = |block: &syn::Block| {
        block.stmts.iter().any(|stmt| match stmt {
            Stmt::Expr(expr, _) => diverges(expr),
            Stmt::Local(syn::Local { attrs, init: Some(init), .. }) => {
                !is_conditional(attrs) && diverges(&init.expr)
            }
            _ => false,
        })
    };
    match expr {
        Expr::Return(_) => true,
        Expr::Block(inner) => !is_conditional(&inner.attrs) && block(&inner.block),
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

/// The conditions that `&&` joins.
fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::Binary(syn::ExprBinary { left, op: syn::BinOp::And(_), right, .. }) => {
            let mut all = conjuncts(left);
            all.push(right);
            all
        }
        _ => vec![condition],
    }
}

fn has_let(condition: &Expr) -> bool {
    conjuncts(condition).iter().any(|part| matches!(part, Expr::Let(_)))
}

/// `{ let _: () = value; }`, so that rustc reports any other type on the user's own value.
fn as_unit(span: Span, value: Expr) -> Expr {
    let mut block: syn::Block = syn::parse_quote_spanned!(span=> { let _: () = (); });
    if let [Stmt::Local(syn::Local { init: Some(init), .. })] = &mut block.stmts[..] {
        *init.expr = value;
    }
    block_expr(block)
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
        if let Expr::Let(syn::ExprLet { pat, expr, .. }) = condition {
            let mut choice: syn::ExprMatch =
                syn::parse_quote_spanned!(span=> match () { #pat => (), _ => () });
            choice.expr = expr;
            choice.arms.iter_mut().zip(arms).for_each(|(arm, body)| *arm.body = body);
            return self.match_expr(choice);
        }
        if has_let(&condition) {
            let (label, [then, otherwise]) =
                (Lifetime { apostrophe: span, ident: hidden("chain", span) }, arms);
            let tests = conjuncts(&condition).into_iter().rfold(
                quote_spanned!(span=> break #label (#then);),
                |inner, test| quote_spanned!(span=> if #test { #inner }),
            );
            let mut block: syn::Block = syn::parse_quote_spanned!(span=> { #tests });
            block.stmts.push(Stmt::Expr(otherwise, None));
            return self.labeled_block(label, block);
        }
        let condition = self.expr(condition);
        let region = self.scopes.enter(Kind::Branch);
        let arms = arms.map(|arm| self.expr(arm));
        self.scopes.exit();
        let closures = arms.iter().map(|arm| self.region_closure(region, &quote!(), arm));
        let parts = [quote_spanned!(span=> branch), quote!(#condition,), quote!(#(#closures),*)];
        self.drive(span, region, parts, arms.iter().all(diverges))
    }

    /// `if condition { then }`, where `then` rewrites its own parts.
    pub(super) fn when(
        &mut self,
        span: Span,
        condition: &TokenStream,
        then: impl FnOnce(&mut Self) -> syn::Result<TokenStream>,
    ) -> syn::Result<TokenStream> {
        let region = self.scopes.enter(Kind::Branch);
        let then = then(self);
        self.scopes.exit();
        let closures = [Expr::Verbatim(then?), unit(span)]
            .map(|arm| self.region_closure(region, &quote!(), &arm));
        let parts = [quote_spanned!(span=> branch), quote!(#condition,), quote!(#(#closures),*)];
        Ok(self.drive(span, region, parts, false).into_token_stream())
    }

    pub(super) fn if_expr(&mut self, expr: syn::ExprIf) -> Expr {
        let span = expr.if_token.span;
        let then = block_expr(expr.then_branch);
        let arms = match expr.else_branch {
            Some((_, otherwise)) => [then, *otherwise],
            None => [as_unit(span, then), unit(span)],
        };
        self.branch(span, *expr.cond, arms)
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
        let span = while_token.span;
        let body = if has_let(&cond) {
            syn::parse_quote_spanned!(span=> { if #cond #body else { break } })
        } else {
            syn::parse_quote_spanned!(span=> { if #cond {} else { break } #body })
        };
        self.repeat(span, label, body)
    }

    pub(super) fn for_expr(&mut self, expr: syn::ExprForLoop) -> Expr {
        let syn::ExprForLoop { label, for_token, pat, expr: items, body, .. } = expr;
        let (span, lends) = (for_token.span, Lends::of_item(&items, &self.scopes));
        let items = self.expr(*items);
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
        self.labeled(span, region, &body, diverges(&body) && !self.scopes.is_left(region))
    }

    fn labeled(&mut self, span: Span, region: Region, body: &Expr, diverging: bool) -> Expr {
        let label = region.label(span);
        let closure = self.region_closure(region, &quote!(, #label), body);
        self.drive(span, region, [quote_spanned!(span=> labeled), quote!(), closure], diverging)
    }

    /// The statements of a helper or closure, which are a region only if something leaves it early.
    /// `parameters` is the number of its first parameter among the variables.
    pub(super) fn function_body(&mut self, body: Expr, parameters: usize) -> TokenStream {
        let span = body.span();
        let region = self.scopes.enter(Kind::Function);
        let mut body = self.expr(body);
        self.scopes.exit();
        if self.scopes.is_left(region) {
            body = self.labeled(span, region, &body, false);
        }
        let private = self.private(span);
        let note = self
            .scopes
            .assigns_outside(region, parameters)
            .then(|| quote!(#private::assigns_outside();));
        quote!(#note #body)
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
                || matches!(kind, Kind::Block(name) if label.as_ref().is_some_and(|label| same_label(label, name)))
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
    let Kind::Loop(name) = kind else { return false };
    label.as_ref().is_none_or(|label| name.as_ref().is_some_and(|name| same_label(label, name)))
}

fn same_label(a: &Lifetime, b: &Lifetime) -> bool {
    same_name(&a.ident, &b.ident)
}
