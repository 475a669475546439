//! Format strings, for what `printf` can do of them.

use super::{Rewriter, expr::bare};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Error, Expr, Lit, spanned::Spanned};

/// What follows the colon in `{name:..}`.
#[derive(Debug, Default, PartialEq)]
struct Spec {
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
                (rest, spec.flags) = (after, spec.flags + flag);
            }
        }
        let digits = |text: &str| text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
        let (width, mut rest) = rest.split_at(digits(rest));
        if !width.is_empty() {
            spec.flags += &width.parse::<u16>().ok()?.to_string();
        }
        if let Some(after) = rest.strip_prefix('.') {
            let (precision, after) = after.split_at(digits(after));
            (rest, spec.precision) = (after, Some(precision.parse().ok()?));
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

impl Rewriter<'_> {
    fn spec(&self, span: Span, Spec { flags, precision, style }: &Spec) -> TokenStream {
        let (private, style) = (self.private(span), style.unwrap_or(' '));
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
        let (span, text) = (format.span(), format.value());
        let named = |argument: &Expr| match argument {
            Expr::Assign(assign) => (
                Some(quote::ToTokens::to_token_stream(&assign.left).to_string()),
                (*assign.right).clone(),
            ),
            _ => (None, argument.clone()),
        };
        let mut values: Vec<(Option<String>, Expr)> = given.iter().map(named).collect();
        let (mut used, mut next) = (vec![false; values.len()], 0..);
        let held =
            |position: usize, span| crate::hygiene::hidden(&format!("argument{position}"), span);
        let mut calls = TokenStream::new();
        for piece in pieces(&text).map_err(|message| Error::new(span, message))? {
            let (name, spec) = match piece {
                Piece::Text(text) => {
                    calls.extend(quote!(.text(#text)));
                    continue;
                }
                Piece::Value(name, spec) => (name, self.spec(span, &spec)),
            };
            let position = if name.is_empty() { next.next() } else { name.parse().ok() };
            let position = match position
                .or_else(|| values.iter().position(|(given, _)| given.as_deref() == Some(name)))
            {
                Some(position)
                    if position >= given.len()
                        && !name.starts_with(char::is_alphabetic)
                        && !name.starts_with('_') =>
                {
                    return Err(Error::new(
                        span,
                        format!("this format string has no argument number {position}"),
                    ));
                }
                Some(position) => position,
                None => {
                    let mut captured: Ident = syn::parse_str(name).map_err(|_| {
                        Error::new(span, format!("`{name}` is not the name of a variable"))
                    })?;
                    captured.set_span(span);
                    values.push((Some(name.to_owned()), syn::parse_quote!(#captured)));
                    values.len() - 1
                }
            };
            used.get_mut(position).into_iter().for_each(|used| *used = true);
            let value = held(position, values[position].1.span());
            calls.extend(quote!(.value(#value, #spec)));
        }
        if let Some(position) = used.iter().position(|used| !used) {
            return Err(Error::new(
                given[position].span(),
                "the format string never uses this argument",
            ));
        }
        let names: Vec<Ident> = values
            .iter()
            .enumerate()
            .map(|(position, (_, value))| held(position, value.span()))
            .collect();
        let values: Vec<Expr> = values.into_iter().map(|(_, value)| self.expr(value)).collect();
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
