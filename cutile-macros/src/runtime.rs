//! How generated code names `cutile-runtime`, and tells it where the user's code is.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Delimiter, Ident, Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;

pub(crate) struct Runtime {
    /// The name that the user's `Cargo.toml` gives the runtime.
    name: String,
    /// The first and last line of the code that is being rewritten.
    lines: Option<(u32, u32)>,
}

impl Runtime {
    pub(crate) fn find() -> Self {
        let name = match crate_name("cutile-runtime") {
            Ok(FoundCrate::Name(name)) => name,
            _ => "cutile_runtime".to_owned(),
        };
        Self { name, lines: None }
    }

    /// As [`find`](Self::find), to rewrite `code`.
    pub(crate) fn rewriting(code: TokenStream) -> Self {
        let attribute = Span::call_site().unwrap().line() as u32;
        Self { lines: widen((attribute, attribute), code), ..Self::find() }
    }

    /// The crate's root. A call through it is located at `span`, in errors and in `#[track_caller]`.
    pub(crate) fn root(&self, span: Span) -> TokenStream {
        let name = Ident::new(&self.name, span);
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
        let lines = match self.lines {
            Some((first, last)) => quote!(Some((#first, #last))),
            None => quote!(None),
        };
        quote_spanned! {span=>
            &#private::Source {
                name: #name,
                file: ::core::file!(),
                directory: #directory,
                line: ::core::line!(),
                column: ::core::column!(),
                lines: ::core::option::Option::#lines,
            }
        }
    }

    /// As [`source`](Self::source), at a function's `fn`.
    pub(crate) fn source_of(&self, signature: &syn::Signature) -> TokenStream {
        self.source(&signature.ident.unraw().to_string(), signature.fn_token.span)
    }
}

/// Widens `lines` to take in `code`. Gives `None` if a macro wrote any of it: at run time, such code
/// is located where that macro was called, which a span does not tell.
fn widen(mut lines: (u32, u32), code: TokenStream) -> Option<(u32, u32)> {
    for token in code {
        let span = token.span();
        let marks_a_function = match &token {
            TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
            TokenTree::Ident(word) => word == "fn",
            TokenTree::Punct(mark) => mark.as_char() == '|',
            TokenTree::Literal(_) => false,
        };
        if marks_a_function && expansion(span).as_deref() != Some("#0") {
            return None;
        }
        let line = span.unwrap().line() as u32;
        lines = (lines.0.min(line), lines.1.max(line));
        if let TokenTree::Group(group) = token {
            lines.1 = lines.1.max(group.span_close().unwrap().line() as u32);
            lines = widen(lines, group.stream())?;
        }
    }
    Some(lines)
}

/// Names the macro expansion that made `span`, with `#0` for none. On stable Rust only a span's
/// `Debug` form shows that.
pub(crate) fn expansion(span: Span) -> Option<String> {
    let described = format!("{span:?}");
    described.split(' ').next().filter(|word| word.starts_with('#')).map(str::to_owned)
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
