//! Number and `bool` literals.
//!
//! ```text
//! 7        int(0, 7i128)
//! 0.5      float(0.0, BITS_AS_F64, BITS_AS_F32)
//! 7u8      KernelArg::constant(&7u8)
//! ```
//!
//! The first argument only steers type inference: see `control/literal.rs` in `cutile-lang`.

use super::{Rewriter, expr::bare, refuse};
use crate::types::{self, INTEGERS};
use proc_macro2::Literal;
use quote::{quote, quote_spanned};
use syn::{BinOp, Expr, Lit, Type, UnOp, spanned::Spanned};

/// The literal that `expr` is, after whether it has a minus sign.
pub(super) fn signed_literal(expr: &Expr) -> Option<(bool, &Lit)> {
    match expr {
        Expr::Lit(literal) => Some((false, &literal.lit)),
        Expr::Unary(syn::ExprUnary { op: UnOp::Neg(_), expr, .. }) => match bare(expr) {
            Expr::Lit(literal) => Some((true, &literal.lit)),
            _ => None,
        },
        _ => None,
    }
}

/// The bits that a float literal has as an `f64`, and as an `f32`.
pub(super) fn float_bits(float: &syn::LitFloat, negative: bool) -> Option<(u64, u32)> {
    let wide = float.base10_parse::<f64>().ok()?;
    let narrow = float.base10_parse::<f32>().ok()?;
    let (wide, narrow) = if negative { (-wide, -narrow) } else { (wide, narrow) };
    Some((wide.to_bits(), narrow.to_bits()))
}

/// Whether the value of `block` is made of number literals, so that its use decides its type.
pub(super) fn ends_in_literals(block: &syn::Block) -> bool {
    matches!(block.stmts.last(), Some(syn::Stmt::Expr(last, None)) if is_of_literals(last))
}

fn is_of_literals(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Lit(literal) => matches!(literal.lit, Lit::Int(_) | Lit::Float(_)),
        Expr::Unary(unary) => is_of_literals(&unary.expr),
        Expr::Binary(binary) => {
            let is_shift = matches!(binary.op, BinOp::Shl(_) | BinOp::Shr(_));
            is_of_literals(&binary.left) && (is_shift || is_of_literals(&binary.right))
        }
        Expr::Block(inner) => ends_in_literals(&inner.block),
        // The branches have one type, so any of them tells.
        Expr::If(choice) => ends_in_literals(&choice.then_branch),
        Expr::Match(choice) => choice.arms.iter().any(|arm| is_of_literals(&arm.body)),
        _ => false,
    }
}

impl Rewriter<'_> {
    /// A `const` block that [ends in literals](ends_in_literals). Lifting it would need its type too early.
    pub(super) fn untyped_constant(&self, constant: &syn::ExprConst) -> Expr {
        let span = constant.span();
        let private = self.private(span);
        Expr::Verbatim(quote_spanned!(span=> #private::number(#constant)))
    }

    /// Rewrites the operand of `as` if it is a literal, even one under `!`, `-` or braces.
    pub(super) fn cast_literal(&self, operand: &Expr, ty: &Type) -> Option<Expr> {
        self.literal(bare(operand), Some(ty)).or_else(|| match bare(operand) {
            Expr::Unary(syn::ExprUnary {
                op: op @ (UnOp::Not(_) | UnOp::Neg(_)), expr, ..
            }) => self.cast_literal(expr, ty).map(|literal| Expr::Verbatim(quote!(#op #literal))),
            Expr::Block(syn::ExprBlock { label: None, block, .. }) => match &block.stmts[..] {
                [syn::Stmt::Expr(only, None)] => self.cast_literal(only, ty),
                _ => None,
            },
            _ => None,
        })
    }

    /// Rewrites `expr` if it is a literal, or a negated one. As in Rust, one that is `cast` to a type
    /// of its own kind has that type.
    pub(super) fn literal(&self, expr: &Expr, cast: Option<&Type>) -> Option<Expr> {
        let (negative, literal) = signed_literal(expr)?;
        let span = expr.span();
        let root = self.types.runtime.root(span);
        let private = self.private(span);
        let turbofish_if_cast_to = |names: &[&str]| {
            cast.filter(|ty| types::as_ident(ty).is_some_and(|name| types::is_one_of(name, names)))
                .map(|ty| quote!(::<#ty>))
        };
        Some(Expr::Verbatim(match literal {
            Lit::Int(int) if int.suffix().is_empty() => {
                let Ok(magnitude) = int.base10_parse::<u64>() else {
                    return Some(refuse(span, "a kernel's integers have at most 64 bits"));
                };
                // One too great for `i32` can be meant only as the type itself, whatever its name.
                let great = cast
                    .filter(|ty| magnitude > i32::MAX as u64 && types::last_segment(ty).is_some());
                let ty = turbofish_if_cast_to(INTEGERS).or_else(|| great.map(|ty| quote!(::<#ty>)));
                let magnitude = Literal::i128_suffixed(magnitude.into());
                let function = if negative {
                    quote_spanned!(span=> negative_int)
                } else {
                    quote_spanned!(span=> int)
                };
                quote_spanned!(span=> #private::#function #ty(0, #magnitude))
            }
            Lit::Float(float) if float.suffix().is_empty() => {
                let (wide, narrow) = float_bits(float, negative)?;
                let ty = turbofish_if_cast_to(&["f32"]);
                quote_spanned!(span=> #private::float #ty(0.0, #wide, #narrow))
            }
            Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_) => {
                quote_spanned!(span=> #root::KernelArg::constant(&#expr))
            }
            _ => return None,
        }))
    }
}
