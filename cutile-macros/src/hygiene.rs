//! Tells apart names that are spelled alike but come from different `macro_rules!` expansions.
//!
//! ```text
//! macro_rules! kernel { ($total:ident) => { .. let mut sum = 0; let mut $total = 0; .. } }
//! kernel!(sum);
//! ```
//!
//! Here rustc sees two variables named `sum`, since each token has a *syntax context*. The rewrite
//! must agree with it, because it hands each branch and loop the variables that it assigns.
//!
//! rustc cannot be left to decide. If the rewrite handed over every variable of that spelling, then
//! after a plain `let sum = ..; let sum = ..;` it would borrow one variable twice.

use proc_macro2::{Ident, Span};
use syn::ext::IdentExt;

/// The syntax context of a token. It can only be compared.
#[derive(PartialEq)]
pub(crate) struct SyntaxContext(String);

impl SyntaxContext {
    /// Stable Rust can neither compare spans nor name their contexts: only a span's `Debug` text
    /// depends on its context. So the span is moved to a fixed place, after which that text depends
    /// on nothing else. It is never parsed, and [`check`] makes sure that it does differ.
    pub(crate) fn of(span: Span) -> Self {
        Self(format!("{:?}", span.located_at(Span::call_site())))
    }
}

/// Refuses a rustc whose spans do not show their contexts, under which two variables could be
/// taken for one.
pub(crate) fn check() -> syn::Result<()> {
    if SyntaxContext::of(Span::call_site()) != SyntaxContext::of(Span::mixed_site()) {
        return Ok(());
    }
    let message = "this rustc does not show macros the hygiene of names, which kernels need: \
                   update `cutile-runtime`, or use the rustc that its `rust-version` names";
    Err(syn::Error::new(Span::call_site(), message))
}

/// Whether rustc takes two identifiers for one variable or label.
pub(crate) fn same_name(a: &Ident, b: &Ident) -> bool {
    a.unraw() == b.unraw() && SyntaxContext::of(a.span()) == SyntaxContext::of(b.span())
}

/// A local variable of ours, which the user's code can neither see nor shadow.
pub(crate) fn hidden(name: &str, at: Span) -> Ident {
    Ident::new(name, Span::mixed_site().located_at(at))
}

/// As [`hidden`], for a label. rustc joins its two tokens into one, which may get the context of either.
pub(crate) fn hidden_label(name: &str, at: Span) -> syn::Lifetime {
    let ident = hidden(name, at);
    syn::Lifetime { apostrophe: ident.span(), ident }
}

/// Whether `name` is one that [`hidden`] made.
pub(crate) fn is_hidden(name: &Ident) -> bool {
    SyntaxContext::of(name.span()) == SyntaxContext::of(Span::mixed_site())
}
