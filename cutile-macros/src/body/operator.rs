//! Operators.
//!
//! ```text
//! a + b       match (a, b) { (left, right) => left + right }
//! a < b       lt(a, b)                    Rust's `<` could give only a host `bool`
//! a && b      if a { b } else { false }
//! a += b      see `compound.rs`
//! ```
//!
//! One that a user can implement is bracketed as a call is: see `calls.rs`. Each op is located at
//! its operator's own token, and not at its left operand.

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
    /// Any other, with the name of its trait's method.
    Arithmetic(&'static str),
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
            BinOp::Add(_) => Self::Arithmetic("add"),
            BinOp::Sub(_) => Self::Arithmetic("sub"),
            BinOp::Mul(_) => Self::Arithmetic("mul"),
            BinOp::Div(_) => Self::Arithmetic("div"),
            BinOp::Rem(_) => Self::Arithmetic("rem"),
            BinOp::Shl(_) => Self::Arithmetic("shl"),
            BinOp::Shr(_) => Self::Arithmetic("shr"),
            BinOp::BitAnd(_) => Self::Arithmetic("bitand"),
            BinOp::BitOr(_) => Self::Arithmetic("bitor"),
            BinOp::BitXor(_) => Self::Arithmetic("bitxor"),
            _ => Self::Arithmetic("an unknown operator"),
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
                let site = self.next_site();
                let private = self.private(span);
                let name = Ident::new(name, span);
                let function = Ident::new(method, span);
                // The place is named once, since finding it may have effects.
                self.compound_assignment(span, *left, *right, |place: &Expr, value: &Ident| {
                    quote_spanned! {span=> {
                        ::core::ops::#name::#function(#private::assigned(#site, #method, &mut #place, &#value), #value);
                        #private::returned(#site)
                    }}
                })
            }
            Operator::Comparison(function) => {
                let left = self.expr(*left);
                let right = self.expr(*right);
                let private = self.private(span);
                let function = Ident::new(function, span);
                Expr::Verbatim(quote_spanned!(span=> #private::#function(#left, #right)))
            }
            Operator::Arithmetic(method) => {
                let site = self.next_site();
                let private = self.private(span);
                let left = self.expr(*left);
                let right = self.expr(*right);
                Expr::Verbatim(quote_spanned! {span=>
                    (match (#left, #right) {
                        (left_operand, right_operand) => (
                            #private::operator(#site, #method, &left_operand, &right_operand),
                            left_operand #op right_operand,
                            #private::returned(#site),
                        ).1
                    })
                })
            }
        }
    }

    /// `-operand` or `!operand`
    pub(super) fn unary(&mut self, expr: syn::ExprUnary) -> Expr {
        let op = expr.op;
        let span = op.span();
        let method = if matches!(op, syn::UnOp::Neg(_)) { "neg" } else { "not" };
        let operand = self.expr(*expr.expr);
        let site = self.next_site();
        let private = self.private(span);
        Expr::Verbatim(quote_spanned! {span=>
            (match (#operand,) {
                (only_operand,) => (#private::operator(#site, #method, &only_operand, &()), #op only_operand, #private::returned(#site)).1
            })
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
}

fn bool_literal(span: Span, value: bool) -> Expr {
    let literal = syn::LitBool::new(value, span);
    Expr::Lit(syn::parse_quote!(#literal))
}
