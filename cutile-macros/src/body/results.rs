//! Checks the result of a call for which `core` may have run a `clone`, a `default` or an iterator of
//! the user's. `control/probe.rs` in `cutile-lang` shows how.

use super::{Rewriter, calls::first_span};
use crate::hygiene::hidden;
use proc_macro2::Ident;
use quote::quote_spanned;
use syn::Expr;

impl Rewriter<'_> {
    /// The rewritten `call` of `callee`, with the check of its result if that name needs one.
    pub(super) fn with_result_check(&self, callee: &Ident, call: Expr) -> Expr {
        let span = callee.span();
        let steps = match callee.to_string().as_str() {
            "clone" | "to_owned" => quote_spanned!(span=> .noted().is_cloned()),
            "cloned" => quote_spanned!(span=> .items().noted().is_cloned()),
            "repeat" | "repeat_n" | "to_vec" => quote_spanned!(span=> .items().noted()),
            "unwrap_or_default" => quote_spanned!(span=> .noted().try_default()),
            "flatten" | "flat_map" => quote_spanned!(span=> .is_flattened()),
            _ => return call,
        };
        let private = self.private(span);
        let result = hidden("result", span);
        let check = quote_spanned! {span=>
            #[allow(unused_imports)]
            use #private::{AnyType as _, CopiedType as _};
            #private::Type::of(&#result) #steps;
        };
        Expr::Verbatim(
            quote_spanned!(first_span(&call)=> (match (#call,) { (#result,) => { #check #result } })),
        )
    }
}
