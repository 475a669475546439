//! Turns long chains into flat code, before anything else looks at a body.
//!
//! A chain of operators, or of `else if`s, is a tree as deep as the chain is long. The macros and rustc
//! both recurse over such a tree, and a chain of branches would nest as deep in Tile IR. So a long one
//! is written as the user might have, in pieces that follow one another:
//!
//! ```text
//! a + b + c + d + e                       { let t = a + b; let t = t + c + d; t + e }
//!
//! if p { a } else if q { b } else { c }   'arms: { if p { break 'arms a } if q { break 'arms b } c }
//! ```
//!
//! What is still too deep after that is refused, since it could overflow rustc's stack.

use crate::hygiene::{hidden, hidden_label};
use proc_macro2::Span;
use syn::{
    BinOp, Block, Error, Expr, ExprIf, Stmt, parse_quote_spanned,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

/// The most operators, or the most `if`s, that stay in one chain.
const MAX_CHAIN: usize = 64;
/// The deepest nesting of expressions.
const MAX_DEPTH: usize = 256;

/// Flattens the code that it visits.
#[derive(Default)]
pub(crate) struct Flatten {
    /// How many expressions lie around the one being visited.
    depth: usize,
    /// Where the limit was first passed. Each later error is put there too, so that rustc shows one.
    too_deep_at: Option<Span>,
}

impl VisitMut for Flatten {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if self.depth == MAX_DEPTH {
            let message = format!(
                "this passes the limit of {MAX_DEPTH} nested expressions: compute a part of it in a `let`"
            );
            let span = *self.too_deep_at.get_or_insert_with(|| own_span(expr));
            let error = Error::new(span, message).into_compile_error();
            // Even dropping it would recurse.
            std::mem::forget(std::mem::replace(expr, syn::parse_quote!({ #error })));
            return;
        }
        if is_long_operator_chain(expr) {
            *expr = operators_in_pieces(take(expr));
        } else if is_long_if_chain(expr) {
            *expr = ifs_in_a_row(take(expr));
        }
        self.depth += 1;
        visit_mut::visit_expr_mut(self, expr);
        self.depth -= 1;
    }

    // An item or a constant inside a body is plain Rust, where no bare `break` may lie in a labelled block.
    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        if !matches!(statement, Stmt::Item(_)) {
            visit_mut::visit_stmt_mut(self, statement);
        }
    }

    fn visit_expr_const_mut(&mut self, _: &mut syn::ExprConst) {}
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::PLACEHOLDER)
}

/// The span of one token of `expr`, found without recursing down a chain.
fn own_span(expr: &Expr) -> Span {
    match expr {
        Expr::Binary(binary) => binary.op.span(),
        Expr::MethodCall(call) => call.method.span(),
        Expr::Cast(cast) => cast.as_token.span,
        Expr::Call(call) => call.paren_token.span.open(),
        Expr::Paren(paren) => paren.paren_token.span.open(),
        Expr::Block(block) => block.block.brace_token.span.open(),
        Expr::If(branch) => branch.if_token.span,
        _ => expr.span(),
    }
}

fn block(span: Span, label: Option<syn::Label>, stmts: Vec<Stmt>) -> Expr {
    let block = Block { brace_token: syn::token::Brace(span), stmts };
    Expr::Block(syn::ExprBlock { attrs: Vec::new(), label, block })
}

fn is_long_operator_chain(mut expr: &Expr) -> bool {
    let mut length = 0;
    while let Expr::Binary(syn::ExprBinary { left, right, .. }) = expr {
        // What a `let` binds must stay in one condition with its uses.
        if matches!(**left, Expr::Let(_)) || matches!(**right, Expr::Let(_)) {
            return false;
        }
        length += 1;
        expr = left;
    }
    length > MAX_CHAIN
}

fn operators_in_pieces(chain: Expr) -> Expr {
    let span = own_span(&chain);
    // Each operator with its right operand, from the last one back.
    let mut steps: Vec<(BinOp, Box<Expr>)> = Vec::new();
    let mut value = chain;
    while let Expr::Binary(binary) = value {
        steps.push((binary.op, binary.right));
        value = *binary.left;
    }

    let mut statements = Vec::new();
    for (done, (op, right)) in steps.into_iter().rev().enumerate() {
        if done > 0 && done.is_multiple_of(MAX_CHAIN / 2) {
            let so_far = hidden("so_far", op.span());
            let mut binding: Stmt = parse_quote_spanned!(op.span()=> let #so_far = (););
            if let Stmt::Local(syn::Local { init: Some(init), .. }) = &mut binding {
                *init.expr = value;
            }
            statements.push(binding);
            value = syn::parse_quote!(#so_far);
        }
        value = Expr::Binary(syn::ExprBinary { attrs: Vec::new(), left: value.into(), op, right });
    }
    statements.push(Stmt::Expr(value, None));
    block(span, None, statements)
}

fn is_long_if_chain<'a>(expr: &'a Expr) -> bool {
    let as_if = |expr: &'a Expr| if let Expr::If(branch) = expr { Some(branch) } else { None };
    let next = |branch: &&'a ExprIf| as_if(&branch.else_branch.as_ref()?.1);
    std::iter::successors(as_if(expr), next).nth(MAX_CHAIN).is_some()
}

fn ifs_in_a_row(chain: Expr) -> Expr {
    let span = own_span(&chain);
    let name = hidden_label("arms", span);
    let mut statements = Vec::new();
    let mut rest = Some(chain);
    while let Some(Expr::If(mut branch)) = rest {
        rest = branch.else_branch.take().map(|(_, otherwise)| *otherwise);
        let at = branch.then_branch.brace_token.span.open();
        let value = block(at, None, std::mem::take(&mut branch.then_branch.stmts));
        let mut leave: syn::ExprBreak = parse_quote_spanned!(at=> break #name);
        leave.expr = Some(value.into());
        branch.then_branch.stmts.push(Stmt::Expr(Expr::Break(leave), Some(syn::Token![;](at))));
        statements.push(Stmt::Expr(Expr::If(branch), None));
    }
    statements.extend(rest.map(|otherwise| Stmt::Expr(otherwise, None)));
    block(span, Some(syn::Label { name, colon_token: syn::Token![:](span) }), statements)
}
