//! Branches, loops and jumps.
//!
//! Each becomes a call of a *driver* in `cutile-lang`, which is given the region's variables and its
//! code as closures. `scope.rs` explains the variables.
//!
//! ```text
//! loop {                      repeat(VARIABLES, &|PATTERN, label| Ok({
//!     if done { break }   =>      branch(done, .., &|..| return Err(label.leave((), VARIABLES)), ..)?;
//!     step();                     step();
//! }                           }))
//! ```
//!
//! Each jump becomes a Rust `return` from its region's closure, so rustc gives it the type `!`, and
//! [`diverges`] can find it.

use super::{
    Rewriter, block_expr,
    borrows::Borrows,
    is_conditional, refuse,
    scope::{Access, Jump, Region, RegionKind, VariableId},
};
use crate::hygiene::{hidden_label, same_name};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, Lifetime, Stmt, spanned::Spanned};

/// Whether a rewritten expression never gives a value.
pub(super) fn diverges(expr: &Expr) -> bool {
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

/// The call that runs a region: `function(subject, &mut VARIABLES, closures..)`.
struct Driver {
    function: &'static str,
    /// The condition of a branch, or the items of a `for`.
    subject: Option<TokenStream>,
    closures: Vec<TokenStream>,
}

impl Rewriter<'_> {
    /// `&|variables, more| Ok(body)`
    fn region_closure(&self, region: Region, more: &TokenStream, body: &Expr) -> TokenStream {
        let variables = self.scopes.list_pattern(region);
        quote_spanned!(body.span()=> &|#variables #more| ::core::result::Result::Ok(#body))
    }

    /// The expression for a region that has been exited. It is `diverging` if control never comes
    /// out of its end.
    fn drive(&mut self, span: Span, region: Region, driver: Driver, diverging: bool) -> Expr {
        let private = self.private(span);
        let function = Ident::new(driver.function, span);
        let subject = driver.subject.map(|subject| quote!(#subject,));
        let variables = self.scopes.borrow_list(region, Access::Write);
        let closures = driver.closures;
        let closures = quote!(#(#closures),*);
        let call = quote_spanned!(span=> #private::#function(#subject &mut #variables, #closures));

        let is_crossed = self.scopes.is_crossed(region);
        if diverging {
            if !is_crossed {
                self.end_function();
            }
            // As a `return`, it has the type `!`, as the user's expression did.
            leave_with(
                span,
                &quote_spanned!(span=> { let _: #private::Flow<()> = #call; #private::Jumped }),
            )
        } else if is_crossed {
            // If every path jumped further out, the closure around this one ends here too.
            Expr::Verbatim(quote_spanned!(span=> #call?))
        } else {
            Expr::Verbatim(quote_spanned!(span=> #private::settle(#call)))
        }
    }

    /// Records that control ends here, as at a panic.
    pub(super) fn end_function(&mut self) {
        self.scopes.record_jump(Jump::Leave, |kind| *kind == RegionKind::Function);
    }

    /// `if condition { arms[0] } else { arms[1] }`
    pub(super) fn branch(&mut self, span: Span, condition: Expr, arms: [Expr; 2]) -> Expr {
        if let Expr::Let(condition) = condition {
            return self.if_let(span, condition, arms);
        }
        if has_let(&condition) {
            return self.let_chain(span, &condition, arms);
        }
        let condition = self.expr(condition);
        let region = self.scopes.enter(RegionKind::Branch);
        let arms = arms.map(|arm| self.expr(arm));
        self.scopes.exit();
        let driver = self.branch_driver(region, quote!(#condition), &arms);
        self.drive(span, region, driver, arms.iter().all(diverges))
    }

    fn branch_driver(&self, region: Region, condition: TokenStream, arms: &[Expr; 2]) -> Driver {
        let closures = arms.iter().map(|arm| self.region_closure(region, &quote!(), arm)).collect();
        Driver { function: "branch", subject: Some(condition), closures }
    }

    /// Rewrites `if let P = v { a } else { b }` as `match v { P => a, _ => b }`.
    fn if_let(&mut self, span: Span, condition: syn::ExprLet, arms: [Expr; 2]) -> Expr {
        let pattern = condition.pat;
        let mut choice: syn::ExprMatch =
            syn::parse_quote_spanned!(span=> match () { #pattern => (), _ => () });
        choice.expr = condition.expr;
        choice.arms.iter_mut().zip(arms).for_each(|(arm, body)| *arm.body = body);
        self.match_expr(choice)
    }

    /// Rewrites `if let P = v && c { a } else { b }` as
    /// `'chain: { if let P = v { if c { break 'chain a } } b }`, which has `b` only once.
    fn let_chain(&mut self, span: Span, condition: &Expr, [then, otherwise]: [Expr; 2]) -> Expr {
        let label = hidden_label("chain", span);
        let tests = conjuncts(condition).into_iter().rfold(
            quote_spanned!(span=> break #label (#then);),
            |inner, test| quote_spanned!(span=> if #test { #inner }),
        );
        let mut block: syn::Block = syn::parse_quote_spanned!(span=> { #tests });
        block.stmts.push(Stmt::Expr(otherwise, None));
        self.labeled_block(label, block)
    }

    /// `if condition { then }`, where `then` rewrites its own parts.
    pub(super) fn when(
        &mut self,
        span: Span,
        condition: &TokenStream,
        then: impl FnOnce(&mut Self) -> syn::Result<TokenStream>,
    ) -> syn::Result<TokenStream> {
        let region = self.scopes.enter(RegionKind::Branch);
        let then = then(self);
        self.scopes.exit();
        let arms = [Expr::Verbatim(then?), unit(span)];
        let driver = self.branch_driver(region, condition.clone(), &arms);
        Ok(self.drive(span, region, driver, false).into_token_stream())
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
        let region = self.scopes.enter(RegionKind::Loop(label.map(|label| label.name)));
        let body = self.expr(body);
        self.scopes.exit();
        let label = region.label(span);
        let closure = self.region_closure(region, &quote!(, #label), &body);
        let driver = Driver { function: "repeat", subject: None, closures: vec![closure] };
        let endless = !self.scopes.is_left(region);
        if endless {
            self.end_function();
        }
        self.drive(span, region, driver, endless)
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
        let span = for_token.span;
        let borrows = Borrows::of_item(&items, &self.scopes);
        let items = self.expr(*items);
        let region = self.scopes.enter(RegionKind::Loop(label.map(|label| label.name)));
        let declarations = self.bind_and_declare(&pat, |this| this.scopes.bind(&pat, borrows));
        let body = self.block(body);
        let body = self.with_declarations(&declarations, body);
        self.scopes.exit();
        let label = region.label(span);
        let closure = self.region_closure(region, &quote!(, #label, #pat), &body);
        let driver =
            Driver { function: "iterate", subject: Some(quote!(#items)), closures: vec![closure] };
        self.drive(span, region, driver, false)
    }

    pub(super) fn labeled_block(&mut self, name: Lifetime, block: syn::Block) -> Expr {
        let span = name.span();
        let region = self.scopes.enter(RegionKind::Block(name));
        let body = self.block(block);
        self.scopes.exit();
        self.labeled(span, region, &body, diverges(&body) && !self.scopes.is_left(region))
    }

    fn labeled(&mut self, span: Span, region: Region, body: &Expr, diverging: bool) -> Expr {
        let label = region.label(span);
        let closure = self.region_closure(region, &quote!(, #label), body);
        let driver = Driver { function: "labeled", subject: None, closures: vec![closure] };
        self.drive(span, region, driver, diverging)
    }

    /// The statements of a helper or closure, which are a region only if something leaves it early.
    pub(super) fn function_body(&mut self, body: Expr, first_parameter: VariableId) -> TokenStream {
        let span = body.span();
        let region = self.scopes.enter(RegionKind::Function);
        let mut body = self.expr(body);
        self.scopes.exit();
        if self.scopes.is_left(region) {
            body = self.labeled(span, region, &body, false);
        }
        let private = self.private(span);
        let note = self
            .scopes
            .assigns_outside(region, first_parameter)
            .then(|| quote!(#private::assigns_outside();));
        quote!(#note #body)
    }

    /// A `break` or `return` with its value, or with `None` a `continue`. `stray` is the error for
    /// one that has no target.
    fn jump(
        &mut self,
        span: Span,
        value: Option<Expr>,
        is_target: impl Fn(&RegionKind) -> bool,
        stray: &str,
    ) -> Expr {
        let value = value.map(|value| self.expr(value));
        let jump = if value.is_some() { Jump::Leave } else { Jump::Continue };
        let Some(region) = self.scopes.record_jump(jump, is_target) else {
            return refuse(span, stray);
        };
        let label = region.label(span);
        let variables = self.scopes.borrow_list(region, Access::Read);
        match value {
            Some(value) => {
                leave_with(span, &quote_spanned!(span=> #label.leave(#value, #variables)))
            }
            None => leave_with(span, &quote_spanned!(span=> #label.next(#variables))),
        }
    }

    pub(super) fn break_expr(&mut self, expr: syn::ExprBreak) -> Expr {
        let span = expr.break_token.span;
        let label = expr.label;
        let is_target = |kind: &RegionKind| match (kind, &label) {
            (RegionKind::Block(name), Some(label)) => same_label(label, name),
            _ => is_loop(kind, &label),
        };
        let value = expr.expr.map_or_else(|| unit(span), |value| *value);
        self.jump(
            span,
            Some(value),
            is_target,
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
            |kind| *kind == RegionKind::Function,
            "there is no function around this `return`",
        )
    }
}

/// Whether `kind` is a loop that a jump with this `label`, or with none, can go to.
fn is_loop(kind: &RegionKind, label: &Option<Lifetime>) -> bool {
    let RegionKind::Loop(name) = kind else { return false };
    label.as_ref().is_none_or(|label| name.as_ref().is_some_and(|name| same_label(label, name)))
}

fn same_label(a: &Lifetime, b: &Lifetime) -> bool {
    same_name(&a.ident, &b.ident)
}
