//! Checks each struct or variant that a kernel builds or names, for the `Drop` and the `Deref` that
//! rustc would call unasked. See `Built` in `control/built.rs` of `cutile-lang`.
//!
//! ```text
//! Pair(a, &f())    =>    Built::new(Pair(a, &*leaked(f()))).noted().admit()
//! ```

use super::{
    Rewriter,
    calls::{first_span, is_capitalized, is_trusted, last_span},
    operand::root_mut,
};
use proc_macro2::{Ident, TokenStream};
use quote::quote_spanned;
use syn::{
    Expr, Pat,
    visit_mut::{self, VisitMut},
};

impl Rewriter<'_> {
    /// Checks the constant `lifted`, which was written as `original`.
    pub(super) fn admitted_constant(&self, original: &Expr, lifted: &Expr) -> Expr {
        let may_construct = matches!(original, Expr::Path(path) if is_capitalized(&path.path));
        let step = may_construct.then(|| quote_spanned!(first_span(original)=> .admit_made()));
        self.admitted(original, lifted, step)
    }

    /// Checks the struct or variant that `made` builds, which was written as `original`.
    pub(super) fn admitted_struct(&self, original: &Expr, made: &Expr) -> Expr {
        self.admitted(original, made, Some(quote_spanned!(first_span(original)=> .noted())))
    }

    fn admitted(&self, original: &Expr, made: &Expr, step: Option<TokenStream>) -> Expr {
        let start = first_span(original);
        let end = last_span(original);
        let private = self.private(start);
        let built = quote_spanned!(start=> #private::Built::new(#made) #step);
        let admit = Ident::new("admit", start);
        Expr::Verbatim(quote_spanned!(end=> #built.#admit()))
    }

    /// Makes the temporaries that `field` borrows outlive the check of its struct, before it is rewritten.
    pub(super) fn keep_temporaries(&self, field: &mut Expr) {
        KeepTemporaries(self).visit_expr_mut(field);
    }
}

struct KeepTemporaries<'a, 'b>(&'a Rewriter<'b>);

impl VisitMut for KeepTemporaries<'_, '_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Reference(reference) => {
                let root = root_mut(&mut reference.expr);
                self.visit_expr_mut(root);
                if can_leak(root) && self.0.scopes.variable(root).is_none() {
                    let span = first_span(root);
                    let private = self.0.private(span);
                    let mut call: syn::ExprCall =
                        syn::parse_quote_spanned!(span=> #private::leaked());
                    call.args.push(std::mem::replace(root, Expr::PLACEHOLDER));
                    *root = syn::parse_quote_spanned!(span=> (*place));
                    *root_mut(root) = Expr::Call(call);
                }
            }
            Expr::Call(syn::ExprCall { func, args, .. }) => {
                if matches!(&**func, Expr::Path(callee) if is_trusted(&callee.path)) {
                    args.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
                }
            }
            // Rust lets no temporary outlive a call, and an inner struct sees to its own.
            Expr::MethodCall(_) | Expr::Closure(_) | Expr::Const(_) | Expr::Struct(_) => {}
            other => visit_mut::visit_expr_mut(self, other),
        }
    }

    fn visit_type_mut(&mut self, _: &mut syn::Type) {}
    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
}

/// Whether `root` is a temporary that can be passed to a function.
fn can_leak(root: &Expr) -> bool {
    match root {
        // A constant is lifted, and so is a temporary too.
        Expr::Path(path) => path
            .path
            .get_ident()
            .is_none_or(|name| name.to_string().starts_with(char::is_uppercase)),
        // The field would no longer give its parameters their types.
        Expr::Closure(closure) => closure.inputs.iter().all(|input| matches!(input, Pat::Type(_))),
        // The macros wrote it, and it may be a place.
        Expr::Verbatim(_) => false,
        _ => true,
    }
}
