//! How generated code names `cutile-runtime`, and tells it where the user's code is.

use crate::hygiene::SyntaxContext;
use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Delimiter, Ident, Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;

pub(crate) struct Runtime {
    /// The path by which the user's crate reaches the runtime.
    path: Vec<String>,
    /// The expression for `Source::lines`.
    lines: TokenStream,
}

impl Runtime {
    pub(crate) fn find() -> Self {
        // The crates for frameworks bring the runtime with them.
        let through = |framework| Some(vec![dependency(framework)?, "runtime".to_owned()]);
        let path = dependency("cutile-runtime")
            .map(|name| vec![name])
            .or_else(|| through("cutile-candle"))
            .or_else(|| through("cutile-torch"))
            .unwrap_or_else(|| vec!["cutile_runtime".to_owned()]);
        Self { path, lines: quote!(::core::option::Option::None) }
    }

    /// As [`find`](Self::find), to rewrite `code`.
    pub(crate) fn rewriting(code: TokenStream) -> Self {
        Self { lines: Lines::of(code).into_expression(), ..Self::find() }
    }

    /// The crate's root. A call through it is located at `span`, in errors and in `#[track_caller]`.
    pub(crate) fn root(&self, span: Span) -> TokenStream {
        let names = self.path.iter().map(|name| Ident::new(name, span));
        quote_spanned!(span=> #(::#names)*)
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
        let lines = &self.lines;
        quote_spanned! {span=>
            &#private::Source {
                name: #name,
                file: ::core::file!(),
                directory: #directory,
                line: ::core::line!(),
                column: ::core::column!(),
                lines: #lines,
            }
        }
    }

    /// As [`source`](Self::source), at a function's `fn`.
    pub(crate) fn source_of(&self, signature: &syn::Signature) -> TokenStream {
        self.source(&signature.ident.unraw().to_string(), signature.fn_token.span)
    }
}

/// The name that the user's crate has for `package`, if it depends on that or is a part of it.
pub(crate) fn dependency(package: &str) -> Option<String> {
    match crate_name(package).ok()? {
        FoundCrate::Name(name) => Some(name),
        FoundCrate::Itself => Some(package.replace('-', "_")),
    }
}

/// The lines that the code being rewritten covers. The tracer takes an op from anywhere else for
/// host code.
///
/// If a macro wrote some of the code, its ops are located where that macro was called, and not where
/// their tokens are. `line!()` is located in the same way, so it tells whether the lines can be used.
struct Lines {
    first: u32,
    last: u32,
    /// One token for each syntax context in which a function, a block or a closure was written.
    samples: Vec<(SyntaxContext, Span)>,
}

impl Lines {
    fn of(code: TokenStream) -> Self {
        let attribute = line_of(Span::call_site());
        let mut lines = Self { first: attribute, last: attribute, samples: Vec::new() };
        lines.cover(code);
        lines
    }

    fn cover(&mut self, code: TokenStream) {
        for token in code {
            let span = token.span();
            self.first = self.first.min(line_of(span));
            self.last = self.last.max(line_of(span));
            if begins_code(&token) {
                let context = SyntaxContext::of(span);
                if self.samples.iter().all(|(seen, _)| *seen != context) {
                    self.samples.push((context, span));
                }
            }
            if let TokenTree::Group(group) = token {
                self.last = self.last.max(line_of(group.span_close()));
                self.cover(group.stream());
            }
        }
    }

    /// A constant that is `Some((first, last))`, or `None` if a macro wrote any of the code.
    fn into_expression(self) -> TokenStream {
        let Self { first, last, samples } = self;
        let is_in_place = samples.into_iter().map(|(_, span)| {
            let line = line_of(span);
            let column = span.unwrap().column() as u32;
            quote_spanned!(span=> ::core::line!() == #line && ::core::column!() == #column)
        });
        quote!(const {
            if true #(&& #is_in_place)* {
                ::core::option::Option::Some((#first, #last))
            } else {
                ::core::option::Option::None
            }
        })
    }
}

fn line_of(span: Span) -> u32 {
    span.unwrap().line() as u32
}

/// Whether `token` may begin a function, a block or a closure.
fn begins_code(token: &TokenTree) -> bool {
    match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        TokenTree::Ident(word) => word == "fn",
        TokenTree::Punct(mark) => mark.as_char() == '|',
        TokenTree::Literal(_) => false,
    }
}

/// Silences what would be said of the generated code in a rewritten body, which has the user's spans.
pub(crate) fn allow_generated() -> syn::Attribute {
    syn::parse_quote! {
        #[allow(unused_parens, unused_braces, unreachable_code, unused_qualifications, clippy::all, clippy::pedantic, clippy::nursery)]
    }
}
