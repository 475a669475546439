//! How generated code names `cutile-runtime`, and tells it where the user's code is.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote_spanned;
use syn::ext::IdentExt;

/// The name that the user's `Cargo.toml` gives the runtime.
pub(crate) struct Runtime(String);

impl Runtime {
    pub(crate) fn find() -> Self {
        match crate_name("cutile-runtime") {
            Ok(FoundCrate::Name(name)) => Self(name),
            _ => Self("cutile_runtime".to_owned()),
        }
    }

    /// The crate's root. A call through it is located at `span`, in errors and in `#[track_caller]`.
    pub(crate) fn root(&self, span: Span) -> TokenStream {
        let name = Ident::new(&self.0, span);
        quote_spanned!(span=> ::#name)
    }

    /// Its module of macro plumbing.
    pub(crate) fn private(&self, span: Span) -> TokenStream {
        let root = self.root(span);
        quote_spanned!(span=> #root::__private)
    }

    /// A `&'static Source` for the function or closure at `span`.
    pub(crate) fn source(&self, name: &str, span: Span) -> TokenStream {
        let private = self.private(span);
        // `file!()` is relative to the directory that rustc runs in.
        let directory = std::env::current_dir().unwrap_or_default();
        let directory = directory.to_string_lossy();
        quote_spanned! {span=>
            &#private::Source {
                name: #name,
                file: ::core::file!(),
                directory: #directory,
                line: ::core::line!(),
                column: ::core::column!(),
            }
        }
    }

    /// As [`source`](Self::source), at a function's `fn`.
    pub(crate) fn source_of(&self, signature: &syn::Signature) -> TokenStream {
        self.source(&signature.ident.unraw().to_string(), signature.fn_token.span)
    }
}

/// A local variable of ours, which the user's code can neither see nor shadow.
pub(crate) fn hidden(name: &str, at: Span) -> Ident {
    Ident::new(name, Span::mixed_site().located_at(at))
}

/// Silences what would be said of the generated code in a rewritten body, which has the user's spans.
pub(crate) fn allow_generated() -> syn::Attribute {
    syn::parse_quote! {
        #[allow(unused_parens, unused_braces, unreachable_code, unused_qualifications, clippy::all, clippy::pedantic, clippy::nursery)]
    }
}
