//! Binary operators.
//!
//! ```text
//! a + b       match (a, b) { (left, right) => left + right }
//! a < b       lt(a, b)                    Rust's `<` could give only a host `bool`
//! a && b      if a { b } else { false }
//! a += b      see `compound.rs`
//! ```
//!
//! Each op is located at its operator's own token, and not at its left operand.

use super::{Rewriter, expr::bare};
use proc_macro2::{Ident, Span};
use quote::quote_spanned;
use syn::{BinOp, Expr, spanned::Spanned};

/// How an operator is rewritten.
enum Operator {
    And,
    Or,
    /// With the name of our function for it.
    Comparison(&'static str),
    /// With the names of its trait in `core::ops`, and of that trait's method.
    Compound(&'static str, &'static str),
    /// Any other, which the kernel's types implement as Rust's do.
    Arithmetic,
}

impl Operator {
    fn of(op: BinOp) -> Self {
        match op {
            BinOp::And(_) => Self::And,
            BinOp::Or(_) => Self::Or,
            BinOp::Eq(_) => Self::Comparison("eq"),
            BinOp::Ne(_) => Self::Comparison("ne"),
            BinOp::Lt(_) => Self::Comparison("lt"),
            BinOp::Le(_) => Self::Comparison("le"),
            BinOp::Gt(_) => Self::Comparison("gt"),
            BinOp::Ge(_) => Self::Comparison("ge"),
            BinOp::AddAssign(_) => Self::Compound("AddAssign", "add_assign"),
            BinOp::SubAssign(_) => Self::Compound("SubAssign", "sub_assign"),
            BinOp::MulAssign(_) => Self::Compound("MulAssign", "mul_assign"),
            BinOp::DivAssign(_) => Self::Compound("DivAssign", "div_assign"),
            BinOp::RemAssign(_) => Self::Compound("RemAssign", "rem_assign"),
            BinOp::ShlAssign(_) => Self::Compound("ShlAssign", "shl_assign"),
            BinOp::ShrAssign(_) => Self::Compound("ShrAssign", "shr_assign"),
            BinOp::BitAndAssign(_) => Self::Compound("BitAndAssign", "bitand_assign"),
            BinOp::BitOrAssign(_) => Self::Compound("BitOrAssign", "bitor_assign"),
            BinOp::BitXorAssign(_) => Self::Compound("BitXorAssign", "bitxor_assign"),
            _ => Self::Arithmetic,
        }
    }
}

/// Whether `op` is `+=` or one of its kin.
pub(super) fn is_compound(op: BinOp) -> bool {
    matches!(Operator::of(op), Operator::Compound(..))
}

impl Rewriter<'_> {
    pub(super) fn binary(&mut self, expr: syn::ExprBinary) -> Expr {
        let syn::ExprBinary { left, op, right, .. } = expr;
        let span = op.span();
        match Operator::of(op) {
            Operator::And => {
                self.branch(span, *left, [self.boolean(span, *right), bool_literal(span, false)])
            }
            Operator::Or => {
                self.branch(span, *left, [bool_literal(span, true), self.boolean(span, *right)])
            }
            Operator::Compound(name, method) => {
                let name = Ident::new(name, span);
                let method = Ident::new(method, span);
                self.compound_assignment(span, *left, *right, |place: &Expr, value: &Ident| {
                    quote_spanned!(span=> ::core::ops::#name::#method(&mut #place, #value))
                })
            }
            Operator::Comparison(function) => {
                let left = self.expr(*left);
                let right = self.expr(*right);
                let private = self.private(span);
                let function = Ident::new(function, span);
                Expr::Verbatim(quote_spanned!(span=> #private::#function(#left, #right)))
            }
            Operator::Arithmetic => {
                let left = self.expr(*left);
                let right = self.expr(*right);
                Expr::Verbatim(quote_spanned! {span=>
                    (match (#left, #right) { (left_operand, right_operand) => left_operand #op right_operand })
                })
            }
        }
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
}

fn bool_literal(span: Span, value: bool) -> Expr {
    let literal = syn::LitBool::new(value, span);
    Expr::Lit(syn::parse_quote!(#literal))
}
