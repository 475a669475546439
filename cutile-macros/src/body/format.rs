//! Format strings, for what `printf` can do of them.
//!
//! ```text
//! "{} of {n:4}", i    =>    .then(match (&i, &n) { (a0, a1) => EMPTY.value(a0, ..).text(" of ").value(a1, ..) })
//! ```
//!
//! As in Rust, each argument is evaluated once and in its written order, however the string uses it.

use super::{Rewriter, expr::bare};
use crate::hygiene::hidden;
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Expr, Lit, spanned::Spanned};

/// What follows the colon in `{name:..}`.
#[derive(Debug, Default, PartialEq)]
struct Spec {
    /// The flags and the width, as `printf` writes them.
    flags: String,
    precision: Option<u16>,
    style: Option<char>,
}

impl Spec {
    fn parse(text: &str) -> Option<Self> {
        let mut spec = Self::default();
        let mut rest = text;
        for (written, flag) in [("<", "-"), (">", ""), ("+", "+"), ("#", "#"), ("0", "0")] {
            if let Some(after) = rest.strip_prefix(written) {
                rest = after;
                spec.flags += flag;
            }
        }
        let digits = |text: &str| text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
        let (width, mut rest) = rest.split_at(digits(rest));
        if !width.is_empty() {
            spec.flags += &width.parse::<u16>().ok()?.to_string();
        }
        if let Some(after) = rest.strip_prefix('.') {
            let (precision, after) = after.split_at(digits(after));
            rest = after;
            spec.precision = Some(precision.parse().ok()?);
        }
        match rest {
            "" | "?" => spec.flags = spec.flags.replace('#', ""),
            "x" | "X" | "o" | "e" | "E" => spec.style = rest.chars().next(),
            _ => return None,
        }
        Some(spec)
    }
}

#[derive(Debug, PartialEq)]
enum Piece<'a> {
    Text(&'a str),
    /// A `{name:spec}`. The name may be empty, or a position.
    Value(&'a str, Spec),
}

fn pieces(mut rest: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    while let Some(at) = rest.find(['{', '}']) {
        let (text, from_brace) = rest.split_at(at);
        pieces.push(Piece::Text(text));
        if from_brace.starts_with("{{") || from_brace.starts_with("}}") {
            pieces.push(Piece::Text(&from_brace[..1]));
            rest = &from_brace[2..];
            continue;
        }
        let inside = from_brace.strip_prefix('{').and_then(|after| after.split_once('}'));
        let (inside, after) = inside
            .ok_or("this format string has an unmatched brace: write `{{` or `}}` to print one")?;
        let (name, spec) = inside.split_once(':').unwrap_or((inside, ""));
        let unsupported = || {
            format!(
                "a kernel cannot format with `{{:{spec}}}`: it has `<`, `>`, `+`, `#`, `0`, a width, a precision, `?`, `x`, `X`, `o` and `e`"
            )
        };
        pieces.push(Piece::Value(name.trim(), Spec::parse(spec).ok_or_else(unsupported)?));
        rest = after;
    }
    pieces.push(Piece::Text(rest));
    pieces.retain(|piece| *piece != Piece::Text(""));
    Ok(pieces)
}

/// A value that a format string can show.
struct Argument {
    name: Option<String>,
    value: Expr,
    is_used: bool,
}

/// The arguments that follow a format string, and then the variables that it names by itself.
struct Arguments {
    all: Vec<Argument>,
    /// How many of them follow the string.
    given: usize,
    /// The position that the next `{}` stands for.
    next: usize,
}

impl Arguments {
    fn new(given: &[Expr]) -> Self {
        let argument = |written: &Expr| {
            let (name, value) = match written {
                Expr::Assign(named) => {
                    (Some(named.left.to_token_stream().to_string()), &*named.right)
                }
                _ => (None, written),
            };
            Argument { name, value: value.clone(), is_used: false }
        };
        Self { all: given.iter().map(argument).collect(), given: given.len(), next: 0 }
    }

    /// The position of the argument that `{name}` shows, in the string at `span`.
    fn position_of(&mut self, name: &str, span: Span) -> syn::Result<usize> {
        let number = if name.is_empty() {
            self.next += 1;
            Some(self.next - 1)
        } else {
            name.parse().ok()
        };
        if let Some(position) = number {
            let message = format!("this format string has no argument number {position}");
            return if position < self.given {
                Ok(position)
            } else {
                Err(Error::new(span, message))
            };
        }
        let is_named = |argument: &Argument| argument.name.as_deref() == Some(name);
        if let Some(position) = self.all.iter().position(is_named) {
            return Ok(position);
        }
        let mut variable: Ident = syn::parse_str(name)
            .map_err(|_| Error::new(span, format!("`{name}` is not the name of a variable")))?;
        variable.set_span(span);
        let value = syn::parse_quote!(#variable);
        self.all.push(Argument { name: Some(name.to_owned()), value, is_used: false });
        Ok(self.all.len() - 1)
    }

    /// The variable that holds the argument at `position`.
    fn holder(&self, position: usize) -> Ident {
        hidden(&format!("argument{position}"), self.all[position].value.span())
    }
}

impl Rewriter<'_> {
    fn spec(&self, span: Span, Spec { flags, precision, style }: &Spec) -> TokenStream {
        let private = self.private(span);
        let style = style.unwrap_or(' ');
        let precision = precision.map_or(quote!(None), |digits| quote!(Some(#digits)));
        quote!(#private::Spec { flags: #flags, precision: ::core::option::Option::#precision, style: #style })
    }

    /// The spec of `{}`.
    pub(super) fn plain_spec(&self, span: Span) -> TokenStream {
        self.spec(span, &Spec::default())
    }

    /// The call that adds a format string and its arguments to a `Message`.
    pub(super) fn format(&mut self, arguments: &[Expr]) -> syn::Result<TokenStream> {
        let Some((format, given)) = arguments.split_first() else { return Ok(quote!()) };
        let Expr::Lit(syn::ExprLit { lit: Lit::Str(format), .. }) = bare(format) else {
            return Err(Error::new(format.span(), "expected a format string, as in `\"x = {x}\"`"));
        };
        let span = format.span();
        let mut arguments = Arguments::new(given);
        let mut calls = TokenStream::new();
        for piece in pieces(&format.value()).map_err(|message| Error::new(span, message))? {
            match piece {
                Piece::Text(text) => calls.extend(quote!(.text(#text))),
                Piece::Value(name, spec) => {
                    let position = arguments.position_of(name, span)?;
                    arguments.all[position].is_used = true;
                    let value = arguments.holder(position);
                    let spec = self.spec(span, &spec);
                    calls.extend(quote!(.value(#value, #spec)));
                }
            }
        }
        if let Some(position) = arguments.all.iter().position(|argument| !argument.is_used) {
            let message = "the format string never uses this argument";
            return Err(Error::new(given[position].span(), message));
        }

        let names: Vec<Ident> = (0..arguments.all.len()).map(|at| arguments.holder(at)).collect();
        let values: Vec<Expr> =
            arguments.all.into_iter().map(|argument| self.expr(argument.value)).collect();
        let empty = self.empty_message(span);
        Ok(quote_spanned!(span=> .then(match (#(&#values,)*) { (#(#names,)*) => #empty #calls })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_strings_split_into_text_and_values() {
        let spec = Spec { flags: "+08".to_owned(), precision: Some(2), style: None };
        let expected = [
            Piece::Text("a "),
            Piece::Text("{"),
            Piece::Value("x", spec),
            Piece::Value("", Spec::default()),
        ];
        assert_eq!(pieces("a {{{x:+08.2}{:#?}").unwrap(), expected);
        assert!(pieces("{:b}").unwrap_err().contains("`{:b}`"));
        assert!(pieces("a }").unwrap_err().contains("unmatched brace"));
    }
}
