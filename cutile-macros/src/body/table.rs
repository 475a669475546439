//! Long arrays of number literals.
//!
//! Each literal on its own leaves rustc a type to infer, and rustc's time grows with the square of
//! their number. So only one literal of such an array decides the type, and the values go as plain data:
//!
//! ```text
//! [7, -2, 9, ..]    =>    ints_like(negative_int(0, 2), [7, -2, 9, ..])
//! ```

use super::{Rewriter, literal::signed_literal};
use proc_macro2::{Literal, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Expr, Lit};

/// Up to this length the cost does not show, and a mistake is reported on its own literal.
pub(super) const MAX_PLAIN: usize = 16;

/// One item of a table.
struct Item {
    /// Its value, in the form that the table's function takes.
    value: TokenStream,
    is_float: bool,
    is_negative: bool,
    has_suffix: bool,
}

impl Item {
    fn of(expr: &Expr) -> Option<Self> {
        let (is_negative, literal) = signed_literal(expr)?;
        let value = match literal {
            Lit::Int(int) if !int.suffix().starts_with('f') => {
                let magnitude = i128::from(int.base10_parse::<u64>().ok()?);
                let value =
                    Literal::i128_suffixed(if is_negative { -magnitude } else { magnitude });
                quote!(#value)
            }
            Lit::Float(float) => {
                let (wide, narrow) = super::literal::float_bits(float, is_negative)?;
                quote!((#wide, #narrow))
            }
            _ => return None,
        };
        let is_float = matches!(literal, Lit::Float(_));
        Some(Self { value, is_float, is_negative, has_suffix: !literal.suffix().is_empty() })
    }
}

impl Rewriter<'_> {
    /// Rewrites `expr` if it is a long array of literals of one kind, of which only the first may
    /// have a suffix.
    pub(super) fn table(&self, expr: &Expr) -> Option<Expr> {
        let Expr::Array(array) = expr else { return None };
        if array.elems.len() <= MAX_PLAIN {
            return None;
        }
        let items: Vec<Item> = array.elems.iter().map(Item::of).collect::<Option<_>>()?;
        let is_float = items[0].is_float;
        if items[1..].iter().any(|item| item.has_suffix || item.is_float != is_float) {
            return None;
        }
        // The one that says most about the type.
        let telling = items.iter().position(|item| item.has_suffix || item.is_negative);
        let typed = self.literal(&array.elems[telling.unwrap_or(0)], None)?;

        let span = array.bracket_token.span.open();
        let private = self.private(span);
        let function = syn::Ident::new(if is_float { "floats_like" } else { "ints_like" }, span);
        let values = items.iter().map(|item| &item.value);
        Some(Expr::Verbatim(quote_spanned!(span=> #private::#function(#typed, [#(#values),*]))))
    }
}
